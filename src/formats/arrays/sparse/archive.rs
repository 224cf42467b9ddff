//! The arrays of a sparse file, each read in order.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use crate::compute::{Compute, Cpu, Scaling};
use crate::error::{ensure, err};
use crate::formats::arrays::blocks::{Blocks, Reading};
use crate::formats::arrays::layout::{Layout, Scalar};
use crate::formats::arrays::{Contents, Entry};
use crate::formats::source::{Source, from_io};
use crate::{Array, DType, LogicalType, RefResourceView, Result};

const BLOCK_BYTES: usize = 1 << 20;

pub(super) struct Archive<'a> {
    file: Arc<File>,
    contents: Contents,
    reading: &'a Reading<'a>,
}

impl<'a> Archive<'a> {
    pub(super) fn new(source: &Source, contents: Contents, reading: &'a Reading<'a>) -> Result<Self> {
        Ok(Self { file: source.open()?, contents, reading })
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.entry(name).is_ok()
    }

    fn entry(&self, name: &str) -> Result<&Entry> {
        let entry = self.contents.entries.iter().find(|entry| entry.name == name);
        entry.ok_or_else(|| err!(Malformed, "the sparse matrix lacks this array").in_array(name))
    }

    /// A short string of ASCII, in either of NumPy's types.
    pub(super) fn text(&self, name: &str) -> Result<String> {
        let mut bytes = Vec::new();
        let stream = self.entry(name)?.extent.open(&self.file, self.reading.progress)?;
        stream.take(64).read_to_end(&mut bytes).map_err(from_io)?;
        Ok(bytes.into_iter().filter(|&byte| byte != 0).map(char::from).collect())
    }

    /// As `i64`.
    pub(super) fn indices(&self, name: &'static str) -> Result<Elements<'a>> {
        self.elements(name, Some(DType::I64)).map_err(|error| error.in_array(name))
    }

    pub(super) fn values(&self, name: &'static str) -> Result<Elements<'a>> {
        self.elements(name, None).map_err(|error| error.in_array(name))
    }

    fn elements(&self, name: &'static str, dtype: Option<DType>) -> Result<Elements<'a>> {
        let entry = self.entry(name)?;
        let layout = entry.layout.as_ref().map_err(Clone::clone)?;
        let scalar = layout.number()?.clone();
        let is_number = scalar.logical_type == LogicalType::Plain && !matches!(scalar.dtype, DType::Struct(_));
        ensure!(is_number, Unsupported, "the array does not hold numbers");
        let flat = layout.flattened();
        Ok(Elements {
            name,
            blocks: Blocks::open(&self.file, &entry.extent, &flat, self.reading)?,
            reading: self.reading,
            shape: layout.shape.clone(),
            dtype: dtype.unwrap_or(scalar.dtype),
            scalar,
            left: layout.shape.iter().product(),
            unread: flat,
            buffer: RefResourceView::from(Vec::new()),
            used: 0,
        })
    }
}

/// An array's elements, in row-major order.
pub(super) struct Elements<'a> {
    name: &'static str,
    blocks: Blocks,
    reading: &'a Reading<'a>,
    shape: Vec<usize>,
    scalar: Scalar,
    /// What they are converted to.
    dtype: DType,
    left: usize,
    /// What `blocks` has yet to give.
    unread: Layout,
    buffer: RefResourceView<u8>,
    used: usize,
}

impl Elements<'_> {
    pub(super) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(super) fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(super) fn left(&self) -> usize {
        self.left
    }

    /// The bytes of the next `count` elements, which must exist.
    #[inline]
    pub(super) fn take(&mut self, count: usize) -> Result<&[u8]> {
        let len = count * self.dtype.size();
        while self.buffer.len() - self.used < len {
            self.read_block().map_err(|error| error.in_array(self.name))?;
        }
        self.left -= count;
        self.used += len;
        Ok(&self.buffer[self.used - len..self.used])
    }

    /// `count` is at least 1.
    pub(super) fn take_integers(&mut self, count: usize) -> Result<&[i64]> {
        self.take(count).map(bytemuck::cast_slice)
    }

    pub(super) fn next_index(&mut self) -> Result<u64> {
        let index = self.take_integers(1)?[0];
        index.try_into().map_err(|_| err!(Malformed, "{index} is negative").in_array(self.name))
    }

    pub(super) fn skip(&mut self, count: usize) -> Result<()> {
        (0..count).step_by(BLOCK_BYTES).try_for_each(|done| self.take(BLOCK_BYTES.min(count - done)).map(drop))
    }

    pub(super) fn skip_rest(&mut self) -> Result<()> {
        self.skip(self.left)
    }

    fn read_block(&mut self) -> Result<()> {
        let rows = (BLOCK_BYTES / self.unread.row_bytes().max(1)).max(1).min(self.unread.shape[0]);
        ensure!(rows > 0, Truncated, "the array ends too early");
        self.unread.shape[0] -= rows;
        let mut block = self.blocks.read(rows, self.reading)?;
        self.scalar.swap(block.as_mut_slice()?);
        let count = block.len() / self.scalar.dtype.size();
        let stored = Array::from_bytes(block, self.scalar.dtype, &[count])?;
        let converted = Cpu::new().threads(1).convert_array(&stored, self.dtype, Scaling::NONE)?;
        let rest = &self.buffer[self.used..];
        let mut joined = self.reading.buffer(rest.len() + converted.bytes().len())?;
        joined[..rest.len()].copy_from_slice(rest);
        joined[rest.len()..].copy_from_slice(converted.bytes());
        self.buffer = joined.freeze();
        self.used = 0;
        Ok(())
    }
}
