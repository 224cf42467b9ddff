use std::sync::Arc;
use std::time::{Duration, Instant};

use resview::cuda::{Device, PinnedResource, ReleaseQueue, ReturnAddress};
use resview::{ErrorKind, MallocResource, RefResourceView, RefResourceViewMut};

use crate::{device, hold, stream};

fn pinned(len: usize) -> RefResourceViewMut<u32> {
    RefResourceViewMut::new(Arc::new(PinnedResource::zeroed(device(), len * 4).unwrap())).unwrap()
}

#[test]
#[ignore = "needs a CUDA device"]
fn device_memory_starts_zeroed_and_takes_copies_at_offsets() {
    let stream = stream();
    drop(stream.upload(&[9u32; 8]).unwrap());
    let mut memory = device().zeroed::<u32>(8).unwrap();
    stream.copy_to_device(&[1, 2], memory.part_mut(1..3)).unwrap();
    let (left, right) = memory.part_mut(..).split_at(4);
    stream.copy_on_device(&left, right).unwrap();
    assert_eq!(stream.copy_to_device(&[1, 2], &mut memory).unwrap_err().kind(), ErrorKind::OutOfBounds);
    let shared = memory.freeze();
    assert_eq!(stream.download(&shared.slice(1..)).unwrap()[..], [1, 2, 0, 0, 1, 2, 0]);
    assert!(stream.download(&device().zeroed::<f64>(0).unwrap()).unwrap().is_empty());
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_view_must_match_where_its_resource_lives() {
    let on_device = device().zeroed::<u8>(8).unwrap().freeze();
    assert!(RefResourceView::<u8>::new(on_device.resource().clone()).is_err());
    assert_eq!(RefResourceView::<u32, Device>::new(on_device.resource().clone()).unwrap().device(), device());
    assert!(RefResourceView::<u8, Device>::new(Arc::new(MallocResource::zeroed(8).unwrap())).is_err());
}

#[test]
#[ignore = "needs a CUDA device"]
fn asynchronous_copies_return_while_the_stream_is_held() {
    let (stream, mut source, target) = (stream(), pinned(1 << 20), device().zeroed::<u32>(1 << 20).unwrap());
    source.fill(5);
    let back = pinned(1 << 20);
    let held = hold(&stream);
    let pending = stream.copy_to_device_async(source.freeze(), target).unwrap();
    assert!(!pending.is_done().unwrap());
    drop(held);
    let back = stream.copy_to_host_async(pending.wait().unwrap().freeze(), back).unwrap().wait().unwrap();
    assert!(back.iter().all(|&element| element == 5));
}

#[test]
#[ignore = "needs a CUDA device"]
fn lent_memory_lives_until_its_stream_has_passed_the_release() {
    let (stream, view) = (stream(), device().zeroed::<u8>(100).unwrap().freeze());
    let (alive, lent) = (Arc::downgrade(view.resource()), view.slice(10..).lend_to(&stream).unwrap());
    assert_eq!(lent.as_ptr(), view.slice(10..).as_ptr());
    let held = hold(&stream);
    drop((view, lent));
    std::thread::sleep(Duration::from_millis(50));
    assert_eq!(alive.strong_count(), 1);
    drop(held);
    let start = Instant::now();
    while alive.strong_count() > 0 {
        assert!(start.elapsed() < Duration::from_secs(30), "the memory was never released");
        std::thread::yield_now();
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn memory_lent_to_all_streams_outlives_the_work_on_any() {
    let stream = stream();
    for way in ["no queue", "a queue", "a queue that drops unfenced", "a queue that drops fenced", "a dropped queue"] {
        let mut queue = (way != "no queue").then(ReleaseQueue::new);
        let address = queue.as_ref().map_or_else(ReturnAddress::default, ReleaseQueue::address);
        let view = device().zeroed::<u8>(100).unwrap().freeze();
        let alive = Arc::downgrade(view.resource());
        let lent = view.slice(10..).lend_to_all(&address).unwrap();
        assert_eq!(lent.as_ptr(), view.slice(10..).as_ptr());
        let held = hold(&stream);
        queue.take_if(|_| way == "a dropped queue");
        drop((view, lent));
        queue.take_if(|_| way == "a queue that drops unfenced");
        (0..100).for_each(|_| queue.iter().for_each(ReleaseQueue::step));
        queue.take_if(|_| way == "a queue that drops fenced");
        std::thread::sleep(Duration::from_millis(50));
        assert_eq!(alive.strong_count(), 1, "{way}");
        drop(held);
        let start = Instant::now();
        while alive.strong_count() > 0 {
            assert!(start.elapsed() < Duration::from_secs(30), "{way}: the memory was never released");
            queue.iter().for_each(ReleaseQueue::step);
        }
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn memory_that_returns_to_a_queue_leaves_a_graph_capture_alone() {
    use cudarc::driver::sys;
    let queue = ReleaseQueue::new();
    let lent = device().zeroed::<u8>(8 << 20).unwrap().freeze().lend_to_all(&queue.address()).unwrap();
    let capturing = stream();
    let global = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    // SAFETY: the stream is alive, and device 0's context stays current after it was made.
    unsafe { sys::cuStreamBeginCapture_v2(capturing.as_raw().cast(), global) }.result().unwrap();
    drop(lent);
    std::thread::sleep(Duration::from_millis(50));
    // SAFETY: as above, and the call writes one handle.
    unsafe { sys::cuStreamEndCapture(capturing.as_raw().cast(), &mut std::ptr::null_mut()) }.result().unwrap();
    // The background thread must be done before another test captures.
    drop(queue);
    std::thread::sleep(Duration::from_millis(200));
}

#[test]
#[ignore = "needs a CUDA device"]
fn work_on_other_threads_leaves_a_graph_capture_alone() {
    use cudarc::driver::sys;
    let (capturing, mut graph) = (stream(), std::ptr::null_mut());
    let global = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    // SAFETY: the stream is alive, and device 0's context stays current after it was made.
    unsafe { sys::cuStreamBeginCapture_v2(capturing.as_raw().cast(), global) }.result().unwrap();
    let uploaded = std::thread::spawn(|| stream().upload(&[1u8, 2, 3])).join().unwrap();
    // SAFETY: as above, and the call writes one handle.
    unsafe { sys::cuStreamEndCapture(capturing.as_raw().cast(), &mut graph) }.result().unwrap();
    assert_eq!(stream().download(&uploaded.unwrap()).unwrap()[..], [1, 2, 3]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn running_out_of_device_memory_is_an_error_that_the_program_survives() {
    assert_eq!(device().zeroed::<u8>(1 << 45).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(device().zeroed::<u64>(usize::MAX).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(stream().download(&device().zeroed::<u8>(3).unwrap()).unwrap()[..], [0; 3]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn memory_is_freed_on_threads_that_never_used_cuda() {
    // More in all than the device has, so that a leak fails.
    let len = 1 << 30;
    for _ in 0..device().free_memory().unwrap() / len + 2 {
        let memory = (device().zeroed::<u8>(len).unwrap(), pinned(10), stream());
        std::thread::spawn(move || drop(memory)).join().unwrap();
    }
}
