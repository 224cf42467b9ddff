//! The parts that the current manifest does not list: replaced, never committed, or left by a manifest that is lost.
//!
//! The last two kinds look alike. So a commit leaves a mark with its number outside the manifests' directory, and a
//! mark that is ahead of every manifest proves a loss.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::layout::{Directory, PartName};
use super::retype::lineage;
use crate::dataset::StorageOptions;
use crate::error::err;
use crate::store::Expected;
use crate::{Progress, Result};

/// How many parts an error names.
const PARTS_NAMED: usize = 10;

/// What a directory holds beyond its current version.
#[derive(Debug, Default)]
pub(crate) struct Unlisted {
    /// The parts that a replacement dropped, or whose place a copy took, and how long ago.
    pub(crate) replaced: Vec<(PartName, Duration)>,
    /// The parts that no manifest holds.
    pub(crate) uncommitted: Vec<PartName>,
    /// The manifests that readers do not need, oldest first. Some are the record of a replacement, so long ago.
    pub(crate) manifests: Vec<(u64, Option<Duration>)>,
    /// How long ago the last unreadable manifest was replaced. It may hold any of the parts that seem uncommitted.
    pub(crate) unreadable: Option<Duration>,
}

impl Directory {
    pub(crate) fn unlisted(&self, progress: &Progress) -> Result<Unlisted> {
        // Listed first, so that a part whose commit lands meanwhile is found in its manifest.
        let mut parts = self.part_names()?;
        parts.sort_unstable();
        let Some((entries, current)) = self.with_current(|current| Ok((self.entries_from(&current, 0)?, current)))?
        else {
            return Ok(Unlisted { uncommitted: parts, ..Unlisted::default() });
        };
        let mut numbers = self.manifest_numbers()?;
        numbers.retain(|&number| number <= current.number);
        numbers.sort_unstable();
        let (replaced, rest) = numbers.split_at(numbers.partition_point(|&number| number < current.replaced_at));

        // From the newest back. A replacement is as old as the first manifest that is left of those since.
        let age = |number| self.age_of(&self.manifest(number));
        let first = rest.first().copied().unwrap_or(current.number);
        let mut unlisted = Unlisted::default();
        let mut dropped = HashMap::new();
        let mut later = first;
        let mut later_replaced_at = current.replaced_at;
        let mut since = age(first);
        for &number in replaced.iter().rev() {
            progress.advance(0)?;
            if number < later_replaced_at {
                since = age(later);
            }
            match self.read_manifest(number) {
                Ok(old) => {
                    later_replaced_at = old.replaced_at;
                    for entry in &old.entries {
                        dropped.entry(lineage(entry.name)).or_insert((entry.name, since));
                    }
                }
                Err(_) => _ = unlisted.unreadable.get_or_insert(since),
            }
            unlisted.manifests.push((number, Some(since)));
            later = number;
        }
        unlisted.manifests.reverse();
        for &number in rest.iter().filter(|&&number| current.supersedes(number)) {
            let dates_replacement = number == first && !replaced.is_empty();
            unlisted.manifests.push((number, dates_replacement.then(|| age(first))));
        }

        let listed: HashSet<_> = entries.iter().map(|entry| entry.name).collect();
        let copies: HashMap<_, _> = listed.iter().map(|&name| (lineage(name), name)).collect();
        for name in parts.into_iter().filter(|name| !listed.contains(name)) {
            // A file that only shares a lineage may also be the work of a commit that is under way.
            let or_own_age = |since: Duration| since.min(self.age_of(&self.part(name)));
            match (copies.get(&lineage(name)), dropped.get(&lineage(name))) {
                (Some(&copy), _) => unlisted.replaced.push((name, or_own_age(self.age_of(&self.part(copy))))),
                (None, Some(&(held, since))) if held == name => unlisted.replaced.push((name, since)),
                (None, Some(&(_, since))) => unlisted.replaced.push((name, or_own_age(since))),
                (None, None) => unlisted.uncommitted.push(name),
            }
        }
        Ok(unlisted)
    }

    /// Zero if it is unknown.
    fn age_of(&self, path: &Path) -> Duration {
        self.store.status(path).ok().flatten().map_or(Duration::ZERO, |status| status.age)
    }

    /// The number of the last commit, if neither its manifest nor a later one is there.
    pub(crate) fn lost_manifest(&self) -> Result<Option<u64>> {
        // The mark first, since it is made after its manifest.
        let marked = self.marked()?;
        // Twice, since a listing can miss both a manifest that is made meanwhile and the one that a vacuum removes.
        let is_ahead = || self.newest().map(|newest| marked > newest);
        Ok((is_ahead()? && is_ahead()?).then_some(marked))
    }

    /// Fails, naming the parts that no manifest holds, if the last commit's manifest is lost.
    pub(crate) fn check_none_lost(&self, progress: &Progress) -> Result<()> {
        let Some(number) = self.lost_manifest()? else { return Ok(()) };
        let parts = self.unlisted(progress)?.uncommitted;
        let mut named: Vec<String> = parts.iter().take(PARTS_NAMED).map(|name| format!("parts/{name}.resv")).collect();
        if parts.len() > PARTS_NAMED {
            named.push(format!("and {} more", parts.len() - PARTS_NAMED));
        }
        let held =
            if named.is_empty() { String::new() } else { format!(", and no manifest holds {}", named.join(", ")) };
        let advice = format!("copy it again, or remove {} to go on without it", self.mark(number).display());
        let error = err!(Changed, "the manifest of the dataset's last commit is lost{held}; {advice}");
        Err(error.in_file(self.manifest(number)))
    }
}

/// The files of a directory dataset that no manifest holds, in name order. A single file has none.
///
/// In a healthy dataset they await their [`commit`](crate::dataset::commit()), or come from writers that failed or ran
/// twice. The parts that a replacement dropped are not among them.
pub fn uncommitted_parts(path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    uncommitted_parts_with(path, &StorageOptions::new())
}

/// As [`uncommitted_parts`], with the way to reach a URL.
pub fn uncommitted_parts_with(path: impl AsRef<Path>, storage: &StorageOptions) -> Result<Vec<PathBuf>> {
    let path = path.as_ref();
    let directory = Directory::at(path, storage, &Progress::new())?;
    if !directory.store.is_directory(path)? {
        // A mistyped path should not pass for a single file.
        directory.store.open(path, &Expected::default())?;
        return Ok(Vec::new());
    }
    let parts = directory.unlisted(&Progress::new())?.uncommitted;
    Ok(parts.into_iter().map(|name| directory.part(name)).collect())
}
