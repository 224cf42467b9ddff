//! Zeroed, aligned heap memory.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use memmap2::{MmapMut, MmapRaw};

use super::{Resource, dangling};
use crate::error::{ensure, err};
use crate::sys::{self, HUGE_PAGE_BYTES};
use crate::{Error, Result};

/// Zeroed heap memory, aligned to at least 64 bytes.
///
/// From 2 MiB up it comes straight from the operating system, on huge pages where Linux offers them.
#[derive(Debug)]
pub struct MallocResource {
    start: NonNull<u8>,
    len: usize,
    /// What was allocated; `len` is smaller after a shrink.
    layout: Layout,
    /// The owner of the bytes, unless they are the global allocator's.
    pages: Option<MmapRaw>,
}

impl MallocResource {
    pub(crate) const ALIGNMENT: usize = 64;

    /// Allocates `byte_len` zero bytes.
    pub fn zeroed(byte_len: usize) -> Result<Self> {
        Self::zeroed_aligned(byte_len, Self::ALIGNMENT)
    }

    /// Allocates `byte_len` zero bytes at a multiple of `alignment`, a power of two.
    pub fn zeroed_aligned(byte_len: usize, alignment: usize) -> Result<Self> {
        ensure!(alignment.is_power_of_two(), InvalidArgument, "alignment {alignment} is not a power of two");
        let layout = Layout::from_size_align(byte_len, alignment.max(Self::ALIGNMENT));
        let layout = layout.map_err(|_| out_of_memory(byte_len))?;
        if byte_len == 0 {
            let start = dangling().map_addr(|address| address.max(layout.align().try_into().unwrap_or(address)));
            return Ok(Self { start, len: 0, layout, pages: None });
        }
        // Page-aligned buffers skip the allocator, whose per-thread arenas would keep them resident after the free.
        if byte_len >= HUGE_PAGE_BYTES || (alignment >= sys::DIRECT_ALIGNMENT && byte_len >= 64 << 10) {
            return Self::on_own_pages(layout);
        }
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(|| out_of_memory(byte_len))?;
        Ok(Self { start, len: byte_len, layout, pages: None })
    }

    /// Memory that shares no page with any other allocation.
    pub(crate) fn on_own_pages(layout: Layout) -> Result<Self> {
        let len = layout.size();
        let alignment = if len >= HUGE_PAGE_BYTES { layout.align().max(HUGE_PAGE_BYTES) } else { layout.align() };
        // A layout's size and alignment are each at most 2^63, and never both, so the sum fits.
        let pages = MmapRaw::from(MmapMut::map_anon(len + alignment).map_err(|_| out_of_memory(len))?);
        let skipped = pages.as_ptr().addr().wrapping_neg() % alignment;
        if len >= HUGE_PAGE_BYTES {
            sys::use_huge_pages(&pages, skipped..skipped + len);
        }
        let start = NonNull::new(pages.as_mut_ptr().wrapping_add(skipped)).ok_or_else(|| out_of_memory(len))?;
        Ok(Self { start, len, layout, pages: Some(pages) })
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: `start` points at `len` initialised bytes. A view that writes them holds the only reference to
        // `self`, so none exists now.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and `&mut self` shuts out every view.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

fn out_of_memory(byte_len: usize) -> Error {
    err!(OutOfMemory, "cannot allocate {byte_len} bytes of host memory")
}

// SAFETY: the resource owns its bytes as a `Box<[u8]>` does.
unsafe impl Send for MallocResource {}
// SAFETY: as for `Send`; `&self` gives no way to write.
unsafe impl Sync for MallocResource {}

// SAFETY: the bytes are a zeroed, writable allocation that only this value knows, and they move only in `resize`.
unsafe impl Resource for MallocResource {
    fn as_ptr(&self) -> NonNull<u8> {
        self.start
    }

    fn byte_len(&self) -> usize {
        self.len
    }

    fn is_exclusive(&self) -> bool {
        true
    }

    fn resize(&mut self, byte_len: usize) -> Result<()> {
        let old_len = self.len;
        if byte_len <= self.layout.size() {
            self.len = byte_len;
            // Bytes between the length and the capacity may have been written before a shrink.
            self.bytes_mut()[old_len.min(byte_len)..].fill(0);
            return Ok(());
        }
        // Spare capacity keeps repeated growth linear in all.
        let capacity = byte_len.max(self.layout.size() + self.layout.size() / 2);
        let mut grown = Self::zeroed_aligned(capacity, self.layout.align())?;
        grown.len = byte_len;
        grown.bytes_mut()[..old_len].copy_from_slice(self.bytes());
        *self = grown;
        Ok(())
    }
}

impl Drop for MallocResource {
    fn drop(&mut self) {
        if self.pages.is_none() && self.layout.size() > 0 {
            // SAFETY: in this case `start` came from `alloc_zeroed` with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
        }
    }
}
