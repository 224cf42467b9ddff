//! Running a function over a dataset into a cached one, in parts that outlive a kill.
//!
//! Each part's metadata says which map it belongs to, where it starts and how many parts there are. So the parts that
//! are finished but not yet committed are all the record that the next call needs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use crate::dataset::directory::{Directory, PartName, audience_of};
use crate::dataset::recipe::Recipe;
use crate::dataset::{CommitOptions, Dataset, IoMode, OpenOptions, Part, StorageOptions, WriteOptions, Writer, commit};
use crate::disk::{LOCK_SUFFIX, Turn};
use crate::error::{InFile, ensure, err};
use crate::parallel::{cores, for_each, for_each_with};
use crate::store::REQUESTS_AT_ONCE;
use crate::{Batch, Error, ErrorKind, Result};

/// The key in the metadata, whose value is those three with spaces between them.
const TAG: &str = "resview.map";

/// Enough parts to share among workers, and none so large that a kill loses much. The workers do not enter into it, so
/// that any number of them gives the same files.
const FEWEST_PARTS: u64 = 32;
const PART_BYTES: u64 = 64 << 20;

/// How to [map](Dataset::map) a dataset.
#[derive(Clone, Debug)]
pub struct MapOptions {
    key: String,
    batch_size: u64,
    threads: usize,
    writing: WriteOptions,
}

impl MapOptions {
    /// `key` stands for the function: change it whenever the function changes, or the old result is taken for new.
    pub fn new(key: impl Into<String>) -> Self {
        Self { key: key.into(), batch_size: 1000, threads: cores(), writing: WriteOptions::new() }
    }

    /// The most rows that the function gets at once. Default: 1,000.
    #[must_use]
    pub fn batch_size(self, batch_size: u64) -> Self {
        Self { batch_size, ..self }
    }

    /// How many threads call the function. The result is the same for any number. Default: one for each core.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// How the result is written: its compression, and how to reach a URL.
    #[must_use]
    pub fn writing(self, writing: &WriteOptions) -> Self {
        Self { writing: writing.clone(), ..self }
    }
}

impl Dataset {
    /// A new dataset of what `function` makes of each batch, in this order. It may give any number of rows, and always
    /// gives the same columns.
    ///
    /// The result is cached in the directory `path`, and made again if this dataset, its columns, the key, the batch
    /// size or the compression changes. After an error or a kill, the next call goes on from the finished parts. Of
    /// several processes that call it at once on a local path, one works and the others wait. It never replaces a
    /// dataset that it did not make.
    ///
    /// ```
    /// use resview::dataset::MapOptions;
    /// # use resview::{Batch, Column, Dataset, Writer};
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("x.resv");
    /// # let mut writer = Writer::create(&path)?;
    /// # writer.write(&Batch::new([("x", Column::from(vec![3u32, 1, 4]))])?)?;
    /// # writer.finish()?;
    /// # let out = directory.path().join("squares");
    ///
    /// let squares = Dataset::open(&path)?.map(&out, &MapOptions::new("squares v1"), |batch| {
    ///     Batch::new([("y", Column::from(Vec::from_iter(batch.values::<u32>("x")?.iter().map(|x| x * x))))])
    /// })?;
    /// assert_eq!(&squares.read(..)?.values::<u32>("y")?[..], [9, 1, 16]);
    /// # Ok::<(), resview::Error>(())
    /// ```
    pub fn map(
        &self,
        path: impl AsRef<Path>,
        options: &MapOptions,
        function: impl Fn(Batch) -> Result<Batch> + Sync,
    ) -> Result<Self> {
        let mapping = Mapping::begin(self, path, options)?;
        let tasks = mapping.tasks();
        let columns = OnceLock::new();
        let write_part = |number: usize| {
            let MapTask { rows, metadata: (key, value) } = &tasks[number];
            let mut writer = Writer::create_part(mapping.path(), &options.writing)?;
            writer.set_metadata(*key, value)?;
            // An empty source is mapped too, for its columns.
            for first in (rows.start..rows.end.max(1)).step_by(options.batch_size as usize) {
                let batch = function(self.read(first..rows.end.min(first.saturating_add(options.batch_size)))?)?;
                let names: BTreeSet<String> = batch.columns().map(|(name, _)| name.to_owned()).collect();
                check_same(columns.get_or_init(|| names.clone()), &names).in_file(self.path())?;
                writer.write(&batch)?;
            }
            writer.finish_part().map(drop)
        };
        for_each(tasks.len(), options.threads, write_part)?;
        mapping.finish()
    }
}

