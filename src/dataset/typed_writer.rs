//! Writing one file from batches whose types agree in meaning, if not in form.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

use super::directory::{arranged_like, has_same_type};
use super::{Dataset, Field, IoMode, OpenOptions, Scan, ScanOptions, Schema, StorageOptions, WriteOptions};
use crate::batch::dotted::{holder, spread};
use crate::batch::reconcile::{Contents, Reconciler, Refine, adopted, keeps_names, retyped, with_members};
use crate::error::{InFile, ensure};
use crate::file::{FileSummary, FileWriter};
use crate::store::NewFile;
use crate::{Batch, ErrorKind, Result};

/// What a copy reads ahead of its writer.
const COPY_BUDGET: usize = 32 << 20;

/// The most that an upload keeps on a local disk, in case it must be written again.
const MOST_COPIED_BYTES: u64 = 1 << 30;

/// A [`FileWriter`] that converts each batch to the file's types, which it takes from the dataset or the first batch.
///
/// If a later batch needs other types, as when a column gets its first value, the file is written again.
#[derive(Debug)]
pub(super) struct TypedWriter {
    file: FileWriter,
    /// There once the file has a schema.
    reconciler: Option<Reconciler>,
    /// The columns of the dataset that is appended to.
    pub(super) existing: Option<Schema>,
    is_declared: bool,
    is_incomplete: bool,
    target: PathBuf,
    options: WriteOptions,
}

impl TypedWriter {
    pub(super) fn new(file: NewFile, options: &WriteOptions) -> Result<Self> {
        Ok(Self {
            target: file.destination().to_owned(),
            file: FileWriter::new(file, options)?,
            reconciler: None,
            existing: None,
            is_declared: false,
            is_incomplete: false,
            options: options.clone(),
        })
    }

    pub(super) fn set_schema(&mut self, schema: Schema) -> Result<()> {
        self.start(schema, &Batch::from_parts(0, Vec::new()))?;
        self.is_declared = true;
        self.file.draft().limit_local_copy(0);
        Ok(())
    }

