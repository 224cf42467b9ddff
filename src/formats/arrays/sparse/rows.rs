//! Entries, given row by row, as batches in SciPy's canonical form: each row's indices rise, and repeats are summed.

use std::mem::take;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use crate::error::{ensure, err};
use crate::formats::limits::MAX_ROW_BYTES;
use crate::{Array, Batch, Column, DType, LogicalType, Progress, RefResourceView, Result};

/// A batch ends with the row that brings it to this many entries or rows.
const BATCH_ITEMS: usize = 1 << 18;

pub(super) struct Rows<'a> {
    shape: [u64; 2],
    dtype: DType,
    progress: &'a Progress,
    emit: &'a mut dyn FnMut(Batch) -> Result<()>,
    /// The row that takes entries now. Its own come after the last offset.
    open_row: u64,
    offsets: Vec<u64>,
    indices: Vec<u64>,
    values: Vec<u8>,
}

impl<'a> Rows<'a> {
    pub(super) fn new(
        shape: [u64; 2],
        dtype: DType,
        progress: &'a Progress,
        emit: &'a mut dyn FnMut(Batch) -> Result<()>,
    ) -> Self {
        Self { shape, dtype, progress, emit, open_row: 0, offsets: vec![0], indices: Vec::new(), values: Vec::new() }
    }

    /// Adds entries to a row, which is no earlier than the last one.
    #[inline]
    pub(super) fn push(&mut self, row: u64, columns: &[i64], values: &[u8]) -> Result<()> {
        self.close_rows_before(row)?;
        if let Some(column) = columns.iter().find(|&&column| column as u64 >= self.shape[1]) {
            return Err(err!(Malformed, "the entry at ({row}, {column}) lies outside the shape {:?}", self.shape));
        }
        self.indices.extend_from_slice(bytemuck::cast_slice(columns));
        self.values.extend_from_slice(values);
        let bytes = size_of_val(&self.indices[..]) + self.values.len();
        ensure!(bytes <= MAX_ROW_BYTES, Limit, "row {row} takes more than the limit of {MAX_ROW_BYTES} bytes");
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<()> {
        self.close_rows_before(self.shape[0])?;
        self.emit_batch()
    }

    fn close_rows_before(&mut self, row: u64) -> Result<()> {
        while self.open_row < row {
            let start = self.offsets[self.offsets.len() - 1] as usize;
            if !self.indices[start..].is_sorted_by(|left, right| left < right) {
                self.make_canonical(start);
            }
            self.offsets.push(self.indices.len() as u64);
            self.open_row += 1;
            if self.indices.len().max(self.offsets.len()) >= BATCH_ITEMS {
                self.emit_batch()?;
            }
        }
        Ok(())
    }

    fn make_canonical(&mut self, start: usize) {
        let size = self.dtype.size();
        let values = self.values.split_off(start * size);
        let mut entries: Vec<(u64, &[u8])> = self.indices.drain(start..).zip(values.chunks(size)).collect();
        entries.sort_by_key(|(index, _)| *index);
        for repeats in entries.chunk_by(|left, right| left.0 == right.0) {
            let end = self.values.len();
            self.indices.push(repeats[0].0);
            self.values.extend_from_slice(repeats[0].1);
            repeats[1..].iter().for_each(|(_, value)| add(self.dtype, &mut self.values[end..], value));
        }
    }

    fn emit_batch(&mut self) -> Result<()> {
        self.progress.advance(0)?;
        let offsets = RefResourceView::from(std::mem::replace(&mut self.offsets, vec![0]));
        let values = Array::from_bytes(RefResourceView::copy_of(&self.values)?, self.dtype, &[self.indices.len()])?;
        self.values.clear();
        let width = self.shape[1];
        let indices = match take(&mut self.indices) {
            wide if width > 1 << 32 => Array::from(wide),
            narrow => Array::from(narrow.into_iter().map(|index| index as u32).collect::<Vec<_>>()),
        };
        let indices = Column::ragged(indices, offsets.clone())?.with_logical_type(LogicalType::SparseIndices(width))?;
        (self.emit)(Batch::new([("indices", indices), ("values", Column::ragged(values, offsets)?)])?)
    }
}

/// Adds as NumPy does: integers wrap around, and truth values are joined by "or".
fn add(dtype: DType, sum: &mut [u8], value: &[u8]) {
    fn add_floats<T: Pod + std::ops::Add<Output = T>>(sum: &mut [u8], value: &[u8]) {
        for (sum, value) in sum.chunks_mut(size_of::<T>()).zip(value.chunks(size_of::<T>())) {
            sum.copy_from_slice(bytes_of(&(pod_read_unaligned::<T>(sum) + pod_read_unaligned::<T>(value))));
        }
    }
    match dtype {
        DType::Bool => sum[0] |= value[0],
        DType::F16 => add_floats::<half::f16>(sum, value),
        DType::F32 | DType::Complex64 => add_floats::<f32>(sum, value),
        DType::F64 | DType::Complex128 => add_floats::<f64>(sum, value),
        _ => {
            let widen = |bytes: &[u8]| bytes.iter().rev().fold(0u64, |wide, &byte| wide << 8 | u64::from(byte));
            sum.copy_from_slice(&widen(sum).wrapping_add(widen(value)).to_le_bytes()[..value.len()]);
        }
    }
}
