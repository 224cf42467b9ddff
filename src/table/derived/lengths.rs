//! Passes over the offsets of all of a table's rows.

use std::ops::Range;
use std::sync::OnceLock;

use crate::error::err;
use crate::file::IO_THREADS;
use crate::parallel::for_each;
use crate::resource::Pool;
use crate::store::{REQUESTS_AT_ONCE, Reuse};
use crate::table::{Access, Fetch, Located, RowSize, Table, locate_all};
use crate::{Progress, Result};

const ROWS_PER_TASK: u64 = 8 << 10;
const TASKS_PER_ROUND: u64 = 64;
const IDLE_SCRATCH_BYTES: usize = 8 << 20;

/// An [`ItemIndex`] takes half a byte a row, and finding an item reads the offsets of this many.
const ROWS_PER_MARK: u64 = 16;

/// Has threads `read` something of each row, and visits that in row order.
fn in_rounds<'t, T: Copy + Send + Sync>(
    table: &'t dyn Table,
    progress: &Progress,
    read: impl for<'a> Fn(&'a (dyn Table + 't), Range<u64>, &mut Fetch<'a>) -> Result<Vec<T>> + Sync,
    mut visit: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let rows = table.rows();
    let scratch = Pool::host(IDLE_SCRATCH_BYTES);
    progress.add_total(rows.saturating_mul(8));
    for first in (0..rows).step_by((TASKS_PER_ROUND * ROWS_PER_TASK) as usize) {
        let tasks = (rows - first).div_ceil(ROWS_PER_TASK).min(TASKS_PER_ROUND);
        let results: Vec<_> = (0..tasks).map(|_| OnceLock::new()).collect();
        let threads = if table.is_remote() { REQUESTS_AT_ONCE } else { IO_THREADS };
        for_each(results.len(), threads, |task| {
            let start = first + task as u64 * ROWS_PER_TASK;
            let end = rows.min(start + ROWS_PER_TASK);
            let _ = results[task].set(read(table, start..end, &mut Fetch::new(Access::Copy, Reuse::Again, &scratch))?);
            progress.advance((end - start) * 8)
        })?;
        results.iter().filter_map(OnceLock::get).flatten().copied().try_for_each(&mut visit)?;
    }
    Ok(())
}

/// Visits the size of each row.
pub(crate) fn for_each_size(table: &dyn Table, progress: &Progress, mut visit: impl FnMut(RowSize)) -> Result<()> {
    in_rounds(
        table,
        progress,
        |table, rows, fetch| table.measure(&[rows], fetch),
        |size| {
            visit(size);
            Ok(())
        },
    )
}

/// The innermost items of the located rows before `row`.
#[inline]
pub(super) fn items_before(located: &Located<'_>, row: usize) -> usize {
    located.offsets.iter().fold(row, |item, offsets| offsets[item] as usize)
}

/// Visits the number of innermost items in each row. Fails unless the columns, at least one, agree on it.
pub(crate) fn for_each_length(
    table: &dyn Table,
    progress: &Progress,
    visit: impl FnMut(u64) -> Result<()>,
) -> Result<()> {
    in_rounds(table, progress, lengths_of, visit)
}

fn lengths_of<'a>(table: &'a (dyn Table + '_), rows: Range<u64>, fetch: &mut Fetch<'a>) -> Result<Vec<u64>> {
    let located = locate_all(table, std::slice::from_ref(&rows), fetch)?;
    let length = |column: usize, row| items_before(&located[column], row + 1) - items_before(&located[column], row);
    let name = |column: usize| table.columns()[column].field.name();
    let agreed = |(index, row): (usize, u64)| {
        let first = length(0, index);
        match (1..located.len()).find(|&column| length(column, index) != first) {
            None => Ok(first as u64),
            Some(other) => Err(err!(
                InvalidArgument,
                "row {row} has {first} items in the column {:?} and {} in {:?}; choose columns of equal lengths",
                name(0),
                length(other, index),
                name(other)
            )),
        }
    };
    rows.enumerate().map(agreed).collect()
}

/// Finds the rows that hold given items, where all the rows' items are laid end to end.
#[derive(Debug)]
pub(super) struct ItemIndex {
    /// The items before every [`ROWS_PER_MARK`] rows.
    marks: Vec<u64>,
    rows: u64,
    pub(super) items: u64,
}

impl ItemIndex {
    pub(super) fn new(table: &dyn Table, progress: &Progress) -> Result<Self> {
        let mut index = Self { marks: Vec::new(), rows: 0, items: 0 };
        for_each_length(table, progress, |len| {
            if index.rows.is_multiple_of(ROWS_PER_MARK) {
                index.marks.push(index.items);
            }
            index.rows += 1;
            index.items = index.items.saturating_add(len);
            Ok(())
        })?;
        Ok(index)
    }

    /// Rows that hold some items, at least one, and how many of their items come before those.
    pub(super) fn rows_around(&self, items: &Range<u64>) -> (Range<u64>, usize) {
        let first = self.marks.partition_point(|&mark| mark <= items.start) - 1;
        let end = self.marks.partition_point(|&mark| mark < items.end);
        let rows = first as u64 * ROWS_PER_MARK..self.rows.min(end as u64 * ROWS_PER_MARK);
        (rows, (items.start - self.marks[first]) as usize)
    }
}
