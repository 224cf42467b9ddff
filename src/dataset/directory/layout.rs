//! Where a directory dataset keeps its files.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytemuck::{Pod, Zeroable};

use crate::dataset::{IoMode, OpenOptions, StorageOptions};
use crate::disk::{LOCK_SUFFIX, Turn};
use crate::error::{InFile, ensure, err};
use crate::file::ReadContext;
use crate::store::{Purpose, Store, fixed_path, store_at};
use crate::sys::Audience;
use crate::url::is_url;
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

/// A directory dataset's place, which a later change of working directory cannot redirect.
#[derive(Clone, Debug)]
pub(crate) struct Directory {
    root: PathBuf,
    pub(crate) store: Arc<dyn Store>,
    pub(super) storage: StorageOptions,
}

impl Directory {
    /// `progress` can cancel its waits for a network.
    pub(crate) fn at(path: &Path, storage: &StorageOptions, progress: &Progress) -> Result<Self> {
        // What is read to change a dataset is not read again.
        let storage = storage.without_cache();
        let store = store_at(path, &storage, Purpose::cancelled_by(progress))?;
        Ok(Self { root: fixed_path(path)?, store, storage })
    }

    /// Makes whatever is missing.
    pub(crate) fn create(path: &Path, storage: &StorageOptions, progress: &Progress) -> Result<Self> {
        let directory = Self::at(path, storage, progress)?;
        let store = &directory.store;
        store.check_writable().in_file(path)?;
        if store.is_file(path)? {
            let cause = "is a file, and only a directory dataset can be added to; append its rows to a new path first";
            return Err(err!(InvalidArgument, "{cause}").in_file(path));
        }
        let mut holders = [directory.parts(), directory.manifests()].into_iter();
        holders.try_for_each(|new| store.create_directories(&new)).in_file(path)?;
        Ok(directory)
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// For opening its parts to describe them.
    pub(super) fn read_context(&self) -> Result<Arc<ReadContext>> {
        ReadContext::new(&self.root, &OpenOptions::new().io(IoMode::Read).storage(&self.storage), Purpose::default())
    }

    pub(crate) fn parts(&self) -> PathBuf {
        self.root.join("parts")
    }

    pub(crate) fn manifests(&self) -> PathBuf {
        self.root.join("manifests")
    }

    pub(crate) fn part(&self, name: PartName) -> PathBuf {
        self.parts().join(format!("{name}{PART_SUFFIX}"))
    }

    pub(crate) fn manifest(&self, number: u64) -> PathBuf {
        self.manifests().join(format!("{number:020}{MANIFEST_SUFFIX}"))
    }

    /// An empty file which says that this manifest was committed.
    pub(super) fn mark(&self, number: u64) -> PathBuf {
        self.root.join(format!("{number:020}{MARK_SUFFIX}"))
    }

    /// The highest mark's number; 0 if there is none.
    pub(super) fn marked(&self) -> Result<u64> {
        Ok(self.numbers_in(&self.root, MARK_SUFFIX)?.into_iter().max().unwrap_or(0))
    }

    /// Marks a manifest that is durable, and removes the lower marks. A failure only lets its loss go unnoticed.
    pub(super) fn set_mark(&self, number: u64) {
        if self.store.create_empty(&self.mark(number)).is_ok() {
            let mut marks = self.numbers_in(&self.root, MARK_SUFFIX).unwrap_or_default();
            marks.sort_unstable();
            marks.iter().rev().skip(1).for_each(|&lower| _ = self.store.remove(&self.mark(lower)));
        }
    }

    /// Those who can read the current manifest. New files are open to no one else.
    pub(super) fn audience(&self) -> Result<Audience> {
        let mut audience = Audience::EVERYONE;
        if self.store.is_remote() {
            return Ok(audience);
        }
        let current = self.manifest(self.newest()?);
        if let Ok(metadata) = std::fs::metadata(&current) {
            audience.narrow(&current, &metadata);
        }
        Ok(audience)
    }

    /// Fails unless only one of two commits can claim a number.
    pub(super) fn check_can_commit(&self) -> Result<()> {
        self.store.check_exclusive_names(&self.manifests()).in_file(&self.root)
    }

    /// The turn that commits and vacuums take.
    pub(crate) fn wait_for_turn(&self, progress: &Progress) -> Result<Option<Turn>> {
        self.store.wait_for_turn(&self.root.join(LOCK_SUFFIX), progress).in_file(&self.root)
    }

    pub(crate) fn part_names(&self) -> Result<Vec<PartName>> {
        let names = self.store.list(&self.parts())?;
        Ok(names.iter().filter_map(|name| PartName::parse(name.strip_suffix(PART_SUFFIX)?)).collect())
    }

    pub(crate) fn manifest_numbers(&self) -> Result<Vec<u64>> {
        self.numbers_in(&self.manifests(), MANIFEST_SUFFIX)
    }

    /// The current manifest's number; 0 if there is none.
    pub(crate) fn newest(&self) -> Result<u64> {
        Ok(self.manifest_numbers()?.into_iter().max().unwrap_or(0))
    }

    /// Fails unless this library made the directory.
    pub(crate) fn check_is_dataset(&self) -> Result<()> {
        // A bucket has no empty directories.
        let is_ours =
            self.store.is_directory(&self.manifests())? || (self.store.is_remote() && !self.part_names()?.is_empty());
        ensure!(is_ours, InvalidArgument, "not a resview dataset: it has no manifests directory");
        Ok(())
    }

    fn numbers_in(&self, directory: &Path, suffix: &str) -> Result<Vec<u64>> {
        let number = |name: &String| {
            let digits = name.strip_suffix(suffix)?;
            digits.parse().ok().filter(|number| *number > 0 && format!("{number:020}") == digits)
        };
        Ok(self.store.list(directory)?.iter().filter_map(number).collect())
    }
}

/// Those who can read all of these datasets, each a file or a directory. If one has gone or is remote, only the owner.
pub(crate) fn audience_of(datasets: &[PathBuf]) -> Audience {
    let mut paths = datasets.to_vec();
    let mut audience = if paths.iter().all(|path| path.exists()) { Audience::EVERYONE } else { Audience::OWNER };
    let local = datasets.iter().filter(|path| !is_url(path));
    for directory in local.filter_map(|path| Directory::at(path, &StorageOptions::new(), &Progress::new()).ok()) {
        paths.extend([directory.parts(), directory.manifests()]);
        paths.extend(directory.newest().map(|number| directory.manifest(number)));
        paths.extend(directory.part_names().into_iter().flatten().map(|name| directory.part(name)));
    }
    for (path, metadata) in paths.iter().filter_map(|path| Some((path, path.metadata().ok()?))) {
        audience.narrow(path, &metadata);
    }
    audience
}

/// Names the failure to find a file that a manifest or a receipt promised.
pub(super) fn vanished(error: Error) -> Error {
    let is_gone = |io: &io::Error| matches!(io.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle);
    match error.io_error().is_some_and(is_gone) {
        true => err!(Changed, "this file of the dataset has vanished: it was vacuumed, removed or never copied"),
        false => error,
    }
}
