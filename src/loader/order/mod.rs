//! Which row comes when, as pure functions. docs/row-order.md specifies every value here, and none may ever change.
//!
//! An epoch is the *positions* `0..rows`. Each position has one *place*, and each place one row. In order and fully
//! shuffled, a place is its position. Window-shuffled, places run lane by lane, so sorting by lane is sorting by place.

mod chunks;
mod epoch;
mod grouped;
mod kinds;
mod lanes;
mod mixed;
mod piece;
mod recent;
mod steps;

pub(super) use chunks::{ChunkCutter, Chunks};
pub(super) use epoch::{Order, Scheme};
pub(super) use grouped::{Grouping, stretch_rows};
pub use kinds::{LastBatch, Shuffle};
pub(super) use mixed::{Mixing, Strand};
pub(super) use piece::Piece;
pub(super) use steps::{Share, Steps};
