//! Loading the driver, and turning its status codes into errors.
//!
//! The crate calls cudarc's raw bindings and not its safe layer, which panics without a driver, asserts on lengths
//! and does not track borrowed streams.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

pub(crate) use cudarc::driver::sys;

use crate::error::{ensure, err};
use crate::parallel::Process;
use crate::{Error, ErrorKind, Result};

/// CUDA 12.0. cudarc panics on a missing symbol, and every call made here exists from this version on.
const OLDEST_DRIVER: c_int = 12_000;

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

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
    // SAFETY: this is NVIDIA's driver library, whose initialisers have no preconditions.
    let library = unsafe { libloading::Library::new(LIBRARY) };
    let library = library
        .map_err(|_| err!(NoDevice, "no CUDA driver: {LIBRARY} cannot be loaded; a GPU needs NVIDIA's driver"))?;
    // It stays loaded for cudarc, which opens it again.
    std::mem::forget(library);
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

type RecordContextEvent = unsafe extern "C" fn(sys::CUcontext, sys::CUevent) -> sys::CUresult;

/// `cuCtxRecordEvent`, which drivers have from CUDA 12.5 on.
pub(super) fn record_context_event() -> Option<RecordContextEvent> {
    static FUNCTION: OnceLock<Option<RecordContextEvent>> = OnceLock::new();
    // SAFETY: the library is the one that `load` opens, it is never closed, and cuda.h gives the symbol this type.
    *FUNCTION.get_or_init(|| unsafe {
        let library = std::mem::ManuallyDrop::new(libloading::Library::new(LIBRARY).ok()?);
        library.get::<RecordContextEvent>("cuCtxRecordEvent").ok().map(|function| *function)
    })
}

/// Turns a status into an error that says what was being done.
#[inline]
pub(crate) fn check(status: sys::CUresult, doing: &str) -> Result<()> {
    if status == sys::CUresult::CUDA_SUCCESS { Ok(()) } else { Err(describe(status, doing)) }
}

#[cold]
fn describe(status: sys::CUresult, doing: &str) -> Error {
    let error = cudarc::driver::DriverError(status);
    let text = error.error_string().map_or("unknown error".into(), CStr::to_string_lossy);
    let kind = match status {
        sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        _ => ErrorKind::Device,
    };
    Error::new(kind, format!("{doing}: {text} (CUDA error {})", status as u32))
}
