//! Extents on their way to a device, each by the best route that is open to it.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::pins::Pins;
use crate::compute::{Arrivals, Dock};
use crate::cuda::DeviceSliceMut;
use crate::file::SegmentReader;
use crate::resource::Pool;
use crate::sys::DIRECT_ALIGNMENT;
use crate::table::{Extent, Extents, Fetch, StoredExtent, bytes_in, offset_in_file};
use crate::{RefResourceViewMut, Result};

/// What a thread stages before it lets the bus catch up.
pub(crate) const STAGED_BYTES: usize = 4 << 20;

/// How many bytes went which way.
#[derive(Debug, Default)]
pub(crate) struct Routes {
    /// Straight from the page cache.
    direct_bytes: AtomicU64,
    /// Through a buffer that the host filled.
    staged_bytes: AtomicU64,
}

impl Routes {
    /// Direct, and staged.
    pub(crate) fn bytes(&self) -> (u64, u64) {
        (self.direct_bytes.load(Relaxed), self.staged_bytes.load(Relaxed))
    }

    pub(crate) fn count_staged(&self, bytes: usize) {
        self.staged_bytes.fetch_add(bytes as u64, Relaxed);
    }
}

/// Extents as the whole checksum blocks around them, and how many bytes then come before the first wanted one.
///
/// `None` unless they are all stored, and meet at the ends of blocks, so that they stay end to end.
pub(crate) fn whole_blocks_around<'a>(extents: &[Extent<'a>]) -> Result<Option<(Vec<Extent<'a>>, usize)>> {
    let mut widened = Vec::with_capacity(extents.len());
    let mut lead = 0;
    for (index, extent) in extents.iter().enumerate() {
        let Extent::Stored(stored) = extent else { return Ok(None) };
        let block_bytes = stored.files.get(stored.file)?.block_bytes();
        let Range { start, end } = stored.range;
        let range = start / block_bytes * block_bytes..end.next_multiple_of(block_bytes).min(stored.segment.len());
        if (index > 0 && range.start != start) || (index + 1 < extents.len() && range.end != end) {
            return Ok(None);
        }
        lead += start - range.start;
        widened.push(Extent::Stored(Box::new(StoredExtent { range, ..**stored })));
    }
    Ok(Some((widened, lead)))
}

/// Whether some extents are whole blocks, and all of them are pinned, now if they were not before.
pub(super) fn is_pinned_whole(pins: &Pins, extents: &[Extent<'_>]) -> Result<bool> {
    let is_whole = whole_blocks_around(extents)?.is_some_and(|(blocks, _)| bytes_in(&blocks) == bytes_in(extents));
    extents.iter().try_fold(is_whole, |so_far, extent| match extent {
        Extent::Stored(stored) if so_far => pins.pin_under(stored),
        _ => Ok(false),
    })
}

/// Copies that cross the bus together, into device memory that stays borrowed until they have arrived.
pub(crate) struct Freight<'a> {
    routes: &'a Routes,
    arrivals: Arrivals<'a>,
    staged_bytes: usize,
    is_sound: bool,
}

impl<'a> Freight<'a> {
    pub(crate) fn new(dock: &'a mut Dock, routes: &'a Routes) -> Self {
        Self { routes, arrivals: Arrivals::new(dock), staged_bytes: 0, is_sound: true }
    }

    /// Sends extents straight from the page cache if they are whole blocks that `pins` can pin now, and else staged.
    pub(super) fn send(
        &mut self,
        pins: Option<&Pins>,
        extents: Vec<Extent<'_>>,
        to: DeviceSliceMut<'a, u8>,
        staging: &Pool,
        fetch: &mut Fetch<'_>,
    ) -> Result<()> {
        let unsent = match pins {
            Some(pins) if is_pinned_whole(pins, &extents)? => self.send_pinned(pins, &extents, to)?,
            _ => Some(to),
        };
        unsent.map_or(Ok(()), |to| self.send_staged(extents, to, staging, fetch))
    }

    /// Sends whole blocks straight from the page cache. Hands `to` back if any of them is not pinned.
    pub(crate) fn send_pinned(
        &mut self,
        pins: &Pins,
        blocks: &[Extent<'_>],
        mut to: DeviceSliceMut<'a, u8>,
    ) -> Result<Option<DeviceSliceMut<'a, u8>>> {
        let mut found = Vec::with_capacity(blocks.len());
        for extent in blocks {
            let Extent::Stored(stored) = extent else { return Ok(Some(to)) };
            let span = stored.offset()..stored.offset() + extent.len() as u64;
            let Some(parts) = pins.parts(stored, span)? else { return Ok(Some(to)) };
            found.push((stored, parts));
        }
        for (stored, parts) in found {
            let file = stored.files.get(stored.file)?;
            let mut checksums = Vec::new();
            if stored.files.context().options.checksums {
                let found = SegmentReader::checksums(&file, &stored.segment, stored.range.clone(), &mut checksums);
                found.map_err(|error| stored.owner.name_in(error))?;
            }
            let own;
            (own, to) = to.split_at(stored.range.len());
            self.arrivals.add(parts, own, file.block_bytes(), &checksums);
        }
        self.routes.direct_bytes.fetch_add(bytes_in(blocks) as u64, Relaxed);
        Ok(None)
    }

    /// Reads and verifies extents into pinned buffers from `staging`, and sends those.
    pub(crate) fn send_staged(
        &mut self,
        extents: Vec<Extent<'_>>,
        mut to: DeviceSliceMut<'a, u8>,
        staging: &Pool,
        fetch: &mut Fetch<'_>,
    ) -> Result<()> {
        let extents = Extents::new(extents);
        for start in (0..extents.bytes()).step_by(STAGED_BYTES) {
            let part = extents.slice(start..extents.bytes().min(start + STAGED_BYTES));
            let len = bytes_in(&part);
            if self.staged_bytes + len > STAGED_BYTES {
                self.flush()?;
            }
            // Bytes that lie as they do in their file can be read directly into place.
            let skip = offset_in_file(&part) % DIRECT_ALIGNMENT;
            // Few sizes, since pinning another buffer takes as long as filling five.
            let mut buffer = RefResourceViewMut::new(staging.take(len.next_power_of_two() + DIRECT_ALIGNMENT)?)?;
            fetch.copy([(&part[..], &mut buffer[skip..skip + len])])?;
            let own;
            (own, to) = to.split_at(len);
            self.arrivals.add([buffer.freeze().into_slice(skip..skip + len)], own, len, &[]);
            self.arrivals.start()?;
            self.staged_bytes += len;
        }
        self.routes.count_staged(extents.bytes());
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.staged_bytes = 0;
        self.is_sound &= self.arrivals.wait()?;
        Ok(())
    }

    /// Waits for all that was sent. False if some block from the page cache was not what its checksum says.
    pub(crate) fn arrive(mut self) -> Result<bool> {
        self.flush().map(|()| self.is_sound)
    }
}
