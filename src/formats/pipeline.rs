//! Reading and converting on worker threads while the caller's thread writes, all in the order of the input.

use std::thread;

use crate::Result;
use crate::parallel::cores;
pub(super) use crate::parallel::ordered::Emit;
use crate::parallel::ordered::{Lead, Ordered, start_workers};

/// The input that all threads work on at once. More would only wait for the writer, and hold memory.
const BYTES_AT_WORK: usize = 12 << 20;

/// The items of an iterator, or the one error that kept it from being made.
pub(super) fn flatten<T>(items: Result<impl Iterator<Item = Result<T>>>) -> impl Iterator<Item = Result<T>> {
    let error = items.as_ref().err().cloned();
    items.into_iter().flatten().chain(error.map(Err))
}

/// Converts each job on some thread, and consumes the results in order. The first error in that order is returned.
pub(super) fn map_in_order<J, T: Send>(
    job_bytes: usize,
    jobs: impl Iterator<Item = Result<J>> + Send,
    convert: impl Fn(J) -> Result<T> + Sync,
    consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    run((BYTES_AT_WORK / job_bytes).max(2), 1, jobs, |job, _| convert(job).map(Some), consume)
}

/// Produces the items on another thread, a few ahead of the caller.
pub(super) fn read_ahead<T: Send>(
    items: impl Iterator<Item = Result<T>> + Send,
    consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    run(1, 1, items, |item, _| Ok(Some(item)), consume)
}

/// As [`map_in_order`], for jobs with many results, of which each may hold `ahead` that the caller has yet to take.
pub(super) fn run_in_order<J, T: Send>(
    threads: usize,
    ahead: usize,
    jobs: impl Iterator<Item = Result<J>> + Send,
    work: impl Fn(J, Emit<'_, T>) -> Result<()> + Sync,
    consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    run(threads, ahead, jobs, |job, emit| work(job, emit).map(|()| None), consume)
}

fn run<J, T: Send>(
    threads: usize,
    ahead: usize,
    jobs: impl Iterator<Item = Result<J>> + Send,
    work: impl Fn(J, Emit<'_, T>) -> Result<Option<T>> + Sync,
    mut consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let threads = threads.min(cores());
    // A job of many results keeps its thread busy by itself.
    let lead = Lead { jobs: if ahead > 1 { threads } else { 2 * threads }, bytes: usize::MAX, results_per_job: ahead };
    let ordered = Ordered::new(lead, jobs.map(|job| Ok((job?, 0))));
    thread::scope(|scope| {
        // The scope waits for the workers, also if the consumer fails or panics.
        let _closing = OnDrop(|| ordered.close());
        start_workers(threads, || thread::Builder::new().spawn_scoped(scope, || ordered.serve(&work)))?;
        std::iter::from_fn(|| ordered.next()).try_for_each(|result| consume(result?))
    })
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
