//! Documents packed into rows of one length.

use std::ops::Range;
use std::sync::Arc;

use super::cursor::lengths_changed;
use super::lengths::ItemIndex;
use super::packing::{Overflow, Packing};
use crate::batch::Field;
use crate::compute::{Cpu, Ids, boundary_words, document_lengths};
use crate::table::{
    ColumnLayout, Condensed, Extent, Extents, Fetch, IdsFrom, Located, Table, Visit, locate_all, repeated,
};
use crate::{DType, LogicalType, Progress, RefResourceView, RefResourceViewMut, Result};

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
struct Found<'a> {
    documents: Vec<Located<'a>>,
    runs: Vec<ItemRun>,
    boundaries: RefResourceView<u64>,
}

/// Consecutive items among those that were located, at least one, and how much padding follows them.
struct ItemRun {
    items: Range<usize>,
    padding: usize,
}

/// Boundaries in the making.
struct Ends {
    words: RefResourceViewMut<u64>,
    per_row: usize,
}

impl Ends {
    fn new(rows: &[Range<u64>], len: usize, fetch: &Fetch<'_>) -> Result<Self> {
        let count: usize = rows.iter().map(|rows| (rows.end - rows.start) as usize).sum();
        let per_row = boundary_words(len);
        let mut words = fetch.scratch(count.saturating_mul(per_row * size_of::<u64>()))?.cast::<u64>()?;
        words.fill(0);
        Ok(Self { words, per_row })
    }

