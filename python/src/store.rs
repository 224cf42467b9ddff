//! Caches, commits and vacuum.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use resview::dataset::{self, Cache, CommitOptions, Part, VacuumOptions};
use resview::{Error, ErrorKind, Progress};

use crate::callback::call;
use crate::dataset::Dataset;
use crate::errors::OrRaise;
use crate::interrupt::{interruptible, interruptible_if_remote, publishing, watched};
use crate::options::{Codecs, Optionally, Storage, open_options, storage_options, write_options};
use crate::writer::Writer;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct CacheSettings {
    sources: Vec<PathBuf>,
    key: String,
    by_content: bool,
    force: bool,
    io: String,
    page_bytes: Option<usize>,
    codecs: Codecs,
    storage: Option<Storage>,
}

/// Calls `build(writer, reason)` on the caller's thread, where signals and thread-local state work as usual, while
/// another thread holds the cache's lock.
#[pyfunction]
pub fn open_or_build(path: PathBuf, build: &Bound<'_, PyAny>, settings: CacheSettings) -> PyResult<Dataset> {
    let (py, progress) = (build.py(), Progress::new());
    let is_remote = settings.storage.is_some();
    let storage = storage_options(settings.storage);
    let cache = Cache::new(path)
        .sources(settings.sources)
        .key(settings.key)
        .by_content(settings.by_content)
        .force(settings.force)
        .open_options(&open_options(&settings.io, true)?.storage(&storage))
        .write_options(&write_options(settings.page_bytes, None, settings.codecs, &progress)?.storage(&storage))
        .progress(&progress);
    let (ask, requests) = mpsc::channel();
    let open = move || {
        cache.open_or_build_with(|writer, why| {
            let (reply, filled) = mpsc::channel();
            drop(ask.send((writer, why.to_string(), reply)));
            filled.recv().map_err(|_| Error::new(ErrorKind::Cancelled, "cancelled"))
        })
    };
    let writer_progress = progress.clone();
    let build_if_asked = move || {
        let Ok((writer, why, reply)) = requests.try_recv() else { return Ok(()) };
        let writer = Bound::new(py, Writer::over(writer, writer_progress.clone(), is_remote))?;
        let built = call(build, (&writer, why));
        let filled = writer.get().take(py);
        built?;
        drop(reply.send(filled?));
        Ok(())
    };
    watched(py, &progress, open, build_if_asked).map(|(dataset, _)| Dataset::from(dataset))
}

#[pyfunction]
pub fn commit(
    py: Python<'_>,
    path: PathBuf,
    parts: Vec<String>,
    replace: bool,
    storage: Option<Storage>,
) -> PyResult<String> {
    let parts: Vec<Part> = parts.iter().map(|part| part.parse()).collect::<Result<_, _>>().or_raise()?;
    let progress = Progress::new();
    let options = CommitOptions::new().replace(replace).storage(&storage_options(storage)).progress(&progress);
    publishing(py, &progress, || dataset::commit(path, &parts, &options)).map(|id| id.to_string())
}

#[pyfunction]
pub fn vacuum(
    py: Python<'_>,
    path: PathBuf,
    grace_seconds: Option<f64>,
    dry_run: bool,
    storage: Option<Storage>,
) -> PyResult<Vec<OsString>> {
    let grace = grace_seconds.map(Duration::try_from_secs_f64).transpose();
    let grace = grace.map_err(|_| PyValueError::new_err("the grace period must be finite and not negative"))?;
    let progress = Progress::new();
    let options = VacuumOptions::new().dry_run(dry_run).progress(&progress).optionally(grace, VacuumOptions::grace);
    let options = options.storage(&storage_options(storage));
    interruptible(py, &progress, || dataset::vacuum(path, &options)).map(|done| as_strings(done.removed()))
}

#[pyfunction]
pub fn uncommitted_parts(py: Python<'_>, path: PathBuf, storage: Option<Storage>) -> PyResult<Vec<OsString>> {
    let is_remote = storage.is_some();
    let storage = storage_options(storage);
    interruptible_if_remote(py, is_remote, || dataset::uncommitted_parts_with(path, &storage))
        .map(|parts| as_strings(&parts))
}

/// `pathlib` would take a slash out of a URL.
fn as_strings(paths: &[PathBuf]) -> Vec<OsString> {
    paths.iter().map(|path| path.as_os_str().to_owned()).collect()
}
