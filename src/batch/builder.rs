//! Copying rows into a growing column.

use std::ops::Range;
use std::sync::Arc;

use super::Column;
use crate::error::err;
use crate::{Bool, DType, MallocResource, RefResourceView, Resource, Result};

/// Collects row ranges from columns of one type.
#[derive(Debug)]
pub(crate) struct ColumnBuilder {
    /// No rows, and no hold on anyone's memory; it supplies the type.
    template: Column,
    /// Its length is the capacity.
    values: MallocResource,
    value_bytes: usize,
    value_items: usize,
    offsets: Vec<Vec<u64>>,
    /// Each is `None` until a mask arrives at its level, and may lag behind: items past its end are present.
    validity: Vec<Option<Vec<Bool>>>,
}

impl ColumnBuilder {
    /// An empty builder for columns of the type of `example`.
    pub(crate) fn like(example: &Column) -> Result<Self> {
        let depth = example.depth();
        let template = Column::from_parts(
            example.values().with_rows(RefResourceView::default(), 0)?,
            vec![vec![0].into(); depth],
            vec![None; depth + 1],
            example.logical_type().clone(),
        );
        Ok(Self {
            template,
            values: MallocResource::zeroed(0)?,
            value_bytes: 0,
            value_items: 0,
            offsets: vec![vec![0]; depth],
            validity: vec![None; depth + 1],
        })
    }

    /// Makes room for this many more bytes of values.
    pub(crate) fn reserve(&mut self, bytes: usize) -> Result<()> {
        let needed = self.value_bytes.saturating_add(bytes);
        if needed > self.values.byte_len() {
            self.values.resize(needed.max(2 * self.values.byte_len()))?;
        }
        Ok(())
    }

    /// Copies rows of a column of the builder's type.
    pub(crate) fn append(&mut self, column: &Column, rows: Range<usize>) -> Result<()> {
        let mut items = rows;
        for level in 0..=self.offsets.len() {
            if let Some(present) = column.validity(level) {
                self.append_mask(level, &present[items.clone()])?;
            }
            if level < self.offsets.len() {
                self.append_offsets(level, &column.offsets()[level][items.start..=items.end])?;
                items = column.items_under(level, items);
            }
        }
        let item_bytes = column.values().row_bytes();
        self.append_values(&column.values().bytes()[items.start * item_bytes..items.end * item_bytes], items.len())
    }

    /// The flags of the items that are appended to this level next.
    pub(crate) fn append_mask(&mut self, level: usize, present: &[Bool]) -> Result<()> {
        let before = self.items_at(level);
        let own = self.validity[level].get_or_insert_default();
        make_room(own, before + present.len() - own.len())?;
        own.resize(before, Bool::TRUE);
        own.extend_from_slice(present);
        Ok(())
    }

    /// Appends the lists that `offsets` delimit, wherever they start.
    pub(crate) fn append_offsets(&mut self, level: usize, offsets: &[u64]) -> Result<()> {
        let own = &mut self.offsets[level];
        make_room(own, offsets.len() - 1)?;
        let shift = own[own.len() - 1].wrapping_sub(offsets[0]);
        own.extend(offsets[1..].iter().map(|offset| offset.wrapping_add(shift)));
        Ok(())
    }

    pub(crate) fn append_values(&mut self, bytes: &[u8], items: usize) -> Result<()> {
        self.reserve(bytes.len())?;
        self.values.bytes_mut()[self.value_bytes..][..bytes.len()].copy_from_slice(bytes);
        self.value_bytes += bytes.len();
        self.value_items += items;
        Ok(())
    }

    /// Adds a row with no items to a ragged column.
    pub(crate) fn append_empty_list(&mut self) {
        let offsets = &mut self.offsets[0];
        offsets.push(offsets[offsets.len() - 1]);
    }

    pub(crate) fn depth(&self) -> usize {
        self.offsets.len()
    }

    pub(crate) fn dtype(&self) -> DType {
        self.template.values().dtype()
    }

    pub(crate) fn items_at(&self, level: usize) -> usize {
        self.offsets.get(level).map_or(self.value_items, |offsets| offsets.len() - 1)
    }

    pub(crate) fn value_bytes(&self) -> &[u8] {
        &self.values.bytes()[..self.value_bytes]
    }

    pub(crate) fn offsets(&self, level: usize) -> &[u64] {
        &self.offsets[level]
    }

    /// A level's mask, if any of the appended rows came with one.
    pub(crate) fn validity(&mut self, level: usize) -> Option<&[Bool]> {
        let items = self.items_at(level);
        let present = self.validity[level].as_mut()?;
        present.resize(items, Bool::TRUE);
        Some(present)
    }

    /// Gives each mask a flag for every item so far.
    pub(crate) fn complete_masks(&mut self) {
        (0..=self.depth()).for_each(|level| _ = self.validity(level));
    }

    /// As [`validity`](Self::validity), after [`complete_masks`](Self::complete_masks).
    pub(crate) fn complete_mask(&self, level: usize) -> Option<&[Bool]> {
        self.validity[level].as_deref()
    }

    /// Forgets the rows and keeps the memory.
    pub(crate) fn clear(&mut self) {
        (self.value_bytes, self.value_items) = (0, 0);
        self.offsets.iter_mut().for_each(|offsets| offsets.truncate(1));
        self.validity.fill(None);
    }

    pub(crate) fn finish(mut self) -> Result<Column> {
        let validity = (0..self.validity.len())
            .map(|level| self.validity(level).is_some().then(|| self.validity[level].take().unwrap_or_default().into()))
            .collect();
        let bytes = RefResourceView::with_range(Arc::new(self.values), 0, self.value_bytes)?;
        let values = self.template.values().with_rows(bytes, self.value_items)?;
        let offsets = self.offsets.into_iter().map(RefResourceView::from).collect();
        Ok(Column::from_parts(values, offsets, validity, self.template.logical_type().clone()))
    }
}

fn make_room<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    let bytes = (items.len() + more) * size_of::<T>();
    items.try_reserve(more).map_err(|_| err!(OutOfMemory, "cannot allocate {bytes} bytes for a column"))
}
