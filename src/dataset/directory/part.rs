//! The receipt for one of a directory's files.

use std::fmt;
use std::str::FromStr;

use super::layout::PartName;
use crate::dataset::ContentId;
use crate::error::err;
use crate::{Error, Result};

const RECEIPT_PREFIX: &str = "resv-part-1";

/// The receipt for a file that is written but not yet part of its dataset; see [`commit`](super::commit()).
///
/// To send it to another process, use `to_string` and `parse`: the text is ASCII, and under 100 bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Part {
    pub(super) name: PartName,
    pub(super) id: ContentId,
    pub(super) rows: u64,
}

impl Part {
    /// For a finished file among a directory's parts.
    pub(crate) fn new(name: PartName, id: ContentId, rows: u64) -> Self {
        Self { name, id, rows }
    }

    /// The rows in the file.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The fingerprint of the file's contents.
    pub fn id(&self) -> ContentId {
        self.id
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{RECEIPT_PREFIX}:{}:{}:{}", self.name, self.id, self.rows)
    }
}

impl FromStr for Part {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let [RECEIPT_PREFIX, name, id, rows] = text.splitn(4, ':').collect::<Vec<_>>()[..] else { return None };
            Some(Self { name: PartName::parse(name)?, id: ContentId(PartName::parse(id)?.0), rows: rows.parse().ok()? })
        };
        parse().ok_or_else(|| err!(Malformed, "{:?} is not a part's receipt", &text[..text.floor_char_boundary(100)]))
    }
}
