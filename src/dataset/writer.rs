//! Writing a dataset.

use std::path::Path;

use super::directory::NewPart;
use super::typed_writer::TypedWriter;
use super::{ArrayInfo, ArraySink, ContentId, Part, Schema, WriteOptions};
use crate::error::{InFile, err};
use crate::file::FileSummary;
use crate::store::{NewFile, Purpose, store_at};
use crate::sys::Audience;
use crate::{Array, Batch, DType, Progress, Result};

/// Streams rows and named arrays into a dataset, holding about one page in memory.
///
/// Nothing appears at the path until [`finish`](Self::finish); a reader sees the old dataset or the new one, and a
/// dropped writer leaves nothing behind. The same input gives the same bytes, however its rows were batched.
///
/// A file that is replaced keeps its permissions, and a symbolic link is written through.
///
/// A call that is refused for its arguments changes nothing. After a failed write to the file, every call fails.
#[derive(Debug)]
pub struct Writer {
    file: TypedWriter,
    /// Set if the file joins a directory.
    part: Option<NewPart>,
    progress: Progress,
}

impl Writer {
    /// Starts a single-file dataset with the default options.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        Self::create_with(path, &WriteOptions::new())
    }

    /// Starts a single-file dataset.
    pub fn create_with(path: impl AsRef<Path>, options: &WriteOptions) -> Result<Self> {
        Self::create_for(path.as_ref(), options, &Audience::EVERYONE)
    }

    /// Starts a single file that, if it is new, is open to `audience` at most.
    pub(super) fn create_for(path: &Path, options: &WriteOptions, audience: &Audience) -> Result<Self> {
        let store = store_at(path, &options.storage, Purpose::cancelled_by(&options.progress))?;
        store.check_writable().in_file(path)?;
        if store.is_directory(path)? {
            let cause =
                "is a directory; to add to a dataset there, append, and to replace it, commit new parts with replace";
            return Err(err!(InvalidArgument, "{cause}").in_file(path));
        }
        Self::over(store.replace(path, audience)?, None, options)
    }

    /// Starts adding to a directory dataset with the default options. A missing directory is made at once, and stays.
    ///
    /// The rows must have the dataset's columns. Metadata entries and named arrays replace earlier ones of the same
    /// name. Appends that run at once all land, in the order that they finish.
    ///
    /// ```
    /// use resview::{Batch, Column, Dataset, Writer};
    ///
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("clicks");
    /// for day in 1..=3u32 {
    ///     let mut writer = Writer::append(&path)?;
    ///     writer.write(&Batch::new([("day", Column::from(vec![day; 10]))])?)?;
    ///     writer.finish()?;
    /// }
    /// assert_eq!(Dataset::open(&path)?.rows(), 30);
    /// # Ok::<(), resview::Error>(())
    /// ```
    pub fn append(directory: impl AsRef<Path>) -> Result<Self> {
        Self::append_with(directory, &WriteOptions::new())
    }

    /// Starts adding to a directory dataset; see [`append`](Self::append).
    pub fn append_with(directory: impl AsRef<Path>, options: &WriteOptions) -> Result<Self> {
        let mut writer = Self::create_part(directory, options)?;
        if let Some(part) = &writer.part {
            part.check_can_append(&options.progress)?;
            writer.file.existing = part.dataset_schema()?;
        }
        Ok(writer)
    }

    /// Starts one of the files that a later [`commit`](super::commit) publishes together. End it with
    /// [`finish_part`](Self::finish_part).
    ///
    /// It does not look at what the directory holds, so the parts must agree on the order of their columns.
    pub fn create_part(directory: impl AsRef<Path>, options: &WriteOptions) -> Result<Self> {
        options.check()?;
        let (part, file) = NewPart::start(directory.as_ref(), options)?;
        Self::over(file, Some(part), options)
    }

    fn over(file: NewFile, part: Option<NewPart>, options: &WriteOptions) -> Result<Self> {
        Ok(Self { file: TypedWriter::new(file, options)?, part, progress: options.progress.clone() })
    }

    /// The rows written so far.
    pub fn rows(&self) -> u64 {
        self.file.rows()
    }

    /// The schema, once it has been set or taken from the first batch; before that, the one that is appended to.
    pub fn schema(&self) -> Option<&Schema> {
        self.file.schema().or(self.file.existing.as_ref())
    }

    /// Declares the columns before the first row: for their metadata, or for a dataset that may stay empty.
    pub fn set_schema(&mut self, schema: Schema) -> Result<()> {
        self.file.set_schema(schema)
    }

    /// Changes what a column's values mean, for a fact that is known only at the end, such as a sparse width. The
    /// caller vouches for the rows already written.
    #[cfg(feature = "formats")]
    pub(crate) fn set_logical_type(&mut self, column: &str, logical_type: crate::LogicalType) -> Result<()> {
        self.file.set_logical_type(column, logical_type)
    }

    /// Adds or replaces one entry of the dataset's metadata, which holds at most 256 MiB.
    pub fn set_metadata(&mut self, key: impl Into<String>, value: impl Into<String>) -> Result<()> {
        self.file.set_metadata(key.into(), value.into())
    }

    /// Appends rows. They must have the schema's columns, in any order; a level that has a mask becomes nullable.
    ///
    /// Categories are matched by name, times are converted between units, and a column without values takes any type.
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
        let (mut file, summary) = complete(self.file, &self.progress)?;
        match self.part {
            Some(part) => part.append(file, &summary, &self.progress),
            None => file.publish().map(|()| summary.id),
        }
    }

    /// Makes a directory's new file durable, but no part of the dataset until its receipt is given to
    /// [`commit`](super::commit).
    pub fn finish_part(self) -> Result<Part> {
        let Some(part) = self.part else {
            return Err(err!(InvalidArgument, "a single-file dataset has no parts").in_file(self.file.path()));
        };
        let (file, summary) = complete(self.file, &self.progress)?;
        part.store(file, &summary)
    }

    /// Publishes a single file with a note of what it was built from. `progress` too can cancel until the rename.
    pub(super) fn finish_cache(mut self, origin: Vec<u8>, progress: &Progress) -> Result<()> {
        self.file.set_origin(origin);
        let (mut file, _) = complete(self.file, &self.progress)?;
        progress.advance(0).in_file(file.target())?;
        file.publish()
    }

    /// Stores a named array of this name and type, whose bytes `fill` supplies.
    pub(crate) fn write_array_as(
        &mut self,
        info: &ArrayInfo,
        fill: impl FnOnce(&mut ArraySink<'_>) -> Result<()>,
    ) -> Result<()> {
        self.file.write_array(info.name(), (info.dtype(), info.struct_name(), info.shape()), fill)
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

/// Ends the file and syncs it. That can take long, so a cancellation meanwhile still counts.
fn complete(file: TypedWriter, progress: &Progress) -> Result<(NewFile, FileSummary)> {
    file.check_codecs_used()?;
    let (mut file, summary) = file.finish()?;
    file.sync()?;
    progress.advance(0).in_file(file.target())?;
    Ok((file, summary))
}
