//! Copies in memory of the bytes that describe a dataset's files.
//!
//! An index is read a few kilobytes at a time, in the middle of other reads, and each of those would be a round trip.
//! So it is fetched in large sections, which outlive the open file.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::path::Path as Key;

use super::spans::Excerpt;
use crate::Result;
use crate::parallel::CacheLock;
use crate::progress::Watches;

/// The indexes of some 100 GB of data.
const MOST_BYTES: usize = 32 << 20;

/// How long a thread leaves a section to another that is fetching it.
const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(2);

/// An object, and the number of one of its sections.
type Name = (Key, u64);

#[derive(Debug)]
pub(super) struct IndexCopies(CacheLock<Kept>);

#[derive(Debug, Default)]
struct Kept {
    sections: HashMap<Name, Arc<[Excerpt]>>,
    /// Oldest first.
    order: VecDeque<Name>,
    bytes: usize,
    fetched_since: HashMap<Name, Instant>,
}

impl IndexCopies {
    pub(super) fn new() -> Self {
        Self(CacheLock::new(Kept::default()))
    }

    pub(super) fn get_or_fetch(
        &self,
        name: Name,
        fetch: impl FnOnce() -> Result<Vec<Excerpt>>,
    ) -> Result<Arc<[Excerpt]>> {
        while let Some(mut kept) = self.0.lock() {
            if let Some(section) = kept.sections.get(&name) {
                return Ok(Arc::clone(section));
            }
            if kept.fetched_since.get(&name).is_none_or(|start| start.elapsed() > PATIENCE) {
                kept.fetched_since.insert(name.clone(), Instant::now());
                break;
            }
            drop(kept);
            Watches::check()?;
            std::thread::sleep(PAUSE);
        }
        let section = fetch().map(Arc::from);
        if let Some(mut kept) = self.0.lock() {
            kept.fetched_since.remove(&name);
            section.iter().for_each(|section| kept.insert(name.clone(), section));
        }
        section
    }

    pub(super) fn forget(&self, object: &Key) {
        if let Some(mut kept) = self.0.lock() {
            let Kept { sections, order, bytes, .. } = &mut *kept;
            order.retain(|(key, _)| key != object);
            *bytes -= sections.extract_if(|(key, _), _| key == object).map(|(_, gone)| size_of(&gone)).sum::<usize>();
        }
    }
}

impl Kept {
    fn insert(&mut self, name: Name, section: &Arc<[Excerpt]>) {
        if self.sections.contains_key(&name) {
            return;
        }
        self.bytes += size_of(section);
        self.sections.insert(name.clone(), Arc::clone(section));
        self.order.push_back(name);
        while self.bytes > MOST_BYTES
            && let Some(oldest) = self.order.pop_front()
        {
            self.bytes -= self.sections.remove(&oldest).map_or(0, |gone| size_of(&gone));
        }
    }
}

fn size_of(section: &[Excerpt]) -> usize {
    section.iter().map(|excerpt| excerpt.bytes.len()).sum()
}
