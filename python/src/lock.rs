//! A lock for objects that Python threads share.

use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::Duration;
use std::{process, thread};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

/// Waits without the GIL, answers Ctrl-C, and never waits for a thread that a fork left behind.
pub struct Lock<T> {
    value: Mutex<T>,
    process: u32,
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(value), process: process::id() }
    }

    pub fn is_inherited(&self) -> bool {
        self.process != process::id()
    }

    pub fn lock(&self, py: Python<'_>) -> PyResult<MutexGuard<'_, T>> {
        loop {
            match self.value.try_lock() {
                Ok(guard) => return Ok(guard),
                Err(TryLockError::Poisoned(poisoned)) => return Ok(poisoned.into_inner()),
                Err(TryLockError::WouldBlock) if self.is_inherited() => {
                    return Err(PyRuntimeError::new_err("another thread was using this when the process forked"));
                }
                Err(TryLockError::WouldBlock) => py.detach(|| thread::sleep(Duration::from_micros(200))),
            }
            py.check_signals()?;
        }
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}
