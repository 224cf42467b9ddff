//! A loader's place in its data, and the bytes that store it.

mod mixed;
mod saved;

pub(super) use mixed::{Mixed, MixedSource};
pub use saved::State;
pub(super) use saved::{Groups, MAX_CHUNK_BYTES, MAX_LANES, WindowShape};
