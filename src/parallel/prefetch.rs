//! Running jobs ahead of their consumer, in order and within a byte budget.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use super::Process;
use crate::Result;
use crate::error::err;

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
    shared: Arc<Shared<T>>,
    workers: Vec<JoinHandle<()>>,
    process: Process,
    ended: bool,
}

type Jobs<T> = Box<dyn Iterator<Item = Result<Job<T>>> + Send>;

struct Shared<T> {
    limits: PrefetchLimits,
    /// Held from taking a job until it has its slot, which keeps the order. `None` once there are no more.
    jobs: Mutex<Option<Jobs<T>>>,
    queue: Mutex<Queue<T>>,
    has_room: Condvar,
    has_result: Condvar,
}

struct Queue<T> {
    slots: VecDeque<Slot<T>>,
    /// The number of the job in the first slot.
    first: usize,
    bytes: usize,
    /// No more slots will come.
    closed: bool,
    consumer_waits: bool,
    worker_waits: bool,
}

struct Slot<T> {
    bytes: usize,
    outcome: Option<thread::Result<Result<T>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T: Send + 'static> Prefetch<T> {
    pub(crate) fn start(
        limits: PrefetchLimits,
        jobs: impl Iterator<Item = Result<Job<T>>> + Send + 'static,
    ) -> Result<Self> {
        let queue = Queue {
            slots: VecDeque::new(),
            first: 0,
            bytes: 0,
            closed: false,
            consumer_waits: false,
            worker_waits: false,
        };
        let shared = Arc::new(Shared {
            limits,
            jobs: Mutex::new(Some(Box::new(jobs))),
            queue: Mutex::new(queue),
            has_room: Condvar::new(),
            has_result: Condvar::new(),
        });
        let mut prefetch = Self { shared, workers: Vec::new(), process: Process::current(), ended: false };
        for _ in 0..limits.threads.max(1) {
            let shared = Arc::clone(&prefetch.shared);
            prefetch.workers.push(thread::Builder::new().name("resview-prefetch".into()).spawn(move || shared.work())?);
        }
        Ok(prefetch)
    }
}

impl<T: 'static> Shared<T> {
    fn work(&self) {
        while let Some((number, job)) = self.admit_next() {
            let outcome = panic::catch_unwind(AssertUnwindSafe(job.run));
            let mut queue = lock(&self.queue);
            let position = number - queue.first;
            queue.slots[position].outcome = Some(outcome);
            if position == 0 && queue.consumer_waits {
                self.has_result.notify_one();
            }
        }
    }

    /// Takes the next job and waits until the budget has room for it.
    fn admit_next(&self) -> Option<(usize, Job<T>)> {
        let mut jobs = lock(&self.jobs);
        let source = jobs.as_mut()?;
        let job = match panic::catch_unwind(AssertUnwindSafe(|| source.next())) {
            Ok(Some(Ok(job))) => Some(job),
            Ok(Some(Err(error))) => Some(Job { bytes: 0, run: Box::new(|| Err(error)) }),
            Err(payload) => Some(Job { bytes: 0, run: Box::new(|| panic::resume_unwind(payload)) }),
            Ok(None) => None,
        };
        let mut queue = lock(&self.queue);
        if let Some(job) = job {
            while !queue.closed && !queue.slots.is_empty() && self.is_full(&queue, job.bytes) {
                queue.worker_waits = true;
                queue = self.has_room.wait(queue).unwrap_or_else(PoisonError::into_inner);
            }
            if !queue.closed {
                queue.bytes += job.bytes;
                queue.slots.push_back(Slot { bytes: job.bytes, outcome: None });
                return Some((queue.first + queue.slots.len() - 1, job));
            }
        }
        queue.closed = true;
        self.has_result.notify_one();
        None
    }

    fn is_full(&self, queue: &Queue<T>, more_bytes: usize) -> bool {
        queue.slots.len() >= self.limits.jobs || queue.bytes.saturating_add(more_bytes) > self.limits.bytes
    }
}

impl<T> Prefetch<T> {
    fn close(&mut self) {
        self.ended = true;
        lock(&self.shared.queue).closed = true;
        self.shared.has_room.notify_all();
    }
}

impl<T> Iterator for Prefetch<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        if self.ended {
            return None;
        }
        if self.process.has_forked() {
            self.ended = true;
            return Some(Err(err!(Unsupported, "this scan was started before the process forked; start a new one")));
        }
        let shared = &*self.shared;
        let mut queue = lock(&shared.queue);
        while queue.slots.front().map_or(!queue.closed, |slot| slot.outcome.is_none()) {
            queue.consumer_waits = true;
            queue = shared.has_result.wait(queue).unwrap_or_else(PoisonError::into_inner);
            queue.consumer_waits = false;
        }
        let slot = queue.slots.pop_front()?;
        queue.first += 1;
        queue.bytes -= slot.bytes;
        // A wake-up costs the consumer microseconds, so workers that are far ahead sleep until a quarter is used up.
        let far_ahead = queue.slots.len() > shared.limits.jobs / 4 * 3 && queue.slots[0].outcome.is_some();
        if !far_ahead && std::mem::take(&mut queue.worker_waits) {
            shared.has_room.notify_one();
        }
        drop(queue);
        let outcome = slot.outcome?;
        if !matches!(outcome, Ok(Ok(_))) {
            self.close();
        }
        Some(outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)))
    }
}

impl<T> Drop for Prefetch<T> {
    fn drop(&mut self) {
        if self.process.has_forked() {
            // The workers did not survive the fork, and may have held the locks. Their references leak the rest.
            std::mem::forget((std::mem::take(&mut self.workers), Arc::clone(&self.shared)));
            return;
        }
        self.close();
        for worker in self.workers.drain(..) {
            // A job's panic was caught and belongs to the consumer, which no longer wants it.
            let _ = worker.join();
        }
    }
}
