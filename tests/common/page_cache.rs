//! What the page cache holds of a file.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

pub fn evict(path: &Path) {
    let file = File::open(path).unwrap();
    // SAFETY: the descriptor is open, and the call touches no memory.
    assert_eq!(unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) }, 0);
    assert!(cached_share(path) < 0.01, "this file system cannot evict");
}

pub fn cached_share(path: &Path) -> f64 {
    let map = memmap2::MmapOptions::new().map_raw_read_only(&File::open(path).unwrap()).unwrap();
    let mut pages = vec![0u8; map.len().div_ceil(4096)];
    // SAFETY: the range is mapped, and `pages` has a byte for each of its pages.
    assert_eq!(unsafe { libc::mincore(map.as_ptr().cast_mut().cast(), map.len(), pages.as_mut_ptr()) }, 0);
    pages.iter().filter(|&&state| state & 1 == 1).count() as f64 / pages.len() as f64
}
