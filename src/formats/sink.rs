//! Where every importer's rows go: through the plan, into the writer.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::ImportOptions;
use super::agreement::Agreement;
use super::notices::Notices;
use super::partitions::{PartitionColumns, Partitions};
use super::plan::{Output, Plan};
use super::reshape::{cast, stack};
use crate::dataset::{Field, Metadata, Schema};
use crate::error::{InFile, err};
use crate::{Batch, Column, Error, ErrorKind, LogicalType, Result, Writer};

pub(super) struct Sink<'a> {
    pub(super) writer: &'a mut Writer,
    options: &'a ImportOptions,
    notices: &'a mut Notices,
    output: &'a Path,
    partitions: PartitionColumns<'a>,
    agreement: &'a mut Agreement,
    plan: Option<Arc<Plan>>,
    column_metadata: HashMap<String, Metadata>,
}

impl<'a> Sink<'a> {
    pub(super) fn new(
        writer: &'a mut Writer,
        output: &'a Path,
        options: &'a ImportOptions,
        partitions: &'a Partitions,
        notices: &'a mut Notices,
        agreement: &'a mut Agreement,
    ) -> Self {
        let partitions = PartitionColumns::new(partitions);
        Self { writer, output, options, notices, partitions, agreement, plan: None, column_metadata: HashMap::new() }
    }

    pub(super) fn notices(&mut self) -> &mut Notices {
        self.notices
    }

    /// Beside the output, where there is room for the data.
    pub(super) fn scratch_directory(&self) -> &Path {
        self.output.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// Keeps a source's own metadata, but for the keys that are resview's.
    pub(super) fn keep_metadata(&mut self, metadata: impl IntoIterator<Item = (String, String)>) -> Result<()> {
        metadata
            .into_iter()
            .filter(|(key, _)| !is_own_key(key))
            .try_for_each(|(key, value)| self.writer.set_metadata(key, value))
    }

    /// Records the structs of the source, and of the columns that are renamed.
    #[cfg(any(feature = "arrow-ipc", feature = "parquet", feature = "jsonl"))]
    pub(super) fn note_structs(&mut self, structs: Metadata) -> Result<()> {
        let renamed = |(old, new): &(String, String)| crate::batch::dotted::renamed_structs(&structs, old, new);
        let mut all = structs.clone().into_iter().chain(self.options.renames.iter().flat_map(renamed));
        all.try_for_each(|(key, lists)| self.writer.set_metadata(key, lists))
    }

    /// Resolves the options against the source's columns. It comes before the first rows.
    pub(super) fn plan(&mut self, names: &[String]) -> Result<Arc<Plan>> {
        Ok(Arc::clone(self.plan.insert(Arc::new(self.partitions.plan(names, self.options)?))))
    }

    /// Gives a column one entry of metadata. It comes before the first rows.
    pub(super) fn describe_column(&mut self, name: &str, key: &str, value: &str) {
        if !is_own_key(key) {
            let name = self.stored_name(name);
            self.column_metadata.entry(name).or_default().insert(key.to_owned(), value.to_owned());
        }
    }

    /// Appends rows of a source that have the plan's inputs.
    pub(super) fn write_from(&mut self, source: &Path, batch: &Batch) -> Result<()> {
        let whole = self.partitions.add_to(batch, source).in_file(source)?;
        self.write(source, whole.as_ref().unwrap_or(batch)).in_file(source)
    }

    fn write(&mut self, source: &Path, batch: &Batch) -> Result<()> {
        // Rows that were read before a cancellation are still on their way, and wide ones take long.
        self.options.progress.advance(0)?;
        let plan = self.plan.as_deref().expect("an importer plans before it writes");
        let batch = &self.agreement.times.convert(batch, &plan.times, source)?;
        let batch = &self.agreement.reconciled(batch).map_err(blaming_source)?;
        let (columns, first_row): (HashMap<&str, &Column>, _) = (batch.columns().collect(), self.writer.rows());
        let column =
            |name: &str| columns.get(name).copied().ok_or_else(|| err!(SchemaMismatch, "the rows lack this column"));
        let make = |Output { name, members, dtype }: &Output| match (&members[..], dtype) {
            ([], None) => column(name).cloned(),
            ([], Some(dtype)) => cast(column(name)?, *dtype, first_row),
            _ => {
                let members: Result<Vec<_>> =
                    members.iter().map(|member| Ok((member.as_str(), column(member)?))).collect();
                stack(name, &members?, *dtype, first_row)
            }
        };
        let mut finished = |output: &Output| match plan.categories.get(&output.name) {
            Some(names) => self.agreement.categorised(&output.name, &make(output)?, names.as_ref()),
            None => make(output),
        };
        let made = plan.outputs.iter().map(|output| match finished(output) {
            Ok(column) => Ok((Arc::from(plan.stored_name(&output.name)), column)),
            Err(error) => Err(error.in_column(&output.name)),
        });
        let batch = Batch::from_parts(batch.rows(), made.collect::<Result<_>>()?);
        if !self.agreement.is_writing() {
            return Ok(());
        }
        if self.writer.schema().is_none() {
            self.writer.set_schema(self.schema_of(&batch)?)?;
        }
        self.writer.write(&batch).map_err(blaming_source)
    }

    /// Whether a column has another type than in the first source.
    #[cfg(any(feature = "arrow-ipc", feature = "parquet"))]
    pub(super) fn has_retyped(&self) -> bool {
        self.agreement.has_retyped()
    }

    /// Does nothing if the column was left out.
    pub(super) fn set_logical_type(&mut self, column: &str, logical_type: LogicalType) -> Result<()> {
        let column = &self.stored_name(column);
        let is_kept =
            self.writer.schema().is_some_and(|schema| schema.field(column).is_ok_and(|field| field.depth() > 0));
        if is_kept { self.writer.set_logical_type(column, logical_type) } else { Ok(()) }
    }

    pub(super) fn stored_name(&self, name: &str) -> String {
        self.plan.as_ref().map_or(name, |plan| plan.stored_name(name)).to_owned()
    }

    fn schema_of(&self, batch: &Batch) -> Result<Schema> {
        Schema::new(batch.columns().map(|(name, column)| {
            let entries = self.column_metadata.get(name).into_iter().flatten();
            entries.fold(Field::of(name, column), |field, (key, value)| field.with_metadata(key, value))
        }))
    }
}

/// Makes an error about the rows' types name their source, and not the output.
fn blaming_source(error: Error) -> Error {
    match error.kind() {
        ErrorKind::SchemaMismatch | ErrorKind::ValueOutOfRange | ErrorKind::Ambiguous => {
            error.without_file().with_advice("all rows need one type and shape; see --cast and --columns")
        }
        _ => error,
    }
}

/// Whether a key of metadata means something only in the dataset that holds it.
fn is_own_key(key: &str) -> bool {
    key.starts_with("resview.")
}
