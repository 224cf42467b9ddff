//! A lock for objects that Python threads share.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::Duration;
use std::{ptr, thread};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use resview::Process;

/// Waits without the GIL, answers Ctrl-C, and never waits for itself or for a thread that a fork left behind.
pub struct Lock<T> {
    value: Mutex<T>,
    /// From `this_thread`, or 0.
    holder: AtomicUsize,
    process: Process,
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(value), holder: AtomicUsize::new(0), process: Process::current() }
    }

    pub fn is_inherited(&self) -> bool {
        self.process.has_forked()
    }

    pub fn lock(&self, py: Python<'_>) -> PyResult<Guard<'_, T>> {
        let value = loop {
            match self.value.try_lock() {
                Ok(value) => break value,
                Err(TryLockError::Poisoned(poisoned)) => break poisoned.into_inner(),
                Err(TryLockError::WouldBlock) if self.holder.load(Relaxed) == this_thread() => {
                    return Err(PyRuntimeError::new_err(
                        "a signal handler cannot use what the call that it interrupted holds",
                    ));
                }
                Err(TryLockError::WouldBlock) if self.is_inherited() => {
                    return Err(PyRuntimeError::new_err("another thread was using this when the process forked"));
                }
                Err(TryLockError::WouldBlock) => py.detach(|| thread::sleep(Duration::from_micros(200))),
            }
            py.check_signals()?;
        };
        self.holder.store(this_thread(), Relaxed);
        Ok(Guard { value, holder: &self.holder })
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| ptr::from_ref(mark).addr())
}

pub struct Guard<'a, T> {
    value: MutexGuard<'a, T>,
    holder: &'a AtomicUsize,
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.holder.store(0, Relaxed);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
