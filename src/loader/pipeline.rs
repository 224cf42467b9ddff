//! The threads behind a loader: one planner, readers, and gatherers.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use super::assemble::Assembler;
use super::exchange::{Delivery, Exchange};
use super::feed::Feed;
use super::pages::PageTable;
use super::part::Part;
use super::plan::{Plan, Supply};
use super::planner::{Job, Planner};
use super::source::Source;
use super::state::State;
use crate::error::ensure;
use crate::resource::{Arena, Pool};
use crate::{Batch, RefResourceViewMut, Result, Space};

/// Makes each gatherer's assembler, on that gatherer's thread.
pub(super) type Assemblers<S> = Arc<dyn Fn() -> Result<Box<dyn Assembler<S>>> + Send + Sync>;

/// Where batches live.
pub(super) struct Destination<S: Space> {
    /// Makes the pools for one run of the threads, which keep at most this many unused bytes.
    pub(super) open: Box<dyn Fn(usize) -> Assemblers<S> + Send + Sync>,
    /// The structure of a dataset whose values stay on the device, and its size.
    pub(super) resident: Option<(Arc<Part>, u64)>,
}

pub(super) struct Shared {
    pub(super) source: Arc<Source>,
    pub(super) plan: Plan,
    pub(super) arena: Option<Arc<Arena>>,
    feed: Feed,
}

/// An endless stream of one rank's batches, from a position on through the following epochs.
pub(super) struct Pipeline<S: Space> {
    exchange: Arc<Exchange<Batch<S>>>,
    threads: Vec<JoinHandle<()>>,
    delivery: Delivery<Batch<S>>,
    process: u32,
}

impl<S: Space> Pipeline<S> {
    pub(super) fn start(
        source: &Arc<Source>,
        plan: &Plan,
        destination: &Destination<S>,
        state: &State,
    ) -> Result<Self> {
        let (feed, arena) = match (&plan.supply, &destination.resident) {
            (Supply::Pages { map, mapped }, _) => (Feed::Pages(PageTable::new(source, Arc::clone(map), *mapped)), None),
            (Supply::Pieces(slots), _) => (Feed::Pieces, Some(Arena::new(slots.count, slots.bytes)?)),
            (Supply::Resident, Some((part, _))) => (Feed::Resident(Arc::clone(part)), None),
            (Supply::Resident, None) => unreachable!("a loader of no rows has no steps, and so starts nothing"),
        };
        let shared = Arc::new(Shared { source: Arc::clone(source), plan: plan.clone(), arena, feed });
        let exchange = Arc::new(Exchange::new(plan.ready_bytes));
        let mut pipeline =
            Self { exchange, threads: Vec::new(), delivery: Delivery::default(), process: std::process::id() };
        let State { seed, epoch, position, .. } = *state;
        pipeline.spawn("resview-plan", &shared, move |shared, exchange| {
            Planner::new(shared, exchange).run(seed, epoch, position)
        })?;
        for _ in 0..plan.readers {
            pipeline.spawn("resview-read", &shared, read)?;
        }
        let assemblers = (destination.open)(plan.idle_bytes);
        for _ in 0..plan.gatherers {
            let assemblers = Arc::clone(&assemblers);
            pipeline.spawn("resview-gather", &shared, move |shared, exchange| gather(shared, exchange, &assemblers))?;
        }
        Ok(pipeline)
    }

