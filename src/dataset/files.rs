//! The files that make up an open dataset.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::file::{DataFile, ReadContext, StoredArray};
use super::{ArrayInfo, ContentId, Metadata, OpenOptions, Schema};
use crate::Result;

/// A snapshot of a dataset's files, numbered in row order. They all store the same columns in the same order.
#[derive(Debug)]
pub(crate) struct Files {
    context: Arc<ReadContext>,
    file: Arc<DataFile>,
}

impl Files {
    pub(crate) fn open(path: &Path, options: &OpenOptions) -> Result<Self> {
        let context = ReadContext::new(options, 0);
        Ok(Self { file: Arc::new(DataFile::open(path, &context)?), context })
    }

    pub(crate) fn context(&self) -> &ReadContext {
        &self.context
    }

    pub(crate) fn id(&self) -> ContentId {
        self.file.id()
    }

    /// All the stored columns.
    pub(crate) fn schema(&self) -> &Schema {
        self.file.schema()
    }

    pub(crate) fn metadata(&self) -> Result<Metadata> {
        self.file.metadata()
    }

    pub(crate) fn rows(&self) -> u64 {
        self.file.rows()
    }

    /// The size of all the files.
    pub(crate) fn bytes(&self) -> u64 {
        self.file.bytes()
    }

    pub(crate) fn count(&self) -> usize {
        1
    }

    /// File `number`, opened if need be. Hold it only while it is in use: descriptors and mappings are bounded.
    pub(crate) fn get(&self, _number: usize) -> Result<Arc<DataFile>> {
        Ok(Arc::clone(&self.file))
    }

    /// The dataset's rows that file `number` holds.
    pub(crate) fn rows_of(&self, _number: usize) -> Range<u64> {
        0..self.file.rows()
    }

    /// The number of the file that holds a row of the dataset.
    pub(crate) fn holding(&self, _row: u64) -> usize {
        0
    }

    pub(crate) fn find_array(&self, name: &str) -> Result<Option<(Arc<DataFile>, StoredArray)>> {
        Ok(self.file.find_array(name)?.map(|array| (Arc::clone(&self.file), array)))
    }

    /// Sorted by name.
    pub(crate) fn arrays(&self) -> Result<Vec<ArrayInfo>> {
        self.file.arrays().map(|array| Ok(array?.info)).collect()
    }
}
