//! The threads that turn jobs into batches.

use std::collections::VecDeque;

use super::exchange::{Delivery, Exchange};
use super::job::{GatherJob, Shared};
use crate::error::InFile;
use crate::loader::assembly::{Assembler, Assemblers};
use crate::loader::budget::Allowance;
use crate::loader::window::{Picks, Window};
use crate::store::Reuse;
use crate::table::{Access, Fetch};
use crate::{Batch, Result, Space};

/// The planner is woken once this share of the slots is free, and not for each.
const FREE_SLOTS_PER_WAKE_UP: usize = 64;

pub(super) fn gather<S: Space>(
    shared: &Shared,
    exchange: &Exchange<Batch<S>>,
    assemblers: &Assemblers<S>,
) -> Result<()> {
    let mut assembler = None;
    loop {
        let (number, job) = exchange.next_job()?;
        let grant = |bytes| exchange.grant(number, bytes);
        let allowance = Allowance::new(&grant, job.expected_bytes);
        let mut work = Work { shared, exchange, job, allowance, batches: VecDeque::new() };
        let mut run = || {
            let assembler = match &mut assembler {
                Some(assembler) => assembler,
                None => assembler.insert(assemblers()?),
            };
            work.run(number, &mut **assembler)
        };
        let outcome = run().in_file(&shared.source.path);
        let delivery = work.delivery();
        drop(work);
        let slots_are_free = match &shared.window {
            Window::Slots(arena) => arena.free_slots() > arena.slots() / FREE_SLOTS_PER_WAKE_UP,
            Window::Table | Window::Everything(_) => false,
        };
        exchange.deliver(number, delivery, Some(outcome), slots_are_free);
    }
}

struct Work<'a, S: Space> {
    shared: &'a Shared,
    exchange: &'a Exchange<Batch<S>>,
    job: GatherJob,
    allowance: Allowance<'a>,
    /// Finished, and not yet delivered.
    batches: VecDeque<Batch<S>>,
}

impl<'a, S: Space> Work<'a, S> {
    fn run(&mut self, number: u64, assembler: &mut dyn Assembler<S>) -> Result<()> {
        let Shared { source, plan, window } = self.shared;
        self.shared.check_room(self.job.expected_bytes)?;
        if self.job.starts_pass {
            source.table.start_pass();
        }
        // Piece by piece, so that a stop waits for one read. First come those that no other thread is reading.
        let unread = || self.job.pieces.iter().filter(|held| held.is_unread());
        for held in unread().filter(|held| !held.is_begun()).chain(unread()) {
            self.exchange.check_running()?;
            window.prepare(source, held, &|| true);
        }
        let access = if matches!(window, Window::Table) { Access::Scatter } else { Access::Copy };
        let mut done = 0;
        loop {
            let mut fetch = source.fetch(access, Reuse::Again).threads(plan.readers);
            let outcome = fetch.confirmed(|fetch| self.make_batches(done, assembler, fetch));
            source.count(fetch.tally);
            outcome?;
            done += self.batches.len() as u64;
            if done == self.job.steps {
                return Ok(());
            }
            self.exchange.deliver(number, self.delivery(), None, false);
        }
    }

    /// Makes the job's batches from step `first` on, up to one that fails. Rows that are larger than expected end the
    /// round early, so that the memory they take stays bounded.
    fn make_batches(&mut self, first: u64, assembler: &mut dyn Assembler<S>, fetch: &mut Fetch<'a>) -> Result<()> {
        let Shared { source, plan, window } = self.shared;
        self.batches.clear();
        let mut start_all = || {
            for step in first..self.job.steps {
                self.exchange.check_running()?;
                let position = plan.steps.advance(self.job.position, step);
                let picks = Picks::of_step(&plan.steps, &self.job.order, &self.job.pieces, position)?;
                window.draw(source, &picks, fetch, &mut self.allowance, |draw, allowance| {
                    assembler.add(&source.selection, draw, allowance)
                })?;
                if self.allowance.is_overdrawn {
                    break;
                }
            }
            Ok(())
        };
        let started = start_all();
        assembler.finish(&mut self.batches).and(started)
    }

    fn delivery(&mut self) -> Delivery<Batch<S>> {
        Delivery { batches: std::mem::take(&mut self.batches), bytes: self.allowance.settle() }
    }
}
