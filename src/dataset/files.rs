//! The files that make up an open dataset.

use std::collections::BTreeMap;
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::path::Path;
use std::sync::Arc;

use super::directory::Snapshot;
use super::{ArrayInfo, ContentId, Metadata, OpenOptions, Schema};
use crate::file::{DataFile, ReadContext, StoredArray};
use crate::parallel::for_each;
use crate::store::{Expected, Purpose};
use crate::table::FileSet;
use crate::url::is_url;
use crate::{Error, ErrorKind, Progress, Result};

/// Each takes several threads, and their buffers.
const REMOTE_FILES_VERIFIED_AT_ONCE: usize = 4;

/// A snapshot of a dataset's files. A directory may have files with no rows, or no files at all.
#[derive(Debug)]
pub(crate) enum Files {
    One { file: Arc<DataFile>, context: Arc<ReadContext>, row_starts: [u64; 2] },
    Many(Box<Snapshot>),
}

impl Files {
    pub(crate) fn open(path: &Path, options: &OpenOptions) -> Result<Self> {
        if is_url(path) {
            return Self::open_url(path, options);
        }
        match Self::open_file(path, options) {
            Err(_) if path.is_dir() => Self::open_directory(path, options),
            outcome => outcome,
        }
    }

    /// Asking what a URL names would be one more round trip, so what its name suggests is tried first.
    fn open_url(url: &Path, options: &OpenOptions) -> Result<Self> {
        let mut ways = [Self::open_directory, Self::open_file];
        if url.extension().is_some_and(|extension| extension == "resv") {
            ways.reverse();
        }
        let is = |error: &Error, kind| error.io_error().is_some_and(|error| error.kind() == kind);
        let may_be_other = |error: &Error| {
            is(error, NotFound) || is(error, PermissionDenied) || error.kind() == ErrorKind::Unsupported
        };
        match ways[0](url, options) {
            Err(first) if may_be_other(&first) => ways[1](url, options).map_err(|second| {
                let is_page = second.kind() == ErrorKind::Unsupported && first.kind() == ErrorKind::Unsupported;
                if is(&second, NotFound) || is(&second, PermissionDenied) || is_page { first } else { second }
            }),
            outcome => outcome,
        }
    }

    fn open_file(path: &Path, options: &OpenOptions) -> Result<Self> {
        let context = ReadContext::new(path, options, Purpose::default())?;
        let file = DataFile::open(path, &Expected::default(), &context)?;
        Ok(Self::One { row_starts: [0, file.rows()], file: Arc::new(file), context })
    }

    fn open_directory(path: &Path, options: &OpenOptions) -> Result<Self> {
        Ok(Self::Many(Box::new(Snapshot::open(path, options)?)))
    }

    /// Checks every stored byte, and that a directory has not lost its newest manifest.
    pub(crate) fn verify(&self, progress: &Progress) -> Result<()> {
        if let Self::Many(snapshot) = self {
            snapshot.directory.check_none_lost(progress)?;
        }
        let at_once = if self.context().is_remote() { REMOTE_FILES_VERIFIED_AT_ONCE } else { 1 };
        for_each(self.count(), at_once, |number| self.get(number)?.verify_at_source(progress))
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
        self.open_ahead(self.with_arrays())?;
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
