//! What the file format needs of one stored file.

use std::fmt::Debug;
use std::io::IoSliceMut;
use std::ops::Range;
use std::sync::Arc;

use super::mapping::Mapping;
use crate::{ErrorKind, MmapResource, Result};

/// How often bytes that came over a network are read before their damage counts as lasting.
pub(crate) const MOST_READS_OF_DAMAGE: usize = 6;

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

    /// A new mapping of a span that starts at a multiple of the page size, which only a device's driver may read.
    fn map_for_device(&self, span: Range<u64>) -> Option<MmapResource>;

    /// Fills `target`, for the few bytes that describe the file.
    fn read_small(&self, offset: u64, target: &mut [u8]) -> Result<()> {
        let needed = target.len();
        self.read(Route::BUFFERED, offset, &mut [IoSliceMut::new(target)], needed)
    }

    /// Brings many spans at once, if that beats reading them in turn. They come in the order of their starts.
    fn fetch(&self, _spans: &mut dyn Iterator<Item = Range<u64>>) -> Result<Option<Box<dyn Fetched>>> {
        Ok(None)
    }

    /// Forgets its copies of a span that failed a check. Says whether reading that again may give other bytes.
    fn distrust(&self, _span: Range<u64>) -> Result<bool> {
        Ok(false)
    }

    /// Tells the file's content id, once its trailer has been read.
    fn identify(&self, _id: [u8; 16]) {}
}

/// The spans of a [`fetch`](Object::fetch), with the gaps between them that the route would read.
pub(crate) trait Fetched {
    /// As [`Object::read`].
    fn read(&self, offset: u64, targets: &mut [IoSliceMut<'_>], needed: usize) -> Result<()>;

    /// As [`Route::is_cached`].
    fn is_cached(&self) -> bool;
}

/// Repeats a read of `span` that finds damage, if that may lie in a copy or have happened on the way. `read` is told
/// whether it is a repeat.
pub(crate) fn healed<T>(object: &dyn Object, span: Range<u64>, mut read: impl FnMut(bool) -> Result<T>) -> Result<T> {
    let mut reads = 0;
    loop {
        let error = match read(reads > 0) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        reads += 1;
        let is_damage = matches!(error.kind(), ErrorKind::Checksum | ErrorKind::Malformed | ErrorKind::Truncated);
        if !is_damage || !object.distrust(span.clone())? || reads == MOST_READS_OF_DAMAGE {
            return Err(error);
        }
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
