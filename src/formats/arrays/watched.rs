//! Noticing that a file with no checksums was overwritten in place, by its size and times.

use std::fs::{self, File, Metadata};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::disk::open_regular;
use crate::error::{InFile, err};
use crate::{Error, Result};

/// Two writes within one tick of the kernel's clock, which is 10 ms at most, can give a file the same times.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// An open file, and how it stood when it was opened.
#[derive(Clone, Debug)]
pub(super) struct WatchedFile {
    pub(super) file: Arc<File>,
    path: Arc<Path>,
    opened: Stamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Stamp {
    len: u64,
    modified: Option<SystemTime>,
    /// Unlike `modified`, no program can set this back. It also moves when the file gains or loses a name.
    status_changed: (i64, i64),
    names: u64,
    inode: u64,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let (status_changed, names, inode) = {
            use std::os::unix::fs::MetadataExt;
            ((metadata.ctime(), metadata.ctime_nsec()), metadata.nlink(), metadata.ino())
        };
        #[cfg(not(unix))]
        let (status_changed, names, inode) = Default::default();
        Self { len: metadata.len(), modified: metadata.modified().ok(), status_changed, names, inode }
    }

    /// A file that was deleted, or replaced by a rename, keeps its bytes for those who have it open.
    fn has_bytes_of(self, earlier: Self) -> bool {
        let status_is_explained = self.status_changed == earlier.status_changed || self.names != earlier.names;
        self.len == earlier.len && self.modified == earlier.modified && status_is_explained
    }
}

impl WatchedFile {
    /// Returns once any further write would move the file's times.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let (file, _) = open_regular(path)?;
        let opened = Stamp::of(&file.metadata().in_file(path)?);
        if let Some(age) = opened.modified.and_then(|time| time.elapsed().ok()) {
            std::thread::sleep(CLOCK_TICK.saturating_sub(age));
        }
        Ok(Self { file: Arc::new(file), path: path.into(), opened })
    }

    /// The outcome of reading the open file, unless the file has changed: then neither values nor errors mean anything.
    ///
    /// A write moves the times before it changes any byte, so one look after the read is enough.
    pub(super) fn unless_changed<T>(&self, outcome: Result<T>) -> Result<T> {
        let now = Stamp::of(&self.file.metadata().in_file(&self.path)?);
        if now.has_bytes_of(self.opened) { outcome } else { Err(self.changed()) }
    }

    /// As [`unless_changed`](Self::unless_changed), for a read that opened the path again.
    pub(super) fn unless_replaced<T>(&self, outcome: Result<T>) -> Result<T> {
        let now = fs::metadata(&self.path).map(|metadata| Stamp::of(&metadata));
        let is_same = now.is_ok_and(|now| now.inode == self.opened.inode && now.has_bytes_of(self.opened));
        if is_same { outcome } else { Err(self.changed()) }
    }

    fn changed(&self) -> Error {
        err!(Changed, "the file has changed since it was opened; open it again").in_file(&self.path)
    }
}
