use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use resview::{
    Array, DType, ErrorKind, Location, MallocResource, MmapResource, RefResourceView, RefResourceViewMut, Resource,
};

use crate::common::scratch;

fn heap(byte_len: usize) -> Arc<dyn Resource> {
    Arc::new(MallocResource::zeroed(byte_len).unwrap())
}

#[test]
fn two_views_share_one_resource() {
    let memory = heap(1024);
    let first = RefResourceView::<f32>::new(memory.clone()).unwrap();
    let second = RefResourceView::<f32>::new(memory.clone()).unwrap();
    assert_eq!((Arc::strong_count(&memory), first.len(), second.len()), (3, 256, 256));
    assert_eq!(first.as_ptr(), second.as_ptr());
    drop((first, second));
    assert_eq!(Arc::strong_count(&memory), 1);
}

#[test]
fn writes_are_seen_through_the_view() {
    assert_eq!(RefResourceView::filled(123, 1u64).unwrap()[..], [1; 123]);
    let mut view = RefResourceView::<f32>::new(heap(1024)).unwrap();
    view.as_mut_slice().unwrap().fill(2.5);
    assert_eq!(view[..], [2.5; 256]);
    view.as_mut_slice().unwrap().iter_mut().zip(0u16..).for_each(|(element, index)| *element = index.into());
    assert!(view.iter().copied().eq((0..256u16).map(f32::from)));
    let mut unique = view.try_into_mut().unwrap();
    (unique[0], unique[255]) = (-1.0, -2.0);
    let view = unique.freeze();
    assert_eq!([view[0], view[1], view[254], view[255]], [-1.0, 1.0, 254.0, -2.0]);
}

#[test]
fn writing_is_refused_while_anything_else_can_reach_the_memory() {
    let mut view = RefResourceView::from(vec![1u8; 8]);
    let other = view.slice(..1);
    assert_eq!(view.as_mut_slice().unwrap_err().kind(), ErrorKind::NotUnique);
    let mut view = view.try_into_mut().unwrap_err();
    drop(other);

    let weak = Arc::downgrade(view.resource());
    assert!(view.as_mut_slice().is_err());
    drop(weak);
    assert!(view.as_mut_slice().is_ok());

    let memory = heap(8);
    assert_eq!(RefResourceViewMut::<u8>::new(memory.clone()).unwrap_err().kind(), ErrorKind::NotUnique);
}

#[test]
fn a_vec_is_adopted_without_a_copy() {
    let elements = vec![1.0f32; 123];
    let address = elements.as_ptr();
    assert_eq!(RefResourceView::from(elements).as_ptr(), address);
}

