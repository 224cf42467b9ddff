//! Where a dataset's files lie, and how their bytes are best reached.
//!
//! Callers state an intent, and the store chooses: they never name the page cache, direct I/O or a mapping.

mod local;
mod mapping;
mod mode;
mod object;

pub(crate) use local::LocalStore;
pub(crate) use mapping::{Look, Mapping};
pub use mode::IoMode;
pub(crate) use object::{Object, Reuse, Route, Store};