    fn spawn(
        &mut self,
        name: &str,
        shared: &Arc<Shared>,
        work: impl FnOnce(&Shared, &Exchange<Batch<S>>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (shared, exchange) = (Arc::clone(shared), Arc::clone(&self.exchange));
        let run = move || match catch_unwind(AssertUnwindSafe(|| work(&shared, &exchange))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => exchange.fail_after_jobs(error),
            // The consumer must not wait for what this thread would have done.
            Err(_) => exchange.stop(),
        };
        self.threads.push(thread::Builder::new().name(name.into()).spawn(run)?);
        Ok(())
    }

    /// Whether this is a copy in a forked child, where the threads do not exist and their locks may stay locked.
    pub(super) fn is_orphaned(&self) -> bool {
        self.process != std::process::id()
    }

    pub(super) fn has_batch(&self) -> bool {
        !self.delivery.batches.is_empty()
    }

    /// Waits until [`has_batch`](Self::has_batch) holds or the deadline has passed.
    pub(super) fn wait(&mut self, deadline: Option<Instant>) -> Result<()> {
        self.delivery = self.exchange.collect(deadline)?.unwrap_or_default();
        Ok(())
    }

    pub(super) fn take_batch(&mut self) -> Option<Batch<S>> {
        let batch = self.delivery.batches.pop_front()?;
        if !self.has_batch() && !self.is_orphaned() {
            self.exchange.release(self.delivery.bytes);
        }
        Some(batch)
    }
}

impl<S: Space> Drop for Pipeline<S> {
    fn drop(&mut self) {
        let threads = std::mem::take(&mut self.threads);
        if self.is_orphaned() {
            return std::mem::forget((threads, Arc::clone(&self.exchange), std::mem::take(&mut self.delivery)));
        }
        self.exchange.stop();
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

fn read<T>(shared: &Shared, exchange: &Exchange<T>) -> Result<()> {
    loop {
        // The piece is let go before the load counts as finished, since the planner then expects its slot back.
        shared.feed.prepare(&shared.source, &*exchange.next_load()?);
        exchange.finish_load();
    }
}

fn gather<S: Space>(shared: &Shared, exchange: &Exchange<Batch<S>>, assemblers: &Assemblers<S>) -> Result<()> {
    let mut assembler = None;
    loop {
        let (number, job) = exchange.next_job()?;
        let grant = |bytes| exchange.grant(number, bytes);
        let mut allowance = Allowance::new(&shared.plan, &grant, job.expected_bytes);
        let mut batches = VecDeque::new();
        let mut run = || {
            let assembler = match &mut assembler {
                Some(assembler) => assembler,
                None => assembler.insert(assemblers()?),
            };
            let started = (0..job.steps).try_for_each(|step| {
                exchange.check_running()?;
                // Rows that are larger than expected are handed over early, so that the memory they take stays bounded.
                if allowance.is_overdrawn {
                    assembler.finish(&mut batches)?;
                    exchange.deliver(number, allowance.settle(&mut batches), None, false);
                }
                start_batch(shared, &job, step, &mut **assembler, &mut allowance)
            });
            assembler.finish(&mut batches).and(started)
        };
        let outcome = run().map_err(|error| error.in_file(shared.source.dataset.path()));
        drop(job);
        // The planner is woken for several slots at a time.
        let slots_are_free = match (&shared.arena, &shared.plan.supply) {
            (Some(arena), Supply::Pieces(slots)) => arena.free_slots() > slots.count / 64,
            _ => false,
        };
        exchange.deliver(number, allowance.settle(&mut batches), Some(outcome), slots_are_free);
    }
}

fn start_batch<S: Space>(
    shared: &Shared,
    job: &Job,
    step: u64,
    assembler: &mut dyn Assembler<S>,
    allowance: &mut Allowance<'_>,
) -> Result<()> {
    let Shared { source, plan, feed, .. } = shared;
    let draw = feed.draw(source, &plan.steps, &job.order, &job.pieces, plan.steps.advance(job.position, step))?;
    allowance.batch = [0; 2];
    allowance.gathered_bytes = 0;
    assembler.add(&source.selection, draw, allowance)?;
    if matches!(feed, Feed::Pages(table) if table.is_mapped()) {
        source.count_read(allowance.gathered_bytes);
    }
    Ok(())
}

/// The budget bounds host memory and device memory each by itself.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Host,
    #[cfg(feature = "cuda")]
    Device,
}

/// The memory that one job may take for its batches.
pub(super) struct Allowance<'a> {
    plan: &'a Plan,
    grant: &'a dyn Fn(usize) -> Result<()>,
    granted: usize,
    /// By side, what was taken of that, and what the present batch took.
    used: [usize; 2],
    batch: [usize; 2],
    is_overdrawn: bool,
    /// The stored bytes that went into the present batch.
    pub(super) gathered_bytes: usize,
}

impl<'a> Allowance<'a> {
    fn new(plan: &'a Plan, grant: &'a dyn Fn(usize) -> Result<()>, granted: usize) -> Self {
        let used = [plan.job_overhead_bytes, 0];
        Self { plan, grant, granted, used, batch: [0; 2], is_overdrawn: false, gathered_bytes: 0 }
    }

    /// A buffer from `pool`, once the budget has room for it.
    pub(super) fn take<S: Space>(&mut self, side: Side, pool: &Pool, len: usize) -> Result<RefResourceViewMut<u8, S>> {
        let (side, bytes) = (side as usize, Pool::capacity_for(len));
        self.batch[side] = self.batch[side].saturating_add(bytes);
        let Plan { batch_limit, budget, .. } = self.plan;
        ensure!(
            self.batch[side] <= *batch_limit,
            Limit,
            "the memory budget of {budget} bytes is too small: it leaves {batch_limit} for a batch, and this one needs \
             at least {}; raise it or lower the batch size",
            self.batch[side]
        );
        self.used[side] += bytes;
        if self.used[side] > self.granted {
            (self.grant)(self.used[side] - self.granted)?;
            (self.granted, self.is_overdrawn) = (self.used[side], true);
        }
        RefResourceViewMut::new(pool.take(len)?)
    }

    /// Passes everything granted so far on with some batches.
    fn settle<T>(&mut self, batches: &mut VecDeque<T>) -> Delivery<T> {
        (self.used, self.is_overdrawn) = ([self.plan.job_overhead_bytes, 0], false);
        Delivery { batches: std::mem::take(batches), bytes: std::mem::take(&mut self.granted) }
    }
}
