//! The formats that are read as Arrow record batches.

mod described;
pub(super) mod forms;
#[cfg(feature = "arrow-ipc")]
pub(super) mod ipc;
#[cfg(feature = "arrow-ipc")]
mod ipc_slices;
mod nulls;
#[cfg(feature = "parquet")]
pub(super) mod parquet;
pub(super) mod shared_file;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Fields, SchemaRef};

use self::described::Described;
use self::forms::LARGE_OFFSETS;
use self::nulls::KnownTypes;
use super::ImportOptions;
use super::import::Importer;
use super::pipeline::{Emit, flatten, run_in_order};
use super::plan::{Need, Plan};
use super::sink::Sink;
use super::source::Source;
use crate::batch::schema::MAX_COLUMNS;
use crate::error::{InFile, ensure, err};
use crate::interop::arrow_60::extensions::lasting_metadata;
use crate::interop::arrow_60::form::Form;
use crate::interop::arrow_60::notes::TableNotes;
use crate::interop::arrow_60::{FromArrow, struct_metadata};
use crate::{Batch, Error, ErrorKind, Progress, Result};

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

    /// The rows in each part. Finding them may take a walk through the file.
    fn part_rows(&self) -> Result<Vec<u64>>;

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

type Open = fn(&Source) -> Result<Box<dyn Table>>;

pub(super) struct ColumnarImporter<'a> {
    open: Open,
    sources: &'a [Source],
    options: &'a ImportOptions,
    typed: KnownTypes,
    /// The columns whose fixed-size lists are stored ragged, and those found to need it.
    ragged: BTreeSet<String>,
    found_ragged: Mutex<BTreeSet<String>>,
}

/// One part of a file.
struct Job<'a> {
    source: &'a Source,
    file: Arc<Described>,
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

impl<'a> ColumnarImporter<'a> {
    pub(super) fn new(open: Open, sources: &'a [Source], options: &'a ImportOptions) -> Self {
        Self {
            open,
            sources,
            options,
            typed: KnownTypes::default(),
            ragged: BTreeSet::new(),
            found_ragged: Mutex::default(),
        }
    }

    fn open_table(&self, source: &Source) -> Result<Box<dyn Table>> {
        let table = (self.open)(source)?;
        let fits = table.schema().fields().len() <= MAX_COLUMNS || self.options.columns.is_some();
        ensure!(fits, Limit, "a dataset has at most {MAX_COLUMNS} columns");
        Ok(table)
    }

    fn open(&self, source: &Source) -> Result<Described> {
        let is_asked_for = |name: &str| self.options.columns.iter().flatten().any(|column| column == name);
        contained(|| Described::new(self.open_table(source)?, &self.typed, is_asked_for)).in_file(&source.path)
    }

    /// Looks into later files only while the first has left a type open.
    fn find_types(&self) -> Result<KnownTypes> {
        let schema_of = |source: &Source| contained(|| Ok(self.open_table(source)?.schema())).in_file(&source.path);
        let mut types = KnownTypes::new(schema_of(&self.sources[0])?.as_ref());
        for source in &self.sources[1..] {
            if types.is_complete() {
                break;
            }
            types.learn(schema_of(source)?.as_ref());
        }
        Ok(types)
    }

    fn jobs(
        &self,
        source: &'a Source,
        plan: &Plan,
        first: &TableNotes,
    ) -> Result<impl Iterator<Item = Result<Job<'a>>> + Send + use<'a>> {
        let file = Arc::new(self.open(source)?);
        plan.check_names(&file.column_names()).in_file(&source.path)?;
        check_bare_labels(first, &file.notes, plan).in_file(&source.path)?;
        let is_needed = |field: &usize| file.names[*field].iter().any(|name| plan.need(name).is_some());
        let fields: Arc<[usize]> = (0..file.names.len()).filter(is_needed).collect();
        Ok((0..file.table.parts())
            .map(move |part| Ok(Job { source, file: Arc::clone(&file), fields: Arc::clone(&fields), part })))
    }

    /// Converts a part's batches, which must come in order.
    fn converter(&self, file: &Described, part: usize, plan: &Plan) -> impl FnMut(RecordBatch) -> Result<Batch> {
        let mut conversion = FromArrow::new(Arc::clone(&file.notes));
        conversion.ragged.clone_from(&self.ragged);
        let index = file.range_index.as_ref().filter(|(index, _)| plan.need(&index.name).is_some());
        let mut next_row = index.and_then(|(_, starts)| starts.get(part).copied()).unwrap_or(0);
        move |batch| {
            let rows = next_row..next_row + batch.num_rows() as u64;
            next_row = rows.end;
            let converted = conversion.batch(&self.typed.fill(batch)?, &|name| plan.need(name).map(form_of));
            let converted = converted.map_err(|error| match error.kind() {
                ErrorKind::Unsupported => error.with_advice("name the other columns with --columns to leave it out"),
                ErrorKind::ValueOutOfRange | ErrorKind::Limit => error.with_advice("see --cast and --text"),
                _ => error,
            })?;
            if conversion.ragged != self.ragged {
                self.found_ragged.lock().unwrap_or_else(PoisonError::into_inner).extend(conversion.ragged.clone());
                return Err(err!(Changed, "the file changed during the import"));
            }
            match index {
                Some((index, _)) => index.beside(converted, rows),
                None => Ok(converted),
            }
        }
    }

