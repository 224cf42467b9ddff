//! Writing one of a directory's files.

use std::path::Path;

use super::commit::{Commit, CommitOptions};
use super::layout::{Directory, PartName};
use super::part::Part;
use crate::dataset::{ContentId, Schema};
use crate::disk::{StagedFile, check_exclusive_names};
use crate::error::InFile;
use crate::file::FileSummary;
use crate::{Progress, Result};

/// Where a file that is being written will go.
#[derive(Debug)]
pub(crate) struct NewPart {
    directory: Directory,
    name: PartName,
}

impl NewPart {
    pub(crate) fn start(path: &Path) -> Result<(Self, StagedFile)> {
        let directory = Directory::create(path)?;
        let name = PartName::random();
        let file = StagedFile::create_own(&directory.part(name), &directory.audience()?)?.shown_as(path);
        Ok((Self { directory, name }, file))
    }

    /// Fails, before any row is written, if the file could not be appended.
    pub(crate) fn check_can_append(&self, progress: &Progress) -> Result<()> {
        check_exclusive_names(&self.directory.manifests()).in_file(self.directory.root())?;
        self.directory.check_none_lost(progress)
    }

    /// The dataset's columns, if it has any yet.
    pub(crate) fn dataset_schema(&self) -> Result<Option<Schema>> {
        let schema = self.directory.with_current(|manifest| Ok(manifest.schema))?;
        Ok(schema.filter(|schema| !schema.fields().is_empty()))
    }

    /// Gives the file its name, durably.
    pub(crate) fn store(&self, mut file: StagedFile, summary: &FileSummary) -> Result<Part> {
        // The name is 128 random bits, so a plain rename replaces nothing.
        file.take_name()?;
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
