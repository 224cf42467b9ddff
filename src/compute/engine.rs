//! The operations without element types. All checks of arguments are here, so every back end fails alike.

use super::backend::{Backend, FixedRows, Indices, Items, Spans, Stencil, Target};
use super::conversion::{Conversion, Presence, Route};
use super::strided::StridedCopy;
use super::{Input, Scaling};
use crate::error::ensure;
use crate::{Array, Column, DType, LogicalType, RefResourceView, Result, Space};

/// A back end, in a wrapper that gives other crates nothing to call.
#[derive(Clone, Copy)]
pub struct Engine<'e, S: Space>(pub(super) &'e dyn Backend<S>);

/// Which items of one level of a column to take.
#[derive(Clone, Copy)]
enum Picks<'a, S> {
    Rows(Indices<'a, S>),
    /// With the number of items in them all.
    Spans(Spans<'a, S>, usize),
}

impl<S: Space> Engine<'_, S> {
    /// Calls `with` on the indices, widened to 64 bits if they are narrower.
    pub(super) fn widen<R>(
        self,
        bytes: Input<'_, u8, S>,
        dtype: DType,
        with: impl FnOnce(Indices<'_, S>) -> Result<R>,
    ) -> Result<R> {
        if dtype.size() == size_of::<u64>() {
            return with(Indices { bytes, is_signed: dtype == DType::I64 });
        }
        let conversion = Conversion::new(dtype, DType::I64, Scaling::NONE)?;
        let wide = Target::collect_all::<u8>(|target| self.convert(&conversion, bytes, None, target))?;
        with(Indices { bytes: (&wide).into(), is_signed: true })
    }

    pub(super) fn gather(
        self,
        values: Input<'_, u8, S>,
        width: usize,
        row_len: usize,
        indices: Indices<'_, S>,
        target: &mut Target<'_, S>,
    ) -> Result<usize> {
        let len = values.len() / width;
        let is_whole = row_len > 0 && len.is_multiple_of(row_len);
        ensure!(is_whole, InvalidArgument, "{len} elements are not a whole number of rows of {row_len}");
        let count = indices.len().saturating_mul(row_len);
        let rows = FixedRows::packed(values, row_len.saturating_mul(width));
        self.0.gather_rows(rows, indices, target.claim(self.0, count, width)?)?;
        Ok(count)
    }

    pub(super) fn convert(
        self,
        conversion: &Conversion,
        values: Input<'_, u8, S>,
        presence: Option<Presence<'_, S>>,
        target: &mut Target<'_, S>,
    ) -> Result<()> {
        let count = values.len() / (conversion.from.size() * conversion.parts);
        let out = target.claim(self.0, count, conversion.to.size() * conversion.parts)?;
        match conversion.route {
            Route::Copy => self.0.copy_strided(&StridedCopy::contiguous(values.len()), values, out),
            _ => self.0.convert(conversion, values, presence, out),
        }
    }

    pub(super) fn convert_array(
        self,
        array: &Array<S>,
        conversion: &Conversion,
        presence: Option<Presence<'_, S>>,
        to: DType,
    ) -> Result<Array<S>> {
        if conversion.route == Route::Copy {
            return Ok(array.clone());
        }
        let bytes = Target::collect_all(|target| self.convert(conversion, array.bytes().into(), presence, target))?;
        Array::from_bytes(bytes, to, array.shape())
    }

    pub(super) fn positions(self, stencil: Stencil<'_, S>) -> Result<RefResourceView<u8, S>> {
        let write = |target: &mut Target<'_, S>| Ok(self.0.select(Items::Positions, stencil, target)? * 8);
        Ok(Target::collect(write)?.freeze())
    }

    pub(super) fn filter_array(self, array: &Array<S>, stencil: Stencil<'_, S>) -> Result<Array<S>> {
        let row_bytes = array.row_bytes();
        if row_bytes == 0 {
            return array.with_rows(array.bytes().clone(), self.0.count(stencil)?);
        }
        let items = Items::Values(array.bytes().into(), row_bytes);
        let bytes = Target::collect::<u8>(|target| Ok(self.0.select(items, stencil, target)? * row_bytes))?;
        let rows = bytes.len() / row_bytes;
        array.with_rows(bytes.freeze(), rows)
    }

    pub(super) fn take_array(self, array: &Array<S>, indices: Indices<'_, S>) -> Result<Array<S>> {
        self.pick_from_array(array, Picks::Rows(indices))
    }

    pub(super) fn take_column(self, column: &Column<S>, indices: Indices<'_, S>) -> Result<Column<S>> {
        let (mut offsets, mut validity) = (Vec::<RefResourceView<u64, S>>::new(), Vec::new());
        // The starts of the lists taken at the level above, and the number of items in them.
        let mut lists: Option<(RefResourceView<u64, S>, usize)> = None;
        loop {
            let level = offsets.len();
            let picks = match (&lists, offsets.last()) {
                (Some((starts, items)), Some(above)) => {
                    Picks::Spans(Spans { starts: starts.into(), offsets: above.into() }, *items)
                }
                _ => Picks::Rows(indices),
            };
            let mask = column.validity(level).map(|mask| self.pick(Input::from(mask).bytes(), 1, picks)?.into_cast());
            validity.push(mask.transpose()?);
            let Some(bounds) = column.offsets().get(level).map(Input::from) else {
                let values = self.pick_from_array(column.values(), picks)?;
                return Ok(Column::from_parts(values, offsets, validity, column.logical_type().clone()));
            };
            let pick_bounds = |range| self.pick(bounds.part(range).bytes(), 8, picks)?.into_cast::<u64>();
            let (starts, ends) = (pick_bounds(0..bounds.len() - 1)?, pick_bounds(1..bounds.len())?);
            let mut packed = self.0.allocate((starts.len() + 1) * 8, 8)?.cast::<u64>()?;
            let items = self.0.offsets_of((&starts).into(), (&ends).into(), (&mut packed).into())?;
            offsets.push(packed.freeze());
            lists = Some((starts, items as usize));
        }
    }

    /// For rows that have no bytes to copy: gathers one byte for each index, just for the check.
    pub(super) fn check_indices(self, rows: usize, indices: Indices<'_, S>) -> Result<()> {
        let (byte, mut out) = (self.0.allocate(1, 1)?, self.0.allocate(indices.len(), 1)?);
        let rows = FixedRows { bytes: (&byte).into(), count: rows, stride: 0, row_bytes: 1 };
        self.0.gather_rows(rows, indices, (&mut out).into())
    }

    fn pick_from_array(self, array: &Array<S>, picks: Picks<'_, S>) -> Result<Array<S>> {
        let bytes = match (array.row_bytes(), picks) {
            (0, Picks::Rows(indices)) => {
                self.check_indices(array.shape()[0], indices).map(|()| array.bytes().clone())?
            }
            (0, Picks::Spans(..)) => array.bytes().clone(),
            (row_bytes, _) => self.pick(array.bytes().into(), row_bytes, picks)?,
        };
        array.with_rows(bytes, picks.len())
    }

    fn pick(self, items: Input<'_, u8, S>, item_bytes: usize, picks: Picks<'_, S>) -> Result<RefResourceView<u8, S>> {
        Target::collect_all(|target| {
            let out = target.claim(self.0, picks.len(), item_bytes)?;
            match picks {
                Picks::Rows(indices) => self.0.gather_rows(FixedRows::packed(items, item_bytes), indices, out),
                Picks::Spans(spans, _) => self.0.gather_spans(items, item_bytes, spans, out),
            }
        })
    }
}

impl<S: Space> Picks<'_, S> {
    fn len(&self) -> usize {
        match self {
            Self::Rows(indices) => indices.len(),
            Self::Spans(_, items) => *items,
        }
    }
}

/// Which of a column's values are present, if any may be missing.
pub(super) fn presence_in<'a, S: Space>(column: &'a Column<S>, conversion: &Conversion) -> Option<Presence<'a, S>> {
    let flags = Input::from(column.validity(column.depth())?).bytes();
    Some(Presence { flags, run: column.item_shape().iter().product::<usize>() * conversion.parts })
}

/// A column's structure over its converted values. It keeps its logical type only where that still holds.
pub(super) fn with_converted<S: Space>(column: &Column<S>, values: Array<S>, conversion: &Conversion) -> Column<S> {
    let logical_type = column.logical_type();
    let holds =
        !conversion.is_scaled && logical_type.check_fits(values.dtype(), column.item_shape(), column.depth()).is_ok();
    let validity = (0..=column.depth()).map(|level| column.validity(level).cloned()).collect();
    let logical_type = if holds { logical_type.clone() } else { LogicalType::Plain };
    Column::from_parts(values, column.offsets().to_vec(), validity, logical_type)
}
