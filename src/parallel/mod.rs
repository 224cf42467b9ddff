//! Threads that live no longer than the work they do, so that a forked child never waits for a pool it lacks.

mod cache_lock;
mod for_each;
mod once;
pub(crate) mod ordered;
mod prefetch;
mod process;

pub(crate) use cache_lock::CacheLock;
pub(crate) use for_each::{cores, for_each, for_each_with};
pub(crate) use once::{get_or_make, get_or_try};
pub(crate) use prefetch::{Job, Prefetch, PrefetchLimits};
pub use process::Process;
