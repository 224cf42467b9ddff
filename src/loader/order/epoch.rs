//! The order of each epoch.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use super::chunks::Chunks;
use super::lanes::WindowOrder;
use super::piece::Piece;
use super::steps::Share;
use crate::permutation::{Permutation, derive_key};

const FULL_ORDER_LABEL: u64 = 0;

/// What the orders of all epochs have in common.
#[derive(Clone, Debug)]
pub(in crate::loader) enum Scheme {
    InOrder(Chunks),
    Full,
    Window { chunks: Chunks, lanes: u32 },
    Layered(Arc<dyn Layer>),
}

/// A scheme that is made of others.
pub(in crate::loader) trait Layer: Debug + Send + Sync {
    fn order(self: Arc<Self>, rows: u64, seed: u64, epoch: u64) -> Box<dyn LayeredOrder>;
}

/// As the methods of [`Order`].
pub(in crate::loader) trait LayeredOrder: Debug + Send + Sync {
    fn for_each_run(&self, share: &Share, visit: &mut dyn FnMut(Range<u64>));

    fn piece_at(&self, place: u64) -> Piece;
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
            Self::Layered(layer) => Order::Layered(Arc::clone(layer).order(rows, seed, epoch)),
        }
    }
}

/// The order of one epoch.
#[derive(Debug)]
pub(in crate::loader) enum Order {
    Stored(Chunks),
    Full(Piece),
    Window(WindowOrder),
    Layered(Box<dyn LayeredOrder>),
}

impl Order {
    /// Visits the places of a share in the order of the batch, which is rising order. No run is empty.
    #[inline]
    pub(in crate::loader) fn for_each_run(&self, share: &Share, mut visit: impl FnMut(Range<u64>)) {
        match self {
            _ if share.part.is_empty() => {}
            Self::Window(window) => window.for_each_run(share, visit),
            Self::Layered(order) => order.for_each_run(share, &mut visit),
            _ => visit(share.positions.start + share.part.start..share.positions.start + share.part.end),
        }
    }

    pub(in crate::loader) fn piece_at(&self, place: u64) -> Piece {
        match self {
            Self::Stored(chunks) => Piece::in_order(chunks.rows_of(chunks.containing(place))),
            Self::Full(all) => all.clone(),
            Self::Window(window) => window.piece_at(place),
            Self::Layered(order) => order.piece_at(place),
        }
    }
}
