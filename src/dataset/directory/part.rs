//! Writing one of a directory's files, and the receipt for it.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::commit::{Commit, CommitOptions};
use super::layout::{Directory, PartName};
use crate::dataset::{ContentId, Schema};
use crate::disk::StagedFile;
use crate::error::{InFile, err};
use crate::file::FileSummary;
use crate::{Error, Progress, Result};

const RECEIPT_PREFIX: &str = "resv-part-1";

/// The receipt for a file that is written but not yet part of its dataset; see [`commit`](super::commit()).
///
/// To send it to another process, use `to_string` and `parse`: the text is ASCII, and under 100 bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Part {
    pub(super) name: PartName,
    pub(super) id: ContentId,
    rows: u64,
}

impl Part {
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

/// Where a file that is being written will go.
#[derive(Debug)]
pub(crate) struct NewPart {
    directory: Directory,
    name: PartName,
}

impl NewPart {
    pub(crate) fn start(path: &Path) -> Result<(Self, StagedFile)> {
        let (directory, name) = (Directory::create(path)?, PartName::random());
        let file = StagedFile::create(&directory.part(name))?.shown_as(path);
        Ok((Self { directory, name }, file))
    }

    /// The dataset's columns, if it has any yet.
    pub(crate) fn dataset_schema(&self) -> Result<Option<Schema>> {
        let schema = self.directory.with_current(|manifest| Ok(manifest.schema))?;
        Ok(schema.filter(|schema| !schema.fields().is_empty()))
    }

    /// Gives the file its name, durably.
    pub(crate) fn store(&self, mut file: StagedFile, summary: &FileSummary) -> Result<Part> {
        if !file.claim_name()? {
            return Err(err!(Changed, "another writer has taken this name").in_file(self.directory.part(self.name)));
        }
        crate::sys::sync_directory(file.directory()).inspect_err(|_| self.discard()).in_file(file.target())?;
        Ok(Part { name: self.name, id: summary.id, rows: summary.rows })
    }

    /// Stores the file and commits it. If it is certain that it did not land, the file is removed.
    pub(crate) fn append(&self, file: StagedFile, summary: &FileSummary, progress: &Progress) -> Result<ContentId> {
        // The file gets its name within the turn, where no vacuum takes it for an orphan.
        let _turn = self.directory.wait_for_turn(progress)?;
        let part = self.store(file, summary)?;
        let options = CommitOptions::new().progress(progress);
        let mut commit = Commit::of_unseen_parts(&self.directory, &options);
        commit.run(&[part]).inspect_err(|_| {
            if !commit.may_have_landed() {
                self.discard();
            }
        })
    }

    fn discard(&self) {
        let _ = std::fs::remove_file(self.directory.part(self.name));
    }
}
