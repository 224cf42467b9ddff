//! Host memory of any origin, registered so that a device can reach it.

use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use sys::CUdevice_attribute as Attribute;

use super::{Device, check, sys};
use crate::error::{InFile, ensure};
use crate::resource::dangling;
use crate::{Location, MmapResource, Resource, Result};

/// Another resource's host memory, page-locked where it lies for as long as this value lives.
///
/// Transfers from it then run at the speed of the bus, as from a [`PinnedResource`](super::PinnedResource). It is
/// writable if the memory is exclusive and this holds the only reference to it.
///
/// ```no_run
/// use std::sync::Arc;
/// use resview::cuda::{Device, RegisteredResource};
/// use resview::{MallocResource, RefResourceViewMut};
///
/// let registered = RegisteredResource::new(Device::new(0)?, Arc::new(MallocResource::zeroed(64 << 20)?))?;
/// let staging = RefResourceViewMut::<f32>::new(Arc::new(registered))?;
/// # Ok::<(), resview::Error>(())
/// ```
#[derive(Debug)]
pub struct RegisteredResource {
    // Declared first, so that it ends before the memory goes.
    registration: Registration,
    memory: Arc<dyn Resource>,
    is_exclusive: bool,
}

impl RegisteredResource {
    /// Registers all of `memory`. Fails if any of it is registered already, or the device cannot do this.
    pub fn new(device: Device, mut memory: Arc<dyn Resource>) -> Result<Self> {
        let location = memory.location();
        ensure!(location == Location::Host, InvalidArgument, "memory on {location} cannot be registered");
        let is_writable = memory.is_exclusive();
        let is_exclusive = is_writable && Arc::get_mut(&mut memory).is_some();
        // SAFETY: the new value keeps the memory until its registration has dropped.
        let registration = unsafe { Registration::new(device, &*memory, is_writable) }?;
        Ok(Self { registration, memory, is_exclusive })
    }
}

// SAFETY: it answers for a resource that it keeps alive, and is exclusive only if no other reference exists.
unsafe impl Resource for RegisteredResource {
    fn as_ptr(&self) -> NonNull<u8> {
        self.memory.as_ptr()
    }

    fn byte_len(&self) -> usize {
        self.memory.byte_len()
    }

    fn is_exclusive(&self) -> bool {
        self.is_exclusive
    }
}

/// A file, or other host memory, that kernels read in place across the bus. It takes no device memory.
///
/// Its views are read-only device views. Every page stays in RAM while it lives.
///
/// ```no_run
/// use std::sync::Arc;
/// use resview::RefResourceView;
/// use resview::compute::{Compute, Predicate};
/// use resview::cuda::{Device, MappedResource, Stream};
///
/// let device = Device::new(0)?;
/// // SAFETY: nothing changes the file while it is mapped.
/// let file = unsafe { MappedResource::open(device, "tokens.bin") }?;
/// let tokens = RefResourceView::<u16, Device>::new(Arc::new(file))?;
/// let documents = Stream::new(device)?.count_if(&tokens, &Predicate::equal(50256))?;
/// # Ok::<(), resview::Error>(())
/// ```
#[derive(Debug)]
pub struct MappedResource {
    host: RegisteredResource,
    /// 0 when empty.
    address: u64,
}

impl MappedResource {
    /// Maps registered memory into the device that it was registered with.
    pub fn new(host: RegisteredResource) -> Result<Self> {
        let device = host.registration.device;
        device.require(Attribute::CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, "mapping host memory")?;
        let address = if host.byte_len() == 0 { 0 } else { device.address_of_pinned(host.as_ptr())? };
        Ok(Self { host, address })
    }

    /// Maps a whole file.
    ///
    /// # Safety
    ///
    /// As for [`MmapResource::open`].
    pub unsafe fn open(device: Device, path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the caller's promise.
        let file = unsafe { MmapResource::open(&path) }?;
        RegisteredResource::new(device, Arc::new(file)).and_then(Self::new).in_file(path)
    }
}

// SAFETY: the address is the device's name for registered bytes that this value keeps alive and never lets change.
unsafe impl Resource for MappedResource {
    fn as_ptr(&self) -> NonNull<u8> {
        NonNull::new(ptr::without_provenance_mut(self.address as usize)).unwrap_or_else(dangling)
    }

    fn byte_len(&self) -> usize {
        self.host.byte_len()
    }

    fn location(&self) -> Location {
        Location::Cuda(self.host.registration.device.ordinal())
    }
}

/// Keeps host memory page-locked until it drops.
#[derive(Debug)]
pub(super) struct Registration {
    device: Device,
    /// `None` for empty memory, which the driver does not take.
    start: Option<usize>,
}

impl Registration {
    /// # Safety
    ///
    /// `memory` is on the host, and stays where it is until the registration has dropped.
    pub(super) unsafe fn new(device: Device, memory: &dyn Resource, is_writable: bool) -> Result<Self> {
        let (start, len) = (memory.as_ptr().as_ptr(), memory.byte_len());
        if len == 0 {
            return Ok(Self { device, start: None });
        }
        device.require(Attribute::CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, "registering host memory")?;
        let mut flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        if !is_writable {
            let read_only = Attribute::CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED;
            device.require(read_only, "registering read-only host memory")?;
            flags |= sys::CU_MEMHOSTREGISTER_READ_ONLY;
        }
        let _current = device.enter()?;
        // SAFETY: the range is the resource's, and lasts by the caller's promise.
        let status = unsafe { sys::cuMemHostRegister_v2(start.cast(), len, flags) };
        check(status, &format!("registering {len} bytes of host memory"))?;
        Ok(Self { device, start: Some(start.addr()) })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(start) = self.start
            && let Some(_current) = self.device.enter_to_free()
        {
            // SAFETY: `new` registered this address, and queued work holds its buffers until it is done.
            unsafe { sys::cuMemHostUnregister(ptr::without_provenance_mut(start)) };
        }
    }
}

impl Device {
    /// The address at which kernels on this device reach a byte of registered host memory.
    pub(crate) fn address_of_pinned(self, byte: NonNull<u8>) -> Result<u64> {
        let (mut address, _current) = (0, self.enter()?);
        // SAFETY: the call only looks the pointer up, and writes one address.
        let status = unsafe { sys::cuMemHostGetDevicePointer_v2(&mut address, byte.as_ptr().cast(), 0) };
        check(status, "mapping host memory into the device").map(|()| address)
    }

    /// Fails, naming the capability, unless the device has it.
    pub(super) fn require(self, capability: Attribute, purpose: &str) -> Result<()> {
        let (is_present, ordinal) = (self.attribute(capability)? != 0, self.ordinal());
        ensure!(is_present, Unsupported, "CUDA device {ordinal} does not support {purpose} ({capability:?})");
        Ok(())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::{Attribute, Device};

    /// Only a driver for Windows can have this one.
    #[test]
    #[ignore = "needs a CUDA device"]
    fn a_missing_capability_is_named() {
        let error = Device::new(0).unwrap().require(Attribute::CU_DEVICE_ATTRIBUTE_TCC_DRIVER, "this").unwrap_err();
        assert_eq!(error.kind(), crate::ErrorKind::Unsupported);
        assert_eq!(error.to_string(), "CUDA device 0 does not support this (CU_DEVICE_ATTRIBUTE_TCC_DRIVER)");
    }
}
