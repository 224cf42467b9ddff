//! From a page's segments to columns of rows.

use std::ops::Range;

use super::blocks::CACHED_PIECE_BYTES;
use super::index::Page;
use super::layout::{MAX_PAGE_ITEMS, Segment};
use super::open::{Access, DataFile};
use crate::batch::{ColumnBuilder, check_offsets, starting_at_zero};
use crate::batch::{Field, Schema};
use crate::error::{InFile, err};
use crate::resource::Pool;
use crate::{Batch, Bool, Column, Error, RefResourceView, Result};

/// Segments closer together than this are fetched in one read.
const GAP_WORTH_READING: u64 = 32 << 10;

/// Each level has a mask and then offsets, or at the last level values.
pub(super) fn segments_of(field: &Field) -> usize {
    2 * (field.depth + 1)
}

/// A column, and where its segments come among those of a page.
#[derive(Clone, Debug)]
pub(crate) struct StoredColumn {
    pub(crate) field: Field,
    first_segment: usize,
}

impl StoredColumn {
    /// Every column of files with this schema.
    pub(crate) fn all(schema: &Schema) -> Vec<Self> {
        let mut next = 0;
        let place = |field: &Field| {
            let first_segment = next;
            next += segments_of(field);
            Self { field: field.clone(), first_segment }
        };
        schema.fields().iter().map(place).collect()
    }
}

/// One column's segments in one page, with lengths that agree with each other and with the page.
#[derive(Clone, Debug, Default)]
pub(crate) struct ColumnSegments(Vec<Segment>);

impl ColumnSegments {
    /// A level's mask, a byte for each item. It is empty if nothing is missing in this page.
    pub(crate) fn mask(&self, level: usize) -> &Segment {
        &self.0[2 * level]
    }

    /// A ragged level's `u64` offsets, one more than it has items. They start at 0 in every page.
    pub(crate) fn offsets(&self, level: usize) -> &Segment {
        &self.0[2 * level + 1]
    }

    pub(crate) fn values(&self) -> &Segment {
        &self.0[self.0.len() - 1]
    }

    /// The segments that hold any bytes.
    pub(crate) fn stored(&self) -> impl Iterator<Item = &Segment> {
        self.0.iter().filter(|segment| !segment.is_empty())
    }

    /// The items of a level, going by the length of its segment. Items of no size go by their mask, and without one
    /// there are the most there can be.
    pub(super) fn items_at(&self, level: usize, field: &Field) -> usize {
        match self.0[2 * level + 1].len() {
            len if level < field.depth => (len / size_of::<u64>()).saturating_sub(1),
            _ if field.item_bytes() == 0 && !self.mask(level).is_empty() => self.mask(level).len(),
            len => len.checked_div(field.item_bytes()).unwrap_or(MAX_PAGE_ITEMS),
        }
    }

    fn check(&self, field: &Field, page: &Page) -> Result<()> {
        for level in 0..=field.depth {
            let items = if level == 0 { page.len() } else { self.items_at(level, field) };
            let needed =
                if level < field.depth { (items + 1).checked_mul(8) } else { items.checked_mul(field.item_bytes()) };
            let (data, mask) = (&self.0[2 * level + 1], self.mask(level));
            if needed != Some(data.len()) {
                return Err(malformed(data, format!("a segment of {} bytes does not hold {items} items", data.len())));
            }
            let fits = field.is_nullable(level) && mask.len() == items;
            if !mask.is_empty() && !fits {
                return Err(malformed(mask, format!("a mask of {} bytes does not fit level {level}", mask.len())));
            }
        }
        Ok(())
    }
}

fn malformed(segment: &Segment, cause: String) -> Error {
    err!(Malformed, "{cause}").at_byte(segment.offset)
}

/// What a walk down a column's levels finds, outermost first.
enum Found {
    Mask(usize, RefResourceView<Bool>),
    /// Checked, and not yet moved to start at 0.
    Offsets(usize, RefResourceView<u64>),
    Values(RefResourceView<u8>, usize),
}

/// Supplies a verified range of a segment.
type Fetch<'a> = &'a mut dyn FnMut(&Segment, Range<usize>) -> Result<RefResourceView<u8>>;

