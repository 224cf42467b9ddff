//! How large the rows are: on average from the index, and one by one from the offsets where that matters.

use std::ops::Range;
use std::sync::OnceLock;

use super::order::{ChunkCutter, Chunks};
use super::pages::for_each_page;
use super::source::Source;
use crate::batch::check_offsets;
use crate::dataset::Field;
use crate::error::err;
use crate::file::{ColumnSegments, IO_THREADS, StoredColumn};
use crate::parallel::for_each;
use crate::{Progress, Result};

const ROWS_PER_TASK: u64 = 8 << 10;
const TASKS_PER_ROUND: usize = 64;

/// The bytes that one item of a level adds to a row's decoded size. This is part of the row order.
fn decoded_bytes(field: &Field, level: usize) -> u64 {
    let bytes = if level < field.depth { 8 } else { field.item_bytes() as u64 };
    bytes + u64::from(bytes > 0 && field.is_nullable(level))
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
    /// The most that a chunk takes, large rows aside.
    pub(super) chunk_bytes: u64,
    /// The most that a row takes, large rows aside.
    pub(super) row_bytes: u64,
    /// The ragged rows that pass the cap, and so are chunks by themselves, each with what it takes.
    pub(super) large_rows: Vec<(u64, u64)>,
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
                    for (level, items) in items.iter_mut().enumerate().skip(1) {
                        *items += stored_items(&segments, &column.field, level).unwrap_or(0) as u64;
                    }
                }
                progress.advance(0)
            })?;
        }
        items.iter_mut().for_each(|items| items[0] = source.rows);
        let decoded = columns.iter().zip(&items).map(|(column, items)| weigh(&column.field, items));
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
        columns.map(|(choice, items)| weigh(&choice.unit, items)).fold(0, u64::saturating_add)
    }

    /// Cuts the rows into chunks of at most `cap` decoded bytes. For ragged rows, that reads every offset.
    pub(super) fn cut(&self, source: &Source, cap: u64, progress: &Progress) -> Result<Cut> {
        let Some(row_bytes) = self.row_bytes else { return cut_ragged(source, cap, progress) };
        let chunks = Chunks::even(source.rows, row_bytes, cap);
        let unit_bytes = source.selection.columns.iter().map(|choice| decoded_bytes(&choice.unit, 0)).sum();
        let held = |rows| source.selection.units_of(rows).end.saturating_mul(unit_bytes);
        Ok(Cut { chunk_bytes: held(chunks.rows_of(0)), row_bytes: held(0..1), chunks, large_rows: Vec::new() })
    }
}

/// The items of a level in one page; unknown if they take no bytes.
fn stored_items(segments: &ColumnSegments, field: &Field, level: usize) -> Option<usize> {
    if level < field.depth {
        return Some(segments.offsets(level).len() / 8 - 1);
    }
    segments.values().len().checked_div(field.item_bytes())
}

fn weigh(field: &Field, items: &[u64]) -> u64 {
    let levels = items.iter().enumerate();
    levels.map(|(level, items)| items.saturating_mul(decoded_bytes(field, level))).fold(0, u64::saturating_add)
}

#[derive(Clone, Copy, Default)]
struct RowSize {
    decoded: u64,
    held: u64,
}

fn cut_ragged(source: &Source, cap: u64, progress: &Progress) -> Result<Cut> {
    let chosen =
        |column: &StoredColumn| source.selection.columns.iter().any(|choice| choice.unit.name == column.field.name);
    let columns: Vec<_> = StoredColumn::all(source.dataset.files().schema())
        .into_iter()
        .map(|column| (chosen(&column), column))
        .collect();
    progress.add_total(source.rows.saturating_mul(8));
    let mut cutter = ChunkCutter::new(cap);
    // Each level of a run of rows has one offset more than it has items, and the run may span two pages.
    let extra: u64 = source.selection.columns.iter().map(|choice| 16 * choice.unit.depth as u64).sum();
    let (mut open_bytes, mut chunk_bytes, mut row_bytes, mut large_rows) = (0, 0, 0, Vec::new());
    let mut next = 0;
    while next < source.rows {
        let (first, mut tasks) = (next, Vec::new());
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
        for (row, size) in (first..).zip(tasks.iter().filter_map(|(_, sizes)| sizes.get()).flatten()) {
            if size.decoded > cap {
                large_rows.push((row, size.held.saturating_add(extra)));
            }
            let held = size.held.min(cap);
            open_bytes = if cutter.push(size.decoded) { held } else { open_bytes + held };
            (chunk_bytes, row_bytes) = (open_bytes.max(chunk_bytes), held.max(row_bytes));
        }
    }
    Ok(Cut { chunks: cutter.finish(), chunk_bytes: chunk_bytes + extra, row_bytes: row_bytes + extra, large_rows })
}

/// The sizes of some rows of one page.
fn measure_rows(source: &Source, columns: &[(bool, StoredColumn)], rows: Range<u64>) -> Result<Vec<RowSize>> {
    let found = source.dataset.first_page_of(rows)?;
    let weight = |(is_chosen, column): &(bool, StoredColumn), level| RowSize {
        decoded: decoded_bytes(&column.field, level),
        held: if *is_chosen { decoded_bytes(&column.field, level) } else { 0 },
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
                let checked =
                    check_offsets(&offsets, stored_items(&segments, &column.1.field, level + 1).unwrap_or(usize::MAX));
                checked.map(|_| offsets).map_err(|error| err!(Malformed, "{error}").at_byte(segment.span().start))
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
