//! Cutting rows into chunks that are capped in bytes.

use std::ops::Range;
use std::sync::Arc;

/// Consecutive runs of rows. Each takes as many rows as fit in the cap, and at least one.
#[derive(Clone, Debug)]
pub(in crate::loader) enum Chunks {
    /// Rows of one size need no table.
    Even { rows: u64, rows_per_chunk: u64 },
    /// The first row of each chunk, then the number of rows.
    Listed(Arc<[u64]>),
}

impl Chunks {
    pub(in crate::loader) fn even(rows: u64, row_bytes: u64, cap: u64) -> Self {
        Self::Even { rows, rows_per_chunk: (cap / row_bytes.max(1)).clamp(1, rows.max(1)) }
    }

    pub(in crate::loader) fn count(&self) -> u64 {
        match self {
            Self::Even { rows, rows_per_chunk } => rows.div_ceil(*rows_per_chunk),
            Self::Listed(starts) => starts.len() as u64 - 1,
        }
    }

    pub(in crate::loader) fn rows_of(&self, chunk: u64) -> Range<u64> {
        match self {
            Self::Even { rows, rows_per_chunk } => chunk * rows_per_chunk..((chunk + 1) * rows_per_chunk).min(*rows),
            Self::Listed(starts) => starts[chunk as usize]..starts[chunk as usize + 1],
        }
    }

    pub(super) fn containing(&self, row: u64) -> u64 {
        match self {
            Self::Even { rows_per_chunk, .. } => row / rows_per_chunk,
            Self::Listed(starts) => starts.partition_point(|&start| start <= row) as u64 - 1,
        }
    }
}

/// Makes [`Chunks`] from rows of any size, given in order.
#[derive(Debug)]
pub(in crate::loader) struct ChunkCutter {
    cap: u64,
    starts: Vec<u64>,
    rows: u64,
    open_bytes: u64,
}

impl ChunkCutter {
    pub(in crate::loader) fn new(cap: u64) -> Self {
        Self { cap, starts: Vec::new(), rows: 0, open_bytes: u64::MAX }
    }

    /// Adds a row, and says whether it starts a chunk.
    #[inline]
    pub(in crate::loader) fn push(&mut self, row_bytes: u64) -> bool {
        self.open_bytes = self.open_bytes.saturating_add(row_bytes);
        let starts_chunk = self.open_bytes > self.cap;
        if starts_chunk {
            self.starts.push(self.rows);
            self.open_bytes = row_bytes;
        }
        self.rows += 1;
        starts_chunk
    }

    /// Has the next row start a chunk.
    pub(in crate::loader) fn close(&mut self) {
        self.open_bytes = u64::MAX;
    }

    pub(in crate::loader) fn finish(mut self) -> Chunks {
        self.starts.push(self.rows);
        Chunks::Listed(self.starts.into())
    }
}
