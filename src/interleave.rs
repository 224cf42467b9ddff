//! Dealing positions out by weight, in closed form. docs/row-order.md specifies it.

use std::ops::Range;

/// Gives each position to one of several takers, so that any run of positions has each taker's share to within
/// `log2(takers)` positions, rounded up.
///
/// The takers are halved again and again. Of the first `n` positions that reach some takers, their first half gets
/// `n` times its share of their weight, rounded down, and the second half the rest.
#[derive(Clone, Debug)]
pub(crate) struct Interleave {
    /// The weight before each taker, and then the total.
    before: Vec<u64>,
}

impl Interleave {
    /// The weights add up to less than 2^64.
    pub(crate) fn new(weights: impl IntoIterator<Item = u64>) -> Self {
        let mut before = vec![0];
        weights.into_iter().for_each(|weight| before.push(before[before.len() - 1] + weight));
        Self { before }
    }

    /// How many of the first `positions` go to `taker`.
    pub(crate) fn count(&self, taker: usize, mut positions: u128) -> u128 {
        let mut takers = 0..self.before.len() - 1;
        while takers.len() > 1 {
            let (middle, first) = self.halve(&takers, positions);
            if taker < middle {
                takers.end = middle;
                positions = first;
            } else {
                takers.start = middle;
                positions -= first;
            }
        }
        positions
    }

    /// Visits each taker that gets some of these positions, in order, with its counts at their start and end.
    pub(crate) fn for_each(&self, positions: Range<u128>, visit: &mut dyn FnMut(usize, Range<u128>)) {
        self.descend(0..self.before.len() - 1, positions, visit);
    }

    fn descend(&self, takers: Range<usize>, positions: Range<u128>, visit: &mut dyn FnMut(usize, Range<u128>)) {
        if positions.is_empty() {
            return;
        }
        if takers.len() == 1 {
            return visit(takers.start, positions);
        }
        let (middle, start) = self.halve(&takers, positions.start);
        let (_, end) = self.halve(&takers, positions.end);
        self.descend(takers.start..middle, start..end, visit);
        self.descend(middle..takers.end, positions.start - start..positions.end - end, visit);
    }

    /// Where the second half of some takers starts, and how many of their positions the first half gets.
    fn halve(&self, takers: &Range<usize>, positions: u128) -> (usize, u128) {
        let middle = takers.start + takers.len() / 2;
        let first = u128::from(self.before[middle] - self.before[takers.start]);
        let all = u128::from(self.before[takers.end] - self.before[takers.start]).max(1);
        (middle, positions / all * first + positions % all * first / all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_run_has_each_share() {
        let weights = [7, 0, 1, 300, 41, 0, 2];
        let interleave = Interleave::new(weights);
        for start in (0..400).chain([1 << 100]) {
            let mut counts = [0; 7];
            interleave.for_each(start..start + 50, &mut |taker, range| {
                assert_eq!(range, interleave.count(taker, start)..interleave.count(taker, start + 50));
                counts[taker] = range.end - range.start;
            });
            assert_eq!((counts.iter().sum::<u128>(), counts[1], counts[5]), (50, 0, 0));
            assert!((0..7).all(|taker| (counts[taker] as f64 - 50.0 * weights[taker] as f64 / 351.0).abs() < 3.0));
        }
    }
}
