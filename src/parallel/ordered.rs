//! Jobs that worker threads run ahead of one consumer, who takes their results in the order of the jobs.
//!
//! This is the queue alone. Its user supplies the threads, which may be scoped or outlive the call that starts them.

use std::collections::VecDeque;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use crate::Result;
use crate::error::{ensure, err};
use crate::progress::{CANCEL_POLL, Watches};

/// Takes one result of a job. It fails once the consumer has stopped listening.
pub(crate) type Emit<'a, T> = &'a mut dyn FnMut(T) -> Result<()>;

/// How far the workers may run ahead. A job counts from its start until its last result is taken.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lead {
    pub(crate) jobs: usize,
    /// A job larger than this runs alone.
    pub(crate) bytes: usize,
    /// The results that one job may emit before the consumer takes any.
    pub(crate) results_per_job: usize,
}

/// `Jobs` yields each job with the bytes that it will hold.
pub(crate) struct Ordered<Jobs, T> {
    lead: Lead,
    /// Held from taking a job until it has its slot, which keeps the order.
    jobs: Mutex<Jobs>,
    queue: Mutex<Queue<T>>,
    has_room: Condvar,
    has_result: Condvar,
    result_was_taken: Condvar,
}

/// A result, an error, or the payload of a panic.
type Outcome<T> = thread::Result<Result<T>>;

struct Queue<T> {
    slots: VecDeque<Slot<T>>,
    /// The number of the job in the first slot.
    first: usize,
    bytes: usize,
    has_all_jobs: bool,
    /// The consumer wants no more.
    is_closed: bool,
    // Waking nobody still costs a system call.
    consumer_waits: bool,
    admission_waits: bool,
}

impl<T> Queue<T> {
    fn has_ended(&self) -> bool {
        self.is_closed || (self.has_all_jobs && self.slots.is_empty())
    }
}

struct Slot<T> {
    bytes: usize,
    outcomes: VecDeque<Outcome<T>>,
    is_finished: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn wait<'a, T>(condition: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condition.wait(guard).unwrap_or_else(PoisonError::into_inner)
}

/// Starts up to `count` workers. Any but the first that cannot start leaves its share to the others.
pub(crate) fn start_workers<W>(count: usize, mut spawn: impl FnMut() -> io::Result<W>) -> Result<Vec<W>> {
    let first = spawn().map_err(|error| err!(OutOfMemory, "cannot start a thread: {error}"))?;
    Ok([first].into_iter().chain((1..count).map_while(|_| spawn().ok())).collect())
}

impl<Jobs, T> Ordered<Jobs, T> {
    pub(crate) fn new(lead: Lead, jobs: Jobs) -> Self {
        let queue = Queue {
            slots: VecDeque::new(),
            first: 0,
            bytes: 0,
            has_all_jobs: false,
            is_closed: false,
            consumer_waits: false,
            admission_waits: false,
        };
        Self {
            lead,
            jobs: Mutex::new(jobs),
            queue: Mutex::new(queue),
            has_room: Condvar::new(),
            has_result: Condvar::new(),
            result_was_taken: Condvar::new(),
        }
    }

