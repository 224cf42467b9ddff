//! Device memory, and views of it.

use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::{Device, DeviceSlice, DeviceSliceMut, Pending, Stream, check, sys};
use crate::resource::dangling;
use crate::view::bytes_for;
use crate::{Element, Location, RefResourceView, RefResourceViewMut, Resource, Result};

/// Memory on a CUDA device, aligned to 256 bytes. Freeing it waits for the device.
#[derive(Debug)]
pub struct DeviceResource {
    device: Device,
    /// 0 when empty.
    address: sys::CUdeviceptr,
    len: usize,
}

impl DeviceResource {
    /// Allocates `byte_len` zero bytes.
    pub fn zeroed(device: Device, byte_len: usize) -> Result<Self> {
        let resource = Self::for_overwrite(device, byte_len)?;
        if byte_len > 0 {
            // A stream of its own, so that the call does not queue behind anyone's work.
            let stream = Stream::new(device)?;
            let _current = device.enter()?;
            // SAFETY: the range is the new allocation, and the stream is drained before anyone else sees it.
            let status = unsafe { sys::cuMemsetD8Async(resource.address, 0, byte_len, stream.handle()) };
            check(status, "zeroing device memory")?;
            stream.synchronize()?;
        }
        Ok(resource)
    }

    /// Memory with arbitrary contents. Users must get views only of the parts that have been written.
    pub(crate) fn for_overwrite(device: Device, byte_len: usize) -> Result<Self> {
        let mut address = 0;
        if byte_len > 0 {
            let _current = device.enter()?;
            // SAFETY: a context is current, and the call writes one address.
            let status = unsafe { sys::cuMemAlloc_v2(&mut address, byte_len) };
            check(status, &format!("allocating {byte_len} bytes on CUDA device {}", device.ordinal()))?;
        }
        Ok(Self { device, address, len: byte_len })
    }
}

// SAFETY: the allocation is this value's alone and stays until the drop. Device bytes always have some value, so
// even those of `for_overwrite` count as initialised once copied to the host.
unsafe impl Resource for DeviceResource {
    fn as_ptr(&self) -> NonNull<u8> {
        NonNull::new(ptr::without_provenance_mut(self.address as usize)).unwrap_or_else(dangling)
    }

    fn byte_len(&self) -> usize {
        self.len
    }

    fn location(&self) -> Location {
        Location::Cuda(self.device.ordinal())
    }

    fn is_exclusive(&self) -> bool {
        true
    }
}

impl Drop for DeviceResource {
    fn drop(&mut self) {
        if self.address != 0
            && let Some(_current) = self.device.enter_to_free()
        {
            // SAFETY: the address came from `cuMemAlloc`, and queued work holds its buffers until it is done.
            unsafe { sys::cuMemFree_v2(self.address) };
        }
    }
}

impl Device {
    /// `len` zeroed elements on this device.
    pub fn zeroed<T: Element>(self, len: usize) -> Result<RefResourceViewMut<T, Self>> {
        RefResourceViewMut::new(Arc::new(DeviceResource::zeroed(self, bytes_for::<T>(len)?)?))
    }

    /// See [`DeviceResource::for_overwrite`].
    pub(crate) fn for_overwrite<T: Element>(self, len: usize) -> Result<RefResourceViewMut<T, Self>> {
        RefResourceViewMut::new(Arc::new(DeviceResource::for_overwrite(self, bytes_for::<T>(len)?)?))
    }
}

impl Stream {
    /// Copies host elements to new device memory, and waits.
    pub fn upload<T: Element>(&self, elements: &[T]) -> Result<RefResourceViewMut<T, Device>> {
        let mut copy = self.device().for_overwrite(elements.len())?;
        self.copy_to_device(elements, &mut copy)?;
        Ok(copy)
    }

