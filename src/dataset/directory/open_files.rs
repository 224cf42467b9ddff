//! Keeping a bounded number of a directory's files open.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::Result;
use crate::file::DataFile;
use crate::parallel::CacheLock;

/// What a dataset may keep however many the others have.
const FEWEST_KEPT: usize = 4;

/// Far below the 65,530 mappings that Linux allows a process.
const MOST_KEPT: usize = 4096;

/// Assumed where the system does not tell: the default of macOS, and the lowest in common use.
const LOW_DESCRIPTOR_LIMIT: usize = 256;

/// The files kept by all the datasets of this process.
static KEPT_BY_ALL: AtomicUsize = AtomicUsize::new(0);

/// Open files by number. One that has not been used since the last look at it is closed first.
#[derive(Debug)]
pub(super) struct OpenFiles {
    /// For this dataset; all of them together keep twice as many.
    limit: usize,
    /// What each file adds to the count of all: nothing if it holds no descriptor.
    weight: usize,
    kept: CacheLock<Kept>,
}

#[derive(Debug, Default)]
struct Kept {
    /// Each with whether it was used again.
    files: HashMap<usize, (Arc<DataFile>, bool)>,
    queue: VecDeque<usize>,
}

impl OpenFiles {
    pub(super) fn new(have_descriptors: bool) -> Self {
        let kept = CacheLock::new(Kept::default());
        if !have_descriptors {
            return Self { limit: MOST_KEPT, weight: 0, kept };
        }
        // A file takes up to two descriptors, so all datasets leave the program half of them.
        let limit = (descriptor_limit().unwrap_or(LOW_DESCRIPTOR_LIMIT) / 8).clamp(FEWEST_KEPT, MOST_KEPT);
        Self { limit, weight: 1, kept }
    }

    pub(super) fn get_or_open(&self, number: usize, open: impl FnOnce() -> Result<DataFile>) -> Result<Arc<DataFile>> {
        if let Some(file) = self.kept.lock().and_then(|mut kept| kept.get(number)) {
            return Ok(file);
        }
        // Files are opened and closed outside the lock: both can wait for a disk.
        let file = Arc::new(open()?);
        let mut closing = Vec::new();
        let Some(mut kept) = self.kept.lock() else { return Ok(file) };
        if let Some(opened_meanwhile) = kept.get(number) {
            return Ok(opened_meanwhile);
        }
        while kept.queue.len() >= self.limit
            || (kept.queue.len() >= FEWEST_KEPT && self.weight * KEPT_BY_ALL.load(Relaxed) >= 2 * self.limit)
        {
            closing.extend(kept.look_at_oldest().inspect(|_| _ = KEPT_BY_ALL.fetch_sub(self.weight, Relaxed)));
        }
        KEPT_BY_ALL.fetch_add(self.weight, Relaxed);
        kept.files.insert(number, (Arc::clone(&file), false));
        kept.queue.push_back(number);
        Ok(file)
    }
}

impl Kept {
    fn get(&mut self, number: usize) -> Option<Arc<DataFile>> {
        let (file, was_used) = self.files.get_mut(&number)?;
        *was_used = true;
        Some(Arc::clone(file))
    }

    /// Gives up the oldest file, or gives it another round.
    fn look_at_oldest(&mut self) -> Option<Arc<DataFile>> {
        let number = self.queue.pop_front()?;
        if std::mem::take(&mut self.files.get_mut(&number)?.1) {
            self.queue.push_back(number);
            return None;
        }
        self.files.remove(&number).map(|(file, _)| file)
    }
}

impl Drop for OpenFiles {
    fn drop(&mut self) {
        KEPT_BY_ALL.fetch_sub(self.kept.lock().map_or(0, |kept| self.weight * kept.files.len()), Relaxed);
    }
}

fn descriptor_limit() -> Option<usize> {
    let limits = std::fs::read_to_string("/proc/self/limits").ok()?;
    limits.lines().find_map(|line| line.strip_prefix("Max open files"))?.split_whitespace().next()?.parse().ok()
}
