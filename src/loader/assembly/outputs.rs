//! Device memory for the buffers of batches.
//!
//! The driver is slow to make and free allocations, so small buffers are cut from one that they share with the same
//! buffer of the next batches. Only like buffers share, so a caller who keeps the labels does not keep the images.

use crate::cuda::{Device, carve};
use crate::resource::Pool;
use crate::{RefResourceViewMut, Result};

/// Larger buffers are allocations of their own.
const SHARED_BYTES: usize = 256 << 10;

pub(super) struct Outputs {
    pool: Pool,
    per_allocation: usize,
    /// For each of a batch's buffers in turn, what is left of its allocation.
    spare: Vec<Vec<RefResourceViewMut<u8, Device>>>,
    next: usize,
}

impl Outputs {
    pub(super) fn new(pool: Pool, steps_per_job: usize) -> Self {
        Self { pool, per_allocation: steps_per_job, spare: Vec::new(), next: 0 }
    }

    pub(super) fn start_batch(&mut self) {
        self.next = 0;
    }

    /// The batch's next buffer.
    pub(super) fn take(&mut self, len: usize) -> Result<RefResourceViewMut<u8, Device>> {
        self.next += 1;
        if len == 0 || len > SHARED_BYTES || self.per_allocation == 1 {
            return self.take_apart(len);
        }
        self.spare.resize_with(self.spare.len().max(self.next), Vec::new);
        let spare = &mut self.spare[self.next - 1];
        if spare.last().is_none_or(|buffer| buffer.len() < len) {
            *spare = carve(&vec![Pool::capacity_for(len); self.per_allocation], |len| self.pool.take(len))?;
        }
        let mut buffer = spare.pop().expect("there is one now");
        buffer.truncate(len);
        Ok(buffer)
    }

    pub(super) fn take_apart(&self, len: usize) -> Result<RefResourceViewMut<u8, Device>> {
        RefResourceViewMut::new(self.pool.take(len)?)
    }
}
