//! One object's blocks in a disk cache.
//!
//! They lie in a sparse file that is named for the object's content id:
//!
//! ```text
//! | map: a byte for each block, padded to whole blocks | the object's bytes, with holes for those not fetched |
//! ```
//!
//! A byte of the map says that its block is absent, that it is present, or in which second some reader set out to fetch
//! it. The others wait a few seconds for that one. None of this need be true: whoever finds a checksum wrong marks the
//! blocks absent and fetches them again. So nothing is synced, and a reader that is killed leaves no lock behind.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::cache::DiskCache;
use super::ledger::locked;
use super::spans::{Excerpt, joined};
use crate::disk::ReadAt;
use crate::sys;

/// Small, so that a machine fetches little beyond the chunks of its own ranks.
const BLOCK_BYTES: u64 = 32 << 10;

const ABSENT: u8 = 0;
const PRESENT: u8 = 1;
/// The other values are seconds, on a clock that goes round.
const FIRST_CLAIM: u8 = 2;
const CLOCK_SECONDS: u64 = 254;
const CLAIM_SECONDS: u64 = 4;

/// What a file system allots at once.
const PAGE_BYTES: u64 = 4 << 10;

/// Open for one read, so that no descriptor is held and no evicted file lingers.
pub(super) struct CacheEntry {
    cache: Arc<DiskCache>,
    id: [u8; 16],
    file: File,
    object_bytes: u64,
}

/// The parts of some spans that are not present.
#[derive(Default)]
pub(super) struct Lookup {
    /// For the caller to fetch.
    pub(super) missing: Vec<Range<u64>>,
    /// Whether those are whole blocks that others now wait for. The caller must then [`settle`](CacheEntry::settle).
    pub(super) is_claimed: bool,
    /// Another reader is fetching these.
    pub(super) coming: Vec<Range<u64>>,
}

impl CacheEntry {
    pub(super) fn open(cache: &Arc<DiskCache>, id: [u8; 16], object_bytes: u64) -> Option<Self> {
        let file = cache.file(id, object_bytes.div_ceil(BLOCK_BYTES).next_multiple_of(PAGE_BYTES))?;
        // Evictions go by this time.
        let _ = file.set_modified(SystemTime::now());
        Some(Self { cache: Arc::clone(cache), id, file, object_bytes })
    }

    pub(super) fn look_up(&self, spans: &[Range<u64>]) -> Lookup {
        let found = self.sort(spans);
        if found.missing.is_empty() || self.cache.is_resting() {
            return found;
        }
        let claim = || {
            let found = self.sort(spans);
            let missing = joined(found.missing.iter().map(|span| self.span_of(blocks_of(span))), 0);
            let mark = FIRST_CLAIM + second() as u8;
            missing.iter().for_each(|span| _ = self.mark(span, mark));
            Lookup { missing, is_claimed: true, ..found }
        };
        locked(&self.file, claim).unwrap_or(found)
    }

    fn sort(&self, spans: &[Range<u64>]) -> Lookup {
        let mut found = Lookup::default();
        let now = second();
        for span in spans {
            let blocks = blocks_of(span);
            let mut map = vec![ABSENT; (blocks.end - blocks.start) as usize];
            // A new file ends before its map does.
            let _ = sys::read_at(&self.file, &mut map, blocks.start);
            for (block, mark) in blocks.zip(map).filter(|&(_, mark)| mark != PRESENT) {
                let age =
                    mark.checked_sub(FIRST_CLAIM).map(|then| (now + CLOCK_SECONDS - u64::from(then)) % CLOCK_SECONDS);
                // The clock may have moved on since it was read.
                let is_coming = age.is_some_and(|age| age < CLAIM_SECONDS || age == CLOCK_SECONDS - 1);
                let whole = self.span_of(block..block + 1);
                let list = if is_coming { &mut found.coming } else { &mut found.missing };
                list.push(whole.start.max(span.start)..whole.end.min(span.end));
            }
        }
        Lookup { missing: joined(found.missing, 0), coming: joined(found.coming, 0), is_claimed: false }
    }

    /// Stores the spans that were claimed, or else gives them up. There are no excerpts if the fetch failed.
    pub(super) fn settle(&self, claimed: &[Range<u64>], excerpts: &[Excerpt]) {
        let bytes = claimed.iter().map(|span| (span.end - span.start).next_multiple_of(PAGE_BYTES)).sum();
        let has_room = !excerpts.is_empty() && self.cache.reserve(bytes, self.id);
        for span in claimed {
            let is_stored = has_room && self.write(span.clone(), excerpts).is_some();
            if has_room && !is_stored {
                self.cache.rest(Duration::ZERO);
            }
            self.mark(span, if is_stored { PRESENT } else { ABSENT });
        }
    }

    fn write(&self, mut span: Range<u64>, excerpts: &[Excerpt]) -> Option<()> {
        while !span.is_empty() {
            let bytes = excerpts.iter().find_map(|excerpt| excerpt.from(span.start))?;
            let bytes = &bytes[..bytes.len().min((span.end - span.start) as usize)];
            sys::write_all_at(&self.file, bytes, self.map_bytes() + span.start).ok()?;
            span.start += bytes.len() as u64;
        }
        Some(())
    }

    /// What cannot be read comes as zeros, and so as damage.
    pub(super) fn read(&self, offset: u64, target: &mut [u8]) {
        if self.file.read_into(target, self.map_bytes() + offset).is_err() {
            target.fill(0);
        }
    }

    pub(super) fn is_in_memory(&self, offset: u64) -> bool {
        !sys::read_would_wait(&self.file, self.map_bytes() + offset)
    }

    /// Says whether that worked.
    pub(super) fn forget(&self, span: Range<u64>) -> bool {
        self.mark(&span, ABSENT)
    }

    fn mark(&self, span: &Range<u64>, mark: u8) -> bool {
        let blocks = blocks_of(span);
        sys::write_all_at(&self.file, &vec![mark; (blocks.end - blocks.start) as usize], blocks.start).is_ok()
    }

    fn map_bytes(&self) -> u64 {
        self.object_bytes.div_ceil(BLOCK_BYTES).next_multiple_of(BLOCK_BYTES)
    }

    fn span_of(&self, blocks: Range<u64>) -> Range<u64> {
        blocks.start * BLOCK_BYTES..self.object_bytes.min(blocks.end * BLOCK_BYTES)
    }
}

fn blocks_of(span: &Range<u64>) -> Range<u64> {
    span.start / BLOCK_BYTES..span.end.div_ceil(BLOCK_BYTES)
}

fn second() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() % CLOCK_SECONDS
}
