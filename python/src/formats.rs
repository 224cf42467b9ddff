//! Other tools' files, and the command.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use resview::Progress;
use resview::dataset::{IoMode, Metadata};
use resview::formats::{self, ExportOptions, ImportOptions};

use crate::dataset::{Dataset, transferred};
use crate::errors::OrRaise;
use crate::host::dtype_of;
use crate::interrupt::{interruptible_if_long, shown};
use crate::options::{Codecs, Optionally, Storage, parsed, storage_options, write_options};
use crate::output::Output;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct ImportSettings {
    format: Option<String>,
    split: Option<String>,
    columns: Option<Vec<String>>,
    rename: Vec<(String, String)>,
    stack: Vec<(String, Vec<String>)>,
    cast: Vec<(String, u16)>,
    categories: Vec<(String, Option<Vec<String>>, bool)>,
    times: Vec<(String, String)>,
    time_formats: Vec<(String, String)>,
    text: Vec<String>,
    as_columns: bool,
    dtype: Option<u16>,
    encoding: Option<String>,
    skip_rows: usize,
    skip_footer: Option<usize>,
    delimiter: Option<char>,
    header_rows: Option<usize>,
    decimal: Option<char>,
    null_values: Vec<String>,
    quotes: Option<bool>,
    escape: Option<char>,
    pad_rows: bool,
    keep_blank_rows: Option<bool>,
    index_base: Option<u64>,
    width: Option<u64>,
    weights: Option<bool>,
    force: bool,
    page_bytes: Option<usize>,
    codecs: Codecs,
    storage: Option<Storage>,
}

impl ImportSettings {
    fn options(self, progress: &Progress) -> PyResult<ImportOptions> {
        let mut options = ImportOptions::new()
            .optionally(parsed(self.format.as_deref())?, ImportOptions::format)
            .optionally(self.split, ImportOptions::split)
            .optionally(self.columns, ImportOptions::columns)
            .text(self.text)
            .as_columns(self.as_columns)
            .optionally(self.dtype.map(dtype_of).transpose()?, ImportOptions::dtype)
            .optionally(self.encoding, ImportOptions::encoding)
            .skip_rows(self.skip_rows)
            .optionally(self.skip_footer, ImportOptions::skip_footer)
            .optionally(self.delimiter, ImportOptions::delimiter)
            .optionally(self.header_rows, ImportOptions::header_rows)
            .optionally(self.decimal, ImportOptions::decimal)
            .null_values(self.null_values)
            .optionally(self.quotes, ImportOptions::quotes)
            .optionally(self.escape, ImportOptions::escape)
            .pad_rows(self.pad_rows)
            .optionally(self.keep_blank_rows, ImportOptions::keep_blank_rows)
            .optionally(self.index_base.map(|base| base.try_into().unwrap_or(u8::MAX)), ImportOptions::index_base)
            .optionally(self.width, ImportOptions::width)
            .optionally(self.weights, ImportOptions::weights)
            .force(self.force)
            .storage(&storage_options(self.storage))
            .write_options(&write_options(self.page_bytes, None, self.codecs, &Progress::new())?)
            .progress(progress);
        for (name, columns) in self.stack {
            options = options.stack(name, columns);
        }
        for (column, new_name) in self.rename {
            options = options.rename(column, new_name);
        }
        for (column, names, is_ordered) in self.categories {
            let names = names.map(resview::Categories::new).transpose().or_raise()?;
            options = options.cast_to_category(column, names.map(|names| names.ordered(is_ordered)));
        }
        for (column, time_type) in self.times {
            options = options.cast_to_time(column, time_type.parse().or_raise()?);
        }
        for (column, format) in self.time_formats {
            options = options.time_format(column, format);
        }
        for (column, tag) in self.cast {
            options = options.cast(column, dtype_of(tag)?);
        }
        Ok(options)
    }
}

/// The dataset, and what the import decided.
#[pyfunction]
pub fn import_files(
    py: Python<'_>,
    sources: Vec<PathBuf>,
    path: PathBuf,
    settings: ImportSettings,
) -> PyResult<(Dataset, Vec<String>)> {
    let progress = Progress::new();
    let options = settings.options(&progress)?;
    let imported = shown(py, "importing", &progress, || formats::import(sources, path, &options))?;
    Ok((Dataset::from(imported.dataset().clone()), imported.notices().to_vec()))
}

/// What the export changed or left out.
#[pyfunction]
pub fn export(
    py: Python<'_>,
    dataset: &Dataset,
    path: PathBuf,
    format: Option<&str>,
    columns: Option<Vec<String>>,
) -> PyResult<Vec<String>> {
    let progress = Progress::new();
    let options = ExportOptions::new()
        .optionally(parsed(format)?, ExportOptions::format)
        .optionally(columns, ExportOptions::columns)
        .progress(&progress);
    shown(py, "exporting", &progress, || formats::export(&dataset.0, path, &options))
        .map(|done| done.notices().to_vec())
}

#[pyfunction]
pub fn checkpoint_shards(py: Python<'_>, path: PathBuf) -> PyResult<Option<Vec<PathBuf>>> {
    py.detach(|| formats::checkpoint_shards(path)).or_raise()
}

/// Runs the `resview` command, which takes over Ctrl-C, and returns its exit status.
#[pyfunction]
pub fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| {
        let status = resview_cli::run(arguments);
        // Only a Rust program flushes at its exit.
        let _ = io::stdout().flush();
        status
    })
}

/// It has the methods of `Dataset` for named arrays.
#[pyclass(frozen, module = "resview._native")]
pub struct ArrayFile(formats::ArrayFile, IoMode);

#[pymethods]
impl ArrayFile {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, io: &str, tag: Option<u16>) -> PyResult<Self> {
        let (io, dtype) = (io.parse::<IoMode>().or_raise()?, tag.map(dtype_of).transpose()?);
        let opened = py.detach(|| {
            let file = match dtype {
                Some(dtype) => formats::ArrayFile::open_tokens(path, dtype)?,
                None => formats::ArrayFile::open(path)?,
            };
            // SAFETY: `resview.load` documents that asking for "mmap" promises to leave the file unchanged.
            if io == IoMode::Mmap { unsafe { file.mapped() } } else { Ok(file) }
        });
        Ok(Self(opened.or_raise()?, io))
    }

    fn metadata(&self) -> Metadata {
        self.0.metadata().clone()
    }

    fn names(&self) -> Vec<&str> {
        self.0.names().collect()
    }

    fn contains(&self, name: &str) -> bool {
        !self.0.describe(name).is_err_and(|error| error.kind() == resview::ErrorKind::UnknownName)
    }

    fn array<'py>(&self, py: Python<'py>, name: &str, wrap: Option<Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
        let (dtype, shape) = self.0.describe(name).or_raise()?;
        let (progress, bytes) = (Progress::new(), shape.iter().product::<usize>() * dtype.size());
        let array = interruptible_if_long(py, bytes as u64, &progress, || self.0.with_progress(&progress).array(name))?;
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