/// The steps of [`Dataset::map`], for work that other processes or machines do.
///
/// Write a [part](Writer::create_part) for each of the [`tasks`](Self::tasks), then [`finish`](Self::finish).
#[derive(Debug)]
pub struct Mapping {
    source: Dataset,
    directory: Directory,
    storage: StorageOptions,
    /// A hash of all that the result depends on.
    identity: String,
    part_rows: u64,
    /// The result, if it is there already, and else the turn to make it.
    fresh: Option<Dataset>,
    _turn: Option<Turn>,
    finished: BTreeSet<u64>,
}

/// One part of a [`Mapping`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MapTask {
    /// Of the source.
    pub rows: Range<u64>,
    /// The entry that the part's metadata must have.
    pub metadata: (&'static str, String),
}

impl Mapping {
    /// Finds what is left to do. While another process maps to `path`, this waits.
    pub fn begin(source: &Dataset, path: impl AsRef<Path>, options: &MapOptions) -> Result<Self> {
        let MapOptions { key, batch_size, threads, writing } = options;
        ensure!(*batch_size > 0 && *threads > 0, InvalidArgument, "the batch size and the threads must be at least 1");
        source.check_not_mixture()?;
        writing.check()?;
        let progress = source.progress();
        let directory = Directory::at(path.as_ref(), &writing.storage, &progress)?;
        let path = directory.root().to_owned();
        let inputs = source.stored_paths();
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if inputs.iter().any(|input| real(input) == real(&path)) {
            return Err(err!(InvalidArgument, "map cannot replace the dataset that it reads").in_file(&path));
        }
        let recipe = Recipe::new("map").bytes(key).bytes(source.id().0).names(source.schema()).number(*batch_size);
        let recipe =
            writing.codecs.choices().fold(recipe, |recipe, (name, codec)| recipe.bytes(name).bytes(codec.name()));
        let parts = FEWEST_PARTS.max(source.stored_bytes() / PART_BYTES);
        let mut mapping = Self {
            source: source.clone(),
            directory,
            storage: writing.storage.clone(),
            identity: recipe.id().to_string(),
            part_rows: source.rows().div_ceil(parts).max(1).next_multiple_of(*batch_size),
            fresh: None,
            _turn: None,
            finished: BTreeSet::new(),
        };
        mapping.fresh = mapping.open_if_fresh()?;
        if mapping.fresh.is_none() {
            let directory = Directory::create(&path, &writing.storage, &progress)?;
            if !directory.store.is_remote() {
                let audience = audience_of(&inputs);
                for inner in [directory.parts(), directory.manifests()] {
                    audience.restrict_directory(&inner).in_file(&inner)?;
                }
            }
            mapping._turn = directory.store.wait_for_turn(&path.join(format!("map{LOCK_SUFFIX}")), &progress)?;
            mapping.fresh = mapping.open_if_fresh()?;
            mapping.finished = mapping.finished_parts()?.into_keys().collect();
        }
        Ok(mapping)
    }

    /// The parts that are still to be written.
    pub fn tasks(&self) -> Vec<MapTask> {
        let parts = self.starts().count();
        let left = self.starts().filter(|start| self.fresh.is_none() && !self.finished.contains(start));
        let task = |start: u64| MapTask {
            rows: start..self.source.rows().min(start.saturating_add(self.part_rows)),
            metadata: (TAG, format!("{} {start} {parts}", self.identity)),
        };
        left.map(task).collect()
    }

