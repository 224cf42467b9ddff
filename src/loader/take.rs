//! Batches of rows that the caller chooses, made on the caller's thread.

use std::collections::VecDeque;

use super::allowance::{Allowance, list_for};
use super::assemble::{Assemblers, Destination};
use super::feed::{Feed, Held};
use super::order::Piece;
use super::pages::{PageTable, can_map};
use super::plan::Plan;
use super::source::Source;
use crate::error::ensure;
use crate::{Batch, Result, Space};

/// What is kept from one call to the next.
pub(super) struct Taker<S: Space> {
    feed: Feed,
    assemblers: Assemblers<S>,
}

impl<S: Space> Taker<S> {
    pub(super) fn new(source: &Source, plan: &Plan, destination: &Destination<S>) -> Result<Self> {
        let feed = match &destination.resident {
            Some((part, _)) => Feed::Resident(part.clone()),
            None if can_map(&source.dataset)? => Feed::Pages(PageTable::new(source, source.page_map()?, true)),
            None => Feed::Pieces,
        };
        Ok(Self { feed, assemblers: (destination.open)(plan.batch_bytes.saturating_mul(2), 1) })
    }

    pub(super) fn take(&self, source: &Source, plan: &Plan, rows: &[u64]) -> Result<Batch<S>> {
        let mut pieces = list_for(rows.len())?;
        for &row in rows {
            ensure!(row < source.rows, OutOfBounds, "row {row} is out of bounds for {} rows", source.rows);
            pieces.push(Held::new(Piece::in_order(row..row + 1), None));
        }
        let draw = self.feed.draw_whole(source, &pieces)?;
        let (mut assembler, mut allowance) = ((self.assemblers)()?, Allowance::unlimited(plan));
        assembler.add(&source.selection, draw, &mut allowance)?;
        self.feed.count_gathered(source, allowance.gathered_bytes);
        let mut batches = VecDeque::new();
        assembler.finish(&mut batches)?;
        Ok(batches.pop_front().expect("one batch was started"))
    }
}
