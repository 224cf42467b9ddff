//! Reading and converting on worker threads while the caller's thread writes, all in the order of the input.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, PoisonError};
use std::thread;

use crate::Result;
use crate::error::err;
use crate::parallel::cores;

/// The input that all threads work on at once. More would only wait for the writer, and hold memory.
const BYTES_AT_WORK: usize = 12 << 20;

/// Takes one result of a job. It fails once the caller has stopped listening.
pub(super) type Emit<'a, T> = &'a mut dyn FnMut(T) -> Result<()>;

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
    run_in_order((BYTES_AT_WORK / job_bytes).max(2), 1, jobs, |job, emit| emit(convert(job)?), consume)
}

/// Produces the items on another thread, a few ahead of the caller.
pub(super) fn read_ahead<T: Send>(
    items: impl Iterator<Item = Result<T>> + Send,
    consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    run_in_order(1, 1, items, |item, emit| emit(item), consume)
}

/// As [`map_in_order`], for jobs with many results, of which each may hold `ahead` that the caller has yet to take.
pub(super) fn run_in_order<J, T: Send>(
    threads: usize,
    ahead: usize,
    jobs: impl Iterator<Item = Result<J>> + Send,
    work: impl Fn(J, Emit<'_, T>) -> Result<()> + Sync,
    mut consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let threads = threads.min(cores());
    // Each job has a channel of its own, and the channels queue in the order of the jobs.
    let (enqueue, queue) = sync_channel::<Receiver<Result<T>>>(if ahead > 1 { threads - 1 } else { 2 * threads });
    let dispatch = Mutex::new(Some((jobs, enqueue)));
    let next_job = || -> Option<(Result<J>, SyncSender<Result<T>>)> {
        let mut slot = dispatch.lock().unwrap_or_else(PoisonError::into_inner);
        // Taken, so that every way out but the last line ends the queue.
        let (mut jobs, enqueue) = slot.take()?;
        let (results, receiver) = sync_channel(ahead);
        enqueue.send(receiver).ok()?;
        let job = jobs.next()?;
        *slot = job.is_ok().then_some((jobs, enqueue));
        Some((job, results))
    };
    let serve = || {
        // If a job panics, the queue must still end.
        let _end_of_queue = OnDrop(|| drop(dispatch.lock().unwrap_or_else(PoisonError::into_inner).take()));
        while let Some((job, results)) = next_job() {
            let mut emit = |result| results.send(Ok(result)).map_err(|_| err!(Cancelled, "cancelled"));
            if let Err(error) = job.and_then(|job| work(job, &mut emit)) {
                let _ = results.send(Err(error));
            }
        }
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, serve)?;
        // A further thread that cannot start leaves its share to the others.
        (1..threads).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, serve)));
        queue.into_iter().flatten().try_for_each(|result| consume(result?))
    })
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
