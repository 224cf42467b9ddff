//! Telling how a dataset's columns are stored.

use super::{Dataset, Footprint, WriteOptions};
use crate::Result;
use crate::file::{ColumnSegments, StoredColumn};
use crate::table::FileSet;

impl Dataset {
    /// The codec and the size of each column, in the order of the schema. It reads the whole index of each file.
    ///
    /// `None` for a derived dataset, which stores nothing itself.
    pub fn footprints(&self) -> Result<Option<Vec<Footprint>>> {
        if self.is_derived() {
            return Ok(None);
        }
        let files = self.files();
        let all = StoredColumn::all(files.schema());
        let chosen = self.schema().fields().iter().map(|field| Ok(all[self.stored_position(field.name())?].clone()));
        let columns: Vec<StoredColumn> = chosen.collect::<Result<_>>()?;
        let mut footprints = vec![Footprint::default(); columns.len()];
        let progress = self.progress();
        for number in 0..files.count() {
            let file = files.get(number)?;
            for page in 0..file.page_count() {
                progress.advance(0)?;
                let segments = file.segments(&file.page(page)?, &columns)?;
                for (column, footprint) in ColumnSegments::each(&columns, &segments).zip(&mut footprints) {
                    column.segments.iter().for_each(|segment| footprint.add(segment));
                }
            }
        }
        Ok(Some(footprints))
    }

    /// Adds the codecs with which a copy is compressed as this dataset is.
    pub(super) fn with_own_codecs(&self, options: WriteOptions) -> Result<WriteOptions> {
        let columns = self.footprints()?.unwrap_or_default();
        let arrays = self.arrays()?;
        let columns = self.schema().fields().iter().map(|field| field.name()).zip(&columns);
        let all = columns.chain(arrays.iter().map(|info| (info.name(), info.footprint())));
        Ok(all.fold(options, |options, (name, footprint)| {
            options.compression_of(name, footprint.codecs().first().copied().unwrap_or_default())
        }))
    }
}
