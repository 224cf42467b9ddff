//! Where a directory dataset keeps its files, and finding its current manifest.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytemuck::{Pod, Zeroable};

use super::manifest::{Base, Entry, Manifest};
use crate::disk::{LOCK_SUFFIX, Turn, create_directories, list};
use crate::error::{InFile, ensure, err};
use crate::{Error, Progress, Result};

const PART_SUFFIX: &str = ".resv";
const MANIFEST_SUFFIX: &str = ".manifest";

/// A part's name. It is a number, so that no manifest or receipt can spell a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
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
        std::path::absolute(path).map(Self).in_file(path)
    }

    /// Makes whatever is missing.
    pub(super) fn create(path: &Path) -> Result<Self> {
        if std::fs::metadata(path).is_ok_and(|existing| !existing.is_dir()) {
            let cause = "is a file, and only a directory dataset can be added to; append its rows to a new path first";
            return Err(err!(InvalidArgument, "{cause}").in_file(path));
        }
        let directory = Self::at(path)?;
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

    /// The turn that commits and vacuums take.
    pub(crate) fn wait_for_turn(&self, progress: &Progress) -> Result<Turn> {
        Turn::wait(&self.0.join(LOCK_SUFFIX), progress).in_file(&self.0)
    }

    pub(crate) fn part_names(&self) -> Result<Vec<PartName>> {
        list(&self.parts(), |name| PartName::parse(name.strip_suffix(PART_SUFFIX)?)).in_file(self.parts())
    }

    pub(crate) fn manifest_numbers(&self) -> Result<Vec<u64>> {
        let number = |name: &str| {
            let digits = name.strip_suffix(MANIFEST_SUFFIX)?;
            digits.parse().ok().filter(|number| *number > 0 && format!("{number:020}") == digits)
        };
        list(&self.manifests(), number).in_file(self.manifests())
    }

    /// The current manifest's number; 0 if there is none.
    pub(super) fn newest(&self) -> Result<u64> {
        Ok(self.manifest_numbers()?.into_iter().max().unwrap_or(0))
    }

    pub(crate) fn read_manifest(&self, number: u64) -> Result<Manifest> {
        let path = self.manifest(number);
        Manifest::read(&path, number).map_err(vanished).in_file(path)
    }

    pub(super) fn read_base(&self, base: &Base) -> Result<Vec<Entry>> {
        let manifest = self.read_manifest(base.number)?;
        if manifest.as_base() != *base {
            let error = err!(Changed, "this is not the manifest that the current one builds on");
            return Err(error.in_file(self.manifest(base.number)));
        }
        Ok(manifest.entries)
    }

    /// The entries of the dataset's files from number `first` on. Bases that lie before it are not read.
    pub(crate) fn entries_from(&self, manifest: &Manifest, first: u64) -> Result<Vec<Entry>> {
        let (mut entries, mut skip) = (Vec::new(), first as usize);
        for base in &manifest.bases {
            if skip < base.files as usize {
                entries.extend_from_slice(&self.read_base(base)?[skip..]);
            }
            skip = skip.saturating_sub(base.files as usize);
        }
        entries.extend(manifest.entries.iter().skip(skip));
        Ok(entries)
    }

    /// Runs `read` on the current manifest, if there is one, and again on a newer one if it fails: what an outdated
    /// manifest needs may be removed at any time.
    pub(crate) fn with_current<T>(&self, mut read: impl FnMut(Manifest) -> Result<T>) -> Result<Option<T>> {
        let mut number = self.newest()?;
        while number > 0 {
            match self.read_manifest(number).and_then(&mut read) {
                Ok(value) => return Ok(Some(value)),
                Err(error) => {
                    let tried = std::mem::replace(&mut number, self.newest()?);
                    if number <= tried {
                        return Err(error);
                    }
                }
            }
        }
        Ok(None)
    }

    /// Fails unless this library made the directory.
    pub(crate) fn check_is_dataset(&self) -> Result<()> {
        ensure!(self.manifests().is_dir(), InvalidArgument, "not a resview dataset: it has no manifests directory");
        Ok(())
    }
}

/// Names the failure to find a file that a manifest or a receipt promised.
pub(super) fn vanished(error: Error) -> Error {
    let is_gone = |io: &io::Error| matches!(io.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle);
    match error.io_error().is_some_and(is_gone) {
        true => err!(Changed, "this file of the dataset has vanished: it was vacuumed, removed or never copied"),
        false => error,
    }
}
