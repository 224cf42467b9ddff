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
    memory: MallocResource,
    device: Device,
}

impl PinnedResource {
    /// Allocates and pins `byte_len` zero bytes. Every device can use them.
    pub fn zeroed(device: Device, byte_len: usize) -> Result<Self> {
        if byte_len == 0 {
            return Ok(Self { memory: MallocResource::zeroed(0)?, device });
        }
        // Registering huge pages is faster than `cuMemHostAlloc`. Two registrations must not share a page.
        let layout = Layout::from_size_align(byte_len, DIRECT_ALIGNMENT);
        let layout = layout.map_err(|_| err!(OutOfMemory, "cannot allocate {byte_len} bytes of pinned memory"))?;
        let memory = MallocResource::on_own_pages(layout)?;
        let _current = device.enter()?;
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the range is `memory`'s, which stays allocated until the drop has unregistered it.
        let status = unsafe { sys::cuMemHostRegister_v2(memory.as_ptr().as_ptr().cast(), byte_len, flags) };
        check(status, &format!("pinning {byte_len} bytes of host memory"))?;
        Ok(Self { memory, device })
    }
}

// SAFETY: it answers for a `MallocResource` that it alone owns and never resizes.
unsafe impl Resource for PinnedResource {
    fn as_ptr(&self) -> NonNull<u8> {
        self.memory.as_ptr()
    }

    fn byte_len(&self) -> usize {
        self.memory.byte_len()
    }

    fn is_exclusive(&self) -> bool {
        true
    }
}

impl Drop for PinnedResource {
    fn drop(&mut self) {
        if self.byte_len() > 0
            && let Some(_current) = self.device.enter_to_free()
        {
            // SAFETY: `zeroed` registered this address, and a transfer holds its buffers until it is done.
            unsafe { sys::cuMemHostUnregister(self.as_ptr().as_ptr().cast()) };
        }
    }
}
