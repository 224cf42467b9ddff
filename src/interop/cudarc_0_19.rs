//! cudarc's slices and pointer traits, so that device views reach cuBLAS, cuDNN and candle without a copy.
//!
//! A `CudaSlice` becomes a device view through [`TryFrom`]. A device view goes the other way in an [`OnStream`].

use std::panic::AssertUnwindSafe;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, DriverError, SyncOnDrop};

use crate::cuda::Device;
use crate::error::{ensure, err};
use crate::resource::dangling;
use crate::{Element, Error, Location, RefResourceView, RefResourceViewMut, Resource, Result};

/// `CU_STREAM_PER_THREAD`
const PER_THREAD_STREAM: usize = 2;

/// A device view bound to a cudarc stream. It implements `DevicePtr`, and `DevicePtrMut` if the view is unique.
///
/// Work on its own stream is queued without waiting. Work on any other stream waits for that stream. Dropping it
/// waits for its stream, so that the memory is never freed or reused under a kernel.
///
/// ```no_run
/// use cudarc::driver::CudaContext;
/// use resview::{cuda::Device, interop::cudarc_0_19::OnStream};
///
/// let stream = CudaContext::new(0)?.default_stream();
/// let mut target = OnStream::writable(Device::new(0)?.zeroed::<f32>(3)?, &stream)?;
/// stream.memcpy_htod(&[1.0, 2.0, 3.0], &mut target)?;
/// let view = target.into_view()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct OnStream<V> {
    // Declared first, so that it waits before the view drops.
    stream: DrainOnDrop,
    view: V,
}

#[derive(Debug)]
struct DrainOnDrop(Arc<CudaStream>);

impl Drop for DrainOnDrop {
    fn drop(&mut self) {
        // cudarc would report an earlier error in place of waiting, so that is set aside first.
        let earlier = self.0.context().check_err();
        self.0.context().record_err(earlier.and(self.0.synchronize()));
    }
}

impl<T: Element> OnStream<RefResourceView<T, Device>> {
    /// Binds a view for reading. Fails unless the stream is in the primary context of the view's device.
    pub fn readable(view: RefResourceView<T, Device>, stream: &Arc<CudaStream>) -> Result<Self> {
        Self::bind(view.device(), view, stream)
    }
}

impl<T: Element> OnStream<RefResourceViewMut<T, Device>> {
    /// As [`readable`](OnStream::readable), for writing too.
    pub fn writable(view: RefResourceViewMut<T, Device>, stream: &Arc<CudaStream>) -> Result<Self> {
        Self::bind(view.device(), view, stream)
    }
}

impl<V> OnStream<V> {
    /// Waits for the stream and gives the view back.
    pub fn into_view(self) -> Result<V> {
        self.stream.0.synchronize().map_err(from_driver)?;
        Ok(self.view)
    }

    fn bind(device: Device, view: V, stream: &Arc<CudaStream>) -> Result<Self> {
        device.check_same(device_of(stream)?)?;
        Ok(Self { stream: DrainOnDrop(Arc::clone(stream)), view })
    }

    fn order_use_on<'a>(&self, stream: &'a CudaStream) -> SyncOnDrop<'a> {
        let own = &*self.stream.0;
        // The per-thread handle means another stream on each thread, so the drop could wait for the wrong one.
        if ptr::eq(own, stream) && own.cu_stream().addr() != PER_THREAD_STREAM {
            return SyncOnDrop::Sync(None);
        }
        stream.context().record_err(stream.join(own));
        SyncOnDrop::sync_stream(stream)
    }
}

macro_rules! device_pointer {
    ($view:ident) => {
        impl<T: Element> DeviceSlice<T> for OnStream<$view<T, Device>> {
            fn len(&self) -> usize {
                self.view.len()
            }

            fn stream(&self) -> &Arc<CudaStream> {
                &self.stream.0
            }
        }

        impl<T: Element> DevicePtr<T> for OnStream<$view<T, Device>> {
            fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
                (self.view.as_ptr().addr() as CUdeviceptr, self.order_use_on(stream))
            }
        }
    };
}

device_pointer!(RefResourceView);
device_pointer!(RefResourceViewMut);

impl<T: Element> DevicePtrMut<T> for OnStream<RefResourceViewMut<T, Device>> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.device_ptr(stream)
    }
}

/// Adopts the slice, after waiting for the work queued on its device. Fails outside a primary context.
impl<T: Element> TryFrom<CudaSlice<T>> for RefResourceViewMut<T, Device> {
    type Error = Error;

    fn try_from(slice: CudaSlice<T>) -> Result<Self> {
        let device = device_of(slice.stream())?;
        let address = slice.device_ptr(slice.stream()).0;
        // cudarc's event tracking can be turned off, so any stream may still be using the slice.
        slice.context().synchronize().map_err(from_driver)?;
        let byte_len = slice.len().checked_mul(size_of::<T>()).filter(|&bytes| bytes <= isize::MAX as usize);
        let byte_len = byte_len.ok_or_else(|| err!(Limit, "{} elements overflow the address space", slice.len()))?;
        Self::new(Arc::new(AdoptedSlice { slice: Some(AssertUnwindSafe(Box::new(slice))), address, byte_len, device }))
    }
}

struct AdoptedSlice {
    /// `None` only during the drop.
    slice: Option<AssertUnwindSafe<Box<dyn Send + Sync>>>,
    address: CUdeviceptr,
    byte_len: usize,
    device: Device,
}

impl Drop for AdoptedSlice {
    fn drop(&mut self) {
        // cudarc frees without making the context current, which the last holder's thread may never have done.
        match self.device.enter_to_free() {
            Some(_current) => drop(self.slice.take()),
            None => std::mem::forget(self.slice.take()),
        }
    }
}

impl std::fmt::Debug for AdoptedSlice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "CudaSlice({} bytes on {})", self.byte_len, self.location())
    }
}

// SAFETY: a `CudaSlice` owns its allocation alone, since cloning one copies. This one is private, no queued work
// uses it, and it lies in the primary context of `device`.
unsafe impl Resource for AdoptedSlice {
    fn as_ptr(&self) -> NonNull<u8> {
        NonNull::new(ptr::without_provenance_mut(self.address as usize)).unwrap_or_else(dangling)
    }

    fn byte_len(&self) -> usize {
        self.byte_len
    }

    fn location(&self) -> Location {
        Location::Cuda(self.device.ordinal())
    }

    fn is_exclusive(&self) -> bool {
        true
    }
}

fn device_of(stream: &CudaStream) -> Result<Device> {
    ensure!(stream.context().is_primary(), Device, "the stream is not in its device's primary context");
    Device::new(stream.context().ordinal() as u32)
}

fn from_driver(error: DriverError) -> Error {
    err!(Device, "waiting for cudarc's work: {error}")
}
