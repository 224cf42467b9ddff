//! Host arrays, which reach NumPy through the buffer protocol.

use std::ffi::c_int;
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::{PyBufferError, PyMemoryError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use resview::{Array, DType, RefResourceView, RefResourceViewMut, Resource};

use crate::callback::call;
use crate::dlpack;
use crate::errors::OrRaise;
use crate::ownership::make_unique;

/// The owner behind a NumPy array or a CPU tensor.
#[pyclass(frozen, module = "resview._native")]
pub struct HostArray {
    pub array: Array,
    writable: bool,
}

impl HostArray {
    /// An array that other views may share.
    pub fn shared(array: Array) -> Self {
        Self { array, writable: false }
    }

    /// Arrays that Python may write to. Those that anything else can reach are copied, so give up other references first.
    pub fn handed_over(py: Python<'_>, arrays: Vec<Array>) -> PyResult<impl Iterator<Item = Self>> {
        Ok(make_unique(py, arrays).or_raise()?.into_iter().map(|array| Self { array, writable: true }))
    }
}

#[pymethods]
impl HostArray {
    /// Staging memory: Python fills it, drops its view, and only then passes it to Rust.
    #[staticmethod]
    fn zeros(tag: u16, shape: Vec<usize>) -> PyResult<Self> {
        let dtype = dtype_of(tag)?;
        let len = shape.iter().try_fold(dtype.size(), |len, &dimension| len.checked_mul(dimension));
        let len = len.ok_or_else(|| PyMemoryError::new_err(format!("shape {shape:?} overflows the address space")))?;
        let bytes = RefResourceViewMut::<u8>::zeroed(len).or_raise()?.freeze();
        Ok(Self { array: Array::from_bytes(bytes, dtype, &shape).or_raise()?, writable: true })
    }

    /// A contiguous buffer without a copy, for work that is sound even if its values change meanwhile.
    #[staticmethod]
    fn borrow(buffer: &Bound<'_, PyAny>, tag: u16, shape: Vec<usize>) -> PyResult<Self> {
        let buffer = PyUntypedBuffer::get(buffer)?;
        if !buffer.is_c_contiguous() {
            return Err(PyBufferError::new_err("the buffer is not contiguous"));
        }
        array_over(buffer, dtype_of(tag)?, &shape).map(Self::shared).or_raise()
    }

    /// A NumPy view of the memory.
    pub fn numpy<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        static NDARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let (py, array) = (this.py(), &this.get().array);
        NDARRAY.import(py, "numpy", "ndarray")?.call1((
            PyTuple::new(py, array.shape())?,
            numpy_dtype(py, array.dtype())?,
            this,
        ))
    }

    /// A DLPack capsule for PyTorch, which ignores read-only flags.
    fn writable_capsule<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        if !self.writable {
            return Err(PyBufferError::new_err("the array is read-only"));
        }
        dlpack::export(py, &self.array, self.array.bytes().clone(), dlpack::Capsule::Legacy)
    }

    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let Self { array, writable } = this.get();
        let (start, len) = (array.bytes().as_ptr().cast_mut().cast(), array.bytes().len() as isize);
        // SAFETY: Python passes a valid `view`. The call makes it hold a reference to this frozen object, which keeps
        // the bytes alive, and it refuses write access unless `writable` allows that.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len, c_int::from(!writable), flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

/// As [`HostArray::borrow`], in the buffer's own shape. `None` unless it is contiguous and aligned.
pub fn borrow_as_it_is(buffer: &Bound<'_, PyAny>, dtype: DType) -> PyResult<Option<Array>> {
    let buffer = PyUntypedBuffer::get(buffer)?;
    let shape = buffer.shape().to_vec();
    Ok(buffer.is_c_contiguous().then(|| array_over(buffer, dtype, &shape).ok()).flatten())
}

/// The buffer is contiguous.
fn array_over(buffer: PyUntypedBuffer, dtype: DType, shape: &[usize]) -> resview::Result<Array> {
    Array::from_bytes(RefResourceView::new(Arc::new(Borrowed(AssertUnwindSafe(buffer))))?, dtype, shape)
}

pub fn dtype_of(tag: u16) -> PyResult<DType> {
    DType::from_tag(tag).ok_or_else(|| PyTypeError::new_err(format!("no element type has tag {tag}")))
}

/// The tag of a type name such as `f32` or `float32`.
#[pyfunction]
pub fn parse_dtype(name: &str) -> PyResult<u16> {
    name.parse().map(DType::tag).or_raise()
}

pub fn numpy_dtype(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyAny>> {
    static BY_TAG: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    call(BY_TAG.import(py, "resview._dtypes", "dtype_by_tag")?, (dtype.tag(),))
}

#[derive(Debug)]
struct Borrowed(AssertUnwindSafe<PyUntypedBuffer>);

// SAFETY: the exporter keeps a contiguous buffer's bytes in place until it is released, on drop. As for NumPy's own
// functions, it is the Python caller's duty not to write to an argument during a call.
unsafe impl Resource for Borrowed {
    fn as_ptr(&self) -> NonNull<u8> {
        NonNull::new(self.0.buf_ptr().cast()).unwrap_or(NonNull::dangling())
    }

    fn byte_len(&self) -> usize {
        self.0.len_bytes()
    }
}
