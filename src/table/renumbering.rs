//! Other numbers for some of a table's rows.

use std::sync::Arc;

/// A permutation that is listed only where it moves rows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Renumbering {
    /// In rising order: the first row of a block, and the new number of each of its rows, counted from that.
    pub(super) blocks: Vec<(u64, Arc<[u64]>)>,
}

impl Renumbering {
    pub(crate) fn is_identity(&self) -> bool {
        self.blocks.is_empty()
    }

    #[inline]
    pub(crate) fn of(&self, row: u64) -> u64 {
        let Some((start, numbers)) = self.blocks[..self.blocks.partition_point(|(start, _)| *start <= row)].last()
        else {
            return row;
        };
        numbers.get((row - start) as usize).map_or(row, |number| start + number)
    }

    pub(crate) fn inverse(&self) -> Self {
        let invert = |(start, numbers): &(u64, Arc<[u64]>)| {
            let mut inverse = vec![0; numbers.len()];
            numbers.iter().zip(0..).for_each(|(&number, row)| inverse[number as usize] = row);
            (*start, inverse.into())
        };
        Self { blocks: self.blocks.iter().map(invert).collect() }
    }
}
