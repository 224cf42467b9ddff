//! The loader, on the host or a device.

use std::task::Poll;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use resview::compute::Scaling;
use resview::cuda::{Device, ReleaseQueue, TransferOptions};
use resview::loader::{self, LoaderOptions, Padding, State};
use resview::{Batch, ErrorKind, Progress, Space};

use crate::dataset::Dataset;
use crate::derived::Fill;
use crate::device::{DeviceArray, open_device};
use crate::errors::{OrRaise, exception};
use crate::host::{HostArray, dtype_of};
use crate::interrupt::{SIGNAL_POLL, interruptible, interruptible_if_remote};
use crate::lock::Lock;
use crate::options::{Optionally, parsed};
use crate::output::Output;

/// Column, width, whether to truncate, any fill but zero, whether on the left, the multiple and the mask's name.
type PadParts = (String, Option<usize>, bool, Option<Fill>, bool, Option<usize>, Option<String>);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    batch_size: usize,
    columns: Option<Vec<String>>,
    shuffle: String,
    seed: u64,
    rank: usize,
    world_size: usize,
    last: Option<String>,
    memory_budget: Option<usize>,
    pin_cache: Option<u64>,
    /// Column, length and stride.
    windows: Option<(String, usize, usize)>,
    group_by_length: Option<String>,
    pad: Vec<PadParts>,
    /// Column, type tag, scale and bias.
    convert: Vec<(String, u16, f64, f64)>,
    row_numbers: bool,
    chunk_bytes: Option<usize>,
    lanes: Option<usize>,
    threads: Option<usize>,
    ready_bytes: Option<usize>,
    device: Option<u32>,
    resident: bool,
}

impl Settings {
    fn options(&self) -> PyResult<LoaderOptions> {
        let mut options = LoaderOptions::new(self.batch_size)
            .shuffle(self.shuffle.parse().or_raise()?)
            .seed(self.seed)
            .rank(self.rank, self.world_size)
            .optionally(self.memory_budget, LoaderOptions::memory_budget)
            .optionally(self.pin_cache, LoaderOptions::pin_cache)
            .row_numbers(self.row_numbers)
            .optionally(self.columns.as_ref(), LoaderOptions::columns)
            .optionally(parsed(self.last.as_deref())?, LoaderOptions::last)
            .optionally(self.group_by_length.as_deref(), LoaderOptions::group_by_length)
            .optionally(self.chunk_bytes, LoaderOptions::chunk_bytes)
            .optionally(self.lanes, LoaderOptions::lanes)
            .optionally(self.ready_bytes, LoaderOptions::ready_bytes)
            .optionally(self.threads, LoaderOptions::threads);
        if let Some((column, len, stride)) = &self.windows {
            options = options.token_windows(column, *len, *stride);
        }
        for (column, width, truncate, fill, is_left, multiple, mask) in &self.pad {
            let padding =
                width.map_or_else(Padding::longest, if *truncate { Padding::truncating } else { Padding::to });
            let padding = padding.optionally(*fill, |padding, fill| match fill {
                Fill::Signed(value) => padding.fill(value),
                Fill::Unsigned(value) => padding.fill(value),
                Fill::Float(value) => padding.fill(value),
            });
            let padding = padding.optionally(*multiple, Padding::multiple).optionally(mask.as_deref(), Padding::mask);
            options = options.pad(column, if *is_left { padding.left() } else { padding });
        }
        for (column, tag, scale, bias) in &self.convert {
            options = options.convert(column, dtype_of(*tag)?, Scaling::new(*scale, *bias));
        }
        Ok(options)
    }
}

enum Either {
    Host(loader::Loader),
    Device(loader::Loader<Device>),
}

/// Evaluates one expression for either kind of loader.
macro_rules! with_loader {
    ($lock:expr, $py:expr, $loader:ident => $body:expr) => {
        match &mut *$lock.lock($py)? {
            Either::Host($loader) => $body,
            Either::Device($loader) => $body,
        }
    };
}

#[pyclass(frozen, module = "resview._native")]
pub struct Loader {
    loader: Lock<Either>,
    wrap: Option<Py<PyAny>>,
    returns: Option<ReleaseQueue>,
    /// The one in the loader's options.
    progress: Progress,
    is_remote: bool,
}

#[pymethods]
impl Loader {
    #[new]
    fn new(
        py: Python<'_>,
        dataset: &Dataset,
        settings: Settings,
        state: Option<&[u8]>,
        wrap: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let (progress, state) = (Progress::new(), state.map(State::from_bytes).transpose().or_raise()?);
        let options = settings.options()?.progress(&progress).optionally(state.as_ref(), LoaderOptions::resume);
        let device = settings.device.map(|ordinal| open_device(py, ordinal)).transpose()?;
        let loader = interruptible(py, &progress, || match device {
            None => loader::Loader::new(&dataset.0, &options).map(Either::Host),
            Some(device) if settings.resident => {
                loader::Loader::resident_on(&dataset.0, &options, device).map(Either::Device)
            }
            Some(device) => loader::Loader::on_device(&dataset.0, &options, device).map(Either::Device),
        })?;
        let returns = device.map(|_| ReleaseQueue::new());
        Ok(Self { loader: Lock::new(loader), wrap, returns, progress, is_remote: dataset.0.is_remote() })
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        self.next_in(py, None)
    }

