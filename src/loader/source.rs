//! The dataset as a loader sees it, and copying runs of it into memory.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::options::LoaderOptions;
use super::pages::{PageAt, PageMap};
use super::part::{Buffer, Part, span_of};
use super::selection::{Choice, Selection};
use crate::dataset::Dataset;
use crate::file::{Access, DataFile, Segment};
use crate::resource::Pool;
use crate::sys::DIRECT_ALIGNMENT;
use crate::{RefResourceView, RefResourceViewMut, Result};

/// The checksum block that this release writes. Reads are widened to whole blocks.
pub(super) const USUAL_BLOCK_BYTES: usize = 16 << 10;

/// A range that cannot be read where it is to stay passes through scratch space, this much at a time.
pub(super) const SCRATCH_STEP_BYTES: usize = 256 << 10;

/// After this many reads of this size from the page cache, and none from the disk, the data counts as cached.
const CACHED_STREAK: u32 = 64;
const TELLING_READ_BYTES: usize = 32 << 10;

#[derive(Debug)]
pub(super) struct Source {
    pub(super) dataset: Dataset,
    pub(super) selection: Selection,
    /// Rows, or token windows, in an epoch.
    pub(super) rows: u64,
    /// Only where the units are not the dataset's rows.
    item_pages: Option<Arc<PageMap>>,
    scratch: Pool,
    bytes_read: AtomicU64,
    /// How many large reads in a row the page cache has served, up to [`CACHED_STREAK`].
    cached_streak: AtomicU32,
}

/// A range of a segment that one of a run's parts needs.
struct Request<'a> {
    part: usize,
    buffer: usize,
    choice: &'a Choice,
    segment: Segment,
    range: Range<usize>,
}

/// Where a request's bytes went.
enum Place {
    Slot(Range<usize>),
    Apart(RefResourceView<u8>),
}

/// Memory that fills from the front.
struct Slot<'a> {
    bytes: &'a mut [u8],
    used: usize,
}

impl Source {
    pub(super) fn new(dataset: &Dataset, options: &LoaderOptions) -> Result<Self> {
        let selection = Selection::new(dataset, options)?;
        let item_pages = match (selection.windows, selection.columns.first()) {
            (Some(_), Some(choice)) if choice.stored.field.depth > 0 => {
                Some(Arc::new(PageMap::new(dataset, |file, page| {
                    options.progress.advance(0)?;
                    Ok((file.column_segments(page, &choice.stored)?.values().len() / choice.item_bytes) as u64)
                })?))
            }
            _ => None,
        };
        let units = item_pages.as_ref().map_or(dataset.rows(), |pages| pages.units());
        let rows = units.checked_sub(selection.units_per_row()).map_or(0, |spare| spare / selection.stride() + 1);
        let scratch = Pool::host(Self::idle_scratch(options.memory_budget as u64) as usize);
        Ok(Self {
            dataset: dataset.clone(),
            selection,
            rows,
            item_pages,
            scratch,
            bytes_read: AtomicU64::new(0),
            cached_streak: AtomicU32::new(0),
        })
    }

    /// The most bytes of scratch space that are kept for reuse.
    pub(super) fn idle_scratch(budget: u64) -> u64 {
        (budget / 64).min(4 << 20)
    }

