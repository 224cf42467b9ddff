//! Cutting an epoch's positions into global batches, and those into one part for each rank.

use std::ops::Range;

use super::kinds::LastBatch;

/// How one rank steps through an epoch of `rows` positions.
#[derive(Clone, Copy, Debug)]
pub(in crate::loader) struct Steps {
    pub(in crate::loader) rows: u64,
    pub(in crate::loader) batch_size: u64,
    pub(in crate::loader) rank: u64,
    pub(in crate::loader) world_size: u64,
    pub(in crate::loader) last: LastBatch,
}

/// A global batch, and what one rank takes of it.
#[derive(Clone, Debug)]
pub(in crate::loader) struct Share {
    pub(in crate::loader) positions: Range<u64>,
    /// The rank's distinct rows, as indices into the sorted global batch.
    pub(in crate::loader) part: Range<u64>,
}

impl Steps {
    pub(in crate::loader) fn global_size(&self) -> u64 {
        self.batch_size * self.world_size
    }

    /// The fewest positions in a step that is not an epoch's last.
    pub(in crate::loader) fn least_inner_size(&self) -> u64 {
        if self.may_share_rows() { self.global_size() / 2 } else { self.global_size() }
    }

    /// The steps left after `position`. No rank enters into it.
    pub(in crate::loader) fn left_after(&self, position: u64) -> u64 {
        match self.last {
            LastBatch::Drop => (self.rows - position) / self.global_size(),
            LastBatch::Keep | LastBatch::Pad | LastBatch::Even => (self.rows - position).div_ceil(self.global_size()),
        }
    }

    /// The position that `count` steps from `position` reach.
    pub(in crate::loader) fn advance(&self, position: u64, count: u64) -> u64 {
        let left = self.rows - position;
        let taken = count.saturating_mul(self.global_size()).min(left);
        let rest = left - taken;
        if count > 0 && (1..self.world_size).contains(&rest) && self.may_share_rows() {
            // The last step would leave a rank without a row, so it gets half of the rows of the last two.
            return self.rows - (self.global_size() + rest) / 2;
        }
        position + taken
    }

    /// The step that starts at `position`.
    pub(in crate::loader) fn share_at(&self, position: u64) -> Share {
        let positions = position..self.advance(position, 1);
        let present = positions.end - position;
        let step = self.for_step_of(present);
        let slots = step.slots();
        let end = step.rows_before(slots.end, present);
        let start = match step.last {
            // The rank's first slots may repeat a row that belongs to an earlier rank.
            LastBatch::Pad => step.rows_before(slots.start + 1, present) - 1,
            LastBatch::Keep | LastBatch::Drop | LastBatch::Even => step.rows_before(slots.start, present),
        };
        Share { positions, part: start..end }
    }

    /// For a step that needs padding: each slot's index into the share's part, and whether it is a repeat.
    pub(in crate::loader) fn padding(&self, share: &Share) -> Option<impl Iterator<Item = (usize, bool)>> {
        let present = share.positions.end - share.positions.start;
        let step = self.for_step_of(present);
        (step.last == LastBatch::Pad && present < step.global_size()).then(|| {
            step.slots().map(move |slot| {
                let before = step.rows_before(slot, present);
                let through = step.rows_before(slot + 1, present);
                ((through - 1 - share.part.start) as usize, before == through)
            })
        })
    }

    /// Whether the last two steps share their rows where needed. Batches of one row have none to spare.
    fn may_share_rows(&self) -> bool {
        self.last == LastBatch::Even && self.world_size > 1 && self.batch_size > 1
    }

    /// The settings for a step of `present` rows. Under `Even`, fewer rows than ranks are padded to one for each.
    fn for_step_of(&self, present: u64) -> Self {
        if self.last == LastBatch::Even && present < self.world_size {
            return Self { batch_size: 1, last: LastBatch::Pad, ..*self };
        }
        *self
    }

    fn slots(&self) -> Range<u64> {
        self.rank * self.batch_size..(self.rank + 1) * self.batch_size
    }

    /// How many of a global batch's `present` rows lie before `slot`, when they are spread evenly over its slots.
    fn rows_before(&self, slot: u64, present: u64) -> u64 {
        if present == self.global_size() {
            return slot;
        }
        (u128::from(slot) * u128::from(present)).div_ceil(self.global_size().into()) as u64
    }
}
