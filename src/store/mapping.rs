//! A mapped file, and whether the file is still what was mapped.

use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use crate::{MmapResource, RefResourceView, Result, sys};

/// What a write to a file moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) len: u64,
    modified: Option<SystemTime>,
    inode: u64,
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self { len: metadata.len(), modified: metadata.modified().ok(), inode: sys::inode_and_its_time(metadata).0 }
    }
}

/// The time of the inode's last change. It moves with a new name or mode, and also with a write whose author put the
/// modification time back, so what was verified holds only while it stays the same.
pub(crate) type Look = i64;

/// All of a file, mapped. It holds no descriptor.
#[derive(Debug)]
pub(crate) struct Mapping {
    resource: Arc<MmapResource>,
    bytes: RefResourceView<u8>,
    file: Weak<File>,
    /// For looking at the file once it is closed.
    path: PathBuf,
    stamp: Stamp,
    is_local: bool,
    was_edited: AtomicBool,
}

impl Mapping {
    pub(super) fn new(resource: MmapResource, file: &Arc<File>, path: &Path, stamp: Stamp) -> Result<Self> {
        let resource = Arc::new(resource);
        Ok(Self {
            bytes: RefResourceView::new(resource.clone())?,
            resource,
            file: Arc::downgrade(file),
            path: path.to_owned(),
            stamp,
            is_local: sys::is_on_local_disk(file),
            was_edited: AtomicBool::new(false),
        })
    }

    /// Not verified, and not sure to stay the same.
    #[inline]
    pub(crate) fn bytes(&self) -> &RefResourceView<u8> {
        &self.bytes
    }

    pub(crate) fn resource(&self) -> &Arc<MmapResource> {
        &self.resource
    }

    pub(super) fn is_local(&self) -> bool {
        self.is_local
    }

    /// Asks the file system about the file. `None` once it has been written, cut or lost.
    ///
    /// That is final: a long write moves the time first and changes the bytes later, so no later look could clear it.
    pub(crate) fn look(&self) -> Option<Look> {
        let metadata = self.file.upgrade().map_or_else(|| self.path.metadata(), |file| file.metadata());
        let same = metadata.ok().filter(|metadata| Stamp::of(metadata) == self.stamp && !self.resource.was_struck());
        if same.is_none() {
            self.was_edited.store(true, SeqCst);
        }
        same.filter(|_| !self.was_edited()).map(|metadata| sys::inode_and_its_time(&metadata).1)
    }

    /// Whether any [`look`](Self::look) has given `None`.
    pub(crate) fn was_edited(&self) -> bool {
        self.was_edited.load(SeqCst)
    }
}
