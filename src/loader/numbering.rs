//! Between the rows of a loader's table and the numbers that its caller knows them by.

use std::sync::OnceLock;

use crate::parallel::get_or_make;
use crate::table::Renumbering;

#[derive(Debug, Default)]
pub(super) struct Numbering {
    /// From the table's rows to the dataset's, if a shuffle has put those in stored order.
    pub(super) given: Renumbering,
    inverse: OnceLock<Renumbering>,
    /// The first row of each source of a mixture but the first.
    pub(super) source_starts: Vec<u64>,
}

impl Numbering {
    pub(super) fn source_of(&self, row: u64) -> usize {
        self.source_starts.partition_point(|&start| start <= row)
    }

    /// A row's number in its dataset or, in a mixture, in its source.
    #[inline]
    pub(super) fn number_of(&self, row: u64) -> u64 {
        self.given.of(row) - self.source_starts[..self.source_of(row)].last().unwrap_or(&0)
    }

    /// The table's row for a row of the dataset.
    pub(super) fn row_for(&self, number: u64) -> u64 {
        get_or_make(&self.inverse, || self.given.inverse()).of(number)
    }
}
