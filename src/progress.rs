//! Watching and cancelling long calls from another thread.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::Result;
use crate::error::ensure;

/// How often a wait looks for a cancellation.
pub(crate) const CANCEL_POLL: Duration = Duration::from_millis(50);

thread_local! {
    static WATCHED: RefCell<Vec<Progress>> = const { RefCell::new(Vec::new()) };
}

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

    /// Runs `work`. Once this is cancelled, any call in it that waits for an object store, or for a scan's next page,
    /// fails with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled). It serves the calls that take no `Progress`.
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut watches = Watches::current();
        watches.0.push(self.clone());
        watches.during(work)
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

/// What a thread [watches](Progress::watch). A thread that works for another takes these over.
#[derive(Clone, Debug, Default)]
pub(crate) struct Watches(Vec<Progress>);

impl Watches {
    pub(crate) fn current() -> Self {
        Self(WATCHED.try_with(|watched| watched.borrow().clone()).unwrap_or_default())
    }

    /// Fails if any of this thread's is cancelled.
    pub(crate) fn check() -> Result<()> {
        Self::current().0.iter().try_for_each(|progress| progress.advance(0))
    }

    pub(crate) fn during<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(Vec<Progress>);
        impl Drop for Restore {
            fn drop(&mut self) {
                let _ = WATCHED.try_with(|watched| watched.replace(std::mem::take(&mut self.0)));
            }
        }
        let _restore = Restore(WATCHED.try_with(|watched| watched.replace(self.0)).unwrap_or_default());
        work()
    }
}
