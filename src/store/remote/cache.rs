//! The room in a disk cache.
//!
//! Under a shuffle every block is used once an epoch, so replacing one of a dataset's blocks by another only loses
//! hits. A full cache therefore keeps what it has. It gives up only the files of other datasets, and only those that
//! nobody has used since this one first needed room, so that datasets which are read together leave each other alone.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use super::ledger::Ledger;
use crate::disk::{absolute, list};
use crate::error::InFile;
use crate::parallel::get_or_make;
use crate::{Result, sys};

const SUFFIX: &str = ".blocks";

/// A cache that was found full is left alone for this long, or for so many times as long as finding that took.
const SHORTEST_REST: Duration = Duration::from_secs(2);
const REST_FACTOR: u32 = 50;

/// The share of the limit that is freed at once, since each time the whole directory is read.
const FREED_AT_ONCE: u64 = 16;

/// The share of the limit that is left for the file system's own records.
const OVERHEAD: u64 = 128;

/// One dataset's view of a cache. No failure of its disk is an error: the bytes are then not kept.
#[derive(Debug)]
pub(super) struct DiskCache {
    directory: PathBuf,
    limit: u64,
    /// Sorted.
    own_files: Vec<[u8; 16]>,
    first_need: OnceLock<SystemTime>,
    opened: Instant,
    /// In milliseconds since `opened`.
    rests_until: AtomicU64,
}

impl DiskCache {
    pub(super) fn open(parent: &Path, limit: u64, mut own_files: Vec<[u8; 16]>) -> Result<Self> {
        let directory = absolute(parent)?.join(format!("resview-{}", sys::user()));
        match sys::create_private_directory(&directory) {
            Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {}
            made => made.in_file(&directory)?,
        }
        own_files.sort_unstable();
        let rests_until = AtomicU64::new(0);
        let cache =
            Self { directory, limit, own_files, first_need: OnceLock::new(), opened: Instant::now(), rests_until };
        cache.trim();
        Ok(cache)
    }

    /// The file for the blocks of one object. It is made if there is room for its first `new_bytes`.
    pub(super) fn file(&self, id: [u8; 16], new_bytes: u64) -> Option<File> {
        let path = self.directory.join(format!("{:032x}{SUFFIX}", u128::from_be_bytes(id)));
        let create = || {
            // Someone may have removed the directory.
            let is_there = !self.is_resting() && sys::create_private_directory(&self.directory).is_ok();
            (is_there && self.reserve(new_bytes, id)).then(|| sys::private_file().create(true).open(&path).ok())?
        };
        sys::private_file().open(&path).ok().or_else(create)
    }

    /// Whether the cache or its disk was full a moment ago.
    pub(super) fn is_resting(&self) -> bool {
        (self.opened.elapsed().as_millis() as u64) < self.rests_until.load(Relaxed)
    }

    pub(super) fn rest(&self, at_least: Duration) {
        self.rests_until.fetch_max((self.opened.elapsed() + at_least.max(SHORTEST_REST)).as_millis() as u64, Relaxed);
    }

    /// Counts bytes that are about to be written to the file of `id`, if there is room for them.
    pub(super) fn reserve(&self, bytes: u64, id: [u8; 16]) -> bool {
        let first_need = *get_or_make(&self.first_need, SystemTime::now);
        let most = (self.limit - self.limit / OVERHEAD).checked_sub(bytes);
        let mut counting_time = Duration::ZERO;
        let reserved = Ledger::with(&self.directory, |ledger| {
            let most = most.filter(|_| !self.is_resting())?;
            let used = ledger.read().filter(|&used| used <= most).unwrap_or_else(|| {
                let start = Instant::now();
                let may_go = |file: &CachedFile| file.id != id && !self.owns(file) && file.last_use < first_need;
                let used = self.evict(&ledger, most, may_go);
                counting_time = start.elapsed();
                used
            });
            (used <= most).then(|| ledger.write(used + bytes))?
        });
        if reserved.is_none() && !self.is_resting() {
            self.rest(counting_time * REST_FACTOR);
        }
        reserved.is_some()
    }

    /// Brings a cache that was filled under a higher limit down to this one.
    fn trim(&self) {
        Ledger::with(&self.directory, |ledger| {
            ledger.read().filter(|&used| used > self.limit).map(|_| self.evict(&ledger, self.limit, |_| true))
        });
    }

    fn owns(&self, file: &CachedFile) -> bool {
        self.own_files.binary_search(&file.id).is_ok()
    }

    /// Counts the files afresh and, if they take more than `most`, removes some that `may_go`. Returns the new count.
    fn evict(&self, ledger: &Ledger<'_>, most: u64, may_go: impl Fn(&CachedFile) -> bool) -> u64 {
        let mut files = list(&self.directory, |name| CachedFile::at(&self.directory, name)).unwrap_or_default();
        files.sort_by_key(|file| (self.owns(file), file.last_use));
        let counted = ledger.read();
        let under_way = counted.filter(|_| !ledger.is_settled()).unwrap_or(0);
        let mut used = files.iter().map(|file| file.bytes).sum::<u64>().max(under_way);
        let goal = if used > most { most.saturating_sub(self.limit / FREED_AT_ONCE) } else { most };
        for file in files.iter().filter(|file| may_go(file)) {
            if used > goal && fs::remove_file(&file.path).is_ok() {
                used -= file.bytes;
            }
        }
        if counted != Some(used) {
            ledger.write(used);
        }
        used
    }
}

struct CachedFile {
    path: PathBuf,
    id: [u8; 16],
    bytes: u64,
    last_use: SystemTime,
}

impl CachedFile {
    fn at(directory: &Path, name: &str) -> Option<Self> {
        let id = u128::from_str_radix(name.strip_suffix(SUFFIX)?, 16).ok()?.to_be_bytes();
        let path = directory.join(name);
        let metadata = fs::symlink_metadata(&path).ok()?;
        Some(Self { path, id, bytes: sys::bytes_on_disk(&metadata), last_use: metadata.modified().ok()? })
    }
}
