//! Rows, and where their bytes lie.
//!
//! Every reader takes the same steps, and they differ only in the rows that they ask for:
//!
//! 1. [`Table::locate`] turns ranges of rows into a [`Located`] for each column. On the way it [walks](walk) down the
//!    column's levels, which reads and checks the offsets.
//! 2. What remains are [`Extent`]s: masks and values, in memory or still in a file.
//! 3. A [`Fetch`] copies extents into the caller's buffers, and has those in files read and verified on the way.

mod batch;
pub(crate) mod derived;
mod extent;
mod fetch;
mod interface;
mod mapped;
mod pages;
mod renumbering;
mod ruler;
mod stored;
mod walk;

pub(crate) use batch::{locate_all, locate_into, read_batch};
pub(crate) use extent::{Extent, Extents, FileSet, StoredExtent, bytes_in, offset_in_file, repeated};
pub(crate) use fetch::{Access, Fetch};
pub(crate) use interface::{Cadence, Condensed, IdsFrom, PageRest, RowSize, Sizes, Table, Visit, level_bytes, runs_of};
pub(crate) use renumbering::Renumbering;
pub(crate) use stored::Stored;
pub(crate) use walk::{ColumnLayout, Located, PRESENT, Place, Span, walk};
