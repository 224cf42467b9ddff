//! Read-only file mappings.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};

use super::{Resource, dangling};
use crate::disk::open_regular;
use crate::error::{InFile, ensure};
use crate::{Result, sys};

/// A read-only mapping of a file, or of a byte range of it.
///
/// Its first byte is only as aligned as its offset in the file. It holds no file descriptor.
#[derive(Debug)]
pub struct MmapResource {
    // Declared first, so that it drops before the mapping.
    guard: Option<sys::BusGuard>,
    /// `None` when empty, which the operating system cannot map.
    map: Option<MmapRaw>,
}

impl MmapResource {
    /// Maps a whole file.
    ///
    /// # Safety
    ///
    /// Nothing may change or truncate the file while the resource lives. Replacing it by a rename is harmless.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (file, len) = open_regular(path.as_ref())?;
        // SAFETY: the caller's promise.
        unsafe { Self::from_file(&file, 0, len as usize) }.in_file(path)
    }

    /// Maps `byte_len` bytes of a file from `offset`, or fails if the file does not have them.
    ///
    /// # Safety
    ///
    /// As for [`open`](Self::open).
    pub unsafe fn open_range(path: impl AsRef<Path>, offset: u64, byte_len: usize) -> Result<Self> {
        let (file, _) = open_regular(path.as_ref())?;
        // SAFETY: the caller's promise.
        unsafe { Self::from_file(&file, offset, byte_len) }.in_file(path)
    }

    /// As [`open_range`](Self::open_range), for a file that is already open.
    ///
    /// # Safety
    ///
    /// As for [`open`](Self::open).
    pub unsafe fn from_file(file: &File, offset: u64, byte_len: usize) -> Result<Self> {
        // memmap2 takes an explicit length on trust, and touching a page past the end is SIGBUS.
        let file_len = file.metadata()?.len();
        ensure!(
            offset.checked_add(byte_len as u64).is_some_and(|end| end <= file_len),
            OutOfBounds,
            "cannot map {byte_len} bytes at offset {offset}: the file has {file_len}"
        );
        if byte_len == 0 {
            return Ok(Self { guard: None, map: None });
        }
        let map = MmapOptions::new().offset(offset).len(byte_len).map_raw_read_only(file)?;
        Ok(Self { guard: None, map: Some(map) })
    }

    /// Maps a dataset file for a caller who chose [`IoMode::Mmap`](crate::dataset::IoMode::Mmap).
    pub(crate) fn of_published(file: &File, byte_len: usize) -> Result<Self> {
        // SAFETY: resview never edits a published file, and whoever chooses that mode answers for other programs.
        unsafe { Self::from_file(file, 0, byte_len) }
    }

    /// Maps a file that may change or shrink, so that its bytes turn to zeros where they would raise a signal.
    ///
    /// No view of it may leave the crate. Its readers call [`sys::catch_bus_errors`] first, only copy and checksum its
    /// bytes, and throw the copies away if the file has changed or the mapping [was struck](Self::was_struck).
    pub(crate) fn guarded(file: &File, span: Range<u64>) -> Option<Self> {
        // SAFETY: no length, index or other decision rests on bytes that are still in the mapping, as said above.
        let mut resource = unsafe { Self::from_file(file, span.start, (span.end - span.start) as usize) }.ok()?;
        // SAFETY: as above, and the order of the fields drops the guard first.
        resource.guard = Some(unsafe { sys::BusGuard::over(resource.map.as_ref()?) }?);
        Some(resource)
    }

    /// Whether a bus error has turned a guarded mapping to zeros.
    pub(crate) fn was_struck(&self) -> bool {
        self.guard.as_ref().is_some_and(sys::BusGuard::was_struck)
    }

    /// Maps the pages of a range ahead of their use.
    pub(crate) fn populate(&self, bytes: Range<usize>) {
        if let Some((map, bytes)) = self.clamp(bytes) {
            sys::populate(map, bytes);
        }
    }

    /// Whether the page cache holds a range, judged by a few pages spread over it.
    pub(crate) fn is_cached(&self, bytes: Range<usize>) -> bool {
        self.clamp(bytes).is_none_or(|(map, bytes)| {
            [1, 3, 5]
                .iter()
                .all(|sixth| sys::is_cached(map.as_ptr().wrapping_add(bytes.start + bytes.len() / 6 * sixth)))
        })
    }

    /// memmap2 does not check the end of an advised range, and advice must not reach a neighbouring allocation.
    fn clamp(&self, bytes: Range<usize>) -> Option<(&MmapRaw, Range<usize>)> {
        let map = self.map.as_ref()?;
        let bytes = bytes.start..bytes.end.min(map.len());
        (!bytes.is_empty()).then_some((map, bytes))
    }
}

// SAFETY: the mapping lies within the file and stays until the drop; whoever made it promised that the file does not
// change.
unsafe impl Resource for MmapResource {
    fn as_ptr(&self) -> NonNull<u8> {
        self.map.as_ref().and_then(|map| NonNull::new(map.as_mut_ptr())).unwrap_or_else(dangling)
    }

    fn byte_len(&self) -> usize {
        self.map.as_ref().map_or(0, MmapRaw::len)
    }

    fn release_pages(&self, bytes: Range<usize>) {
        if let Some((map, bytes)) = self.clamp(bytes) {
            // SAFETY: this is a shared file mapping, and `clamp` keeps the range inside it.
            unsafe { sys::release(map, bytes) };
        }
    }
}
