//! Reading files without mapping them, and publishing files atomically.

mod read_at;
mod staged;

pub(crate) use read_at::{DirectFile, ReadAt, open_regular};
pub(crate) use staged::StagedFile;
