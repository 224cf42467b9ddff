//! An open file.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use super::heads::HeadCache;
use super::index::{Index, Page, StoredArray};
use super::layout::ContentId;
use super::mapped::MappedFile;
use super::options::OpenOptions;
use crate::batch::{Metadata, Schema};
use crate::error::InFile;
use crate::parallel::get_or_make;
use crate::store::{Expected, IoMode, Object, Purpose, Store, healed, store_at};
use crate::{MmapResource, Result};

/// What the files of one open dataset share.
#[derive(Debug)]
pub(crate) struct ReadContext {
    pub(crate) options: OpenOptions,
    store: Arc<dyn Store>,
    /// Counts epochs and their like. What was verified in a private mapping holds for one of them.
    pass: AtomicU64,
    pub(super) heads: HeadCache,
}

impl ReadContext {
    /// For the dataset at `path`. `purpose` gets its mode from the options.
    pub(crate) fn new(path: &Path, options: &OpenOptions, purpose: Purpose) -> Result<Arc<Self>> {
        let store = store_at(path, &options.storage, Purpose { mode: options.io, ..purpose })?;
        let mut options = options.clone();
        if store.is_remote() {
            // Nothing can be mapped, and only checksums keep a disk cache right.
            options = options.io(IoMode::Read).checksums(true);
        }
        Ok(Arc::new(Self { options, store, pass: AtomicU64::new(0), heads: HeadCache::new() }))
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.store.is_remote()
    }

    /// Whether callers get views of the files' mappings.
    pub(crate) fn lends_views(&self) -> bool {
        self.options.io == IoMode::Mmap
    }

    pub(crate) fn pass(&self) -> u64 {
        self.pass.load(SeqCst)
    }

    /// Has mapped blocks verified again, since a disk can go bad without any change to the file's times.
    pub(crate) fn start_pass(&self) {
        if !self.lends_views() {
            self.pass.fetch_add(1, SeqCst);
        }
    }
}

/// An open `.resv` file. Every error from its methods names the file.
pub(crate) struct DataFile {
    path: PathBuf,
    mapped: OnceLock<Option<Arc<MappedFile>>>,
    pub(super) index: Index,
    pub(super) context: Arc<ReadContext>,
}

impl DataFile {
    /// Whether it has the expected id is for the caller to check.
    pub(crate) fn open(path: &Path, expected: &Expected, context: &Arc<ReadContext>) -> Result<Self> {
        let object: Arc<dyn Object> = context.store.open(path, expected)?.into();
        let read_index = |_| {
            let index = Index::open(Arc::clone(&object))?;
            // The disk cache may hold the index of a file that once stood in this one's place.
            let is_other = expected.id.is_some_and(|id| id != index.id().0);
            if is_other && object.distrust(0..object.len())? { Index::open(Arc::clone(&object)) } else { Ok(index) }
        };
        let index = healed(&*object, 0..object.len(), read_index).in_file(path)?;
        object.identify(index.id().0);
        Ok(Self { path: path.to_owned(), mapped: OnceLock::new(), index, context: Arc::clone(context) })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The file's size.
    pub(crate) fn bytes(&self) -> u64 {
        self.index.object.len()
    }

    pub(crate) fn id(&self) -> ContentId {
        self.index.id()
    }

    pub(crate) fn schema(&self) -> &Schema {
        &self.index.schema
    }

    /// What the writer asked payloads to be aligned to.
    pub(crate) fn alignment(&self) -> usize {
        self.index.header.alignment as usize
    }

    /// Bytes under one checksum: a power of two, and a multiple of 4 KiB.
    pub(crate) fn block_bytes(&self) -> usize {
        self.index.header.block_bytes as usize
    }

    /// Whether its writer was asked to compress anything.
    pub(crate) fn may_be_compressed(&self) -> bool {
        self.index.header.may_be_compressed()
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

    /// The file's mapping, if its store gives one.
    pub(crate) fn mapped(&self) -> Option<&Arc<MappedFile>> {
        let map = || MappedFile::of(&self.index, &self.path, self.context.options.checksums, self.context.pass());
        get_or_make(&self.mapped, || map().map(Arc::new)).as_ref()
    }

    pub(crate) fn is_cached(&self, span: Range<u64>) -> bool {
        self.index.object.is_cached(span)
    }

    /// See [`Object::map_for_device`](crate::store::Object::map_for_device).
    pub(crate) fn map_for_device(&self, span: Range<u64>) -> Option<MmapResource> {
        self.index.object.map_for_device(span)
    }

    /// Looks at a file that lends views, so that it lends no more once it has been edited.
    pub(crate) fn refresh_views(&self) {
        if let Some(mapped) = self.context.lends_views().then(|| self.mapped()).flatten() {
            mapped.refresh();
        }
    }
}

impl fmt::Debug for DataFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataFile").field("path", &self.path).field("id", &self.id()).finish_non_exhaustive()
    }
}
