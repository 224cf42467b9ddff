//! Writing a dataset in another tool's format.

#[cfg(any(feature = "arrow-ipc", feature = "parquet"))]
mod arrow;
#[cfg(feature = "npy")]
mod npy;
#[cfg(feature = "parquet")]
mod parquet;
#[cfg(feature = "safetensors")]
mod safetensors;

use std::io::{BufWriter, Write};
use std::path::Path;

use super::Format;
use super::notices::Notices;
use super::plan::Names;
use super::source::{COMPRESSED_ENDINGS, extension_of};
use crate::batch::unknown_column;
use crate::dataset::{ArrayInfo, ScanOptions};
use crate::disk::{StagedFile, check_local};
use crate::error::{InFile, ensure, err};
use crate::table::Access;
use crate::{Array, Batch, Dataset, Progress, Result};

/// The piece of a named array that is in memory at once.
const PIECE_BYTES: usize = 4 << 20;

/// How to [`export`].
#[derive(Clone, Debug, Default)]
pub struct ExportOptions {
    format: Option<Format>,
    columns: Option<Vec<String>>,
    progress: Progress,
}

impl ExportOptions {
    /// The defaults: everything that the format can hold.
    pub fn new() -> Self {
        Self::default()
    }

    /// The format, in place of the one that the output's extension shows.
    #[must_use]
    pub fn format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// Writes only these columns and named arrays. They may be patterns, as in [`ImportOptions`](super::ImportOptions).
    #[must_use]
    pub fn columns(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: Some(columns.into_iter().map(Into::into).collect()), ..self }
    }

    /// Counts the bytes done, and can cancel.
    #[must_use]
    pub fn progress(self, progress: &Progress) -> Self {
        Self { progress: progress.clone(), ..self }
    }
}

/// A finished [`export`].
#[derive(Debug)]
pub struct Exported {
    notices: Vec<String>,
}

impl Exported {
    /// What the format could not hold as it was, a sentence each. They quote the dataset's names.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }
}

/// Writes a dataset as `.npy`, safetensors, Arrow IPC or Parquet.
///
/// The export streams in bounded memory and verifies what it reads. The output appears, durable, only if it succeeds.
///
/// ```
/// # #[cfg(feature = "npy")] {
/// use resview::formats::{ArrayFile, ExportOptions, export};
/// # use resview::{Batch, Column, Dataset, Writer};
/// # let directory = tempfile::tempdir()?;
/// # let (path, labels) = (directory.path().join("train.resv"), directory.path().join("labels.npy"));
/// # let mut writer = Writer::create(&path)?;
/// # writer.write(&Batch::new([("x", Column::from(vec![0.5f32; 3])), ("label", Column::from(vec![3u8, 1, 4]))])?)?;
/// # writer.finish()?;
///
/// export(&Dataset::open(&path)?, &labels, &ExportOptions::new().columns(["label"]))?;
/// assert_eq!(&ArrayFile::open(&labels)?.array("data")?.view::<u8>()?[..], [3, 1, 4]);
/// # }
/// # Ok::<(), resview::Error>(())
/// ```
pub fn export(dataset: &Dataset, output: impl AsRef<Path>, options: &ExportOptions) -> Result<Exported> {
    export_to(dataset, output.as_ref(), options)
}

fn export_to(dataset: &Dataset, output: &Path, options: &ExportOptions) -> Result<Exported> {
    check_local(output)?;
    let write = writer_of(output, options).in_file(output)?;
    super::import::refuse_to_replace(output, &dataset.stored_paths())?;
    let audience = crate::dataset::audience_of(&dataset.stored_paths());
    let (dataset, arrays) = choose(dataset, options).in_file(dataset.path())?;
    let mut job = Job { dataset, arrays, progress: &options.progress, notices: Notices::default() };
    let mut file = BufWriter::with_capacity(1 << 20, StagedFile::create_for(output, &audience)?);
    write(&mut job, &mut file).and_then(|()| Ok(file.flush()?)).in_file(output)?;
    job.progress.advance(job.progress.total().saturating_sub(job.progress.done())).in_file(output)?;
    file.into_parts().0.publish()?;
    Ok(Exported { notices: job.notices.into_lines() })
}

type Output = BufWriter<StagedFile>;

