//! One `.resv` file, as docs/format.md specifies it.

mod blocks;
mod body;
pub(crate) mod encoding;
mod index;
mod index_writer;
mod layout;
mod open;
mod options;
mod output;
mod page_cutter;
mod rows;
mod verify;
mod write;

pub(crate) use blocks::IO_THREADS;
pub(crate) use index::{Page, StoredArray};
pub(crate) use layout::Segment;
pub(crate) use open::{Access, DataFile, ReadContext};
#[cfg(feature = "formats")]
pub(crate) use page_cutter::USUAL_PAGE_BYTES;
pub(crate) use rows::{ColumnSegments, StoredColumn};
pub(crate) use write::{FileSummary, FileWriter};

pub(crate) mod public {
    pub use super::body::ArraySink;
    pub use super::index::ArrayInfo;
    pub use super::layout::ContentId;
    pub use super::options::{IoMode, OpenOptions, WriteOptions};
}
