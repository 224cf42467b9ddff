//! What a loader is asked to do.

use super::order::{LastBatch, Shuffle};
use super::state::{MAX_CHUNK_BYTES, MAX_LANES, State};
use super::transform::Transform;
use crate::compute::Scaling;
use crate::error::ensure;
use crate::{Array, Batch, DType, Element, Progress, Result};

const MAX_THREADS: usize = 1024;
const MAX_GLOBAL_BATCH: u64 = 1 << 48;
const LARGEST_DEFAULT_CHUNK: usize = 4 << 20;

/// With the default 256 lanes, the window takes at most half the budget.
pub(super) fn default_chunk_bytes(memory_budget: usize) -> u64 {
    1 << (memory_budget / 512).clamp(1, LARGEST_DEFAULT_CHUNK).ilog2()
}

/// How to make the lists of a ragged column equally long. See [`LoaderOptions::pad`].
#[derive(Clone, Debug, Default)]
pub struct Padding {
    pub(super) width: Option<usize>,
    pub(super) truncate: bool,
    pub(super) fill: Option<Array>,
    pub(super) is_left: bool,
    pub(super) multiple: Option<usize>,
    pub(super) mask: Option<String>,
}

impl Padding {
    /// Pads to the longest list of each batch.
    pub fn longest() -> Self {
        Self::default()
    }

    /// Pads to `width` items. A longer list is an error.
    pub fn to(width: usize) -> Self {
        Self { width: Some(width), ..Self::default() }
    }

    /// Pads to `width` items, and cuts longer lists to that.
    pub fn truncating(width: usize) -> Self {
        Self { truncate: true, ..Self::to(width) }
    }

    /// The value to pad with, as it is to appear in the batch: it must fit the type that the column is converted to,
    /// or else its stored type. Default: zero.
    #[must_use]
    pub fn fill<T: Element>(self, value: T) -> Self {
        Self { fill: Some(vec![value].into()), ..self }
    }

    /// Puts the fill before each list, and not after it. A list that is cut still loses its end.
    #[must_use]
    pub fn left(self) -> Self {
        Self { is_left: true, ..self }
    }

    /// Rounds the width up to a multiple of this. A fixed width must be one already.
    #[must_use]
    pub fn multiple(self, multiple: usize) -> Self {
        Self { multiple: Some(multiple), ..self }
    }

    /// Adds an `i64` column of this name and the shape `[rows, width]`, which is 1 at the items and 0 at the fill.
    #[must_use]
    pub fn mask(self, name: &str) -> Self {
        Self { mask: Some(name.to_owned()), ..self }
    }
}

#[derive(Clone, Debug)]
pub(super) struct WindowOptions {
    pub(super) column: String,
    pub(super) len: usize,
    pub(super) stride: usize,
}

/// The settings of a [`Loader`](super::Loader).
#[derive(Clone, Debug)]
pub struct LoaderOptions {
    pub(super) batch_size: usize,
    pub(super) columns: Option<Vec<String>>,
    pub(super) shuffle: Shuffle,
    pub(super) seed: u64,
    pub(super) rank: usize,
    pub(super) world_size: usize,
    last: Option<LastBatch>,
    pub(super) memory_budget: usize,
    pub(super) chunk_bytes: Option<usize>,
    pub(super) lanes: usize,
    pub(super) threads: Option<usize>,
    pub(super) ready_bytes: Option<usize>,
    pub(super) windows: Option<WindowOptions>,
    pub(super) group_by_length: Option<String>,
    pub(super) paddings: Vec<(String, Padding)>,
    pub(super) conversions: Vec<(String, DType, Scaling)>,
    pub(super) row_numbers: bool,
    pub(super) state: Option<State>,
    pub(super) progress: Progress,
    pub(super) transform: Option<Transform>,
    pub(super) pin_cache: Option<u64>,
    /// Whether the user set the memory budget.
    pub(super) has_own_budget: bool,
}

