//! Publishing files by claiming the next manifest's number.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::{Duration, Instant};

use super::layout::Directory;
use super::manifest::{Entry, Manifest, extended_id};
use super::merge::merged;
use super::part::Part;
use super::retype::{Lineage, Retyping, discard_copied, lineage};
use super::snapshot::{entry_of, open_part};
use crate::dataset::{ContentId, Metadata, Schema, StorageOptions};
use crate::disk::sync_parent;
use crate::error::{InFile, err};
use crate::file::IO_THREADS;
use crate::parallel::for_each_with;
use crate::store::REQUESTS_AT_ONCE;
use crate::{Progress, Result};

/// A manifest with fewer entries is copied into the next one, so a small dataset needs only one.
const SMALLEST_BASE: usize = 32;

/// A commit leaves this many manifests before its own, so that readers seldom lose the one they are about to open.
const RECENT_MANIFESTS: u64 = 16;

/// The parts whose schemas and metadata are held at once.
const PARTS_AT_ONCE: usize = 256;

/// How to [`commit`].
#[derive(Clone, Debug, Default)]
pub struct CommitOptions {
    replace: bool,
    storage: StorageOptions,
    progress: Progress,
}

impl CommitOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// With `true` the parts become the whole dataset, whatever its columns were. The old files stay for open readers
    /// until a [`vacuum`](crate::dataset::vacuum()). Default: they are appended.
    #[must_use]
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    /// How to reach a URL.
    #[must_use]
    pub fn storage(self, storage: &StorageOptions) -> Self {
        Self { storage: storage.clone(), ..self }
    }

    /// Can cancel, also while waiting for another commit.
    #[must_use]
    pub fn progress(self, progress: &Progress) -> Self {
        Self { progress: progress.clone(), ..self }
    }
}

/// Publishes parts in a directory dataset, all or none, in the order given. Returns the dataset's id.
///
/// A part that the dataset already has is skipped, so a commit whose outcome is unknown can be repeated. Parts that are
/// never committed, such as those of a task that ran twice, are never read.
///
/// ```
/// use resview::dataset::{CommitOptions, Part, WriteOptions, commit};
/// use resview::{Batch, Column, Dataset, Writer};
///
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("train");
/// // On each worker:
/// let work = |task: u32| -> resview::Result<String> {
///     let mut writer = Writer::create_part(&path, &WriteOptions::new())?;
///     writer.write(&Batch::new([("task", Column::from(vec![task; 5]))])?)?;
///     Ok(writer.finish_part()?.to_string())
/// };
/// // On the driver, one receipt for each task:
/// let parts: Vec<Part> = (0..4).map(|task| work(task)?.parse()).collect::<Result<_, _>>()?;
/// commit(&path, &parts, &CommitOptions::new())?;
/// assert_eq!(Dataset::open(&path)?.rows(), 20);
/// # Ok::<(), resview::Error>(())
/// ```
pub fn commit(directory: impl AsRef<Path>, parts: &[Part], options: &CommitOptions) -> Result<ContentId> {
    let directory = Directory::create(directory.as_ref(), &options.storage, &options.progress)?;
    if directory.store.is_remote() {
        // A file system that cannot claim a name says so. A bucket may just replace the other commit.
        directory.check_can_commit()?;
    }
    let _turn = directory.wait_for_turn(&options.progress)?;
    Commit { directory: &directory, options, checked: Some((0, 0)), may_have_landed: false, owns_parts: false }
        .run(parts)
}

pub(super) struct Commit<'a> {
    directory: &'a Directory,
    options: &'a CommitOptions,
    /// A manifest's `replaced_at`, and how many of its first files are known to be none of the parts. `None` while no
    /// manifest can name them.
    checked: Option<(u64, u64)>,
    may_have_landed: bool,
    /// Nobody has their receipts.
    owns_parts: bool,
}

impl<'a> Commit<'a> {
    /// For parts that no other commit knows of, which saves reading the whole list of files.
    pub(super) fn of_unseen_parts(directory: &'a Directory, options: &'a CommitOptions) -> Self {
        Self { directory, options, checked: None, may_have_landed: false, owns_parts: true }
    }

