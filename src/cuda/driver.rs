//! Loading the driver, and turning its status codes into errors.

use std::ffi::{CStr, c_int};
use std::ptr;
use std::sync::OnceLock;

use super::sys::{self, LIBRARY};
use crate::error::{ensure, err};
use crate::parallel::Process;
use crate::{Error, ErrorKind, Result};

/// CUDA 12.0. The few calls that came later are optional.
const OLDEST_DRIVER: c_int = 12_000;

/// The process that initialised the driver.
static INITIALISED_BY: OnceLock<Result<Process>> = OnceLock::new();

/// Loads and initialises the driver once.
pub(super) fn initialise() -> Result<()> {
    INITIALISED_BY.get_or_init(load).clone()?;
    ensure!(!is_forked_child(), NoDevice, "CUDA was started before this process was forked; spawn workers instead");
    Ok(())
}

/// A forked child inherits handles that it must neither use nor free.
pub(super) fn is_forked_child() -> bool {
    matches!(INITIALISED_BY.get(), Some(Ok(process)) if process.has_forked())
}

fn load() -> Result<Process> {
    let is_present = sys::library().is_some();
    ensure!(is_present, NoDevice, "no CUDA driver: {LIBRARY} cannot be loaded; a GPU needs NVIDIA's driver");
    let mut version = 0;
    // SAFETY: the library is present, and the call writes one integer.
    let status = unsafe { sys::cuDriverGetVersion(&mut version) };
    ensure!(
        status == sys::CUresult::CUDA_SUCCESS && version >= OLDEST_DRIVER,
        NoDevice,
        "the CUDA driver supports CUDA {}.{}; 12.0 or later is needed",
        version / 1000,
        version % 1000 / 10
    );
    // SAFETY: the flags must be 0, and are.
    check(unsafe { sys::cuInit(0) }, "starting CUDA")
        .map_err(|error| err!(NoDevice, "no usable CUDA device: {error}"))?;
    Ok(Process::current())
}

/// Turns a status into an error that says what was being done.
#[inline]
pub(crate) fn check(status: sys::CUresult, doing: &str) -> Result<()> {
    if status == sys::CUresult::CUDA_SUCCESS { Ok(()) } else { Err(describe(status, doing)) }
}

#[cold]
fn describe(status: sys::CUresult, doing: &str) -> Error {
    let mut text = ptr::null();
    // SAFETY: the call writes one pointer: to static text that ends with a NUL, or null for an unknown status.
    let text = unsafe {
        sys::cuGetErrorString(status, &mut text);
        (!text.is_null()).then(|| CStr::from_ptr(text))
    };
    let text = text.map_or("unknown error".into(), CStr::to_string_lossy);
    let kind = match status {
        sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        _ => ErrorKind::Device,
    };
    Error::new(kind, format!("{doing}: {text} (CUDA error {})", status.0))
}
