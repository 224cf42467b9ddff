//! Finding a unit's page, and keeping whole pages at hand for rows that come from anywhere.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::part::{Buffer, Part, Unverified, span_of};
use super::source::Source;
use crate::dataset::Dataset;
use crate::error::err;
use crate::file::{DataFile, Page, Segment};
use crate::{RefResourceView, Result};

/// Beyond this many files, verifying a span may mean opening its file again, so the spans are larger.
const FILES_THAT_STAY_OPEN: usize = 32;
const LARGE_SPAN_BYTES: usize = 1 << 20;
/// Well within the kernel's limit on mappings.
const MAX_MAPPED_FILES: usize = 8 << 10;

/// Whether the dataset has rows, and all its files can stay mapped at once.
pub(super) fn can_map(dataset: &Dataset) -> Result<bool> {
    let files = dataset.files();
    Ok(files.rows() > 0
        && files.count() <= MAX_MAPPED_FILES
        && files.get(files.holding(0))?.mapped_resource().is_some())
}

/// A page, and the units that it holds.
pub(super) struct PageAt {
    pub(super) file_number: usize,
    pub(super) file: Arc<DataFile>,
    pub(super) page: Page,
    pub(super) units: Range<u64>,
}

/// Visits every page in row order.
pub(super) fn for_each_page(
    dataset: &Dataset,
    mut visit: impl FnMut(usize, &DataFile, Page) -> Result<()>,
) -> Result<()> {
    (0..dataset.files().count()).try_for_each(|number| {
        let file = dataset.files().get(number)?;
        (0..file.page_count()).try_for_each(|page| visit(number, &file, file.page(page)?))
    })
}

/// The pages that hold any units, in order.
#[derive(Debug)]
pub(super) struct PageMap {
    /// The first unit of each, then the number of units.
    starts: Vec<u64>,
    /// File and page number.
    places: Vec<(usize, u64)>,
    /// Entry `n` is the page of unit `n << hint_shift`.
    hints: Vec<u32>,
    hint_shift: u32,
}

impl PageMap {
    pub(super) fn new(dataset: &Dataset, units_in: impl Fn(&DataFile, &Page) -> Result<u64>) -> Result<Self> {
        let (mut starts, mut places, mut units) = (vec![0], Vec::new(), 0u64);
        for_each_page(dataset, |number, file, page| {
            let count = units_in(file, &page)?;
            if count > 0 {
                units += count;
                starts.push(units);
                places.push((number, page.number));
            }
            Ok(())
        })?;
        let hint_shift = (units / places.len().max(1) as u64).max(1).ilog2();
        let page_of = |hint: u64| starts.partition_point(|&start| start <= hint << hint_shift) as u32 - 1;
        let hints = (0..units.div_ceil(1 << hint_shift)).map(page_of).collect();
        Ok(Self { starts, places, hints, hint_shift })
    }

    pub(super) fn units(&self) -> u64 {
        self.starts[self.places.len()]
    }

    #[inline(always)]
    pub(super) fn index_of(&self, unit: u64) -> usize {
        let hint = self.hints[(unit >> self.hint_shift) as usize] as usize;
        // Among pages of like size it is the hinted one or the next, chosen here without a branch.
        let index = hint + usize::from(unit >= self.starts[hint + 1]);
        if unit < self.starts[index + 1] { index } else { self.starts.partition_point(|&start| start <= unit) - 1 }
    }

    pub(super) fn open(&self, dataset: &Dataset, index: usize) -> Result<PageAt> {
        let (file_number, page) = self.places[index];
        let file = dataset.files().get(file_number)?;
        Ok(PageAt { file_number, page: file.page(page)?, file, units: self.starts[index]..self.starts[index + 1] })
    }
}

/// Every page, mapped or copied when it is first needed and then kept.
#[derive(Debug)]
pub(super) struct PageTable {
    map: Arc<PageMap>,
    parts: Vec<OnceLock<Result<Part>>>,
    /// One for each file, unless pages are copied.
    mappings: Option<Vec<OnceLock<RefResourceView<u8>>>>,
}

impl PageTable {
    pub(super) fn new(source: &Source, map: Arc<PageMap>, mapped: bool) -> Self {
        let mappings = mapped.then(|| vec![OnceLock::new(); source.dataset.files().count()]);
        Self { parts: map.places.iter().map(|_| OnceLock::new()).collect(), map, mappings }
    }

    pub(super) fn is_mapped(&self) -> bool {
        self.mappings.is_some()
    }

    #[inline(always)]
    pub(super) fn part_of(&self, source: &Source, unit: u64) -> Result<&Part> {
        let index = self.map.index_of(unit);
        self.parts[index].get_or_init(|| self.load(source, index)).as_ref().map_err(Clone::clone)
    }

    #[cold]
    fn load(&self, source: &Source, index: usize) -> Result<Part> {
        let at = self.map.open(&source.dataset, index)?;
        let Some(mappings) = &self.mappings else {
            return Ok(source.read(at.units, None)?.remove(0));
        };
        let mapping = match mappings[at.file_number].get() {
            Some(mapping) => mapping,
            None => {
                let unmapped = || err!(Unsupported, "cannot map the file; use the read mode").in_file(at.file.path());
                let mapping = RefResourceView::new(at.file.mapped_resource().ok_or_else(unmapped)?.clone())?;
                mappings[at.file_number].get_or_init(|| mapping)
            }
        };
        let least_span = if mappings.len() > FILES_THAT_STAY_OPEN { LARGE_SPAN_BYTES } else { 0 };
        let span_bytes = at.file.block_bytes().max(least_span);
        let buffer = |segment: &Segment| match segment.len() {
            0 => Buffer::EMPTY,
            _ => Buffer::mapped(
                mapping.slice(segment.span().start as usize..segment.span().end as usize),
                Unverified::new(&source.dataset, at.file_number, &at.page, segment, span_bytes),
            ),
        };
        let mut buffers = Vec::new();
        for choice in &source.selection.columns {
            let segments = at.file.column_segments(&at.page, &choice.stored)?;
            for level in 0..=choice.unit.depth {
                buffers.push(if choice.unit.is_nullable(level) { buffer(segments.mask(level)) } else { Buffer::EMPTY });
                buffers.push(buffer(if level < choice.unit.depth {
                    segments.offsets(level)
                } else {
                    segments.values()
                }));
            }
        }
        Ok(Part { origin: at.units.start, end: at.units.end, buffers })
    }

    /// Maps and verifies some units ahead of their use, in large reads. Errors are left for that use to meet.
    pub(super) fn warm(&self, source: &Source, mut units: Range<u64>) -> Result<()> {
        while !units.is_empty() {
            let part = self.part_of(source, units.start)?;
            for choice in &source.selection.columns {
                let mut items = (units.start - part.origin) as usize..(units.end.min(part.end) - part.origin) as usize;
                for level in 0..choice.unit.depth {
                    items = span_of(part.buffers[choice.data_buffer(level)].offsets(items)?)?;
                }
                part.buffers[choice.data_buffer(choice.unit.depth)].items(items, choice.item_bytes)?;
            }
            units.start = part.end;
        }
        Ok(())
    }
}