fn walk(
    field: &Field,
    segments: &ColumnSegments,
    rows: Range<usize>,
    fetch: Fetch<'_>,
    mut visit: impl FnMut(Found) -> Result<()>,
) -> Result<()> {
    let mut items = rows;
    for level in 0..=field.depth {
        if !segments.mask(level).is_empty() {
            visit(Found::Mask(level, fetch(segments.mask(level), items.clone())?.into_cast()?))?;
        }
        if level < field.depth {
            let segment = segments.offsets(level);
            let offsets = fetch(segment, items.start * 8..(items.end + 1) * 8)?.into_cast::<u64>()?;
            let checked = check_offsets(&offsets, segments.items_at(level + 1, field));
            items = checked.map_err(|error| malformed(segment, error.to_string()))?;
            visit(Found::Offsets(level, offsets))?;
        }
    }
    let item_bytes = field.item_bytes();
    visit(Found::Values(fetch(segments.values(), items.start * item_bytes..items.end * item_bytes)?, items.len()))
}

fn assemble(field: &Field, segments: &ColumnSegments, rows: Range<usize>, fetch: Fetch<'_>) -> Result<Column> {
    let (mut values, mut offsets, mut validity) = (None, Vec::new(), vec![None; field.depth + 1]);
    walk(field, segments, rows, fetch, |found| {
        match found {
            Found::Mask(level, present) => validity[level] = Some(present),
            Found::Offsets(_, found) => offsets.push(starting_at_zero(found)),
            Found::Values(bytes, items) => values = Some(field.values_over(bytes, items)?),
        }
        Ok(())
    })?;
    Ok(Column::from_parts(values.expect("a walk ends at the values"), offsets, validity, field.logical_type.clone()))
}

/// The segments of some columns in one page, and the spans of the file that hold them.
#[derive(Debug)]
pub(crate) struct PagePlan {
    pub(crate) page: Page,
    pub(crate) segments: Vec<ColumnSegments>,
    /// In file order, each for one read.
    pub(crate) spans: Vec<Range<u64>>,
}

impl PagePlan {
    pub(crate) fn bytes(&self) -> usize {
        self.spans.iter().map(|span| (span.end - span.start) as usize).sum()
    }

    /// The largest span, which stands for the page in the choice of access.
    pub(crate) fn main_span(&self) -> Range<u64> {
        self.spans.iter().max_by_key(|span| span.end - span.start).cloned().unwrap_or(0..0)
    }
}

/// The fewest spans of the file, in order, that hold the segments and little else.
fn spans_of<'a>(segments: impl Iterator<Item = &'a Segment>) -> Vec<Range<u64>> {
    let mut spans: Vec<Range<u64>> = segments.map(Segment::span).collect();
    spans.sort_unstable_by_key(|span| span.start);
    spans.dedup_by(|next, run| {
        let joins = next.start <= run.end + GAP_WORTH_READING;
        if joins {
            run.end = run.end.max(next.end);
        }
        joins
    });
    spans
}

impl DataFile {
    pub(crate) fn column_segments(&self, page: &Page, column: &StoredColumn) -> Result<ColumnSegments> {
        let mut segments = ColumnSegments::default();
        self.load_column_segments(page, column, &mut segments)?;
        Ok(segments)
    }

    /// As [`column_segments`](Self::column_segments), reusing an allocation.
    pub(crate) fn load_column_segments(
        &self,
        page: &Page,
        column: &StoredColumn,
        segments: &mut ColumnSegments,
    ) -> Result<()> {
        segments.0.resize(segments_of(&column.field), Segment::default());
        let loaded = self.index.segments(page.number, column.first_segment, &mut segments.0);
        loaded.and_then(|()| segments.check(&column.field, page)).map_err(|error| self.locate(error, page, column))
    }

    /// Some rows of a page, counted from its first. Only the blocks that hold them are read and verified.
    pub(crate) fn read_rows(
        &self,
        page: &Page,
        columns: &[StoredColumn],
        rows: Range<usize>,
        access: Access,
        pool: &Pool,
    ) -> Result<Batch> {
        let segments: Vec<_> =
            columns.iter().map(|column| self.column_segments(page, column)).collect::<Result<_>>()?;
        self.batch_of(page, columns, &segments, rows, &mut |segment, range| self.read(segment, range, access, pool))
    }

