//! Finding which of many consecutive runs holds a row, in constant time where the runs are much alike.

use std::ops::Range;

#[derive(Debug)]
pub(super) struct Ruler {
    /// The first row of each run, then the number of rows. Runs may be empty.
    starts: Vec<u64>,
    /// Entry `n` is the run of row `n << hint_shift`.
    hints: Vec<u32>,
    hint_shift: u32,
}

impl Ruler {
    pub(super) fn new(lengths: impl IntoIterator<Item = u64>) -> Self {
        let mut starts = vec![0u64];
        lengths.into_iter().for_each(|len| starts.push(starts[starts.len() - 1].saturating_add(len)));
        let rows = starts[starts.len() - 1];
        let hint_shift = (rows / starts.len() as u64).max(1).ilog2();
        let run_of = |hint: u64| starts.partition_point(|&start| start <= hint << hint_shift) as u32 - 1;
        let hints = (0..rows.div_ceil(1 << hint_shift)).map(run_of).collect();
        Self { starts, hints, hint_shift }
    }

    pub(super) fn runs(&self) -> usize {
        self.starts.len() - 1
    }

    pub(super) fn rows(&self) -> u64 {
        self.starts[self.runs()]
    }

    #[inline(always)]
    pub(super) fn rows_of(&self, run: usize) -> Range<u64> {
        self.starts[run]..self.starts[run + 1]
    }

    /// `row` is below the number of rows.
    #[inline(always)]
    pub(super) fn run_of(&self, row: u64) -> usize {
        let hint = self.hints[(row >> self.hint_shift) as usize] as usize;
        // Among runs of like size it is the hinted one or the next, chosen here without a branch.
        let run = hint + usize::from(row >= self.starts[hint + 1]);
        if row < self.starts[run + 1] { run } else { self.starts.partition_point(|&start| start <= row) - 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_found_among_uneven_and_empty_runs() {
        let ruler = Ruler::new([0, 5, 0, 0, 1, 1, 1, 300, 0, 7, 0]);
        assert_eq!((ruler.runs(), ruler.rows()), (11, 315));
        (0..315).for_each(|row| assert!(ruler.rows_of(ruler.run_of(row)).contains(&row)));
    }
}
