//! Writing one of a directory's files.

use std::path::Path;

use super::commit::{Commit, CommitOptions};
use super::layout::{Directory, PartName};
use super::part::Part;
use crate::dataset::{ContentId, Schema, WriteOptions};
use crate::error::InFile;
use crate::file::FileSummary;
use crate::store::NewFile;
use crate::{Progress, Result};

/// Where a file that is being written will go.
#[derive(Debug)]
pub(crate) struct NewPart {
    directory: Directory,
    name: PartName,
}

impl NewPart {
    pub(crate) fn start(path: &Path, options: &WriteOptions) -> Result<(Self, NewFile)> {
        let directory = Directory::create(path, &options.storage, &options.progress)?;
        let name = PartName::random();
        let file = directory.store.create(&directory.part(name), path, &directory.audience()?)?;
        Ok((Self { directory, name }, file))
    }

    /// Fails, before any row is written, if the file could not be appended.
    pub(crate) fn check_can_append(&self, progress: &Progress) -> Result<()> {
        self.directory.check_can_commit()?;
        self.directory.check_none_lost(progress)
    }

    /// The dataset's columns, if it has any yet.
    pub(crate) fn dataset_schema(&self) -> Result<Option<Schema>> {
        let schema = self.directory.with_current(|manifest| Ok(manifest.schema))?;
        Ok(schema.filter(|schema| !schema.fields().is_empty()))
    }

    /// Gives the file its name, durably.
    pub(crate) fn store(&self, mut file: NewFile, summary: &FileSummary) -> Result<Part> {
        // The name is 128 random bits, so a plain rename replaces nothing.
        file.take_name()?;
        let synced = self.directory.store.sync_directory(&self.directory.parts());
        synced.inspect_err(|_| self.discard()).in_file(file.target())?;
        Ok(Part { name: self.name, id: summary.id, rows: summary.rows })
    }

    /// Stores the file and commits it. If it is certain that it did not land, the file is removed.
    pub(crate) fn append(&self, file: NewFile, summary: &FileSummary, progress: &Progress) -> Result<ContentId> {
        // The file gets its name within the turn, where no vacuum takes it for an orphan.
        let _turn = self.directory.wait_for_turn(progress)?;
        let part = self.store(file, summary)?;
        let options = CommitOptions::new().progress(progress);
        let mut commit = Commit::of_unseen_parts(&self.directory, &options);
        commit.run(std::slice::from_ref(&part)).map_err(|error| {
            if !commit.may_have_landed() {
                self.discard();
            } else if self.directory.store.is_remote() {
                return error.with_advice(&format!("the rows may have landed; to have them just once, commit {part}"));
            }
            error
        })
    }

    fn discard(&self) {
        let _ = self.directory.store.remove(&self.directory.part(self.name));
    }
}