    pub(super) fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Relaxed)
    }

    pub(super) fn reads_are_cached(&self) -> bool {
        self.cached_streak.load(Relaxed) == CACHED_STREAK
    }

    pub(super) fn count_read(&self, bytes: usize) {
        self.bytes_read.fetch_add(bytes as u64, Relaxed);
    }

    /// Opens every file, unless that is done already.
    pub(super) fn page_map(&self) -> Result<Arc<PageMap>> {
        match &self.item_pages {
            Some(pages) => Ok(Arc::clone(pages)),
            None => PageMap::new(&self.dataset, |_, page| Ok(page.len() as u64)).map(Arc::new),
        }
    }

    fn page_of(&self, unit: u64) -> Result<PageAt> {
        if let Some(pages) = &self.item_pages {
            return pages.open(&self.dataset, pages.index_of(unit));
        }
        let found = self.dataset.first_page_of(unit..unit + 1)?;
        let start = unit - found.rows.start as u64;
        let (file_number, units) = (self.dataset.files().holding(unit), start..start + found.page.len() as u64);
        Ok(PageAt { file_number, file: found.file, page: found.page, units })
    }

    /// Verified copies of some units, one part for each page. They go into `slot` as far as it has room.
    pub(super) fn read(&self, units: Range<u64>, mut memory: Option<RefResourceViewMut<u8>>) -> Result<Vec<Part>> {
        let mut slot = Slot { bytes: memory.as_deref_mut().unwrap_or_default(), used: 0 };
        let (mut parts, mut placed, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let mut next = units.start;
        while next < units.end {
            let at = self.page_of(next)?;
            let (origin, end) = (at.units.start, units.end.min(at.units.end));
            let mut buffers = Vec::new();
            for choice in &self.selection.columns {
                buffers.resize_with(choice.data_buffer(choice.unit.depth) + 1, || Buffer::EMPTY);
                let items = (next - origin) as usize..(end - origin) as usize;
                let found = self.read_structure(&at, choice, parts.len(), items, &mut slot, &mut placed);
                values.push(found.map_err(|error| at.file.locate(error, &at.page, &choice.stored))?);
            }
            parts.push(Part { origin, end, buffers });
            next = end;
        }
        // The largest ranges get the first claim on the room that reading in place needs.
        values.retain(|request| !request.range.is_empty());
        values.sort_by_key(|request| Reverse(request.range.len()));
        let mut bytes_left: usize = values.iter().map(|request| request.range.len()).sum();
        for request in values {
            bytes_left -= request.range.len();
            // Found again, since a run may span more files than can be open at once.
            let at = self.page_of(parts[request.part].origin)?;
            let place = self.read_values(&at.file, &request, &mut slot, bytes_left);
            let place = place.map_err(|error| at.file.locate(error, &at.page, &request.choice.stored))?;
            placed.push((request, place));
        }
        let memory = memory.map(RefResourceViewMut::freeze);
        for (request, place) in placed {
            let bytes = match (place, &memory) {
                (Place::Slot(range), Some(memory)) => memory.slice(range),
                (Place::Apart(bytes), _) => bytes,
                (Place::Slot(_), None) => unreachable!("no range is empty, so none fits in no slot"),
            };
            parts[request.part].buffers[request.buffer] = Buffer::verified(bytes, request.range.start);
        }
        Ok(parts)
    }

    /// Reads the masks and offsets over some units of a page, and returns the request for the values under them.
    fn read_structure<'a>(
        &self,
        at: &PageAt,
        choice: &'a Choice,
        part: usize,
        mut items: Range<usize>,
        slot: &mut Slot<'_>,
        placed: &mut Vec<(Request<'a>, Place)>,
    ) -> Result<Request<'a>> {
        let segments = at.file.column_segments(&at.page, &choice.stored)?;
        let request = |buffer, segment: &Segment, items: Range<usize>, item_bytes: usize| {
            let range = items.start.saturating_mul(item_bytes)..items.end.saturating_mul(item_bytes);
            if range.end > segment.len() {
                return Err(super::part::bad_offsets(items).at_byte(segment.span().start));
            }
            Ok(Request { part, buffer, choice, segment: *segment, range })
        };
        for level in 0..=choice.unit.depth {
            if choice.unit.is_nullable(level) && !segments.mask(level).is_empty() && !items.is_empty() {
                let mask = request(choice.mask_buffer(level), segments.mask(level), items.clone(), 1)?;
                let place = self.read_through_scratch(&at.file, &mask, self.access(&at.file, &mask), slot)?;
                placed.push((mask, place));
            }
            if level < choice.unit.depth {
                let entries = items.start..items.end.saturating_add(1);
                let offsets = request(choice.data_buffer(level), segments.offsets(level), entries, 8)?;
                let place = self.read_through_scratch(&at.file, &offsets, self.access(&at.file, &offsets), slot)?;
                let bytes = match &place {
                    Place::Slot(range) => &slot.bytes[range.clone()],
                    Place::Apart(bytes) => &bytes[..],
                };
                items = span_of(bytes.as_chunks().0)?;
                placed.push((offsets, place));
            }
        }
        request(choice.data_buffer(choice.unit.depth), segments.values(), items, choice.item_bytes)
    }

    /// Mapped pages would count against the budget in spans that the kernel chooses, so cached bytes are copied too.
    fn access(&self, file: &DataFile, request: &Request<'_>) -> Access {
        let start = request.segment.span().start + request.range.start as u64;
        let access = file.bulk_access(start..start + request.range.len() as u64);
        if request.range.len() >= TELLING_READ_BYTES {
            let is_cached = access == Access::Mapped
                && file
                    .mapped_resource()
                    .is_some_and(|mapping| mapping.is_cached(start as usize..start as usize + request.range.len()));
            let streak = if is_cached { self.cached_streak.load(Relaxed) + 1 } else { 0 };
            self.cached_streak.store(streak.min(CACHED_STREAK), Relaxed);
        }
        match access {
            Access::Direct => Access::Direct,
            Access::Mapped | Access::Buffered => Access::Buffered,
        }
    }

    /// Reads straight into the slot if the whole blocks fit there and leave room for `bytes_left` more.
    fn read_values(
        &self,
        file: &DataFile,
        request: &Request<'_>,
        slot: &mut Slot<'_>,
        bytes_left: usize,
    ) -> Result<Place> {
        let Request { segment, range, .. } = request;
        let access = self.access(file, request);
        let start = slot.used + (slot.bytes.as_ptr().addr() + slot.used).wrapping_neg() % DIRECT_ALIGNMENT;
        let widened = file.buffer_bytes(segment, range.clone(), access);
        let end = start + range.start % file.block_bytes() + range.len();
        if (start + widened).max(end + bytes_left) > slot.bytes.len() {
            return self.read_through_scratch(file, request, access, slot);
        }
        let found = file.read_into(segment, range.clone(), access, &mut slot.bytes[start..start + widened])?;
        self.count_read(widened);
        slot.used = start + found.end;
        Ok(Place::Slot(start + found.start..slot.used))
    }

    fn read_through_scratch(
        &self,
        file: &DataFile,
        request: &Request<'_>,
        access: Access,
        slot: &mut Slot<'_>,
    ) -> Result<Place> {
        let Request { segment, range, .. } = request;
        let copy_to = |target: &mut [u8]| -> Result<()> {
            let mut next = range.start;
            while next < range.end {
                let step =
                    next..range.end.min(next - next % file.block_bytes() + SCRATCH_STEP_BYTES.max(file.block_bytes()));
                let widened = file.buffer_bytes(segment, step.clone(), access);
                let mut scratch =
                    RefResourceViewMut::new(self.scratch.take(widened.next_multiple_of(USUAL_BLOCK_BYTES))?)?;
                let found = file.read_into(segment, step.clone(), access, &mut scratch)?;
                self.count_read(widened);
                target[next - range.start..][..step.len()].copy_from_slice(&scratch[found]);
                next = step.end;
            }
            Ok(())
        };
        let wanted = slot.used..slot.used + range.len();
        if let Some(target) = slot.bytes.get_mut(wanted.clone()) {
            copy_to(target)?;
            slot.used = wanted.end;
            return Ok(Place::Slot(wanted));
        }
        let mut apart = RefResourceViewMut::zeroed(range.len())?;
        copy_to(&mut apart)?;
        Ok(Place::Apart(apart.freeze()))
    }

    /// Some of a segment's offsets, for measuring rows.
    pub(super) fn read_offsets(
        &self,
        file: &DataFile,
        segment: &Segment,
        items: Range<usize>,
    ) -> Result<RefResourceView<u64>> {
        let range = items.start.saturating_mul(8)..items.end.saturating_add(1).saturating_mul(8);
        let access = if file.random_access() == Access::Direct { Access::Direct } else { Access::Buffered };
        let bytes = file.read(segment, range.clone(), access, &self.scratch)?;
        self.count_read(file.buffer_bytes(segment, range, access));
        bytes.cast_or_copy()
    }
}