    /// The next batch. Given an epoch, it neither ends that epoch nor reads another, whatever other threads do.
    fn next_in<'py>(&self, py: Python<'py>, epoch: Option<u64>) -> PyResult<Option<Bound<'py, PyDict>>> {
        loop {
            // No Python code runs under the lock: a signal handler may want the state, to save a checkpoint.
            py.check_signals()?;
            let polled = with_loader!(self.loader, py, loader => poll(py, loader, epoch));
            if let Poll::Ready(batch) = polled {
                return batch.map_err(batch_error)?.map(|batch| self.output(py, batch)).transpose();
            }
        }
    }

    fn take<'py>(&self, py: Python<'py>, indices: &HostArray) -> PyResult<Bound<'py, PyDict>> {
        let indices = indices.array.view::<u64>().or_raise()?;
        let batch = with_loader!(self.loader, py, loader => {
            interruptible_if_remote(py, self.is_remote, || Ok(loader.take(&indices).map(Into::into)))?
        });
        self.output(py, batch.map_err(batch_error)?)
    }

    /// The rows, or token windows, in an epoch over all ranks.
    fn rows(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(with_loader!(self.loader, py, loader => loader.rows()))
    }

    /// The state, the steps in a whole epoch, and the steps left in this one.
    fn place(&self, py: Python<'_>) -> PyResult<(Vec<u8>, u64, u64)> {
        Ok(with_loader!(self.loader, py, loader => {
            (loader.state().to_bytes(), loader.steps_per_epoch(), loader.steps_left())
        }))
    }

    /// Moves to the start of an epoch.
    fn start_epoch(&self, py: Python<'_>, epoch: u64) -> PyResult<()> {
        with_loader!(self.loader, py, loader => py.detach(|| {
            loader.set_epoch(epoch);
            if loader.state().position() > 0 {
                loader.rewind();
            }
        }));
        Ok(())
    }

    fn restore(&self, py: Python<'_>, state: &[u8]) -> PyResult<()> {
        let state = State::from_bytes(state).or_raise()?;
        with_loader!(self.loader, py, loader => {
            if loader.state() == state { Ok(()) } else { interruptible(py, &self.progress, || loader.restore(&state)) }
        })
    }

    /// The fields of `LoaderStats`, in their order.
    fn stats(&self, py: Python<'_>) -> PyResult<(u64, u64, u64, f64, u64, u64, u64)> {
        let stats = with_loader!(self.loader, py, loader => loader.stats());
        Ok((
            stats.batches,
            stats.rows,
            stats.bytes_read,
            stats.waited.as_secs_f64(),
            stats.bytes_direct,
            stats.bytes_staged,
            stats.bytes_pinned,
        ))
    }
}

/// A copy on a device, for the result of a transform.
#[pyfunction]
pub fn upload(py: Python<'_>, array: &HostArray, ordinal: u32) -> PyResult<DeviceArray> {
    let device = open_device(py, ordinal)?;
    py.detach(|| array.array.to_device(device, &TransferOptions::new())).map(Into::into).or_raise()
}

enum EitherBatch {
    Host(Batch),
    Device(Batch<Device>),
}

impl From<Batch> for EitherBatch {
    fn from(batch: Batch) -> Self {
        Self::Host(batch)
    }
}

impl From<Batch<Device>> for EitherBatch {
    fn from(batch: Batch<Device>) -> Self {
        Self::Device(batch)
    }
}

impl Loader {
    fn output<'py>(&self, py: Python<'py>, batch: EitherBatch) -> PyResult<Bound<'py, PyDict>> {
        let returns = self.returns.as_ref().inspect(|queue| queue.step()).map(ReleaseQueue::address);
        let wrap = self.wrap.as_ref().map(|wrap| wrap.bind(py));
        let output = Output { wrap, returns: returns.as_ref(), ..Output::owned(py) };
        match batch {
            EitherBatch::Host(batch) => output.batch(batch),
            EitherBatch::Device(batch) => output.batch(batch),
        }
    }
}

/// A row that is longer than its padding must not be an `IndexError`, which Python takes for the end of a sequence.
fn batch_error(error: resview::Error) -> PyErr {
    if error.kind() == ErrorKind::OutOfBounds { PyValueError::new_err(error.to_string()) } else { exception(error) }
}

/// The next batch, unless it takes longer than a signal may wait.
fn poll<S: Space>(
    py: Python<'_>,
    loader: &mut loader::Loader<S>,
    epoch: Option<u64>,
) -> Poll<resview::Result<Option<EitherBatch>>>
where
    Batch<S>: Into<EitherBatch>,
{
    if epoch.is_some_and(|epoch| epoch != loader.epoch() || loader.steps_left() == 0) {
        return Poll::Ready(Ok(None));
    }
    // A batch that is ready is taken with the GIL: winning it back from a busy thread takes milliseconds.
    if loader.wait(Duration::ZERO) || py.detach(|| loader.wait(SIGNAL_POLL)) {
        return Poll::Ready(loader.next_batch().map(|batch| batch.map(Into::into)));
    }
    Poll::Pending
}
