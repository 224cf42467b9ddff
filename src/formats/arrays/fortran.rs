//! Reading a column-major array row by row, in bounded memory.
//!
//! The file is a sequence of lanes, one for each position within a row, and each holds that position's element of
//! every row. A band of rows is gathered from all the lanes, and handed out transposed.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use super::Layout;
use crate::disk::ReadAt;
use crate::formats::reshape::scatter;
use crate::{Progress, Result};

/// Large, so that the piece of each lane is worth a read.
const BAND_BYTES: usize = 96 << 20;

/// Lanes no longer than this are read whole, many at a time.
const SHORT_LANE_BYTES: usize = 4 << 10;

pub(super) struct Transposer {
    file: Arc<File>,
    start: u64,
    shape: Vec<usize>,
    element_bytes: usize,
    progress: Progress,
    /// These rows' piece of each lane, lane after lane.
    band: Vec<u8>,
    band_rows: Range<usize>,
    next_row: usize,
}

impl Transposer {
    pub(super) fn new(file: Arc<File>, start: u64, layout: &Layout, progress: &Progress) -> Self {
        let (shape, element_bytes, progress) = (layout.shape.clone(), layout.element_bytes, progress.clone());
        Self { file, start, shape, element_bytes, progress, band: Vec::new(), band_rows: 0..0, next_row: 0 }
    }

    /// Fills `block` with the next whole rows.
    pub(super) fn read(&mut self, mut block: &mut [u8]) -> Result<()> {
        const TILE_ROWS: usize = 64;
        let row_bytes = self.lanes() * self.element_bytes;
        while !block.is_empty() {
            if self.next_row == self.band_rows.end {
                self.read_band(self.next_row..self.shape[0].min(self.next_row + (BAND_BYTES / row_bytes).max(1)))?;
            }
            let rows = TILE_ROWS.min(block.len() / row_bytes).min(self.band_rows.end - self.next_row);
            let tile;
            (tile, block) = block.split_at_mut(rows * row_bytes);
            let skipped = (self.next_row - self.band_rows.start) * self.element_bytes;
            let pieces = self.band.chunks_exact(self.band_rows.len() * self.element_bytes);
            for (piece, position) in pieces.zip(row_major_positions(&self.shape[1..])) {
                scatter(&piece[skipped..], self.element_bytes, &mut tile[position * self.element_bytes..], row_bytes);
            }
            self.next_row += rows;
        }
        Ok(())
    }

    fn lanes(&self) -> usize {
        self.shape[1..].iter().product()
    }

    fn read_band(&mut self, rows: Range<usize>) -> Result<()> {
        let (lane_bytes, piece_bytes) = (self.shape[0] * self.element_bytes, rows.len() * self.element_bytes);
        let lanes_per_read = if lane_bytes <= SHORT_LANE_BYTES { (1 << 20) / lane_bytes } else { 1 };
        self.band.resize(self.lanes() * piece_bytes, 0);
        let (mut offset, mut lanes) = (self.start + (rows.start * self.element_bytes) as u64, Vec::new());
        for pieces in self.band.chunks_mut(lanes_per_read * piece_bytes) {
            if lanes_per_read == 1 {
                self.file.read_into(pieces, offset)?;
            } else {
                lanes.resize((pieces.len() / piece_bytes - 1) * lane_bytes + piece_bytes, 0);
                self.file.read_into(&mut lanes, offset)?;
                for (piece, lane) in pieces.chunks_exact_mut(piece_bytes).zip(lanes.chunks(lane_bytes)) {
                    piece.copy_from_slice(&lane[..piece_bytes]);
                }
            }
            offset += (lanes_per_read * lane_bytes) as u64;
            self.progress.advance(pieces.len() as u64)?;
        }
        self.band_rows = rows;
        Ok(())
    }
}

/// For each element of a shape in column-major order, its position in row-major order. Never ends.
fn row_major_positions(shape: &[usize]) -> impl Iterator<Item = usize> {
    let strides: Vec<usize> = (1..=shape.len()).map(|after| shape[after..].iter().product()).collect();
    let (mut index, mut position) = (vec![0; shape.len()], 0);
    std::iter::repeat_with(move || {
        let current = position;
        for dimension in 0..shape.len() {
            (index[dimension], position) = (index[dimension] + 1, position + strides[dimension]);
            if index[dimension] < shape[dimension] {
                break;
            }
            (index[dimension], position) = (0, position - shape[dimension] * strides[dimension]);
        }
        current
    })
}
