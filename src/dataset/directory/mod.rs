//! A dataset that is a directory of immutable files and numbered manifests, as docs/datasets.md specifies it.

mod commit;
mod layout;
mod manifest;
mod merge;
mod open_files;
mod part;
mod retype;
mod snapshot;

pub use commit::{CommitOptions, commit};
pub use part::Part;

pub(super) use layout::Directory;
pub(super) use merge::{arranged_like, has_same_type};
pub(super) use part::NewPart;
pub(super) use snapshot::Snapshot;
