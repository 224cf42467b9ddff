//! An open dataset.

use std::fmt;
use std::ops::{Range, RangeBounds};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{ArrayInfo, ContentId, Files, Metadata, OpenOptions, Schema};
use crate::batch::ColumnBuilder;
use crate::error::{InFile, err};
use crate::file::{ColumnSegments, DataFile, Page, StoredArray, StoredColumn};
use crate::view::resolve_range;
use crate::{Array, Batch, Progress, Result};

/// A dataset open for reading: a snapshot that later writes do not change. Clones share it, across threads too.
///
/// No byte is returned before its checksum has been verified. Views stay valid after the dataset is dropped.
///
/// The default mode maps files. That is safe because resview never edits a published file, and replaces it only by a
/// rename. If another program may overwrite or truncate one in place, open it with
/// [`IoMode::Read`](super::IoMode::Read).
#[derive(Clone)]
pub struct Dataset(Arc<Opened>, Option<Progress>);

struct Opened {
    path: PathBuf,
    files: Arc<Files>,
    /// The chosen columns, in both forms.
    schema: Schema,
    columns: Vec<StoredColumn>,
}

/// Some rows of one page.
pub(crate) struct PageRows {
    pub(crate) file: Arc<DataFile>,
    pub(crate) page: Page,
    /// Counted from the page's first row.
    pub(crate) rows: Range<usize>,
}

