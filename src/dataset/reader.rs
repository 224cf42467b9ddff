//! An open dataset.

use std::fmt;
use std::ops::{Range, RangeBounds};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::Files;
use super::recipe::{Derivation, Mixture, Recipe};
use super::{ArrayInfo, ArraySink, ContentId, Metadata, OpenOptions, Schema};
use crate::error::{InFile, ensure, err};
use crate::file::{IO_THREADS, Owner, StoredArray};
use crate::parallel::cores;
use crate::resource::Pool;
use crate::store::Reuse;
use crate::sys::DIRECT_ALIGNMENT;
use crate::table::derived::items_of;
use crate::table::{Access, Extent, Fetch, FileSet, Stored, StoredExtent, Table, read_batch, runs_of};
use crate::view::resolve_range;
use crate::{Array, Batch, MallocResource, Progress, RefResourceView, RefResourceViewMut, Result};

/// The unused buffers that a dataset keeps for its next reads.
const IDLE_BUFFER_BYTES: usize = 16 << 20;

/// A read of less than this for each column is mostly checksum blocks that it does not need, so a mapping serves it.
const SMALL_READ_BYTES: u64 = 8 << 10;

/// Each step of a derivation takes room on the stack of every read.
const MOST_DERIVATIONS: usize = 128;

/// A dataset open for reading: a snapshot that later writes do not change. Clones share it, across threads too.
///
/// No byte is returned before its checksum has been verified. By default every buffer is the caller's own, and keeps
/// its values whatever becomes of the dataset or its files. [`IoMode::Mmap`](super::IoMode::Mmap) gives views of the
/// files instead.
///
/// [`split`](Self::split), [`subset`](Self::subset), [`concat`](Self::concat), [`pack`](Self::pack) and their like give
/// datasets that copy no rows. Those have the path, metadata and named arrays of their first source.
#[derive(Clone)]
pub struct Dataset(Arc<Opened>, Option<Progress>);

struct Opened {
    path: PathBuf,
    files: Arc<Files>,
    derivation: Option<Arc<Derivation>>,
    /// The chosen columns.
    table: Arc<dyn Table>,
    schema: Schema,
    pool: Pool,
}

