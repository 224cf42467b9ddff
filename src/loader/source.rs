//! The table that a loader reads, and the counters of its reading.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::bundle::Bundle;
use super::options::LoaderOptions;
use super::order::Shuffle;
use super::selection::Selection;
use super::state::{Groups, MAX_LANES, Mixed, MixedSource, State};
use super::transform::Transform;
use crate::dataset::{ContentId, Recipe};
use crate::error::ensure;
use crate::file::Tally;
use crate::resource::Pool;
use crate::resource::list_for;
use crate::store::Reuse;
use crate::table::derived::{Concat, TokenWindows, for_each_length};
use crate::table::{Access, Cadence, Fetch, Sizes, Table, level_bytes};
use crate::{Dataset, Result};

/// After this many reads of this size from the page cache, and none from the disk, the data counts as cached.
const CACHED_STREAK: u32 = 64;
const TELLING_READ_BYTES: u64 = 32 << 10;

/// Even a rare source of a mixture is drawn from several chunks at once.
const FEWEST_SOURCE_LANES: u64 = 4;

#[derive(Debug)]
pub(super) struct Source {
    pub(super) path: PathBuf,
    /// The chosen columns, or their token windows.
    pub(super) table: Arc<dyn Table>,
    pub(super) rows: u64,
    pub(super) sizes: Sizes,
    pub(super) selection: Selection,
    /// Of each row in the column that they are grouped by.
    pub(super) lengths: Option<Arc<Vec<u32>>>,
    /// Whether the table was made for a shuffle, which takes rows in their stored order.
    is_for_shuffle: bool,
    /// None among token windows, whose values lie together as it is, and may go to a device.
    pub(super) bundles: Vec<Bundle>,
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
        let (mut selection, chosen) = Selection::new(dataset, options)?;
        let mut table = match selection.windows {
            Some(shape) => token_windows(&chosen, Cadence { len: shape.len, stride: shape.stride }, options)?,
            None => Arc::clone(chosen.table()),
        };
        let is_for_shuffle = options.state.as_ref().map_or(options.shuffle, |state| state.shuffle) != Shuffle::None;
        if is_for_shuffle && let Some((sorted, given)) = table.in_stored_order()? {
            table = sorted;
            selection.numbering.given = given;
        }
        if let Some(condensed) = table.condensed() {
            table = condensed.table;
            selection.columns.iter_mut().zip(condensed.ids).for_each(|(choice, ids)| choice.ids = ids);
        }
        if dataset.mixture().is_some() {
            let starts = &mut selection.numbering.source_starts;
            table.sources().iter().for_each(|source| starts.push(starts.last().unwrap_or(&0) + source.rows()));
            starts.pop();
        }
        Ok(Self {
            path: dataset.path().to_owned(),
            rows: table.rows(),
            sizes: table.sizes(&options.progress)?,
            lengths: lengths_to_group_by(dataset, options, &selection)?.map(Arc::new),
            is_for_shuffle,
            bundles: if table.cut_from().is_some() { Vec::new() } else { Bundle::all(table.columns()) },
            table,
            selection,
            prefers_mappings: dataset.lends_views(),
            transform: options.transform.clone(),
            stored_bytes: dataset.file_bytes(),
            scratch: Pool::host(idle_scratch_bytes(options.memory_budget as u64) as usize),
            bytes_read: AtomicU64::new(0),
            cached_streak: AtomicU32::new(0),
        })
    }

    /// The state at the start of epoch 0.
    pub(super) fn first_state(&self, dataset: &Dataset, options: &LoaderOptions) -> Result<State> {
        let groups = |column: &String| {
            let batch_rows = options.batch_size as u64 * options.world_size as u64;
            dataset.stored_position(column).map(|column| Groups { column: column as u32, batch_rows })
        };
        // Packed rows among others are held with their ids, and smaller chunks keep the window as large.
        let swelling = if options.chunk_bytes.is_some() { 1 } else { self.table.swelling() };
        let chunk_bytes = options.chunk_bytes_or_default().div_ceil(swelling);
        let mut state = State {
            dataset: self.id_in_state(dataset.id()),
            rows: self.rows,
            windows: self.selection.windows,
            shuffle: options.shuffle,
            seed: options.seed,
            chunk_bytes,
            lanes: options.lanes as u32,
            epoch: 0,
            position: 0,
            groups: options.group_by_length.as_ref().map(groups).transpose()?,
            mixture: None,
        };
        let Some(mixture) = dataset.mixture() else { return Ok(state) };
        let tables = self.table.sources();
        let weights = mixture.weights.clone().unwrap_or_else(|| tables.iter().map(|table| table.rows()).collect());
        let total = u128::from(weights.iter().sum::<u64>());
        state.rows = mixture.epoch_rows.unwrap_or(self.rows);
        ensure!(total > 0 || state.rows == 0, InvalidArgument, "no source of the mixture has a row to load");
        ensure!(state.rows <= 1 << 48, Limit, "an epoch of a mixture has at most 2^48 rows");
        let mut sources = Vec::with_capacity(tables.len());
        for (((name, id), table), weight) in mixture.sources.iter().zip(tables).zip(weights) {
            ensure!(
                weight == 0 || table.rows() > 0,
                InvalidArgument,
                "the source {name:?} has a weight, but is shorter than a token window"
            );
            let share = (u128::from(state.lanes) * u128::from(weight) / total.max(1)) as u64;
            let lanes = 1 << share.max(FEWEST_SOURCE_LANES.min(state.lanes.into())).ilog2();
            sources.push(MixedSource { name: name.clone(), id: self.id_in_state(*id), weight, lanes, offset: 0 });
        }
        // More lanes than were asked for get smaller chunks, so that the window stays as large.
        let used: u64 = sources.iter().map(|source| u64::from(source.lanes)).sum();
        let lanes = used.next_power_of_two().max(state.lanes.into());
        state.chunk_bytes = (state.chunk_bytes * u64::from(state.lanes) / lanes).max(1);
        state.lanes = lanes.min(MAX_LANES.into()) as u32;
        state.mixture = Some(Arc::new(Mixed { present: sources.len(), sources }));
        Ok(state)
    }

    /// The size of a token window, and so the order, depends on all of its columns.
    fn id_in_state(&self, id: ContentId) -> [u8; 16] {
        let mut names: Vec<&str> = self.table.columns().iter().map(|column| column.field.name()).collect();
        if self.selection.windows.is_none() || names.len() == 1 {
            return id.to_bytes();
        }
        names.sort_unstable();
        names.into_iter().fold(Recipe::new("windows").bytes(id.to_bytes()), Recipe::bytes).id().to_bytes()
    }

    /// Fails if a state would need the rows of a subset in another order than the table has.
    pub(super) fn check_suits(&self, state: &State) -> Result<()> {
        ensure!(
            self.is_for_shuffle == (state.shuffle != Shuffle::None)
                || (self.selection.numbering.given.is_identity() && self.table.in_stored_order()?.is_none()),
            Changed,
            "over rows that are out of their stored order, a loader and its state must both shuffle or both not; make \
             the loader with the state's shuffle"
        );
        Ok(())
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
            return items.saturating_mul(units.columns().iter().map(|column| column.item_bytes as u64).sum());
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

/// A mixture's sources are each cut by themselves.
fn token_windows(chosen: &Dataset, cadence: Cadence, options: &LoaderOptions) -> Result<Arc<dyn Table>> {
    let cut = |table: &Arc<dyn Table>| -> Result<Arc<dyn Table>> {
        Ok(Arc::new(TokenWindows::new(table, cadence, &options.progress)?))
    };
    if chosen.mixture().is_none() {
        return cut(chosen.table());
    }
    let sources: Vec<_> = chosen.table().sources().iter().map(cut).collect::<Result<_>>()?;
    let fields: Vec<_> = sources[0].columns().iter().map(|column| column.field.clone()).collect();
    Ok(Arc::new(Concat::new(sources, fields)))
}

fn lengths_to_group_by(dataset: &Dataset, options: &LoaderOptions, selection: &Selection) -> Result<Option<Vec<u32>>> {
    let Some(column) = &options.group_by_length else { return Ok(None) };
    ensure!(selection.windows.is_none(), InvalidArgument, "token windows have one length, so they cannot be grouped");
    ensure!(
        dataset.schema().field(column)?.depth > 0,
        InvalidArgument,
        "the column {column:?} is not ragged, so there are no lengths to group by"
    );
    let budget = options.memory_budget;
    let bytes = dataset.rows().saturating_mul(size_of::<u32>() as u64);
    ensure!(
        bytes <= budget as u64,
        Limit,
        "the memory budget of {budget} bytes is too small: grouping by length holds {bytes} for the rows' lengths"
    );
    let mut lengths = list_for(dataset.rows() as usize)?;
    for_each_length(&**dataset.select([column])?.table(), &options.progress, |length| {
        lengths.push(u32::try_from(length).unwrap_or(u32::MAX));
        Ok(())
    })?;
    let given = &selection.numbering.given;
    if !given.is_identity() {
        lengths = (0..dataset.rows()).map(|row| lengths[given.of(row) as usize]).collect();
    }
    Ok(Some(lengths))
}

/// The most bytes of scratch space that are kept for reuse.
fn idle_scratch_bytes(budget: u64) -> u64 {
    (budget / 64).min(8 << 20)
}
