//! Running numbered jobs on scoped threads.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use crate::progress::Watches;
use crate::{Error, Result};

/// The cores that this process may use.
pub(crate) fn cores() -> usize {
    // Cached, since asking reads cgroup files.
    static CORES: AtomicUsize = AtomicUsize::new(0);
    if CORES.load(Relaxed) == 0 {
        CORES.store(thread::available_parallelism().map_or(1, usize::from), Relaxed);
    }
    CORES.load(Relaxed)
}

/// Runs jobs `0..count` on up to `threads` threads, the caller's among them.
///
/// No job starts after one has failed, and the error returned is that of the lowest job.
pub(crate) fn for_each(count: usize, threads: usize, job: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    for_each_with(count, threads, || Ok(()), |(), index| job(index)).map(drop)
}

/// As [`for_each`], with state that each thread makes before its first job. Returns those states.
pub(crate) fn for_each_with<S: Send>(
    count: usize,
    threads: usize,
    make_state: impl Fn() -> Result<S> + Sync,
    job: impl Fn(&mut S, usize) -> Result<()> + Sync,
) -> Result<Vec<S>> {
    let next = AtomicUsize::new(0);
    let work = || -> Result<Option<S>, (usize, Error)> {
        let mut own_state = None;
        loop {
            let index = next.fetch_add(1, Relaxed);
            if index >= count {
                return Ok(own_state);
            }
            let fail = |error| {
                next.fetch_max(count, Relaxed);
                (index, error)
            };
            let state = match &mut own_state {
                Some(state) => state,
                None => own_state.insert(make_state().map_err(fail)?),
            };
            job(state, index).map_err(fail)?;
        }
    };
    let watches = Watches::current();
    let help = || watches.clone().during(work);
    let outcomes = thread::scope(|scope| {
        // A thread that cannot start leaves its share to the others.
        let helpers: Vec<_> =
            (1..threads.min(count)).filter_map(|_| thread::Builder::new().spawn_scoped(scope, help).ok()).collect();
        let mut outcomes = vec![work()];
        outcomes
            .extend(helpers.into_iter().map(|helper| helper.join().unwrap_or_else(|p| std::panic::resume_unwind(p))));
        outcomes
    });
    match outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).min_by_key(|(index, _)| *index) {
        Some((_, error)) => Err(error.clone()),
        None => Ok(outcomes.into_iter().flatten().flatten().collect()),
    }
}
