//! `SyncedMemory`.

use resview::ErrorKind;
use resview::cuda::{SyncState, SyncedMemory};

use crate::gpu::{self, SlowKernel};

#[test]
fn the_host_side_works_without_a_device() {
    let mut memory = SyncedMemory::<u32>::new(10);
    assert_eq!((memory.len(), memory.capacity(), memory.state()), (10, 10, SyncState::Unallocated));
    assert!(!memory.has_host_copy());
    assert_eq!(memory.host().unwrap(), [0; 10]);
    assert!(memory.has_host_copy());
    let address = memory.host().unwrap().as_ptr();
    memory.host_mut().unwrap().fill(9);
    memory.set(&[1, 2, 3]).unwrap();
    assert_eq!((memory.len(), memory.capacity(), memory.host().unwrap().as_ptr()), (3, 10, address));

    let mut clone = memory.try_clone().unwrap();
    memory.host_mut().unwrap()[0] = 7;
    assert_eq!(clone.host().unwrap(), [1, 2, 3]);
    clone.set_len(5).unwrap();
    assert_eq!(clone.host().unwrap(), [1, 2, 3, 0, 0]);

    assert_eq!(memory.set(&[0; 11]).unwrap_err().kind(), ErrorKind::OutOfBounds);
    assert_eq!(memory.set_len(11).unwrap_err().kind(), ErrorKind::OutOfBounds);
    assert_eq!(memory.host().unwrap(), [7, 2, 3]);
    memory.release();
    assert_eq!(memory.state(), SyncState::Unallocated);
    assert_eq!(memory.host().unwrap(), [0; 3]);

    assert!(SyncedMemory::<f64>::new(0).host().unwrap().is_empty());
    for len in [1 << 50, usize::MAX / 8, usize::MAX] {
        assert_eq!(SyncedMemory::<f64>::new(len).host().unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_stale_side_is_copied_once() {
    let (_shared, stream, mut memory) = (gpu::share(), gpu::stream(), SyncedMemory::<u32>::new(4));
    assert_eq!(&stream.download(memory.device(&stream).unwrap()).unwrap()[..], [0; 4]);
    assert_eq!((memory.state(), memory.has_host_copy()), (SyncState::Device, false));
    memory.host_mut().unwrap().copy_from_slice(&[1, 2, 3, 4]);
    assert_eq!(memory.state(), SyncState::Host);
    let address = memory.device(&stream).unwrap().address();
    assert_eq!(memory.state(), SyncState::Synced);

    // A second copy in either direction would carry this mark away or wipe it out.
    // SAFETY: the buffer outlives the download below.
    unsafe { gpu::set_words(&stream, address, 1, 99) };
    assert_eq!(memory.host().unwrap(), [1, 2, 3, 4]);
    assert_eq!(&stream.download(memory.device(&stream).unwrap()).unwrap()[..], [99, 2, 3, 4]);

    assert_eq!(memory.device_mut(&stream).unwrap().address(), address);
    assert_eq!(memory.state(), SyncState::Device);
    assert_eq!(memory.host().unwrap(), [99, 2, 3, 4]);
    assert_eq!(memory.state(), SyncState::Synced);
}

#[test]
#[ignore = "needs a CUDA device"]
fn setting_fewer_values_leaves_zeros_on_a_dirty_device() {
    let (_shared, stream, mut memory) = (gpu::share(), gpu::stream(), SyncedMemory::<f32>::new(10));
    memory.fill_device(&stream, 7.0).unwrap();
    assert!(!memory.has_host_copy());
    memory.set(&[1.0, 2.0, 3.0, 4.0, 5.0]).unwrap();
    assert_eq!((memory.device(&stream).unwrap().len(), memory.capacity()), (5, 10));
    memory.set_len(10).unwrap();
    let all = stream.download(memory.device(&stream).unwrap()).unwrap();
    assert_eq!(&all[..], [1.0, 2.0, 3.0, 4.0, 5.0, 0.0, 0.0, 0.0, 0.0, 0.0]);

    memory.set_len(2).unwrap();
    memory.fill_device(&stream, 0.5).unwrap();
    memory.set_len(4).unwrap();
    assert_eq!(memory.host().unwrap(), [0.5, 0.5, 3.0, 4.0]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn clones_are_deep_and_release_frees_the_device_side() {
    let (_alone, stream, mut memory) = (gpu::own(), gpu::stream(), SyncedMemory::<u16>::new(32 << 20));
    memory.fill_device(&stream, 3).unwrap();
    let mut clone = memory.try_clone().unwrap();
    assert_eq!(clone.state(), SyncState::Device);
    memory.fill_device(&stream, 4).unwrap();
    assert!(clone.host().unwrap() == vec![3; 32 << 20]);

    let free = gpu::device().free_memory().unwrap();
    memory.release();
    assert!(gpu::device().free_memory().unwrap() >= free + (64 << 20));
    assert_eq!(&stream.download(memory.device(&stream).unwrap().slice(..3)).unwrap()[..], [0; 3]);

    let mut empty = SyncedMemory::<u16>::new(0);
    empty.fill_device(&stream, 1).unwrap();
    empty.pull_async(&stream).unwrap();
    assert!(empty.host_mut().unwrap().is_empty() && empty.device(&stream).unwrap().is_empty());
}

#[test]
#[ignore = "needs a CUDA device"]
fn asynchronous_calls_return_while_a_kernel_holds_the_stream() {
    let (_alone, stream, len) = (gpu::own(), gpu::stream(), 8 << 20);
    let mut memory = SyncedMemory::<u32>::new(len);
    memory.host_mut().unwrap().fill(5);
    let kernel = SlowKernel::start(&stream);
    memory.push_async(&stream).unwrap();
    assert!(kernel.is_running() && !memory.is_done().unwrap());
    drop(kernel);
    assert!(stream.download(memory.device(&stream).unwrap()).unwrap()[..] == vec![5; len]);

    // The pull, though on another stream, must come after the work on this one.
    let (address, other) = (memory.device_mut(&stream).unwrap().address(), gpu::stream());
    let kernel = SlowKernel::start(&stream);
    // SAFETY: the buffer outlives the kernel, whose drop drains the stream.
    unsafe { gpu::set_words(&stream, address, len, 6) };
    memory.pull_async(&other).unwrap();
    assert!(kernel.is_running() && !memory.is_done().unwrap());
    drop(kernel);
    assert!(memory.host().unwrap() == vec![6; len]);
    assert!(memory.is_done().unwrap());
}
