//! Device memory that grows in place, through the driver's virtual memory calls.

use std::ptr::{self, NonNull};

use super::{Device, Stream, check, sys};
use crate::error::{ensure, err};
use crate::{Location, Resource, Result};

/// Device memory that grows without copying and never changes its address.
///
/// It reserves addresses up to a limit, which costs no memory, and backs them as it is
/// [resized](crate::RefResourceViewMut::resize). Memory goes back only on the drop, which waits for the device.
///
/// ```no_run
/// use std::sync::Arc;
/// use resview::RefResourceViewMut;
/// use resview::cuda::{Device, GrowableResource};
///
/// let memory = GrowableResource::new(Device::new(0)?, 16 << 30)?;
/// let mut rows = RefResourceViewMut::<f32, Device>::new(Arc::new(memory))?;
/// rows.resize(1 << 20)?;
/// let address = rows.as_ptr();
/// rows.resize(1 << 28)?;
/// assert_eq!(rows.as_ptr(), address);
/// # Ok::<(), resview::Error>(())
/// ```
#[derive(Debug)]
pub struct GrowableResource {
    /// Zeroes new bytes without queueing behind anyone's work.
    stream: Stream,
    address: sys::CUdeviceptr,
    len: usize,
    limit: usize,
    /// Mappings, and the reservation, are multiples of this.
    granularity: usize,
    reserved: usize,
    /// The sizes of the mappings, which lie end to end from `address`.
    mappings: Vec<usize>,
}

impl GrowableResource {
    /// An empty resource that can grow to `limit` bytes. Fails if the device lacks virtual memory management.
    pub fn new(device: Device, limit: usize) -> Result<Self> {
        let capability = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED;
        device.require(capability, "virtual memory management")?;
        let (stream, _current) = (Stream::new(device)?, device.enter()?);
        let (mut granularity, mut address) = (0, 0);
        let minimum = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: the call reads the properties and writes one size.
        let status = unsafe { sys::cuMemGetAllocationGranularity(&mut granularity, &properties(device), minimum) };
        check(status, "asking for the device's page size")?;
        let reserved = limit.max(1).checked_next_multiple_of(granularity).filter(|&bytes| bytes <= isize::MAX as usize);
        let reserved = reserved.ok_or_else(|| err!(OutOfMemory, "{limit} bytes overflow the address space"))?;
        // SAFETY: a context is current, and the call writes one address.
        let status = unsafe { sys::cuMemAddressReserve(&mut address, reserved, 0, 0, 0) };
        check(status, &format!("reserving {limit} bytes of device addresses"))?;
        Ok(Self { stream, address, len: 0, limit, granularity, reserved, mappings: Vec::new() })
    }

    /// Backs `len` more bytes at `start`, the end of the mappings. The device must be current.
    fn map(&mut self, start: sys::CUdeviceptr, len: usize) -> Result<()> {
        let properties = properties(self.stream.device());
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc { location: properties.location, flags };
        let (doing, mut handle) = (format!("growing device memory by {len} bytes"), 0);
        // SAFETY: the range is reserved and not yet mapped. The mapping keeps the memory once the handle is released.
        unsafe {
            check(sys::cuMemCreate(&mut handle, len, &properties, 0), &doing)?;
            let mapped = sys::cuMemMap(start, len, 0, handle, 0);
            sys::cuMemRelease(handle);
            check(mapped, &doing)?;
            check(sys::cuMemSetAccess(start, len, &access, 1), &doing).inspect_err(|_| {
                sys::cuMemUnmap(start, len);
            })?;
        }
        self.mappings.push(len);
        Ok(())
    }
}

fn properties(device: Device) -> sys::CUmemAllocationProp {
    // SAFETY: zero is a valid value of every field. A location is its kind and an `int`, which the bindings of newer
    // CUDA versions wrap in a union.
    unsafe {
        let mut properties: sys::CUmemAllocationProp = std::mem::zeroed();
        properties.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        let location = [sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as u32, device.ordinal()];
        properties.location = std::mem::transmute::<[u32; 2], sys::CUmemLocation>(location);
        properties
    }
}

// SAFETY: the first `len` bytes are mapped, zeroed when they were added, and this value's alone until the drop.
unsafe impl Resource for GrowableResource {
    fn as_ptr(&self) -> NonNull<u8> {
        NonNull::new(ptr::without_provenance_mut(self.address as usize)).expect("a reservation is never at address 0")
    }

    fn byte_len(&self) -> usize {
        self.len
    }

    fn location(&self) -> Location {
        Location::Cuda(self.stream.device().ordinal())
    }

    fn is_exclusive(&self) -> bool {
        true
    }

    fn resize(&mut self, byte_len: usize) -> Result<()> {
        ensure!(byte_len <= self.limit, Limit, "cannot grow to {byte_len} bytes; the limit given was {}", self.limit);
        if byte_len > self.len {
            let _current = self.stream.device().enter()?;
            let mapped: usize = self.mappings.iter().sum();
            if byte_len > mapped {
                self.map(self.address + mapped as u64, (byte_len - mapped).next_multiple_of(self.granularity))?;
            }
            let (start, added) = (self.address + self.len as u64, byte_len - self.len);
            // SAFETY: the range is mapped, and the stream is drained before anyone else sees it.
            let status = unsafe { sys::cuMemsetD8Async(start, 0, added, self.stream.handle()) };
            self.stream.finish(check(status, "zeroing device memory"))?;
        }
        self.len = byte_len;
        Ok(())
    }
}

impl Drop for GrowableResource {
    fn drop(&mut self) {
        let device = self.stream.device();
        let Some(_current) = device.enter_to_free() else { return };
        // Unlike freeing, unmapping does not wait by itself. An error means a dead context.
        let _ = device.synchronize();
        let mut start = self.address;
        // SAFETY: these are exactly the mappings and the reservation that this value made, and no work uses them.
        unsafe {
            for &len in &self.mappings {
                sys::cuMemUnmap(start, len);
                start += len as u64;
            }
            sys::cuMemAddressFree(self.address, self.reserved);
        }
    }
}