    /// Waits for the next result. The first error is the last item, and a worker's panic goes on here.
    pub(crate) fn next(&self) -> Option<Result<T>> {
        let outcome = self.next_outcome()?;
        if !matches!(outcome, Ok(Ok(_))) {
            self.close();
        }
        Some(outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)))
    }

    /// Waits until [`next`](Self::next) will not, unless something that this thread watches is cancelled first.
    pub(crate) fn wait_for_next(&self) -> Result<()> {
        let is_ready = |slot: &Slot<T>| slot.is_finished || !slot.outcomes.is_empty();
        let mut queue = lock(&self.queue);
        while !queue.has_ended() && !queue.slots.front().is_some_and(is_ready) {
            Watches::check()?;
            queue.consumer_waits = true;
            queue = self.has_result.wait_timeout(queue, CANCEL_POLL).unwrap_or_else(PoisonError::into_inner).0;
            queue.consumer_waits = false;
        }
        Ok(())
    }

    /// Makes each worker return once its job ends or emits.
    pub(crate) fn close(&self) {
        lock(&self.queue).is_closed = true;
        self.has_room.notify_all();
        self.result_was_taken.notify_all();
    }

    fn next_outcome(&self) -> Option<Outcome<T>> {
        let mut queue = lock(&self.queue);
        while !queue.has_ended() {
            let outcome = queue.slots.front_mut().and_then(|slot| slot.outcomes.pop_front());
            if let Some(spent) = queue.slots.pop_front_if(|slot| slot.is_finished && slot.outcomes.is_empty()) {
                queue.first += 1;
                queue.bytes -= spent.bytes;
                if !self.is_far_ahead(&queue) && std::mem::take(&mut queue.admission_waits) {
                    self.has_room.notify_one();
                }
            } else if outcome.is_some() {
                self.result_was_taken.notify_all();
            } else {
                queue.consumer_waits = true;
                queue = wait(&self.has_result, queue);
                queue.consumer_waits = false;
            }
            if outcome.is_some() {
                return outcome;
            }
        }
        None
    }

    /// A wake-up costs the consumer microseconds, so workers that are far ahead sleep until a quarter is used up.
    fn is_far_ahead(&self, queue: &Queue<T>) -> bool {
        let free_slots = self.lead.jobs.saturating_sub(queue.slots.len());
        free_slots < self.lead.jobs / 4 && queue.slots[0].is_finished
    }

    /// Waits until there is room for one more job of this many bytes. `None` if the consumer has left.
    fn wait_for_room(&self, bytes: usize) -> Option<MutexGuard<'_, Queue<T>>> {
        let is_full = |queue: &Queue<T>| {
            queue.slots.len() >= self.lead.jobs || queue.bytes.saturating_add(bytes) > self.lead.bytes
        };
        let mut queue = lock(&self.queue);
        while !queue.is_closed && !queue.slots.is_empty() && is_full(&queue) {
            queue.admission_waits = true;
            queue = wait(&self.has_room, queue);
        }
        (!queue.is_closed).then_some(queue)
    }

    fn emit(&self, number: usize, result: T) -> Result<()> {
        let mut queue = lock(&self.queue);
        while !queue.is_closed && queue.slots[number - queue.first].outcomes.len() >= self.lead.results_per_job {
            queue = wait(&self.result_was_taken, queue);
        }
        ensure!(!queue.is_closed, Cancelled, "cancelled");
        self.deliver(queue, number, Some(Ok(Ok(result))), false);
        Ok(())
    }

    fn deliver(&self, mut queue: MutexGuard<'_, Queue<T>>, number: usize, outcome: Option<Outcome<T>>, is_last: bool) {
        let position = number - queue.first;
        queue.slots[position].outcomes.extend(outcome);
        queue.slots[position].is_finished = is_last;
        if position == 0 && queue.consumer_waits {
            self.has_result.notify_one();
        }
    }
}

