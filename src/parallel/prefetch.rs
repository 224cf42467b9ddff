//! An [`Ordered`] queue with threads of its own, as an iterator.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::Process;
use super::ordered::{Lead, Ordered, start_workers};
use crate::error::err;
use crate::{Progress, Result};

/// Work that holds `bytes` of the budget from its start until its result is taken.
pub(crate) struct Job<T> {
    pub(crate) bytes: usize,
    pub(crate) run: Box<dyn FnOnce() -> Result<T> + Send>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PrefetchLimits {
    pub(crate) threads: usize,
    /// A job larger than this runs alone.
    pub(crate) bytes: usize,
    /// The most results to hold or work on.
    pub(crate) jobs: usize,
}

/// An iterator over the results of jobs that worker threads run. It ends after the first error.
///
/// Dropping it waits only for the jobs that are running. In a forked child it yields an error and drops at once.
pub(crate) struct Prefetch<T> {
    ordered: Arc<Ordered<Jobs<T>, T>>,
    workers: Vec<JoinHandle<()>>,
    /// Ends the workers' waits for a network.
    stop: Progress,
    process: Process,
    has_reported_fork: bool,
}

type Jobs<T> = Box<dyn Iterator<Item = Result<(Job<T>, usize)>> + Send>;

impl<T: Send + 'static> Prefetch<T> {
    pub(crate) fn start(
        limits: PrefetchLimits,
        jobs: impl Iterator<Item = Result<Job<T>>> + Send + 'static,
    ) -> Result<Self> {
        let with_bytes = |job: Job<T>| {
            let bytes = job.bytes;
            (job, bytes)
        };
        let jobs: Jobs<T> = Box::new(jobs.map(move |job| job.map(with_bytes)));
        let ordered = Arc::new(Ordered::new(Lead { jobs: limits.jobs, bytes: limits.bytes, results_per_job: 1 }, jobs));
        let stop = Progress::new();
        let workers = start_workers(limits.threads, || {
            let ordered = Arc::clone(&ordered);
            let stop = stop.clone();
            thread::Builder::new()
                .name("resview-prefetch".into())
                .spawn(move || stop.watch(|| ordered.serve(|job, _| (job.run)().map(Some))))
        })?;
        Ok(Self { ordered, workers, stop, process: Process::current(), has_reported_fork: false })
    }
}

impl<T> Iterator for Prefetch<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        if self.process.has_forked() {
            let error = err!(Unsupported, "this scan was started before the process forked; start a new one");
            return (!std::mem::replace(&mut self.has_reported_fork, true)).then_some(Err(error));
        }
        self.ordered.wait_for_next().map_or_else(|cancelled| Some(Err(cancelled)), |()| self.ordered.next())
    }
}

impl<T> Drop for Prefetch<T> {
    fn drop(&mut self) {
        if self.process.has_forked() {
            // The workers did not survive the fork, and may have held the locks. Their references leak the rest.
            std::mem::forget((std::mem::take(&mut self.workers), Arc::clone(&self.ordered)));
            return;
        }
        self.ordered.close();
        self.stop.cancel();
        for worker in self.workers.drain(..) {
            // A job's panic was caught and belongs to the consumer, which no longer wants it.
            let _ = worker.join();
        }
    }
}
