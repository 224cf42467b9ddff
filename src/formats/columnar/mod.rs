//! The formats that are read as Arrow record batches.

#[cfg(feature = "arrow-ipc")]
pub(super) mod ipc;
#[cfg(feature = "arrow-ipc")]
mod ipc_slices;
#[cfg(feature = "parquet")]
pub(super) mod parquet;
mod shared_file;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::{RecordBatch, new_empty_array};
use arrow_schema::{DataType, Field, SchemaRef};

use super::ImportOptions;
use super::import::Importer;
use super::pipeline::{Emit, flatten, run_in_order};
use super::plan::{Need, Plan};
use super::sink::Sink;
use super::source::Source;
use crate::error::{InFile, ensure, err};
use crate::interop::arrow_60::FromArrow;
use crate::{Batch, Error, ErrorKind, Progress, Result};

/// A column's metadata if it came with 64-bit offsets, which an export then gives it again.
pub(super) const LARGE_OFFSETS: (&str, &str) = ("arrow.offsets", "64");

/// The size that batches are read or cut to.
const BATCH_BYTES: usize = 4 << 20;

/// With [`BATCH_BYTES`], these bound the rows that wait for the writer.
const THREADS: usize = 4;
const BATCHES_AHEAD: usize = 8;

/// Fewer threads read if their [buffers](Table::part_bytes) would take more than this.
const READER_BYTES: u64 = 192 << 20;

/// An open file.
pub(super) trait Table: Send + Sync {
    fn schema(&self) -> SchemaRef;

    /// The number of runs of rows that can be read independently.
    fn parts(&self) -> usize;

    /// What reading the file changes.
    fn notice(&self) -> Option<&'static str> {
        None
    }

    /// About what reading one part holds in memory, apart from its batches.
    fn part_bytes(&self) -> u64 {
        0
    }

    /// Reads some of the schema's fields.
    fn read(&self, part: usize, fields: &[usize], progress: &Progress, emit: Emit<'_, RecordBatch>) -> Result<()>;
}

/// The columns that each field becomes.
type NamesByField = Vec<Vec<String>>;

type Open = fn(&Source) -> Result<Box<dyn Table>>;

pub(super) struct ColumnarImporter<'a> {
    open: Open,
    sources: &'a [Source],
    options: &'a ImportOptions,
    /// The columns whose fixed-size lists are stored ragged, and those found to need it.
    ragged: BTreeSet<String>,
    found_ragged: Mutex<BTreeSet<String>>,
}

/// One part of a file.
struct Job<'a> {
    source: &'a Source,
    table: Arc<dyn Table>,
    fields: Arc<[usize]>,
    part: usize,
}

/// The decoders trust their input more than they should, and damage can make them panic.
pub(super) fn contained<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(err!(Malformed, "the file is damaged: {}", message.unwrap_or("it cannot be decoded")))
    })
}

/// The columns that a field becomes.
fn column_names(field: &Field) -> Result<Vec<String>> {
    let names = std::cell::RefCell::new(Vec::new());
    let note = |name: &str| {
        names.borrow_mut().push(name.to_owned());
        false
    };
    FromArrow::default().field(field, &new_empty_array(field.data_type()), &note)?;
    Ok(names.into_inner())
}

impl<'a> ColumnarImporter<'a> {
    pub(super) fn new(open: Open, sources: &'a [Source], options: &'a ImportOptions) -> Self {
        Self { open, sources, options, ragged: BTreeSet::new(), found_ragged: Mutex::default() }
    }

    fn open(&self, source: &Source) -> Result<(Arc<dyn Table>, NamesByField)> {
        let open = || {
            let table = (self.open)(source)?;
            let names = table.schema().fields().iter().map(|field| column_names(field)).collect::<Result<_>>()?;
            Ok((table.into(), names))
        };
        contained(open).in_file(&source.path)
    }

