//! What the file format needs of any place that keeps files.

use std::fmt::Debug;
use std::io::IoSliceMut;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::mapping::Mapping;
use crate::{MmapResource, Result};

/// A place that keeps the files of one dataset.
pub(crate) trait Store: Debug + Send + Sync {
    fn open(&self, path: &Path) -> Result<Box<dyn Object>>;
}

/// One stored file, open for reading from many threads. It may change at any time, so check what it gives.
pub(crate) trait Object: Debug + Send + Sync {
    /// Its size when it was opened.
    fn len(&self) -> u64;

    /// How best to read `bytes` bytes, of which `sample` is a typical stretch. Ask once: the bytes are counted.
    fn route(&self, sample: Range<u64>, bytes: u64, reuse: Reuse) -> Route;

    /// Fills `targets` in turn from `offset` on, until at least `needed` bytes are in.
    fn read(&self, route: Route, offset: u64, targets: &mut [IoSliceMut<'_>], needed: usize) -> Result<()>;

    /// All its bytes in memory, if the mode allows that and the store can do it safely.
    fn mapping(&self) -> Option<&Arc<Mapping>>;

    /// Whether a span is in memory, where a [`mapping`](Self::mapping) would find it.
    fn is_cached(&self, span: Range<u64>) -> bool;

    /// A new mapping of a span that starts at a multiple of the page size, which the host must never read.
    fn map_untouched(&self, span: Range<u64>) -> Option<MmapResource>;

    /// Fills `target`, for the few bytes that describe the file.
    fn read_small(&self, offset: u64, target: &mut [u8]) -> Result<()> {
        let needed = target.len();
        self.read(Route::BUFFERED, offset, &mut [IoSliceMut::new(target)], needed)
    }
}

/// Whether bytes are worth caching.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reuse {
    /// They are part of a pass over the data.
    Once,
    /// They, or their neighbours, may soon be wanted again.
    Again,
}

/// A way to read, and what a read costs on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    /// Offsets, and the targets' addresses and lengths, are multiples of this power of two.
    pub(crate) granule: usize,
    /// Reading this many unwanted bytes costs about as much as one more read.
    pub(crate) gap_bytes: u64,
    /// The size beyond which a read gains nothing. A multiple of `granule`.
    pub(crate) read_bytes: usize,
    /// Whether the bytes are known to be in memory, so that reading them takes a core and no waiting.
    pub(crate) is_cached: bool,
}

impl Route {
    /// Through a cache, in pieces that stay in the core's own cache until they are verified.
    pub(crate) const BUFFERED: Self = Self { granule: 1, gap_bytes: 2 << 10, read_bytes: 256 << 10, is_cached: false };
}
