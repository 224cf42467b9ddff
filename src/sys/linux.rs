//! Paging hints and direct I/O on Linux. A hint that the kernel refuses is ignored.

use std::fs::{File, OpenOptions};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use memmap2::{Advice, MmapRaw, UncheckedAdvice};

/// The same file, bypassing the page cache; `None` where the file system cannot.
pub(crate) fn reopen_direct(file: &File, access: &mut OpenOptions) -> Option<File> {
    // Going through /proc reaches the same file even after its name was replaced.
    access.custom_flags(libc::O_DIRECT).open(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
}

/// Starts writing dirty pages out, so that the final sync has little left to wait for.
pub(crate) fn start_writeback(file: &File, range: Range<u64>) {
    let (offset, len) = (range.start as i64, (range.end - range.start) as i64);
    // SAFETY: the descriptor is open while `file` is borrowed, and the call touches no memory of this process.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset, len, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Gives a range its blocks ahead of the writes. This may lengthen the file, and never shortens it.
#[cfg(feature = "cuda")]
pub(crate) fn allocate_blocks(file: &File, range: Range<u64>) {
    // SAFETY: the descriptor is open while `file` is borrowed, and the call touches no memory of this process.
    unsafe { libc::fallocate(file.as_raw_fd(), 0, range.start as i64, (range.end - range.start) as i64) };
}

pub(crate) fn use_huge_pages(map: &MmapRaw, range: Range<usize>) {
    let _ = map.advise_range(Advice::HugePage, range.start, range.len());
}

/// Reads and maps the pages in one call, which costs far less than a fault for each.
pub(crate) fn populate(map: &MmapRaw, range: Range<usize>) {
    let _ = map.advise_range(Advice::PopulateRead, range.start, range.len());
}

/// Takes the pages out of this process's resident set.
///
/// # Safety
///
/// `map` is a shared mapping of a file, so that the next access finds the same bytes, and `range` lies inside it.
pub(crate) unsafe fn release(map: &MmapRaw, range: Range<usize>) {
    // SAFETY: the caller's promise.
    let _ = unsafe { map.unchecked_advise_range(UncheckedAdvice::DontNeed, range.start, range.len()) };
}

/// Whether the page cache holds the mapped page around `byte`.
pub(crate) fn is_cached(byte: *const u8) -> bool {
    let page = byte.map_addr(|address| address & !(page_size() - 1));
    let mut state = 0u8;
    // SAFETY: for a length of one the call writes one byte, to `state`; it reads no memory and rejects a bad address.
    let status = unsafe { libc::mincore(page.cast_mut().cast(), 1, &mut state) };
    status != 0 || state & 1 == 1
}

/// Whether reading one byte would wait for the disk. False where the file system cannot tell.
pub(crate) fn read_would_wait(file: &File, offset: u64) -> bool {
    let mut byte = 0u8;
    let target = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: the descriptor is open while `file` is borrowed, and the call writes at most `byte`.
    let count = unsafe { libc::preadv2(file.as_raw_fd(), &target, 1, offset as i64, libc::RWF_NOWAIT) };
    count < 0 && std::io::Error::last_os_error().kind() == std::io::ErrorKind::WouldBlock
}

fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