impl Dataset {
    /// Opens a dataset with the default options. The cost does not grow with a file's size or its number of arrays.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &OpenOptions::new())
    }

    /// Opens a dataset, at a path or a URL.
    pub fn open_with(path: impl AsRef<Path>, options: &OpenOptions) -> Result<Self> {
        Files::open(path.as_ref(), options).map(|files| Self::over(path.as_ref(), files))
    }

    pub(crate) fn over(path: &Path, files: Files) -> Self {
        let files = Arc::new(files);
        let opened = Opened {
            path: path.to_owned(),
            table: Arc::new(Stored::new(files.clone())),
            schema: files.schema().clone(),
            files,
            derivation: None,
            pool: Pool::host(IDLE_BUFFER_BYTES),
        };
        Self(Arc::new(opened), None)
    }

    /// A dataset over a table that is made of those of `sources`. `recipe` has all else that its rows depend on.
    pub(super) fn derive(
        sources: &[&Self],
        recipe: Recipe,
        table: Arc<dyn Table>,
        bytes: u64,
        mixture: Option<Mixture>,
    ) -> Result<Self> {
        sources.iter().try_for_each(|source| source.check_not_mixture())?;
        let first = &sources[0].0;
        let depth =
            1 + sources.iter().filter_map(|source| Some(source.0.derivation.as_ref()?.depth)).max().unwrap_or(0);
        ensure!(
            depth <= MOST_DERIVATIONS,
            Limit,
            "a dataset is made of others in at most {MOST_DERIVATIONS} steps; join many in one step, or save it"
        );
        let schema = Schema::new(table.columns().iter().map(|column| column.field.clone())).in_file(&first.path)?;
        // A selection keeps its id, so the names tell which it is.
        let recipe = sources.iter().fold(recipe, |recipe, source| recipe.bytes(source.id().0).names(source.schema()));
        let stored = Derivation::distinct(sources.iter().flat_map(|source| source.stored()));
        let id = recipe.names(&schema).id();
        let metadata = first.derivation.as_ref().map(|derivation| derivation.metadata.clone()).unwrap_or_default();
        let opened = Opened {
            path: first.path.clone(),
            files: Arc::clone(&first.files),
            derivation: Some(Arc::new(Derivation {
                id,
                depth,
                schema: schema.clone(),
                bytes,
                stored,
                mixture,
                metadata,
            })),
            table,
            schema,
            pool: first.pool.clone(),
        };
        Ok(Self(Arc::new(opened), None))
    }

    /// Adds to the metadata of a dataset that [`derive`](Self::derive) has just made.
    pub(super) fn with_metadata(mut self, entries: impl IntoIterator<Item = (String, String)>) -> Self {
        let derivation = Arc::get_mut(&mut self.0).and_then(|opened| Arc::get_mut(opened.derivation.as_mut()?));
        derivation.expect("a new dataset is not shared").metadata.extend(entries);
        self
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The fingerprint of all that is stored, whichever columns are selected. That of a derived dataset follows from
    /// its sources and from how it was made.
    pub fn id(&self) -> ContentId {
        self.0.derivation.as_ref().map_or_else(|| self.files().id(), |derivation| derivation.id)
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.0.table.rows()
    }

    /// The size of its files or, for a derived dataset, about what its rows would take in one.
    pub fn stored_bytes(&self) -> u64 {
        self.0.derivation.as_ref().map_or_else(|| self.files().bytes(), |derivation| derivation.bytes)
    }

    /// About what its rows take once they are decoded, whichever columns are selected. If a column is ragged, this reads
    /// the index of each file.
    pub fn decoded_bytes(&self) -> Result<u64> {
        Ok(self.0.table.sizes(&self.progress())?.weight)
    }

    /// Whether it reads from an object store, where any call may wait for the network.
    pub fn is_remote(&self) -> bool {
        self.files().context().is_remote() || self.0.table.is_remote()
    }

    /// The columns.
    pub fn schema(&self) -> &Schema {
        &self.0.schema
    }

    /// Reads the dataset's own metadata.
    pub fn metadata(&self) -> Result<Metadata> {
        let mut metadata = self.files().metadata()?;
        metadata.extend(self.0.derivation.iter().flat_map(|derivation| derivation.metadata.clone()));
        Ok(metadata)
    }

    /// The position of a column, or those of a group, such as `user.id` and `user.name` for `user`.
    pub(super) fn column_or_group(&self, name: &str) -> Result<Vec<usize>> {
        let is_member =
            |field: &super::Field| field.name().strip_prefix(name).is_some_and(|rest| rest.starts_with('.'));
        self.schema().position(name).map(|position| vec![position]).or_else(|unknown| {
            let fields = self.schema().fields();
            let members: Vec<usize> = (0..fields.len()).filter(|&position| is_member(&fields[position])).collect();
            if members.is_empty() { Err(unknown.in_file(self.path())) } else { Ok(members) }
        })
    }

    /// The same dataset with only these columns or groups of columns, in this order. Reads from it touch no other column.
    pub fn select(&self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let mut positions = Vec::new();
        for name in columns {
            positions.extend(self.column_or_group(name.as_ref())?);
        }
        let opened = Opened {
            path: self.0.path.clone(),
            files: Arc::clone(&self.0.files),
            derivation: self.0.derivation.clone(),
            schema: Schema::new(positions.iter().map(|&position| self.schema().fields()[position].clone()))?,
            table: self.0.table.select(&positions),
            pool: self.0.pool.clone(),
        };
        Ok(Self(Arc::new(opened), self.1.clone()))
    }

    /// The same dataset, whose [`read`](Self::read), [`take`](Self::take), [`array`](Self::array),
    /// [`verify`](Self::verify) and long derivations count their bytes in `progress` and stop when it is cancelled.
    #[must_use]
    pub fn with_progress(&self, progress: &Progress) -> Self {
        Self(Arc::clone(&self.0), Some(progress.clone()))
    }

    /// A range of rows. In the [`Mmap`](super::IoMode::Mmap) mode, those within one page are not copied.
    pub fn read(&self, rows: impl RangeBounds<u64>) -> Result<Batch> {
        let rows = self.resolve(rows)?;
        let bytes = (rows.end - rows.start).saturating_mul(self.stored_bytes() / self.rows().max(1));
        let is_small = bytes < SMALL_READ_BYTES * self.whole_schema().fields().len() as u64;
        let access = if is_small && !self.lends_views() { Access::Scatter } else { Access::Borrow };
        self.read_ranges(if rows.is_empty() { &[] } else { std::slice::from_ref(&rows) }, access)
    }

    /// Copies of the rows at these indices, in this order. Rows are read one by one, so this suits data that the page
    /// cache holds.
    pub fn take(&self, indices: &[u64]) -> Result<Batch> {
        let rows = self.rows();
        if let Some(index) = indices.iter().find(|&&index| index >= rows) {
            return Err(err!(OutOfBounds, "row {index} is out of bounds for {rows} rows").in_file(self.path()));
        }
        self.read_ranges(&runs_of(indices)?, Access::Scatter)
    }

    /// The innermost items of a column in all, such as the tokens of its documents. It reads no values.
    pub fn count_items(&self, column: &str) -> Result<u64> {
        let column = self.select([column])?;
        if column.schema().fields()[0].item_shape().contains(&0) {
            return Err(err!(Unsupported, "items of no size are not counted").in_file(self.path()));
        }
        Ok(items_of(&column.0.table, &self.1.clone().unwrap_or_default())?.rows())
    }

    /// The names and types of the named arrays, sorted by name.
    pub fn arrays(&self) -> Result<Vec<ArrayInfo>> {
        self.files().arrays()
    }

    /// A named array's type, or `None` if there is no such array.
    pub fn array_info(&self, name: &str) -> Result<Option<ArrayInfo>> {
        Ok(self.files().find_array(name)?.map(|(_, array)| array.info))
    }

    /// A named array, as one buffer. In the [`Mmap`](super::IoMode::Mmap) mode it is not copied.
    pub fn array(&self, name: &str) -> Result<Array> {
        let (file, array) = self.stored_array(name)?;
        self.1.iter().for_each(|progress| progress.add_total(array.segment.len() as u64));
        self.files().get(file)?.refresh_views();
        array.info.over(self.array_bytes(file, &array, 0..array.segment.len(), Access::Borrow)?)
    }

    /// Checks every stored byte and the structure around it. The error names the file, the damaged column and page or
    /// array, and the offset.
    pub fn verify(&self) -> Result<()> {
        let progress = &self.progress();
        let stored = self.stored();
        stored.iter().for_each(|(_, files)| progress.add_total(files.bytes()));
        progress.watch(|| stored.iter().try_for_each(|(_, files)| files.verify(progress)))
    }

    pub(crate) fn files(&self) -> &Files {
        &self.0.files
    }

    pub(crate) fn table(&self) -> &Arc<dyn Table> {
        &self.0.table
    }

    /// A column's number among all that are stored, which a selection does not change.
    pub(crate) fn stored_position(&self, column: &str) -> Result<usize> {
        self.whole_schema().position(column)
    }

    fn whole_schema(&self) -> &Schema {
        self.0.derivation.as_ref().map_or_else(|| self.files().schema(), |derivation| &derivation.schema)
    }

    fn stored(&self) -> Vec<(PathBuf, Arc<Files>)> {
        let own = || vec![(self.0.path.clone(), Arc::clone(&self.0.files))];
        self.0.derivation.as_ref().map_or_else(own, |derivation| derivation.stored.clone())
    }

    /// Of the stored datasets that it reads.
    pub(crate) fn stored_paths(&self) -> Vec<PathBuf> {
        self.stored().into_iter().map(|(path, _)| path).collect()
    }

    /// The size of all the files that it reads from.
    pub(crate) fn file_bytes(&self) -> u64 {
        self.stored().iter().map(|(_, files)| files.bytes()).sum()
    }

    pub(super) fn is_derived(&self) -> bool {
        self.0.derivation.is_some()
    }

    pub(crate) fn mixture(&self) -> Option<&Mixture> {
        self.0.derivation.as_ref()?.mixture.as_ref()
    }

    pub(super) fn check_not_mixture(&self) -> Result<()> {
        ensure!(self.mixture().is_none(), InvalidArgument, "no dataset can be made of a mixture; mix as the last step");
        Ok(())
    }

    pub(super) fn progress(&self) -> Progress {
        self.1.clone().unwrap_or_default()
    }

    pub(crate) fn lends_views(&self) -> bool {
        self.files().context().lends_views()
    }

    pub(crate) fn scratch(&self) -> &Pool {
        &self.0.pool
    }

    /// With the number of its file.
    pub(crate) fn stored_array(&self, name: &str) -> Result<(usize, StoredArray)> {
        self.files()
            .find_array(name)?
            .ok_or_else(|| err!(UnknownName, "no array is named {name:?}").in_file(self.path()))
    }

    pub(crate) fn resolve(&self, rows: impl RangeBounds<u64>) -> Result<Range<u64>> {
        let bounds = (rows.start_bound().map(|&row| row as usize), rows.end_bound().map(|&row| row as usize));
        let rows = resolve_range(bounds, self.rows() as usize).in_file(self.path())?;
        Ok(rows.start as u64..rows.end as u64)
    }

    /// A range of an array's bytes, as no extent or one.
    pub(crate) fn array_extent<'a>(
        &'a self,
        file: usize,
        array: &'a StoredArray,
        range: Range<usize>,
    ) -> Option<Extent<'a>> {
        let owner = Owner::Array(array.info.name());
        let stored = StoredExtent { files: self.files(), file, owner, segment: array.segment, range };
        (!stored.range.is_empty()).then(|| Extent::Stored(Box::new(stored)))
    }

    pub(crate) fn array_bytes(
        &self,
        file: usize,
        array: &StoredArray,
        range: Range<usize>,
        access: Access,
    ) -> Result<RefResourceView<u8>> {
        let mut allocate = self.allocator(&self.0.pool, file)?;
        self.watched(|| self.fetch(access).buffer(self.array_extent(file, array, range).as_slice(), &mut allocate))
    }

    /// Passes a named array on piece by piece, so that it need not fit in memory.
    pub(crate) fn copy_array(&self, name: &str, sink: &mut ArraySink<'_>) -> Result<()> {
        let (file, array) = self.stored_array(name)?;
        let len = array.segment.len();
        self.1.iter().for_each(|progress| progress.add_total(len as u64));
        (0..len).step_by(IDLE_BUFFER_BYTES).try_for_each(|start| {
            sink.write(&self.array_bytes(file, &array, start..len.min(start + IDLE_BUFFER_BYTES), Access::Copy)?)
        })
    }

    /// Buffers from `pool` that are aligned as the payloads of a file are, up to 4 KiB.
    pub(crate) fn allocator<'p>(
        &self,
        pool: &'p Pool,
        file: usize,
    ) -> Result<impl FnMut(usize) -> Result<RefResourceViewMut<u8>> + 'p> {
        // A pool aligns its buffers to 4 KiB from that size on.
        let is_wide = self.0.derivation.is_none() && self.files().get(file)?.alignment() > MallocResource::ALIGNMENT;
        let least = if is_wide { DIRECT_ALIGNMENT } else { 0 };
        Ok(move |len: usize| {
            let mut buffer = RefResourceViewMut::new(pool.take(len.max(least))?)?;
            buffer.truncate(len);
            Ok(buffer)
        })
    }

    /// The number of the file that holds a row.
    pub(crate) fn file_of(&self, row: u64) -> usize {
        self.files().row_starts()[1..].partition_point(|&end| end <= row)
    }

    fn fetch(&self, access: Access) -> Fetch<'_> {
        let threads = cores().max(if self.is_remote() { 2 * IO_THREADS } else { IO_THREADS });
        Fetch::new(access, Reuse::Again, &self.0.pool).threads(threads).progress(self.1.as_ref())
    }

    fn read_ranges(&self, rows: &[Range<u64>], access: Access) -> Result<Batch> {
        let table = &*self.0.table;
        let Some(first) = rows.first() else {
            return read_batch(table, &[], &mut self.fetch(Access::Copy), &mut RefResourceViewMut::zeroed);
        };
        if access == Access::Scatter {
            table.count_scattered(rows.iter().map(|rows| rows.end - rows.start).sum());
        }
        let mut allocate = self.allocator(&self.0.pool, self.file_of(first.start))?;
        let read = || self.fetch(access).confirmed(|fetch| read_batch(table, rows, fetch, &mut allocate));
        self.watched(read).in_file(self.path())
    }

    fn watched<T>(&self, work: impl FnOnce() -> T) -> T {
        match &self.1 {
            Some(progress) if self.is_remote() => progress.watch(work),
            _ => work(),
        }
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({:?}, {} rows, {})", self.path(), self.rows(), self.schema())
    }
}
