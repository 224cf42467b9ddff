//! The crate's errors as Python exceptions.

use std::io;

use pyo3::prelude::*;

use crate::callback::call;

/// Turns a crate result into a Python one.
pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for resview::Result<T> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}

#[cold]
pub fn exception(error: resview::Error) -> PyErr {
    Python::attach(|py| {
        let place = (error.path().map(|path| path.as_os_str()), error.line(), error.column(), error.array());
        let arguments = (
            format!("{:?}", error.kind()),
            error.to_string(),
            error.io_error().and_then(errno_of),
            place,
            (error.page(), error.offset()),
        );
        let made = py.import("resview._errors").and_then(|errors| call(&errors.getattr("from_native")?, arguments));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// Errors that the crate makes itself have a kind but no number, and Windows has numbers of its own.
fn errno_of(error: &io::Error) -> Option<i32> {
    match error.kind() {
        io::ErrorKind::NotFound => Some(2),
        io::ErrorKind::AlreadyExists => Some(17),
        io::ErrorKind::PermissionDenied => error.raw_os_error().filter(|_| cfg!(unix)).or(Some(13)),
        _ => error.raw_os_error().filter(|_| cfg!(unix)),
    }
}
