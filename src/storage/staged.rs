//! A file that appears whole or not at all.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{InFile, ensure};
use crate::{Result, sys};

const TEMPORARY_SUFFIX: &str = ".resv-tmp";

/// Leaves room for the random part and the suffix within a 255-byte file name.
const NAME_BYTES_KEPT: usize = 200;

const WRITEBACK_BYTES: u64 = 8 << 20;

/// A temporary file beside its target. [`publish`](Self::publish) renames it there; dropping removes it.
#[derive(Debug)]
pub(crate) struct StagedFile {
    temporary: NamedTempFile,
    target: PathBuf,
    /// The target as it stood at creation, so that a later change of directory cannot redirect the rename.
    absolute_target: PathBuf,
    written: u64,
    written_back: u64,
}

impl StagedFile {
    pub(crate) fn create(target: &Path) -> Result<Self> {
        Self::create_unnamed_errors(target).in_file(target)
    }

    fn create_unnamed_errors(target: &Path) -> Result<Self> {
        let absolute_target = std::path::absolute(target)?;
        // Renaming over a device such as /dev/null would replace it.
        let replaceable = std::fs::metadata(target).map_or(true, |existing| existing.is_file());
        ensure!(replaceable, InvalidArgument, "exists and is not a regular file");
        let name = absolute_target.file_name().unwrap_or_default().to_string_lossy();
        let prefix = format!(".{}.", &name[..name.floor_char_boundary(NAME_BYTES_KEPT)]);
        let mut builder = tempfile::Builder::new();
        sys::follow_umask(builder.prefix(&prefix).suffix(TEMPORARY_SUFFIX));
        let directory = directory_of(&absolute_target);
        // Asked first, because tempfile's error would name the temporary file and lose the error number.
        std::fs::metadata(directory)?;
        let temporary = builder.tempfile_in(directory)?;
        Ok(Self { temporary, target: target.to_owned(), absolute_target, written: 0, written_back: 0 })
    }

    pub(crate) fn target(&self) -> &Path {
        &self.target
    }

    pub(crate) fn directory(&self) -> &Path {
        directory_of(&self.absolute_target)
    }

    pub(crate) fn file(&self) -> &File {
        self.temporary.as_file()
    }

    /// Syncs the contents, renames over the target and syncs the directory.
    pub(crate) fn publish(self) -> Result<File> {
        let publish = || -> io::Result<File> {
            self.temporary.as_file().sync_all()?;
            let file = self.temporary.persist(&self.absolute_target)?;
            sys::sync_directory(directory_of(&self.absolute_target))?;
            Ok(file)
        };
        publish().in_file(&self.target)
    }
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file().write(&bytes[..bytes.len().min(WRITEBACK_BYTES as usize)])?;
        self.written += count as u64;
        // Whole steps only: a page that is still being appended to would stall on its own writeback.
        let settled = self.written / WRITEBACK_BYTES * WRITEBACK_BYTES;
        if settled > self.written_back {
            sys::start_writeback(self.file(), self.written_back..settled);
            self.written_back = settled;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn directory_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}
