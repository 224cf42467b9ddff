//! Where a dataset's files lie, and how their bytes are best reached.
//!
//! Callers state an intent, and the store chooses: they never name the page cache, direct I/O, a mapping or a request.

mod choice;
mod draft;
mod interface;
mod local;
mod local_file;
mod mapping;
mod mode;
mod object;
mod options;
#[cfg(feature = "object-store")]
mod remote;

pub(crate) use choice::{fixed_path, store_at};
pub(crate) use draft::NewFile;
pub(crate) use interface::{Expected, Purpose, REQUESTS_AT_ONCE, Status, Store};
pub(crate) use mapping::{Look, Mapping};
pub use mode::IoMode;
pub(crate) use object::{Fetched, MOST_READS_OF_DAMAGE, Object, Reuse, Route, healed};
pub use options::StorageOptions;
