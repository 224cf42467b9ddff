//! Watching and cancelling long calls from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::Result;
use crate::error::ensure;

/// A shared counter of bytes done, and a switch that stops the work.
///
/// Give a clone to a long call through its options, then poll or cancel it from another thread.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Counters>);

#[derive(Debug, Default)]
struct Counters {
    done: AtomicU64,
    total: AtomicU64,
    cancelled: AtomicBool,
}

impl Progress {
    /// A counter at zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// Bytes done so far.
    pub fn done(&self) -> u64 {
        self.0.done.load(Relaxed)
    }

    /// Bytes to do in all, or 0 while that is unknown.
    pub fn total(&self) -> u64 {
        self.0.total.load(Relaxed)
    }

    /// Makes the call fail soon with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled), publishing nothing.
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Relaxed);
    }

    pub(crate) fn add_total(&self, bytes: u64) {
        self.0.total.fetch_add(bytes, Relaxed);
    }

    /// Counts finished work, and fails once cancelled.
    pub(crate) fn advance(&self, bytes: u64) -> Result<()> {
        self.0.done.fetch_add(bytes, Relaxed);
        ensure!(!self.0.cancelled.load(Relaxed), Cancelled, "cancelled");
        Ok(())
    }
}
