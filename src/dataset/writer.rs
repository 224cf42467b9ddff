//! Writing a dataset.

use std::path::Path;

use super::file::FileWriter;
use super::{ArraySink, ContentId, Schema, WriteOptions};
use crate::storage::StagedFile;
use crate::{Array, Batch, DType, LogicalType, Result};

/// Streams rows and named arrays into a dataset, holding about one page in memory.
///
/// Nothing appears at the path until [`finish`](Self::finish); a reader sees the old dataset or the new one, and a
/// dropped writer leaves nothing behind. The same input gives the same bytes, however its rows were batched.
///
/// A call that is refused for its arguments changes nothing. After a failed write to the file, every call fails.
#[derive(Debug)]
pub struct Writer {
    file: FileWriter,
}

impl Writer {
    /// Starts a single-file dataset with the default options.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        Self::create_with(path, &WriteOptions::new())
    }

    /// Starts a single-file dataset.
    pub fn create_with(path: impl AsRef<Path>, options: &WriteOptions) -> Result<Self> {
        Ok(Self { file: FileWriter::new(StagedFile::create(path.as_ref())?, options)? })
    }

    /// The rows written so far.
    pub fn rows(&self) -> u64 {
        self.file.rows()
    }

    /// The schema, once it has been set or taken from the first batch.
    pub fn schema(&self) -> Option<&Schema> {
        self.file.schema()
    }

    /// Declares the columns before the first row: for their metadata, or for a dataset that may stay empty.
    pub fn set_schema(&mut self, schema: Schema) -> Result<()> {
        self.file.set_schema(schema)
    }

    /// Changes what a column's values mean, for a fact that is known only at the end, such as a sparse width.
    pub fn set_logical_type(&mut self, column: &str, logical_type: LogicalType) -> Result<()> {
        self.file.set_logical_type(column, logical_type)
    }

    /// Adds or replaces one entry of the dataset's metadata.
    pub fn set_metadata(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.file.set_metadata(key.into(), value.into());
    }

    /// Appends rows. They must have the schema's columns, in any order; a level that has a mask becomes nullable.
    pub fn write(&mut self, batch: &Batch) -> Result<()> {
        self.file.write(batch)
    }

    /// Stores a named array.
    pub fn write_array(&mut self, name: &str, array: &Array) -> Result<()> {
        self.write_array_like(name, array, |sink| sink.write(array.bytes()))
    }

    /// Stores a named array whose bytes `fill` supplies piece by piece, so that it need not fit in memory.
    pub fn write_array_with(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        fill: impl FnOnce(&mut ArraySink<'_>) -> Result<()>,
    ) -> Result<()> {
        self.file.write_array(name, (dtype, None, shape), fill)
    }

    /// Makes the dataset durable and visible, and returns its id.
    pub fn finish(self) -> Result<ContentId> {
        let (file, summary) = self.file.finish()?;
        file.publish()?;
        Ok(summary.id)
    }

    /// Stores a named array of the type of `array`, whose bytes `fill` supplies.
    pub(crate) fn write_array_like<S: crate::Space>(
        &mut self,
        name: &str,
        array: &Array<S>,
        fill: impl FnOnce(&mut ArraySink<'_>) -> Result<()>,
    ) -> Result<()> {
        self.file.write_array(name, (array.dtype(), array.struct_name(), array.shape()), fill)
    }
}
