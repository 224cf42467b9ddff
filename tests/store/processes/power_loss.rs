//! Replaying a child's real system calls on a model of a disk, and cutting the power after each.
//!
//! The model keeps what was synced. Of the rest, any subset of the changes to directories survives, whatever their
//! order, and a file's bytes are kept, lost, cut short or zeroed in part.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::act_if_child;
use super::scenarios::{SCENARIOS, Scenario, act, twin_of};
use super::trace::{Call, calls_of};
use crate::common::scratch;
use crate::rows::{files_in, is_hidden};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Node {
    Directory,
    File(usize),
}

/// Names within one directory that change in one atomic step.
type Change = Vec<(PathBuf, Option<Node>)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Fate {
    Kept,
    Lost,
    CutShort,
    Zeroed,
}

#[derive(Default)]
struct Disk {
    synced: BTreeMap<PathBuf, Option<Node>>,
    unsynced: Vec<Change>,
    /// Each file's bytes, and how many of them are synced.
    files: Vec<(Vec<u8>, usize)>,
}

/// What survives: for each name, a directory, or a file with how much was written and synced and what befell the rest.
type Survivors = Vec<(PathBuf, Option<(usize, usize, usize, Fate)>)>;

impl Disk {
    fn holding(directory: &Path) -> Self {
        let mut disk = Self::default();
        for file in files_in(directory) {
            let (bytes, path) = (fs::read(&file).unwrap(), file.strip_prefix(directory).unwrap());
            disk.synced.extend(path.ancestors().map(|above| (above.to_owned(), Some(Node::Directory))));
            disk.synced.insert(path.to_owned(), Some(Node::File(disk.files.len())));
            disk.files.push((bytes.clone(), bytes.len()));
        }
        disk.synced.insert(PathBuf::new(), Some(Node::Directory));
        disk
    }

    /// The names, given a bit for each unsynced change that took place.
    fn names(&self, chosen: usize) -> BTreeMap<PathBuf, Option<Node>> {
        let changes = self.unsynced.iter().enumerate().filter(|(bit, _)| chosen >> bit & 1 == 1);
        self.synced.clone().into_iter().chain(changes.flat_map(|(_, change)| change.clone())).collect()
    }

    fn apply(&mut self, call: &Call) {
        let path = call.paths[0].clone();
        let node = self.names(usize::MAX).get(&path).copied().flatten();
        match (&call.name[..], node) {
            ("openat", None) => {
                self.unsynced.push(vec![(path, Some(Node::File(self.files.len())))]);
                self.files.push((Vec::new(), 0));
            }
            ("openat", Some(_)) => {}
            ("mkdir" | "mkdirat", None) => self.unsynced.push(vec![(path, Some(Node::Directory))]),
            ("write", Some(Node::File(file))) => self.files[file].0.extend_from_slice(&call.data),
            ("fsync", Some(Node::File(file))) => self.files[file].1 = self.files[file].0.len(),
            ("fsync", Some(Node::Directory)) => {
                let own = self.unsynced.extract_if(.., |change| change[0].0.parent() == Some(&path));
                self.synced.extend(own.flatten());
            }
            ("rename" | "renameat" | "renameat2", Some(_)) => {
                self.unsynced.push(vec![(path, None), (call.paths[1].clone(), node)]);
            }
            ("link" | "linkat", Some(_)) => self.unsynced.push(vec![(call.paths[1].clone(), node)]),
            ("unlink" | "unlinkat", Some(_)) => self.unsynced.push(vec![(path, None)]),
            _ => panic!("the model does not know {} on {path:?}", call.name),
        }
    }

    /// Temporary files and locks are left out: the tests that kill a writer show that they do no harm.
    fn survivors(&self, chosen: usize, fate: Fate) -> Survivors {
        let names = self.names(chosen);
        let is_reachable = |path: &Path| path.ancestors().all(|above| names.get(above).is_some_and(Option::is_some));
        let describe = |node| match node {
            Some(Node::File(file)) => {
                let (written, synced) = (self.files[file].0.len(), self.files[file].1);
                Some((file, written, synced, if written == synced { Fate::Kept } else { fate }))
            }
            _ => None,
        };
        let visible = names.iter().skip(1).filter(|(path, _)| is_reachable(path) && !is_hidden(path));
        visible.map(|(path, node)| (path.clone(), describe(*node))).collect()
    }

    fn restore(&self, survivors: &Survivors) -> tempfile::TempDir {
        let root = scratch();
        for (path, file) in survivors {
            let Some((file, written, synced, fate)) = *file else {
                fs::create_dir(root.path().join(path)).unwrap();
                continue;
            };
            let (mut bytes, middle) = (self.files[file].0.clone(), synced.midpoint(written));
            match fate {
                Fate::Kept => {}
                Fate::Lost => bytes.truncate(synced),
                Fate::CutShort => bytes.truncate(middle),
                Fate::Zeroed => bytes[synced..middle].fill(0),
            }
            fs::write(root.path().join(path), bytes).unwrap();
        }
        root
    }
}

/// Fails on a state that is neither old nor new, or that is old although the child has reported success.
fn replay<'a>(scenario: &Scenario, original: &Path, calls: impl Iterator<Item = &'a Call>) -> Result<(), String> {
    let (mut disk, mut seen) = (Disk::holding(original), HashSet::new());
    let mut calls = calls.filter(|call| call.succeeded).peekable();
    while let Some(call) = calls.next() {
        disk.apply(call);
        let has_ended = calls.peek().is_none();
        for chosen in 0..1 << disk.unsynced.len() {
            for fate in [Fate::Kept, Fate::Lost, Fate::CutShort, Fate::Zeroed] {
                let survivors = disk.survivors(chosen, fate);
                if seen.insert((survivors.clone(), has_ended)) {
                    let place = format!("{}, after {} on {:?}", scenario.name, call.name, call.paths);
                    let found = scenario.is_new(disk.restore(&survivors).path());
                    if !found.map_err(|error| format!("{place}: {error}"))? && has_ended {
                        return Err(format!("{place}: the finished change was lost"));
                    }
                }
            }
        }
    }
    Ok(())
}

#[test]
fn the_dataset_is_then_the_old_one_or_the_new_one() {
    act_if_child(act);
    for scenario in &SCENARIOS {
        let original = scenario.prepared();
        let calls = calls_of(scenario.name, twin_of(original.path()).path());
        replay(scenario, original.path(), calls.iter()).unwrap();

        // The model must notice if the syncs of files, or those of directories, are left out.
        for of_files in [true, false] {
            let rest = calls.iter().filter(|call| {
                let is_file = call.paths[0].extension().is_some();
                call.name != "fsync" || is_file != of_files
            });
            assert!(replay(scenario, original.path(), rest).is_err(), "{}", scenario.name);
        }
    }
}
