//! What a loader holds in memory, and how its budget is shared out.

mod allowance;
mod cut;
mod plan;
#[cfg(feature = "cuda")]
mod pulled;
mod shares;

pub(super) use allowance::{Allowance, Side};
pub(super) use plan::{Holding, PART_BYTES, Pace, Plan, Slots};
#[cfg(feature = "cuda")]
pub(super) use pulled::Pulled;
