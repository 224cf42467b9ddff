//! What datasets need of any place that keeps files.

use std::fmt::Debug;
use std::path::Path;
use std::time::Duration;

use super::draft::NewFile;
use super::mode::IoMode;
use super::object::Object;
use crate::disk::Turn;
use crate::error::err;
use crate::sys::Audience;
use crate::{Progress, RefResourceView, Result};

/// So many requests hide the latency of a remote store.
pub(crate) const REQUESTS_AT_ONCE: usize = 64;

/// A place that keeps the files of one dataset. Its paths are URLs if it is remote.
pub(crate) trait Store: Debug + Send + Sync {
    /// Whether each call is a request over a network. That is slow unless many run at once, and its reply may be damaged.
    fn is_remote(&self) -> bool;

    fn open(&self, path: &Path, expected: &Expected) -> Result<Box<dyn Object>>;

    /// All of a file, once `check_size` has passed its size.
    fn read(&self, path: &Path, check_size: fn(usize) -> Result<()>) -> Result<RefResourceView<u8>>;

    /// `None` if there is no such file. A link is not followed.
    fn status(&self, path: &Path) -> Result<Option<Status>>;

    fn is_file(&self, path: &Path) -> Result<bool>;

    fn is_directory(&self, path: &Path) -> Result<bool>;

    /// The names in a directory, in no order. A missing directory is empty.
    fn list(&self, directory: &Path) -> Result<Vec<String>>;

    /// Fails if it is known, without trying, that nothing can be written.
    fn check_writable(&self) -> Result<()> {
        Ok(())
    }

    /// Every file below a directory, by its path from there. A file system has links, and is left to its callers.
    fn list_below(&self, directory: &Path) -> Result<Vec<(String, Status)>> {
        Err(err!(Unsupported, "only a bucket is listed as a whole").in_file(directory))
    }

    /// Starts a file at a path that the user chose, to replace what is there. If nothing is, it is open to `audience`.
    fn replace(&self, path: &Path, audience: &Audience) -> Result<NewFile>;

    /// Starts a file with a name that this crate makes. Errors name `shown`.
    fn create(&self, path: &Path, shown: &Path, audience: &Audience) -> Result<NewFile>;

    /// Makes an empty file, which need not be durable.
    fn create_empty(&self, path: &Path) -> Result<()>;

    /// Makes a directory and its ancestors durably, where directories need making.
    fn create_directories(&self, path: &Path) -> Result<()>;

    /// Makes the names in a directory durable.
    fn sync_directory(&self, directory: &Path) -> Result<()>;

    /// Fails unless only one of two writers can claim a name in this directory.
    fn check_exclusive_names(&self, directory: &Path) -> Result<()>;

    /// Waits for a lock, where there are locks.
    fn wait_for_turn(&self, lock: &Path, progress: &Progress) -> Result<Option<Turn>>;

    fn remove(&self, path: &Path) -> Result<()>;
}

/// What a store is made for.
#[derive(Debug, Default)]
pub(crate) struct Purpose {
    pub(crate) mode: IoMode,
    /// The size of all the dataset's files; 0 for a lone file, which knows its own.
    pub(crate) dataset_bytes: u64,
    /// The content ids of those files.
    pub(crate) file_ids: Vec<[u8; 16]>,
    /// Ends every wait for a network once it is cancelled.
    pub(crate) progress: Progress,
}

impl Purpose {
    pub(crate) fn cancelled_by(progress: &Progress) -> Self {
        Self { progress: progress.clone(), ..Self::default() }
    }
}

/// What is known of a file before it is opened. That saves a remote store requests, and tells it of a replacement.
#[derive(Clone, Debug, Default)]
pub(crate) struct Expected {
    pub(crate) id: Option<[u8; 16]>,
    pub(crate) bytes: Option<u64>,
    /// See [`Status::version`].
    pub(crate) version: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Status {
    pub(crate) bytes: u64,
    /// The time since the last write; zero for one in the future.
    pub(crate) age: Duration,
    /// A remote store's tag for these contents.
    pub(crate) version: Option<String>,
}