    /// As [`read_rows`](Self::read_rows) for one column, copying into a builder. `segments` is scratch space.
    pub(crate) fn append_rows(
        &self,
        page: &Page,
        column: &StoredColumn,
        rows: Range<usize>,
        segments: &mut ColumnSegments,
        builder: &mut ColumnBuilder,
    ) -> Result<()> {
        self.load_column_segments(page, column, segments)?;
        let fetch: Fetch<'_> =
            &mut |segment, range| self.read(segment, range, self.random_access(), &self.context.pool);
        let walked = walk(&column.field, segments, rows, fetch, |found| match found {
            Found::Mask(level, present) => builder.append_mask(level, &present),
            Found::Offsets(level, offsets) => builder.append_offsets(level, &offsets),
            Found::Values(bytes, items) => builder.append_values(&bytes, items),
        });
        walked.map_err(|error| self.locate(error, page, column))
    }

    pub(crate) fn plan_page(&self, page: Page, columns: &[StoredColumn]) -> Result<PagePlan> {
        let segments: Vec<_> =
            columns.iter().map(|column| self.column_segments(&page, column)).collect::<Result<_>>()?;
        let spans = spans_of(segments.iter().flat_map(ColumnSegments::stored));
        Ok(PagePlan { page, segments, spans })
    }

    /// A whole page, in few reads however many columns it has.
    pub(crate) fn read_page(
        &self,
        plan: &PagePlan,
        columns: &[StoredColumn],
        access: Access,
        pool: &Pool,
    ) -> Result<Batch> {
        let PagePlan { page, segments, spans } = plan;
        if access == Access::Mapped {
            spans.iter().for_each(|span| self.populate(span.clone()));
            return self.batch_of(page, columns, segments, 0..page.len(), &mut |segment, range| {
                self.read(segment, range, access, pool)
            });
        }
        // From the page cache, a large segment is best read alone, and verified piece by piece while still in cache.
        let goes_alone = |segment: &Segment| access == Access::Buffered && segment.len() > CACHED_PIECE_BYTES;
        let spans = spans_of(segments.iter().flat_map(ColumnSegments::stored).filter(|segment| !goes_alone(segment)));
        let copies: Vec<_> =
            spans.iter().map(|span| self.copy_span(span.clone(), access, pool)).collect::<Result<_>>()?;
        self.batch_of(page, columns, segments, 0..page.len(), &mut |segment, range| {
            if goes_alone(segment) || range.is_empty() || range.end > segment.len() {
                return self.read(segment, range, access, pool);
            }
            let (start, copy) = &copies[spans.partition_point(|span| span.end <= segment.offset)];
            let payload = copy.slice((segment.offset - start) as usize..).into_slice(..segment.len());
            self.verify_copy(segment, 0, &payload)?;
            Ok(payload.into_slice(range))
        })
    }

    /// Unverified bytes around a span, and the offset that they start at: one that keeps payloads aligned.
    pub(super) fn copy_span(
        &self,
        span: Range<u64>,
        access: Access,
        pool: &Pool,
    ) -> Result<(u64, RefResourceView<u8>)> {
        let source = self.source(access);
        let wide = source.widen(span.clone());
        let mut buffer = self.buffer((wide.end - wide.start) as usize, pool)?;
        let target = &mut buffer[..(wide.end - wide.start) as usize];
        source.read_at_least(target, wide.start, (span.end - wide.start) as usize).in_file(self.path())?;
        Ok((wide.start, buffer.freeze()))
    }

    fn batch_of(
        &self,
        page: &Page,
        columns: &[StoredColumn],
        segments: &[ColumnSegments],
        rows: Range<usize>,
        fetch: Fetch<'_>,
    ) -> Result<Batch> {
        let assembled = columns.iter().zip(segments).map(|(column, segments)| {
            let assembled = assemble(&column.field, segments, rows.clone(), fetch);
            Ok((column.field.name.clone(), assembled.map_err(|error| self.locate(error, page, column))?))
        });
        Ok(Batch::from_parts(rows.len(), assembled.collect::<Result<_>>()?))
    }

    /// Adds the column, the page and the file to an error.
    pub(crate) fn locate(&self, error: Error, page: &Page, column: &StoredColumn) -> Error {
        error.in_column(column.field.name()).in_page(page.number).in_file(self.path())
    }
}
