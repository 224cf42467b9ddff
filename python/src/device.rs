//! Arrays in CUDA memory.

use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use resview::cuda::{Device, ReturnAddress, Stream, TransferOptions};
use resview::{Array, Progress};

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
pub struct DeviceArray {
    pub array: Array<Device>,
    /// Set for a loader's batches.
    pub returns: Option<ReturnAddress>,
}

impl From<Array<Device>> for DeviceArray {
    fn from(array: Array<Device>) -> Self {
        Self { array, returns: None }
    }
}

#[pymethods]
impl DeviceArray {
    /// The dimensions.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.array.shape())
    }

    /// The element type, as a NumPy dtype.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        numpy_dtype(py, self.array.dtype())
    }

    /// The device, such as `"cuda:0"`.
    #[getter]
    fn device(&self) -> String {
        format!("cuda:{}", self.array.device().ordinal())
    }

    /// The size in bytes.
    #[getter]
    fn nbytes(&self) -> usize {
        self.array.bytes().len()
    }

    /// A copy on the host.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let copy = HostArray::handed_over(py, vec![self.download(py)?])?.next().expect("one array was given");
        HostArray::numpy(&Bound::new(py, copy)?)
    }

    fn __len__(&self) -> PyResult<usize> {
        self.array.shape().first().copied().ok_or_else(|| PyTypeError::new_err("a scalar has no length"))
    }

    fn __repr__(&self) -> String {
        format!("<resview.DeviceArray {}{:?} on {}>", self.array.dtype(), self.array.shape(), self.device())
    }

    fn __dlpack_device__(&self) -> (i32, u32) {
        (dlpack::CUDA, self.array.device().ordinal())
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
        let copy = copied.then(|| py.detach(|| self.duplicate())).transpose().or_raise()?;
        let array = copy.as_ref().unwrap_or(&self.array);
        let lent = match (stream.unwrap_or(LEGACY_STREAM), &self.returns) {
            (..=-2, _) => return Err(PyValueError::new_err("a stream is -1, 1, 2 or the address of a CUDA stream")),
            // The standard rules out 0 as ambiguous, but some consumers pass it for the default stream.
            (0 | LEGACY_STREAM, None) => array.bytes().lend_to(&Stream::default_of(array.device())),
            // The stream that a consumer names is not enough: CuPy may destroy it before it drops the array, and
            // PyTorch's `record_stream` ignores memory that came through DLPack.
            (_, address) => array.bytes().lend_to_all(&address.clone().unwrap_or_default()),
        };
        dlpack::export(py, array, lent.or_raise()?, capsule)
    }
}

impl DeviceArray {
    fn download(&self, py: Python<'_>) -> PyResult<Array> {
        let progress = Progress::new();
        let options = TransferOptions::new().progress(&progress).stream(&Stream::default_of(self.array.device()));
        interruptible_if_long(py, self.nbytes() as u64, &progress, || self.array.to_host(&options))
    }

    fn duplicate(&self) -> resview::Result<Array<Device>> {
        let mut bytes = self.array.device().zeroed::<u8>(self.nbytes())?;
        Stream::default_of(self.array.device()).copy_on_device(self.array.bytes(), &mut bytes)?;
        Array::from_bytes(bytes.freeze(), self.array.dtype(), self.array.shape())
    }
}