impl LoaderOptions {
    /// Batches of `batch_size` rows on each rank, and the defaults otherwise.
    pub fn new(batch_size: usize) -> Self {
        Self {
            batch_size,
            columns: None,
            shuffle: Shuffle::default(),
            seed: 0,
            rank: 0,
            world_size: 1,
            last: None,
            memory_budget: 512 << 20,
            chunk_bytes: None,
            lanes: 256,
            threads: None,
            ready_bytes: None,
            windows: None,
            group_by_length: None,
            paddings: Vec::new(),
            conversions: Vec::new(),
            row_numbers: false,
            state: None,
            progress: Progress::new(),
            transform: None,
            pin_cache: None,
            has_own_budget: false,
        }
    }

    /// The columns to load, in this order. The choice does not change the row order. Default: all.
    #[must_use]
    pub fn columns(self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { columns: Some(columns.into_iter().map(|name| name.as_ref().to_owned()).collect()), ..self }
    }

    /// The row order. Default: [`Shuffle::Window`].
    #[must_use]
    pub fn shuffle(self, shuffle: Shuffle) -> Self {
        Self { shuffle, ..self }
    }

    /// The shuffle's seed, which all ranks must share. Default: 0.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Makes this the loader of one of `world_size` ranks, counted from 0. Default: the only rank.
    #[must_use]
    pub fn rank(self, rank: usize, world_size: usize) -> Self {
        Self { rank, world_size, ..self }
    }

    /// The rule for the last global batch. Default: [`LastBatch::Keep`] on one rank, [`LastBatch::Even`] on several.
    #[must_use]
    pub fn last(self, last: LastBatch) -> Self {
        Self { last: Some(last), ..self }
    }

    /// The most bytes that the loader holds, apart from batches that it has handed over. Default: 512 MiB.
    ///
    /// It sets the default [chunk size](Self::chunk_bytes), so all ranks must share it or set that.
    #[must_use]
    pub fn memory_budget(self, bytes: usize) -> Self {
        Self { memory_budget: bytes, has_own_budget: true, ..self }
    }

    /// The most bytes in a chunk of the window shuffle, which is part of the row order. Default: the budget over 512,
    /// rounded down to a power of two, and at most 4 MiB.
    #[must_use]
    pub fn chunk_bytes(self, bytes: usize) -> Self {
        Self { chunk_bytes: Some(bytes), ..self }
    }

    /// How many chunks the window shuffle draws from at once, over all ranks: a power of two up to 65,536, and part
    /// of the row order. Keep it at or above the number of ranks. Default: 256.
    #[must_use]
    pub fn lanes(self, lanes: usize) -> Self {
        Self { lanes, ..self }
    }

    /// The most threads that assemble batches. Default: one for each core, up to 16; from 3 to 6 if a device gathers.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The most bytes of finished batches that wait, for a caller with a queue of its own. The next batch is made
    /// ahead regardless. Default: about two batches or megabytes for each thread, if the budget has room.
    #[must_use]
    pub fn ready_bytes(self, bytes: usize) -> Self {
        Self { ready_bytes: Some(bytes), ..self }
    }

    /// Loads windows of `len` items in place of rows: all the innermost items of `column` are laid end to end, and a
    /// window starts at every multiple of `stride`. A batch has that one column, of shape `[batch_size, len]`.
    /// Any other [`columns`](Self::columns) are cut alike, and must have as many items in each row.
    ///
    /// For next-token training on `n` tokens, take a `len` of `n + 1` and a `stride` of `n`.
    #[must_use]
    pub fn token_windows(self, column: &str, len: usize, stride: usize) -> Self {
        Self { windows: Some(WindowOptions { column: column.to_owned(), len, stride }), ..self }
    }

    /// Puts rows whose lists in this column are of like length in the same global batch, so that they need little
    /// padding. The loader then holds 4 bytes for each row, beside its budget.
    #[must_use]
    pub fn group_by_length(self, column: &str) -> Self {
        Self { group_by_length: Some(column.to_owned()), ..self }
    }

