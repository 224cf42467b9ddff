//! Documents packed into rows of one length.

use std::ops::Range;
use std::sync::Arc;

use super::cursor::lengths_changed;
use super::lengths::ItemIndex;
use super::packing::{Overflow, Packing};
use crate::batch::Field;
use crate::compute::{Ids, boundary_words};
use crate::table::{
    ColumnLayout, Condensed, Extent, Extents, Fetch, IdsFrom, Located, Table, Visit, locate_all, repeated,
};
use crate::{DType, LogicalType, Progress, RefResourceView, Result};

/// About how much fill is copied at a time.
const FILLER_BYTES: usize = 16 << 10;

/// The documents of some rows are located as one run if they are at least one in so many of that.
const DENSE_ENOUGH: u64 = 4;

#[derive(Debug)]
pub(crate) struct Packed {
    /// The chosen columns of the documents, in their order, or else any one for its offsets.
    documents: Arc<dyn Table>,
    plan: Arc<Plan>,
    len: usize,
    /// That of the packed columns, chosen or not, and of the boundaries.
    weight: u64,
    is_condensed: bool,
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
    Ids(Ids),
}

/// What some rows are made of.
#[derive(Default)]
struct Segments {
    /// Ranges of the located items. None is empty.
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
        let boundary_bytes = (boundary_words(len) * size_of::<u64>()) as u64;
        let weight = fields.iter().map(|field| field.item_bytes() as u64).fold(boundary_bytes, u64::saturating_add);
        contents.extend([Ids::Positions, Ids::Segments].map(Content::Ids));
        fields.extend(["position_ids", "segment_ids"].map(|name| Field::new(name, DType::I32).with_item_shape(&[len])));
        let columns = ColumnLayout::all(fields);
        Ok(Self { documents, plan: Arc::new(plan), len, weight, is_condensed: false, contents, columns })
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
        let mut runs = Vec::new();
        let mut count = 0;
        // Each segment's document: at first its number, and then its index among those that are located.
        let mut documents = Vec::new();
        for rows in rows {
            let before = documents.len();
            for row in rows.clone() {
                documents.extend(packing.documents_of(row));
                segments.row_ends.push(documents.len());
            }
            let own = &mut documents[before..];
            let span = own.iter().fold(own[0]..own[0], |span, &next| span.start.min(next)..span.end.max(next + 1));
            if span.end - span.start <= DENSE_ENOUGH * own.len() as u64 && rows.end - rows.start > 1 {
                own.iter_mut().for_each(|document| *document = count + *document - span.start);
                count += span.end - span.start;
                runs.push(span);
            } else {
                for document in own {
                    runs.push(*document..*document + 1);
                    *document = count;
                    count += 1;
                }
            }
        }
        let located = locate_all(&*self.documents, &runs, fetch)?;
        let offsets = &located[0].offsets[0];
        segments.items.extend(documents.into_iter().map(|index| {
            let start = offsets[index as usize];
            start as usize..offsets[index as usize + 1].min(start.saturating_add(self.len as u64)) as usize
        }));
        let overflows = |row: &[Range<usize>]| row.iter().map(Range::len).sum::<usize>() > self.len;
        if segments.items.iter().any(Range::is_empty) || segments.rows().any(overflows) {
            return Err(lengths_changed());
        }
        Ok((located, segments))
    }

    /// One column of the rows. Neighbours stay one extent, so that they are read as one.
    fn items<'a>(
        &self,
        segments: &Segments,
        values: &Extents<'a>,
        item_bytes: usize,
        filler: &'a [u8],
        fills_first: bool,
    ) -> Result<Vec<Extent<'a>>> {
        let mut extents = Vec::new();
        let mut run = 0..0;
        let mut flush = |run: &mut Range<usize>, fill: usize| {
            let bytes = run.start * item_bytes..run.end * item_bytes;
            if bytes.end > values.bytes() {
                return Err(lengths_changed());
            }
            if !bytes.is_empty() {
                extents.extend(values.within(bytes));
            }
            extents.extend(repeated(&Extent::Held(filler), fill * item_bytes));
            run.start = run.end;
            Ok(())
        };
        for row in segments.rows() {
            for segment in row {
                if fills_first || segment.start != run.end {
                    flush(&mut run, fills_first.into())?;
                    run.start = segment.start + usize::from(fills_first);
                }
                run.end = segment.end;
            }
            let padding = self.len - row.iter().map(Range::len).sum::<usize>();
            if padding > 0 {
                flush(&mut run, padding)?;
            }
        }
        flush(&mut run, 0)?;
        Ok(extents)
    }

    fn boundaries(&self, segments: &Segments, fetch: &Fetch<'_>) -> Result<RefResourceView<u64>> {
        let words = boundary_words(self.len);
        let mut boundaries = fetch.scratch(segments.row_ends.len() * words * size_of::<u64>())?.cast::<u64>()?;
        boundaries.fill(0);
        for (words, row) in boundaries.chunks_mut(words).zip(segments.rows()) {
            let mut end = 0;
            for segment in row {
                end += segment.len();
                words[(end - 1) / 64] |= 1 << ((end - 1) % 64);
            }
        }
        Ok(boundaries.freeze())
    }

    /// A column of ids, or what stands for it.
    fn ids(&self, ids: Ids, segments: &Segments, fetch: &Fetch<'_>) -> Result<Extent<'static>> {
        let boundaries = self.boundaries(segments, fetch)?;
        if self.is_condensed {
            return Ok(Extent::Owned(Box::new(boundaries.into_bytes())));
        }
        let mut rows = fetch.scratch(segments.row_ends.len() * self.len * size_of::<i32>())?.cast::<i32>()?;
        ids.fill(&boundaries, self.len, &mut rows);
        Ok(Extent::Owned(Box::new(rows.freeze().into_bytes())))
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
        let (mut located, segments) = match &*self.plan {
            Plan::EndToEnd(index) => self.find_end_to_end(index, rows, fetch)?,
            Plan::Whole(packing) => self.find_whole(packing, rows, fetch)?,
        };
        for (index, content) in self.contents.iter().enumerate() {
            let values = match content {
                Content::Ids(_) if segments.row_ends.is_empty() || self.columns[index].item_bytes == 0 => Vec::new(),
                Content::Ids(ids) => vec![self.ids(*ids, &segments, fetch)?],
                Content::Items { position, filler, fills_first } => {
                    let values = Extents::new(std::mem::take(&mut located[*position].values));
                    let item_bytes = self.documents.columns()[*position].item_bytes;
                    self.items(&segments, &values, item_bytes, filler, *fills_first)?
                }
            };
            visit.column(index, Located::flat(values), fetch)?;
        }
        Ok(())
    }

    fn even_weight(&self) -> Option<u64> {
        Some(self.weight)
    }

    fn condensed(&self) -> Option<Condensed> {
        let mut fields: Vec<_> = self.columns.iter().map(|column| column.field.clone()).collect();
        let mut all_ids = vec![None; fields.len()];
        let mut first = None;
        for (index, content) in self.contents.iter().enumerate() {
            if let Content::Ids(ids) = *content {
                let words = if first.is_none() { boundary_words(self.len) } else { 0 };
                fields[index] = Field::new(fields[index].name(), DType::U64).with_item_shape(&[words]);
                all_ids[index] = Some(IdsFrom { ids, column: *first.get_or_insert(index) });
            }
        }
        let table = Self {
            documents: Arc::clone(&self.documents),
            plan: Arc::clone(&self.plan),
            is_condensed: true,
            contents: self.contents.clone(),
            columns: ColumnLayout::all(fields),
            ..*self
        };
        Some(Condensed { table: Arc::new(table), ids: all_ids })
    }
}
