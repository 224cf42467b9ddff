//! A file that appears whole or not at all.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::leftovers::temporary_suffix;
use super::lock::is_held;
use crate::error::{InFile, ensure, err};
use crate::parallel::Process;
use crate::{Result, sys};

/// Leaves room for the random part and the suffix within a 255-byte file name.
const NAME_BYTES_KEPT: usize = 200;

const WRITEBACK_BYTES: u64 = 8 << 20;

const CREATE_ATTEMPTS: usize = 16;

/// How the names of a target's temporary files and lock begin.
pub(crate) fn hidden_prefix(target: &Path) -> String {
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    format!(".{}.", &name[..name.floor_char_boundary(NAME_BYTES_KEPT)])
}

/// A temporary file beside its target. [`publish`](Self::publish) renames it there; dropping removes it.
///
/// It belongs to the process that made it: a forked child can neither write, publish nor remove it.
#[derive(Debug)]
pub(crate) struct StagedFile {
    /// `None` only once published.
    temporary: Option<NamedTempFile>,
    target: PathBuf,
    /// The target as it stood at creation, so that a later change of directory cannot redirect the rename.
    absolute_target: PathBuf,
    process: Process,
    written: u64,
    written_back: u64,
    is_synced: bool,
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
        let temporary = Some(create_locked(&absolute_target)?);
        let (target, process) = (target.to_owned(), Process::current());
        Ok(Self { temporary, target, absolute_target, process, written: 0, written_back: 0, is_synced: false })
    }

    /// Makes errors name `shown` in the place of the target.
    pub(crate) fn shown_as(mut self, shown: &Path) -> Self {
        self.target = shown.to_owned();
        self
    }

    pub(crate) fn target(&self) -> &Path {
        &self.target
    }

    pub(crate) fn absolute_target(&self) -> &Path {
        &self.absolute_target
    }

    /// Where the contents lie until they are published.
    pub(crate) fn temporary_path(&self) -> &Path {
        self.temporary.as_ref().expect("publishing consumes the file").path()
    }

    pub(crate) fn directory(&self) -> &Path {
        directory_of(&self.absolute_target)
    }

    pub(crate) fn file(&self) -> &File {
        self.temporary.as_ref().expect("publishing consumes the file").as_file()
    }

    /// Does the slow step of publishing ahead, so that the caller can still back out after it.
    pub(crate) fn sync(&mut self) -> Result<()> {
        self.file().sync_all().in_file(&self.target)?;
        self.is_synced = true;
        Ok(())
    }

    /// Syncs the contents, renames over the target and syncs the directory.
    pub(crate) fn publish(mut self) -> Result<File> {
        let file = self.rename(true).in_file(&self.target)?;
        self.sync_directory().map(|()| file)
    }

    /// Syncs the contents and takes the target's name, unless that exists: then the answer is `false`. The name is
    /// durable only after [`sync_directory`](Self::sync_directory).
    pub(crate) fn claim_name(&mut self) -> Result<bool> {
        match self.rename(false) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            result => result.map(|_| true).in_file(&self.target),
        }
    }

    pub(crate) fn sync_directory(&self) -> Result<()> {
        let explain = |error: io::Error| {
            io::Error::new(error.kind(), format!("written, but it may not survive a power loss: {error}"))
        };
        sys::sync_directory(self.directory()).map_err(explain).in_file(&self.target)
    }

    fn rename(&mut self, replace: bool) -> io::Result<File> {
        self.check_process()?;
        if !self.is_synced {
            self.file().sync_all()?;
        }
        let temporary = self.temporary.take().expect("a file is published once");
        let target = &self.absolute_target;
        let file = if replace { temporary.persist(target) } else { temporary.persist_noclobber(target) }?;
        let _ = file.unlock();
        Ok(file)
    }

    fn check_process(&self) -> io::Result<()> {
        match self.process.has_forked() {
            false => Ok(()),
            true => Err(io::Error::other("this writer was started before the process forked; start a new one")),
        }
    }
}

/// The lock tells whoever removes leftovers that the writer lives.
fn create_locked(target: &Path) -> Result<NamedTempFile> {
    let (prefix, suffix, directory) = (hidden_prefix(target), temporary_suffix(), directory_of(target));
    let mut builder = tempfile::Builder::new();
    sys::follow_umask(builder.prefix(&prefix).suffix(&suffix));
    // Asked first, because tempfile's error would name the temporary file and lose the error number.
    std::fs::metadata(directory)?;
    for _ in 0..CREATE_ATTEMPTS {
        let temporary = builder.tempfile_in(directory)?;
        // Windows would keep readers out from the rename until the unlock.
        let is_taken = cfg!(unix) && is_held(temporary.as_file());
        // Until it was locked, it looked like a leftover.
        if !is_taken && temporary.path().try_exists().unwrap_or(true) {
            return Ok(temporary);
        }
    }
    Err(err!(Changed, "another process keeps removing the temporary file"))
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        if let Some(temporary) = &mut self.temporary {
            temporary.disable_cleanup(self.process.has_forked());
        }
    }
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.check_process()?;
        let count = self.file().write(&bytes[..bytes.len().min(WRITEBACK_BYTES as usize)])?;
        self.is_synced = false;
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
