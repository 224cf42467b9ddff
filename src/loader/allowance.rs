//! Charging the buffers of batches to the memory budget.

use std::collections::VecDeque;

use super::exchange::Delivery;
use super::plan::Plan;
use crate::error::{ensure, err};
use crate::resource::Pool;
use crate::{RefResourceViewMut, Result, Space};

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
    /// Waits until the job may have this many more bytes. `None` if nothing is charged.
    grant: Option<&'a dyn Fn(usize) -> Result<()>>,
    granted: usize,
    /// By side, what was taken of that, and what the present batch took.
    used: [usize; 2],
    batch: [usize; 2],
    pub(super) is_overdrawn: bool,
    /// The stored bytes that went into the present batch.
    pub(super) gathered_bytes: usize,
}

impl<'a> Allowance<'a> {
    pub(super) fn new(plan: &'a Plan, grant: &'a dyn Fn(usize) -> Result<()>, granted: usize) -> Self {
        Self { grant: Some(grant), granted, ..Self::unlimited(plan) }
    }

    /// For a batch that is the caller's from the start.
    pub(super) fn unlimited(plan: &'a Plan) -> Self {
        let used = [plan.job_overhead_bytes, 0];
        Self { plan, grant: None, granted: 0, used, batch: [0; 2], is_overdrawn: false, gathered_bytes: 0 }
    }

    pub(super) fn start_batch(&mut self) {
        (self.batch, self.gathered_bytes) = ([0; 2], 0);
    }

    /// A buffer from `pool`, once the budget has room for it.
    pub(super) fn take<S: Space>(&mut self, side: Side, pool: &Pool, len: usize) -> Result<RefResourceViewMut<u8, S>> {
        self.charge(side, len)?;
        RefResourceViewMut::new(pool.take(len)?)
    }

    /// Waits until the budget has room for a buffer of `len` bytes.
    pub(super) fn charge(&mut self, side: Side, len: usize) -> Result<()> {
        let (side, bytes) = (side as usize, Pool::capacity_for(len));
        let Some(grant) = self.grant else { return Ok(()) };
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
            grant(self.used[side] - self.granted)?;
            (self.granted, self.is_overdrawn) = (self.used[side], true);
        }
        Ok(())
    }

    /// Passes everything granted so far on with some batches.
    pub(super) fn settle<T>(&mut self, batches: &mut VecDeque<T>) -> Delivery<T> {
        (self.used, self.is_overdrawn) = ([self.plan.job_overhead_bytes, 0], false);
        Delivery { batches: std::mem::take(batches), bytes: std::mem::take(&mut self.granted) }
    }
}

/// An empty list with room for `len` entries, or an error where `Vec::with_capacity` would abort.
#[inline]
pub(super) fn list_for<T>(len: usize) -> Result<Vec<T>> {
    let mut list = Vec::new();
    let refused = |_| err!(OutOfMemory, "cannot allocate {} bytes of host memory", len.saturating_mul(size_of::<T>()));
    list.try_reserve_exact(len).map_err(refused)?;
    Ok(list)
}
