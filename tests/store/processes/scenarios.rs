//! The changes that are interrupted at every step.

use std::fs;
use std::io::ErrorKind::NotFound;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use resview::dataset::{Cache, CommitOptions, VacuumOptions, WriteOptions, commit, vacuum};
use resview::{Dataset, Progress, Result, Writer};

use crate::common::scratch;
use crate::rows::{batch, files_in, part, part_of, scanned};

/// Enough for a file to take several writes.
const ROWS: u64 = 40_000;

/// Every change obeys it. Only children cancel it.
pub static PROGRESS: LazyLock<Progress> = LazyLock::new(Progress::new);

/// A change to the dataset `data` in some directory.
pub struct Scenario {
    pub name: &'static str,
    prepare: fn(&Path) -> Result<()>,
    act: fn(&Path) -> Result<()>,
    /// `None` if there is no dataset at first.
    pub old: Option<Range<u64>>,
    pub new: Range<u64>,
}

fn fill(mut writer: Writer, numbers: Range<u64>) -> Result<()> {
    writer.write(&batch(numbers))?;
    writer.finish().map(drop)
}

fn write(path: &Path, numbers: Range<u64>) -> Result<()> {
    fill(Writer::create_with(path, &WriteOptions::new().progress(&PROGRESS))?, numbers)
}

fn append(path: &Path, numbers: Range<u64>) -> Result<()> {
    fill(Writer::append_with(path, &WriteOptions::new().progress(&PROGRESS))?, numbers)
}

fn replace(path: &Path, numbers: Range<u64>) -> Result<()> {
    let options = CommitOptions::new().replace(true).progress(&PROGRESS);
    commit(path, &[part_of(path, &batch(numbers))?], &options).map(drop)
}

fn build(path: &Path, numbers: Range<u64>) -> Result<()> {
    let cache = Cache::new(path).key(format!("{numbers:?}")).progress(&PROGRESS);
    cache.open_or_build(|writer| writer.write(&batch(numbers))).map(drop)
}

/// Leaves a manifest with a base, and enough of them that the next commit removes one.
fn append_often(path: &Path) -> Result<()> {
    commit(path, &(0..32).map(|row| part(path, row..row + 1)).collect::<Vec<_>>(), &CommitOptions::new())?;
    (32..50).try_for_each(|row| append(path, row..row + 1))
}

pub const SCENARIOS: [Scenario; 7] = [
    Scenario {
        name: "write",
        prepare: |path| write(path, 5..9),
        act: |path| write(path, 0..ROWS),
        old: Some(5..9),
        new: 0..ROWS,
    },
    Scenario { name: "first build", prepare: |_| Ok(()), act: |path| build(path, 0..9), old: None, new: 0..9 },
    Scenario {
        name: "rebuild",
        prepare: |path| build(path, 5..9),
        act: |path| build(path, 0..ROWS),
        old: Some(5..9),
        new: 0..ROWS,
    },
    Scenario { name: "first append", prepare: |_| Ok(()), act: |path| append(path, 0..9), old: None, new: 0..9 },
    Scenario { name: "append", prepare: append_often, act: |path| append(path, 50..99), old: Some(0..50), new: 0..99 },
    Scenario {
        name: "replace",
        prepare: |path| append(path, 5..9),
        act: |path| replace(path, 0..3),
        old: Some(5..9),
        new: 0..3,
    },
    Scenario {
        name: "replace and vacuum",
        prepare: |path| append(path, 5..9),
        act: |path| {
            replace(path, 0..3).and_then(|()| vacuum(path, &VacuumOptions::new().grace(Duration::ZERO))).map(drop)
        },
        old: Some(5..9),
        new: 0..3,
    },
];

pub fn act(name: &str, directory: &Path) -> Result<()> {
    (SCENARIOS.iter().find(|scenario| scenario.name == name).unwrap().act)(&directory.join("data"))
}

impl Scenario {
    pub fn prepared(&self) -> tempfile::TempDir {
        let root = scratch();
        (self.prepare)(&root.path().join("data")).unwrap();
        root
    }

    /// Whether the directory holds the new dataset. An error unless it holds that or the old one, whole.
    pub fn is_new(&self, directory: &Path) -> Result<bool, String> {
        let read = |dataset: Dataset| dataset.verify().and_then(|()| scanned(&dataset));
        let found = match Dataset::open(directory.join("data")).and_then(read) {
            Err(error) if error.io_error().is_some_and(|error| error.kind() == NotFound) => None,
            found => Some(found.map_err(|error| error.to_string())?),
        };
        match found {
            found if found == self.old.clone().map(Vec::from_iter) => Ok(false),
            found if found == Some(self.new.clone().collect()) => Ok(true),
            found => Err(format!("neither old nor new: {:?} rows", found.map(|numbers| numbers.len()))),
        }
    }
}

/// A directory with the same files. They are linked, since no published file is ever edited.
pub fn twin_of(original: &Path) -> tempfile::TempDir {
    let twin = scratch();
    for file in files_in(original) {
        let link = twin.path().join(file.strip_prefix(original).unwrap());
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        fs::hard_link(file, link).unwrap();
    }
    twin
}
