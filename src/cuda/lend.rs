//! Keeping memory alive for work that other code queues on a stream.

use std::ptr::NonNull;
use std::sync::mpsc::{self, SendError, Sender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{mem, thread};

use super::{Event, Stream, driver};
use crate::{Element, Location, RefResourceView, Resource, Result, Space};

impl<T: Element, S: Space> RefResourceView<T, S> {
    /// A view of the same elements for use by work on `stream`, such as your own kernels or PyTorch's.
    ///
    /// When the new view and its clones have dropped, the memory is kept, neither freed nor reused, until the stream
    /// has finished what was queued on it up to that moment. That drop does not wait for the stream.
    pub fn lend_to(&self, stream: &Stream) -> Result<Self> {
        if self.is_empty() {
            return Ok(self.clone());
        }
        let lent = Lent { resource: Arc::clone(self.resource()), stream: stream.clone() };
        Self::with_range(Arc::new(lent), self.byte_offset(), self.len())
    }
}

#[derive(Debug)]
struct Lent {
    resource: Arc<dyn Resource>,
    stream: Stream,
}

// SAFETY: it answers for a resource that it keeps alive and shared, and never claims to be exclusive.
unsafe impl Resource for Lent {
    fn as_ptr(&self) -> NonNull<u8> {
        self.resource.as_ptr()
    }

    fn byte_len(&self) -> usize {
        self.resource.byte_len()
    }

    fn location(&self) -> Location {
        self.resource.location()
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        release_after(&self.stream, Arc::clone(&self.resource));
    }
}

/// What is kept until an event passes.
type Held = (Event, Box<dyn Send>);

/// Polling, since waiting for one stream would hold back what the others have finished with.
const POLL_EVERY: Duration = Duration::from_micros(200);

/// Drops `held` once the work queued on `stream` so far is done, without waiting for that.
///
/// If the driver cannot say when that is, `held` is leaked.
pub(crate) fn release_after(stream: &Stream, held: impl Send + 'static) {
    if driver::is_forked_child() {
        return;
    }
    let Ok(event) = Event::after(stream) else { return mem::forget(held) };
    if let Some(held) = release_if_passed((event, Box::new(held)))
        && let Err(SendError((event, held))) = releaser().send(held)
        // Without the thread, the only safe course is to wait here.
        && event.wait().is_err()
    {
        mem::forget(held);
    }
}

/// Hands back what must be kept longer.
fn release_if_passed((event, held): Held) -> Option<Held> {
    match event.has_passed() {
        Ok(false) => return Some((event, held)),
        Ok(true) => drop(held),
        Err(_) => mem::forget(held),
    }
    None
}

/// The one thread that watches lent memory and lets it go.
fn releaser() -> &'static Sender<Held> {
    static RELEASER: OnceLock<Sender<Held>> = OnceLock::new();
    RELEASER.get_or_init(|| {
        let (sender, arrivals) = mpsc::channel::<Held>();
        let _ = thread::Builder::new().name("resview-release".into()).spawn(move || {
            while let Ok(first) = arrivals.recv() {
                let mut kept = vec![first];
                while !kept.is_empty() {
                    thread::sleep(POLL_EVERY);
                    kept = kept.into_iter().chain(arrivals.try_iter()).filter_map(release_if_passed).collect();
                }
            }
        });
        sender
    })
}
