//! Planning the fewest reads that bring some ranges of a file.
//!
//! Only whole blocks can be verified, so a wanted range is cut into *steps* of whole blocks. A large step that lies
//! wholly inside the range is read in place, straight into its target. The others pass through scratch space, and only
//! the wanted bytes are copied on. Steps that lie close together form a *run*, which is one vectored read:
//!
//! ```text
//! file     | head | interior of x . . . . . . . . | tail | gap | all of y |
//! goes to  scratch  x's target                      scratch . . . . . . . .
//! ```

use std::ops::Range;

use crate::store::Route;

/// The most scratch space that a run takes, unless one block is larger.
pub(crate) const SCRATCH_BYTES: usize = 256 << 10;

/// Below this, copying through scratch space costs less than another buffer in the read.
pub(crate) const SMALLEST_IN_PLACE: usize = 32 << 10;

/// Whole blocks of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub(super) span: Range<u64>,
    pub(super) is_in_place: bool,
}

/// Cuts the blocks around `wanted` into steps. Blocks start at `payload.start`, and the last may be short.
pub(super) fn cut(
    payload: Range<u64>,
    wanted: Range<u64>,
    block_bytes: u64,
    target_address: usize,
    route: Route,
    mut visit: impl FnMut(Step),
) {
    let block_start = |offset: u64| payload.start + ((offset - payload.start) & !(block_bytes - 1));
    let block_end = |offset: u64| block_start(offset + block_bytes - 1).min(payload.end);
    let outer = block_start(wanted.start)..block_end(wanted.end);
    let misalignment = |offset: u64| offset & (route.granule as u64 - 1);
    let ends_whole = wanted.end == payload.end && misalignment(wanted.end) == 0;
    let inner = block_end(wanted.start)..if ends_whole { wanted.end } else { block_start(wanted.end) };
    let is_aligned = misalignment(payload.start | wanted.start.wrapping_sub(target_address as u64)) == 0;
    let is_in_place = is_aligned && inner.end >= inner.start + SMALLEST_IN_PLACE as u64;
    let inner = if is_in_place { inner } else { outer.end..outer.end };

    let stretches = [(outer.start..inner.start, false), (inner.clone(), true), (inner.end..outer.end, false)];
    for (stretch, is_in_place) in stretches {
        let most = if is_in_place { route.read_bytes } else { SCRATCH_BYTES - 2 * route.granule };
        let most = (most as u64 & !(block_bytes - 1)).max(block_bytes);
        let mut start = stretch.start;
        while start < stretch.end {
            visit(Step { span: start..stretch.end.min(start + most), is_in_place });
            start += most;
        }
    }
}

/// One read, as it grows step by step.
#[derive(Debug)]
pub(super) struct Run {
    route: Route,
    /// What is read, widened to the route's granule.
    pub(super) span: Range<u64>,
    /// Where the last step that is read in place ends. What follows it goes to scratch space.
    scratch_from: u64,
    pub(super) scratch_bytes: usize,
}

impl Run {
    pub(super) fn starting_at(offset: u64, route: Route) -> Self {
        let start = offset & !(route.granule as u64 - 1);
        Self { route, span: start..start, scratch_from: start, scratch_bytes: 0 }
    }

    /// Adds a step, if it fits; the first always does. Steps come in the order of their starts, and may overlap.
    ///
    /// Returns where the step starts in scratch space or, if it is read in place, how much of that comes before it.
    pub(super) fn add(&mut self, step: &Step) -> Option<usize> {
        let Step { span, is_in_place } = step;
        let (earliest, end) = match is_in_place {
            true => (self.span.end, span.end),
            false => (self.scratch_from, span.end.next_multiple_of(self.route.granule as u64).max(self.span.end)),
        };
        let scratch_until = if *is_in_place { span.start } else { end };
        let scratch_bytes = self.scratch_bytes + scratch_until.saturating_sub(self.span.end) as usize;
        let is_near = (earliest..=self.span.end + self.route.gap_bytes).contains(&span.start);
        // The slack lets the blocks at a range's ends join a full step.
        let is_short = end - self.span.start <= (self.route.read_bytes + SMALLEST_IN_PLACE) as u64;
        let fits = is_near && is_short && scratch_bytes <= SCRATCH_BYTES;
        if !fits && !self.span.is_empty() {
            return None;
        }
        self.span.end = end;
        self.scratch_bytes = scratch_bytes;
        if *is_in_place {
            self.scratch_from = end;
        }
        Some(scratch_bytes - (scratch_until - span.start) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: u64 = 16 << 10;
    const DIRECT: Route = Route { granule: 4096, gap_bytes: 32 << 10, read_bytes: 8 << 20, is_cached: false };

    fn steps(payload: Range<u64>, wanted: Range<u64>, address: usize, route: Route) -> Vec<(Range<u64>, bool)> {
        let mut steps = Vec::new();
        cut(payload, wanted, BLOCK, address, route, |step| steps.push((step.span, step.is_in_place)));
        steps
    }

    #[test]
    fn only_the_ends_of_a_large_range_pass_through_scratch_space() {
        let cut = steps(4096..4096 + 100 * BLOCK + 10, 5000..4096 + 100 * BLOCK + 10, 5000, DIRECT);
        let inner = 4096 + BLOCK..4096 + 100 * BLOCK;
        assert_eq!(cut, [(4096..inner.start, false), (inner.clone(), true), (inner.end..inner.end + 10, false)]);

        let mut run = Run::starting_at(4096, DIRECT);
        let places: Vec<_> = cut.into_iter().map(|(span, is_in_place)| run.add(&Step { span, is_in_place })).collect();
        assert_eq!(places, [Some(0), Some(BLOCK as usize), Some(BLOCK as usize)]);
        assert_eq!((run.span, run.scratch_bytes), (4096..inner.end + 4096, BLOCK as usize + 4096));
    }

    #[test]
    fn a_misaligned_target_is_never_read_directly() {
        assert!(steps(4096..1 << 20, 4096..1 << 20, 64, DIRECT).iter().all(|(_, is_in_place)| !is_in_place));
        assert!(steps(4096..1 << 20, 4096..1 << 20, 64, Route::BUFFERED).iter().all(|(_, is_in_place)| *is_in_place));
    }

    #[test]
    fn a_run_takes_overlapping_and_near_steps_and_no_far_one() {
        let step = |span| Step { span, is_in_place: false };
        let mut run = Run::starting_at(64, Route::BUFFERED);
        assert_eq!(run.add(&step(64..1000)), Some(0));
        assert_eq!(run.add(&step(64..1000)), Some(0));
        assert_eq!(run.add(&step(1088..2000)), Some(1024));
        assert_eq!(run.add(&step(9000..9500)), None);
    }
}
