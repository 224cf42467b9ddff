//! Paging hints and direct I/O on Linux. A hint that the kernel refuses is ignored.

use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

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
    count < 0 && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock
}

fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Reads consecutive bytes into several buffers, in one call.
pub(crate) fn read_vectored_at(file: &File, buffers: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize> {
    let count = buffers.len().min(libc::UIO_MAXIOV as usize) as i32;
    // SAFETY: the descriptor is open while `file` is borrowed, and an `IoSliceMut` is an `iovec` of writable bytes.
    let read = unsafe { libc::preadv(file.as_raw_fd(), buffers.as_mut_ptr().cast(), count, offset as i64) };
    usize::try_from(read).map_err(|_| io::Error::last_os_error())
}

/// Whether every change to the file passes through this machine's kernel, and so shows in its times at once.
pub(crate) fn is_on_local_disk(file: &File) -> bool {
    // The magic numbers of statfs(2): ext4, XFS, Btrfs, tmpfs, ramfs, overlayfs, F2FS, ZFS, bcachefs, SquashFS, EROFS.
    const LOCAL: [u32; 11] = [
        0xef53,
        0x5846_5342,
        0x9123_683e,
        0x0102_1994,
        0x8584_58f6,
        0x794c_7630,
        0xf2f5_2010,
        0x2fc1_2fc1,
        0xca45_1a4e,
        0x7371_7368,
        0xe0f5_e1e2,
    ];
    // SAFETY: zeros are a valid `statfs`, the call writes only that, and the descriptor is open.
    unsafe {
        let mut status: libc::statfs = std::mem::zeroed();
        libc::fstatfs(file.as_raw_fd(), &mut status) == 0 && LOCAL.contains(&(status.f_type as u32))
    }
}

/// The inode's number, and when the inode last changed, in nanoseconds.
pub(crate) fn inode_and_its_time(metadata: &Metadata) -> (u64, i64) {
    (metadata.ino(), metadata.ctime().wrapping_mul(1_000_000_000).wrapping_add(metadata.ctime_nsec()))
}

/// Whether a limit on the address space, as `ulimit -v` sets it, leaves room for this many more bytes.
pub(crate) fn has_address_space(bytes: usize) -> bool {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the call writes one `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    limit.rlim_cur == libc::RLIM_INFINITY || memmap2::MmapOptions::new().len(bytes).no_reserve_swap().map_anon().is_ok()
}