    /// Gives a column of lists the shape `[rows, width]`, and adds their `i64` lengths as the column
    /// `{column}_length`. A missing list has length 0. Without this, ragged columns come packed.
    #[must_use]
    pub fn pad(mut self, column: &str, padding: Padding) -> Self {
        self.paddings.push((column.to_owned(), padding));
        self
    }

    /// Converts a column's values. A device loader does that on the device.
    #[must_use]
    pub fn convert(mut self, column: &str, to: DType, scaling: Scaling) -> Self {
        self.conversions.push((column.to_owned(), to, scaling));
        self
    }

    /// Adds the column [`ROW`](super::ROW) to every batch. Default: `false`.
    #[must_use]
    pub fn row_numbers(self, row_numbers: bool) -> Self {
        Self { row_numbers, ..self }
    }

    /// Runs `transform(batch, seed)` on each batch, ahead of its turn and on several threads at once. It runs on the
    /// host, after padding and conversion, and a device loader uploads what it returns. Order and state are as without
    /// it, and its error or panic reaches the caller at that batch.
    ///
    /// Take all randomness from `seed`, which depends only on the loader's seed, the epoch, the position and the rank.
    /// A resumed run then gets the same batches as an unbroken one.
    #[must_use]
    pub fn transform(self, transform: impl Fn(Batch, u64) -> Result<Batch> + Send + Sync + 'static) -> Self {
        Self { transform: Some(Transform::new(transform)), ..self }
    }

    /// The most bytes of the page cache that the process may pin, so that chunks cross the bus straight from there; 0
    /// turns that off. Pinned pages cannot be reclaimed. By default a device loader pins its files if they are cached
    /// already, and fit a quarter of the process's memory, half of what is available, and any budget that was set.
    #[must_use]
    pub fn pin_cache(self, bytes: u64) -> Self {
        Self { pin_cache: Some(bytes), ..self }
    }

    /// Starts from a saved state, as [`Loader::restore`](super::Loader::restore) does.
    #[must_use]
    pub fn resume(self, state: &State) -> Self {
        Self { state: Some(state.clone()), ..self }
    }

    /// Counts and can cancel what making or restoring a loader reads: the offsets of ragged columns, and a dataset
    /// that goes to a device whole.
    #[must_use]
    pub fn progress(self, progress: &Progress) -> Self {
        Self { progress: progress.clone(), ..self }
    }

    pub(super) fn last_or_default(&self) -> LastBatch {
        self.last.unwrap_or(if self.world_size == 1 { LastBatch::Keep } else { LastBatch::Even })
    }

    pub(super) fn chunk_bytes_or_default(&self) -> u64 {
        self.chunk_bytes.map_or(default_chunk_bytes(self.memory_budget), |bytes| bytes as u64)
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { batch_size, rank, world_size, lanes, .. } = *self;
        ensure!(batch_size > 0, InvalidArgument, "the batch size must be at least 1");
        ensure!(rank < world_size, InvalidArgument, "rank {rank} is not below the world size of {world_size}");
        ensure!(
            (batch_size as u64).saturating_mul(world_size as u64) <= MAX_GLOBAL_BATCH,
            Limit,
            "{world_size} batches of {batch_size} rows pass the limit of 2^48 rows in a global batch"
        );
        ensure!(
            lanes.is_power_of_two() && lanes <= MAX_LANES as usize,
            InvalidArgument,
            "the number of lanes must be a power of two up to {MAX_LANES}, not {lanes}"
        );
        let chunk_bytes = self.chunk_bytes_or_default();
        ensure!(
            (1..=MAX_CHUNK_BYTES).contains(&chunk_bytes),
            InvalidArgument,
            "a chunk must have 1 to 2^40 bytes, not {chunk_bytes}"
        );
        let threads = self.threads.unwrap_or(1);
        ensure!(
            (1..=MAX_THREADS).contains(&threads),
            InvalidArgument,
            "a loader takes 1 to {MAX_THREADS} threads, not {threads}"
        );
        Ok(())
    }
}
