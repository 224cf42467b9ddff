//! The unit in which an order is read.

use std::array::from_fn;
use std::ops::Range;

use crate::permutation::Permutation;

/// Consecutive places that hold consecutive rows, in some order: what is read and held as one.
#[derive(Clone, Debug)]
pub(in crate::loader) struct Piece {
    pub(in crate::loader) places: Range<u64>,
    pub(super) first_row: u64,
    pub(super) shuffle: Option<Permutation>,
    /// No rank needs the piece once the epoch has passed this position.
    pub(in crate::loader) last_position: u64,
}

impl Piece {
    pub(in crate::loader) fn in_order(rows: Range<u64>) -> Self {
        Self { first_row: rows.start, shuffle: None, last_position: rows.end - 1, places: rows }
    }

    pub(in crate::loader) fn rows(&self) -> Range<u64> {
        self.first_row..self.first_row + self.places.end - self.places.start
    }

    #[inline]
    pub(in crate::loader) fn row_at(&self, place: u64) -> u64 {
        let index = place - self.places.start;
        self.first_row + self.shuffle.as_ref().map_or(index, |shuffle| shuffle.at(index))
    }

    pub(in crate::loader) const ROWS_AT_ONCE: usize = 4;

    /// The rows at up to [`ROWS_AT_ONCE`](Self::ROWS_AT_ONCE) places, each with its piece, and then zeros.
    #[inline(always)]
    pub(in crate::loader) fn rows_at(picks: &[(&impl AsRef<Self>, u64)]) -> [u64; Self::ROWS_AT_ONCE] {
        if let Some(picks) = picks.first_chunk::<{ Self::ROWS_AT_ONCE }>() {
            let pieces = picks.map(|(piece, _)| piece.as_ref());
            if let [Some(a), Some(b), Some(c), Some(d)] = pieces.map(|piece| piece.shuffle.as_ref()) {
                let shuffled = Permutation::at_each([a, b, c, d], from_fn(|n| picks[n].1 - pieces[n].places.start));
                return from_fn(|n| pieces[n].first_row + shuffled[n]);
            }
        }
        from_fn(|n| picks.get(n).map_or(0, |(piece, place)| piece.as_ref().row_at(*place)))
    }
}
