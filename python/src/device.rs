//! Arrays in CUDA memory, and their release after a consumer's kernels.

use std::sync::OnceLock;
use std::sync::mpsc::{self, Sender};
use std::{iter, mem, ptr, thread};

use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use resview::cuda::{Device, Stream, TransferOptions};
use resview::{Array, Progress, RefResourceView};

use crate::dlpack::{self, Capsule};
use crate::errors::OrRaise;
use crate::host::{HostArray, numpy_dtype};
use crate::interrupt::interruptible_if_long;

/// DLPack's name for the legacy default stream.
const LEGACY_STREAM: isize = 1;

pub fn open_device(py: Python<'_>, ordinal: u32) -> PyResult<Device> {
    py.detach(|| Device::new(ordinal)).or_raise()
}

/// A contiguous, writable array on a CUDA device, whose contents are complete.
///
/// Pass it to `torch.from_dlpack`, `cupy.from_dlpack` or `jax.numpy.from_dlpack`, which share its memory. The memory
/// is not freed or reused before the work that was queued on the consumer's stream has finished.
#[pyclass(frozen, module = "resview")]
pub struct DeviceArray(pub Array<Device>);

#[pymethods]
impl DeviceArray {
    /// The dimensions.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The element type, as a NumPy dtype.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        numpy_dtype(py, self.0.dtype())
    }

    /// The device, such as `"cuda:0"`.
    #[getter]
    fn device(&self) -> String {
        format!("cuda:{}", self.0.device().ordinal())
    }

    /// The size in bytes.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.bytes().len()
    }

    /// A copy on the host.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        HostArray::numpy(&Bound::new(py, HostArray::handed_over(py, self.download(py)?)?)?)
    }

    fn __len__(&self) -> PyResult<usize> {
        self.0.shape().first().copied().ok_or_else(|| PyTypeError::new_err("a scalar has no length"))
    }

    fn __repr__(&self) -> String {
        format!("<resview.DeviceArray {}{:?} on {}>", self.0.dtype(), self.0.shape(), self.device())
    }

    fn __dlpack_device__(&self) -> (i32, u32) {
        (dlpack::CUDA, self.0.device().ordinal())
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, u32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let wants_host = dl_device.is_some_and(|(kind, _)| kind == dlpack::CPU);
        let copied = wants_host || copy == Some(true);
        let capsule = if max_version >= Some((1, 0)) { Capsule::Versioned { copied } } else { Capsule::Legacy };
        if wants_host && copy != Some(false) {
            let array = self.download(py)?;
            return dlpack::export(py, &array, array.bytes().clone(), capsule);
        }
        if dl_device.is_some_and(|wanted| wanted != self.__dlpack_device__()) {
            return Err(PyBufferError::new_err(format!("the array is on {}, not the device asked for", self.device())));
        }
        let array = if copied { py.detach(|| self.duplicate()).or_raise()? } else { self.0.clone() };
        match stream.unwrap_or(LEGACY_STREAM) {
            // The standard rules out 0 as ambiguous, but some consumers pass it for the default stream.
            0 | LEGACY_STREAM => lend(py, &array, &Stream::default_of(array.device()), capsule),
            ..=-2 => Err(PyValueError::new_err("a stream is -1, 1, 2 or the address of a CUDA stream")),
            _ => dlpack::export(py, &array, UntilDeviceIdle(Some(array.bytes().clone())), capsule),
        }
    }

    /// A capsule for work on a stream, whose consumer must be done with it while that stream still exists.
    fn _brief_capsule<'py>(&self, py: Python<'py>, stream: usize) -> PyResult<Bound<'py, PyAny>> {
        // SAFETY: `resview.torch` passes the device's current stream, and drops the tensor before it returns.
        let stream = unsafe { Stream::from_raw(self.0.device(), ptr::without_provenance_mut(stream)) };
        lend(py, &self.0, &stream, Capsule::Legacy)
    }

    #[getter]
    fn _ordinal(&self) -> u32 {
        self.0.device().ordinal()
    }
}

impl DeviceArray {
    fn download(&self, py: Python<'_>) -> PyResult<Array> {
        let progress = Progress::new();
        let options = TransferOptions::new().progress(&progress).stream(&Stream::default_of(self.0.device()));
        interruptible_if_long(py, self.nbytes() as u64, &progress, || self.0.to_host(&options))
    }

    fn duplicate(&self) -> resview::Result<Array<Device>> {
        let mut bytes = self.0.device().zeroed::<u8>(self.nbytes())?;
        Stream::default_of(self.0.device()).copy_on_device(self.0.bytes(), &mut bytes)?;
        Array::from_bytes(bytes.freeze(), self.0.dtype(), self.0.shape())
    }
}

fn lend<'py>(py: Python<'py>, array: &Array<Device>, stream: &Stream, capsule: Capsule) -> PyResult<Bound<'py, PyAny>> {
    dlpack::export(py, array, array.bytes().lend_to(stream).or_raise()?, capsule)
}

/// Holds memory, from its own drop on, until the device has finished all work that was queued by then.
///
/// A consumer may destroy its stream before it drops the array, as CuPy does, so no event can be recorded there.
struct UntilDeviceIdle(Option<RefResourceView<u8, Device>>);

impl Drop for UntilDeviceIdle {
    fn drop(&mut self) {
        // Without the thread, leaking is the safe course.
        if let Some(Err(unsent)) = self.0.take().map(|bytes| releaser().send(bytes)) {
            mem::forget(unsent);
        }
    }
}

fn releaser() -> &'static Sender<RefResourceView<u8, Device>> {
    static RELEASER: OnceLock<Sender<RefResourceView<u8, Device>>> = OnceLock::new();
    RELEASER.get_or_init(|| {
        let (sender, released) = mpsc::channel::<RefResourceView<u8, Device>>();
        let _ = thread::Builder::new().name("resview-dlpack".into()).spawn(move || {
            while let Ok(first) = released.recv() {
                let held: Vec<_> = iter::once(first).chain(released.try_iter()).collect();
                let mut runs = held.chunk_by(|left, right| left.device() == right.device());
                if runs.any(|run| run[0].device().synchronize().is_err()) {
                    // Kernels may still be running, as when the wait was refused during the capture of a graph.
                    mem::forget(held);
                }
            }
        });
        sender
    })
}
