//! The loader as its caller sees it: a position in the row order, and the batches that follow it.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::assemble::Destination;
use super::options::LoaderOptions;
use super::pipeline::Pipeline;
use super::plan::Plan;
use super::sizes::Totals;
use super::source::Source;
use super::state::{State, WindowShape};
use super::take::Taker;
use crate::dataset::{ContentId, Dataset};
use crate::error::{InFile, ensure};
use crate::{Batch, Error, Host, Result, Space};

/// One rank's batches of a dataset, epoch after epoch.
///
/// Threads start at the first request and work ahead, also into the next epoch; dropping the loader stops them. Every
/// buffer of a batch is the caller's alone and can be made writable. It is recycled only once it has been dropped.
///
/// In a forked child, a host loader starts afresh from the same position.
pub struct Loader<S: Space = Host> {
    // Declared first, so that its threads have stopped when the rest is dropped.
    pipeline: Option<Pipeline<S>>,
    taker: Option<Taker<S>>,
    source: Arc<Source>,
    totals: Totals,
    options: LoaderOptions,
    destination: Destination<S>,
    plan: Plan,
    state: State,
    /// What a wait met, for the next request to return.
    failure: Option<Error>,
    stats: Stats,
}

/// What a loader has done since it was made. If `waited` is a small part of the run, loading is not the bottleneck.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Batches handed over.
    pub batches: u64,
    /// Rows in them.
    pub rows: u64,
    /// Bytes read from files or copied from their mappings, including what is read ahead.
    pub bytes_read: u64,
    /// Time that the caller spent waiting for batches.
    pub waited: Duration,
}

impl Loader {
    /// A loader of host batches, at the start of epoch 0 unless the options [resume](LoaderOptions::resume).
    ///
    /// Fails if the options do not suit the dataset, or the memory budget is too small for them. If the dataset has
    /// ragged columns and is not shuffled in full, this reads their offsets.
    pub fn new(dataset: &Dataset, options: &LoaderOptions) -> Result<Self> {
        Self::delivering(dataset, options, |_, _| Ok(Destination::host()))
    }
}

impl<S: Space> Loader<S> {
    pub(super) fn delivering(
        dataset: &Dataset,
        options: &LoaderOptions,
        destination: impl FnOnce(&Source, &Totals) -> Result<Destination<S>>,
    ) -> Result<Self> {
        options.check()?;
        let make = || {
            let source = Arc::new(Source::new(dataset, options)?);
            let fresh = State {
                dataset: dataset.id().to_bytes(),
                rows: source.rows,
                windows: source.selection.windows,
                shuffle: options.shuffle,
                seed: options.seed,
                chunk_bytes: options.chunk_bytes_or_default(),
                lanes: options.lanes as u32,
                epoch: 0,
                position: 0,
            };
            let state = options.state.clone().unwrap_or_else(|| fresh.clone());
            check_same_data(&fresh, &state)?;
            let totals = Totals::measure(&source, &options.progress)?;
            let destination = destination(&source, &totals)?;
            let plan = Plan::new(&source, &totals, options, &state, &destination)?;
            let (options, stats) = (options.clone(), Stats::default());
            Ok::<_, Error>(Self {
                pipeline: None,
                taker: None,
                source,
                totals,
                options,
                destination,
                plan,
                state,
                failure: None,
                stats,
            })
        };
        make().in_file(dataset.path())
    }

    /// The next batch of this epoch. After the last it gives `None` once, and moves to the start of the next epoch.
    ///
    /// After an error the loader is still in front of the batch that failed, and another call tries it again.
    pub fn next_batch(&mut self) -> Result<Option<Batch<S>>> {
        if self.steps_left() == 0 {
            self.set_epoch(self.state.epoch.wrapping_add(1));
            return Ok(None);
        }
        loop {
            self.wait_until(None);
            if let Some(error) = self.failure.take() {
                return Err(error);
            }
            if let Some(batch) = self.pipeline.as_mut().and_then(Pipeline::take_batch) {
                self.state.position = self.plan.steps.advance(self.state.position, 1);
                self.stats.batches += 1;
                self.stats.rows += batch.rows() as u64;
                return Ok(Some(batch));
            }
        }
    }

