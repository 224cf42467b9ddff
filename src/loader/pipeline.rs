//! The threads behind a loader: one planner, readers, and gatherers.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use super::allowance::Allowance;
use super::assemble::{Assembler, Assemblers, Destination};
use super::exchange::{Delivery, Exchange};
use super::feed::Feed;
use super::pages::PageTable;
use super::plan::{Plan, Supply};
use super::planner::{Job, Planner};
use super::source::Source;
use super::state::State;
use crate::parallel::Process;
use crate::resource::Arena;
use crate::{Batch, Result, Space};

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
    process: Process,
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
            Self { exchange, threads: Vec::new(), delivery: Delivery::default(), process: Process::current() };
        let State { seed, epoch, position, .. } = *state;
        pipeline.spawn("resview-plan", &shared, move |shared, exchange| {
            Planner::new(shared, exchange).run(seed, epoch, position)
        })?;
        for _ in 0..plan.readers {
            pipeline.spawn("resview-read", &shared, read)?;
        }
        let assemblers = (destination.open)(plan.idle_bytes, plan.steps_per_job);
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
        self.process.has_forked()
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
        // Copying from the page cache takes a core, which waiting for a disk does not.
        let Plan { readers, cached_readers, .. } = shared.plan;
        exchange.finish_load(if shared.source.reads_are_cached() { cached_readers } else { readers });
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
            if shared.arena.is_some() {
                // Piece by piece, so that a stop waits for one read. First come those that no other thread is reading.
                let unread = || job.pieces.iter().filter(|piece| !piece.is_read());
                for piece in unread().filter(|piece| !piece.is_begun()).chain(unread()) {
                    exchange.check_running()?;
                    shared.feed.prepare(&shared.source, piece);
                }
            }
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
    allowance.start_batch();
    assembler.add(&source.selection, draw, allowance)?;
    feed.count_gathered(source, allowance.gathered_bytes);
    Ok(())
}
