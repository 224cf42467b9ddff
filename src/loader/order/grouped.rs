//! Grouping by length: stretches of another order are sorted, cut into batches, and those shuffled.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use super::epoch::{Layer, LayeredOrder, Order, Scheme};
use super::piece::Piece;
use super::recent::{KEPT, Recent};
use super::steps::Share;
use crate::permutation::{Permutation, derive_key};

/// The longest batch of a stretch has most of the padding, so a stretch has many, within a bound on its rows.
const BATCHES_PER_STRETCH: u64 = 512;
const ROWS_PER_STRETCH: u64 = 1 << 18;
const GROUPING_LABEL: u64 = u64::MAX;

#[derive(Debug)]
pub(in crate::loader) struct Grouping {
    pub(in crate::loader) inner: Scheme,
    /// Of each row.
    pub(in crate::loader) lengths: Arc<Vec<u32>>,
    pub(in crate::loader) batch_rows: u64,
}

#[derive(Debug)]
struct GroupedOrder {
    grouping: Arc<Grouping>,
    inner: Order,
    rows: u64,
    key: u64,
    stretch_rows: u64,
    /// The place at each position of a stretch.
    stretches: Recent<Vec<u64>>,
}

impl Grouping {
    /// The most memory that grouping so many rows takes, while one epoch gives way to the next.
    pub(in crate::loader) fn bytes(rows: u64, batch_rows: u64) -> u64 {
        let per_position = 2 * KEPT * size_of::<u64>() + size_of::<(u32, u64)>();
        rows * size_of::<u32>() as u64 + stretch_rows(batch_rows).min(rows) * per_position as u64
    }
}

pub(in crate::loader) fn stretch_rows(batch_rows: u64) -> u64 {
    batch_rows * (ROWS_PER_STRETCH / batch_rows).clamp(1, BATCHES_PER_STRETCH)
}

impl Layer for Grouping {
    fn order(self: Arc<Self>, rows: u64, seed: u64, epoch: u64) -> Box<dyn LayeredOrder> {
        Box::new(GroupedOrder {
            inner: self.inner.order(rows, seed, epoch),
            rows,
            key: derive_key(derive_key(seed, epoch), GROUPING_LABEL),
            stretch_rows: stretch_rows(self.batch_rows),
            stretches: Recent::default(),
            grouping: self,
        })
    }
}

impl GroupedOrder {
    fn arrange(&self, stretch: u64) -> Vec<u64> {
        let start = stretch * self.stretch_rows;
        let len = self.stretch_rows.min(self.rows - start);
        let mut sorted = Vec::with_capacity(len as usize);
        self.inner.for_each_run(&Share { positions: start..start + len, part: 0..len }, |mut run| {
            while !run.is_empty() {
                let piece = self.inner.piece_at(run.start);
                let end = run.end.min(piece.places.end);
                let length_at = |place| self.grouping.lengths[piece.row_at(place) as usize];
                sorted.extend((run.start..end).map(|place| (Reverse(length_at(place)), place)));
                run.start = end;
            }
        });
        sorted.sort_unstable();
        let batch_rows = self.grouping.batch_rows as usize;
        let whole = sorted.len() / batch_rows;
        let shuffle = Permutation::new(whole as u64, derive_key(self.key, stretch));
        let batches =
            (0..whole as u64).flat_map(|turn| &sorted[shuffle.at(turn) as usize * batch_rows..][..batch_rows]);
        batches.chain(&sorted[whole * batch_rows..]).map(|&(_, place)| place).collect()
    }
}

impl LayeredOrder for GroupedOrder {
    fn for_each_run(&self, share: &Share, visit: &mut dyn FnMut(Range<u64>)) {
        let mut places = Vec::new();
        let mut position = share.positions.start;
        while position < share.positions.end {
            let stretch = position / self.stretch_rows;
            let arranged = self.stretches.get(stretch, || self.arrange(stretch));
            let rest = &arranged[(position % self.stretch_rows) as usize..];
            let taken = rest.len().min((share.positions.end - position) as usize);
            places.extend_from_slice(&rest[..taken]);
            position += taken as u64;
        }
        places.sort_unstable();
        places[share.part.start as usize..share.part.end as usize].iter().for_each(|&place| visit(place..place + 1));
    }

    fn piece_at(&self, place: u64) -> Piece {
        let piece = self.inner.piece_at(place);
        Piece { last_position: (piece.last_position + 1).next_multiple_of(self.stretch_rows) - 1, ..piece }
    }
}
