//! Other libraries' capsules as arrays.

use std::panic::RefUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, slice};

use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use pyo3::{IntoPyObjectExt, ffi};
use resview::cuda::{Device, Stream};
use resview::{Array, DType, Location, RefResourceView, Resource};

use super::{CPU, CUDA, CUDA_HOST, CUDA_MANAGED, Legacy, Managed, Tensor, Versioned, code_of, contiguous_strides};
use crate::device::{DeviceArray, open_device};
use crate::errors::OrRaise;
use crate::host::HostArray;

/// A `HostArray` or `DeviceArray`, and unless that is the tensor itself, where the tensor's elements lie in it:
/// shape, strides and offset, the last two in bytes.
type Imported = (Py<PyAny>, Option<(Vec<usize>, Vec<i64>, i64)>);

/// Takes the tensor out of a capsule that was made for the legacy default stream, and waits until it is complete.
#[pyfunction]
pub fn import_dlpack(capsule: &Bound<'_, PyCapsule>) -> PyResult<Imported> {
    if capsule.is_valid_checked(Some(Versioned::NAME)) {
        import::<Versioned>(capsule)
    } else {
        import::<Legacy>(capsule)
    }
}

fn import<M: Managed>(capsule: &Bound<'_, PyCapsule>) -> PyResult<Imported> {
    let (py, managed) = (capsule.py(), capsule.pointer_checked(Some(M::NAME))?.cast::<M>());
    // SAFETY: a capsule of this name holds such a structure until its deleter runs.
    let tensor = unsafe { managed.as_ref() }.tensor();
    let tensor = tensor.ok_or_else(|| PyBufferError::new_err("only version 1 of DLPack is supported"))?;
    let (dtype, location) = (dtype_of(tensor)?, location_of(tensor)?);
    let Layout { shape, strides, lowest, len } = Layout::of(tensor, dtype)?;
    let start = tensor.data.cast::<u8>().wrapping_add(tensor.byte_offset as usize).wrapping_offset(lowest as isize);
    // An empty tensor may point anywhere, and a view must be aligned even so.
    let start = if len == 0 { Some(NonNull::<u128>::dangling().cast()) } else { NonNull::new(start) };
    let start = start.ok_or_else(|| PyBufferError::new_err("the tensor has no memory"))?;
    // SAFETY: the capsule is valid and the name is static. The new name passes the deleter's duty to `Foreign`.
    unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), M::USED_NAME.as_ptr()) };
    let resource: Arc<dyn Resource> = Arc::new(Foreign { managed, start, len, location });

    let size = dtype.size() as i64;
    let in_order = |((&extent, &stride), plain): ((&usize, &i64), i64)| extent == 1 || stride == plain * size;
    let is_plain = len == 0 || shape.iter().zip(&strides).zip(contiguous_strides(&shape)).all(in_order);
    let span_shape = if is_plain { shape.clone() } else { vec![len / dtype.size()] };
    let span = if let Location::Cuda(ordinal) = location {
        let stream = Stream::default_of(open_device(py, ordinal)?);
        py.detach(|| stream.synchronize()).or_raise()?;
        let bytes = RefResourceView::<u8, Device>::new(resource).or_raise()?;
        DeviceArray::from(Array::from_bytes(bytes, dtype, &span_shape).or_raise()?).into_py_any(py)?
    } else {
        let bytes = RefResourceView::new(resource).or_raise()?;
        HostArray::shared(Array::from_bytes(bytes, dtype, &span_shape).or_raise()?).into_py_any(py)?
    };
    Ok((span, (!is_plain).then_some((shape, strides, -lowest))))
}

fn dtype_of(&Tensor { code, bits, lanes, .. }: &Tensor) -> PyResult<DType> {
    let matches = |dtype: &DType| lanes == 1 && code_of(*dtype) == Some(code) && dtype.size() * 8 == usize::from(bits);
    DType::BUILT_IN.iter().copied().find(matches).ok_or_else(|| {
        PyTypeError::new_err(format!("resview has no element type for DLPack code {code}, {bits} bits, {lanes} lanes"))
    })
}

