//! A file that appears whole or not at all.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::leftovers::{hidden_prefix, temporary_suffix};
use super::lock::is_held;
use super::paths::{absolute, destination};
use crate::error::{InFile, err};
use crate::parallel::Process;
use crate::sys::Audience;
use crate::{Error, Result, sys};

const WRITEBACK_BYTES: u64 = 8 << 20;

const CREATE_ATTEMPTS: usize = 16;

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
    /// Whether it takes the permissions of a file that it replaces.
    keeps_permissions: bool,
    process: Process,
    written: u64,
    written_back: u64,
    is_synced: bool,
}

impl StagedFile {
    /// For a path that the user chose. A link is followed, and a file that is replaced hands on its permissions.
    pub(crate) fn create(target: &Path) -> Result<Self> {
        Self::create_for(target, &Audience::EVERYONE)
    }

    /// As [`create`](Self::create). If it replaces nothing, the file is open to `audience` at most.
    pub(crate) fn create_for(target: &Path, audience: &Audience) -> Result<Self> {
        let place = destination(target)?;
        let Ok(existing) = std::fs::metadata(target) else { return Self::at(target, place, audience) };
        // Renaming over a device such as /dev/null would replace it.
        if !existing.is_file() {
            return Err(err!(InvalidArgument, "exists and is not a regular file").in_file(target));
        }
        let mut staged = Self::at(target, place, &Audience::OWNER)?;
        staged.keeps_permissions = true;
        sys::copy_permissions(&staged.absolute_target, staged.file());
        Ok(staged)
    }

    /// For a name that this crate makes. Whatever is there plays no part.
    pub(crate) fn create_own(target: &Path, audience: &Audience) -> Result<Self> {
        Self::at(target, absolute(target)?, audience)
    }

    fn at(target: &Path, absolute_target: PathBuf, audience: &Audience) -> Result<Self> {
        Ok(Self {
            temporary: Some(create_locked(&absolute_target, audience).in_file(target)?),
            target: target.to_owned(),
            absolute_target,
            keeps_permissions: false,
            process: Process::current(),
            written: 0,
            written_back: 0,
            is_synced: false,
        })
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
            result => result.map(|_| true).map_err(explain_refused_link).in_file(&self.target),
        }
    }

    /// Syncs the contents and renames over the target. The name is durable only once its directory is synced.
    pub(crate) fn take_name(&mut self) -> Result<()> {
        self.rename(true).map(drop).in_file(&self.target)
    }

    pub(crate) fn sync_directory(&self) -> Result<()> {
        let explain = |error: io::Error| {
            io::Error::new(error.kind(), format!("written, but it may not survive a power loss: {error}"))
        };
        sys::sync_directory(self.directory()).map_err(explain).in_file(&self.target)
    }

    fn rename(&mut self, replace: bool) -> io::Result<File> {
        self.check_process()?;
        if self.keeps_permissions {
            // Again, since they may have changed during a long write.
            sys::copy_permissions(&self.absolute_target, self.file());
        }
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

/// Fails unless [`StagedFile::claim_name`] works in this directory, which is absolute.
pub(crate) fn check_exclusive_names(directory: &Path) -> Result<()> {
    let probe = create_locked(&directory.join("probe"), &Audience::EVERYONE)?;
    // Still the name of a temporary file, in case this process is killed.
    let name = directory.join(format!(".renamed{}", probe.path().file_name().unwrap_or_default().display()));
    let _locked = probe.persist_noclobber(&name).map_err(|failure| explain_refused_link(failure.error))?;
    let _ = std::fs::remove_file(name);
    Ok(())
}

/// The caller has just made a file in the directory, so it is the file system that forbids the link.
fn explain_refused_link(error: io::Error) -> Error {
    if !matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported) {
        return error.into();
    }
    let cause = "a commit needs hard links or a rename that never replaces, and this file system has neither";
    err!(Unsupported, "{cause} ({error}); write a single file, or make the directory elsewhere and copy it here")
}

/// The lock tells whoever removes leftovers that the writer lives.
fn create_locked(target: &Path, audience: &Audience) -> Result<NamedTempFile> {
    let (prefix, suffix, directory) = (hidden_prefix(target), temporary_suffix(), directory_of(target));
    let mut builder = tempfile::Builder::new();
    builder.prefix(&prefix).suffix(&suffix);
    // Asked first, because tempfile's error would name the temporary file and lose the error number.
    std::fs::metadata(directory)?;
    for _ in 0..CREATE_ATTEMPTS {
        let temporary = audience.create(&mut builder, directory)?;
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
