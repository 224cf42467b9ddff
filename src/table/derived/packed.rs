//! Documents packed into rows of one length.

use std::ops::Range;
use std::sync::Arc;

use super::cursor::{Cursor, lengths_changed};
use super::lengths::ItemIndex;
use super::packing::{Overflow, Packing};
use crate::batch::Field;
use crate::table::{ColumnLayout, Extent, Fetch, Located, RowSize, Sizes, Table, Visit, locate_all, repeated};
use crate::{DType, LogicalType, Progress, Result};

/// About how much fill is copied at a time.
const FILLER_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub(crate) struct Packed {
    /// The chosen columns of the documents, in their order, or else any one for its offsets.
    documents: Arc<dyn Table>,
    plan: Arc<Plan>,
    len: usize,
    weight: u64,
    contents: Vec<Content>,
    columns: Vec<ColumnLayout>,
}

#[derive(Debug)]
enum Plan {
    EndToEnd(ItemIndex),
    Whole(Packing),
}

#[derive(Clone, Debug)]
enum Content {
    /// The column of the documents at this position. `filler` is whole items.
    Items {
        position: usize,
        filler: Arc<[u8]>,
        fills_first: bool,
    },
    Positions,
    Segments,
}

/// What some rows are made of.
#[derive(Default)]
struct Segments {
    /// Ranges of the located items, in rising order. None is empty.
    items: Vec<Range<usize>>,
    /// For each row, where its segments end.
    row_ends: Vec<usize>,
}

impl Segments {
    fn rows(&self) -> impl Iterator<Item = &[Range<usize>]> {
        let starts = [0].into_iter().chain(self.row_ends.iter().copied());
        starts.zip(&self.row_ends).map(|(start, &end)| &self.items[start..end])
    }
}

impl Packed {
    /// `documents` has columns, each of one ragged level over items of some size. `fills` has an element or nothing for
    /// each. `len` is at least 1 and fits an `i32`.
    pub(crate) fn new(
        documents: Arc<dyn Table>,
        len: usize,
        overflow: Overflow,
        fills: &[Option<Vec<u8>>],
        progress: &Progress,
    ) -> Result<Self> {
        let plan = match overflow {
            Overflow::Split => Plan::EndToEnd(ItemIndex::new(&*documents, progress)?),
            _ => Plan::Whole(Packing::new(&*documents, len as u64, overflow, progress)?),
        };
        let mut contents = Vec::new();
        let mut fields = Vec::new();
        for (position, (column, fill)) in documents.columns().iter().zip(fills).enumerate() {
            let element = fill.as_deref().unwrap_or(&[0]);
            let filler = element.repeat(FILLER_BYTES.next_multiple_of(column.item_bytes) / element.len());
            contents.push(Content::Items { position, filler: filler.into(), fills_first: fill.is_some() });
            let item_shape = [&[len], column.field.item_shape()].concat();
            let mut field = Field { depth: 0, nullable_levels: 0, item_shape, ..column.field.clone() };
            if fill.is_some() || field.logical_type.check_fits(field.dtype, field.item_shape(), 0).is_err() {
                field.logical_type = LogicalType::Plain;
            }
            fields.push(field);
        }
        contents.extend([Content::Positions, Content::Segments]);
        fields.extend(["position_ids", "segment_ids"].map(|name| Field::new(name, DType::I32).with_item_shape(&[len])));
        let weight = fields.iter().map(|field| field.item_bytes() as u64).fold(0, u64::saturating_add);
        Ok(Self { documents, plan: Arc::new(plan), len, weight, contents, columns: ColumnLayout::all(fields) })
    }

    fn row_size(&self) -> RowSize {
        let bytes = self.columns.iter().map(|column| column.item_bytes as u64).fold(0, u64::saturating_add);
        RowSize { weight: self.weight, bytes }
    }