impl<J, Jobs: Iterator<Item = Result<(J, usize)>>, T> Ordered<Jobs, T> {
    /// The life of one worker. `work` may emit any number of results, and return one more.
    pub(crate) fn serve(&self, work: impl Fn(J, Emit<'_, T>) -> Result<Option<T>>) {
        while let Some((number, job)) = self.admit() {
            let run = |job: Result<J>| work(job?, &mut |result| self.emit(number, result));
            let last = job.and_then(|job| panic::catch_unwind(AssertUnwindSafe(|| run(job))));
            self.deliver(lock(&self.queue), number, last.map(Result::transpose).transpose(), true);
        }
    }

    /// Takes the next job, or the failure to make it, and gives it a numbered slot.
    fn admit(&self) -> Option<(usize, Outcome<J>)> {
        let mut jobs = lock(&self.jobs);
        // A job may be large as soon as it is made.
        if self.wait_for_room(0)?.has_all_jobs {
            return None;
        }
        let Some(made) = panic::catch_unwind(AssertUnwindSafe(|| jobs.next())).transpose() else {
            lock(&self.queue).has_all_jobs = true;
            self.has_result.notify_one();
            return None;
        };
        let bytes = if let Ok(Ok((_, bytes))) = made { bytes } else { 0 };
        let mut queue = self.wait_for_room(bytes)?;
        queue.has_all_jobs = !matches!(made, Ok(Ok(_)));
        queue.bytes += bytes;
        queue.slots.push_back(Slot { bytes, outcomes: VecDeque::new(), is_finished: false });
        Some((queue.first + queue.slots.len() - 1, made.map(|made| made.map(|(job, _)| job))))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::ErrorKind;

    const LEAD: Lead = Lead { jobs: 8, bytes: 100, results_per_job: 2 };

    fn run<R>(
        jobs: impl Iterator<Item = Result<(usize, usize)>> + Send,
        work: impl Fn(usize, Emit<'_, usize>) -> Result<Option<usize>> + Sync,
        consume: impl FnOnce(&mut dyn Iterator<Item = Result<usize>>) -> R,
    ) -> thread::Result<R> {
        let ordered = Ordered::new(LEAD, jobs);
        thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(|| ordered.serve(&work))));
            let consumed =
                panic::catch_unwind(AssertUnwindSafe(|| consume(&mut std::iter::from_fn(|| ordered.next()))));
            ordered.close();
            consumed
        })
    }

    #[test]
    fn results_keep_their_order_whatever_each_job_yields() {
        let work = |job: usize, emit: Emit<'_, usize>| {
            (0..job % 5).try_for_each(|part| emit(job * 10 + part))?;
            Ok(job.is_multiple_of(2).then_some(job * 10 + 9))
        };
        let results = run((0..2000).map(|job| Ok((job, job % 150))), work, |all| all.collect::<Result<Vec<_>>>());
        let of_job =
            |job: usize| (0..job % 5).chain(job.is_multiple_of(2).then_some(9)).map(move |part| job * 10 + part);
        assert_eq!(results.unwrap().unwrap(), (0..2000).flat_map(of_job).collect::<Vec<_>>());
    }

    #[test]
    fn workers_stay_within_the_lead() {
        for (bytes, most_ahead) in [(0, 8), (30, 3), (1000, 1)] {
            let started = AtomicUsize::new(0);
            let work = |_, _: Emit<'_, usize>| Ok(Some(started.fetch_add(1, SeqCst)));
            let consume = |results: &mut dyn Iterator<Item = Result<usize>>| {
                for (before, _) in results.enumerate() {
                    thread::sleep(std::time::Duration::from_millis(1));
                    assert!(started.load(SeqCst) <= before + 1 + most_ahead);
                }
            };
            run((0..40).map(|job| Ok((job, bytes))), work, consume).unwrap();
            assert_eq!(started.into_inner(), 40);
        }
    }

    #[test]
    fn the_first_failure_in_order_is_the_last_item() {
        let jobs = |bad| (0..).map(move |job| if job == bad { Err(err!(Truncated, "no job")) } else { Ok((job, 1)) });
        let work = |job, _: Emit<'_, usize>| if job >= 5 { Err(err!(Malformed, "bad job")) } else { Ok(Some(job)) };
        for (bad, count, kind) in [(3, 4, ErrorKind::Truncated), (6, 6, ErrorKind::Malformed)] {
            let results = run(jobs(bad), work, |all| all.collect::<Vec<_>>()).unwrap();
            assert_eq!((results.len(), results[count - 1].as_ref().unwrap_err().kind()), (count, kind));
        }
    }

    #[test]
    fn a_panic_reaches_the_consumer_and_leaving_stops_endless_jobs() {
        let jobs = || (0..).map(|job| Ok((job, 1)));
        assert!(run(jobs(), |_, _| panic!("in a job"), |all| all.count()).is_err());
        assert!(run(jobs().inspect(|_| panic!("in the jobs")), |_, _| Ok(None), |all| all.count()).is_err());
        let endless = |_, emit: Emit<'_, usize>| (0..).try_for_each(emit).map(|()| None);
        assert_eq!(run(jobs(), endless, |all| all.take(50).count()).unwrap(), 50);
    }

    #[test]
    fn only_the_first_thread_is_needed() {
        let refusal = || io::Error::from(io::ErrorKind::WouldBlock);
        assert_eq!(start_workers::<()>(3, || Err(refusal())).unwrap_err().kind(), ErrorKind::OutOfMemory);
        let mut available = 0..2;
        assert_eq!(start_workers(3, || available.next().ok_or_else(refusal)).unwrap(), [0, 1]);
    }
}
