//! The thread that runs ahead through the order, cutting it into jobs and getting their pieces read.

use std::ops::Range;
use std::sync::Arc;

use super::exchange::{Await, Exchange};
use super::feed::{Feed, Held};
use super::order::{Order, Piece, Share};
use super::pipeline::Shared;
use super::plan::Supply;
use crate::error::{ensure, err};
use crate::{RefResourceViewMut, Result};

/// The most jobs planned ahead where nothing is read into slots.
const BACKLOG_WITHOUT_SLOTS: usize = 128;

/// Consecutive steps of one epoch, for one gatherer.
pub(super) struct Job {
    pub(super) order: Arc<Order>,
    pub(super) position: u64,
    pub(super) steps: u64,
    /// In the order of their places.
    pub(super) pieces: Arc<[Arc<Held>]>,
    pub(super) expected_bytes: usize,
}

/// A piece that this job needs, or that a later one may.
struct Entry {
    piece: Piece,
    held: Option<Arc<Held>>,
    /// The places that this job needs lie in here.
    needed: Range<u64>,
}

pub(super) struct Planner<'a, T> {
    shared: &'a Shared,
    exchange: &'a Exchange<T>,
    /// In the order of their places.
    entries: Vec<Entry>,
    /// Jobs with the same pieces share one list.
    last_pieces: Option<Arc<[Arc<Held>]>>,
    jobs_queued: u64,
    /// Mapped pages need warming only until every one has been used.
    is_first_pass: bool,
}

impl<'a, T> Planner<'a, T> {
    pub(super) fn new(shared: &'a Shared, exchange: &'a Exchange<T>) -> Self {
        Self { shared, exchange, entries: Vec::new(), last_pieces: None, jobs_queued: 0, is_first_pass: true }
    }

    /// Plans epoch after epoch, until it is stopped or an epoch has no steps.
    pub(super) fn run(mut self, seed: u64, mut epoch: u64, position: u64) -> Result<()> {
        let plan = &self.shared.plan;
        self.plan_epoch(seed, epoch, position, None)?;
        self.is_first_pass = position > 0;
        // The caller may stop after any epoch, so only the start of the next is prepared before it gets there.
        let jobs = plan.steps.left_after(0).div_ceil(plan.steps_per_job);
        if jobs == 0 {
            return Ok(());
        }
        let early_jobs = (jobs / 16).clamp(1, 2 * plan.gatherers as u64 + 2);
        loop {
            epoch = epoch.wrapping_add(1);
            self.plan_epoch(seed, epoch, 0, Some(early_jobs))?;
            self.is_first_pass = false;
        }
    }

    fn plan_epoch(&mut self, seed: u64, epoch: u64, mut position: u64, early_jobs: Option<u64>) -> Result<()> {
        let plan = &self.shared.plan;
        let order = Arc::new(plan.scheme.order(plan.steps.rows, seed, epoch));
        let backlog = if let Supply::Pieces(slots) = &plan.supply { slots.backlog } else { BACKLOG_WITHOUT_SLOTS };
        let first_job = self.jobs_queued;
        while plan.steps.left_after(position) > 0 {
            // The first jobs are short, so that the first batch waits for no other.
            let steps = plan.steps.left_after(position).min(plan.steps_per_job).min(1 << self.jobs_queued.min(32));
            let end = plan.steps.advance(position, steps);
            self.find_pieces(&order, position, steps);
            let pieces = self.hold_pieces(end)?;
            let expected_bytes = steps as usize * plan.batch_bytes + plan.job_overhead_bytes;
            let job = Job { order: Arc::clone(&order), position, steps, pieces, expected_bytes };
            position = end;
            self.entries.retain_mut(|entry| {
                entry.needed = 0..0;
                entry.piece.last_position >= end
            });
            self.jobs_queued += 1;
            if self.exchange.queue_job(job) >= backlog {
                self.exchange.wait_for(Await::Backlog(backlog - backlog.div_ceil(4)))?;
            }
            if early_jobs == Some(self.jobs_queued - first_job) {
                self.exchange.wait_for(Await::Collected(first_job))?;
            }
            self.exchange.check_running()?;
        }
        self.entries.clear();
        Ok(())
    }

    /// Makes sure that there is an entry for each place of some steps, and marks what they need.
    fn find_pieces(&mut self, order: &Order, position: u64, count: u64) {
        let steps = &self.shared.plan.steps;
        if steps.world_size == 1 {
            // The only rank has all positions, so its steps can be taken as one.
            let end = steps.advance(position, count);
            return self.find_pieces_of(order, &Share { positions: position..end, part: 0..end - position });
        }
        (0..count).for_each(|step| self.find_pieces_of(order, &steps.share_at(steps.advance(position, step))));
    }

