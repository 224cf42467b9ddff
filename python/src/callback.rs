//! Calling Python code from Rust.

use std::{mem, thread};

#[cfg(not(target_os = "linux"))]
use pyo3::ffi::PyObject_CallObject;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{BoundObject, ffi};

#[cfg(target_os = "linux")]
unsafe extern "C-unwind" {
    fn PyObject_CallObject(function: *mut ffi::PyObject, arguments: *mut ffi::PyObject) -> *mut ffi::PyObject;
}

/// As `call1`, but safe on a daemon thread while the interpreter exits.
///
/// Before 3.14, Python ends such a thread with `pthread_exit`, which would unwind Rust's frames and drop their Python
/// objects without the GIL. This parks the thread instead, as later versions do.
pub fn call<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Target = PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    let arguments = arguments.into_pyobject(function.py()).map_err(Into::into)?.into_bound();
    let unwinding = ParkOnDrop;
    // SAFETY: the thread is attached, both objects are alive, and the second is a tuple.
    let result = unsafe { PyObject_CallObject(function.as_ptr(), arguments.as_ptr()) };
    mem::forget(unwinding);
    // SAFETY: the call returns a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(function.py(), result) }
}

struct ParkOnDrop;

impl Drop for ParkOnDrop {
    fn drop(&mut self) {
        loop {
            thread::park();
        }
    }
}
