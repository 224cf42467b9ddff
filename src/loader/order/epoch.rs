//! The order of each epoch.

use std::ops::Range;

use super::chunks::Chunks;
use super::lanes::WindowOrder;
use super::permutation::{Permutation, derive_key};
use super::piece::Piece;
use super::steps::Share;

const FULL_ORDER_LABEL: u64 = 0;

/// What the orders of all epochs have in common.
#[derive(Clone, Debug)]
pub(in crate::loader) enum Scheme {
    InOrder(Chunks),
    Full,
    Window { chunks: Chunks, lanes: u32 },
}

impl Scheme {
    /// `rows` is not zero.
    pub(in crate::loader) fn order(&self, rows: u64, seed: u64, epoch: u64) -> Order {
        let key = derive_key(seed, epoch);
        match self {
            Self::InOrder(chunks) => Order::Stored(chunks.clone()),
            Self::Full => {
                let shuffle = Some(Permutation::new(rows, derive_key(key, FULL_ORDER_LABEL)));
                Order::Full(Piece { shuffle, ..Piece::in_order(0..rows) })
            }
            Self::Window { chunks, lanes } => Order::Window(WindowOrder::new(rows, chunks.clone(), *lanes, key)),
        }
    }
}

/// The order of one epoch.
#[derive(Debug)]
pub(in crate::loader) enum Order {
    Stored(Chunks),
    Full(Piece),
    Window(WindowOrder),
}

impl Order {
    /// Visits the places of a share in the order of the batch, which is rising order. No run is empty.
    #[inline]
    pub(in crate::loader) fn for_each_run(&self, share: &Share, mut visit: impl FnMut(Range<u64>)) {
        match self {
            _ if share.part.is_empty() => {}
            Self::Window(window) => window.for_each_run(share, visit),
            _ => visit(share.positions.start + share.part.start..share.positions.start + share.part.end),
        }
    }

    pub(in crate::loader) fn piece_at(&self, place: u64) -> Piece {
        match self {
            Self::Stored(chunks) => Piece::in_order(chunks.rows_of(chunks.containing(place))),
            Self::Full(all) => all.clone(),
            Self::Window(window) => window.piece_at(place),
        }
    }
}
