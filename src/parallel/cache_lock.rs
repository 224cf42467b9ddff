//! A mutex that cannot hang a forked child.

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use super::Process;

/// How often a forked child retries before it concludes that the holder did not survive the fork.
const ATTEMPTS_AFTER_FORK: usize = 16;

/// Guards a cache or a pool: state that callers can do without.
#[derive(Debug)]
pub(crate) struct CacheLock<T> {
    state: Mutex<T>,
    process: Process,
}

impl<T> CacheLock<T> {
    pub(crate) fn new(state: T) -> Self {
        Self { state: Mutex::new(state), process: Process::current() }
    }

    /// `None` only in a forked child, where the lock may be held by a thread that no longer exists.
    pub(crate) fn lock(&self) -> Option<MutexGuard<'_, T>> {
        for _ in 0..ATTEMPTS_AFTER_FORK {
            match self.state.try_lock() {
                Ok(guard) => return Some(guard),
                Err(TryLockError::Poisoned(poisoned)) => return Some(poisoned.into_inner()),
                Err(TryLockError::WouldBlock) if !self.process.has_forked() => {
                    return Some(self.state.lock().unwrap_or_else(PoisonError::into_inner));
                }
                Err(TryLockError::WouldBlock) => std::thread::yield_now(),
            }
        }
        None
    }
}
