//! Filling a cell once, in a way that a fork cannot block.

use std::sync::OnceLock;

/// As [`OnceLock::get_or_init`], but the value is made outside the cell, so that a child that is forked meanwhile does
/// not wait for it. Threads that race each make one.
#[inline(always)]
pub(crate) fn get_or_make<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let made = make();
        cell.get_or_init(|| made)
    })
}

/// As [`get_or_make`]. After a failure the next call tries again.
#[inline(always)]
pub(crate) fn get_or_try<T, E>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}
