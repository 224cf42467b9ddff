//! One `.resv` file, as docs/format.md specifies it.

mod blocks;
mod body;
mod decoding;
pub(crate) mod encoding;
mod footprint;
mod heads;
mod index;
mod index_writer;
mod layout;
mod mapped;
mod open;
mod options;
mod output;
mod page;
mod page_cutter;
mod runs;
mod scatter;
mod segments;
mod spool;
mod verify;
mod write;

pub(crate) use blocks::{Origin, Owner, Request, Tally};
pub(crate) use heads::Stripe;
pub(crate) use index::{Page, StoredArray};
pub(crate) use layout::{MAX_PAGE_ITEMS, Segment, segments_of};
pub(crate) use mapped::MappedFile;
pub(crate) use open::{DataFile, ReadContext};
pub(crate) use page::{ColumnSegments, StoredColumn};
#[cfg(feature = "formats")]
pub(crate) use page_cutter::USUAL_PAGE_BYTES;
pub(crate) use runs::{SCRATCH_BYTES, SMALLEST_IN_PLACE};
pub(crate) use segments::{IO_THREADS, SegmentReader, THREAD_BYTES};
pub(crate) use write::{FileSummary, FileWriter};

pub(crate) mod public {
    pub use super::body::ArraySink;
    pub use super::footprint::Footprint;
    pub use super::index::ArrayInfo;
    pub use super::layout::ContentId;
    pub use super::options::{OpenOptions, WriteOptions};
    pub use crate::codec::Compression;
    pub use crate::store::{IoMode, StorageOptions};
}
