//! A dataset that is a directory of immutable files and numbered manifests, as docs/datasets.md specifies it.

mod commit;
mod history;
mod layout;
mod manifest;
mod merge;
mod new_part;
mod open_files;
mod part;
mod retype;
mod snapshot;
mod unlisted;

pub use commit::{CommitOptions, commit};
pub use part::Part;
pub use unlisted::{uncommitted_parts, uncommitted_parts_with};

pub(crate) use layout::audience_of;
pub(super) use layout::{Directory, PartName};
pub(super) use merge::{arranged_like, has_same_type};
pub(super) use new_part::NewPart;
pub(super) use snapshot::Snapshot;
