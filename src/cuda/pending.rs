//! Buffers held for the length of asynchronous work.

use std::fmt;

use super::{Event, Stream};
use crate::Result;

/// The result of work that may still be running. It holds the work's buffers, so nothing can touch or free them early.
///
/// Dropping it waits for the work.
#[must_use = "dropping a Pending waits for its work"]
pub struct Pending<T> {
    /// `None` once taken.
    value: Option<T>,
    done: Event,
    _inputs: Box<dyn Send + Sync>,
}

impl<T> Pending<T> {
    /// Runs `queue`, which queues work on `stream` that uses `value` and `inputs`, and holds both until it is done.
    pub(crate) fn run<I: Send + Sync + 'static>(
        stream: &Stream,
        mut value: T,
        inputs: I,
        queue: impl FnOnce(&mut T, &I) -> Result<()>,
    ) -> Result<Self> {
        let done = Event::new(stream.device())?;
        let inputs = Box::new(inputs);
        if let Err(error) = queue(&mut value, &inputs).and_then(|()| done.record(stream)) {
            // Part of the work may be queued. If waiting fails too, the context is dead and touches nothing more.
            let _ = stream.synchronize();
            return Err(error);
        }
        Ok(Self { value: Some(value), done, _inputs: inputs })
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> Result<bool> {
        self.done.has_passed()
    }

    /// Waits for the work and returns its result.
    pub fn wait(mut self) -> Result<T> {
        self.done.wait()?;
        Ok(self.value.take().expect("only `wait` takes the value"))
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        if self.value.is_some() {
            // An error means a dead context, which touches no memory any more.
            let _ = self.done.wait();
        }
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("done", &self.is_done()).finish_non_exhaustive()
    }
}
