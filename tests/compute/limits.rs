//! Counts past 32 bits, a busy stream, and a device whose memory has run out. The first two need 13 GiB of it.

use resview::compute::{Compute, Predicate, Scaling, Selection};
use resview::cuda::{Device, DeviceSlice, Stream, SyncedMemory};
use resview::{ErrorKind, RefResourceViewMut};

use crate::gpu::{self, SlowKernel};

const PERIOD: usize = 251;

/// Checks every byte against a repeating pattern.
fn assert_repeats(stream: &Stream, bytes: DeviceSlice<'_, u8>, pattern: &[u8]) {
    let expected = pattern.repeat(1 << 18);
    let mut found = vec![0; expected.len()];
    for start in (0..bytes.len()).step_by(expected.len()) {
        let len = expected.len().min(bytes.len() - start);
        stream.copy_to_host(bytes.slice(start..start + len), &mut found[..len]).unwrap();
        assert!(found[..len] == expected[..len], "a byte in the {len} from {start} on is wrong");
    }
}

fn copy_if_of(len: usize) {
    let (_alone, stream, device) = (gpu::own(), gpu::stream(), gpu::device());
    let pattern: Vec<u8> = (0..PERIOD as u8).collect();
    let mut values = device.zeroed::<u8>(len.next_multiple_of(PERIOD)).unwrap();
    let (shape, period) = ([len.div_ceil(PERIOD), PERIOD], stream.upload(&pattern).unwrap());
    stream.copy_strided(&shape, &period, &[0, 1], &mut values, &[PERIOD, 1]).unwrap();
    values.truncate(len);

    let mut out = device.zeroed::<u8>(len).unwrap();
    assert_eq!(stream.copy_if_into(&values, &Predicate::at_least(0), &mut out).unwrap(), len);
    assert_repeats(&stream, out.part(..), &pattern);
    let non_zeros = len - len.div_ceil(PERIOD);
    assert_eq!(stream.copy_if_into(&values, &Predicate::non_zero(), &mut out).unwrap(), non_zeros);
    assert_repeats(&stream, out.part(..non_zeros), &pattern[1..]);

    let all = stream.copy_if(&out, &Selection::stencil(&values, &Predicate::at_least(0))).unwrap();
    assert_eq!(all.len(), len);
    assert_repeats(&stream, all.part(..non_zeros), &pattern[1..]);
    drop(all);

    let places = [0, 1 << 30, len - 2, len - 1];
    places.iter().for_each(|&place| stream.fill(values.part_mut(place..=place), 255).unwrap());
    let found = stream.indices_if(&values, &Predicate::equal(255)).unwrap();
    assert_eq!(&stream.download(&found).unwrap()[..], places.map(|place| place as u64));
    assert_eq!(&stream.download(&stream.gather(&values, 1, &found).unwrap()).unwrap()[..], [255; 4]);

    stream.fill(values.part_mut(..len - 1), 1).unwrap();
    let error = stream.convert_into(&values, Scaling::NONE, &mut out.cast::<i8>().unwrap()).unwrap_err();
    assert_eq!(error.to_string(), format!("value 255 at position {} does not fit i8", len - 1));
}

#[test]
#[ignore = "needs a CUDA device"]
fn copy_if_of_2_to_the_31_plus_1() {
    copy_if_of((1 << 31) + 1);
}

#[test]
#[ignore = "needs a CUDA device"]
fn copy_if_of_2_to_the_32_plus_1() {
    copy_if_of((1 << 32) + 1);
}

#[test]
#[ignore = "needs a CUDA device"]
fn an_operation_runs_after_the_work_queued_on_its_stream() {
    let (_alone, stream) = (gpu::own(), gpu::stream());
    let values = gpu::device().zeroed::<u32>(1 << 20).unwrap();
    assert_eq!(stream.count_if(&values, &Predicate::non_zero()).unwrap(), 0);
    let kernel = SlowKernel::start(&stream);
    // SAFETY: the values outlive the kernel, whose drop drains the stream.
    unsafe { gpu::set_words(&stream, values.part(..).address(), 1000, 1) };
    std::thread::scope(|scope| {
        let counting = scope.spawn(|| stream.count_if(&values, &Predicate::non_zero()).unwrap());
        assert_eq!(gpu::stream().count_if(&values, &Predicate::non_zero()).unwrap(), 0);
        drop(kernel);
        assert_eq!(counting.join().unwrap(), 1000);
    });
}

#[test]
#[ignore = "needs a CUDA device"]
fn running_out_of_device_memory_is_survived() {
    let (_alone, stream, device) = (gpu::own(), gpu::stream(), gpu::device());
    let (values, zero) = (device.zeroed::<u8>(400 << 20).unwrap(), Predicate::equal(0u8));
    // This leaves a buffer of 128 MiB idle in the crate's pool.
    drop(stream.copy_if(values.part(..128 << 20), &zero).unwrap());

    let (mut hoard, mut size) = (Vec::<RefResourceViewMut<u8, Device>>::new(), 1usize << 36);
    while size >= 16 << 20 {
        match device.zeroed(size) {
            Ok(memory) => hoard.push(memory),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::OutOfMemory);
                size /= 2;
            }
        }
    }
    assert_eq!(stream.copy_if(values.part(..64 << 20), &zero).unwrap().len(), 64 << 20);
    assert_eq!(stream.copy_if(&values, &zero).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(stream.convert::<u8, f32>(&values, Scaling::NONE).unwrap_err().kind(), ErrorKind::OutOfMemory);
    let mut synced = SyncedMemory::<u8>::new(1 << 30);
    synced.host_mut().unwrap()[0] = 1;
    assert_eq!(synced.device(&stream).unwrap_err().kind(), ErrorKind::OutOfMemory);

    drop(hoard);
    assert_eq!(stream.copy_if(&values, &zero).unwrap().len(), values.len());
    assert_eq!(stream.count_if(synced.device(&stream).unwrap(), &Predicate::non_zero()).unwrap(), 1);
}
