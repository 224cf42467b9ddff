//! Platforms where the crate uses neither paging hints nor direct I/O. See `linux` for what each call means.

use std::fs::{File, OpenOptions};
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
