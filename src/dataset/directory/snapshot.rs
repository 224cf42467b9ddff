//! One version of a directory dataset, open for reading.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::layout::{Directory, PartName, vanished};
use super::manifest::{Entry, Manifest, extended_id};
use super::merge::covers;
use super::open_files::OpenFiles;
use crate::dataset::{ContentId, Metadata, OpenOptions, Schema};
use crate::error::{InFile, ensure, err};
use crate::file::{DataFile, ReadContext};
use crate::store::{Expected, Purpose};
use crate::{Error, Progress, Result};

/// The list of files, held in memory. The files themselves are opened on first use.
#[derive(Debug)]
pub(crate) struct Snapshot {
    pub(crate) directory: Directory,
    open: OpenFiles,
    pub(crate) context: Arc<ReadContext>,
    pub(crate) id: ContentId,
    pub(crate) schema: Schema,
    pub(crate) metadata: Metadata,
    pub(crate) bytes: u64,
    pub(crate) entries: Vec<Entry>,
    /// One for each file, and then the row count.
    pub(crate) row_starts: Vec<u64>,
    /// The numbers of the files that have named arrays.
    pub(crate) with_arrays: Vec<usize>,
}

impl Snapshot {
    pub(crate) fn open(path: &Path, options: &OpenOptions) -> Result<Self> {
        let directory = Directory::at(path, &options.storage, &Progress::new())?;
        let snapshot = directory.with_current(|manifest| {
            let manifest_path = directory.manifest(manifest.number);
            Self::of(&directory, manifest, options).in_file(manifest_path)
        })?;
        let cause = match directory.store.is_remote() {
            true => "there is no dataset here: no object has this name, and no manifest lies below it",
            false => "this directory holds no dataset: it has no manifest",
        };
        snapshot.ok_or_else(|| Error::from(io::Error::new(io::ErrorKind::NotFound, cause)).in_file(path))
    }

    fn of(directory: &Directory, manifest: Manifest, options: &OpenOptions) -> Result<Self> {
        let entries = directory.entries_from(&manifest, 0)?;
        let id = entries.iter().fold([0; 16], extended_id);
        ensure!(id == manifest.id, Malformed, "the dataset's id is not that of its files");
        let (mut row_starts, mut rows, mut bytes) = (vec![0], 0u64, 0u64);
        for entry in &entries {
            (rows, bytes) = (rows.saturating_add(entry.rows), bytes.saturating_add(entry.bytes));
            row_starts.push(rows);
        }
        ensure!(rows.max(bytes) < 1 << 62, Malformed, "the files cannot hold {rows} rows in {bytes} bytes");
        ensure!(rows == 0 || !manifest.schema.fields().is_empty(), Malformed, "{rows} rows have no columns");
        let file_ids = entries.iter().map(|entry| entry.id).filter(|_| options.storage.has_cache()).collect();
        let purpose = Purpose { dataset_bytes: bytes, file_ids, ..Purpose::default() };
        Ok(Self {
            directory: directory.clone(),
            open: OpenFiles::new(!directory.store.is_remote()),
            context: ReadContext::new(directory.root(), options, purpose)?,
            id: manifest.id(),
            schema: manifest.schema,
            metadata: manifest.metadata,
            bytes,
            with_arrays: (0..entries.len()).filter(|&number| entries[number].arrays > 0).collect(),
            entries,
            row_starts,
        })
    }

    pub(crate) fn file(&self, number: usize) -> Result<Arc<DataFile>> {
        self.open.get_or_open(number, || {
            let entry = &self.entries[number];
            let file = open_part(&self.directory, entry.name, ContentId(entry.id), Some(entry.bytes), &self.context)?;
            if entry_of(entry.name, &file) != *entry || !covers(&self.schema, file.schema()) {
                return Err(err!(Malformed, "the manifest describes this file wrongly").in_file(file.path()));
            }
            Ok(file)
        })
    }
}

/// Opens the part that a manifest or a receipt names.
pub(super) fn open_part(
    directory: &Directory,
    name: PartName,
    id: ContentId,
    bytes: Option<u64>,
    context: &Arc<ReadContext>,
) -> Result<DataFile> {
    let path = directory.part(name);
    let expected = Expected { id: Some(id.0), bytes, version: None };
    let file = DataFile::open(&path, &expected, context).map_err(vanished).in_file(&path)?;
    if file.id() != id {
        let error = err!(Changed, "this file of the dataset was replaced: its id is {}, not {id}", file.id());
        return Err(error.in_file(path));
    }
    Ok(file)
}

pub(super) fn entry_of(name: PartName, file: &DataFile) -> Entry {
    Entry { name, id: file.id().0, rows: file.rows(), bytes: file.bytes(), arrays: file.array_count() }
}
