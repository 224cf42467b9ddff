//! How large the rows are: on average from the index, and one by one from the offsets where that matters.

use std::ops::Range;
use std::sync::OnceLock;

use super::order::{ChunkCutter, Chunks};
use super::pages::for_each_page;
use super::selection::Choice;
use super::source::Source;
use crate::batch::check_offsets;
use crate::dataset::Field;
use crate::dataset::file::{IO_THREADS, StoredColumn};
use crate::error::err;
use crate::parallel::for_each;
use crate::{Progress, Result};

const ROWS_PER_TASK: u64 = 8 << 10;
const TASKS_PER_ROUND: usize = 64;

/// The bytes that one item of a level adds to a row's decoded size. Masks add none.
fn decoded_bytes(field: &Field, level: usize) -> u64 {
    if level < field.depth { 8 } else { field.item_bytes() as u64 }
}

/// The bytes that one item of a level takes in memory.
fn held_bytes(field: &Field, level: usize) -> u64 {
    decoded_bytes(field, level) + u64::from(field.is_nullable(level))
}

/// What the index says about sizes.
#[derive(Debug)]
pub(super) struct Totals {
    /// The decoded size of an epoch, over all columns whether chosen or not.
    pub(super) decoded_bytes: u64,
    /// The decoded size of each row, if they are all alike.
    row_bytes: Option<u64>,
    /// For each chosen column, the number of items at each level under its units.
    pub(super) items: Vec<Vec<u64>>,
}

/// The chunks under one cap, and the memory that their chosen columns take.
#[derive(Clone, Debug)]
pub(super) struct Cut {
    pub(super) chunks: Chunks,
    /// The most that a chunk of several rows takes.
    pub(super) usual_bytes: u64,
    /// The most that one row takes.
    pub(super) largest_row_bytes: u64,
}

impl Totals {
    pub(super) fn measure(source: &Source, progress: &Progress) -> Result<Self> {
        let (selection, dataset) = (&source.selection, &source.dataset);
        if let Some(windows) = selection.windows {
            let row_bytes = windows.stride.saturating_mul(selection.columns[0].item_bytes as u64);
            let units = if source.rows == 0 { 0 } else { selection.units_of(0..source.rows).end };
            let decoded_bytes = source.rows.saturating_mul(row_bytes);
            return Ok(Self { decoded_bytes, row_bytes: Some(row_bytes), items: vec![vec![units]] });
        }
        let schema = dataset.files().schema();
        let columns = StoredColumn::all(schema);
        let mut items: Vec<Vec<u64>> = columns.iter().map(|column| vec![0; column.field.depth + 1]).collect();
        let is_ragged = columns.iter().any(|column| column.field.depth > 0);
        if is_ragged {
            for_each_page(dataset, |_, file, page| {
                for (column, items) in columns.iter().zip(&mut items).filter(|(column, _)| column.field.depth > 0) {
                    let segments = file.column_segments(&page, column)?;
                    for level in 1..column.field.depth {
                        items[level] += segments.offsets(level).len() as u64 / 8 - 1;
                    }
                    let values = segments.values().len().checked_div(column.field.item_bytes());
                    items[column.field.depth] += values.unwrap_or(segments.mask(column.field.depth).len()) as u64;
                }
                progress.advance(0)
            })?;
        }
        items.iter_mut().for_each(|items| items[0] = source.rows);
        let decoded = columns.iter().zip(&items).map(|(column, items)| weigh(&column.field, items, decoded_bytes));
        let row_bytes = columns.iter().map(|column| decoded_bytes(&column.field, 0)).fold(0, u64::saturating_add);
        let chosen = selection.columns.iter().map(|choice| Ok(items[schema.position(choice.unit.name())?].clone()));
        Ok(Self {
            decoded_bytes: decoded.fold(0, u64::saturating_add),
            row_bytes: (!is_ragged).then_some(row_bytes),
            items: chosen.collect::<Result<_>>()?,
        })
    }

    /// The memory that the chosen columns of the whole dataset take.
    pub(super) fn held_bytes(&self, source: &Source) -> u64 {
        let columns = source.selection.columns.iter().zip(&self.items);
        columns.map(|(choice, items)| weigh(&choice.unit, items, held_bytes)).fold(0, u64::saturating_add)
    }

    /// Cuts the rows into chunks of at most `cap` decoded bytes. For ragged rows, that reads every offset.
    pub(super) fn cut(&self, source: &Source, cap: u64, progress: &Progress) -> Result<Cut> {
        let Some(row_bytes) = self.row_bytes else { return cut_ragged(source, cap, progress) };
        let chunks = Chunks::even(source.rows, row_bytes, cap);
        let unit_bytes = source.selection.columns.iter().map(|choice| held_bytes(&choice.unit, 0)).sum();
        let held = |rows| source.selection.units_of(rows).end.saturating_mul(unit_bytes);
        Ok(Cut { usual_bytes: held(chunks.rows_of(0)), largest_row_bytes: held(0..1), chunks })
    }
}

