//! Page-locked host memory.

use std::alloc::Layout;
use std::ptr::NonNull;

use super::{Device, check, sys};
use crate::error::err;
use crate::sys::DIRECT_ALIGNMENT;
use crate::{MallocResource, Resource, Result};

/// Zeroed, page-locked host memory, which the bus reads and writes at full speed without the CPU.
///
/// It is ordinary cached memory, fast for the CPU too. Pinning is slow, so keep and reuse these.
#[derive(Debug)]
pub struct PinnedResource {
    start: NonNull<u8>,
    len: usize,
    /// The owner of the bytes, unless they are the driver's.
    registered: Option<MallocResource>,
    device: Device,
}

impl PinnedResource {
    /// Allocates and pins `byte_len` zero bytes. Every device can use them.
    pub fn zeroed(device: Device, byte_len: usize) -> Result<Self> {
        let own =
            |memory: MallocResource| Self { start: memory.as_ptr(), len: byte_len, registered: Some(memory), device };
        if byte_len == 0 {
            return MallocResource::zeroed(0).map(own);
        }
        // Registering huge pages is faster than `cuMemHostAlloc`. Two registrations must not share a page.
        let layout = Layout::from_size_align(byte_len, DIRECT_ALIGNMENT);
        let layout = layout.map_err(|_| err!(OutOfMemory, "cannot allocate {byte_len} bytes of pinned memory"))?;
        let memory = MallocResource::on_own_pages(layout)?;
        let _current = device.enter()?;
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the range is `memory`'s, which stays allocated until the drop has unregistered it.
        match unsafe { sys::cuMemHostRegister_v2(memory.as_ptr().as_ptr().cast(), byte_len, flags) } {
            sys::CUresult::CUDA_SUCCESS => Ok(own(memory)),
            _ => Self::from_driver(device, byte_len),
        }
    }

    /// For platforms that refuse to register memory.
    fn from_driver(device: Device, len: usize) -> Result<Self> {
        let _current = device.enter()?;
        let mut start = std::ptr::null_mut();
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the call writes one pointer. A whole number of pages gives a start that suits direct I/O.
        let status = unsafe { sys::cuMemHostAlloc(&mut start, len.next_multiple_of(DIRECT_ALIGNMENT), flags) };
        check(status, &format!("pinning {len} bytes of host memory"))?;
        let start = NonNull::new(start.cast::<u8>()).ok_or_else(|| err!(Device, "the driver gave no pinned memory"))?;
        // SAFETY: the driver has just allocated at least these bytes.
        unsafe { start.write_bytes(0, len) };
        Ok(Self { start, len, registered: None, device })
    }
}

// SAFETY: the resource owns its bytes as a `Box<[u8]>` does.
unsafe impl Send for PinnedResource {}
// SAFETY: as for `Send`; `&self` gives no way to write.
unsafe impl Sync for PinnedResource {}

// SAFETY: the bytes are a zeroed allocation that it alone owns and never resizes.
unsafe impl Resource for PinnedResource {
    fn as_ptr(&self) -> NonNull<u8> {
        self.start
    }

    fn byte_len(&self) -> usize {
        self.len
    }

    fn is_exclusive(&self) -> bool {
        true
    }
}

impl Drop for PinnedResource {
    fn drop(&mut self) {
        if self.len > 0
            && let Some(_current) = self.device.enter_to_free()
        {
            let release = if self.registered.is_some() { sys::cuMemHostUnregister } else { sys::cuMemFreeHost };
            // SAFETY: that is how this address was pinned, and a transfer holds its buffers until it is done.
            unsafe { release(self.start.as_ptr().cast()) };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::RefResourceViewMut;
    use crate::cuda::Stream;

    #[test]
    #[ignore = "needs a CUDA device"]
    fn the_drivers_own_pinned_memory_serves_too() {
        let device = Device::new(0).unwrap();
        let pinned = PinnedResource::from_driver(device, 100_001).unwrap();
        device.address_of_pinned(pinned.as_ptr()).unwrap();
        let mut bytes = RefResourceViewMut::<u8>::new(Arc::new(pinned)).unwrap();
        assert!(bytes.as_ptr().addr().is_multiple_of(DIRECT_ALIGNMENT) && bytes.iter().all(|&byte| byte == 0));
        bytes.fill(7);
        let stream = Stream::new(device).unwrap();
        assert!(stream.download(&stream.upload(&bytes).unwrap()).unwrap()[..] == bytes[..]);
    }
}
