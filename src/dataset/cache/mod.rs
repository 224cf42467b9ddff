//! A dataset that is built once from its sources, and again when they change.

mod build;
mod hashes;
mod note;
mod stale;
mod survey;
mod tap;

pub use build::{Cache, open_or_build};
pub use stale::Stale;

#[cfg(feature = "formats")]
pub(crate) use {hashes::Hashing, tap::HashSlot};

pub(super) use build::lock_path;
pub(super) use hashes::memo_path;
