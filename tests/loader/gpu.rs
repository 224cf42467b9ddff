//! Batches on a device: equal to those on the host, and safe beside other work there.

use std::ffi::c_void;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cudarc::driver::sys;
use fastrand::Rng;
use resview::compute::Scaling;
use resview::cuda::{Device, Stream, TransferOptions};
use resview::dataset::IoMode;
use resview::loader::{Loader, LoaderOptions, Padding, Shuffle};
use resview::{Batch, DType, Dataset, ErrorKind};

use crate::cases::{RULES, SHUFFLES, Stored, epoch, options_for, random_order};
use crate::common;
use crate::process::{Usage, alone};

/// Some tests fill the device, measure its memory or hold it up, so all take turns.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn device_loaders(dataset: &Dataset, options: &LoaderOptions) -> [Loader<Device>; 2] {
    let device = Device::new(0).unwrap();
    [Loader::on_device(dataset, options, device).unwrap(), Loader::resident_on(dataset, options, device).unwrap()]
}

/// The first epoch's batches are all held, and the second's recycled. They are read on other streams.
fn assert_same_as_host(dataset: &Dataset, options: &LoaderOptions) {
    let transfer = TransferOptions::new();
    let mut host = Loader::new(dataset, options).unwrap();
    let (first, second) = (epoch(&mut host), epoch(&mut host));
    let rows: Vec<u64> = (0..host.rows()).rev().step_by(7).collect();
    for mut loader in device_loaders(dataset, options) {
        assert!(loader.take(&rows).unwrap().to_host(&transfer).unwrap() == host.take(&rows).unwrap(), "{options:?}");
        let held = epoch(&mut loader);
        let recycled: Vec<_> = loader.batches().map(|batch| batch.unwrap().to_host(&transfer).unwrap()).collect();
        drop(loader);
        let held: Vec<_> = held.iter().map(|batch| batch.to_host(&transfer).unwrap()).collect();
        assert!(held == first && recycled == second, "{dataset:?} {options:?}");
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn random_schemas_arrive_as_on_the_host() {
    let _turn = turn();
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let (stored, world_size) = (Stored::random(rng), rng.usize(1..4));
        let options = options_for(random_order(rng), rng.usize(8..60)).rank(rng.usize(..world_size), world_size);
        let io = rng.choice([IoMode::Auto, IoMode::Read]).unwrap();
        assert_same_as_host(&stored.open(io), &options.last(rng.choice(RULES).unwrap()).threads(3));
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn windows_padding_and_conversion_arrive_as_on_the_host() {
    let _turn = turn();
    let dataset = Stored::ragged((0..600).map(|row| row * 31 % 170), 5000).open(IoMode::Auto);
    for shuffle in SHUFFLES {
        let options = LoaderOptions::new(33).shuffle(shuffle).chunk_bytes(1000).lanes(8).threads(3);
        let widened = options.clone().convert("x", DType::I64, Scaling::NONE);
        assert_same_as_host(&dataset, &widened.clone().token_windows("x", 65, 64));
        assert_same_as_host(&dataset, &widened.clone().pad("x", Padding::longest().fill(50_256)));
        assert_same_as_host(&dataset, &widened.pad("x", Padding::truncating(90).fill(-100)));
        assert_same_as_host(&dataset, &options.clone().pad("x", Padding::truncating(100)));
        assert_same_as_host(&dataset, &options.convert("x", DType::F32, Scaling::new(0.25, -1.0)));
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn large_batches_are_complete_when_handed_over() {
    let _turn = turn();
    let stored = Stored::dense(16 << 10, 4096);
    for budget in [48 << 20, 512 << 20] {
        assert_same_as_host(&stored.open(IoMode::Auto), &LoaderOptions::new(1000).memory_budget(budget));
    }
    // Several to a job, one by one and bundled.
    for batch_size in [250, 100] {
        assert_same_as_host(&stored.open(IoMode::Auto), &LoaderOptions::new(batch_size).row_numbers(true));
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn batches_are_unique() {
    let _turn = turn();
    let dataset = Stored::dense(16 << 10, 4096).open(IoMode::Auto);
    for (batch_size, steps) in [(500, 1), (500, 33), (10, 100)] {
        let options = LoaderOptions::new(batch_size).convert("x", DType::F16, Scaling::NONE).row_numbers(true);
        for mut loader in device_loaders(&dataset, &options) {
            for (name, column) in loader.batches().take(steps).flat_map(|batch| batch.unwrap().into_columns()) {
                assert!(column.into_values().into_bytes().try_into_mut().is_ok(), "{name} is shared");
            }
        }
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_misfit_and_damage_are_errors() {
    let _turn = turn();
    let options = LoaderOptions::new(10).shuffle(Shuffle::None);
    let numbers: Vec<u16> = (0..1000).collect();
    let stored = Stored::new(Batch::new([("x", numbers.into())]).unwrap(), 1000);
    for mut loader in
        device_loaders(&stored.open(IoMode::Auto), &options.clone().convert("x", DType::U8, Scaling::NONE))
    {
        let error = loader.batches().find_map(Result::err).unwrap();
        assert_eq!((error.kind(), error.column()), (ErrorKind::ValueOutOfRange, Some("x")), "{error}");
        assert_eq!(loader.state().position(), 250);
    }
    let stored = Stored::ragged([100; 3000], 100_000);
    let mut bytes = std::fs::read(&stored.path).unwrap();
    bytes[350_000] ^= 1;
    std::fs::write(&stored.path, bytes).unwrap();
    let (dataset, device) = (common::open(&stored.path, IoMode::Auto).unwrap(), Device::new(0).unwrap());
    let streamed = Loader::on_device(&dataset, &options, device).unwrap().batches().find_map(Result::err).unwrap();
    let resident = Loader::resident_on(&dataset, &options, device).unwrap_err();
    assert_eq!([streamed.kind(), resident.kind()], [ErrorKind::Checksum; 2]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn loaders_dropped_in_mid_flight_leave_nothing_behind() {
    let _turn = turn();
    alone("gpu::loaders_dropped_in_mid_flight_leave_nothing_behind", || {
        let (stored, device) = (Stored::dense(8 << 10, 4096), Device::new(0).unwrap());
        let run = |round: usize| {
            let options = LoaderOptions::new([300, 300, 30, 30][round % 4])
                .shuffle(SHUFFLES[round % 3])
                .chunk_bytes(256 << 10)
                .lanes(8);
            let options = options.convert("x", DType::F16, Scaling::NONE).row_numbers(true).threads(4);
            for mut loader in device_loaders(&stored.open([IoMode::Auto, IoMode::Read][round % 2]), &options) {
                loader.wait(Duration::from_micros(100 * round as u64));
                let held: Vec<_> = loader.batches().take(round % 5).map(Result::unwrap).collect();
                std::thread::spawn(|| drop((loader, held))).join().unwrap();
            }
        };
        (0..10).for_each(run);
        let (before, free) = (Usage::now(), device.free_memory().unwrap());
        (0..50).for_each(run);
        // One leaked buffer in each round would be 60 MiB, of pinned memory or of the device's.
        before.assert_flat(32 << 20);
        let free_after = device.free_memory().unwrap();
        println!("free on the device: {free} bytes before, {free_after} after");
        assert!(free_after + (8 << 20) >= free);
    });
}

#[test]
#[ignore = "needs a CUDA device"]
fn running_out_of_device_memory_is_an_error_and_the_epoch_goes_on_afterwards() {
    let _turn = turn();
    let (dataset, device) = (Stored::dense(16 << 10, 4096).open(IoMode::Auto), Device::new(0).unwrap());
    let options = LoaderOptions::new(4096).threads(2);
    let expected = epoch(&mut Loader::new(&dataset, &options).unwrap());
    let mut loader = Loader::on_device(&dataset, &options, device).unwrap();
    assert_eq!(loader.take(&[0]).unwrap().rows(), 1);

    let mut ballast = Vec::new();
    for bytes in [4 << 30, 256 << 20, 8 << 20] {
        ballast.extend(std::iter::from_fn(|| device.zeroed::<u8>(bytes).ok()));
    }
    let errors = [loader.next_batch().unwrap_err(), Loader::resident_on(&dataset, &options, device).unwrap_err()];
    drop(ballast);
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::OutOfMemory), "{errors:?}");
    let batches = loader.batches().map(|batch| batch.unwrap().to_host(&TransferOptions::new()).unwrap());
    assert!(batches.collect::<Vec<_>>() == expected);
}

/// The consumer's stream is held up, as by a long training step, with a copy of a dropped batch queued behind that.
#[test]
#[ignore = "needs a CUDA device"]
fn loading_goes_on_beside_the_consumers_work_and_spares_lent_batches() {
    unsafe extern "C" fn hold(receiver: *mut c_void) {
        // SAFETY: the test leaked this box for this one call.
        let _ = unsafe { Box::from_raw(receiver.cast::<Receiver<()>>()) }.recv_timeout(Duration::from_secs(5));
    }
    let _turn = turn();
    let (dataset, device) = (Stored::dense(16 << 10, 4096).open(IoMode::Auto), Device::new(0).unwrap());
    let options = LoaderOptions::new(256).convert("x", DType::U16, Scaling::NONE).threads(2);
    for mut loader in device_loaders(&dataset, &options) {
        let (stream, copy) = (Stream::default_of(device), device.zeroed::<u16>(256 * 4096).unwrap().freeze());
        // The first epoch loads the kernels, which may wait for the whole device.
        loader.batches().for_each(|batch| drop(batch.unwrap()));
        let lent = loader.next_batch().unwrap().unwrap().values::<u16>("x").unwrap().lend_to(&stream).unwrap();
        let expected = stream.download(&lent).unwrap();

        let (release, receiver) = channel::<()>();
        let context = cudarc::driver::CudaContext::new(0).unwrap();
        context.bind_to_thread().unwrap();
        let (raw, from, to) = (stream.as_raw().cast(), lent.as_ptr().addr() as u64, copy.as_ptr().addr() as u64);
        // SAFETY: a context is current, `hold` makes no CUDA call, and both buffers last until the stream is drained.
        unsafe {
            sys::cuLaunchHostFunc(raw, Some(hold), Box::into_raw(Box::new(receiver)).cast()).result().unwrap();
            sys::cuMemcpyDtoDAsync_v2(to, from, 2 * copy.len(), raw).result().unwrap();
        }
        drop(lent);
        assert_eq!(loader.batches().map(Result::unwrap).count(), 63);
        release.send(()).expect("the loader waited for the consumer's stream");
        assert!(stream.download(&copy).unwrap()[..] == expected[..]);
    }
}
