//! The kernel that decodes `ans`, on damaged stripes. Run it under compute-sanitizer too.

use std::fs;

use fastrand::Rng;
use resview::ErrorKind;
use resview::compute::Cpu;
use resview::cuda::{Device, Stream};

use crate::targets::ans_stripe::{decode, parse, seeds};

/// `RESVIEW_CORPUS` may name a directory of more inputs, such as `fuzz/corpus/ans_stripe`.
#[test]
#[ignore = "needs a CUDA device"]
fn the_kernel_agrees_with_the_host_on_any_stripe() {
    let mut inputs = seeds();
    let seeds = inputs.clone();
    inputs.extend((0..1000).map(|round| {
        let rng = &mut Rng::with_seed(round);
        let mut input = rng.choice(&seeds).unwrap().clone();
        crate::change(rng, &mut input);
        input
    }));
    if let Some(corpus) = std::env::var_os("RESVIEW_CORPUS") {
        inputs.extend(fs::read_dir(corpus).unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap()));
    }
    let device = Device::new(0).unwrap();
    let stream = Stream::new(device).unwrap();
    let mut refused_by_kernel = 0;
    for (number, input) in inputs.iter().filter_map(|input| parse(input)).enumerate() {
        let mut out = device.zeroed::<u8>(input.wanted.len()).unwrap();
        let on_host = decode(&input, &Cpu::new());
        match input.stripe.decode_on_device(&stream, input.wanted.start, (&mut out).into()) {
            Ok(()) => assert!(on_host == Ok(stream.download(&out.freeze()).unwrap().to_vec()), "input {number}"),
            Err(error) if error.to_string().contains("whole elements") => {}
            Err(error) => {
                let is_refusal = matches!(error.kind(), ErrorKind::Malformed | ErrorKind::Unsupported);
                assert!(is_refusal && on_host.is_err(), "input {number}: {error}");
                refused_by_kernel += usize::from(error.to_string() == "a frame does not decode");
            }
        }
    }
    println!("{} inputs, of which the kernel refused {refused_by_kernel}", inputs.len());
    assert!(refused_by_kernel > 100);
}
