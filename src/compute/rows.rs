//! Filtering and reordering whole rows of arrays, columns and batches.

use super::backend::Indices;
use super::engine::Engine;
use super::{Input, Selection};
use crate::error::err;
use crate::{Array, Batch, Column, Result, Space};

/// Data made of rows: an [`Array`], along its first dimension, a [`Column`] or a [`Batch`].
pub trait Rows<S: Space>: Sealed<S> {}

impl<S: Space> Rows<S> for Array<S> {}
impl<S: Space> Rows<S> for Column<S> {}
impl<S: Space> Rows<S> for Batch<S> {}

/// An engine and the row numbers to take with it.
pub struct Taking<'a, S: Space>(pub(super) Engine<'a, S>, pub(super) Indices<'a, S>);

pub trait Sealed<S: Space>: Sized {
    #[doc(hidden)]
    fn take_rows(&self, taking: Taking<'_, S>) -> Result<Self>;

    #[doc(hidden)]
    fn filter_rows(&self, engine: Engine<'_, S>, selection: &Selection<'_, S>) -> Result<Self>;
}

fn rows_of<S: Space>(array: &Array<S>) -> Result<usize> {
    array.shape().first().copied().ok_or_else(|| err!(InvalidArgument, "a scalar has no rows"))
}

fn filter_by_position<S: Space, R: Sealed<S>>(
    data: &R,
    rows: usize,
    engine: Engine<'_, S>,
    selection: &Selection<'_, S>,
) -> Result<R> {
    let positions = engine.positions(selection.over(rows)?)?;
    data.take_rows(Taking(engine, Indices::unsigned(Input::from(&positions))))
}

impl<S: Space> Sealed<S> for Array<S> {
    fn take_rows(&self, Taking(engine, indices): Taking<'_, S>) -> Result<Self> {
        rows_of(self)?;
        engine.take_array(self, indices)
    }

    fn filter_rows(&self, engine: Engine<'_, S>, selection: &Selection<'_, S>) -> Result<Self> {
        engine.filter_array(self, selection.over(rows_of(self)?)?)
    }
}

impl<S: Space> Sealed<S> for Column<S> {
    fn take_rows(&self, Taking(engine, indices): Taking<'_, S>) -> Result<Self> {
        engine.take_column(self, indices)
    }

    fn filter_rows(&self, engine: Engine<'_, S>, selection: &Selection<'_, S>) -> Result<Self> {
        filter_by_position(self, self.rows(), engine, selection)
    }
}

impl<S: Space> Sealed<S> for Batch<S> {
    fn take_rows(&self, Taking(engine, indices): Taking<'_, S>) -> Result<Self> {
        if self.columns().len() == 0 {
            engine.check_indices(self.rows(), indices)?;
        }
        self.map_columns(indices.len(), |column| engine.take_column(column, indices))
    }

    fn filter_rows(&self, engine: Engine<'_, S>, selection: &Selection<'_, S>) -> Result<Self> {
        filter_by_position(self, self.rows(), engine, selection)
    }
}