    fn find_end_to_end<'a>(
        &'a self,
        index: &ItemIndex,
        rows: &[Range<u64>],
        fetch: &mut Fetch<'a>,
    ) -> Result<(Vec<Located<'a>>, Segments)> {
        let len = self.len as u64;
        let items: Vec<_> = rows.iter().map(|rows| rows.start * len..index.items.min(rows.end * len)).collect();
        let (documents, skipped): (Vec<_>, Vec<_>) = items.iter().map(|items| index.rows_around(items)).unzip();
        let located = locate_all(&*self.documents, &documents, fetch)?;
        let mut offsets = &located[0].offsets[0][..];
        let mut segments = Segments::default();
        for ((items, documents), skipped) in items.iter().zip(documents).zip(skipped) {
            let count = (documents.end - documents.start) as usize;
            let mut ends = offsets[1..=count].iter().map(|&end| end as usize).peekable();
            let mut next = offsets[0] as usize + skipped;
            let last = next + (items.end - items.start) as usize;
            while next < last {
                let row_end = last.min(next + self.len);
                while next < row_end {
                    while ends.next_if(|&end| end <= next).is_some() {}
                    let end = row_end.min(*ends.peek().ok_or_else(lengths_changed)?);
                    segments.items.push(next..end);
                    next = end;
                }
                segments.row_ends.push(segments.items.len());
            }
            offsets = &offsets[count..];
        }
        Ok((located, segments))
    }

    fn find_whole<'a>(
        &'a self,
        packing: &Packing,
        rows: &[Range<u64>],
        fetch: &mut Fetch<'a>,
    ) -> Result<(Vec<Located<'a>>, Segments)> {
        let mut segments = Segments::default();
        let mut documents = Vec::new();
        for row in rows.iter().cloned().flatten() {
            documents.extend(packing.documents_of(row).map(|document| document..document + 1));
            segments.row_ends.push(documents.len());
        }
        let located = locate_all(&*self.documents, &documents, fetch)?;
        let kept = |pair: &[u64]| pair[0] as usize..pair[1].min(pair[0].saturating_add(self.len as u64)) as usize;
        segments.items.extend(located[0].offsets[0].windows(2).map(kept));
        let overflows = |row: &[Range<usize>]| row.iter().map(Range::len).sum::<usize>() > self.len;
        if segments.items.iter().any(Range::is_empty) || segments.rows().any(overflows) {
            return Err(lengths_changed());
        }
        Ok((located, segments))
    }

    /// A computed column, of which `write` fills each segment, given its number in its row. Padding is zero.
    fn numbers(
        &self,
        segments: &Segments,
        fetch: &Fetch<'_>,
        write: impl Fn(&mut [i32], i32),
    ) -> Result<Vec<Extent<'static>>> {
        if segments.row_ends.is_empty() {
            return Ok(Vec::new());
        }
        let mut numbers = fetch.scratch(segments.row_ends.len() * self.len * size_of::<i32>())?.cast::<i32>()?;
        for (mut rest, row) in numbers.chunks_mut(self.len).zip(segments.rows()) {
            for (segment, number) in row.iter().zip(1..) {
                write(rest.split_off_mut(..segment.len()).expect("a row has room for its segments"), number);
            }
            rest.fill(0);
        }
        Ok(vec![Extent::Owned(Box::new(numbers.freeze().into_bytes()))])
    }
}

impl Table for Packed {
    fn rows(&self) -> u64 {
        match &*self.plan {
            Plan::EndToEnd(index) => index.items.div_ceil(self.len as u64),
            Plan::Whole(packing) => packing.rows(),
        }
    }

    fn columns(&self) -> &[ColumnLayout] {
        &self.columns
    }

    fn sources(&self) -> &[Arc<dyn Table>] {
        std::slice::from_ref(&self.documents)
    }

    fn select(&self, positions: &[usize]) -> Arc<dyn Table> {
        let mut contents: Vec<Content> = positions.iter().map(|&position| self.contents[position].clone()).collect();
        let mut taken = Vec::new();
        for content in &mut contents {
            if let Content::Items { position, .. } = content {
                taken.push(std::mem::replace(position, taken.len()));
            }
        }
        Arc::new(Self {
            documents: self.documents.select(if taken.is_empty() { &[0] } else { &taken }),
            plan: Arc::clone(&self.plan),
            contents,
            columns: ColumnLayout::all(positions.iter().map(|&position| self.columns[position].field.clone())),
            ..*self
        })
    }

    fn locate<'a>(&'a self, rows: &[Range<u64>], fetch: &mut Fetch<'a>, visit: &mut dyn Visit<'a>) -> Result<()> {
        let (located, segments) = match &*self.plan {
            Plan::EndToEnd(index) => self.find_end_to_end(index, rows, fetch)?,
            Plan::Whole(packing) => self.find_whole(packing, rows, fetch)?,
        };
        for (index, content) in self.contents.iter().enumerate() {
            let values = match content {
                Content::Positions => self.numbers(&segments, fetch, |segment, _| {
                    segment.iter_mut().enumerate().for_each(|(position, place)| *place = position as i32);
                })?,
                Content::Segments => self.numbers(&segments, fetch, |segment, number| segment.fill(number))?,
                Content::Items { position, filler, fills_first } => {
                    let item_bytes = self.documents.columns()[*position].item_bytes;
                    let filler = Extent::Held(filler);
                    let mut cursor = Cursor::new(&located[*position].values);
                    let mut values = Vec::with_capacity(segments.items.len());
                    for row in segments.rows() {
                        for segment in row {
                            values.extend(fills_first.then(|| filler.slice(0..item_bytes)));
                            let start = segment.start + usize::from(*fills_first);
                            cursor.cut(start * item_bytes..segment.end * item_bytes, &mut values)?;
                        }
                        let padding = self.len - row.iter().map(Range::len).sum::<usize>();
                        values.extend(repeated(&filler, padding * item_bytes));
                    }
                    values
                }
            };
            visit.column(index, Located::flat(values), fetch)?;
        }
        Ok(())
    }

    fn sizes(&self, _progress: &Progress) -> Result<Sizes> {
        Ok(Sizes::even(self, self.row_size()))
    }

    fn measure<'a>(&'a self, rows: &[Range<u64>], _fetch: &mut Fetch<'a>) -> Result<Vec<RowSize>> {
        Ok(self.row_size().for_each_of(rows))
    }
}