    fn find_pieces_of(&mut self, order: &Order, share: &Share) {
        let own_rows_only = matches!(&self.shared.plan.supply, Supply::Pieces(slots) if slots.own_rows_only);
        let (entries, mut index) = (&mut self.entries, 0);
        order.for_each_run(share, |mut run| {
            while !run.is_empty() {
                while entries.get(index).is_some_and(|entry| entry.piece.places.end <= run.start) {
                    index += 1;
                }
                if entries.get(index).is_none_or(|entry| entry.piece.places.start > run.start) {
                    let mut piece = order.piece_at(run.start);
                    if own_rows_only {
                        piece = Piece::in_order(run.start..run.end.min(piece.places.end));
                    }
                    entries.insert(index, Entry { piece, held: None, needed: 0..0 });
                }
                let entry = &mut entries[index];
                let start = if entry.needed.is_empty() { run.start } else { entry.needed.start };
                run.start = run.end.min(entry.piece.places.end);
                entry.needed = start..run.start;
            }
        });
    }

    /// Starts reading the new pieces of the job that ends at position `end`, and returns all of its pieces.
    fn hold_pieces(&mut self, end: u64) -> Result<Arc<[Arc<Held>]>> {
        let mut set_aside_bytes = 0;
        for index in 0..self.entries.len() {
            if self.entries[index].held.is_some() {
                continue;
            }
            let slot = self.take_slot(index, end, &mut set_aside_bytes)?;
            let held = Arc::new(Held::new(self.entries[index].piece.clone(), slot));
            if self.shared.arena.is_some() || (self.is_first_pass && self.shared.plan.readers > 0) {
                self.exchange.queue_load(Arc::clone(&held));
            }
            self.entries[index].held = Some(held);
        }
        let needed = || self.entries.iter().filter(|entry| !entry.needed.is_empty()).flat_map(|entry| &entry.held);
        let is_same = |last: &Arc<[Arc<Held>]>| last.iter().map(Arc::as_ptr).eq(needed().map(Arc::as_ptr));
        let pieces = self.last_pieces.take().filter(is_same).unwrap_or_else(|| needed().cloned().collect());
        self.last_pieces = Some(Arc::clone(&pieces));
        Ok(pieces)
    }

    /// Waits for memory for an entry's piece, if pieces need any.
    ///
    /// This cannot wait for ever. Earlier jobs give their slots back as the consumer goes on. Once they are done, the
    /// pieces that end in this job give theirs up too, which leaves one piece for each lane, and the plan has a slot more.
    fn take_slot(
        &mut self,
        index: usize,
        end: u64,
        set_aside_bytes: &mut usize,
    ) -> Result<Option<RefResourceViewMut<u8>>> {
        let (Some(arena), Supply::Pieces(slots)) = (&self.shared.arena, &self.shared.plan.supply) else {
            return Ok(None);
        };
        self.last_pieces = None;
        let row = self.entries[index].piece.rows().start;
        let large_row = slots.large_rows.binary_search_by_key(&row, |&(row, _)| row);
        let bytes = large_row.map_or(slots.bytes, |found| slots.large_rows[found].1 as usize);
        let take = || arena.take(bytes.div_ceil(slots.bytes).max(1)).map(RefResourceViewMut::new).transpose();
        loop {
            if let Some(slot) = take()? {
                return Ok(Some(slot));
            }
            let may_have_freed = self.exchange.wait_for(Await::Slots)?
                || self.set_aside_ending(end, set_aside_bytes)?
                || self.exchange.wait_for(Await::Loads)?;
            if !may_have_freed {
                return match take()? {
                    Some(slot) => Ok(Some(slot)),
                    // The plan keeps room for one large row that finds no run of free slots.
                    None if large_row.is_ok() => RefResourceViewMut::zeroed(bytes).map(Some),
                    None => Err(err!(Limit, "the memory budget of {} bytes is too small", self.shared.plan.budget)),
                };
            }
        }
    }

    /// Replaces the pieces that no later job needs by copies of the rows that this one does. Says whether there were any.
    fn set_aside_ending(&mut self, end: u64, set_aside_bytes: &mut usize) -> Result<bool> {
        let Shared { source, plan, .. } = self.shared;
        let mut charge = |bytes: usize| {
            *set_aside_bytes = set_aside_bytes.saturating_add(bytes);
            ensure!(
                *set_aside_bytes <= plan.batch_limit,
                Limit,
                "the memory budget of {} bytes is too small for a batch of these rows; raise it or lower the batch size",
                plan.budget
            );
            Ok(())
        };
        let mut any = false;
        for entry in self.entries.iter_mut().filter(|entry| entry.piece.last_position < end) {
            if let Some(held) = entry.held.as_mut().filter(|held| !held.is_set_aside()) {
                self.exchange.check_running()?;
                *held = Arc::new(Feed::Pieces.set_aside(source, held, entry.needed.clone(), &mut charge)?);
                any = true;
            }
        }
        Ok(any)
    }
}
