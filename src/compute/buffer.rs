//! Borrowed elements in either space, so that one signature serves the host and the device.

use std::marker::PhantomData;
use std::ops::Range;

use crate::element::element_size;
use crate::{Bool, Element, Host, RefResourceView, RefResourceViewMut, Space};

/// Elements that an operation reads.
///
/// References to slices, arrays, `Vec`s and views convert into one, and so does a `cuda::DeviceSlice`. Those
/// of `bool` serve as [`Bool`].
#[derive(Clone, Copy, Debug)]
pub struct Input<'a, T, S = Host> {
    // Invariant: `len` elements at `start`, in `space`, are borrowed for `'a`.
    start: *const T,
    len: usize,
    space: S,
    borrow: PhantomData<&'a [T]>,
}

/// Elements that an operation writes.
///
/// Mutable references to slices, arrays, `Vec`s and unique views convert into one, and so does a
/// `cuda::DeviceSliceMut`.
#[derive(Debug)]
pub struct Output<'a, T, S = Host> {
    // Invariant: the borrow is exclusive, and the pointer may be written through.
    elements: Input<'a, T, S>,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: an input acts as a `&[T]` of plain data, and an output, which wraps one, as a `&mut [T]`.
unsafe impl<T: Element, S: Space> Send for Input<'_, T, S> {}
// SAFETY: as for `Send`.
unsafe impl<T: Element, S: Space> Sync for Input<'_, T, S> {}

impl<'a, T: Element, S: Space> Input<'a, T, S> {
    fn new(start: *const T, len: usize, space: S) -> Self {
        element_size::<T>();
        Self { start, len, space, borrow: PhantomData }
    }

    pub(super) fn len(self) -> usize {
        self.len
    }

    #[cfg(feature = "cuda")]
    pub(super) fn space(self) -> S {
        self.space
    }

    pub(super) fn address(self) -> u64 {
        self.start.addr() as u64
    }

    pub(super) fn bytes(self) -> Input<'a, u8, S> {
        Input::new(self.start.cast(), self.len * size_of::<T>(), self.space)
    }

    pub(super) fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len);
        Self::new(self.start.wrapping_add(range.start), range.len(), self.space)
    }
}

impl<'a, T: Element, S: Space> Output<'a, T, S> {
    fn new(start: *mut T, len: usize, space: S) -> Self {
        Self { elements: Input::new(start, len, space), borrow: PhantomData }
    }

    pub(super) fn elements(&self) -> Input<'_, T, S> {
        self.elements
    }

    pub(super) fn bytes(self) -> Output<'a, u8, S> {
        Output { elements: self.elements.bytes(), borrow: PhantomData }
    }

    pub(super) fn first(&mut self, len: usize) -> Output<'_, T, S> {
        Output { elements: self.elements.part(0..len), borrow: PhantomData }
    }
}

impl<'a, T: Element> Input<'a, T> {
    pub(super) fn as_slice(self) -> &'a [T] {
        // SAFETY: the invariant, for host memory.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl<'a, T: Element> Output<'a, T> {
    pub(super) fn into_slice(self) -> &'a mut [T] {
        // SAFETY: both invariants, for host memory.
        unsafe { std::slice::from_raw_parts_mut(self.elements.start.cast_mut(), self.elements.len) }
    }
}

macro_rules! from_host_containers {
    ($($container:ty, $flags:ty $(, const $len:ident)?;)+) => {$(
        impl<'a, T: Element $(, const $len: usize)?> From<&'a $container> for Input<'a, T> {
            fn from(elements: &'a $container) -> Self {
                Self::new(elements.as_ptr(), elements.len(), Host)
            }
        }

        impl<'a, T: Element $(, const $len: usize)?> From<&'a mut $container> for Output<'a, T> {
            fn from(elements: &'a mut $container) -> Self {
                Self::new(elements.as_mut_ptr(), elements.len(), Host)
            }
        }

        impl<'a $(, const $len: usize)?> From<&'a $flags> for Input<'a, Bool> {
            fn from(flags: &'a $flags) -> Self {
                bytemuck::cast_slice::<bool, Bool>(flags).into()
            }
        }
    )+};
}

from_host_containers! { [T], [bool]; Vec<T>, Vec<bool>; [T; N], [bool; N], const N; }

impl<'a, T: Element, S: Space> From<&'a RefResourceView<T, S>> for Input<'a, T, S> {
    fn from(view: &'a RefResourceView<T, S>) -> Self {
        Self::new(view.as_ptr(), view.len(), view.space())
    }
}

impl<'a, T: Element, S: Space> From<&'a RefResourceViewMut<T, S>> for Input<'a, T, S> {
    fn from(view: &'a RefResourceViewMut<T, S>) -> Self {
        Self::new(view.as_ptr(), view.len(), view.space())
    }
}

impl<'a, T: Element, S: Space> From<&'a mut RefResourceViewMut<T, S>> for Output<'a, T, S> {
    fn from(view: &'a mut RefResourceViewMut<T, S>) -> Self {
        Self::new(view.as_mut_ptr(), view.len(), view.space())
    }
}

#[cfg(feature = "cuda")]
mod device {
    use std::ptr;

    use super::{Input, Output};
    use crate::Element;
    use crate::cuda::{Device, DeviceSlice, DeviceSliceMut};

    impl<'a, T: Element> From<DeviceSlice<'a, T>> for Input<'a, T, Device> {
        fn from(slice: DeviceSlice<'a, T>) -> Self {
            Self::new(ptr::without_provenance(slice.address() as usize), slice.len(), slice.device())
        }
    }

    impl<'a, T: Element> From<DeviceSliceMut<'a, T>> for Output<'a, T, Device> {
        fn from(slice: DeviceSliceMut<'a, T>) -> Self {
            Self::new(ptr::without_provenance_mut(slice.address() as usize), slice.len(), slice.device())
        }
    }

    impl<'a, T: Element> From<&'a DeviceSliceMut<'_, T>> for Input<'a, T, Device> {
        fn from(slice: &'a DeviceSliceMut<'_, T>) -> Self {
            DeviceSlice::from(slice).into()
        }
    }

    impl<'a, T: Element> From<&'a mut DeviceSliceMut<'_, T>> for Output<'a, T, Device> {
        fn from(slice: &'a mut DeviceSliceMut<'_, T>) -> Self {
            DeviceSliceMut::from(slice).into()
        }
    }
}
