//! The table that a loader reads, and the counters of its reading.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::options::LoaderOptions;
use super::selection::Selection;
use super::transform::Transform;
use crate::file::Tally;
use crate::resource::Pool;
use crate::store::Reuse;
use crate::table::{Access, Cadence, Fetch, Sizes, Table, TokenWindows, level_bytes};
use crate::{Dataset, Result};

/// After this many reads of this size from the page cache, and none from the disk, the data counts as cached.
const CACHED_STREAK: u32 = 64;
const TELLING_READ_BYTES: u64 = 32 << 10;

#[derive(Debug)]
pub(super) struct Source {
    pub(super) path: PathBuf,
    /// The chosen columns, or their token windows.
    pub(super) table: Arc<dyn Table>,
    pub(super) rows: u64,
    pub(super) sizes: Sizes,
    pub(super) selection: Selection,
    /// Whether the user chose to read from mappings.
    pub(super) prefers_mappings: bool,
    pub(super) transform: Option<Transform>,
    stored_bytes: u64,
    scratch: Pool,
    bytes_read: AtomicU64,
    /// How many large reads in a row the page cache has served, up to [`CACHED_STREAK`].
    cached_streak: AtomicU32,
}

impl Source {
    pub(super) fn new(dataset: &Dataset, options: &LoaderOptions) -> Result<Self> {
        let (selection, chosen) = Selection::new(dataset, options)?;
        let table: Arc<dyn Table> = match selection.windows {
            Some(shape) => {
                let cadence = Cadence { len: shape.len, stride: shape.stride };
                Arc::new(TokenWindows::new(&**chosen.table(), cadence, &options.progress)?)
            }
            None => Arc::clone(chosen.table()),
        };
        Ok(Self {
            path: dataset.path().to_owned(),
            rows: table.rows(),
            sizes: table.sizes(&options.progress)?,
            table,
            selection,
            prefers_mappings: dataset.lends_views(),
            transform: options.transform.clone(),
            stored_bytes: dataset.stored_bytes(),
            scratch: Pool::host(idle_scratch_bytes(options.memory_budget as u64) as usize),
            bytes_read: AtomicU64::new(0),
            cached_streak: AtomicU32::new(0),
        })
    }

    /// What a window holds: the rows themselves, or the items that token windows are cut from.
    #[inline]
    pub(super) fn units(&self) -> (&dyn Table, Cadence) {
        self.table.cut_from().unwrap_or((&*self.table, Cadence::PLAIN))
    }

    /// The memory that the units under the first `rows` rows take, if those are of mean size.
    pub(super) fn bytes_of(&self, rows: u64) -> u64 {
        let (units, cadence) = self.units();
        if self.table.cut_from().is_some() {
            let items = if rows == 0 { 0 } else { cadence.units_of(0..rows).end };
            return items.saturating_mul(units.columns()[0].item_bytes as u64);
        }
        let levels = units.columns().iter().zip(&self.sizes.items).flat_map(|(column, items)| {
            items.iter().enumerate().map(|(level, items)| items.saturating_mul(level_bytes(&column.field, level)))
        });
        let all = u128::from(levels.fold(0, u64::saturating_add));
        (all * u128::from(rows)).div_ceil(self.rows.max(1).into()) as u64
    }

    /// The masks, offsets and values of the units, whether stored or not.
    pub(super) fn buffers(&self) -> u64 {
        self.table.columns().iter().map(|column| 2 * (column.field.depth as u64 + 1)).sum()
    }

    #[cfg(feature = "cuda")]
    pub(super) fn pin_rule(&self, options: &LoaderOptions) -> crate::upload::PinRule {
        // Files are pinned whole, which is too much for a few of their columns.
        let is_most = self.bytes_of(self.rows) >= self.stored_bytes / 2;
        crate::upload::PinRule {
            pin_cache: options.pin_cache,
            memory_budget: options.has_own_budget.then_some(options.memory_budget as u64),
            wanted_bytes: if is_most { self.stored_bytes } else { u64::MAX },
        }
    }

    pub(super) fn scratch(&self) -> &Pool {
        &self.scratch
    }

    /// Pass the job's tally to [`count`](Self::count) at its end.
    pub(super) fn fetch(&self, access: Access, reuse: Reuse) -> Fetch<'_> {
        Fetch::new(access, reuse, &self.scratch)
    }

    pub(super) fn count(&self, tally: Tally) {
        self.bytes_read.fetch_add(tally.bytes, Relaxed);
        if tally.bytes >= TELLING_READ_BYTES {
            let is_cached = tally.uncached_bytes < tally.bytes / 2;
            let streak = if is_cached { self.cached_streak.load(Relaxed) + 1 } else { 0 };
            self.cached_streak.store(streak.min(CACHED_STREAK), Relaxed);
        }
    }

    pub(super) fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Relaxed)
    }

    pub(super) fn reads_are_cached(&self) -> bool {
        self.cached_streak.load(Relaxed) == CACHED_STREAK
    }
}

/// The most bytes of scratch space that are kept for reuse.
fn idle_scratch_bytes(budget: u64) -> u64 {
    (budget / 64).min(8 << 20)
}