    /// Publishes the parts, and opens the result.
    pub fn finish(self) -> Result<Dataset> {
        if let Some(fresh) = self.fresh {
            return Ok(fresh);
        }
        let mut finished = self.finished_parts()?;
        let Some(parts) = self.starts().map(|start| finished.remove(&start)).collect::<Option<Vec<_>>>() else {
            // Where locks fail, another process may have committed them.
            let lost = || err!(Changed, "a part of the map is missing or damaged; the next call writes it again");
            return self.open_if_fresh()?.ok_or_else(|| lost().in_file(self.path()));
        };
        // A part with no columns has no rows.
        let columns: Vec<_> = parts.iter().map(|(_, columns)| columns).filter(|columns| !columns.is_empty()).collect();
        columns.iter().try_for_each(|own| check_same(columns[0], own)).in_file(self.source.path())?;
        let parts: Vec<Part> = parts.into_iter().map(|(part, _)| part).collect();
        let options = CommitOptions::new().replace(true).storage(&self.storage).progress(&self.source.progress());
        commit(self.path(), &parts, &options).map_err(|error| match error.kind() {
            ErrorKind::SchemaMismatch => error.with_advice("the function must give the same types for every batch"),
            _ => error,
        })?;
        let replaced = || err!(Changed, "another process has mapped something else to this path").in_file(self.path());
        self.open_if_fresh()?.ok_or_else(replaced)
    }

    fn path(&self) -> &Path {
        self.directory.root()
    }

    /// The first row of each part. An empty source has one.
    fn starts(&self) -> impl Iterator<Item = u64> {
        (0..self.source.rows().div_ceil(self.part_rows).max(1)).map(|number| number * self.part_rows)
    }

    /// The first row that a tag names, if it is one of this map's.
    fn start_in(&self, tag: &str) -> Option<u64> {
        tag.strip_prefix(&self.identity)?.split_whitespace().next()?.parse().ok()
    }

    fn open_if_fresh(&self) -> Result<Option<Dataset>> {
        let result = match Dataset::open_with(self.path(), &OpenOptions::new().storage(&self.storage)) {
            Err(error) if error.io_error().is_some_and(|cause| cause.kind() == io::ErrorKind::NotFound) => {
                return Ok(None);
            }
            opened => opened?,
        };
        let is_directory = self.directory.store.is_directory(self.path())?;
        let has_its_parts = |tag: &String| is_directory && tag.ends_with(&format!(" {}", result.table().files()));
        let Some(tag) = result.metadata()?.remove(TAG).filter(has_its_parts) else {
            let cause = "map did not make all of this dataset, so it will not replace it; choose another path";
            return Err(Error::from(io::Error::new(io::ErrorKind::AlreadyExists, cause)).in_file(self.path()));
        };
        Ok(self.start_in(&tag).map(|_| result))
    }

    /// By first row, each with its columns. A file that does not open is not finished.
    fn finished_parts(&self) -> Result<BTreeMap<u64, (Part, BTreeSet<String>)>> {
        let options = OpenOptions::new().io(IoMode::Read).storage(&self.storage.without_cache());
        let describe = |name: PartName| {
            let file = Dataset::open_with(self.directory.part(name), &options)?;
            let start = file.metadata()?.get(TAG).and_then(|tag| self.start_in(tag));
            let columns = file.schema().fields().iter().map(|field| field.name().to_owned()).collect();
            Ok(start.map(|start| (start, (Part::new(name, file.id(), file.rows()), columns))))
        };
        let progress = self.source.progress();
        let names = self.directory.unlisted(&progress)?.uncommitted;
        let is_remote = self.directory.store.is_remote();
        let is_outage =
            |error: &Error| is_remote && error.io_error().is_some_and(|cause| cause.kind() != io::ErrorKind::NotFound);
        let add = |found: &mut Vec<_>, position: usize| {
            match describe(names[position]) {
                Err(error) if is_outage(&error) => return Err(error),
                described => found.extend(described.ok().flatten()),
            }
            progress.advance(0)
        };
        let threads = if is_remote { REQUESTS_AT_ONCE } else { 1 };
        Ok(for_each_with(names.len(), threads, || Ok(Vec::new()), add)?.into_iter().flatten().collect())
    }
}

fn check_same(earlier: &BTreeSet<String>, later: &BTreeSet<String>) -> Result<()> {
    ensure!(
        earlier == later,
        SchemaMismatch,
        "the function gave the columns {earlier:?} for one batch, and {later:?} for another"
    );
    Ok(())
}