fn weigh(field: &Field, items: &[u64], bytes_at: fn(&Field, usize) -> u64) -> u64 {
    let levels = items.iter().enumerate();
    levels.map(|(level, items)| items.saturating_mul(bytes_at(field, level))).fold(0, u64::saturating_add)
}

#[derive(Clone, Copy, Default)]
struct RowSize {
    decoded: u64,
    held: u64,
}

fn cut_ragged(source: &Source, cap: u64, progress: &Progress) -> Result<Cut> {
    let chosen = |column: &StoredColumn| source.selection.columns.iter().any(|choice| choice.unit.name == column.field.name);
    let columns: Vec<_> =
        StoredColumn::all(source.dataset.files().schema()).into_iter().map(|column| (chosen(&column), column)).collect();
    progress.add_total(source.rows.saturating_mul(8));
    let mut cutter = ChunkCutter::new(cap);
    let (mut open_bytes, mut usual_bytes, mut largest_row_bytes) = (0, 0, 0);
    let mut next = 0;
    while next < source.rows {
        let mut tasks = Vec::new();
        while next < source.rows && tasks.len() < TASKS_PER_ROUND {
            let rows = source.dataset.first_page_of(next..source.rows.min(next + ROWS_PER_TASK))?.rows.len() as u64;
            tasks.push((next..next + rows, OnceLock::new()));
            next += rows;
        }
        for_each(tasks.len(), IO_THREADS, |task| {
            let (rows, sizes) = &tasks[task];
            let _ = sizes.set(measure_rows(source, &columns, rows.clone())?);
            progress.advance((rows.end - rows.start) * 8)
        })?;
        for size in tasks.iter().filter_map(|(_, sizes)| sizes.get()).flatten() {
            largest_row_bytes = size.held.max(largest_row_bytes);
            if cutter.push(size.decoded) {
                open_bytes = size.held;
            } else {
                open_bytes += size.held;
                usual_bytes = open_bytes.max(usual_bytes);
            }
        }
    }
    // Each level of a run of rows has one offset more than it has items, and the run may span two pages.
    let extra: u64 = source.selection.columns.iter().map(|choice: &Choice| 16 * choice.unit.depth as u64).sum();
    Ok(Cut { chunks: cutter.finish(), usual_bytes: usual_bytes + extra, largest_row_bytes: largest_row_bytes + extra })
}

/// The sizes of some rows of one page.
fn measure_rows(source: &Source, columns: &[(bool, StoredColumn)], rows: Range<u64>) -> Result<Vec<RowSize>> {
    let found = source.dataset.first_page_of(rows)?;
    let weight = |(is_chosen, column): &(bool, StoredColumn), level| RowSize {
        decoded: decoded_bytes(&column.field, level),
        held: if *is_chosen { held_bytes(&column.field, level) } else { 0 },
    };
    let mut fixed = RowSize::default();
    columns.iter().for_each(|column| fixed.add(weight(column, 0), 1));
    let mut sizes = vec![fixed; found.rows.len()];
    for column in columns.iter().filter(|(_, column)| column.field.depth > 0) {
        let segments = found.file.column_segments(&found.page, &column.1)?;
        // Where each row starts among the items of the present level, and where the last ends.
        let mut bounds: Vec<usize> = (found.rows.start..=found.rows.end).collect();
        for level in 0..column.1.field.depth {
            let (segment, items) = (segments.offsets(level), bounds[0]..bounds[sizes.len()]);
            let offsets = source.read_offsets(&found.file, segment, items.clone()).and_then(|offsets| {
                let checked = check_offsets(&offsets, segments.items_at(level + 1, &column.1.field));
                checked.map(|_| offsets).map_err(|error| err!(Malformed, "{error}").at_byte(segment.offset))
            });
            let offsets = offsets.map_err(|error| found.file.locate(error, &found.page, &column.1))?;
            bounds.iter_mut().for_each(|bound| *bound = offsets[*bound - items.start] as usize);
            let weight = weight(column, level + 1);
            sizes.iter_mut().zip(bounds.windows(2)).for_each(|(size, row)| size.add(weight, (row[1] - row[0]) as u64));
        }
    }
    Ok(sizes)
}

impl RowSize {
    #[inline]
    fn add(&mut self, item: Self, items: u64) {
        self.decoded = self.decoded.saturating_add(item.decoded.saturating_mul(items));
        self.held = self.held.saturating_add(item.held.saturating_mul(items));
    }
}
