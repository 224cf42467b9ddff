//! A column of text or bytes whose values are read straight into it.

use std::io::Read;

use crate::error::ensure;
use crate::formats::limits::MAX_ROW_BYTES;
use crate::formats::source::from_io;
use crate::{Bool, Column, LogicalType, Result};

/// The most that a stated size may reserve before its bytes arrive.
const TRUSTED_BYTES: u64 = 64 << 20;

pub(super) struct Strings {
    bytes: Vec<u8>,
    offsets: Vec<u64>,
    present: Vec<Bool>,
}

impl Strings {
    pub(super) fn with_capacity(bytes: u64) -> Self {
        Self { bytes: Vec::with_capacity(bytes.min(TRUSTED_BYTES) as usize), offsets: vec![0], present: Vec::new() }
    }

    pub(super) fn rows(&self) -> usize {
        self.present.len()
    }

    /// The capacity that another batch like this one needs.
    pub(super) fn room_for_as_many(&self) -> u64 {
        (self.bytes.len() + self.bytes.len() / 4) as u64
    }

    /// Adds all of `value` as a row, and returns it.
    pub(super) fn read(&mut self, value: impl Read, expected_bytes: u64) -> Result<&[u8]> {
        check_size(expected_bytes)?;
        let start = self.bytes.len();
        self.bytes.reserve(expected_bytes.min(TRUSTED_BYTES) as usize);
        let len = value.take(MAX_ROW_BYTES as u64 + 1).read_to_end(&mut self.bytes).map_err(from_io)?;
        check_size(len as u64)?;
        self.offsets.push(self.bytes.len() as u64);
        self.present.push(Bool::TRUE);
        Ok(&self.bytes[start..])
    }

    /// Adds missing values until there are this many rows.
    pub(super) fn pad_to(&mut self, rows: usize) {
        self.offsets.resize(rows + 1, self.bytes.len() as u64);
        self.present.resize(rows, Bool::FALSE);
    }

    /// For text, the caller has checked each value.
    pub(super) fn finish(self, logical_type: LogicalType) -> Result<Column> {
        masked(Column::ragged(self.bytes, self.offsets)?.labelled(logical_type), self.present)
    }
}

fn check_size(bytes: u64) -> Result<()> {
    ensure!(bytes <= MAX_ROW_BYTES as u64, Limit, "it is larger than the {} GiB of one row", MAX_ROW_BYTES >> 30);
    Ok(())
}

/// The column, with a mask only if a row is missing.
pub(super) fn masked(column: Column, present: Vec<Bool>) -> Result<Column> {
    if present.contains(&Bool::FALSE) { column.with_validity(present) } else { Ok(column) }
}
