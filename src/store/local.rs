//! A mounted file system as a store.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::draft::{Draft, NewFile};
use super::interface::{Expected, Purpose, Status, Store};
use super::local_file::Reading;
use super::object::Object;
use crate::disk::{self, ReadAt, StagedFile, Turn, age_of, open_regular};
use crate::error::InFile;
use crate::sys::{self, Audience};
use crate::{Progress, RefResourceView, RefResourceViewMut, Result};

#[derive(Debug)]
pub(super) struct LocalStore(Reading);

impl LocalStore {
    pub(super) fn new(purpose: &Purpose) -> Self {
        Self(Reading::new(purpose.mode, purpose.dataset_bytes))
    }
}

impl Store for LocalStore {
    fn is_remote(&self) -> bool {
        false
    }

    fn open(&self, path: &Path, _: &Expected) -> Result<Box<dyn Object>> {
        self.0.open(path)
    }

    fn read(&self, path: &Path, check_size: fn(usize) -> Result<()>) -> Result<RefResourceView<u8>> {
        let (file, len) = open_regular(path)?;
        check_size(len as usize)?;
        let mut bytes = RefResourceViewMut::zeroed(len as usize)?;
        file.read_into(&mut bytes, 0)?;
        Ok(bytes.freeze())
    }

    fn status(&self, path: &Path) -> Result<Option<Status>> {
        match fs::symlink_metadata(path) {
            Ok(metadata) => Ok(Some(Status { bytes: metadata.len(), age: age_of(&metadata), version: None })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).in_file(path),
        }
    }

    /// Or anything else that is no directory.
    fn is_file(&self, path: &Path) -> Result<bool> {
        Ok(fs::metadata(path).is_ok_and(|existing| !existing.is_dir()))
    }

    fn is_directory(&self, path: &Path) -> Result<bool> {
        Ok(path.is_dir())
    }

    fn list(&self, directory: &Path) -> Result<Vec<String>> {
        disk::list(directory, |name| Some(name.to_owned())).in_file(directory)
    }

    fn replace(&self, path: &Path, audience: &Audience) -> Result<NewFile> {
        Ok(Box::new(StagedFile::create_for(path, audience)?))
    }

    fn create(&self, path: &Path, shown: &Path, audience: &Audience) -> Result<NewFile> {
        Ok(Box::new(StagedFile::create_own(path, audience)?.shown_as(shown)))
    }

    fn create_empty(&self, path: &Path) -> Result<()> {
        File::create_new(path).map(drop).in_file(path)
    }

    fn create_directories(&self, path: &Path) -> Result<()> {
        Ok(disk::create_directories(path)?)
    }

    fn sync_directory(&self, directory: &Path) -> Result<()> {
        Ok(sys::sync_directory(directory)?)
    }

    fn check_exclusive_names(&self, directory: &Path) -> Result<()> {
        disk::check_exclusive_names(directory)
    }

    fn wait_for_turn(&self, lock: &Path, progress: &Progress) -> Result<Option<Turn>> {
        Turn::wait(lock, progress).map(Some)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        fs::remove_file(path).in_file(path)
    }
}

impl Draft for StagedFile {
    fn target(&self) -> &Path {
        self.target()
    }

    fn destination(&self) -> &Path {
        self.absolute_target()
    }

    fn scratch_directory(&self) -> PathBuf {
        self.directory().to_owned()
    }

    fn sync(&mut self) -> Result<()> {
        self.sync()
    }

    fn take_name(&mut self) -> Result<()> {
        self.take_name()
    }

    fn claim_name(&mut self) -> Result<bool> {
        self.claim_name()
    }

    fn sync_name(&self) -> Result<()> {
        self.sync_directory()
    }

    fn successor(&self) -> Result<NewFile> {
        let next = Self::create_for(self.absolute_target(), &Audience::OWNER)?.shown_as(self.target());
        sys::copy_permissions(self.temporary_path(), next.file());
        Ok(Box::new(next))
    }

    fn local_copy(&mut self) -> Result<&Path> {
        Ok(self.temporary_path())
    }
}
