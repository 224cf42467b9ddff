//! The files that make up an open dataset.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::directory::Snapshot;
use super::{ArrayInfo, ContentId, Metadata, OpenOptions, Schema};
use crate::Result;
use crate::file::{DataFile, ReadContext, StoredArray};

/// A snapshot of a dataset's files, numbered in row order.
///
/// Those that have rows store the same columns in the same order. A directory may have files with no rows, or no
/// files at all.
#[derive(Debug)]
pub(crate) enum Files {
    One(Arc<DataFile>, Arc<ReadContext>),
    Many(Box<Snapshot>),
}

impl Files {
    pub(crate) fn open(path: &Path, options: &OpenOptions) -> Result<Self> {
        let context = ReadContext::new(options, 0);
        match DataFile::open(path, &context) {
            Ok(file) => Ok(Self::One(Arc::new(file), context)),
            Err(_) if path.is_dir() => Ok(Self::Many(Box::new(Snapshot::open(path, options)?))),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn context(&self) -> &ReadContext {
        match self {
            Self::One(_, context) => context,
            Self::Many(snapshot) => &snapshot.context,
        }
    }

    pub(crate) fn id(&self) -> ContentId {
        match self {
            Self::One(file, _) => file.id(),
            Self::Many(snapshot) => snapshot.id,
        }
    }

    /// All the stored columns. A level is nullable if it is in any file.
    pub(crate) fn schema(&self) -> &Schema {
        match self {
            Self::One(file, _) => file.schema(),
            Self::Many(snapshot) => &snapshot.schema,
        }
    }

    pub(crate) fn metadata(&self) -> Result<Metadata> {
        match self {
            Self::One(file, _) => file.metadata(),
            Self::Many(snapshot) => Ok(snapshot.metadata.clone()),
        }
    }

    pub(crate) fn rows(&self) -> u64 {
        match self {
            Self::One(file, _) => file.rows(),
            Self::Many(snapshot) => snapshot.row_starts[snapshot.entries.len()],
        }
    }

    /// The size of all the files.
    pub(crate) fn bytes(&self) -> u64 {
        match self {
            Self::One(file, _) => file.bytes(),
            Self::Many(snapshot) => snapshot.bytes,
        }
    }

    pub(crate) fn count(&self) -> usize {
        match self {
            Self::One(..) => 1,
            Self::Many(snapshot) => snapshot.entries.len(),
        }
    }

    /// File `number`, opened if need be. Hold it only while it is in use: descriptors and mappings are bounded.
    #[inline]
    pub(crate) fn get(&self, number: usize) -> Result<Arc<DataFile>> {
        match self {
            Self::One(file, _) => Ok(Arc::clone(file)),
            Self::Many(snapshot) => snapshot.file(number),
        }
    }

    /// The dataset's rows that file `number` holds.
    #[inline]
    pub(crate) fn rows_of(&self, number: usize) -> Range<u64> {
        match self {
            Self::One(file, _) => 0..file.rows(),
            Self::Many(snapshot) => snapshot.row_starts[number]..snapshot.row_starts[number + 1],
        }
    }

    /// The number of the file that holds a row of the dataset.
    #[inline]
    pub(crate) fn holding(&self, row: u64) -> usize {
        match self {
            Self::One(..) => 0,
            Self::Many(snapshot) => snapshot.row_starts[1..].partition_point(|&end| end <= row),
        }
    }

    /// From the last file that has an array of this name.
    pub(crate) fn find_array(&self, name: &str) -> Result<Option<(Arc<DataFile>, StoredArray)>> {
        for &number in self.with_arrays().iter().rev() {
            let file = self.get(number)?;
            if let Some(array) = file.find_array(name)? {
                return Ok(Some((file, array)));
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
            Self::One(..) => &[0],
            Self::Many(snapshot) => &snapshot.with_arrays,
        }
    }
}
