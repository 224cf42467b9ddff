//! The segments of a page's columns.

use super::blocks::Owner;
use super::index::Page;
use super::layout::{MAX_PAGE_ITEMS, Segment, segments_of};
use super::open::DataFile;
use crate::Result;
use crate::batch::{Field, Schema};
use crate::error::{InFile, err};

/// A column, and where its segments come among those of a page.
#[derive(Clone, Debug)]
pub(crate) struct StoredColumn {
    pub(crate) field: Field,
    first_segment: usize,
}

impl StoredColumn {
    /// Every column of files with this schema.
    pub(crate) fn all(schema: &Schema) -> Vec<Self> {
        let mut next = 0;
        let place = |field: &Field| {
            let first_segment = next;
            next += segments_of(field);
            Self { field: field.clone(), first_segment }
        };
        schema.fields().iter().map(place).collect()
    }

    fn end_segment(&self) -> usize {
        self.first_segment + segments_of(&self.field)
    }
}

/// One column's segments in one page: for each level a mask, and then offsets or, at the last, values.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ColumnSegments<'a> {
    pub(crate) field: &'a Field,
    pub(crate) segments: &'a [Segment],
}

impl<'a> ColumnSegments<'a> {
    /// Shares out what [`DataFile::segments`] gave for these columns.
    pub(crate) fn each(columns: &'a [StoredColumn], mut segments: &'a [Segment]) -> impl Iterator<Item = Self> {
        columns.iter().map_while(move |StoredColumn { field, .. }| {
            Some(Self { field, segments: segments.split_off(..segments_of(field))? })
        })
    }

    /// A byte for each item. It is empty if nothing is missing in this page.
    pub(crate) fn mask(self, level: usize) -> &'a Segment {
        &self.segments[2 * level]
    }

    /// A level's `u64` offsets, one more than it has items and starting at 0; or the last level's values.
    pub(crate) fn data(self, level: usize) -> &'a Segment {
        &self.segments[2 * level + 1]
    }

    /// The items of a level, going by the length of its data. Unknown if they take no bytes.
    pub(crate) fn sized_items(self, level: usize) -> Option<usize> {
        match self.data(level).len() {
            len if level < self.field.depth => Some((len / size_of::<u64>()).saturating_sub(1)),
            len => len.checked_div(self.field.item_bytes()),
        }
    }

    /// Items of no size go by their mask, and without one there are the most that there can be.
    pub(super) fn items(self, level: usize) -> usize {
        let mask = self.mask(level);
        self.sized_items(level).unwrap_or(if mask.is_empty() { MAX_PAGE_ITEMS } else { mask.len() })
    }

    /// Fails unless the lengths agree with each other and with the page.
    fn check(self, page: &Page) -> Result<()> {
        for level in 0..=self.field.depth {
            let items = if level == 0 { page.len() } else { self.items(level) };
            let needed = match level < self.field.depth {
                true => (items + 1).checked_mul(size_of::<u64>()),
                false => items.checked_mul(self.field.item_bytes()),
            };
            let data = self.data(level);
            if needed != Some(data.len()) {
                let error = err!(Malformed, "a segment of {} bytes does not hold {items} items", data.len());
                return Err(error.at_byte(data.offset));
            }
            let mask = self.mask(level);
            let fits = self.field.is_nullable(level) && mask.len() == items;
            if !mask.is_empty() && !fits {
                let error = err!(Malformed, "a mask of {} bytes does not fit level {level}", mask.len());
                return Err(error.at_byte(mask.offset));
            }
        }
        Ok(())
    }
}

impl DataFile {
    /// The checked segments of some columns in one page, column after column.
    pub(crate) fn segments(&self, page: &Page, columns: &[StoredColumn]) -> Result<Vec<Segment>> {
        let mut segments = Vec::new();
        // Neighbours in the file are looked up together.
        for neighbours in columns.chunk_by(|column, next| column.end_segment() == next.first_segment) {
            let first = &neighbours[0];
            let start = segments.len();
            let count = neighbours[neighbours.len() - 1].end_segment() - first.first_segment;
            segments.resize(start + count, Segment::default());
            let owner =
                |field: &'_ Field, error| Owner::Column { name: field.name(), page: page.number }.name_in(error);
            let loaded = self.index.segments(page.number, first.first_segment, &mut segments[start..]);
            loaded.map_err(|error| owner(&first.field, error)).in_file(self.path())?;
            for column in ColumnSegments::each(neighbours, &segments[start..]) {
                column.check(page).map_err(|error| owner(column.field, error)).in_file(self.path())?;
            }
        }
        Ok(segments)
    }
}