fn location_of(tensor: &Tensor) -> PyResult<Location> {
    match tensor.device_type {
        CPU | CUDA_HOST => Ok(Location::Host),
        // DLPack gives all managed memory the device id 0.
        CUDA_MANAGED if !tensor.data.is_null() => {
            Ok(Location::Cuda(Device::holding(tensor.data.addr() as u64).or_raise()?.ordinal()))
        }
        CUDA | CUDA_MANAGED => Ok(Location::Cuda(tensor.device_id as u32)),
        other => {
            Err(PyTypeError::new_err(format!("DLPack device type {other} is neither CPU nor CUDA; copy it first")))
        }
    }
}

/// Where a tensor's elements lie, in bytes from its first element.
struct Layout {
    shape: Vec<usize>,
    strides: Vec<i64>,
    lowest: i64,
    len: usize,
}

impl Layout {
    fn of(tensor: &Tensor, dtype: DType) -> PyResult<Self> {
        // SAFETY: DLPack promises `ndim` entries behind each of the two pointers that is not null.
        let entries = |pointer: *const i64| unsafe {
            (tensor.ndim > 0 && !pointer.is_null())
                .then(|| slice::from_raw_parts(pointer, tensor.ndim as usize).to_vec())
        };
        let (shape, strides, size) = (entries(tensor.shape), entries(tensor.strides), dtype.size() as i64);
        let checked = || {
            let shape: Vec<usize> =
                shape.into_iter().flatten().map(|extent| extent.try_into().ok()).collect::<Option<_>>()?;
            let strides = strides.unwrap_or_else(|| contiguous_strides(&shape));
            // CuPy divides a negative stride as an unsigned number, which wrapping undoes.
            let strides: Vec<i64> = strides.iter().map(|stride| stride.wrapping_mul(size)).collect();
            if shape.contains(&0) {
                return Some(Self { shape, strides, lowest: 0, len: 0 });
            }
            let (mut lowest, mut end) = (0i64, size);
            for (&extent, stride) in shape.iter().zip(&strides) {
                let reach = stride.checked_mul(extent as i64 - 1)?;
                (lowest, end) = (lowest.checked_add(reach.min(0))?, end.checked_add(reach.max(0))?);
            }
            Some(Self { shape, strides, lowest, len: end.checked_sub(lowest)? as usize })
        };
        checked().ok_or_else(|| PyBufferError::new_err("the tensor's shape or strides are out of range"))
    }
}

/// The span of another library's memory that holds a tensor.
struct Foreign<M: Managed> {
    managed: NonNull<M>,
    start: NonNull<u8>,
    len: usize,
    location: Location,
}

// SAFETY: DLPack lets any thread read the memory and call the deleter, which takes the GIL itself if it needs it.
unsafe impl<M: Managed> Send for Foreign<M> {}
// SAFETY: shared access only reads the fields.
unsafe impl<M: Managed> Sync for Foreign<M> {}
impl<M: Managed> RefUnwindSafe for Foreign<M> {}

// SAFETY: the producer keeps the span alive until the deleter runs. It may still write to it, so the package passes
// such arrays only to NumPy and to the device, which copy them into memory of this crate.
unsafe impl<M: Managed> Resource for Foreign<M> {
    fn as_ptr(&self) -> NonNull<u8> {
        self.start
    }

    fn byte_len(&self) -> usize {
        self.len
    }

    fn location(&self) -> Location {
        self.location
    }
}

impl<M: Managed> Drop for Foreign<M> {
    fn drop(&mut self) {
        // SAFETY: this value owns the managed tensor, and this is its last use.
        unsafe {
            if let Some(delete) = self.managed.as_ref().deleter() {
                delete(self.managed.as_ptr());
            }
        }
    }
}

impl<M: Managed> fmt::Debug for Foreign<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Foreign({} bytes on {})", self.len, self.location)
    }
}
