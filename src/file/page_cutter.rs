//! Deciding where pages end. The cuts depend on the rows alone, not on how they were batched.

use std::ops::Range;

use super::layout::MAX_PAGE_ITEMS;
use crate::Column;

#[derive(Debug)]
pub(super) struct PageCutter {
    page_bytes: usize,
    rows: usize,
    bytes: usize,
}

/// The rows that go into the open page.
pub(super) struct Cut {
    pub(super) rows: Range<usize>,
    pub(super) starts_page: bool,
    pub(super) ends_page: bool,
}

impl PageCutter {
    pub(super) fn new(page_bytes: usize) -> Self {
        Self { page_bytes, rows: 0, bytes: 0 }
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
        let room = self.page_bytes.saturating_sub(self.bytes);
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
        // Ending a page as soon as no row at all could follow lets a batch of exactly one page skip the buffer.
        let smallest_row: usize = columns.iter().map(|column| smallest_row_of(column)).sum();
        let ends_page = count < rows.len() || self.bytes + smallest_row > self.page_bytes;
        if ends_page {
            (self.rows, self.bytes) = (0, 0);
        }
        Cut { rows: rows.start..rows.start + count, starts_page, ends_page }
    }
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
