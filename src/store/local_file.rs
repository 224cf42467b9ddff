//! Reading a file on a mounted file system.

use std::fs::File;
use std::io::IoSliceMut;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::mapping::{Mapping, Stamp};
use super::mode::IoMode;
use super::object::{Object, Reuse, Route};
use crate::disk::{DirectFile, ReadAt, open_regular};
use crate::error::{InFile, ensure};
use crate::parallel::get_or_make;
use crate::{MmapResource, Result, sys};

/// Below this, a direct read costs more in latency than it saves in copying.
const SMALLEST_DIRECT_READ: u64 = 32 << 10;

const DIRECT: Route =
    Route { granule: sys::DIRECT_ALIGNMENT, gap_bytes: SMALLEST_DIRECT_READ, read_bytes: 8 << 20, is_cached: false };

/// What the open files of one dataset share.
#[derive(Clone, Debug)]
pub(super) struct Reading {
    mode: IoMode,
    /// The size of all the files; 0 for a lone file, which knows its own.
    dataset_bytes: u64,
    /// What passes over the data have read.
    passed_bytes: Arc<AtomicU64>,
}

impl Reading {
    pub(super) fn new(mode: IoMode, dataset_bytes: u64) -> Self {
        Self { mode, dataset_bytes, passed_bytes: Arc::default() }
    }

    pub(super) fn open(&self, path: &Path) -> Result<Box<dyn Object>> {
        let open = || {
            let (file, _) = open_regular(path)?;
            let local = LocalFile {
                reading: self.clone(),
                path: std::path::absolute(path)?,
                stamp: Stamp::of(&file.metadata()?),
                file: Arc::new(file),
                direct: OnceLock::new(),
                mapping: OnceLock::new(),
            };
            let is_possible = self.mode != IoMode::Direct || local.len() == 0 || local.direct().is_some();
            ensure!(is_possible, Unsupported, "this file system has no direct I/O; use the auto or read mode");
            if self.mode == IoMode::Mmap {
                let resource = MmapResource::of_published(&local.file, local.len() as usize)?;
                let _ = local.mapping.set(Some(local.watched(resource)?));
            }
            Ok(local)
        };
        Ok(Box::new(open().in_file(path)?))
    }
}

/// It holds one descriptor, and a second once it has been read directly.
#[derive(Debug)]
struct LocalFile {
    reading: Reading,
    path: PathBuf,
    file: Arc<File>,
    stamp: Stamp,
    direct: OnceLock<Option<DirectFile>>,
    mapping: OnceLock<Option<Arc<Mapping>>>,
}

impl Object for LocalFile {
    fn len(&self) -> u64 {
        self.stamp.len
    }

    fn route(&self, sample: Range<u64>, bytes: u64, reuse: Reuse) -> Route {
        let is_large = sample.end - sample.start >= SMALLEST_DIRECT_READ;
        match self.reading.mode {
            IoMode::Direct => DIRECT,
            IoMode::Auto if reuse == Reuse::Once && is_large => {
                let should_warm_cache = self.should_warm_cache(bytes);
                match self.is_in_page_cache(sample) {
                    true => Route { is_cached: true, ..Route::BUFFERED },
                    false if should_warm_cache || self.direct().is_none() => Route::BUFFERED,
                    false => DIRECT,
                }
            }
            IoMode::Auto | IoMode::Mmap | IoMode::Read => Route::BUFFERED,
        }
    }

    fn read(&self, route: Route, offset: u64, targets: &mut [IoSliceMut<'_>], needed: usize) -> Result<()> {
        match (route == DIRECT).then(|| self.direct()).flatten() {
            Some(direct) => direct.read_at_least(targets, offset, needed),
            None => self.file.read_at_least(targets, offset, needed),
        }
    }

    fn mapping(&self) -> Option<&Arc<Mapping>> {
        match self.reading.mode {
            IoMode::Auto => self.mapped().filter(|mapping| mapping.is_local()),
            IoMode::Mmap => self.mapped(),
            IoMode::Read | IoMode::Direct => None,
        }
    }

    fn is_cached(&self, span: Range<u64>) -> bool {
        self.mapping().is_some() && self.is_in_page_cache(span)
    }

    fn map_for_device(&self, span: Range<u64>) -> Option<MmapResource> {
        self.mapping().and_then(|_| MmapResource::guarded(&self.file, span))
    }
}

impl LocalFile {
    /// On a network file system this serves only to ask what is cached, which touches no page.
    fn mapped(&self) -> Option<&Arc<Mapping>> {
        get_or_make(&self.mapping, || self.watched(MmapResource::guarded(&self.file, 0..self.len())?).ok()).as_ref()
    }

    fn watched(&self, resource: MmapResource) -> Result<Arc<Mapping>> {
        Mapping::new(resource, &self.file, &self.path, self.stamp).map(Arc::new)
    }

    fn direct(&self) -> Option<&DirectFile> {
        get_or_make(&self.direct, || DirectFile::reopen(&self.file)).as_ref()
    }

    /// Linux tells a user who may not write the file that all of its mapping is cached, so a read confirms that.
    fn is_in_page_cache(&self, span: Range<u64>) -> bool {
        let pages = span.start as usize..span.end as usize;
        self.mapped().is_none_or(|mapping| mapping.resource().is_cached(pages))
            && !sys::read_would_wait(&self.file, span.start.midpoint(span.end))
    }

    /// Direct reads never fill the page cache. Once passes have covered the dataset it is being read again, and if it
    /// fits in memory, caching it pays.
    fn should_warm_cache(&self, bytes: u64) -> bool {
        let dataset_bytes = self.reading.dataset_bytes.max(self.len());
        // Half a pass of slack, since reads of small chunks overlap at their edges.
        let is_reread = self.reading.passed_bytes.fetch_add(bytes, Relaxed) > dataset_bytes + dataset_bytes / 2;
        is_reread && dataset_bytes <= sys::memory_bytes() / 2
    }
}
