//! Platforms where the crate uses neither paging hints nor direct I/O. See `linux` for what each call means.

use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, IoSliceMut};
use std::ops::Range;

use memmap2::MmapRaw;

pub(crate) fn reopen_direct(_file: &File, _access: &mut OpenOptions) -> Option<File> {
    None
}

pub(crate) fn start_writeback(_file: &File, _range: Range<u64>) {}

#[cfg(feature = "cuda")]
pub(crate) fn allocate_blocks(_file: &File, _range: Range<u64>) {}

pub(crate) fn use_huge_pages(_map: &MmapRaw, _range: Range<usize>) {}

pub(crate) fn populate(_map: &MmapRaw, _range: Range<usize>) {}

pub(crate) unsafe fn release(_map: &MmapRaw, _range: Range<usize>) {}

pub(crate) fn is_cached(_byte: *const u8) -> bool {
    true
}

pub(crate) fn read_would_wait(_file: &File, _offset: u64) -> bool {
    false
}

pub(crate) fn memory_bytes() -> u64 {
    u64::MAX
}

pub(crate) fn read_vectored_at(file: &File, buffers: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize> {
    buffers.first_mut().map_or(Ok(0), |first| super::read_at(file, first, offset))
}

pub(crate) fn is_on_local_disk(_file: &File) -> bool {
    false
}

pub(crate) fn inode_and_its_time(_metadata: &Metadata) -> (u64, i64) {
    (0, 0)
}

pub(crate) fn has_address_space(_bytes: usize) -> bool {
    true
}

pub(crate) fn between_forks<T>(read: impl FnOnce() -> T) -> T {
    read()
}

pub(crate) fn catch_bus_errors() {}

#[derive(Debug)]
pub(crate) enum BusGuard {}

impl BusGuard {
    pub(crate) unsafe fn over(_map: &MmapRaw) -> Option<Self> {
        None
    }

    pub(crate) fn was_struck(&self) -> bool {
        match *self {}
    }
}

pub(crate) fn available_bytes() -> u64 {
    0
}
