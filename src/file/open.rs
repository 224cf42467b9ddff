//! An open file, and the choice of how to reach its bytes.

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::blocks::Mapping;
use super::index::{Index, Page, StoredArray};
use super::layout::ContentId;
use super::options::{IoMode, OpenOptions};
use crate::batch::{Metadata, Schema};
use crate::disk::{DirectFile, ReadAt, open_regular};
use crate::error::{InFile, ensure};
use crate::resource::Pool;
use crate::{MmapResource, Result, sys};

/// Below this, a direct read costs more in latency than it saves in copying.
const SMALLEST_DIRECT_READ: u64 = 32 << 10;

const IDLE_BUFFER_BYTES: usize = 16 << 20;

/// One way to reach a file's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Mapped,
    Buffered,
    Direct,
}

/// What the files of one open dataset share.
#[derive(Debug)]
pub(crate) struct ReadContext {
    pub(crate) options: OpenOptions,
    /// Buffers for reads that bring no pool of their own.
    pub(crate) pool: Pool,
    /// The size of all the files; 0 for a lone file, which knows its own.
    dataset_bytes: u64,
    direct_bytes: AtomicU64,
}

impl ReadContext {
    pub(crate) fn new(options: &OpenOptions, dataset_bytes: u64) -> Arc<Self> {
        let pool = Pool::host(IDLE_BUFFER_BYTES);
        Arc::new(Self { options: options.clone(), pool, dataset_bytes, direct_bytes: AtomicU64::new(0) })
    }
}

/// An open `.resv` file. It holds one descriptor, and a second once it has been read directly.
///
/// Every error from its methods names the file.
pub(crate) struct DataFile {
    path: PathBuf,
    bytes: u64,
    file: Arc<File>,
    direct: OnceLock<Option<DirectFile>>,
    pub(super) mapping: Option<Mapping>,
    pub(super) index: Index,
    pub(super) context: Arc<ReadContext>,
}

impl DataFile {
    pub(crate) fn open(path: &Path, context: &Arc<ReadContext>) -> Result<Self> {
        let (file, bytes) = open_regular(path)?;
        Self::over(path, Arc::new(file), bytes, context).in_file(path)
    }

    fn over(path: &Path, file: Arc<File>, bytes: u64, context: &Arc<ReadContext>) -> Result<Self> {
        let index = Index::open(file.clone(), bytes)?;
        let map = || Mapping::new(MmapResource::of_published(&file, bytes as usize)?, index.directory.blocks);
        let mapping = match context.options.io {
            IoMode::Auto => map().ok(),
            IoMode::Mmap => Some(map()?),
            IoMode::Read | IoMode::Direct => None,
        };
        let opened = Self {
            path: path.to_owned(),
            bytes,
            file,
            direct: OnceLock::new(),
            mapping,
            index,
            context: context.clone(),
        };
        let satisfied = context.options.io != IoMode::Direct || opened.direct().is_some();
        ensure!(satisfied, Unsupported, "this file system has no direct I/O; use the auto or read mode");
        Ok(opened)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The file's size.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn id(&self) -> ContentId {
        self.index.id()
    }

    pub(crate) fn schema(&self) -> &Schema {
        &self.index.schema
    }

    pub(crate) fn metadata(&self) -> Result<Metadata> {
        self.index.metadata().in_file(&self.path)
    }

    /// The writer's note of where the contents came from; empty if it left none.
    pub(crate) fn origin(&self) -> Result<Vec<u8>> {
        self.index.origin().in_file(&self.path)
    }

    pub(crate) fn rows(&self) -> u64 {
        self.index.directory.rows
    }

    pub(crate) fn page_count(&self) -> u64 {
        self.index.directory.pages
    }

    /// `number` must be below the page count.
    pub(crate) fn page(&self, number: u64) -> Result<Page> {
        self.index.page(number).in_file(&self.path)
    }

    /// The page that holds one of this file's rows.
    pub(crate) fn page_of(&self, row: u64) -> Result<Page> {
        self.index.page_of(row).in_file(&self.path)
    }

    pub(crate) fn array_count(&self) -> u64 {
        self.index.directory.arrays
    }

    /// The arrays in name order.
    pub(crate) fn arrays(&self) -> impl Iterator<Item = Result<StoredArray>> {
        (0..self.array_count()).map(|number| self.index.array(number).in_file(&self.path))
    }

    pub(crate) fn find_array(&self, name: &str) -> Result<Option<StoredArray>> {
        self.index.find_array(name).in_file(&self.path)
    }

    /// The access for single rows and arrays, which lean on the page cache unless the user said otherwise.
    pub(crate) fn random_access(&self) -> Access {
        match (&self.mapping, self.context.options.io) {
            (Some(_), _) => Access::Mapped,
            (None, IoMode::Direct) => Access::Direct,
            (None, _) => Access::Buffered,
        }
    }

    /// The access for one large read in a pass over the data. Ask once for each read: the asking is counted.
    pub(crate) fn bulk_access(&self, span: Range<u64>) -> Access {
        let len = span.end - span.start;
        let is_cold = self.context.options.io == IoMode::Auto
            && len >= SMALLEST_DIRECT_READ
            && self.mapping.as_ref().is_some_and(|mapping| !self.is_cached(mapping, span));
        if is_cold && !self.should_warm_cache(len) && self.direct().is_some() {
            Access::Direct
        } else {
            self.random_access()
        }
    }

    /// Linux tells a user who may not write the file that all of its mapping is cached, so a read confirms that.
    fn is_cached(&self, mapping: &Mapping, span: Range<u64>) -> bool {
        mapping.is_cached(span.clone()) && !sys::read_would_wait(&self.file, span.start.midpoint(span.end))
    }

    /// Direct reads never fill the page cache. Once they have covered the dataset it is being read again, and if it
    /// fits in memory, caching it pays.
    fn should_warm_cache(&self, len: u64) -> bool {
        let dataset_bytes = self.context.dataset_bytes.max(self.bytes);
        // Half a pass of slack, since reads of small chunks overlap at their edges.
        let is_reread = self.context.direct_bytes.fetch_add(len, Relaxed) > dataset_bytes + dataset_bytes / 2;
        is_reread && dataset_bytes <= sys::memory_bytes() / 2
    }

    /// The source behind an access that copies. For a mapped one, that is the page cache.
    pub(super) fn source(&self, access: Access) -> &dyn ReadAt {
        match (access == Access::Direct).then(|| self.direct()).flatten() {
            Some(direct) => direct,
            None => &*self.file,
        }
    }

    fn direct(&self) -> Option<&DirectFile> {
        if self.direct.get().is_none() {
            // Opened outside the cell, so that a fork meanwhile does not leave the child waiting for it.
            let _ = self.direct.set(DirectFile::reopen(&self.file));
        }
        self.direct.get()?.as_ref()
    }
}

impl fmt::Debug for DataFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataFile").field("path", &self.path).field("id", &self.id()).finish_non_exhaustive()
    }
}
