//! Borrowed device memory: what `&[T]` and `&mut [T]` are to the host.

use std::marker::PhantomData;
use std::ops::RangeBounds;

use super::{Device, sys};
use crate::view::resolve_range;
use crate::{Element, RefResourceView, RefResourceViewMut};

/// Borrowed elements on a device. A reference to either kind of device view converts into one.
#[derive(Clone, Copy, Debug)]
pub struct DeviceSlice<'a, T> {
    device: Device,
    address: sys::CUdeviceptr,
    len: usize,
    borrow: PhantomData<&'a [T]>,
}

/// Exclusively borrowed elements on a device. `&mut` of a unique device view converts into one.
#[derive(Debug)]
pub struct DeviceSliceMut<'a, T> {
    slice: DeviceSlice<'a, T>,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T: Element> DeviceSlice<'a, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device that holds the elements.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The device address of the first element.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Some of the elements.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds.
    #[track_caller]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        match resolve_range(range, self.len) {
            Ok(range) => {
                Self { address: self.address + (range.start * size_of::<T>()) as u64, len: range.len(), ..self }
            }
            Err(error) => panic!("{error}"),
        }
    }

    /// The elements' bytes.
    pub fn into_bytes(self) -> DeviceSlice<'a, u8> {
        DeviceSlice { device: self.device, address: self.address, len: self.len * size_of::<T>(), borrow: PhantomData }
    }
}

impl<'a, T: Element> DeviceSliceMut<'a, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.slice.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.slice.is_empty()
    }

    /// The device that holds the elements.
    pub fn device(&self) -> Device {
        self.slice.device
    }

    /// The device address of the first element.
    pub fn address(&self) -> u64 {
        self.slice.address
    }

    /// Some of the elements.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds.
    #[track_caller]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        Self::exclusive(self.slice.slice(range))
    }

    /// The elements before `middle`, and the rest.
    ///
    /// # Panics
    ///
    /// If `middle` is past the end.
    #[track_caller]
    pub fn split_at(self, middle: usize) -> (Self, Self) {
        (Self::exclusive(self.slice.slice(..middle)), Self::exclusive(self.slice.slice(middle..)))
    }

    /// The elements' bytes.
    pub fn into_bytes(self) -> DeviceSliceMut<'a, u8> {
        DeviceSliceMut::exclusive(self.slice.into_bytes())
    }

    fn exclusive(slice: DeviceSlice<'a, T>) -> Self {
        Self { slice, borrow: PhantomData }
    }
}

impl<T: Element> RefResourceView<T, Device> {
    /// The device that holds the elements.
    pub fn device(&self) -> Device {
        self.space()
    }
}

impl<T: Element> RefResourceViewMut<T, Device> {
    /// The device that holds the elements.
    pub fn device(&self) -> Device {
        self.space()
    }

    /// Borrows some of the elements for reading.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds.
    #[track_caller]
    pub fn part(&self, range: impl RangeBounds<usize>) -> DeviceSlice<'_, T> {
        DeviceSlice::from(self).slice(range)
    }

    /// Borrows some of the elements for writing.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds.
    #[track_caller]
    pub fn part_mut(&mut self, range: impl RangeBounds<usize>) -> DeviceSliceMut<'_, T> {
        DeviceSliceMut::from(self).slice(range)
    }
}

impl<'a, T: Element> From<&'a RefResourceView<T, Device>> for DeviceSlice<'a, T> {
    fn from(view: &'a RefResourceView<T, Device>) -> Self {
        Self { device: view.device(), address: view.as_ptr().addr() as u64, len: view.len(), borrow: PhantomData }
    }
}

impl<'a, T: Element> From<&'a RefResourceViewMut<T, Device>> for DeviceSlice<'a, T> {
    fn from(view: &'a RefResourceViewMut<T, Device>) -> Self {
        Self { device: view.device(), address: view.as_ptr().addr() as u64, len: view.len(), borrow: PhantomData }
    }
}

impl<'a, T: Element> From<&'a DeviceSliceMut<'_, T>> for DeviceSlice<'a, T> {
    fn from(slice: &'a DeviceSliceMut<'_, T>) -> Self {
        slice.slice
    }
}

impl<'a, T: Element> From<&'a mut RefResourceViewMut<T, Device>> for DeviceSliceMut<'a, T> {
    fn from(view: &'a mut RefResourceViewMut<T, Device>) -> Self {
        Self::exclusive(DeviceSlice::from(&*view))
    }
}

/// A shorter borrow of the same elements.
impl<'a, T: Element> From<&'a mut DeviceSliceMut<'_, T>> for DeviceSliceMut<'a, T> {
    fn from(slice: &'a mut DeviceSliceMut<'_, T>) -> Self {
        Self::exclusive(slice.slice)
    }
}
