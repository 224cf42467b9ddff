//! Where a directory dataset keeps its files.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytemuck::{Pod, Zeroable};

use crate::disk::{LOCK_SUFFIX, Turn, absolute, create_directories, list};
use crate::error::{InFile, ensure, err};
use crate::sys::Audience;
use crate::{Error, Progress, Result};

const PART_SUFFIX: &str = ".resv";
const MANIFEST_SUFFIX: &str = ".manifest";
const MARK_SUFFIX: &str = ".committed";

/// A part's name. It is a number, so that no manifest or receipt can spell a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct PartName(pub(super) [u8; 16]);

impl PartName {
    pub(super) fn random() -> Self {
        // The keys come from the system's generator, but a forked child shares its parent's.
        let half = || u128::from(RandomState::new().hash_one((std::process::id(), SystemTime::now())));
        Self((half() << 64 | half()).to_be_bytes())
    }

    /// Takes only what `Display` writes.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let name = Self(u128::from_str_radix(text, 16).ok()?.to_be_bytes());
        (name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for PartName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// The absolute path of a directory dataset, which a later change of working directory cannot redirect.
#[derive(Clone, Debug)]
pub(crate) struct Directory(PathBuf);

impl Directory {
    pub(crate) fn at(path: &Path) -> Result<Self> {
        absolute(path).map(Self)
    }

    /// Makes whatever is missing.
    pub(super) fn create(path: &Path) -> Result<Self> {
        let directory = Self::at(path)?;
        if std::fs::metadata(path).is_ok_and(|existing| !existing.is_dir()) {
            let cause = "is a file, and only a directory dataset can be added to; append its rows to a new path first";
            return Err(err!(InvalidArgument, "{cause}").in_file(path));
        }
        [directory.parts(), directory.manifests()].iter().try_for_each(|new| create_directories(new)).in_file(path)?;
        Ok(directory)
    }

    pub(crate) fn root(&self) -> &Path {
        &self.0
    }

    pub(crate) fn parts(&self) -> PathBuf {
        self.0.join("parts")
    }

    pub(crate) fn manifests(&self) -> PathBuf {
        self.0.join("manifests")
    }

    pub(crate) fn part(&self, name: PartName) -> PathBuf {
        self.parts().join(format!("{name}{PART_SUFFIX}"))
    }

    pub(crate) fn manifest(&self, number: u64) -> PathBuf {
        self.manifests().join(format!("{number:020}{MANIFEST_SUFFIX}"))
    }

    /// An empty file which says that this manifest was committed.
    pub(super) fn mark(&self, number: u64) -> PathBuf {
        self.0.join(format!("{number:020}{MARK_SUFFIX}"))
    }

    /// The highest mark's number; 0 if there is none.
    pub(super) fn marked(&self) -> Result<u64> {
        Ok(numbers_in(&self.0, MARK_SUFFIX)?.into_iter().max().unwrap_or(0))
    }

    /// Marks a manifest that is durable, and removes the lower marks. A failure only lets its loss go unnoticed.
    pub(super) fn set_mark(&self, number: u64) {
        if std::fs::File::create_new(self.mark(number)).is_ok() {
            let mut marks = numbers_in(&self.0, MARK_SUFFIX).unwrap_or_default();
            marks.sort_unstable();
            marks.iter().rev().skip(1).for_each(|&lower| _ = std::fs::remove_file(self.mark(lower)));
        }
    }

    /// Those who can read the current manifest. New files are open to no one else.
    pub(super) fn audience(&self) -> Result<Audience> {
        let mut audience = Audience::EVERYONE;
        let current = self.manifest(self.newest()?);
        if let Ok(metadata) = std::fs::metadata(&current) {
            audience.narrow(&current, &metadata);
        }
        Ok(audience)
    }

    /// The turn that commits and vacuums take.
    pub(crate) fn wait_for_turn(&self, progress: &Progress) -> Result<Turn> {
        Turn::wait(&self.0.join(LOCK_SUFFIX), progress).in_file(&self.0)
    }

    pub(crate) fn part_names(&self) -> Result<Vec<PartName>> {
        list(&self.parts(), |name| PartName::parse(name.strip_suffix(PART_SUFFIX)?)).in_file(self.parts())
    }

    pub(crate) fn manifest_numbers(&self) -> Result<Vec<u64>> {
        numbers_in(&self.manifests(), MANIFEST_SUFFIX)
    }

    /// The current manifest's number; 0 if there is none.
    pub(crate) fn newest(&self) -> Result<u64> {
        Ok(self.manifest_numbers()?.into_iter().max().unwrap_or(0))
    }

    /// Fails unless this library made the directory.
    pub(crate) fn check_is_dataset(&self) -> Result<()> {
        ensure!(self.manifests().is_dir(), InvalidArgument, "not a resview dataset: it has no manifests directory");
        Ok(())
    }
}

/// Those who can read all of these datasets, each a file or a directory. If one has gone, only the owner.
pub(crate) fn audience_of(datasets: &[PathBuf]) -> Audience {
    let mut paths = datasets.to_vec();
    let mut audience = if paths.iter().all(|path| path.exists()) { Audience::EVERYONE } else { Audience::OWNER };
    for directory in datasets.iter().filter_map(|path| Directory::at(path).ok()) {
        paths.extend([directory.parts(), directory.manifests()]);
        paths.extend(directory.newest().map(|number| directory.manifest(number)));
        paths.extend(directory.part_names().into_iter().flatten().map(|name| directory.part(name)));
    }
    for (path, metadata) in paths.iter().filter_map(|path| Some((path, path.metadata().ok()?))) {
        audience.narrow(path, &metadata);
    }
    audience
}

fn numbers_in(directory: &Path, suffix: &str) -> Result<Vec<u64>> {
    let number = |name: &str| {
        let digits = name.strip_suffix(suffix)?;
        digits.parse().ok().filter(|number| *number > 0 && format!("{number:020}") == digits)
    };
    list(directory, number).in_file(directory)
}

/// Names the failure to find a file that a manifest or a receipt promised.
pub(super) fn vanished(error: Error) -> Error {
    let is_gone = |io: &io::Error| matches!(io.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle);
    match error.io_error().is_some_and(is_gone) {
        true => err!(Changed, "this file of the dataset has vanished: it was vacuumed, removed or never copied"),
        false => error,
    }
}
