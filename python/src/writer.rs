//! Writing datasets.

use std::mem;
use std::path::PathBuf;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use resview::cuda::TransferOptions;
use resview::{Error, ErrorKind, Progress};

use crate::callback::call;
use crate::column::{Column, batch_of};
use crate::device::DeviceArray;
use crate::errors::OrRaise;
use crate::host::{HostArray, dtype_of};
use crate::interrupt::{interruptible, interruptible_if_long, interruptible_if_remote, publishing};
use crate::lock::Lock;
use crate::options::{Codecs, Storage, storage_options, write_options};

#[pyclass(frozen, module = "resview._native")]
pub struct Writer {
    /// `None` once it is finished or given up.
    writer: Lock<Option<resview::Writer>>,
    /// The one in the writer's options.
    progress: Progress,
    is_remote: bool,
}

#[pymethods]
impl Writer {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        mode: &str,
        page_bytes: Option<usize>,
        alignment: Option<usize>,
        codecs: Codecs,
        storage: Option<Storage>,
    ) -> PyResult<Self> {
        let progress = Progress::new();
        let is_remote = storage.is_some();
        let options = write_options(page_bytes, alignment, codecs, &progress)?.storage(&storage_options(storage));
        let writer = interruptible_if_remote(py, is_remote, || match mode {
            "append" => resview::Writer::append_with(path, &options),
            "part" => resview::Writer::create_part(path, &options),
            _ => resview::Writer::create_with(path, &options),
        });
        Ok(Self::over(writer?, progress, is_remote))
    }

    #[getter]
    fn rows(&self, py: Python<'_>) -> PyResult<u64> {
        self.with(py, |writer| Ok(writer.rows()))
    }

    fn set_metadata(&self, py: Python<'_>, key: String, value: String) -> PyResult<()> {
        self.with(py, |writer| writer.set_metadata(key, value).or_raise())
    }

    fn write(&self, py: Python<'_>, columns: Vec<(String, Py<Column>)>) -> PyResult<()> {
        let batch = batch_of(columns)?;
        self.with(py, |writer| interruptible_if_remote(py, self.is_remote, || writer.write(&batch)))
    }

    /// Stores a named array from staged pieces of it, until `next_piece` gives `None`.
    fn write_array(
        &self,
        py: Python<'_>,
        name: &str,
        tag: u16,
        shape: Vec<usize>,
        next_piece: Py<PyAny>,
    ) -> PyResult<()> {
        let (dtype, mut raised) = (dtype_of(tag)?, None);
        let next_piece = |py: Python<'_>| {
            py.check_signals()?;
            let piece: Option<Py<HostArray>> = call(next_piece.bind(py), ())?.extract()?;
            Ok(piece.map(|piece| piece.get().array.clone()))
        };
        let written = self.with(py, |writer| {
            Ok(interruptible_if_remote(py, self.is_remote, || {
                writer.write_array_with(name, dtype, &shape, |sink| {
                    while let Some(piece) = Python::attach(next_piece).map_err(|error| stop(&mut raised, error))? {
                        sink.write(piece.bytes())?;
                    }
                    Ok(())
                })
            }))
        })?;
        raised.map_or(written, Err)
    }

    fn write_device_array(&self, py: Python<'_>, name: &str, array: &DeviceArray) -> PyResult<()> {
        let (options, bytes) = (TransferOptions::new().progress(&self.progress), array.array.bytes().len() as u64);
        self.with(py, |writer| {
            interruptible_if_long(py, bytes, &self.progress, || writer.write_device_array(name, &array.array, &options))
        })
    }

    fn finish(&self, py: Python<'_>) -> PyResult<String> {
        let writer = self.take(py)?;
        publishing(py, &self.progress, || writer.finish()).map(|id| id.to_string())
    }

    fn finish_part(&self, py: Python<'_>) -> PyResult<String> {
        let writer = self.take(py)?;
        interruptible(py, &self.progress, || writer.finish_part()).map(|part| part.to_string())
    }

    fn abort(&self, py: Python<'_>) {
        if self.writer.is_inherited() {
            return;
        }
        // This stops a call that holds the writer, which then publishes nothing.
        self.progress.cancel();
        if let Ok(writer) = self.take(py) {
            py.detach(|| drop(writer));
        }
    }
}

impl Writer {
    pub fn over(writer: resview::Writer, progress: Progress, is_remote: bool) -> Self {
        Self { writer: Lock::new(Some(writer)), progress, is_remote }
    }

    pub fn take(&self, py: Python<'_>) -> PyResult<resview::Writer> {
        self.check_process()?;
        self.writer.lock(py)?.take().ok_or_else(closed)
    }

    fn with<T>(&self, py: Python<'_>, call: impl FnOnce(&mut resview::Writer) -> PyResult<T>) -> PyResult<T> {
        self.check_process()?;
        call(self.writer.lock(py)?.as_mut().ok_or_else(closed)?)
    }

    fn check_process(&self) -> PyResult<()> {
        if self.writer.is_inherited() {
            return Err(PyRuntimeError::new_err("this writer belongs to the process that forked; make a new one"));
        }
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // A forked child must not flush into, or remove, its parent's file.
        if self.writer.is_inherited() {
            mem::forget(self.writer.get_mut().take());
        }
    }
}

fn closed() -> PyErr {
    PyValueError::new_err("the writer is closed")
}

/// Keeps a Python exception for later, and gives the error that stops the crate's call.
fn stop(raised: &mut Option<PyErr>, error: PyErr) -> Error {
    *raised = Some(error);
    Error::new(ErrorKind::Cancelled, "cancelled")
}