    fn jobs(&self, source: &'a Source, plan: &Plan) -> Result<impl Iterator<Item = Result<Job<'a>>> + Send> {
        let (table, names) = self.open(source)?;
        plan.check_names(&names.concat()).in_file(&source.path)?;
        let is_needed = |field: &usize| names[*field].iter().any(|name| plan.need(name).is_some());
        let fields: Arc<[usize]> = (0..names.len()).filter(is_needed).collect();
        Ok((0..table.parts())
            .map(move |part| Ok(Job { source, table: Arc::clone(&table), fields: Arc::clone(&fields), part })))
    }

    fn convert(&self, batch: &RecordBatch, plan: &Plan) -> Result<(Batch, FromArrow)> {
        let mut conversion = FromArrow { ragged: self.ragged.clone(), ..FromArrow::default() };
        let converted =
            conversion.batch(batch, &|name| plan.need(name).is_some()).map_err(|error| match error.kind() {
                ErrorKind::Unsupported => error.with_advice("name the other columns with --columns to leave it out"),
                _ => error,
            })?;
        let is_known = conversion.ragged == self.ragged;
        self.found_ragged.lock().unwrap_or_else(PoisonError::into_inner).extend(conversion.ragged.iter().cloned());
        ensure!(is_known, Changed, "the file changed during the import");
        Ok((converted, conversion))
    }
}

impl Importer for ColumnarImporter<'_> {
    fn write(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        let first = &self.sources[0];
        let (table, names) = self.open(first)?;
        let (schema, threads) =
            (table.schema(), THREADS.min((READER_BYTES / table.part_bytes().max(1)).max(1) as usize));
        table.notice().into_iter().for_each(|notice| sink.notices().add(notice));
        drop(table);
        let plan = sink.plan(&names.concat()).in_file(&first.path)?;
        for (field, names) in schema.fields().iter().zip(names) {
            // An extension type, for one, holds only while the field is stored as it came.
            let name = field.name();
            if names == [name.as_str()] && plan.need(name) == Some(Need::Any) && !self.ragged.contains(name) {
                field.metadata().iter().for_each(|(key, value)| sink.describe_column(name, key, value));
            }
            if matches!(field.data_type(), DataType::LargeUtf8 | DataType::LargeBinary | DataType::LargeList(_)) {
                names.iter().for_each(|name| sink.describe_column(name, LARGE_OFFSETS.0, LARGE_OFFSETS.1));
            }
        }
        // It describes the columns, as pandas' does, so it holds only while they are unchanged.
        let ImportOptions { columns, stacks, casts, renames, .. } = self.options;
        if columns.is_none() && stacks.is_empty() && casts.is_empty() && renames.is_empty() {
            sink.keep_metadata(schema.metadata().iter().map(|(key, value)| (key.clone(), value.clone())))?;
        }
        let (no_rows, changes) =
            contained(|| self.convert(&RecordBatch::new_empty(schema), &plan)).in_file(&first.path)?;
        let notice = |name: &String, cause: &str| err!(Unsupported, "{cause}").in_column(name);
        changes
            .decimals
            .iter()
            .for_each(|name| sink.notices().add(notice(name, "decimals are stored as the nearest f64")));
        for name in &self.ragged {
            sink.notices()
                .add(notice(name, "its fixed-size lists have missing items, so they are stored as ragged lists"));
        }

        let read = |job: Job<'_>, emit: Emit<'_, _>| {
            let mut convert = |batch: RecordBatch| emit((Arc::clone(&job.source.path), self.convert(&batch, &plan)?.0));
            contained(|| job.table.read(job.part, &job.fields, &self.options.progress, &mut convert))
                .in_file(&job.source.path)
        };
        let jobs = self.sources.iter().flat_map(|source| flatten(self.jobs(source, &plan)));
        run_in_order(threads, BATCHES_AHEAD, jobs, read, |(path, batch)| sink.write_from(&path, &batch))?;
        if sink.writer.schema().is_none() { sink.write_from(&first.path, &no_rows) } else { Ok(()) }
    }

    fn can_retry(&mut self, _: &Error) -> bool {
        let before = self.ragged.len();
        self.ragged.append(self.found_ragged.get_mut().unwrap_or_else(PoisonError::into_inner));
        self.ragged.len() > before
    }
}
