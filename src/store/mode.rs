//! The user's choice of how bytes reach memory.

use std::str::FromStr;

use crate::error::err;
use crate::{Error, Result};

/// How a dataset's bytes reach memory. The values are the same in every mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum IoMode {
    /// Gives the caller verified memory of its own. A file that changes gives its old values or an error.
    ///
    /// Passes over data that the page cache lacks use direct I/O. Small scattered rows are copied from a private
    /// mapping, on a local file system.
    #[default]
    Auto,
    /// Gives read-only views of a mapping, whose blocks are verified once. If another program then edits or cuts the
    /// file, the views that are held show the new bytes or end the process.
    Mmap,
    /// Reads through the page cache alone, and verifies every read.
    Read,
    /// As [`Read`](Self::Read), past the page cache. Opening fails where the file system cannot do that.
    Direct,
}

/// Reads `auto`, `mmap`, `read` or `direct`.
impl FromStr for IoMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "auto" => Ok(Self::Auto),
            "mmap" => Ok(Self::Mmap),
            "read" => Ok(Self::Read),
            "direct" => Ok(Self::Direct),
            _ => Err(err!(InvalidArgument, "unknown I/O mode {text:?}; choose auto, mmap, read or direct")),
        }
    }
}