impl Dataset {
    /// Opens a dataset with the default options. The cost does not grow with a file's size or its number of arrays.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &OpenOptions::new())
    }

    /// Opens a dataset.
    pub fn open_with(path: impl AsRef<Path>, options: &OpenOptions) -> Result<Self> {
        Files::open(path.as_ref(), options).map(|files| Self::over(path.as_ref(), files))
    }

    pub(crate) fn over(path: &Path, files: Files) -> Self {
        let (schema, columns) = (files.schema().clone(), StoredColumn::all(files.schema()));
        Self(Arc::new(Opened { path: path.to_owned(), files: Arc::new(files), schema, columns }), None)
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The fingerprint of all that is stored, whichever columns are selected.
    pub fn id(&self) -> ContentId {
        self.files().id()
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.files().rows()
    }

    /// The size of its files.
    pub fn stored_bytes(&self) -> u64 {
        self.files().bytes()
    }

    /// The columns.
    pub fn schema(&self) -> &Schema {
        &self.0.schema
    }

    /// Reads the dataset's own metadata.
    pub fn metadata(&self) -> Result<Metadata> {
        self.files().metadata()
    }

    /// The same dataset with only these columns, in this order. Reads from it touch no other column.
    pub fn select(&self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let chosen = columns.into_iter().map(|name| Ok(self.0.columns[self.schema().position(name.as_ref())?].clone()));
        let columns: Vec<StoredColumn> = chosen.collect::<Result<_>>().in_file(self.path())?;
        let schema = Schema::new(columns.iter().map(|column| column.field.clone()))?;
        let opened = Opened { path: self.0.path.clone(), files: Arc::clone(&self.0.files), schema, columns };
        Ok(Self(Arc::new(opened), self.1.clone()))
    }

    /// The same dataset, whose [`read`](Self::read), [`take`](Self::take), [`array`](Self::array) and
    /// [`verify`](Self::verify) count their bytes in `progress` and stop when it is cancelled.
    #[must_use]
    pub fn with_progress(&self, progress: &Progress) -> Self {
        Self(Arc::clone(&self.0), Some(progress.clone()))
    }

    /// A range of rows. Within one page of a mapped file the values are not copied; across pages they are.
    pub fn read(&self, rows: impl RangeBounds<u64>) -> Result<Batch> {
        let rows = self.resolve(rows)?;
        if !rows.is_empty() {
            let PageRows { file, page, rows: in_page } = self.first_page_of(rows.clone())?;
            if in_page.len() as u64 == rows.end - rows.start {
                let batch =
                    file.read_rows(&page, self.columns(), in_page, file.random_access(), &self.files().context().pool)?;
                self.advance(batch.columns().map(|(_, column)| column.values().bytes().len()).sum())?;
                return Ok(batch);
            }
        }
        self.copy_rows((rows.end - rows.start) as usize, [rows].into_iter())
    }

    /// Copies of the rows at these indices, in this order. Rows are read one by one, so this suits data that the page
    /// cache holds.
    pub fn take(&self, indices: &[u64]) -> Result<Batch> {
        if let Some(index) = indices.iter().find(|&&index| index >= self.rows()) {
            return Err(err!(OutOfBounds, "row {index} is out of bounds for {} rows", self.rows()).in_file(self.path()));
        }
        let runs = indices.chunk_by(|row, next| row + 1 == *next).map(|run| run[0]..run[0] + run.len() as u64);
        self.copy_rows(indices.len(), runs)
    }

    /// The names and types of the named arrays, sorted by name.
    pub fn arrays(&self) -> Result<Vec<ArrayInfo>> {
        self.files().arrays()
    }

    /// A named array's type, or `None` if there is no such array.
    pub fn array_info(&self, name: &str) -> Result<Option<ArrayInfo>> {
        Ok(self.files().find_array(name)?.map(|(_, array)| array.info))
    }

    /// A named array, as one view. From a mapped file it is not copied.
    pub fn array(&self, name: &str) -> Result<Array> {
        let (file, StoredArray { info, segment }) = self.stored_array(name)?;
        let (pool, progress) = (&self.files().context().pool, self.1.as_ref());
        progress.inspect(|progress| progress.add_total(segment.len() as u64));
        let bytes = file.read_counting(&segment, 0..segment.len(), file.random_access(), pool, progress);
        info.over(bytes.map_err(|error| error.in_array(name))?)
    }

    /// Checks every stored byte and the structure around it. The error names the file, the damaged column and page or
    /// array, and the offset.
    pub fn verify(&self) -> Result<()> {
        let progress = &self.1.clone().unwrap_or_default();
        progress.add_total(self.stored_bytes());
        super::directory::check_none_lost(self.path(), progress)?;
        (0..self.files().count()).try_for_each(|number| self.files().get(number)?.verify(progress))
    }

    pub(crate) fn files(&self) -> &Files {
        &self.0.files
    }

    /// The selected columns.
    pub(crate) fn columns(&self) -> &[StoredColumn] {
        &self.0.columns
    }

    pub(crate) fn stored_array(&self, name: &str) -> Result<(Arc<DataFile>, StoredArray)> {
        self.files()
            .find_array(name)?
            .ok_or_else(|| err!(UnknownName, "no array is named {name:?}").in_file(self.path()))
    }

    pub(crate) fn resolve(&self, rows: impl RangeBounds<u64>) -> Result<Range<u64>> {
        let bounds = (rows.start_bound().map(|&row| row as usize), rows.end_bound().map(|&row| row as usize));
        let rows = resolve_range(bounds, self.rows() as usize).in_file(self.path())?;
        Ok(rows.start as u64..rows.end as u64)
    }

    /// As much of a range of the dataset's rows, which is not empty, as its first page holds.
    pub(crate) fn first_page_of(&self, rows: Range<u64>) -> Result<PageRows> {
        let number = self.files().holding(rows.start);
        let (file, file_start) = (self.files().get(number)?, self.files().rows_of(number).start);
        let page = file.page_of(rows.start - file_start)?;
        let page_start = file_start + page.rows.start;
        let rows = (rows.start - page_start) as usize..page.len().min((rows.end - page_start) as usize);
        Ok(PageRows { file, page, rows })
    }

    fn advance(&self, bytes: usize) -> Result<()> {
        self.1.as_ref().map_or(Ok(()), |progress| progress.advance(bytes as u64))
    }

    fn copy_rows(&self, count: usize, runs: impl Iterator<Item = Range<u64>>) -> Result<Batch> {
        let mut builders = Vec::with_capacity(self.columns().len());
        for StoredColumn { field, .. } in self.columns() {
            let mut builder = ColumnBuilder::like(&field.empty_column()?)?;
            if field.depth() == 0 {
                // Capped, because the row count and size come from the file.
                builder.reserve(count.saturating_mul(field.item_bytes()).min(self.stored_bytes() as usize))?;
            }
            builders.push(builder);
        }
        let mut segments = ColumnSegments::default();
        for mut run in runs {
            while !run.is_empty() {
                let PageRows { file, page, rows } = self.first_page_of(run.clone())?;
                for (column, builder) in self.columns().iter().zip(&mut builders) {
                    let before = builder.value_bytes().len();
                    file.append_rows(&page, column, rows.clone(), &mut segments, builder)?;
                    self.advance(builder.value_bytes().len() - before)?;
                }
                run.start += rows.len() as u64;
            }
        }
        let columns = self
            .columns()
            .iter()
            .zip(builders)
            .map(|(column, builder)| Ok((column.field.name.clone(), builder.finish()?)));
        Ok(Batch::from_parts(count, columns.collect::<Result<_>>()?))
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({:?}, {} rows, {})", self.path(), self.rows(), self.schema())
    }
}
