//! What differs with the place where batches live.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::loader::budget::{Allowance, Pace};
use crate::loader::selection::Selection;
use crate::loader::window::{Draw, Everything};
use crate::{Batch, Result, Space};

pub(in crate::loader) struct Destination<S: Space> {
    /// Makes the pools for one run of the threads, given the most unused bytes to keep and the steps in a job.
    pub(in crate::loader) open: Box<dyn Fn(usize, u64) -> Assemblers<S> + Send + Sync>,
    /// A window that is on the device already, and what it keeps on the host.
    pub(in crate::loader) resident: Option<(Arc<Everything>, u64)>,
    pub(in crate::loader) pace: Pace,
    #[cfg(feature = "cuda")]
    pub(in crate::loader) link: Option<Arc<crate::loader::window::Link>>,
}

/// Makes each gatherer's assembler, on that gatherer's thread.
pub(in crate::loader) type Assemblers<S> = Arc<dyn Fn() -> Result<Box<dyn Assembler<S>>> + Send + Sync>;

/// One gatherer's way of making batches.
pub(in crate::loader) trait Assembler<S: Space>: Send {
    /// Starts the next batch.
    fn add(&mut self, selection: &Selection, draw: Draw<'_, '_>, allowance: &mut Allowance<'_>) -> Result<()>;

    /// Starts the next batch as a copy of one that a transform has made on the host.
    fn adopt(&mut self, batch: Batch, allowance: &mut Allowance<'_>) -> Result<()>;

    /// Appends the batches started so far once they are complete, up to the first that fails.
    fn finish(&mut self, batches: &mut VecDeque<Batch<S>>) -> Result<()>;
}
