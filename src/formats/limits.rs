//! What an import refuses, far above real use. docs/formats.md states the same figures.

/// In a table that is read from text, and in a NumPy record.
pub(super) const MAX_COLUMNS: usize = 250_000;

/// One record of a text file.
pub(super) const MAX_LINE_BYTES: usize = 128 << 20;

/// One row of an array, or one file that is a row, which has to fit in memory.
pub(super) const MAX_ROW_BYTES: usize = 2 << 30;

/// Rows that take no bytes, so that the file's size does not bound them.
pub(super) const MAX_EMPTY_ROWS: usize = 1 << 32;

/// Each is a column.
pub(super) const MAX_TAR_EXTENSIONS: usize = 4096;

/// What comes before one member of a tar archive, its long name included.
pub(super) const MAX_TAR_HEADER_BYTES: usize = 16 << 20;

pub(super) const MAX_NPY_HEADER_BYTES: usize = 16 << 20;

/// The safetensors library's own limit.
pub(super) const MAX_SAFETENSORS_HEADER_BYTES: usize = 100_000_000;

/// Lists and objects within each other, in JSON and in a NumPy header.
pub(super) const MAX_NESTING: usize = 32;

/// The most that `zstd --long` writes. The window's memory is touched only as the text fills it.
#[cfg(feature = "compressed-text")]
pub(super) const MAX_ZSTD_WINDOW_LOG: u32 = 31;

/// Four times what `xz -9` needs, and the decoder's own state.
#[cfg(feature = "compressed-text")]
pub(super) const MAX_XZ_DICTIONARY_KIB: u32 = 257 << 10;

/// Missing values that one chunk of text implies without spelling them out.
pub(super) const MAX_PADDING: usize = 1 << 24;
