//! The steps of `map`, whose function runs in Python.

use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use resview::Progress;
use resview::dataset::{self, MapOptions};

use crate::dataset::Dataset;
use crate::interrupt::interruptible;
use crate::options::{Codecs, Storage, storage_options, write_options};

/// A part's first row, its end, and the entry for its metadata.
type TaskParts = (u64, u64, (&'static str, String));

#[pyclass(module = "resview._native")]
pub struct MapSteps {
    /// `None` once it has ended.
    mapping: Option<dataset::Mapping>,
    progress: Progress,
}

#[pymethods]
impl MapSteps {
    #[new]
    fn new(
        py: Python<'_>,
        source: &Dataset,
        path: PathBuf,
        key: String,
        batch_size: u64,
        codecs: Codecs,
        storage: Option<Storage>,
    ) -> PyResult<Self> {
        let progress = Progress::new();
        let writing = write_options(None, None, codecs, &progress)?.storage(&storage_options(storage));
        let options = MapOptions::new(key).batch_size(batch_size).writing(&writing);
        let begin = || dataset::Mapping::begin(&source.0.with_progress(&progress), path, &options);
        Ok(Self { mapping: Some(interruptible(py, &progress, begin)?), progress })
    }

    fn tasks(&self) -> Vec<TaskParts> {
        let tasks = self.mapping.iter().flat_map(dataset::Mapping::tasks);
        tasks.map(|task| (task.rows.start, task.rows.end, task.metadata)).collect()
    }

    fn finish(&mut self, py: Python<'_>) -> PyResult<Dataset> {
        let mapping = self.mapping.take().ok_or_else(|| PyValueError::new_err("the map has ended"))?;
        interruptible(py, &self.progress, || mapping.finish()).map(Dataset::from)
    }

    /// Lets other processes have their turn.
    fn close(&mut self) {
        self.mapping = None;
    }
}
