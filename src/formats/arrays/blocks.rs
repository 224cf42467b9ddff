//! Reading an array's rows in order, a block at a time.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::fortran::Transposer;
use super::{Extent, Layout};
use crate::error::{InFile, ensure};
use crate::formats::limits::{MAX_EMPTY_ROWS, MAX_ROW_BYTES};
use crate::formats::source::{Stream, from_io};
use crate::resource::Pool;
use crate::{Progress, RefResourceView, RefResourceViewMut, Result};

/// What the blocks of one import share.
pub(super) struct Reading<'a> {
    pub(super) pool: Pool,
    pub(super) progress: &'a Progress,
    /// Where a compressed array that must be read out of order is unpacked.
    pub(super) scratch: &'a Path,
}

impl<'a> Reading<'a> {
    pub(super) fn new(progress: &'a Progress, scratch: &'a Path) -> Self {
        Self { pool: Pool::host(160 << 20), progress, scratch }
    }

    pub(super) fn buffer(&self, len: usize) -> Result<RefResourceViewMut<u8>> {
        RefResourceViewMut::new(self.pool.take(len)?)
    }
}

enum Order {
    RowMajor(Stream),
    Fortran(Transposer),
}

/// Row-major blocks of one array, in its stored byte order.
pub(super) struct Blocks {
    order: Order,
    row_bytes: usize,
    rows_left: usize,
}

impl Blocks {
    /// `layout` has at least one dimension.
    pub(super) fn open(file: &Arc<File>, extent: &Extent, layout: &Layout, reading: &Reading<'_>) -> Result<Self> {
        let (rows, row_bytes) = (layout.shape[0], layout.row_bytes());
        ensure!(row_bytes <= MAX_ROW_BYTES, Limit, "a row of {row_bytes} bytes; the limit is {MAX_ROW_BYTES}");
        ensure!(
            row_bytes > 0 || rows <= MAX_EMPTY_ROWS,
            Limit,
            "{rows} rows of no size; the limit is {MAX_EMPTY_ROWS}"
        );
        let order = match (layout.is_fortran, extent.start_in_file()) {
            (false, _) => Order::RowMajor(extent.open(file, reading.progress)?),
            (true, Some(start)) => Order::Fortran(Transposer::new(Arc::clone(file), start, layout, reading.progress)),
            (true, None) => {
                let mut unpacked = tempfile::tempfile_in(reading.scratch).in_file(reading.scratch)?;
                let mut stream = extent.open(file, reading.progress)?;
                std::io::copy(&mut stream.by_ref().take(layout.byte_len() as u64), &mut unpacked).map_err(from_io)?;
                check_ended(&mut stream)?;
                reading.progress.add_total(layout.byte_len() as u64);
                Order::Fortran(Transposer::new(Arc::new(unpacked), 0, layout, reading.progress))
            }
        };
        Ok(Self { order, row_bytes, rows_left: rows })
    }

    /// The next `rows` rows, which must exist.
    pub(super) fn read(&mut self, rows: usize, reading: &Reading<'_>) -> Result<RefResourceView<u8>> {
        let mut block = reading.buffer(rows * self.row_bytes)?;
        self.rows_left -= rows;
        match &mut self.order {
            Order::Fortran(transposer) => transposer.read(&mut block)?,
            Order::RowMajor(stream) => {
                stream.read_exact(&mut block).map_err(from_io)?;
                if self.rows_left == 0 {
                    check_ended(stream)?;
                }
            }
        }
        Ok(block.freeze())
    }
}

/// Reaching the end is also what makes a decompressor check its checksum.
fn check_ended(stream: &mut Stream) -> Result<()> {
    ensure!(stream.read(&mut [0]).map_err(from_io)? == 0, Malformed, "more bytes follow the array");
    Ok(())
}

/// The row counts of blocks of about `block_bytes`. No rows make one empty block, which carries the types.
pub(super) fn block_rows(rows: usize, row_bytes: usize, block_bytes: usize) -> impl Iterator<Item = usize> + Send {
    let step = (block_bytes / row_bytes.max(1)).max(1);
    (0..rows.max(1)).step_by(step).map(move |first| step.min(rows - first))
}
