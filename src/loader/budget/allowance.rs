//! Charging the buffers of batches to the memory budget.

use crate::resource::Pool;
use crate::{RefResourceViewMut, Result, Space};

/// The budget bounds host memory and device memory each by itself.
#[derive(Clone, Copy)]
pub(in crate::loader) enum Side {
    Host,
    #[cfg(feature = "cuda")]
    Device,
}

/// The memory that one job may take for its batches.
pub(in crate::loader) struct Allowance<'a> {
    /// Waits until the job may have this many more bytes.
    grant: &'a dyn Fn(usize) -> Result<()>,
    granted: usize,
    /// By side.
    used: [usize; 2],
    pub(in crate::loader) is_overdrawn: bool,
}

impl<'a> Allowance<'a> {
    pub(in crate::loader) fn new(grant: &'a dyn Fn(usize) -> Result<()>, granted: usize) -> Self {
        Self { grant, granted, used: [0; 2], is_overdrawn: false }
    }

    /// For a batch that is the caller's from the start.
    pub(in crate::loader) fn unlimited() -> Self {
        Self::new(&|_| Ok(()), usize::MAX)
    }

    /// A buffer from `pool`, once the budget has room for it.
    pub(in crate::loader) fn take<S: Space>(
        &mut self,
        side: Side,
        pool: &Pool,
        len: usize,
    ) -> Result<RefResourceViewMut<u8, S>> {
        self.charge(side, len)?;
        RefResourceViewMut::new(pool.take(len)?)
    }

    /// Waits until the budget has room for a buffer of `len` bytes.
    pub(in crate::loader) fn charge(&mut self, side: Side, len: usize) -> Result<()> {
        let used = &mut self.used[side as usize];
        *used = used.saturating_add(Pool::capacity_for(len));
        if *used > self.granted {
            (self.grant)(*used - self.granted)?;
            self.granted = *used;
            self.is_overdrawn = true;
        }
        Ok(())
    }

    /// Starts afresh, and returns all that was granted, which goes on with the batches.
    pub(in crate::loader) fn settle(&mut self) -> usize {
        self.used = [0; 2];
        self.is_overdrawn = false;
        std::mem::take(&mut self.granted)
    }
}
