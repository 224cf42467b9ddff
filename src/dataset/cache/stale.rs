//! The reasons for a build.

use std::fmt;
use std::path::PathBuf;

/// Why a cache has to be built. It prints as a phrase, such as `the key changed`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stale {
    /// There is no file.
    Missing,
    /// The file is cut short, or its header or index is damaged.
    Incomplete,
    /// The cache's record of its sources cannot be compared, as when another release wrote it.
    Unrecorded,
    /// The key differs.
    KeyChanged,
    /// There are more or fewer sources.
    SourceListChanged,
    /// This source holds other files or bytes than the one that had its place in the list.
    SourceChanged(PathBuf),
    /// [`Cache::force`](super::Cache::force) asked for it.
    Forced,
}

impl fmt::Display for Stale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str("it did not exist"),
            Self::Incomplete => f.write_str("it was incomplete or damaged"),
            Self::Unrecorded => f.write_str("it had no record of its sources to compare"),
            Self::KeyChanged => f.write_str("the key changed"),
            Self::SourceListChanged => f.write_str("the list of sources changed"),
            Self::SourceChanged(path) => write!(f, "the source {path:?} changed"),
            Self::Forced => f.write_str("a rebuild was asked for"),
        }
    }
}
