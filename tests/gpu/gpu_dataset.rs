use std::fs;

use fastrand::Rng;
use resview::cuda::TransferOptions;
use resview::dataset::ScanOptions;
use resview::{Batch, Column, DType, Dataset, ErrorKind, Progress, Writer};

use crate::common::{MODES, join, open, random_array, random_batch, random_schema, scratch, write};
use crate::{device, stream};

#[test]
#[ignore = "needs a CUDA device"]
fn arrays_round_trip_through_a_dataset_in_every_mode() {
    let (directory, mut rng) = (scratch(), Rng::with_seed(1));
    let (path, twin) = (directory.path().join("device.resv"), directory.path().join("host.resv"));
    let shapes: [&[usize]; 7] = [&[], &[0], &[2, 0], &[7, 3], &[9000], &[1000, 1001], &[5]];
    let arrays = shapes.map(|shape| (format!("{shape:?}"), random_array(&mut rng, DType::F32, shape)));
    let (mut from_device, mut from_host) = (Writer::create(&path).unwrap(), Writer::create(&twin).unwrap());
    let odd = TransferOptions::new().staging_bytes(50_001);
    for (name, array) in &arrays {
        from_device.write_device_array(name, &array.to_device(device(), &odd).unwrap(), &odd).unwrap();
        from_host.write_array(name, array).unwrap();
    }
    assert_eq!(from_device.finish().unwrap(), from_host.finish().unwrap());
    for (io, options) in MODES.into_iter().flat_map(|io| [(io, odd.clone()), (io, TransferOptions::new())]) {
        let loaded = open(&path, io).unwrap().arrays_to_device(arrays.iter().map(|(name, _)| name), device(), &options);
        for ((name, array), loaded) in arrays.iter().zip(loaded.unwrap()) {
            assert!(loaded.to_host(&options).unwrap() == *array, "{name} {io:?}");
            assert!(loaded.into_bytes().try_into_mut().is_ok());
        }
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn an_array_overwrites_a_buffer_of_its_type_and_length_only() {
    let (directory, options, stream) = (scratch(), TransferOptions::new(), stream());
    let (path, values) = (directory.path().join("data.resv"), (1..=1_000_001u32).collect::<Vec<_>>());
    let mut writer = Writer::create(&path).unwrap();
    writer.write_array("w", &values.clone().into()).unwrap();
    writer.finish().unwrap();
    let (dataset, mut target) = (Dataset::open(&path).unwrap(), device().zeroed::<u32>(values.len() + 2).unwrap());
    let too_long = dataset.copy_array_to_device("w", &mut target, &options).unwrap_err();
    let signed = dataset.copy_array_to_device("w", &mut device().zeroed::<i32>(values.len()).unwrap(), &options);
    assert_eq!((too_long.kind(), signed.unwrap_err().kind()), (ErrorKind::OutOfBounds, ErrorKind::TypeMismatch));
    dataset.copy_array_to_device("w", target.part_mut(1..=values.len()), &options).unwrap();
    assert!(stream.download(&target).unwrap()[..] == [&[0], &values[..], &[0]].concat());
}

#[test]
#[ignore = "needs a CUDA device"]
fn random_pages_reach_the_device_and_come_back() {
    let (directory, options) = (scratch(), TransferOptions::new());
    let (path, copy) = (directory.path().join("data.resv"), directory.path().join("copy.resv"));
    for seed in 0..24 {
        let mut rng = Rng::with_seed(seed);
        let schema = random_schema(&mut rng);
        let batch = random_batch(&mut rng, &schema, 500);
        write(&path, &batch, rng.usize(2000..40_000));
        assert!(batch.to_device(device(), &options).unwrap().to_host(&options).unwrap() == batch, "seed {seed}");
        let dataset = open(&path, MODES[seed as usize % 4]).unwrap();
        let (mut writer, mut pages) = (Writer::create(&copy).unwrap(), Vec::new());
        for page in dataset.scan_to_device(device(), &ScanOptions::new().rows(3..499)).unwrap() {
            writer.write_device_batch(page.as_ref().unwrap(), &options).unwrap();
            pages.push(page.unwrap().to_host(&options).unwrap());
        }
        writer.finish().unwrap();
        assert!(join(&pages) == batch.slice(3..499).unwrap(), "seed {seed}");
        assert!(Dataset::open(&copy).unwrap().read(..).unwrap() == join(&pages), "seed {seed}");
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_flipped_bit_never_reaches_the_caller() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let array = random_array(&mut Rng::with_seed(1), DType::U8, &[10 << 20]);
    let mut writer = Writer::create(&path).unwrap();
    writer.write_array("w", &array).unwrap();
    writer.write(&Batch::new([("x", Column::new(array).unwrap())]).unwrap()).unwrap();
    writer.finish().unwrap();
    let mut bytes = fs::read(&path).unwrap();
    [7 << 20, 15 << 20].into_iter().for_each(|position| bytes[position] ^= 4);
    fs::write(&path, bytes).unwrap();
    for io in MODES {
        let dataset = open(&path, io).unwrap();
        let error = dataset.array_to_device("w", device(), &TransferOptions::new()).unwrap_err();
        assert_eq!((error.kind(), error.array(), error.path()), (ErrorKind::Checksum, Some("w"), Some(&*path)));
        let error = dataset.scan_to_device(device(), &ScanOptions::new()).unwrap().find_map(Result::err).unwrap();
        assert_eq!((error.kind(), error.column(), error.page()), (ErrorKind::Checksum, Some("x"), Some(1)));
    }
}

/// Counts the whole process, so it needs `--test-threads 1`.
#[test]
#[ignore = "needs a CUDA device"]
#[cfg(target_os = "linux")]
fn scans_and_transfers_dropped_in_flight_leak_nothing() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let array = random_array(&mut Rng::with_seed(1), DType::U8, &[128 << 20]);
    let mut writer = Writer::create(&path).unwrap();
    writer.write_array("w", &array).unwrap();
    writer.write(&Batch::new([("x", Column::new(array).unwrap())]).unwrap()).unwrap();
    writer.finish().unwrap();
    let churn = |rounds: usize| {
        for round in 0..rounds {
            let (dataset, progress) = (Dataset::open(&path).unwrap(), Progress::new());
            dataset.scan_to_device(device(), &ScanOptions::new()).unwrap().nth(round % 4).unwrap().unwrap();
            progress.cancel();
            let cancelled = dataset.array_to_device("w", device(), &TransferOptions::new().progress(&progress));
            assert_eq!(cancelled.unwrap_err().kind(), ErrorKind::Cancelled);
        }
        // Files are unpinned and closed in the background.
        std::thread::sleep(std::time::Duration::from_millis(500));
        let resident_pages: usize =
            fs::read_to_string("/proc/self/statm").unwrap().split(' ').nth(1).unwrap().parse().unwrap();
        let count = |folder| fs::read_dir(folder).unwrap().count();
        (count("/proc/self/fd"), count("/proc/self/task"), device().free_memory().unwrap(), resident_pages * 4096)
    };
    let (before, after) = (churn(10), churn(100));
    assert!(after.0 <= before.0 && after.1 <= before.1, "descriptors or threads grew: {before:?} to {after:?}");
    assert!(
        after.2 + (64 << 20) >= before.2 && after.3 <= before.3 + (200 << 20),
        "memory grew: {before:?} to {after:?}"
    );
}