    /// Keeps the metadata that still describes the columns.
    fn describe(&self, file: &Described, plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
        let schema = file.table.schema();
        let fields: Fields = schema.fields().iter().map(|field| self.typed.filled(field)).collect();
        for (field, names) in fields.iter().zip(&file.names) {
            // An extension type, for one, holds only while the field is stored as it came.
            let name = field.name();
            let is_plain = plan.need(name) == Some(Need::Any)
                && !plan.categories.contains_key(name)
                && !self.ragged.contains(name);
            if *names == [name.as_str()] && is_plain {
                lasting_metadata(field).iter().for_each(|(key, value)| sink.describe_column(name, key, value));
            }
            if matches!(field.data_type(), DataType::LargeUtf8 | DataType::LargeBinary | DataType::LargeList(_)) {
                names.iter().for_each(|name| sink.describe_column(name, LARGE_OFFSETS.0, LARGE_OFFSETS.1));
            }
        }
        sink.note_structs(struct_metadata(&arrow_schema::Schema::new(fields.clone())))?;
        // It describes the columns, as pandas' does, so it holds only while they are unchanged.
        if self.options.changes_columns() || sink.has_retyped() || fields != *schema.fields() {
            return Ok(());
        }
        let holds = |key: &str| key != "pandas" || file.notes.keeps_pandas_metadata(&schema);
        let entries = schema.metadata().iter().filter(|(key, _)| holds(key));
        sink.keep_metadata(entries.map(|(key, value)| (key.clone(), value.clone())))
    }
}

fn form_of(need: Need) -> Form {
    match need {
        Need::Any => Form::Natural,
        Need::Text => Form::Text,
        Need::Cast(dtype) => Form::Cast(dtype),
        Need::Number => Form::Values,
    }
}

/// Class labels that are cast or stacked lose their names, so their numbers must mean the same in all files.
fn check_bare_labels(first: &TableNotes, notes: &TableNotes, plan: &Plan) -> Result<()> {
    for (name, labels) in &notes.class_labels {
        let is_bare = plan.need(name).is_some_and(|need| !matches!(need, Need::Any | Need::Text));
        let disagrees = first.class_labels.get(name).is_some_and(|first| !first.extends(labels));
        if is_bare && disagrees {
            let cause = "this file numbers its labels unlike the first file; without --cast and --stack they are matched by name";
            return Err(err!(SchemaMismatch, "{cause}").in_column(name));
        }
    }
    Ok(())
}

impl Importer for ColumnarImporter<'_> {
    fn write(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        self.typed = self.find_types()?;
        let first = &self.sources[0];
        let file = self.open(first)?;
        let threads = THREADS.min((READER_BYTES / file.table.part_bytes().max(1)).max(1) as usize);
        file.table.notice().into_iter().for_each(|notice| sink.notices().add(notice));
        let plan = sink.plan(&file.column_names()).in_file(&first.path)?;
        self.describe(&file, &plan, sink)?;
        let no_rows = contained(|| self.converter(&file, 0, &plan)(RecordBatch::new_empty(file.table.schema())));
        let no_rows = no_rows.in_file(&first.path)?;
        let notes = Arc::clone(&file.notes);
        drop(file);
        let notice = |name: &String, cause: &str| err!(Unsupported, "{cause}").in_column(name);
        for name in &self.ragged {
            sink.notices()
                .add(notice(name, "its fixed-size lists have missing items, so they are stored as ragged lists"));
        }

        let read = |job: Job<'_>, emit: Emit<'_, _>| {
            let mut converter = self.converter(&job.file, job.part, &plan);
            let mut convert = |batch: RecordBatch| emit((Arc::clone(&job.source.path), converter(batch)?));
            contained(|| job.file.table.read(job.part, &job.fields, &self.options.progress, &mut convert))
                .in_file(&job.source.path)
        };
        let jobs = self.sources.iter().flat_map(|source| flatten(self.jobs(source, &plan, &notes)));
        run_in_order(threads, BATCHES_AHEAD, jobs, read, |(path, batch)| sink.write_from(&path, &batch))?;
        if sink.writer.schema().is_none() { sink.write_from(&first.path, &no_rows) } else { Ok(()) }
    }

    fn can_retry(&mut self, _: &Error) -> bool {
        let before = self.ragged.len();
        self.ragged.append(self.found_ragged.get_mut().unwrap_or_else(PoisonError::into_inner));
        self.ragged.len() > before
    }
}
