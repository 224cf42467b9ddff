//! Letting go of memory once the device can no longer be using it, without waiting for that.
//!
//! Memory waits in a queue behind an event. Where its stream is known, the event is recorded there at once. Otherwise it
//! must follow every stream. Such a *fence* costs as much as a small batch, so memory waits unfenced and shares one.
//!
//! One background thread tends the process's queue. A [`ReleaseQueue`] is tended by its owner instead.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;
use std::{fmt, mem, thread};

use super::{Device, Event, Stream, driver};

/// Polling, since waiting for one stream would hold back what the others have finished with.
const POLL_EVERY: Duration = Duration::from_micros(200);

/// A [`ReleaseQueue`] records a fence when it reaches either limit.
const BYTES_PER_FENCE: usize = 4 << 20;
const STEPS_PER_FENCE: usize = 16;

/// Dropping it frees or reuses the memory. That can block, or release more, so it never happens under a lock.
type Memory = Box<dyn Send>;

#[derive(Default)]
struct Waiting {
    behind_events: Vec<(Event, Memory)>,
    unfenced: Vec<(Device, Memory)>,
}

impl Waiting {
    fn is_empty(&self) -> bool {
        self.behind_events.is_empty() && self.unfenced.is_empty()
    }

    fn append(&mut self, other: Self) {
        self.behind_events.extend(other.behind_events);
        self.unfenced.extend(other.unfenced);
    }

    /// Puts the unfenced memory behind one fence for each device. Where there can be none, `otherwise` gets it.
    fn fence(&mut self, otherwise: impl Fn(Device, Memory)) {
        while let Some(&(device, _)) = self.unfenced.first() {
            let memory: Vec<_> = self.unfenced.extract_if(.., |(own, _)| *own == device).collect();
            match Event::after_all_work(device) {
                Some(fence) => self.behind_events.push((fence, Box::new(memory))),
                None => otherwise(device, Box::new(memory)),
            }
        }
    }

    /// If the driver cannot say whether an event has passed, its memory is leaked.
    fn release_passed(&mut self) {
        for (event, memory) in mem::take(&mut self.behind_events) {
            match event.has_passed() {
                Ok(false) => self.behind_events.push((event, memory)),
                Ok(true) => drop(memory),
                Err(_) => mem::forget(memory),
            }
        }
    }

    /// Leaves the rest to the background thread. If that cannot start, it waits for the next call.
    fn hand_to_background(self) {
        // In a forked child, no device uses this process's memory, and the lock may be held for ever.
        if self.is_empty() || driver::is_forked_child() {
            return;
        }
        let mut background = lock(&BACKGROUND);
        background.arrivals.append(self);
        if !background.is_running {
            background.is_running = thread::Builder::new().name("resview-release".into()).spawn(tend_for_ever).is_ok();
        }
        HAS_ARRIVALS.notify_one();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Background {
    arrivals: Waiting,
    is_running: bool,
}

static BACKGROUND: Mutex<Background> =
    Mutex::new(Background { arrivals: Waiting { behind_events: Vec::new(), unfenced: Vec::new() }, is_running: false });
static HAS_ARRIVALS: Condvar = Condvar::new();

fn tend_for_ever() {
    // Never dropped, so that a panic in some memory's drop does not free the rest early.
    let mut waiting = mem::ManuallyDrop::new(Waiting::default());
    loop {
        let is_idle = |background: &mut Background| waiting.is_empty() && background.arrivals.is_empty();
        let mut background =
            HAS_ARRIVALS.wait_while(lock(&BACKGROUND), is_idle).unwrap_or_else(PoisonError::into_inner);
        waiting.append(mem::take(&mut background.arrivals));
        drop(background);
        waiting.fence(|device, memory| {
            // Kernels may still be running, as when the wait was refused during the capture of a graph.
            if device.synchronize().is_err() {
                mem::forget(memory);
            }
        });
        thread::sleep(POLL_EVERY);
        waiting.release_passed();
    }
}

/// Drops `memory` once the work queued on `stream` so far is done, without waiting for that.
///
/// If the driver cannot say when that is, `memory` is leaked.
pub(crate) fn release_after(stream: &Stream, memory: impl Send + 'static) {
    if driver::is_forked_child() {
        return;
    }
    let Ok(event) = Event::after(stream) else { return mem::forget(memory) };
    let mut waiting = Waiting { behind_events: vec![(event, Box::new(memory))], unfenced: Vec::new() };
    waiting.release_passed();
    waiting.hand_to_background();
}

/// Leaves the drop of memory that no device is using to the background thread.
pub(crate) fn drop_in_background(device: Device, memory: impl Send + 'static) {
    if let Ok(passed) = Event::new(device) {
        Waiting { behind_events: vec![(passed, Box::new(memory))], unfenced: Vec::new() }.hand_to_background();
    }
}

/// As [`release_after`], for the work on every stream.
fn release_after_all_work(device: Device, memory: Memory) {
    Waiting { behind_events: Vec::new(), unfenced: vec![(device, memory)] }.hand_to_background();
}

/// Takes back the memory that a loop has [lent to every stream](crate::RefResourceView::lend_to_all), between its steps.
///
/// CUDA fails the capture of a graph if any thread waits for all streams meanwhile, as the background thread that serves
/// other lent views does. This queue does so only in [`step`](Self::step). What is left when it drops goes to that thread.
#[derive(Default)]
pub struct ReleaseQueue(Arc<Returned>);

#[derive(Default)]
struct Returned(Mutex<ReturnedState>);

#[derive(Default)]
struct ReturnedState {
    waiting: Waiting,
    /// Since the last fence.
    bytes: usize,
    steps: usize,
}

impl ReleaseQueue {
    /// An empty queue.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where views that are lent with this address go when they drop. It does not keep the queue alive.
    pub fn address(&self) -> ReturnAddress {
        ReturnAddress(Arc::downgrade(&self.0))
    }

    /// Call it once for each step of the loop. Now and then it lets go of the memory that the device has finished with.
    /// It does not wait for the device.
    pub fn step(&self) {
        if driver::is_forked_child() {
            return;
        }
        let mut state = lock(&self.0.0);
        state.steps += 1;
        if state.waiting.is_empty() || (state.bytes < BYTES_PER_FENCE && state.steps < STEPS_PER_FENCE) {
            return;
        }
        let mut waiting = mem::take(&mut *state).waiting;
        drop(state);
        waiting.release_passed();
        waiting.fence(release_after_all_work);
        lock(&self.0.0).waiting.append(waiting);
    }
}

impl Drop for Returned {
    fn drop(&mut self) {
        mem::take(&mut self.0.get_mut().unwrap_or_else(PoisonError::into_inner).waiting).hand_to_background();
    }
}

impl fmt::Debug for ReleaseQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReleaseQueue").finish_non_exhaustive()
    }
}

/// The way back to a [`ReleaseQueue`]. The default, like the address of a queue that has dropped, leads to a background
/// thread.
#[derive(Clone, Debug, Default)]
pub struct ReturnAddress(Weak<Returned>);

impl ReturnAddress {
    /// Drops `memory`, of this many bytes, once all the work queued on `device` so far is done.
    pub(super) fn send(&self, device: Device, memory: impl Send + 'static, bytes: usize) {
        if driver::is_forked_child() {
            return;
        }
        let Some(returned) = self.0.upgrade() else { return release_after_all_work(device, Box::new(memory)) };
        let mut state = lock(&returned.0);
        state.waiting.unfenced.push((device, Box::new(memory)));
        state.bytes += bytes;
    }
}
