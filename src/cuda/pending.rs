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
    inputs: Option<Box<dyn Send + Sync>>,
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
            // Part of the work may be queued. If waiting fails too, nothing shows that the buffers are free.
            if stream.synchronize().is_err() {
                std::mem::forget((value, inputs));
            }
            return Err(error);
        }
        Ok(Self { value: Some(value), done, inputs: Some(inputs) })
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
        if self.value.is_some() && self.done.wait().is_err() {
            // Nothing shows that the device is done with them.
            std::mem::forget((self.value.take(), self.inputs.take()));
        }
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("done", &self.is_done()).finish_non_exhaustive()
    }
}
