//! Mapped files, registered memory, the pinned pool and growable memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use resview::compute::{Compute, Predicate};
use resview::cuda::{Device, GrowableResource, MappedResource, PinnedPool, RegisteredResource};
use resview::{ErrorKind, MallocResource, RefResourceView, RefResourceViewMut, Resource};

use crate::gpu::{self, SlowKernel};

#[test]
#[ignore = "needs a CUDA device"]
fn kernels_read_a_mapped_file() {
    let (_shared, stream, directory) = (gpu::share(), gpu::stream(), crate::common::scratch());
    for len in [0, 1, 300_001] {
        let (path, values): (_, Vec<u32>) = (directory.path().join(len.to_string()), (0..len).collect());
        std::fs::write(&path, bytemuck::cast_slice(&values)).unwrap();
        // SAFETY: nothing changes the file.
        let file = unsafe { MappedResource::open(gpu::device(), &path) }.unwrap();
        let view = RefResourceView::<u32, Device>::new(Arc::new(file)).unwrap();
        let kept = stream.copy_if(&view, &!Predicate::remainder(7).unwrap()).unwrap();
        assert!(stream.download(&kept).unwrap().iter().copied().eq((0..len).step_by(7)));
        assert!(stream.download(&view).unwrap()[..] == values);
        assert!(view.try_into_mut().is_err());
    }
    // SAFETY: there is no such file.
    let error = unsafe { MappedResource::open(gpu::device(), directory.path().join("absent")) }.unwrap_err();
    assert!(error.path().unwrap().ends_with("absent"));
}

#[test]
#[ignore = "needs a CUDA device"]
fn registered_memory_is_writable_only_if_it_was_unique() {
    let (_alone, stream, device) = (gpu::own(), gpu::stream(), gpu::device());
    let shared: Arc<dyn Resource> = Arc::new(MallocResource::zeroed(4 << 20).unwrap());
    let registered = RegisteredResource::new(device, Arc::clone(&shared)).unwrap();
    assert_eq!(RegisteredResource::new(device, Arc::clone(&shared)).unwrap_err().kind(), ErrorKind::Device);
    assert_eq!(RefResourceViewMut::<u8>::new(Arc::new(registered)).unwrap_err().kind(), ErrorKind::NotUnique);

    let unique = RegisteredResource::new(device, shared).unwrap();
    let host = RefResourceViewMut::<u8>::new(Arc::new(unique)).unwrap();
    let sevens = stream.upload(&vec![7u8; 4 << 20]).unwrap().freeze();
    let kernel = SlowKernel::start(&stream);
    // With pageable memory this would block until the kernel gave up.
    let pending = stream.copy_to_host_async(sevens.clone(), host).unwrap();
    assert!(!pending.is_done().unwrap());
    drop(kernel);
    assert!(pending.wait().unwrap()[..] == vec![7; 4 << 20]);

    let error = RegisteredResource::new(device, Arc::clone(sevens.resource())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
}

#[test]
#[ignore = "needs a CUDA device"]
fn registering_small_buffers_leaves_their_neighbours_usable() {
    let (_alone, stream) = (gpu::own(), gpu::stream());
    let mut buffers: Vec<_> = (0..32).map(|_| RefResourceViewMut::from(vec![1u8; 700])).collect();
    let register = |buffer: RefResourceViewMut<u8>| {
        RegisteredResource::new(gpu::device(), Arc::clone(buffer.freeze().resource())).unwrap()
    };
    let _registered: Vec<_> = [20, 11, 10].map(|index| register(buffers.remove(index))).into();
    let twos = stream.upload(&[2u8; 700]).unwrap();
    for buffer in &mut buffers {
        stream.copy_to_host(&twos, buffer).unwrap();
        assert_eq!(&buffer[..], [2; 700]);
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_pooled_buffer_is_reused_only_after_its_stream_has_passed() {
    let (_alone, stream) = (gpu::own(), gpu::stream());
    let pool = PinnedPool::new(&stream, 64 << 20);
    let mut first = pool.take::<u32>(1000).unwrap();
    first.fill(42);
    let kernel = SlowKernel::start(&stream);
    drop(first);
    let mut others = vec![pool.take::<u32>(1000).unwrap()];
    assert!(kernel.is_running() && others[0][0] == 0);
    drop(kernel);

    let deadline = Instant::now() + Duration::from_secs(10);
    while others.last().unwrap()[0] != 42 {
        assert!(Instant::now() < deadline, "the buffer never came back");
        std::thread::sleep(Duration::from_millis(10));
        others.push(pool.take(1000).unwrap());
    }
    drop(pool);
    assert_eq!(&stream.download(&stream.upload(others.last().unwrap()).unwrap()).unwrap()[..], [42; 1000]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn growable_memory_keeps_its_address_and_contents() {
    let (_alone, stream, device) = (gpu::own(), gpu::stream(), gpu::device());
    let count =
        |view: &RefResourceViewMut<u32, Device>, value| stream.count_if(view, &Predicate::equal(value)).unwrap();
    let mut view = RefResourceViewMut::new(Arc::new(GrowableResource::new(device, 1 << 40).unwrap())).unwrap();
    view.resize(1000).unwrap();
    let address = view.as_ptr();
    stream.fill(&mut view, 7).unwrap();
    for len in [1001, 1 << 20, 50 << 20] {
        view.resize(len).unwrap();
        assert_eq!((view.as_ptr(), count(&view, 7), count(&view, 0)), (address, 1000, len - 1000));
    }
    view.resize(10).unwrap();
    view.resize(1000).unwrap();
    assert_eq!((count(&view, 7), count(&view, 0)), (10, 990));

    assert_eq!(view.resize(1 << 38).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(view.resize((1 << 38) + 1).unwrap_err().kind(), ErrorKind::Limit);
    assert_eq!((view.len(), count(&view, 7)), (1000, 10));
    let free = device.free_memory().unwrap();
    drop(view);
    assert!(device.free_memory().unwrap() >= free + (200 << 20));
}