    /// After a failure, whether a manifest may name the parts all the same.
    pub(super) fn may_have_landed(&self) -> bool {
        self.may_have_landed
    }

    pub(super) fn run(&mut self, parts: &[Part]) -> Result<ContentId> {
        self.options.progress.watch(|| self.try_numbers(parts))
    }

    fn try_numbers(&mut self, parts: &[Part]) -> Result<ContentId> {
        let directory = self.directory;
        let mut losses = 0;
        if !self.options.replace {
            // Its manifest would take the lost one's number, and hide the loss.
            directory.check_none_lost(&self.options.progress)?;
        }
        loop {
            self.options.progress.advance(0).in_file(directory.root())?;
            let start = Instant::now();
            let next = match self.options.replace {
                true => {
                    let number = self.number_after(directory.marked()?.max(directory.newest()?))?;
                    let empty = Manifest { number, replaced_at: number, ..Manifest::default() };
                    self.with_parts(empty, parts, HashSet::new())?
                }
                false => match directory.with_current(|current| self.appended(current, parts))? {
                    Some(Ok(next)) => next,
                    // Whoever committed them may have died before its sync.
                    Some(Err(id)) => return self.sync_manifests().map(|()| id),
                    None => {
                        self.checked = Some((0, 0));
                        self.with_parts(Manifest { number: 1, ..Manifest::default() }, parts, HashSet::new())?
                    }
                },
            };
            if self.publish(&next)? && self.has_landed(&next)? {
                directory.set_mark(next.number);
                if self.owns_parts {
                    discard_copied(directory, parts, &next);
                }
                return Ok(next.id());
            }
            losses += 1;
            if directory.store.is_remote() {
                std::thread::sleep(pause_after(losses, start.elapsed()));
            }
        }
    }

    /// The manifest that follows `current`, or else the dataset's id if it has every part.
    fn appended(&mut self, current: Manifest, parts: &[Part]) -> Result<Result<Manifest, ContentId>> {
        let first_unchecked = match *self.checked.get_or_insert((current.replaced_at, current.files())) {
            (replaced_at, files) if replaced_at == current.replaced_at => files,
            _ => 0,
        };
        let present = self.directory.entries_from(&current, first_unchecked)?;
        let present: HashSet<_> = present.iter().map(|entry| lineage(entry.name)).collect();
        if parts.iter().all(|part| present.contains(&lineage(part.name))) {
            return Ok(Err(current.id()));
        }
        let (number, mut bases) = (self.number_after(current.number)?, current.bases.clone());
        bases.push(current.as_base());
        let Manifest { entries: current_entries, .. } = current;
        let mut next = self.with_parts(Manifest { number, bases, entries: Vec::new(), ..current }, parts, present)?;
        // Each base stays at least twice as long as what follows it. So there are few, and an entry is seldom copied.
        let mut at_hand = Some(current_entries);
        while let Some(base) =
            next.bases.pop_if(|base| (base.files as usize) < SMALLEST_BASE.max(2 * next.entries.len()))
        {
            let earlier = at_hand.take().map_or_else(|| self.directory.read_base(&base), Ok)?;
            next.entries.splice(..0, earlier);
        }
        Ok(Ok(next))
    }

    fn number_after(&self, number: u64) -> Result<u64> {
        number
            .checked_add(1)
            .ok_or_else(|| err!(Limit, "no number follows this one").in_file(self.directory.manifest(number)))
    }

    /// Adds the parts that are not `present`, taking what is said of each from its file.
    fn with_parts(&self, mut manifest: Manifest, parts: &[Part], mut present: HashSet<Lineage>) -> Result<Manifest> {
        let new: Vec<&Part> = parts.iter().filter(|part| present.insert(lineage(part.name))).collect();
        let before = manifest.clone();
        for some in new.chunks(PARTS_AT_ONCE) {
            for (_, entry, schema, metadata) in self.describe(some)? {
                if schema != manifest.schema {
                    let Ok(schema) = merged(&manifest.schema, &schema) else {
                        return Retyping::run(self.directory, &self.options.progress, before, &new);
                    };
                    manifest.schema = schema;
                }
                manifest.metadata.extend(metadata);
                manifest.id = extended_id(manifest.id, &entry);
                manifest.entries.push(entry);
            }
        }
        Ok(manifest)
    }

