//! The threads that turn jobs into batches.

use std::collections::VecDeque;
use std::sync::Arc;

use super::exchange::{Delivery, Exchange};
use super::job::{GatherJob, Shared};
use crate::error::InFile;
use crate::loader::assembly::{Assemblers, BatchMaker, Round};
use crate::loader::budget::Allowance;
use crate::loader::window::Picks;
use crate::resource::Arena;
use crate::{Batch, Result, Space};

/// The planner is woken once this share of the slots is free, and not for each.
const FREE_SLOTS_PER_WAKE_UP: usize = 64;

pub(super) fn gather<S: Space>(
    shared: &Shared,
    exchange: &Exchange<Batch<S>>,
    assemblers: &Assemblers<S>,
) -> Result<()> {
    let mut maker = None;
    loop {
        let (number, job) = exchange.next_job()?;
        let grant = |bytes| exchange.grant(number, bytes);
        let mut allowance = Allowance::new(&grant, job.expected_bytes);
        let mut batches = VecDeque::new();
        let mut run = || {
            let maker = match &mut maker {
                Some(maker) => maker,
                None => maker.insert(BatchMaker::new(&shared.source, assemblers, shared.plan.batch_bytes)?),
            };
            prepare(shared, &job, exchange)?;
            let mut done = 0;
            loop {
                make_batches(shared, &job, done, exchange, maker, &mut allowance, &mut batches)?;
                done += batches.len() as u64;
                if done == job.steps {
                    return Ok(());
                }
                let delivery = Delivery { batches: std::mem::take(&mut batches), bytes: allowance.settle() };
                exchange.deliver(number, delivery, None, false);
            }
        };
        let outcome: Result<()> = run();
        drop(job);
        let has_free_slots = |arena: &Arc<Arena>| arena.free_slots() > arena.slots() / FREE_SLOTS_PER_WAKE_UP;
        let slots_are_free = shared.window.arena().is_some_and(has_free_slots);
        let delivery = Delivery { batches, bytes: allowance.settle() };
        exchange.deliver(number, delivery, Some(outcome.in_file(&shared.source.path)), slots_are_free);
    }
}

/// Reads the job's pieces that no reader has got to, a few at a time, so that a stop waits for one read.
fn prepare<T>(shared: &Shared, job: &GatherJob, exchange: &Exchange<T>) -> Result<()> {
    let Shared { source, plan, window } = shared;
    shared.check_room(job.expected_bytes)?;
    if job.starts_pass {
        window.start_pass(source);
    }
    let unread: Vec<_> = job.pieces.iter().filter(|held| held.is_unread()).cloned().collect();
    unread
        .chunks(window.pace(source, plan).pieces_at_once)
        .try_for_each(|pieces| exchange.check_running().map(|()| window.load(source, pieces, &|| true)))
}

/// Makes the job's batches from step `first` on, up to one that fails. Rows that are larger than expected end the round
/// early, so that the memory they take stays bounded.
fn make_batches<S: Space, T>(
    shared: &Shared,
    job: &GatherJob,
    first: u64,
    exchange: &Exchange<T>,
    maker: &mut BatchMaker<S>,
    allowance: &mut Allowance<'_>,
    batches: &mut VecDeque<Batch<S>>,
) -> Result<()> {
    let Shared { source, plan, window } = shared;
    let steps = &plan.steps;
    let picks = (first..job.steps).map(|step| {
        exchange.check_running()?;
        Picks::of_step(plan, &job.order, &job.pieces, steps.advance(job.position, step))
    });
    // A job with a transform has one step.
    let labels = [job.epoch, job.position, steps.rank];
    let round = Round { source, window, threads: plan.readers, seed: job.seed, labels: &labels };
    maker.make(&round, picks, allowance, batches)
}
