//! Sorting a matrix's entries in bounded memory: sorted runs go to a scratch file, and are merged from there.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use crate::error::InFile;
use crate::formats::source::{Span, from_io};
use crate::{Progress, Result};

/// 32 MiB of them.
const RUN_ENTRIES: usize = 1 << 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    pub(super) row: u64,
    pub(super) column: u64,
    /// With room for the largest type.
    pub(super) value: [u8; 16],
}

impl Entry {
    pub(super) fn new(row: u64, column: u64, value: &[u8]) -> Self {
        let mut entry = Self { row, column, value: [0; 16] };
        entry.value[..value.len()].copy_from_slice(value);
        entry
    }
}

/// Orders entries by row. Those of one row keep the order that they came in.
pub(super) struct Sorter<'a> {
    directory: &'a Path,
    entries: Vec<Entry>,
    scratch: Option<File>,
    /// The entries in the scratch file. Each run but the last has [`RUN_ENTRIES`].
    spilled: u64,
}

impl<'a> Sorter<'a> {
    pub(super) fn new(directory: &'a Path) -> Self {
        Self { directory, entries: Vec::new(), scratch: None, spilled: 0 }
    }

    #[inline]
    pub(super) fn push(&mut self, entry: Entry) -> Result<()> {
        if self.entries.len() == RUN_ENTRIES {
            self.spill().in_file(self.directory)?;
        }
        self.entries.push(entry);
        Ok(())
    }

    fn spill(&mut self) -> std::io::Result<()> {
        self.entries.sort_by_key(|entry| entry.row);
        let scratch = self.scratch.take().map_or_else(|| tempfile::tempfile_in(self.directory), Ok)?;
        self.scratch.insert(scratch).write_all(bytemuck::cast_slice(&self.entries))?;
        self.spilled += self.entries.len() as u64;
        self.entries.clear();
        Ok(())
    }

    pub(super) fn drain(mut self, mut visit: impl FnMut(&Entry) -> Result<()>) -> Result<()> {
        if self.scratch.is_some() {
            self.spill().in_file(self.directory)?;
        }
        let Some(scratch) = self.scratch.map(Arc::new) else {
            self.entries.sort_by_key(|entry| entry.row);
            return self.entries.iter().try_for_each(visit);
        };
        drop(self.entries);
        let mut runs = Vec::new();
        for start in (0..self.spilled).step_by(RUN_ENTRIES) {
            runs.push(Run::open(&scratch, start, (self.spilled - start).min(RUN_ENTRIES as u64))?);
        }
        let mut heads: BinaryHeap<_> =
            runs.iter().enumerate().map(|(number, run)| Reverse((run.head.row, number))).collect();
        while let Some(mut lowest) = heads.peek_mut() {
            let run = &mut runs[lowest.0.1];
            visit(&run.head)?;
            if run.advance()? {
                lowest.0.0 = run.head.row;
            } else {
                PeekMut::pop(lowest);
            }
        }
        Ok(())
    }
}

struct Run {
    reader: BufReader<Span>,
    head: Entry,
    left: u64,
}

impl Run {
    /// `count` is at least 1.
    fn open(scratch: &Arc<File>, first: u64, count: u64) -> Result<Self> {
        let size = size_of::<Entry>() as u64;
        let span = Span::new(Arc::clone(scratch), first * size..(first + count) * size, &Progress::new());
        let mut run = Self { reader: BufReader::with_capacity(64 << 10, span), head: Entry::zeroed(), left: count };
        run.advance().map(|_| run)
    }

    /// Whether there was another entry.
    fn advance(&mut self) -> Result<bool> {
        if self.left == 0 {
            return Ok(false);
        }
        self.left -= 1;
        self.reader.read_exact(bytemuck::bytes_of_mut(&mut self.head)).map_err(from_io)?;
        Ok(true)
    }
}