    /// Opens the parts on several threads, since a shared file system answers slowly.
    fn describe(&self, parts: &[&Part]) -> Result<Vec<(usize, Entry, Schema, Metadata)>> {
        let context = self.directory.read_context()?;
        let describe = |found: &mut Vec<_>, position: usize| {
            self.options.progress.advance(0).in_file(self.directory.root())?;
            let part = parts[position];
            let file = open_part(self.directory, part.name, part.id, None, &context)?;
            found.push((position, entry_of(part.name, &file), file.schema().clone(), file.metadata()?));
            Ok(())
        };
        let threads = if context.is_remote() { REQUESTS_AT_ONCE } else { IO_THREADS };
        let found = for_each_with(parts.len(), threads, || Ok(Vec::new()), describe)?;
        let mut found: Vec<_> = found.into_iter().flatten().collect();
        found.sort_unstable_by_key(|(position, ..)| *position);
        Ok(found)
    }

    /// Whether the manifest got its number.
    fn publish(&mut self, next: &Manifest) -> Result<bool> {
        let path = self.directory.manifest(next.number);
        let store = &self.directory.store;
        let mut file = store.create(&path, &path, &self.directory.audience()?)?;
        file.write_whole(&next.encode().in_file(self.directory.root())?).in_file(&path)?;
        // What this manifest rests on may be the work of a process that has not synced it yet.
        if next.number == 1 && !store.is_remote() {
            sync_parent(self.directory.root())
                .and_then(|()| sync_parent(&self.directory.manifests()))
                .in_file(&path)?;
        } else if !next.bases.is_empty() {
            self.sync_manifests()?;
        }
        file.sync()?;
        self.options.progress.advance(0).in_file(self.directory.root())?;
        let claimed = file.claim_name();
        // A network file system can report a failure for a call that took effect, and a request can land late.
        self.may_have_landed |= claimed.is_ok() || store.is_remote() || path.try_exists().unwrap_or(true);
        if !claimed? {
            return Ok(false);
        }
        file.sync_name().map(|()| true)
    }

    /// A number is also free once its manifest has been superseded and removed. A slow commit can claim such a one.
    fn has_landed(&self, ours: &Manifest) -> Result<bool> {
        let numbers = self.directory.manifest_numbers()?;
        if numbers.iter().all(|&number| number <= ours.number) {
            self.prune(ours, numbers);
            return Ok(true);
        }
        let landed = self.directory.with_current(|current| {
            // After a replacement that ran at the same time, this commit counts as the earlier of the two.
            if self.options.replace || current.replaced_at != ours.replaced_at {
                return Ok(current.replaced_at >= ours.number);
            }
            let first = ours.files() - ours.entries.len() as u64;
            Ok(self.directory.entries_from(&current, first)?.starts_with(&ours.entries))
        })?;
        if landed == Some(true) {
            self.sync_manifests()?;
        }
        Ok(landed == Some(true))
    }

    /// Keeps the list of manifests short. A replacement and those before it stay: they tell a vacuum which parts were
    /// dropped, and when.
    fn prune(&self, current: &Manifest, numbers: Vec<u64>) {
        for number in numbers {
            if number > current.replaced_at && current.supersedes(number) && current.number - number > RECENT_MANIFESTS
            {
                let _ = self.directory.store.remove(&self.directory.manifest(number));
            }
        }
    }

    fn sync_manifests(&self) -> Result<()> {
        self.directory.store.sync_directory(&self.directory.manifests()).in_file(self.directory.manifests())
    }
}

/// Commits to a bucket take no turns, so those that collide spread out over a growing number of attempts' times.
fn pause_after(losses: u32, attempt: Duration) -> Duration {
    const LONGEST: Duration = Duration::from_secs(2);
    let share = RandomState::new().hash_one(std::process::id()) as f64 / u64::MAX as f64;
    (attempt * (1 << losses.min(6))).min(LONGEST).mul_f64(share)
}
