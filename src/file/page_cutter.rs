//! Deciding where pages end, and how large checksum blocks are. Both depend on the rows alone, not on how they were batched.

use std::ops::Range;

use super::layout::{BLOCK_BYTES, MAX_PAGE_ITEMS};
use crate::Column;
use crate::sys::DIRECT_ALIGNMENT;

/// The default page of a table of few columns.
pub(crate) const USUAL_PAGE_BYTES: usize = 4 << 20;

/// With more columns, a chunk of the default window shuffle has only a few blocks of each. A page is then as large as
/// such a chunk, so that the chunk is one read, and no block is read for two chunks.
const MOST_COLUMNS_OF_A_USUAL_PAGE: usize = 48;
const CHUNK_PAGE_BYTES: usize = 1 << 20;
/// A column costs about 140 bytes in every page, for its two index entries, its record word and its padding.
const LEAST_SEGMENT_BYTES: usize = 1 << 10;
const LARGEST_PAGE_BYTES: usize = 256 << 20;

/// A run of rows is read column by column, each widened to whole blocks. In a table with this many columns, whose values
/// have at most this many bytes on average, the widening would be most of what is read.
const MANY_COLUMNS: usize = 8;
const NARROW_VALUE_BYTES: usize = 64;
/// The smallest that the format allows.
const SMALL_BLOCK_BYTES: usize = DIRECT_ALIGNMENT;

#[derive(Debug)]
pub(super) struct PageCutter {
    /// `None` for the default.
    page_bytes: Option<usize>,
    rows: usize,
    bytes: usize,
    block_bytes: usize,
}

/// The rows that go into the open page.
pub(super) struct Cut {
    pub(super) rows: Range<usize>,
    pub(super) starts_page: bool,
    pub(super) ends_page: bool,
}

impl PageCutter {
    pub(super) fn new(page_bytes: Option<usize>) -> Self {
        Self { page_bytes, rows: 0, bytes: 0, block_bytes: BLOCK_BYTES }
    }

    /// The size of checksum block that suits the page that rows last went into.
    pub(super) fn block_bytes(&self) -> usize {
        self.block_bytes
    }

    /// Rows in the open page.
    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    /// Takes as many of `rows` as fit into the open page, and at least one if that is empty.
    pub(super) fn take(&mut self, columns: &[&Column], rows: Range<usize>) -> Cut {
        let bytes_of = |count: usize| -> usize {
            columns.iter().map(|column| page_bytes_of(column, rows.start..rows.start + count)).sum()
        };
        let page_bytes = self.page_bytes.unwrap_or_else(|| default_page_bytes(columns.len()));
        let room = page_bytes.saturating_sub(self.bytes);
        let (mut fitting, mut most) = (0, rows.len().min(MAX_PAGE_ITEMS - self.rows));
        if bytes_of(most) <= room {
            fitting = most;
        }
        while fitting < most {
            let middle = (fitting + most).div_ceil(2);
            if bytes_of(middle) <= room { fitting = middle } else { most = middle - 1 }
        }
        let starts_page = self.rows == 0;
        let count = fitting.max(starts_page.into());
        self.rows += count;
        self.bytes += bytes_of(count);
        self.block_bytes = block_bytes_for(columns.len(), self.rows, self.bytes);
        // Ending a page as soon as no row at all could follow lets a batch of exactly one page skip the buffer.
        let smallest_row: usize = columns.iter().map(|column| smallest_row_of(column)).sum();
        let ends_page = count < rows.len() || self.bytes + smallest_row > page_bytes;
        if ends_page {
            (self.rows, self.bytes) = (0, 0);
        }
        Cut { rows: rows.start..rows.start + count, starts_page, ends_page }
    }
}

fn default_page_bytes(columns: usize) -> usize {
    match columns {
        0..=MOST_COLUMNS_OF_A_USUAL_PAGE => USUAL_PAGE_BYTES,
        _ => (columns * LEAST_SEGMENT_BYTES).clamp(CHUNK_PAGE_BYTES, LARGEST_PAGE_BYTES),
    }
}

/// For a page of this many columns, rows and bytes.
fn block_bytes_for(columns: usize, rows: usize, bytes: usize) -> usize {
    let is_narrow = columns >= MANY_COLUMNS && bytes <= columns * rows * NARROW_VALUE_BYTES;
    // Segments that fit in a small block are read whole either way.
    if is_narrow && bytes > columns * SMALL_BLOCK_BYTES { SMALL_BLOCK_BYTES } else { BLOCK_BYTES }
}

/// Values and offsets. Masks do not count, since a batch may or may not carry one for the same rows.
fn page_bytes_of(column: &Column, rows: Range<usize>) -> usize {
    let (mut items, mut bytes) = (rows, 0);
    for level in 0..column.depth() {
        bytes += items.len() * size_of::<u64>();
        items = column.items_under(level, items);
    }
    // Items of no size count as a byte, which keeps a page of the default size under the limit on them.
    bytes + items.len() * column.values().row_bytes().max(1)
}

fn smallest_row_of(column: &Column) -> usize {
    if column.depth() > 0 { size_of::<u64>() } else { column.values().row_bytes().max(1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_page_follows_the_columns_up_to_a_bound() {
        let kib = [48, 49, 1000, 5000, 100_000, 1 << 20].map(|columns| default_page_bytes(columns) >> 10);
        assert_eq!(kib, [4096, 1024, 1024, 5000, 100_000, 262_144]);
    }
}
