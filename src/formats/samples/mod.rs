//! The formats whose values are whole files: those of a folder, or the members of tar archives.

pub(super) mod files;
mod strings;
#[cfg(feature = "webdataset")]
mod tar;
#[cfg(feature = "webdataset")]
pub(super) mod webdataset;

/// A batch ends with the row that takes it past this size.
const BATCH_BYTES: usize = 1 << 20;

const BATCH_ROWS: usize = 1024;
