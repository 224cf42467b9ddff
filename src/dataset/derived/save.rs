//! Copying a dataset's rows to a file.

use std::path::Path;

use crate::Result;
use crate::dataset::directory::audience_of;
use crate::dataset::{ContentId, Dataset, WriteOptions, Writer};

impl Dataset {
    /// Copies the rows, the metadata and the named arrays to a single-file dataset, and returns its id. A new file is
    /// no more widely readable than those that it comes from.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<ContentId> {
        self.save_with(path, &WriteOptions::new())
    }

    /// As [`save`](Self::save), with a compression or other options.
    pub fn save_with(&self, path: impl AsRef<Path>, options: &WriteOptions) -> Result<ContentId> {
        let mut writer = Writer::create_for(path.as_ref(), options, &audience_of(&self.stored_paths()))?;
        self.copy_into(&mut writer)?;
        writer.finish()
    }

    pub(crate) fn copy_into(&self, writer: &mut Writer) -> Result<()> {
        writer.set_schema(self.schema().clone())?;
        self.metadata()?.into_iter().try_for_each(|(key, value)| writer.set_metadata(key, value))?;
        self.for_each_page(|_, page| writer.write(page))?;
        for info in self.arrays()? {
            writer.write_array_as(&info, |sink| self.copy_array(info.name(), sink))?;
        }
        Ok(())
    }
}