    #[inline]
    fn set(&mut self, row: usize, last_item: usize) {
        self.words[row * self.per_row + last_item / 64] |= 1 << (last_item % 64);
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
    ) -> Result<Found<'a>> {
        let len = self.len as u64;
        let items: Vec<_> = rows.iter().map(|rows| rows.start * len..index.items.min(rows.end * len)).collect();
        let (around, skipped): (Vec<_>, Vec<_>) = items.iter().map(|items| index.rows_around(items)).unzip();
        let documents = locate_all(&*self.documents, &around, fetch)?;
        let mut offsets = &documents[0].offsets[0][..];
        let mut ends = Ends::new(rows, self.len, fetch)?;
        let mut runs = Vec::with_capacity(rows.len());
        let mut first_row = 0;
        for ((items, around), skipped) in items.iter().zip(around).zip(skipped) {
            let own = &offsets[..=(around.end - around.start) as usize];
            offsets = &offsets[own.len() - 1..];
            let first = own[0] as usize + skipped;
            let count = (items.end - items.start) as usize;
            if first + count > own[own.len() - 1] as usize {
                return Err(lengths_changed());
            }
            // A document ends where it did, and at the end of each row. Those before `first` wrap around.
            let last_items = own.iter().map(|&end| (end as usize).wrapping_sub(first + 1));
            last_items
                .filter(|&last| last < count)
                .for_each(|last| ends.set(first_row + last / self.len, last % self.len));
            for start in (0..count).step_by(self.len) {
                ends.set(first_row, self.len.min(count - start) - 1);
                first_row += 1;
            }
            runs.push(ItemRun { items: first..first + count, padding: count.next_multiple_of(self.len) - count });
        }
        Ok(Found { documents, runs, boundaries: ends.words.freeze() })
    }

    fn find_whole<'a>(&'a self, packing: &Packing, rows: &[Range<u64>], fetch: &mut Fetch<'a>) -> Result<Found<'a>> {
        let mut wanted = Vec::new();
        let mut count = 0;
        // Each row's documents: at first their numbers, and then their indices among those that are located.
        let mut indices = Vec::new();
        let mut counts = Vec::new();
        for rows in rows {
            let before = indices.len();
            for of_row in rows.clone().map(|row| packing.documents_of(row)) {
                counts.push(of_row.len());
                indices.extend(of_row);
            }
            let own = &mut indices[before..];
            let span = own.iter().fold(own[0]..own[0], |span, &next| span.start.min(next)..span.end.max(next + 1));
            if span.end - span.start <= DENSE_ENOUGH * own.len() as u64 && rows.end - rows.start > 1 {
                own.iter_mut().for_each(|document| *document = count + *document - span.start);
                count += span.end - span.start;
                wanted.push(span);
            } else {
                for document in own {
                    wanted.push(*document..*document + 1);
                    *document = count;
                    count += 1;
                }
            }
        }
        let documents = locate_all(&*self.documents, &wanted, fetch)?;
        let offsets = &documents[0].offsets[0];
        let mut ends = Ends::new(rows, self.len, fetch)?;
        let mut runs = Vec::with_capacity(indices.len());
        let mut indices = indices.into_iter().map(|index| index as usize);
        for (row, count) in counts.into_iter().enumerate() {
            let mut filled = 0;
            for (index, left) in indices.by_ref().take(count).zip((0..count).rev()) {
                let start = offsets[index] as usize;
                let kept = self.len.min(offsets[index + 1] as usize - start);
                filled += kept;
                if kept == 0 || filled > self.len {
                    return Err(lengths_changed());
                }
                ends.set(row, filled - 1);
                runs.push(ItemRun {
                    items: start..start + kept,
                    padding: if left == 0 { self.len - filled } else { 0 },
                });
            }
        }
        Ok(Found { documents, runs, boundaries: ends.words.freeze() })
    }

    /// The extents of one packed column. `position` is its place among the documents' columns.
    fn items<'a>(
        &self,
        found: &mut Found<'a>,
        position: usize,
        filler: &'a [u8],
        fills_first: bool,
    ) -> Result<Vec<Extent<'a>>> {
        let values = Extents::new(std::mem::take(&mut found.documents[position].values));
        let item_bytes = self.documents.columns()[position].item_bytes;
        let mut lengths = found.boundaries.chunks(boundary_words(self.len)).flat_map(document_lengths);
        let mut extents = Vec::with_capacity(found.runs.len());
        for ItemRun { items, padding } in &found.runs {
            if items.end * item_bytes > values.bytes() {
                return Err(lengths_changed());
            }
            let mut start = items.start;
            while start < items.end {
                let end =
                    if fills_first { start + lengths.next().expect("documents fill the runs") } else { items.end };
                extents.extend(fills_first.then(|| Extent::Held(&filler[..item_bytes])));
                extents.extend(values.within((start + usize::from(fills_first)) * item_bytes..end * item_bytes));
                start = end;
            }
            extents.extend(repeated(&Extent::Held(filler), padding * item_bytes));
        }
        Ok(extents)
    }

    /// A column of ids, or what stands for it.
    fn ids(&self, ids: Ids, boundaries: &RefResourceView<u64>, fetch: &Fetch<'_>) -> Result<Extent<'static>> {
        if self.is_condensed {
            return Ok(Extent::Owned(Box::new(boundaries.clone().into_bytes())));
        }
        let items = boundaries.len() / boundary_words(self.len) * self.len;
        let mut rows = fetch.scratch(items.saturating_mul(size_of::<i32>()))?.cast::<i32>()?;
        Cpu::new().fill_ids(ids, boundaries, self.len, &mut rows);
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
        let mut found = match &*self.plan {
            Plan::EndToEnd(index) => self.find_end_to_end(index, rows, fetch)?,
            Plan::Whole(packing) => self.find_whole(packing, rows, fetch)?,
        };
        for (index, content) in self.contents.iter().enumerate() {
            let values = match content {
                Content::Ids(_) if rows.is_empty() || self.columns[index].item_bytes == 0 => Vec::new(),
                Content::Ids(ids) => vec![self.ids(*ids, &found.boundaries, fetch)?],
                Content::Items { position, filler, fills_first } => {
                    self.items(&mut found, *position, filler, *fills_first)?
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