    pub(super) fn write(&mut self, batch: &Batch) -> Result<()> {
        self.check_complete()?;
        let known = self.file.schema().or(self.existing.as_ref());
        let spread = known.map(|schema| with_members(batch, schema)).transpose().in_file(self.path())?.flatten();
        let batch = spread.as_ref().unwrap_or(batch);
        if self.reconciler.is_none() {
            let may_widen = batch.columns().any(|(_, column)| Reconciler::may_yield(column));
            self.file.draft().limit_local_copy(if may_widen { MOST_COPIED_BYTES } else { 0 });
            self.start(Schema::of(batch).in_file(self.path())?, batch)?;
        } else if let Some(wider) = self.widened(batch).in_file(self.path())? {
            self.write_again(wider)?;
        }
        let path = self.path().to_owned();
        let reconciler = self.reconciler.as_mut().expect("the file has been started");
        reconciler.fit(batch, |fitted| self.file.write(fitted)).in_file(path)?;
        if !reconciler.may_widen() {
            self.file.draft().limit_local_copy(0);
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<(NewFile, FileSummary)> {
        self.check_complete()?;
        for (name, logical_type) in self.reconciler.iter().flat_map(Reconciler::grown) {
            self.file.set_logical_type(name, logical_type)?;
        }
        self.file.finish()
    }

    /// Writes all that `source` holds.
    pub(super) fn copy(&mut self, source: &Dataset) -> Result<()> {
        for (key, value) in source.metadata()? {
            self.file.set_metadata(key, value)?;
        }
        for page in pages(source) {
            self.write(&page?)?;
        }
        for info in source.arrays()? {
            let shaped_type = (info.dtype(), info.struct_name(), info.shape());
            self.file.write_array(info.name(), shaped_type, |sink| source.copy_array(info.name(), sink))?;
        }
        Ok(())
    }

    fn check_complete(&self) -> Result<()> {
        let check = || {
            ensure!(!self.is_incomplete, InvalidArgument, "an earlier write failed, so the file is incomplete");
            Ok(())
        };
        check().in_file(self.path())
    }

    /// Sets the file's columns. Those that can be converted to the dataset's types get these.
    fn start(&mut self, mut schema: Schema, first: &Batch) -> Result<()> {
        if let Some(existing) = &self.existing {
            let mut columns = first.columns().map(|(_, column)| column.clone());
            let adopt = |own: &Field| {
                let column = columns.next().map_or_else(|| own.empty_column(), Ok)?;
                let Some(position) = existing.find(own.name()) else { return Ok(own.clone()) };
                let theirs = &existing.fields()[position];
                let sets_type = Contents::of(&column) == Contents::Values && self.yields(theirs, own)?;
                if sets_type { Ok(own.clone()) } else { adopted(own, &column, theirs) }
            };
            let fields = schema.fields().iter().map(adopt).collect::<Result<Vec<_>>>().in_file(self.path())?;
            schema = self.arranged(&Schema::new(fields)?).in_file(self.path())?;
        }
        self.file.set_schema(schema.clone())?;
        self.reconciler = Some(Reconciler::new(schema));
        Ok(())
    }

    /// The columns in the dataset's order. They must have its types, except where it has no values yet.
    fn arranged(&self, schema: &Schema) -> Result<Schema> {
        let Some(existing) = &self.existing else { return Ok(schema.clone()) };
        // Only a column that may be missing can turn out to be a struct. The commit sees whether it always is.
        let may_spread = |spread: &Schema| {
            spread.fields().iter().all(|field| existing.find(field.name()).is_some() || may_be_blank(field))
        };
        let mut expected = spread(existing, schema)?.filter(may_spread).unwrap_or_else(|| existing.clone());
        for field in schema.fields() {
            let Some(position) = expected.find(field.name()) else { continue };
            if self.yields(&expected.fields()[position], field)? {
                expected.update(position, |old| retyped(&old, field))?;
            }
        }
        arranged_like(&expected, schema)
    }

    /// Whether a column of the dataset has no values, and so takes the other type that `own` has.
    fn yields(&self, theirs: &Field, own: &Field) -> Result<bool> {
        if !may_be_blank(theirs) || has_same_type(theirs, own) || keeps_names(theirs, own) {
            return Ok(false);
        }
        // A part lies in a folder of the dataset's directory.
        let dataset = Dataset::open_with(
            self.target.ancestors().nth(2).unwrap_or(&self.target),
            &OpenOptions::new().storage(&self.options.storage),
        )?;
        Ok(contents_of(&dataset, own.name())?.blank_within(own).is_some())
    }

    /// Types that the batch needs, if it fits them and the file may take them.
    fn widened(&self, batch: &Batch) -> Result<Option<Reconciler>> {
        let Some(reconciler) = self.reconciler.as_ref().filter(|_| !self.is_declared) else { return Ok(None) };
        let Some(wider) = reconciler.widened(batch, Refine::IfValuesNeedIt)? else { return Ok(None) };
        let schema = wider.schema()?;
        wider.clone().fit(batch, |fitted| schema.columns_of(fitted).map(drop))?;
        Ok(self.arranged(&schema).is_ok().then_some(wider))
    }

    fn write_again(&mut self, wider: Reconciler) -> Result<()> {
        let mut next = Self::new(self.file.draft().successor()?, &self.options)?;
        next.start(wider.schema()?, &Batch::from_parts(0, Vec::new()))?;
        next.is_declared = true;
        next.reconciler = Some(wider);
        next.existing = self.existing.take();
        next.is_incomplete = true;
        let (mut earlier, _) = std::mem::replace(self, next).finish()?;
        let earlier_rows = open_for_copying(earlier.local_copy()?, &self.options.storage)?;
        self.is_incomplete = false;
        let copied = self.copy(&earlier_rows);
        self.is_incomplete = copied.is_err();
        self.is_declared = false;
        copied
    }
}

impl Deref for TypedWriter {
    type Target = FileWriter;

    fn deref(&self) -> &FileWriter {
        &self.file
    }
}

impl DerefMut for TypedWriter {
    fn deref_mut(&mut self) -> &mut FileWriter {
        &mut self.file
    }
}

fn may_be_blank(field: &Field) -> bool {
    field.nullable_levels != 0 || field.depth > 0
}

/// A scan that reads little ahead, and raises its budget for a page that needs more.
fn pages(dataset: &Dataset) -> impl Iterator<Item = Result<Batch>> {
    let mut budget = COPY_BUDGET;
    let mut row = 0;
    let mut scan: Option<Scan> = None;
    std::iter::from_fn(move || {
        loop {
            let page = match &mut scan {
                Some(scan) => scan.next()?,
                None => match dataset.scan(&ScanOptions::new().rows(row..).memory_budget(budget)) {
                    Ok(started) => scan.insert(started).next()?,
                    Err(error) => Err(error),
                },
            };
            match (page, budget.checked_mul(2)) {
                (Err(error), Some(doubled)) if error.kind() == ErrorKind::Limit => {
                    budget = doubled;
                    scan = None;
                }
                (page, _) => return Some(page.inspect(|page| row += page.rows() as u64)),
            }
        }
    })
}

/// Mapped, so that a named array need not fit in memory.
pub(super) fn open_for_copying(path: &Path, storage: &StorageOptions) -> Result<Dataset> {
    Dataset::open_with(path, &OpenOptions::new().io(IoMode::Mmap).storage(storage))
}

/// Reads a column, or the one that stands for it, as far as its first value.
pub(super) fn contents_of(dataset: &Dataset, column: &str) -> Result<Contents> {
    let Some(field) = holder(dataset.schema(), column) else { return Ok(Contents::NoRows) };
    let column = field.name();
    let mut contents = Contents::NoRows;
    for page in pages(&dataset.select([column])?) {
        contents = contents.max(Contents::of(page?.column(column)?));
        if contents == Contents::Values {
            break;
        }
    }
    // Without rows, only a mask tells that the type was a guess.
    let masked = (0..=field.depth()).rfind(|&level| field.is_nullable(level));
    Ok(masked.filter(|_| contents == Contents::NoRows).map_or(contents, Contents::Blank))
}
