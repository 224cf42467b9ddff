//! Arrays as capsules.

use std::ptr;

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use resview::{Array, Location, Space};

use super::{CPU, CUDA, Legacy, Managed, Tensor, Versioned, code_of, contiguous_strides};

const IS_COPIED: u64 = 2;

/// The generation of capsule that a consumer understands.
#[derive(Clone, Copy)]
pub enum Capsule {
    Legacy,
    Versioned { copied: bool },
}

/// One allocation that starts with the managed tensor, so that its deleter finds the rest.
#[repr(C)]
struct Exported<M> {
    managed: M,
    held: Held,
}

struct Held {
    shape: Vec<i64>,
    strides: Vec<i64>,
    _owner: Box<dyn Send>,
}

/// A capsule of a writable array. `owner` keeps its memory alive; the consumer drops it, on any thread.
pub fn export<'py, S: Space>(
    py: Python<'py>,
    array: &Array<S>,
    owner: impl Send + 'static,
    capsule: Capsule,
) -> PyResult<Bound<'py, PyAny>> {
    let dtype = array.dtype();
    let code = code_of(dtype).ok_or_else(|| PyBufferError::new_err(format!("DLPack has no type for a {dtype}")))?;
    let (device_type, device_id) = match array.bytes().resource().location() {
        Location::Cuda(ordinal) => (CUDA, ordinal as i32),
        _ => (CPU, 0),
    };
    let shape = array.shape().iter().map(|&dimension| dimension as i64).collect();
    let held = Held { shape, strides: contiguous_strides(array.shape()), _owner: Box::new(owner) };
    let tensor = Tensor {
        data: if array.is_empty() { ptr::null_mut() } else { array.bytes().as_ptr().cast_mut().cast() },
        device_type,
        device_id,
        ndim: held.shape.len() as i32,
        code,
        bits: (dtype.size() * 8) as u8,
        lanes: 1,
        shape: held.shape.as_ptr(),
        strides: held.strides.as_ptr(),
        byte_offset: 0,
    };
    let context = ptr::null_mut();
    match capsule {
        Capsule::Legacy => wrap(py, Legacy { tensor, context, deleter: Some(delete) }, held),
        Capsule::Versioned { copied } => {
            let flags = if copied { IS_COPIED } else { 0 };
            wrap(py, Versioned { major: 1, minor: 1, context, deleter: Some(delete), flags, tensor }, held)
        }
    }
}

fn wrap<M: Managed>(py: Python<'_>, managed: M, held: Held) -> PyResult<Bound<'_, PyAny>> {
    let managed = Box::into_raw(Box::new(Exported { managed, held })).cast::<M>();
    // SAFETY: the name is static, and the destructor suits the pointer. If no capsule was made, nothing else has it.
    unsafe {
        let capsule = ffi::PyCapsule_New(managed.cast(), M::NAME.as_ptr(), Some(delete_unless_taken::<M>));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete(managed))
    }
}

unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: `wrap` made this pointer from such a box, and DLPack calls a deleter once.
    drop(unsafe { Box::from_raw(managed.cast::<Exported<M>>()) });
}

unsafe extern "C" fn delete_unless_taken<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule that `wrap` made. A consumer that takes the tensor renames the capsule, so
    // under its first name the capsule still owns it.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast::<M>());
        }
    }
}
