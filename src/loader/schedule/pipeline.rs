//! The threads behind a loader: one planner, readers, and gatherers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use super::exchange::{Delivery, Exchange};
use super::gatherer::gather;
use super::job::Shared;
use super::planner::Planner;
use crate::error::err;
use crate::loader::assembly::Destination;
use crate::loader::budget::Plan;
use crate::loader::source::Source;
use crate::loader::state::State;
use crate::loader::window::Window;
use crate::parallel::Process;
use crate::{Batch, Progress, Result, Space};

/// What the standard library gives a thread.
const STACK_BYTES: usize = 2 << 20;

/// An endless stream of one rank's batches, from a position on through the following epochs.
pub(in crate::loader) struct Pipeline<S: Space> {
    exchange: Arc<Exchange<Batch<S>>>,
    threads: Vec<JoinHandle<()>>,
    delivery: Delivery<Batch<S>>,
    /// Ends the threads' waits for a network.
    stop: Progress,
    process: Process,
}

impl<S: Space> Pipeline<S> {
    pub(in crate::loader) fn start(
        source: &Arc<Source>,
        plan: &Plan,
        window: Window,
        destination: &Destination<S>,
        state: &State,
    ) -> Result<Self> {
        let shared = Arc::new(Shared { source: Arc::clone(source), plan: plan.clone(), window });
        let exchange = Arc::new(Exchange::new(plan.ready_bytes, shared.window.pace(source, plan)));
        let mut pipeline = Self {
            exchange,
            threads: Vec::new(),
            delivery: Delivery::default(),
            stop: Progress::new(),
            process: Process::current(),
        };
        let State { seed, epoch, position, .. } = *state;
        pipeline.spawn("resview-plan", &shared, move |shared, exchange| {
            Planner::new(shared, exchange).run(seed, epoch, position)
        })?;
        for _ in 0..shared.window.readers(plan.readers) {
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
        shared.check_room(STACK_BYTES)?;
        let shared = Arc::clone(shared);
        let exchange = Arc::clone(&self.exchange);
        let stop = self.stop.clone();
        let run = move || match catch_unwind(AssertUnwindSafe(|| stop.watch(|| work(&shared, &exchange)))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => exchange.fail_after_jobs(error),
            // The consumer must not wait for what this thread would have done.
            Err(_) => exchange.stop(),
        };
        let thread = thread::Builder::new().name(name.into()).spawn(run);
        self.threads.push(thread.map_err(|error| err!(OutOfMemory, "cannot start a thread: {error}"))?);
        Ok(())
    }

    /// Whether this is a copy in a forked child, where the threads do not exist and their locks may stay locked.
    pub(in crate::loader) fn is_orphaned(&self) -> bool {
        self.process.has_forked()
    }

    pub(in crate::loader) fn has_batch(&self) -> bool {
        !self.delivery.batches.is_empty()
    }

    /// Waits until [`has_batch`](Self::has_batch) holds or the deadline has passed.
    pub(in crate::loader) fn wait(&mut self, deadline: Option<Instant>) -> Result<()> {
        self.delivery = self.exchange.collect(deadline)?.unwrap_or_default();
        Ok(())
    }

    pub(in crate::loader) fn take_batch(&mut self) -> Option<Batch<S>> {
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
        self.stop.cancel();
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

fn read<T>(shared: &Shared, exchange: &Exchange<T>) -> Result<()> {
    let Shared { source, plan, window } = shared;
    let is_running = || exchange.check_running().is_ok();
    loop {
        let pieces = exchange.next_load()?;
        // Without room the gatherer that needs the pieces reports it.
        if shared.check_room(0).is_ok() {
            window.load(source, &pieces, &is_running);
        }
        drop(pieces);
        let has_chores = window.has_chores();
        exchange.finish_load(window.pace(source, plan), !has_chores);
        if has_chores {
            window.do_chores(&is_running);
        }
    }
}
