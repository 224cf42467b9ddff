//! Which row comes when, as pure functions. docs/row-order.md specifies every value here, and none may ever change.
//!
//! An epoch is the *positions* `0..rows`. Each position has one *place*, and each place one row. In order and fully
//! shuffled, a place is its position. Window-shuffled, places run lane by lane, so sorting by lane is sorting by place.

mod chunks;
mod permutation;
mod steps;
mod window;

pub(super) use chunks::{ChunkCutter, Chunks};
pub(super) use steps::{Share, Steps};

use std::array::from_fn;
use std::ops::Range;

use permutation::{Permutation, derive_key};
use window::Window;

const FULL_ORDER_LABEL: u64 = 0;

/// What the orders of all epochs have in common.
#[derive(Clone, Debug)]
pub(super) enum Scheme {
    InOrder(Chunks),
    /// With `row_by_row`, each row is a piece of its own, for data that is neither mapped nor held whole.
    Full {
        row_by_row: bool,
    },
    Window {
        chunks: Chunks,
        lanes: u32,
    },
}

impl Scheme {
    /// `rows` is not zero.
    pub(super) fn order(&self, rows: u64, seed: u64, epoch: u64) -> Order {
        let key = derive_key(seed, epoch);
        match self {
            Self::InOrder(chunks) => Order::Stored(chunks.clone()),
            &Self::Full { row_by_row } => {
                let shuffle = Some(Permutation::new(rows, derive_key(key, FULL_ORDER_LABEL)));
                Order::Full { all: Piece { shuffle, ..Piece::in_order(0..rows) }, row_by_row }
            }
            Self::Window { chunks, lanes } => Order::Window(Window::new(rows, chunks.clone(), *lanes, key)),
        }
    }
}

/// The order of one epoch.
#[derive(Debug)]
pub(super) enum Order {
    Stored(Chunks),
    Full { all: Piece, row_by_row: bool },
    Window(Window),
}

impl Order {
    /// Visits the places of a share in the order of the batch, which is rising order. No run is empty.
    #[inline]
    pub(super) fn for_each_run(&self, share: &Share, mut visit: impl FnMut(Range<u64>)) {
        match self {
            _ if share.part.is_empty() => {}
            Self::Window(window) => window.for_each_run(share, visit),
            _ => visit(share.positions.start + share.part.start..share.positions.start + share.part.end),
        }
    }

    pub(super) fn piece_at(&self, place: u64) -> Piece {
        match self {
            Self::Stored(chunks) => Piece::in_order(chunks.rows_of(chunks.containing(place))),
            Self::Full { all, row_by_row: false } => all.clone(),
            Self::Full { all, .. } => Piece { first_row: all.row_at(place), ..Piece::in_order(place..place + 1) },
            Self::Window(window) => window.piece_at(place),
        }
    }
}

/// Consecutive places that hold consecutive rows, in some order: what is read and held as one.
#[derive(Clone, Debug)]
pub(super) struct Piece {
    pub(super) places: Range<u64>,
    first_row: u64,
    shuffle: Option<Permutation>,
    /// No rank needs the piece once the epoch has passed this position.
    pub(super) last_position: u64,
}

impl Piece {
    pub(super) fn in_order(rows: Range<u64>) -> Self {
        Self { first_row: rows.start, shuffle: None, last_position: rows.end - 1, places: rows }
    }

    pub(super) fn rows(&self) -> Range<u64> {
        self.first_row..self.first_row + self.places.end - self.places.start
    }

    #[inline]
    pub(super) fn row_at(&self, place: u64) -> u64 {
        let index = place - self.places.start;
        self.first_row + self.shuffle.as_ref().map_or(index, |shuffle| shuffle.at(index))
    }

    pub(super) const ROWS_AT_ONCE: usize = 4;

    /// The rows at up to [`ROWS_AT_ONCE`](Self::ROWS_AT_ONCE) places, each with its piece, and then zeros.
    #[inline(always)]
    pub(super) fn rows_at(picks: &[(&impl AsRef<Self>, u64)]) -> [u64; Self::ROWS_AT_ONCE] {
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
