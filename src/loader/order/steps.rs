//! Cutting an epoch's positions into global batches, and those into one part for each rank.

use std::ops::Range;

use crate::loader::LastBatch;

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

    /// The steps left after `position`. No rank enters into it.
    pub(in crate::loader) fn left_after(&self, position: u64) -> u64 {
        match self.last {
            LastBatch::Drop => (self.rows - position) / self.global_size(),
            LastBatch::Keep | LastBatch::Pad => (self.rows - position).div_ceil(self.global_size()),
        }
    }

    /// The position that `count` steps from `position` reach.
    pub(in crate::loader) fn advance(&self, position: u64, count: u64) -> u64 {
        position + count.saturating_mul(self.global_size()).min(self.rows - position)
    }

    /// The step that starts at `position`.
    pub(in crate::loader) fn share_at(&self, position: u64) -> Share {
        let positions = position..self.advance(position, 1);
        let (present, slots) = (positions.end - position, self.slots());
        let end = self.rows_before(slots.end, present);
        let start = match self.last {
            // The rank's first slots may repeat a row that belongs to an earlier rank.
            LastBatch::Pad => self.rows_before(slots.start + 1, present) - 1,
            LastBatch::Keep | LastBatch::Drop => self.rows_before(slots.start, present),
        };
        Share { positions, part: start..end }
    }

    /// For a step that needs padding: each slot's index into the share's part, and whether it is a repeat.
    pub(in crate::loader) fn padding(&self, share: &Share) -> Option<impl Iterator<Item = (usize, bool)>> {
        let present = share.positions.end - share.positions.start;
        (self.last == LastBatch::Pad && present < self.global_size()).then(|| {
            self.slots().map(move |slot| {
                let (before, through) = (self.rows_before(slot, present), self.rows_before(slot + 1, present));
                ((through - 1 - share.part.start) as usize, before == through)
            })
        })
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