#[test]
fn heap_memory_is_zeroed_and_aligned() {
    for (len, alignment) in
        [(0, 64), (0, 1 << 20), (1, 1), (1000, 4096), (100_000, 4096), (3 << 20, 64), (3 << 20, 4 << 20)]
    {
        let view =
            RefResourceView::<u8>::new(Arc::new(MallocResource::zeroed_aligned(len, alignment).unwrap())).unwrap();
        view.release_pages();
        assert_eq!(view.as_ptr().addr() % alignment.max(64), 0);
        assert!(view[..] == vec![0; len]);
    }
    assert_eq!(MallocResource::zeroed_aligned(8, 48).unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn an_impossible_allocation_is_an_error() {
    for len in [usize::MAX, isize::MAX as usize - 100, 1 << 60] {
        assert_eq!(MallocResource::zeroed(len).unwrap_err().kind(), ErrorKind::OutOfMemory);
        assert_eq!(RefResourceView::filled(len, 0u32).unwrap_err().kind(), ErrorKind::OutOfMemory);
        for mut view in
            [RefResourceViewMut::from(vec![7u16]), RefResourceView::filled(1, 7).unwrap().try_into_mut().unwrap()]
        {
            assert_eq!(view.resize(len).unwrap_err().kind(), ErrorKind::OutOfMemory);
            assert_eq!(view[..], [7]);
        }
    }
}

#[test]
fn resizing_keeps_what_remains_and_zeroes_the_rest() {
    for view in [RefResourceView::filled(10, 7u32).unwrap(), vec![7; 10].into()] {
        let part = view.slice(2..8);
        drop(view);
        let mut view = part.try_into_mut().unwrap();
        view.resize(7).unwrap();
        assert_eq!(view[..], [7, 7, 7, 7, 7, 7, 0]);
        view.resize(2).unwrap();
        view.resize(1 << 20).unwrap();
        assert!(view[..2] == [7, 7] && view[2..].iter().all(|&element| element == 0));
        view.resize(0).unwrap();
        view.resize(1).unwrap();
        assert_eq!(view[..], [0]);
    }
}

#[test]
fn ranges_and_casts_are_checked() {
    let bytes = RefResourceView::<u8>::new(heap(16)).unwrap();
    assert_eq!(bytes.slice(4..).cast::<u32>().unwrap().len(), 3);
    assert_eq!(bytes.slice(1..5).cast::<u32>().unwrap_err().kind(), ErrorKind::Misaligned);
    assert_eq!(bytes.slice(..6).cast::<u32>().unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert!(bytes.slice(1..1).cast::<u64>().unwrap().is_empty());
    for (offset, len) in [(12, 2), (20, 0), (usize::MAX, 1), (0, usize::MAX / 2)] {
        assert_eq!(
            RefResourceView::<u32>::with_range(heap(16), offset, len).unwrap_err().kind(),
            ErrorKind::OutOfBounds
        );
    }
    assert!(std::panic::catch_unwind(|| bytes.slice(..=16)).is_err());
}

#[test]
fn a_mapping_covers_any_range_inside_its_file_and_is_read_only() {
    let directory = scratch();
    let path = directory.path().join("bytes");
    let contents: Vec<u8> = (0..10_000u32).map(|index| (index % 251) as u8).collect();
    std::fs::write(&path, &contents).unwrap();
    // SAFETY: nothing changes the file.
    let map = |offset: u64, len: usize| unsafe { MmapResource::open_range(&path, offset, len) };
    for (offset, len) in [(0, 10_000), (1, 5), (4097, 5000), (9999, 1), (10_000, 0), (3, 0)] {
        let mut view = RefResourceView::<u8>::new(Arc::new(map(offset as u64, len).unwrap())).unwrap();
        view.resource().release_pages(0..usize::MAX);
        assert!(view[..] == contents[offset..offset + len]);
        assert_eq!(view.as_mut_slice().unwrap_err().kind(), ErrorKind::NotUnique);
    }
    for (offset, len) in [(0, 10_001), (10_001, 0), (u64::MAX, 2)] {
        let error = map(offset, len).unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::OutOfBounds, Some(&*path)));
    }
}

#[derive(Debug)]
struct Foreign(&'static [u8], Location, Arc<AtomicUsize>);

// SAFETY: a static slice never moves or changes, and no test reads through a wrong location.
unsafe impl Resource for Foreign {
    fn as_ptr(&self) -> NonNull<u8> {
        NonNull::from(self.0).cast()
    }

    fn byte_len(&self) -> usize {
        self.0.len()
    }

    fn location(&self) -> Location {
        self.1
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        self.2.fetch_add(1, SeqCst);
    }
}

#[test]
fn a_foreign_resource_is_read_only_and_freed_once_by_its_last_view() {
    let drops = Arc::new(AtomicUsize::new(0));
    let mut view = RefResourceView::<u8>::new(Arc::new(Foreign(b"abcd", Location::Host, drops.clone()))).unwrap();
    assert!(view.as_mut_slice().is_err());
    let part = view.slice(1..3);
    drop(view);
    assert_eq!(drops.load(SeqCst), 0);
    std::thread::spawn(move || assert_eq!(&part[..], b"bc")).join().unwrap();
    assert_eq!(drops.load(SeqCst), 1);

    let error = RefResourceView::<u8>::new(Arc::new(Foreign(b"abcd", Location::Cuda(0), drops))).unwrap_err();
    assert_eq!(error.to_string(), "a host view cannot cover memory on CUDA device 0");
}

#[test]
fn an_array_checks_its_type_and_shape() {
    let array = Array::from((0..24).collect::<Vec<i32>>()).reshape(&[4, 3, 2]).unwrap();
    assert_eq!(array.slice(3..).unwrap().view::<i32>().unwrap()[..], [18, 19, 20, 21, 22, 23]);
    assert_eq!(array.view::<f32>().unwrap_err().to_string(), "the elements are i32, not f32");
    assert!(array.slice(..5).is_err() && array.clone().reshape(&[5, 5]).is_err());
    assert!(Array::from_bytes(array.bytes().slice(1..5), DType::I32, &[]).is_err());
    assert!(Array::from(Vec::<u8>::new()).reshape(&[0, usize::MAX, 2]).is_err());
    assert!(Array::from_bytes(array.bytes().slice(..0), DType::Struct(0), &[3]).is_err());
}

#[test]
fn type_names_read_back() {
    for &dtype in DType::BUILT_IN {
        assert_eq!((dtype.to_string().parse::<DType>().unwrap(), DType::from_tag(dtype.tag())), (dtype, Some(dtype)));
    }
    let numpy = ["uint16", "int64", "bfloat16", "float8_e4m3fn"].map(|name| name.parse::<DType>().unwrap());
    assert_eq!(numpy, [DType::U16, DType::I64, DType::BF16, DType::F8E4M3]);
    assert!("float".parse::<DType>().is_err());
}

#[cfg(feature = "cuda")]
#[test]
fn a_device_that_is_not_there_is_an_error_that_says_why() {
    use resview::cuda::Device;
    let error = Device::new(1000).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoDevice);
    // SAFETY: loading the driver library has no preconditions.
    let has_driver = unsafe { libloading::Library::new("libcuda.so.1") }.is_ok();
    assert_eq!(error.to_string().starts_with("no CUDA driver"), !has_driver, "{error}");
}
