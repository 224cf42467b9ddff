//! One import, from the paths to the published dataset.

use std::path::{Path, PathBuf};

use super::agreement::Agreement;
use super::detect::DATASET_SIGNATURE;
use super::discover::{Discovered, discover};
use super::notices::Notices;
use super::samples::files::FilesImporter;
use super::sink::Sink;
use super::source::extension_of;
use super::{Format, ImportOptions, arrays, recompress};
use crate::dataset::{Cache, OpenOptions};
use crate::error::{InFile, ensure, err};
use crate::store::{Expected, Purpose, Store, store_at};
use crate::url::is_url;
use crate::{Dataset, Error, ErrorKind, Result, Writer};

/// Reads all the sources of one format.
pub(super) trait Importer {
    /// Writes everything, from the start.
    fn write(&mut self, sink: &mut Sink<'_>) -> Result<()>;

    /// Whether the failure has taught it something about the types, so that writing again can succeed.
    fn can_retry(&mut self, _error: &Error) -> bool {
        false
    }
}

/// A finished [`import`].
#[derive(Debug)]
pub struct Imported {
    dataset: Dataset,
    notices: Vec<String>,
    was_skipped: bool,
}

impl Imported {
    /// The dataset, open.
    pub fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    /// As [`dataset`](Self::dataset), giving up the rest.
    pub fn into_dataset(self) -> Dataset {
        self.dataset
    }