    /// Copies device elements to new host memory, and waits.
    pub fn download<'a, T: Element>(&self, elements: impl Into<DeviceSlice<'a, T>>) -> Result<RefResourceViewMut<T>> {
        let elements = elements.into();
        let mut copy = RefResourceViewMut::zeroed(elements.len())?;
        self.copy_to_host(elements, &mut copy)?;
        Ok(copy)
    }

    /// Copies host elements over as many device elements, and waits.
    pub fn copy_to_device<'a, T: Element>(&self, from: &[T], to: impl Into<DeviceSliceMut<'a, T>>) -> Result<()> {
        // SAFETY: both stay borrowed until the stream is drained.
        self.finish(unsafe { self.queue_to_device(from, to.into()) })
    }

    /// Copies device elements over as many host elements, and waits.
    pub fn copy_to_host<'a, T: Element>(&self, from: impl Into<DeviceSlice<'a, T>>, to: &mut [T]) -> Result<()> {
        // SAFETY: both stay borrowed until the stream is drained.
        self.finish(unsafe { self.queue_to_host(from.into(), to) })
    }

    /// Copies device elements over as many on the same device, and waits.
    pub fn copy_on_device<'a, 'b, T: Element>(
        &self,
        from: impl Into<DeviceSlice<'a, T>>,
        to: impl Into<DeviceSliceMut<'b, T>>,
    ) -> Result<()> {
        // SAFETY: both stay borrowed until the stream is drained.
        self.finish(unsafe { self.queue_on_device(from.into(), to.into()) })
    }

    /// Starts [`copy_to_device`](Self::copy_to_device). It overlaps the caller's work only if `from` is pinned.
    pub fn copy_to_device_async<T: Element>(
        &self,
        from: RefResourceView<T>,
        to: RefResourceViewMut<T, Device>,
    ) -> Result<Pending<RefResourceViewMut<T, Device>>> {
        // SAFETY: the `Pending` holds both until the copy is done.
        Pending::run(self, to, from, |to, from| unsafe { self.queue_to_device(from, to.into()) })
    }

    /// Starts [`copy_to_host`](Self::copy_to_host). It overlaps the caller's work only if `to` is pinned.
    pub fn copy_to_host_async<T: Element>(
        &self,
        from: RefResourceView<T, Device>,
        to: RefResourceViewMut<T>,
    ) -> Result<Pending<RefResourceViewMut<T>>> {
        // SAFETY: the `Pending` holds both until the copy is done.
        Pending::run(self, to, from, |to, from| unsafe { self.queue_to_host(from.into(), to) })
    }

    /// Drains the stream even if queueing failed partway, and returns the first error.
    pub(crate) fn finish(&self, queued: Result<()>) -> Result<()> {
        let drained = self.synchronize();
        queued.and(drained)
    }

    /// # Safety
    ///
    /// Until the stream has passed the copy, both buffers stay allocated, nothing writes `from`, and nothing but later
    /// work on this stream touches `to`.
    pub(crate) unsafe fn queue_to_device<T: Element>(&self, from: &[T], to: DeviceSliceMut<'_, T>) -> Result<()> {
        self.queue_copy::<T>(from.len(), to.len(), [to.device()], |bytes| {
            // SAFETY: both buffers hold `bytes` bytes; their lifetime is the caller's promise.
            unsafe { sys::cuMemcpyHtoDAsync_v2(to.address(), from.as_ptr().cast(), bytes, self.handle()) }
        })
    }

    /// # Safety
    ///
    /// As for [`queue_to_device`](Self::queue_to_device).
    pub(crate) unsafe fn queue_to_host<T: Element>(&self, from: DeviceSlice<'_, T>, to: &mut [T]) -> Result<()> {
        self.queue_copy::<T>(from.len(), to.len(), [from.device()], |bytes| {
            // SAFETY: both buffers hold `bytes` bytes; their lifetime is the caller's promise.
            unsafe { sys::cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from.address(), bytes, self.handle()) }
        })
    }

    /// # Safety
    ///
    /// As for [`queue_to_device`](Self::queue_to_device).
    pub(crate) unsafe fn queue_on_device<T: Element>(
        &self,
        from: DeviceSlice<'_, T>,
        to: DeviceSliceMut<'_, T>,
    ) -> Result<()> {
        self.queue_copy::<T>(from.len(), to.len(), [from.device(), to.device()], |bytes| {
            // SAFETY: both buffers hold `bytes` bytes; their lifetime is the caller's promise.
            unsafe { sys::cuMemcpyDtoDAsync_v2(to.address(), from.address(), bytes, self.handle()) }
        })
    }

    fn queue_copy<T: Element>(
        &self,
        from_len: usize,
        to_len: usize,
        devices: impl IntoIterator<Item = Device>,
        copy: impl FnOnce(usize) -> sys::CUresult,
    ) -> Result<()> {
        crate::error::ensure!(from_len == to_len, OutOfBounds, "cannot copy {from_len} elements over {to_len}");
        devices.into_iter().try_for_each(|device| self.device().check_same(device))?;
        if from_len == 0 {
            return Ok(());
        }
        let _current = self.device().enter()?;
        check(copy(from_len * size_of::<T>()), "copying device memory")
    }
}
