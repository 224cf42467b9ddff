//! Reading datasets.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};
use resview::cuda::{Device, TransferOptions};
use resview::dataset::{Field, IoMode, Metadata, MixOptions, ScanOptions};
use resview::{Array, Progress};

use crate::derived::{Fill, SplitSettings, pack_options};
use crate::device::open_device;
use crate::errors::OrRaise;
use crate::host::HostArray;
use crate::interrupt::{interruptible, interruptible_if_long, interruptible_if_remote, shown};
use crate::lock::Lock;
use crate::meaning::Meaning;
use crate::options::{Optionally, Storage, open_options, storage_options};
use crate::output::Output;

/// The least that a random read of a cold row fetches.
const RANDOM_READ_BYTES: u64 = 4 << 10;

/// Name, type in words, type tag, item shape, ragged depth, whether any level is nullable, metadata, and any
/// categories or zone.
type FieldParts = (String, String, u16, Vec<usize>, usize, bool, Metadata, Option<Meaning>);

#[pyclass(frozen, module = "resview._native")]
pub struct Dataset(pub resview::Dataset, IoMode);

/// For a dataset that was opened with the default options.
impl From<resview::Dataset> for Dataset {
    fn from(dataset: resview::Dataset) -> Self {
        Self(dataset, IoMode::default())
    }
}

#[pymethods]
impl Dataset {
    #[new]
    #[pyo3(signature = (path, io, checksums, storage=None))]
    fn new(py: Python<'_>, path: PathBuf, io: &str, checksums: bool, storage: Option<Storage>) -> PyResult<Self> {
        let is_remote = storage.is_some();
        let options = open_options(io, checksums)?.storage(&storage_options(storage));
        let dataset = interruptible_if_remote(py, is_remote, || resview::Dataset::open_with(path, &options))?;
        Ok(Self(dataset, if is_remote { IoMode::Read } else { io.parse().or_raise()? }))
    }

    #[getter]
    fn rows(&self) -> u64 {
        self.0.rows()
    }

    #[getter]
    fn id(&self) -> String {
        self.0.id().to_string()
    }

    #[getter]
    fn stored_bytes(&self) -> u64 {
        self.0.stored_bytes()
    }

    fn decoded_bytes(&self, py: Python<'_>) -> PyResult<u64> {
        let progress = Progress::new();
        interruptible(py, &progress, || self.0.with_progress(&progress).decoded_bytes())
    }

    fn fields(&self) -> Vec<FieldParts> {
        let parts = |field: &Field| {
            let nullable = (0..=field.depth()).any(|level| field.is_nullable(level));
            let (name, shape) = (field.name().to_owned(), field.item_shape().to_vec());
            let meaning = Meaning::of(field.logical_type());
            (
                name,
                field.type_name(),
                field.dtype().tag(),
                shape,
                field.depth(),
                nullable,
                field.metadata().clone(),
                meaning,
            )
        };
        self.0.schema().fields().iter().map(parts).collect()
    }

    fn metadata(&self, py: Python<'_>) -> PyResult<Metadata> {
        self.brief(py, || self.0.metadata())
    }

    fn select(&self, columns: Vec<String>) -> PyResult<Self> {
        Ok(Self(self.0.select(columns).or_raise()?, self.1))
    }

    fn subset(&self, py: Python<'_>, indices: &HostArray) -> PyResult<Self> {
        let indices = indices.array.view::<u64>().or_raise()?;
        Ok(Self(py.detach(|| self.0.subset(&indices)).or_raise()?, self.1))
    }

    fn slice(&self, start: u64, stop: u64) -> PyResult<Self> {
        Ok(Self(self.0.slice(start..stop).or_raise()?, self.1))
    }

