//! Keeping memory alive for work that other code queues on a stream.

use std::ptr::NonNull;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};
use std::thread;

use super::{Event, Stream, driver};
use crate::{Element, Location, RefResourceView, Resource, Result, Space};

impl<T: Element, S: Space> RefResourceView<T, S> {
    /// A view of the same elements for use by work on `stream`, such as your own kernels or PyTorch's.
    ///
    /// When the new view and its clones have dropped, the memory is kept, neither freed nor reused, until the stream
    /// has finished what was queued on it up to that moment. That drop does not block.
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

type Release = (Event, Box<dyn Send>);

/// Drops `held` once the work queued on `stream` so far is done, without waiting for that.
pub(crate) fn release_after(stream: &Stream, held: impl Send + 'static) {
    if driver::is_forked_child() {
        return;
    }
    let Ok(event) = passes_after(stream) else {
        let _ = stream.synchronize();
        return;
    };
    if event.has_passed().unwrap_or(true) {
        return;
    }
    // Without the thread, the only safe course is to wait here.
    if let Err(mpsc::SendError((event, _held))) = releaser().send((event, Box::new(held))) {
        let _ = event.wait();
    }
}

fn passes_after(stream: &Stream) -> Result<Event> {
    let event = Event::sleeping(stream.device())?;
    event.record(stream)?;
    Ok(event)
}

/// The one thread that waits for lent memory and then lets it go.
fn releaser() -> &'static Sender<Release> {
    static RELEASER: OnceLock<Sender<Release>> = OnceLock::new();
    RELEASER.get_or_init(|| {
        let (sender, releases) = mpsc::channel::<Release>();
        let _ = thread::Builder::new().name("resview-release".into()).spawn(move || {
            for (event, _held) in releases {
                let _ = event.wait();
            }
        });
        sender
    })
}
