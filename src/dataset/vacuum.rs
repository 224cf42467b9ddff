//! Removing the files that a dataset no longer needs.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::cache::lock_path;
use super::directory::Directory;
use crate::disk::{Leftover, Turn, age_of};
use crate::error::InFile;
use crate::{Progress, Result, sys};

/// How to [`vacuum`].
#[derive(Clone, Debug)]
pub struct VacuumOptions {
    grace: Duration,
    dry_run: bool,
    progress: Progress,
}

impl Default for VacuumOptions {
    fn default() -> Self {
        Self { grace: Duration::from_secs(7 * 24 * 60 * 60), dry_run: false, progress: Progress::new() }
    }
}

impl VacuumOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long to spare what a running job may yet commit: parts that no manifest has named, and temporary files
    /// whose writers are not known to be dead. It must exceed the longest job. Default: 7 days.
    #[must_use]
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// With `true`, reports what would go and removes nothing.
    #[must_use]
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Counts the bytes removed, and can cancel.
    #[must_use]
    pub fn progress(self, progress: &Progress) -> Self {
        Self { progress: progress.clone(), ..self }
    }
}

/// What a [`vacuum`] removed.
#[derive(Clone, Debug, Default)]
pub struct Vacuumed {
    removed: Vec<PathBuf>,
    bytes: u64,
    spared: usize,
}

impl Vacuumed {
    /// The files removed.
    pub fn removed(&self) -> &[PathBuf] {
        &self.removed
    }

    /// Their total size.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The number of files that the dataset does not need, but that a running job may.
    pub fn spared(&self) -> usize {
        self.spared
    }
}

/// Removes what the dataset's current version does not need: replaced parts, old manifests and the leftovers of dead
/// writers. For a single file, which need not exist, there are only leftovers.
///
/// It touches only files whose names this crate makes, and nothing if the current manifest cannot be read. A reader
/// that was opened before a replacement fails with [`ErrorKind::Changed`](crate::ErrorKind::Changed) once it needs a
/// part that is gone.
pub fn vacuum(path: impl AsRef<Path>, options: &VacuumOptions) -> Result<Vacuumed> {
    let (path, mut vacuum) = (path.as_ref(), Vacuum { options, report: Vacuumed::default() });
    if path.is_dir() { vacuum.directory(&Directory::at(path)?) } else { vacuum.file(path) }.in_file(path)?;
    Ok(vacuum.report)
}

struct Vacuum<'a> {
    options: &'a VacuumOptions,
    report: Vacuumed,
}

impl Vacuum<'_> {
    fn file(&mut self, path: &Path) -> Result<()> {
        let path = std::path::absolute(path)?;
        let (leftovers, lock) = (Leftover::of(&path)?, lock_path(&path));
        if leftovers.is_empty() && !lock.exists() {
            // A mistyped path should not pass for a clean one.
            std::fs::metadata(&path)?;
        }
        self.leftovers(leftovers)?;
        if !self.options.dry_run {
            Turn::remove_if_free(&lock);
        }
        Ok(())
    }

    fn directory(&mut self, directory: &Directory) -> Result<()> {
        directory.check_is_dataset()?;
        let _turn = (!self.options.dry_run).then(|| directory.wait_for_turn(&self.options.progress)).transpose()?;
        let parts = directory.part_names()?;
        let current = directory.with_current(|current| Ok((directory.entries_from(&current, 0)?, current)))?;
        for holder in [directory.parts(), directory.manifests()] {
            self.leftovers(Leftover::all_in(&holder).in_file(&holder)?)?;
        }
        let Some((entries, current)) = current else {
            // The manifests may have been lost, and then the parts are all that is left.
            self.report.spared += parts.len();
            return Ok(());
        };
        // A power loss must not bring back a version whose files are gone.
        sys::sync_directory(&directory.manifests())?;
        let mut superseded = directory.manifest_numbers()?;
        superseded.retain(|&number| current.supersedes(number));
        let mut replaced = HashSet::new();
        for &number in superseded.iter().filter(|&&number| number < current.replaced_at) {
            self.options.progress.advance(0)?;
            // The parts of one that cannot be read wait for the grace period.
            let entries = directory.read_manifest(number).map(|old| old.entries).unwrap_or_default();
            replaced.extend(entries.iter().map(|entry| entry.name));
        }
        let needed: HashSet<_> = entries.iter().map(|entry| entry.name).collect();
        for name in parts.into_iter().filter(|name| !needed.contains(name)) {
            let grace = if replaced.contains(&name) { Duration::ZERO } else { self.options.grace };
            self.remove(directory.part(name), grace)?;
        }
        superseded.into_iter().try_for_each(|number| self.remove(directory.manifest(number), Duration::ZERO))
    }

    fn leftovers(&mut self, leftovers: Vec<Leftover>) -> Result<()> {
        for leftover in leftovers {
            match leftover.claim(self.options.grace) {
                Some(_claim) => self.remove(leftover.path, Duration::ZERO)?,
                None => self.report.spared += 1,
            }
        }
        Ok(())
    }

    fn remove(&mut self, path: PathBuf, grace: Duration) -> Result<()> {
        self.options.progress.advance(0)?;
        let remove = |metadata: std::fs::Metadata| {
            let is_due = age_of(&metadata) >= grace;
            if is_due && !self.options.dry_run {
                std::fs::remove_file(&path)?;
            }
            Ok(is_due.then_some(metadata.len()))
        };
        match std::fs::symlink_metadata(&path).and_then(remove) {
            Ok(Some(bytes)) => {
                self.report.removed.push(path);
                self.report.bytes += bytes;
                return self.options.progress.advance(bytes);
            }
            Ok(None) => self.report.spared += 1,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error).in_file(path),
        }
        Ok(())
    }
}
