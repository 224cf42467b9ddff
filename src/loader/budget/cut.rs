//! Cutting the rows into chunks, and finding what those take in memory.

use std::sync::OnceLock;

use crate::file::IO_THREADS;
use crate::loader::order::{ChunkCutter, Chunks};
use crate::loader::source::Source;
use crate::parallel::for_each;
use crate::store::{REQUESTS_AT_ONCE, Reuse};
use crate::table::Access;
use crate::{Progress, Result};

const ROWS_PER_TASK: u64 = 8 << 10;
const TASKS_PER_ROUND: u64 = 64;

/// The chunks under one cap, and the memory that their chosen columns take.
#[derive(Clone, Debug)]
pub(super) struct Cut {
    pub(super) chunks: Chunks,
    /// The most that a chunk takes, large rows aside.
    pub(super) chunk_bytes: u64,
    /// The ragged rows that pass the cap, and so are chunks by themselves, each with what it takes.
    pub(super) large_rows: Vec<(u64, u64)>,
}

impl Cut {
    /// Chunks of a weight of at most `cap`. For ragged rows, that reads every offset.
    pub(super) fn new(source: &Source, cap: u64, progress: &Progress) -> Result<Self> {
        if source.sizes.row_weight.is_some() {
            return Ok(Self::estimate(source, cap));
        }
        progress.add_total(source.rows.saturating_mul(8));
        let mut cutter = ChunkCutter::new(cap);
        let mut large_rows = Vec::new();
        let mut source_starts = source.selection.numbering.source_starts.iter().peekable();
        let mut open_bytes = 0;
        let mut chunk_bytes = 0;
        for first in (0..source.rows).step_by((TASKS_PER_ROUND * ROWS_PER_TASK) as usize) {
            let tasks = (source.rows - first).div_ceil(ROWS_PER_TASK).min(TASKS_PER_ROUND);
            let sizes: Vec<_> = (0..tasks).map(|_| OnceLock::new()).collect();
            let threads = if source.table.is_remote() { REQUESTS_AT_ONCE } else { IO_THREADS };
            for_each(sizes.len(), threads, |task| {
                let start = first + task as u64 * ROWS_PER_TASK;
                let end = source.rows.min(start + ROWS_PER_TASK);
                let mut fetch = source.fetch(Access::Copy, Reuse::Again);
                let _ = sizes[task].set(source.table.measure(std::slice::from_ref(&(start..end)), &mut fetch)?);
                source.count(fetch.tally);
                progress.advance((end - start) * 8)
            })?;
            for (row, size) in (first..).zip(sizes.iter().filter_map(OnceLock::get).flatten()) {
                if size.weight > cap {
                    large_rows.push((row, size.bytes.saturating_add(last_offsets(source))));
                }
                // A mixture's sources are each cut by themselves.
                while source_starts.next_if_eq(&&row).is_some() {
                    cutter.close();
                }
                let bytes = if size.weight > cap { size.bytes.min(cap) } else { size.bytes };
                open_bytes = if cutter.push(size.weight) { bytes } else { open_bytes + bytes };
                chunk_bytes = chunk_bytes.max(open_bytes);
            }
        }
        Ok(Self { chunks: cutter.finish(), chunk_bytes: chunk_bytes + last_offsets(source), large_rows })
    }

    /// Reads nothing. It is exact for rows of one size, and for others its chunks take no less than the real ones.
    pub(super) fn estimate(source: &Source, cap: u64) -> Self {
        let chunks = Chunks::even(source.rows, source.sizes.row_weight.unwrap_or(0), cap);
        let chunk_bytes = match source.sizes.row_weight {
            Some(_) => source.bytes_of(chunks.rows_of(0).end),
            None => cap,
        };
        Self { chunks, chunk_bytes: chunk_bytes.saturating_add(last_offsets(source)), large_rows: Vec::new() }
    }
}

/// Each ragged level has one offset more than it has lists.
fn last_offsets(source: &Source) -> u64 {
    source.table.columns().iter().map(|column| 8 * column.field.depth as u64).sum()
}
