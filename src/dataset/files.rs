//! The files that make up an open dataset.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::directory::Snapshot;
use super::{ArrayInfo, ContentId, Metadata, OpenOptions, Schema};
use crate::Result;
use crate::file::{DataFile, ReadContext, StoredArray};
use crate::table::FileSet;

/// A snapshot of a dataset's files. A directory may have files with no rows, or no files at all.
#[derive(Debug)]
pub(crate) enum Files {
    One { file: Arc<DataFile>, context: Arc<ReadContext>, row_starts: [u64; 2] },
    Many(Box<Snapshot>),
}

impl Files {
    pub(crate) fn open(path: &Path, options: &OpenOptions) -> Result<Self> {
        let context = ReadContext::new(options, 0);
        match DataFile::open(path, &context) {
            Ok(file) => Ok(Self::One { row_starts: [0, file.rows()], file: Arc::new(file), context }),
            Err(_) if path.is_dir() => Ok(Self::Many(Box::new(Snapshot::open(path, options)?))),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn id(&self) -> ContentId {
        match self {
            Self::One { file, .. } => file.id(),
            Self::Many(snapshot) => snapshot.id,
        }
    }

    pub(crate) fn metadata(&self) -> Result<Metadata> {
        match self {
            Self::One { file, .. } => file.metadata(),
            Self::Many(snapshot) => Ok(snapshot.metadata.clone()),
        }
    }

    /// The size of all the files.
    pub(crate) fn bytes(&self) -> u64 {
        match self {
            Self::One { file, .. } => file.bytes(),
            Self::Many(snapshot) => snapshot.bytes,
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.row_starts().len() - 1
    }

    /// From the last file that has an array of this name, with that file's number.
    pub(crate) fn find_array(&self, name: &str) -> Result<Option<(usize, StoredArray)>> {
        for &number in self.with_arrays().iter().rev() {
            if let Some(array) = self.get(number)?.find_array(name)? {
                return Ok(Some((number, array)));
            }
        }
        Ok(None)
    }

    /// Sorted by name.
    pub(crate) fn arrays(&self) -> Result<Vec<ArrayInfo>> {
        let mut by_name = BTreeMap::new();
        for &number in self.with_arrays() {
            for array in self.get(number)?.arrays() {
                let info = array?.info;
                by_name.insert(info.name().to_owned(), info);
            }
        }
        Ok(by_name.into_values().collect())
    }

    /// The numbers of the files that may have named arrays.
    fn with_arrays(&self) -> &[usize] {
        match self {
            Self::One { .. } => &[0],
            Self::Many(snapshot) => &snapshot.with_arrays,
        }
    }
}

impl FileSet for Files {
    fn context(&self) -> &ReadContext {
        match self {
            Self::One { context, .. } => context,
            Self::Many(snapshot) => &snapshot.context,
        }
    }

    fn schema(&self) -> &Schema {
        match self {
            Self::One { file, .. } => file.schema(),
            Self::Many(snapshot) => &snapshot.schema,
        }
    }

    fn row_starts(&self) -> &[u64] {
        match self {
            Self::One { row_starts, .. } => row_starts,
            Self::Many(snapshot) => &snapshot.row_starts,
        }
    }

    fn get(&self, number: usize) -> Result<Arc<DataFile>> {
        match self {
            Self::One { file, .. } => Ok(Arc::clone(file)),
            Self::Many(snapshot) => snapshot.file(number),
        }
    }
}
