//! The verified rows that a loader holds, and finding a batch's rows among them.

mod draw;
mod everything;
mod held;
mod part;

pub(super) use draw::{Draw, Picks, Window};
pub(super) use everything::Everything;
pub(super) use held::Held;
#[cfg(feature = "cuda")]
pub(super) use part::Part;