    /// The rest of this epoch. The iterator ends after an error; run to its end, it leaves the loader at the start of
    /// the next epoch.
    pub fn batches(&mut self) -> Batches<'_, S> {
        Batches { loader: Some(self) }
    }

    /// Waits at most `timeout`, and says whether [`next_batch`](Self::next_batch) would now return at once.
    ///
    /// With a zero timeout it only looks, and starts the threads if they are not running.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        self.steps_left() == 0 || self.wait_until(Some(timeout))
    }

    fn wait_until(&mut self, timeout: Option<Duration>) -> bool {
        let is_ready =
            |loader: &Self| loader.failure.is_some() || loader.pipeline.as_ref().is_some_and(Pipeline::has_batch);
        if is_ready(self) {
            return true;
        }
        if self.pipeline.as_ref().is_some_and(Pipeline::is_orphaned) {
            self.pipeline = None;
        }
        let start = Instant::now();
        let deadline = timeout.and_then(|timeout| start.checked_add(timeout));
        let waited = match &mut self.pipeline {
            Some(pipeline) => pipeline.wait(deadline),
            None => Pipeline::start(&self.source, &self.plan, &self.destination, &self.state)
                .and_then(|pipeline| self.pipeline.insert(pipeline).wait(deadline)),
        };
        if let Err(error) = waited {
            self.pipeline = None;
            self.failure = Some(error.in_file(self.source.dataset.path()));
        }
        self.stats.waited += start.elapsed();
        is_ready(self)
    }

    /// The rows, or token windows, with these numbers, as a batch like any other: padded, converted and on the device
    /// as the options say. The position in the epoch stays as it is.
    ///
    /// Rows are read one by one on this thread, so this suits data that the page cache holds. The batch may have any
    /// size, and is outside the memory budget.
    pub fn take(&mut self, rows: &[u64]) -> Result<Batch<S>> {
        let Self { taker, source, plan, destination, .. } = self;
        let mut take = || {
            // It is not put back after an error, which it would remember.
            let kept = taker.take().map_or_else(|| Taker::new(source, plan, destination), Ok)?;
            kept.take(source, plan, rows).inspect(|_| *taker = Some(kept))
        };
        take().in_file(source.dataset.path())
    }

    /// The present epoch, counted from 0.
    pub fn epoch(&self) -> u64 {
        self.state.epoch
    }

    /// Moves to the start of an epoch. If the loader is in that epoch already it keeps its position, so a training loop
    /// may call this right after a restore; [`rewind`](Self::rewind) starts the epoch over.
    pub fn set_epoch(&mut self, epoch: u64) {
        if epoch != self.state.epoch {
            self.move_to(epoch, 0);
        }
    }

    /// Moves back to the start of the present epoch.
    pub fn rewind(&mut self) {
        self.move_to(self.state.epoch, 0);
    }

    fn move_to(&mut self, epoch: u64, position: u64) {
        let is_here = (epoch, position) == (self.state.epoch, self.state.position);
        let comes_next = (epoch, position) == (self.state.epoch.wrapping_add(1), 0) && self.steps_left() == 0;
        if !is_here && !comes_next {
            (self.pipeline, self.failure) = (None, None);
        }
        (self.state.epoch, self.state.position) = (epoch, position);
    }

    /// The rows, or token windows, in an epoch over all ranks.
    pub fn rows(&self) -> u64 {
        self.source.rows
    }

    /// The batches in a whole epoch, which is the same on every rank.
    pub fn steps_per_epoch(&self) -> u64 {
        self.plan.steps.left_after(0)
    }

    /// The batches left in this epoch, which is the same on every rank.
    pub fn steps_left(&self) -> u64 {
        self.plan.steps.left_after(self.state.position)
    }

    /// The position after the last batch handed over, whatever has been read ahead.
    pub fn state(&self) -> State {
        self.state.clone()
    }

    /// Goes to a saved position, without reading the rows before it.
    ///
    /// The state's seed, shuffle kind, chunk size and lane count replace those of the options. The batch size, the world
    /// size and the columns may differ from those it was saved with. Fails, changing nothing, if the state is for
    /// another dataset or other token windows, or its chunks do not fit the memory budget.
    pub fn restore(&mut self, state: &State) -> Result<()> {
        let path = self.source.dataset.path();
        check_same_data(&self.state, state).in_file(path)?;
        let layout = |state: &State| (state.shuffle, state.chunk_bytes, state.lanes);
        if layout(state) != layout(&self.state) {
            self.plan = Plan::new(&self.source, &self.totals, &self.options, state, &self.destination).in_file(path)?;
        }
        if *state != self.state {
            (self.pipeline, self.failure, self.state) = (None, None, state.clone());
        }
        Ok(())
    }

    /// Counters that tell whether loading is the bottleneck.
    pub fn stats(&self) -> Stats {
        Stats { bytes_read: self.source.bytes_read(), ..self.stats }
    }
}

fn check_same_data(own: &State, saved: &State) -> Result<()> {
    ensure!(
        own.dataset == saved.dataset,
        Changed,
        "the loader state belongs to the dataset with content id {}, and this one has {}",
        ContentId(saved.dataset),
        ContentId(own.dataset)
    );
    let describe = |state: &State| match state.windows {
        Some(WindowShape { column, len, stride }) => {
            format!("{} token windows of length {len} and stride {stride} over column number {column}", state.rows)
        }
        None => format!("{} rows", state.rows),
    };
    ensure!(
        (own.windows, own.rows) == (saved.windows, saved.rows),
        Changed,
        "the loader state is for {}, and this loader has {}",
        describe(saved),
        describe(own)
    );
    Ok(())
}

impl<S: Space> fmt::Debug for Loader<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let State { epoch, position, rows, .. } = self.state;
        write!(f, "Loader({:?}, epoch {epoch}, position {position} of {rows})", self.source.dataset.path())
    }
}

/// The rest of a loader's epoch; see [`Loader::batches`].
#[derive(Debug)]
pub struct Batches<'a, S: Space = Host> {
    /// `None` after the end or an error.
    loader: Option<&'a mut Loader<S>>,
}

impl<S: Space> Iterator for Batches<'_, S> {
    type Item = Result<Batch<S>>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.loader.as_mut()?.next_batch().transpose();
        if !matches!(next, Some(Ok(_))) {
            self.loader = None;
        }
        next
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, Some(self.loader.as_ref().map_or(0, |loader| loader.steps_left() as usize)))
    }
}

impl<S: Space> FusedIterator for Batches<'_, S> {}
