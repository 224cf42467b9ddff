//! Queueing several operations without waiting, for pipelines that keep a device busy.

use std::sync::Arc;

use super::job::Job;
use crate::compute::Scaling;
use crate::compute::conversion::Conversion;
use crate::compute::engine::{presence_in, with_converted};
use crate::cuda::{Device, Event, Stream};
use crate::error::ensure;
use crate::{Array, Column, DType, Element, RefResourceView, RefResourceViewMut, Resource, Result, Space};

type Bytes = RefResourceView<u8, Device>;
type Buffer = RefResourceViewMut<u8, Device>;

/// Work on one stream that holds every buffer it uses until it is done. Dropping it waits.
///
/// Each operation writes the start of `out` and returns that part, which only later work on the same stream may read
/// before [`Queued::wait`] returns.
pub(crate) struct Queue {
    // Declared first, so that its drop waits before the buffers go.
    job: Job,
    held: Vec<Arc<dyn Resource>>,
}

impl Queue {
    pub(crate) fn new(stream: &Stream) -> Result<Self> {
        Ok(Self { job: Job::new(stream)?, held: Vec::new() })
    }

    /// Names the column in the errors that [`Queued::wait`] gives for later operations.
    pub(crate) fn in_column(&mut self, name: &str) {
        self.job.column = Some(name.to_owned());
    }

    /// As [`Compute::convert_column`](crate::compute::Compute::convert_column).
    pub(crate) fn convert_column(
        &mut self,
        column: &Column<Device>,
        to: DType,
        scaling: Scaling,
        out: Buffer,
    ) -> Result<Column<Device>> {
        let values = column.values();
        let conversion = Conversion::new(values.dtype(), to, scaling)?;
        column.buffers().for_each(|buffer| self.hold(&buffer));
        let out = Array::from_bytes(self.claim(out, values.len(), to.size())?, to, values.shape())?;
        self.job.convert(&conversion, values.bytes().into(), presence_in(column, &conversion), out.bytes().into())?;
        Ok(with_converted(column, out, &conversion))
    }

    /// Holds back `value`, which may contain the results, until the work is done.
    pub(crate) fn finish<T>(self, value: T) -> Result<Queued<T>> {
        Ok(Queued { done: Event::after(&self.job.stream)?, queue: self, value: Some(value) })
    }

    fn hold<T: Element, S: Space>(&mut self, view: &RefResourceView<T, S>) {
        self.held.push(Arc::clone(view.resource()));
    }

    fn claim(&mut self, mut out: Buffer, count: usize, width: usize) -> Result<Bytes> {
        let (needed, room) = (count.saturating_mul(width), out.len());
        ensure!(needed <= room, OutOfBounds, "the output has {room} bytes, but {needed} are needed");
        out.truncate(needed);
        let out = out.freeze();
        self.hold(&out);
        Ok(out)
    }
}

/// The result of a [`Queue`], which may still be running. Dropping it waits.
pub(crate) struct Queued<T> {
    done: Event,
    queue: Queue,
    /// `None` once taken.
    value: Option<T>,
}

impl<T> Queued<T> {
    /// Waits for this work, though not for later work on the stream, and lets go of its buffers.
    pub(crate) fn wait(mut self) -> Result<T> {
        self.done.wait()?;
        self.queue.job.is_drained = true;
        self.queue.job.wait()?;
        Ok(self.value.take().expect("only `wait` takes the value"))
    }
}

impl<T> Drop for Queued<T> {
    fn drop(&mut self) {
        if !self.queue.job.is_drained {
            self.queue.job.is_drained = self.done.wait().is_ok();
        }
    }
}
