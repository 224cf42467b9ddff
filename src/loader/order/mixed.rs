//! The order of a mixture: its sources take turns by weight, and each runs through epochs of its own.

use std::ops::Range;
use std::sync::Arc;

use super::epoch::{Layer, LayeredOrder, Order, Scheme};
use super::piece::Piece;
use super::recent::Recent;
use super::steps::Share;
use crate::interleave::Interleave;
use crate::permutation::derive_key;

#[derive(Debug)]
pub(in crate::loader) struct Mixing {
    pub(in crate::loader) turns: Interleave,
    pub(in crate::loader) strands: Vec<Strand>,
}

/// One source.
#[derive(Debug)]
pub(in crate::loader) struct Strand {
    /// Among those of all the sources.
    pub(in crate::loader) rows: Range<u64>,
    pub(in crate::loader) scheme: Scheme,
    /// Makes its seed from the mixture's.
    pub(in crate::loader) label: u64,
    /// The rows that it has given, less the turns that it has had.
    pub(in crate::loader) offset: i128,
}

impl Strand {
    fn len(&self) -> i128 {
        (self.rows.end - self.rows.start).into()
    }
}

/// One epoch. Its places are those of every epoch of a source that it touches, source by source.
#[derive(Debug)]
struct MixedOrder {
    mixing: Arc<Mixing>,
    seed: u64,
    /// Counted over all epochs.
    turns: Range<u128>,
    strands: Vec<StrandEpochs>,
}

#[derive(Debug)]
struct StrandEpochs {
    first_place: u64,
    first_epoch: i128,
    orders: Recent<Order>,
}

impl Layer for Mixing {
    fn order(self: Arc<Self>, rows: u64, seed: u64, epoch: u64) -> Box<dyn LayeredOrder> {
        let start = u128::from(epoch) * u128::from(rows);
        let turns = start..start + u128::from(rows);
        let mut places = 0;
        let epochs_of = |(number, strand): (usize, &Strand)| {
            let [from, to] = [turns.start, turns.end].map(|turns| self.given(number, turns));
            let first_place = places;
            let first_epoch = from.div_euclid(strand.len().max(1));
            if from < to {
                places += (((to - 1).div_euclid(strand.len()) - first_epoch + 1) * strand.len()) as u64;
            }
            StrandEpochs { first_place, first_epoch, orders: Recent::default() }
        };
        let strands = self.strands.iter().enumerate().map(epochs_of).collect();
        Box::new(MixedOrder { mixing: self, seed, turns, strands })
    }
}

impl Mixing {
    /// The rows that a source has given after so many turns of all.
    fn given(&self, number: usize, turns: u128) -> i128 {
        self.strands[number].offset + self.turns.count(number, turns) as i128
    }
}

impl MixedOrder {
    /// The order of one epoch of a source, and its first place here.
    fn order_of(&self, number: usize, epoch: i128) -> (Arc<Order>, u64) {
        let strand = &self.mixing.strands[number];
        let StrandEpochs { first_place, first_epoch, orders } = &self.strands[number];
        let make = || strand.scheme.order(strand.len() as u64, derive_key(self.seed, strand.label), epoch as u64);
        (orders.get(epoch as u64, make), first_place + ((epoch - first_epoch) * strand.len()) as u64)
    }

    /// The position at which a source gives this row of all that it gives, or the last if that comes later.
    fn position_of(&self, number: usize, given: i128) -> u64 {
        let mut low = self.turns.start;
        let mut high = self.turns.end - 1;
        while low < high {
            let middle = low.midpoint(high);
            if self.mixing.given(number, middle + 1) > given {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        (low - self.turns.start) as u64
    }
}

impl LayeredOrder for MixedOrder {
    fn for_each_run(&self, share: &Share, visit: &mut dyn FnMut(Range<u64>)) {
        let turn = |position: u64| self.turns.start + u128::from(position);
        // The entries of the sorted global batch that lie behind.
        let mut passed = 0;
        self.mixing.turns.for_each(turn(share.positions.start)..turn(share.positions.end), &mut |number, turns| {
            let strand = &self.mixing.strands[number];
            let mut given = strand.offset + turns.start as i128..strand.offset + turns.end as i128;
            while !given.is_empty() {
                let start = given.start.rem_euclid(strand.len());
                let count = (strand.len() - start).min(given.end - given.start) as u64;
                let part = share.part.start.saturating_sub(passed)..share.part.end.saturating_sub(passed).min(count);
                if !part.is_empty() {
                    let (order, first) = self.order_of(number, given.start.div_euclid(strand.len()));
                    let own = Share { positions: start as u64..start as u64 + count, part };
                    order.for_each_run(&own, |run| visit(first + run.start..first + run.end));
                }
                passed += count;
                given.start += i128::from(count);
            }
        });
    }

    fn piece_at(&self, place: u64) -> Piece {
        let number = self.strands.partition_point(|strand| strand.first_place <= place) - 1;
        let strand = &self.mixing.strands[number];
        let epochs = &self.strands[number];
        let epoch = epochs.first_epoch + i128::from(place - epochs.first_place) / strand.len();
        let (order, first) = self.order_of(number, epoch);
        let piece = order.piece_at(place - first);
        Piece {
            places: first + piece.places.start..first + piece.places.end,
            first_row: strand.rows.start + piece.first_row,
            last_position: self.position_of(number, epoch * strand.len() + i128::from(piece.last_position)),
            shuffle: piece.shuffle,
        }
    }
}