fn writer_of(output: &Path, options: &ExportOptions) -> Result<fn(&mut Job<'_>, &mut Output) -> Result<()>> {
    const CHOICES: &str = "npy, safetensors, arrow, arrow-stream or parquet";
    let name = output.to_string_lossy().to_lowercase();
    if let Some(ending) = COMPRESSED_ENDINGS.iter().find(|ending| name.ends_with(*ending)) {
        return Err(err!(Unsupported, "an export is not compressed as a whole; leave out the {ending}"));
    }
    let format = options.format.or_else(|| Format::of_extension(&extension_of(output)));
    match format.ok_or_else(|| err!(Ambiguous, "the extension names no format; pass --format with {CHOICES}"))? {
        #[cfg(feature = "npy")]
        Format::Npy => Ok(npy::write),
        #[cfg(feature = "safetensors")]
        Format::Safetensors => Ok(safetensors::write),
        #[cfg(feature = "arrow-ipc")]
        Format::Arrow => Ok(arrow::write_ipc_file),
        #[cfg(feature = "arrow-ipc")]
        Format::ArrowStream => Ok(arrow::write_ipc_stream),
        #[cfg(feature = "parquet")]
        Format::Parquet => Ok(parquet::write),
        format if CHOICES.split([',', ' ']).any(|name| name == format.to_string()) => Err(format.not_built()),
        format => Err(err!(Unsupported, "{format} is for import only; export to {CHOICES}")),
    }
}

/// The dataset with only the chosen columns, and the chosen arrays.
fn choose(dataset: &Dataset, options: &ExportOptions) -> Result<(Dataset, Vec<ArrayInfo>)> {
    let arrays = dataset.arrays()?;
    let Some(patterns) = &options.columns else { return Ok((dataset.clone(), arrays)) };
    ensure!(!patterns.is_empty(), InvalidArgument, "--columns names no columns");
    let column_names: Vec<String> = dataset.schema().fields().iter().map(|field| field.name().to_owned()).collect();
    let array_names: Vec<String> = arrays.iter().map(|array| array.name().to_owned()).collect();
    // A column and an array may share a name, so each kind is searched apart.
    let kinds = [Names::new(&column_names)?, Names::new(&array_names)?];
    if let Some(unknown) = patterns.iter().find(|pattern| kinds.iter().all(|names| names.find(pattern).is_err())) {
        return Err(unknown_column(unknown, [&column_names[..], &array_names].concat().iter().map(String::as_str)));
    }
    let [columns, chosen] = kinds.map(|names| {
        names.find_all(&patterns.iter().filter(|pattern| names.find(pattern).is_ok()).cloned().collect::<Vec<_>>())
    });
    let dataset = dataset.select(columns?.into_iter().map(|position| &column_names[position]))?;
    Ok((dataset, chosen?.into_iter().map(|position| arrays[position].clone()).collect()))
}

/// What is to be written.
struct Job<'a> {
    dataset: Dataset,
    arrays: Vec<ArrayInfo>,
    progress: &'a Progress,
    notices: Notices,
}

impl Job<'_> {
    /// Visits the pages of some of the columns, in a pass that counts as `weight` bytes of progress.
    fn pages(&self, columns: &Dataset, weight: u64, mut visit: impl FnMut(&Batch) -> Result<()>) -> Result<()> {
        for page in columns.scan(&ScanOptions::new())? {
            let page = page?;
            visit(&page)?;
            self.progress.advance((u128::from(weight) * page.rows() as u128 / u128::from(columns.rows())) as u64)?;
        }
        Ok(())
    }

    /// Visits a named array's elements, a flat piece at a time.
    fn pieces(&self, array: &ArrayInfo, mut visit: impl FnMut(&Array) -> Result<()>) -> Result<()> {
        let (file, stored) = self.dataset.stored_array(array.name())?;
        let dataset = self.dataset.with_progress(self.progress);
        let size = array.dtype().size();
        let len = stored.segment.len();
        let step = PIECE_BYTES / size * size;
        for range in (0..len).step_by(step).map(|start| start..len.min(start + step)) {
            let count = range.len() / size;
            let bytes = dataset.array_bytes(file, &stored, range, Access::Copy)?;
            visit(&Array::from_bytes(bytes, array.dtype(), &[count])?)?;
        }
        Ok(())
    }

    fn notice(&mut self, name: &str, change: impl std::fmt::Display) {
        self.notices.add(format!("{name:?}: {change}"));
    }

    /// For a format that holds one table and nothing else.
    fn leave_out_arrays(&mut self) -> Result<()> {
        let advice = "export them to safetensors, or one at a time to .npy with --columns";
        let count = self.arrays.len();
        let has_columns = !self.dataset.schema().fields().is_empty();
        ensure!(has_columns || count == 0, Unsupported, "there are no columns, only {count} named arrays; {advice}");
        ensure!(has_columns, InvalidArgument, "the dataset has no columns to export");
        if let Some(first) = self.arrays.first() {
            self.notices.add(format!("left out the named arrays ({count}, such as {:?}); {advice}", first.name()));
        }
        Ok(())
    }
}
