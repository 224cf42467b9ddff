use std::fs;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use resview::cuda::{PinnedResource, TransferOptions, device_to_file, file_to_device};
use resview::dataset::IoMode;
use resview::{Batch, Column, ErrorKind, MmapResource, RefResourceView, RefResourceViewMut};

use crate::common::{self, random_bytes, scratch};
use crate::{device, hold, stream};

fn staging(bytes: usize) -> TransferOptions {
    TransferOptions::new().staging_bytes(bytes)
}

#[test]
#[ignore = "needs a CUDA device"]
fn round_trips_are_bit_exact_in_as_many_copies_as_the_staging_size_implies() {
    let (directory, stream) = (scratch(), stream());
    let cases = [
        (1025, 10_000, 10_000, [1, 1]),
        (1025, 1024, 513, [5, 8]),
        (500, 2000, 2000, [1, 1]),
        (125_000, 10_000, 10_000, [50, 50]),
        (0, 100, 100, [0, 0]),
    ];
    for (number, (count, write_staging, read_staging, copies)) in cases.into_iter().enumerate() {
        let path = directory.path().join(number.to_string());
        let bytes = random_bytes(&mut Rng::with_seed(number as u64), count * 4);
        let source = stream.upload(&bytes).unwrap().cast::<f32>().unwrap();
        let written = device_to_file(&source, &path, 0, &staging(write_staging).stream(&stream)).unwrap();
        assert!(fs::read(&path).unwrap() == bytes);
        let mut target = device().zeroed::<f32>(count).unwrap();
        let read = file_to_device(&path, 0, &mut target, &staging(read_staging).stream(&stream)).unwrap();
        assert!(stream.download(target.part(..).into_bytes()).unwrap()[..] == bytes);
        assert_eq!(([written.copies, read.copies], read.bytes), (copies, count as u64 * 4));
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn more_than_4_gib_round_trips() {
    let (directory, stream) = (scratch(), stream());
    let path = directory.path().join("large");
    let mut words = RefResourceViewMut::<u64>::zeroed((1 << 29) + 12_345).unwrap();
    // The pattern's length divides no power of two, so an offset that wraps lands on other values.
    let pattern: Vec<u64> = (0..1_000_003).collect();
    words.chunks_mut(pattern.len()).for_each(|chunk| chunk.copy_from_slice(&pattern[..chunk.len()]));
    device_to_file(&stream.upload(&words).unwrap(), &path, 0, &TransferOptions::new()).unwrap();
    // SAFETY: nothing changes the file from here on.
    let mapping = unsafe { MmapResource::open(&path) }.unwrap();
    assert!(RefResourceView::<u64>::new(Arc::new(mapping)).unwrap()[..] == words[..]);
    let mut target = device().zeroed::<u64>(words.len()).unwrap();
    file_to_device(&path, 0, &mut target, &TransferOptions::new()).unwrap();
    assert!(stream.download(&target).unwrap()[..] == words[..]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_range_leaves_its_surroundings_alone_and_a_short_file_changes_nothing() {
    let (directory, stream) = (scratch(), stream());
    let path = directory.path().join("range");
    fs::write(&path, b"abcdefgh").unwrap();
    let mut memory = stream.upload(b"01234567").unwrap();
    device_to_file(memory.part(1..4), &path, 3, &staging(2)).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"abc123gh");
    file_to_device(&path, 1, memory.part_mut(5..7), &staging(1)).unwrap();
    let error = file_to_device(&path, 1, &mut memory, &staging(2)).unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::Truncated, Some(&*path)));
    assert_eq!(file_to_device(&path, 0, &mut memory, &staging(0)).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(&stream.download(&memory).unwrap()[..], b"01234bc7");
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_dataset_is_not_edited_under_its_views() {
    let directory = scratch();
    let path = directory.path().join("train.resv");
    common::write(&path, &Batch::new([("x", Column::from(vec![7u8; 1000]))]).unwrap(), 4096);
    let view = common::open(&path, IoMode::Mmap).unwrap().read(..).unwrap().values::<u8>("x").unwrap();
    let error = device_to_file(&device().zeroed::<u8>(100).unwrap(), &path, 64, &TransferOptions::new()).unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::InvalidArgument, Some(&*path)));
    assert_eq!(view[..], [7; 1000]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_transfer_waits_for_the_callers_stream_and_keeps_its_buffers_meanwhile() {
    let (directory, stream) = (scratch(), stream());
    let (path, len) = (directory.path().join("ordered"), 64 << 20);
    let bytes = random_bytes(&mut Rng::with_seed(3), len);
    fs::write(&path, &bytes).unwrap();
    let mut target = device().zeroed::<u8>(len).unwrap();
    let mut before = RefResourceViewMut::<u8>::new(Arc::new(PinnedResource::zeroed(device(), len).unwrap())).unwrap();
    before.fill(1);
    let held = hold(&stream);
    // SAFETY: both buffers hold `len` bytes and outlive the transfer below, which waits for this stream.
    unsafe {
        cudarc::driver::sys::cuMemcpyDtoHAsync_v2(
            before.as_mut_ptr().cast(),
            target.as_ptr() as u64,
            len,
            stream.as_raw().cast(),
        )
    }
    .result()
    .unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(Duration::from_millis(300));
            drop(held);
        });
        file_to_device(&path, 0, &mut target, &TransferOptions::new().threads(3).stream(&stream)).unwrap();
    });
    assert!(stream.download(&target).unwrap()[..] == bytes);
    assert!(before[..] == vec![0; len], "the transfer overtook work on the stream");
}