    /// What the import decided or changed that its user should know, a sentence each. They quote the sources.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Whether the output had been made from these very files with these options, so that nothing was done.
    pub fn was_skipped(&self) -> bool {
        self.was_skipped
    }
}

/// Converts files of one format into a dataset at `output`. A source is a file, a directory, or a pattern such as
/// `data/**/*.parquet`. Folders named `key=value` become columns. The output may be a URL, and so may a source of
/// Parquet, text or WebDataset.
///
/// With a [compression](crate::dataset::WriteOptions::compression), the only source may be a dataset, which is copied.
///
/// Rows keep the order of the sources; within a directory that is by name, with numbers in numeric order. The import
/// streams in bounded memory on several threads, and publishes nothing unless it succeeds.
pub fn import(
    sources: impl IntoIterator<Item = impl AsRef<Path>>,
    output: impl AsRef<Path>,
    options: &ImportOptions,
) -> Result<Imported> {
    let paths: Vec<PathBuf> = sources.into_iter().map(|path| path.as_ref().to_owned()).collect();
    import_paths(&paths, output.as_ref(), options)
}

fn import_paths(paths: &[PathBuf], output: &Path, options: &ImportOptions) -> Result<Imported> {
    let store = store_at(output, &options.storage, Purpose::cancelled_by(&options.progress))?;
    if let Some(source) = recompress::source_of(paths, options) {
        refuse_to_replace(output, paths)?;
        refuse_foreign_output(&*store, output).in_file(output)?;
        let (dataset, was_skipped) = recompress::recompress(source, output, options)?;
        return Ok(Imported { dataset, notices: Vec::new(), was_skipped });
    }
    let mut notices = Notices::default();
    let found = discover(paths, options, &mut notices)?;
    options.check(found.format)?;
    let watched = found.watched(output);
    refuse_to_replace(output, &watched)?;
    refuse_foreign_output(&*store, output).in_file(output)?;
    let mut importer = importer_of(&found, options)?;
    let source_bytes = found.bytes();
    let progress = &options.progress;
    let key = format!("{} {}", options.cache_key(found.format), found.cache_key());
    let cache = Cache::new(output).sources(watched).found_in(paths).key(key).force(options.force);
    let cache = cache.hashing(found.hashing()).open_options(&OpenOptions::new().storage(&options.storage));
    let cache = cache.write_options(&options.write.clone().storage(&options.storage)).progress(progress);
    let mut agreement = Agreement::default();
    loop {
        let mut own_notices = notices.clone();
        let build = |writer: &mut Writer| {
            progress.add_total((progress.done() + source_bytes).saturating_sub(progress.total()));
            importer.write(&mut Sink::new(
                writer,
                output,
                options,
                &found.partitions,
                &mut own_notices,
                &mut agreement,
            ))?;
            agreement.finish()?;
            progress.advance(progress.total().saturating_sub(progress.done()))
        };
        match cache.open_or_build(build) {
            Ok((dataset, built)) => {
                return Ok(Imported { dataset, notices: own_notices.into_lines(), was_skipped: built.is_none() });
            }
            Err(error) if agreement.start_again() || importer.can_retry(&error) => {}
            Err(error) if options.format.is_none() && found.format.is_text() => return Err(advise_on_prose(error)),
            Err(error) => return Err(error),
        }
    }
}

/// Text is taken for a table unless the user says otherwise, so a file that fails as one may be none.
fn advise_on_prose(error: Error) -> Error {
    let is_named_as_table = |extension: String| extension == "json" || Format::of_extension(&extension).is_some();
    let is_about_layout = matches!(
        error.kind(),
        ErrorKind::Malformed | ErrorKind::Ambiguous | ErrorKind::SchemaMismatch | ErrorKind::Truncated
    );
    if !is_about_layout || error.path().map(extension_of).is_none_or(is_named_as_table) {
        return error;
    }
    error.with_advice(
        "if this is prose and no table, --format lines makes a row of each line, and --format files of each file",
    )
}

/// An output that is another tool's file, or named like one, is a slip. Not even `--force` lets it pass.
fn refuse_foreign_output(store: &dyn Store, output: &Path) -> Result<()> {
    if let Some(format) = Format::of_extension(&extension_of(output)) {
        return Err(err!(InvalidArgument, "an import writes a .resv dataset, not {format}; export it afterwards"));
    }
    let mut start = [0; DATASET_SIGNATURE.len()];
    let read = store.open(output, &Expected::default()).and_then(|file| file.read_small(0, &mut start));
    let is_foreign = read.is_ok() && start != DATASET_SIGNATURE;
    ensure!(!is_foreign, InvalidArgument, "exists and is not a dataset; remove it, or choose another output");
    Ok(())
}

/// Fails if writing `output` would replace one of the files being read.
pub(super) fn refuse_to_replace(output: &Path, inputs: &[PathBuf]) -> Result<()> {
    let real = |path: &Path| if is_url(path) { Some(path.to_owned()) } else { path.canonicalize().ok() };
    let Some(existing) = real(output) else { return Ok(()) };
    if inputs.iter().any(|input| real(input).is_some_and(|input| input == existing)) {
        return Err(err!(InvalidArgument, "the output would replace its own source").in_file(output));
    }
    Ok(())
}

fn importer_of<'a>(found: &'a Discovered, options: &'a ImportOptions) -> Result<Box<dyn Importer + 'a>> {
    let format = found.format;
    let sources = &found.sources[..];
    Ok(match format {
        #[cfg(feature = "npy")]
        Format::Npz if arrays::sparse::is_wanted(&sources[0], options)? => {
            Box::new(arrays::sparse::SparseImporter { sources, options })
        }
        Format::Npy | Format::Npz | Format::Safetensors | Format::Idx | Format::LlmC | Format::Tokens => {
            Box::new(arrays::ArrayImporter { format, sources, options })
        }
        Format::Megatron => Box::new(arrays::megatron::MegatronImporter { sources, options }),
        #[cfg(feature = "parquet")]
        Format::Parquet => {
            Box::new(super::columnar::ColumnarImporter::new(super::columnar::parquet::open, sources, options))
        }
        #[cfg(feature = "arrow-ipc")]
        Format::Arrow => Box::new(super::columnar::ColumnarImporter::new(super::columnar::ipc::open, sources, options)),
        #[cfg(feature = "csv")]
        Format::Csv => Box::new(super::text::csv::CsvImporter::new(sources, options)),
        #[cfg(feature = "jsonl")]
        Format::JsonLines => Box::new(super::text::jsonl::JsonImporter::new(sources, options)),
        #[cfg(feature = "libsvm")]
        Format::Libsvm => Box::new(super::text::libsvm::LibsvmImporter::new(sources, options)),
        #[cfg(feature = "lines")]
        Format::Lines => Box::new(super::text::lines::LinesImporter { sources, options }),
        #[cfg(feature = "lines")]
        Format::Files => Box::new(FilesImporter { found, options }),
        Format::Media => Box::new(FilesImporter { found, options }),
        #[cfg(feature = "webdataset")]
        Format::WebDataset => Box::new(super::samples::webdataset::WebDatasetImporter::new(sources, options)),
        _ => return Err(format.not_built().in_file(&sources[0].path)),
    })
}