    /// `bits` has a flag for each row, from the lowest bit on.
    fn subset_where(&self, py: Python<'_>, bits: &[u8]) -> PyResult<Self> {
        let flags = bits.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 == 1));
        Ok(Self(py.detach(|| self.0.subset_where(flags.take(self.0.rows() as usize))).or_raise()?, self.1))
    }

    fn split(&self, py: Python<'_>, settings: SplitSettings) -> PyResult<Vec<Self>> {
        let progress = Progress::new();
        let parts = interruptible(py, &progress, || self.0.with_progress(&progress).split(&settings.options()))?;
        Ok(parts.into_iter().map(|part| Self(part, self.1)).collect())
    }

    fn concat(&self, others: Vec<PyRef<'_, Self>>) -> PyResult<Self> {
        let all = [&self.0].into_iter().chain(others.iter().map(|other| &other.0));
        Ok(Self(resview::Dataset::concat(all).or_raise()?, self.1))
    }

    fn with_columns(&self, other: &Self) -> PyResult<Self> {
        Ok(Self(self.0.with_columns(&other.0).or_raise()?, self.1))
    }

    fn rename(&self, names: Vec<(String, String)>) -> PyResult<Self> {
        Ok(Self(self.0.rename(names).or_raise()?, self.1))
    }

    fn pack(
        &self,
        py: Python<'_>,
        columns: Vec<String>,
        len: usize,
        overflow: &str,
        fills: Vec<(String, Fill)>,
    ) -> PyResult<Self> {
        let options = pack_options(len, overflow, &fills)?;
        let progress = Progress::new();
        Ok(Self(interruptible(py, &progress, || self.0.with_progress(&progress).pack(columns, &options))?, self.1))
    }

    #[staticmethod]
    fn mix(
        sources: Vec<(String, PyRef<'_, Self>)>,
        weights: Option<Vec<(String, f64)>>,
        rows: Option<u64>,
    ) -> PyResult<Self> {
        let options =
            MixOptions::new().optionally(weights, MixOptions::weights).optionally(rows, MixOptions::epoch_rows);
        let sources = sources.iter().map(|(name, source)| (name, &source.0));
        resview::Dataset::mix(sources, &options).map(Self::from).or_raise()
    }

    fn read<'py>(&self, py: Python<'py>, start: u64, stop: u64) -> PyResult<Bound<'py, PyDict>> {
        let (progress, bytes) = (Progress::new(), stop.saturating_sub(start).saturating_mul(self.row_bytes()));
        let batch = interruptible_if_long(py, self.cost(bytes), &progress, || {
            self.0.with_progress(&progress).read(start..stop)
        })?;
        Output::read_with(py, self.1).batch(batch)
    }

    fn take<'py>(&self, py: Python<'py>, indices: &HostArray) -> PyResult<Bound<'py, PyDict>> {
        let (progress, indices) = (Progress::new(), indices.array.view::<u64>().or_raise()?);
        let bytes = (indices.len() as u64).saturating_mul(self.row_bytes().max(RANDOM_READ_BYTES));
        let batch =
            interruptible_if_long(py, self.cost(bytes), &progress, || self.0.with_progress(&progress).take(&indices))?;
        Output::owned(py).batch(batch)
    }

    fn scan(&self, start: u64, stop: u64, memory_budget: usize) -> PyResult<Scan> {
        let options = ScanOptions::new().rows(start..stop).memory_budget(memory_budget);
        let pages = Lock::new(self.0.scan(&options).or_raise()?);
        Ok(Scan { pages, mode: self.1, is_remote: self.0.is_remote() })
    }

    fn arrow_stream<'py>(
        &self,
        py: Python<'py>,
        start: u64,
        stop: u64,
        memory_budget: usize,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        crate::arrow::export_stream(py, &self.0, ScanOptions::new().rows(start..stop).memory_budget(memory_budget))
    }

    /// All the rows as one record batch, which gets huge pages where a scan's pages do not.
    fn arrow_whole<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let progress = Progress::new();
        let rows = interruptible(py, &progress, || self.0.with_progress(&progress).read(..))?;
        crate::arrow::export_pages(py, &self.0, [Ok(rows)].into_iter())
    }

    fn verify(&self, py: Python<'_>) -> PyResult<()> {
        let progress = Progress::new();
        shown(py, "verifying", &progress, || self.0.with_progress(&progress).verify())
    }

    fn names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        Ok(self.brief(py, || self.0.arrays())?.iter().map(|info| info.name().to_owned()).collect())
    }

    fn contains(&self, py: Python<'_>, name: &str) -> PyResult<bool> {
        Ok(self.brief(py, || self.0.array_info(name))?.is_some())
    }

    fn array<'py>(&self, py: Python<'py>, name: &str, wrap: Option<Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
        let info = self.brief(py, || self.0.array_info(name))?;
        let bytes = info.map_or(0, |info| info.shape().iter().product::<usize>() * info.dtype().size());
        let progress = Progress::new();
        let array = interruptible_if_long(py, self.cost(bytes as u64), &progress, || {
            self.0.with_progress(&progress).array(name)
        })?;
        Output::read_with(py, self.1).wrapped_by(wrap.as_ref()).array(array)
    }

    fn arrays_to_device<'py>(
        &self,
        py: Python<'py>,
        names: Vec<String>,
        ordinal: u32,
        wrap: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyTuple>> {
        transferred(py, ordinal, wrap, |device, options| self.0.arrays_to_device(names, device, options))
    }
}

impl Dataset {
    fn brief<T: Send>(&self, py: Python<'_>, work: impl FnOnce() -> resview::Result<T> + Send) -> PyResult<T> {
        interruptible_if_remote(py, self.0.is_remote(), work)
    }

    /// Any read from an object store may take long.
    fn cost(&self, bytes: u64) -> u64 {
        if self.0.is_remote() { u64::MAX } else { bytes }
    }

    fn row_bytes(&self) -> u64 {
        self.0.stored_bytes() / self.0.rows().max(1)
    }
}

/// The arrays that a transfer makes.
pub fn transferred<'py>(
    py: Python<'py>,
    ordinal: u32,
    wrap: Option<Bound<'py, PyAny>>,
    transfer: impl FnOnce(Device, &TransferOptions) -> resview::Result<Vec<Array<Device>>> + Send,
) -> PyResult<Bound<'py, PyTuple>> {
    let (device, progress) = (open_device(py, ordinal)?, Progress::new());
    let arrays = interruptible(py, &progress, || transfer(device, &TransferOptions::new().progress(&progress)))?;
    let output = Output::owned(py).wrapped_by(wrap.as_ref());
    PyTuple::new(py, arrays.into_iter().map(|array| output.array(array)).collect::<PyResult<Vec<_>>>()?)
}

#[pyclass(frozen, module = "resview._native")]
pub struct Scan {
    pages: Lock<resview::dataset::Scan>,
    mode: IoMode,
    is_remote: bool,
}

#[pymethods]
impl Scan {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        py.check_signals()?;
        let page = {
            let scan = &mut *self.pages.lock(py)?;
            interruptible_if_remote(py, self.is_remote, || scan.next().transpose())?
        };
        page.map(|page| Output::read_with(py, self.mode).batch(page)).transpose()
    }
}
