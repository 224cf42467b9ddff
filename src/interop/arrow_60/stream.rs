//! A table that comes as many record batches.

use std::collections::VecDeque;

use arrow_array::RecordBatch;
use arrow_schema::Schema;

use super::form::Form;
use super::from_arrow::FromArrow;
use super::notes::{RangeIndex, TableNotes};
use crate::{Batch, Result};

/// Converts the record batches of one table.
///
/// Unlike converting each by itself, it reads a dictionary that they share only once, and it can number their rows
/// by pandas' named `RangeIndex`. For that it holds as many rows as the index has, to see that it is this table's.
#[derive(Debug)]
pub struct Batches<I> {
    source: I,
    conversion: FromArrow,
    /// Until it is known whether it fits the table.
    unchecked_index: Option<RangeIndex>,
    index: Option<RangeIndex>,
    held: VecDeque<Result<RecordBatch>>,
    rows: u64,
}

impl<I: Iterator<Item = Result<RecordBatch>>> Batches<I> {
    /// The batches must have this schema.
    pub fn new(schema: &Schema, batches: I) -> Self {
        let notes = TableNotes::of(schema);
        let unchecked_index = notes.range_index().cloned();
        let conversion = FromArrow::new(notes.into());
        Self { source: batches, conversion, unchecked_index, index: None, held: VecDeque::new(), rows: 0 }
    }

    fn check_index(&mut self, index: RangeIndex) {
        let mut rows = 0;
        while rows <= index.rows {
            let Some(batch) = self.source.next() else { break };
            rows = batch.as_ref().map_or(u64::MAX, |batch| rows + batch.num_rows() as u64);
            self.held.push_back(batch);
        }
        self.index = (rows == index.rows).then_some(index);
    }

    fn convert(&mut self, batch: &RecordBatch) -> Result<Batch> {
        let notes = self.conversion.notes().clone();
        let fields = batch.schema_ref().fields();
        let left_out: Vec<&String> =
            fields.iter().filter(|field| notes.is_row_number(field)).map(|field| field.name()).collect();
        let wanted = |name: &str| left_out.iter().all(|other| *other != name).then_some(Form::Natural);
        let converted = self.conversion.batch(batch, &wanted)?;
        let rows = self.rows..self.rows + batch.num_rows() as u64;
        self.rows = rows.end;
        match &self.index {
            Some(index) => index.beside(converted, rows),
            None => Ok(converted),
        }
    }
}

impl<I: Iterator<Item = Result<RecordBatch>>> Iterator for Batches<I> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        if let Some(index) = self.unchecked_index.take() {
            self.check_index(index);
        }
        let batch = self.held.pop_front().or_else(|| self.source.next())?;
        Some(batch.and_then(|batch| self.convert(&batch)))
    }
}
