//! Removing the files that a dataset no longer needs.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::StorageOptions;
use super::cache::{lock_path, memo_path};
use super::directory::Directory;
use crate::disk::{Leftover, Turn, destination};
use crate::error::InFile;
use crate::parallel::for_each;
use crate::store::{Expected, REQUESTS_AT_ONCE, Store};
use crate::{Progress, Result};

/// How to [`vacuum`].
#[derive(Clone, Debug)]
pub struct VacuumOptions {
    grace: Duration,
    dry_run: bool,
    storage: StorageOptions,
    progress: Progress,
}

impl Default for VacuumOptions {
    fn default() -> Self {
        Self {
            grace: Duration::from_secs(7 * 24 * 60 * 60),
            dry_run: false,
            storage: StorageOptions::new(),
            progress: Progress::new(),
        }
    }
}

impl VacuumOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long to spare what a running job may yet read or commit: parts since their replacement, parts that no
    /// manifest has named, and temporary files whose writers are not known to be dead. It must exceed the longest job.
    /// Default: 7 days.
    #[must_use]
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// With `true`, reports what would go and removes nothing.
    #[must_use]
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// How to reach a URL.
    #[must_use]
    pub fn storage(self, storage: &StorageOptions) -> Self {
        Self { storage: storage.clone(), ..self }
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
/// that was opened before a replacement, and outlasts the grace period, fails with
/// [`ErrorKind::Changed`](crate::ErrorKind::Changed) once it needs a part that is gone.
pub fn vacuum(path: impl AsRef<Path>, options: &VacuumOptions) -> Result<Vacuumed> {
    let path = path.as_ref();
    let directory = Directory::at(path, &options.storage, &options.progress)?;
    let store = &*directory.store;
    let vacuum = Vacuum { options, store, report: Mutex::default() };
    if store.is_directory(path)? { vacuum.directory(&directory) } else { vacuum.file(path) }.in_file(path)?;
    Ok(vacuum.report.into_inner().unwrap_or_else(PoisonError::into_inner))
}

struct Vacuum<'a> {
    options: &'a VacuumOptions,
    store: &'a dyn Store,
    report: Mutex<Vacuumed>,
}

impl Vacuum<'_> {
    fn file(&self, path: &Path) -> Result<()> {
        if self.store.is_remote() {
            // An upload leaves no file behind. A mistyped URL should not pass for a clean one.
            return self.store.open(path, &Expected::default()).map(drop);
        }
        let path = destination(path)?;
        let lock = lock_path(&path);
        let memo = memo_path(&path);
        let mut leftovers = Leftover::of(&path)?;
        leftovers.extend(Leftover::of(&memo)?);
        if leftovers.is_empty() && !lock.exists() && !memo.exists() {
            // A mistyped path should not pass for a clean one.
            std::fs::metadata(&path)?;
        }
        self.leftovers(leftovers)?;
        if !path.exists() {
            self.remove(memo, Duration::ZERO)?;
        }
        if !self.options.dry_run {
            Turn::remove_if_free(&lock);
        }
        Ok(())
    }

    fn directory(&self, directory: &Directory) -> Result<()> {
        directory.check_is_dataset()?;
        let _turn = (!self.options.dry_run).then(|| directory.wait_for_turn(&self.options.progress)).transpose()?;
        let may_have_lost_manifest = directory.newest()? == 0 || directory.lost_manifest()?.is_some();
        let unlisted = directory.unlisted(&self.options.progress)?;
        for holder in [directory.parts(), directory.manifests()] {
            if !self.store.is_remote() {
                self.leftovers(Leftover::all_in(&holder).in_file(&holder)?)?;
                continue;
            }
            for name in self.store.list(&holder)?.iter().filter(|name| Leftover::parse(name).is_some()) {
                self.remove(holder.join(name), self.options.grace)?;
            }
        }
        if may_have_lost_manifest {
            // The parts may be all that is left of a commit.
            self.report().spared += unlisted.uncommitted.len() + unlisted.replaced.len();
            return Ok(());
        }
        // A power loss must not bring back a version whose files are gone.
        self.store.sync_directory(&directory.manifests())?;
        let threads = if self.store.is_remote() { REQUESTS_AT_ONCE } else { 1 };
        for_each(unlisted.replaced.len(), threads, |position| {
            let (name, since) = unlisted.replaced[position];
            self.remove_replaced(directory.part(name), Some(since), Duration::ZERO)
        })?;
        for_each(unlisted.uncommitted.len(), threads, |position| {
            let part = directory.part(unlisted.uncommitted[position]);
            self.remove_replaced(part, unlisted.unreadable, self.options.grace)
        })?;
        for (number, since) in unlisted.manifests {
            self.remove_replaced(directory.manifest(number), since, Duration::ZERO)?;
        }
        Ok(())
    }

    /// As [`remove`](Self::remove), unless the file belongs to a replacement that is within the grace period.
    fn remove_replaced(&self, path: PathBuf, since: Option<Duration>, least_age: Duration) -> Result<()> {
        if since.is_some_and(|since| since < self.options.grace) {
            self.report().spared += 1;
            return Ok(());
        }
        self.remove(path, least_age)
    }

    fn leftovers(&self, leftovers: Vec<Leftover>) -> Result<()> {
        for leftover in leftovers {
            match leftover.claim(self.options.grace) {
                Some(_claim) => self.remove(leftover.path, Duration::ZERO)?,
                None => self.report().spared += 1,
            }
        }
        Ok(())
    }

    fn remove(&self, path: PathBuf, least_age: Duration) -> Result<()> {
        self.options.progress.advance(0)?;
        let Some(status) = self.store.status(&path)? else { return Ok(()) };
        if status.age < least_age {
            self.report().spared += 1;
            return Ok(());
        }
        match if self.options.dry_run { Ok(()) } else { self.store.remove(&path) } {
            Err(error) if error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::NotFound) => {
                return Ok(());
            }
            removed => removed?,
        }
        let mut report = self.report();
        report.removed.push(path);
        report.bytes += status.bytes;
        self.options.progress.advance(status.bytes)
    }

    fn report(&self) -> MutexGuard<'_, Vacuumed> {
        self.report.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
