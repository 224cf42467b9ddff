//! Launching the kernels of `kernels/select.cu`.

use bytemuck::{Pod, Zeroable};

use super::context::{Kernel, Module};
use super::job::{Bytes, Failure, Job, common_unit};
use crate::Result;
use crate::compute::backend::{FixedRows, Items, Stencil};
use crate::compute::predicate::{MAX_TERMS, Term};
use crate::cuda::{Device, sys};

/// Items whose marks one warp writes: `MARKED_ROWS * ROW`.
const MARKED_TILE: usize = 1024;
const MARKED_BLOCK: usize = 8 * MARKED_TILE;

/// `THREADS * SCAN_ITEMS`.
const SCAN_BLOCK: usize = 2048;

/// The size of `State` in `kernels/look_back.cuh`.
const STATE_BYTES: usize = 32;

/// `WARPS * SHARE` in `copy_if`.
fn one_pass_block(width: usize) -> usize {
    if width > 4 { 6144 } else { 12_288 }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Program {
    len: usize,
    terms: [Term; MAX_TERMS],
}

impl Program {
    fn of(terms: &[Term]) -> Self {
        let mut program = Self { len: terms.len(), ..Self::zeroed() };
        program.terms[..terms.len()].copy_from_slice(terms);
        program
    }
}

/// Scratch memory with a bit for each of `len` items, and the number of set bits before each tile.
#[derive(Clone, Copy)]
pub(super) struct Marks {
    bits: u64,
    starts: u64,
    len: usize,
}

/// Whether [`Job::select_in_one_pass`] can take these items.
pub(super) fn suits_one_pass(items: Items<'_, Device>, stencil: Stencil<'_, Device>, out: Bytes<'_>) -> bool {
    items.are(&stencil) && stencil.width <= 8 && common_unit([stencil.width], [stencil.bytes, out]) == stencil.width
}

impl Job {
    /// Selects the stencil's own elements into `out`, which could hold them all. The job's total is their number.
    pub(super) fn select_in_one_pass(&mut self, stencil: Stencil<'_, Device>, out: Bytes<'_>) -> Result<()> {
        self.check_device(&[stencil.bytes, out])?;
        let len = stencil.len();
        if len == 0 {
            return Ok(());
        }
        let blocks = len.div_ceil(one_pass_block(stencil.width));
        let (states, report) = (self.block_states(blocks)?, self.report(Failure::Impossible)?);
        let program = Program::of(stencil.terms);
        let arguments = arguments![stencil.bytes.address(), len, program, out.address(), states, report];
        // SAFETY: the kernel reads `len` aligned elements, writes at most as many, and has a state for each block.
        unsafe { self.launch(Kernel(Module::Select, "copy_if", Some(stencil.width)), blocks, arguments) }
    }

    /// The job's total is the number of marks.
    pub(super) fn mark(&mut self, stencil: Stencil<'_, Device>) -> Result<Marks> {
        self.check_device(&[stencil.bytes])?;
        let (len, mut elements) = (stencil.len(), stencil.bytes.address());
        if len == 0 {
            return Ok(Marks { bits: 0, starts: 0, len });
        }
        // A complex number need only be aligned as its parts are, and the kernel reads it whole.
        if !elements.is_multiple_of(stencil.width as u64) {
            let (from, bytes) = (elements, stencil.bytes.len());
            elements = self.scratch(bytes)?;
            // SAFETY: both buffers hold `bytes` bytes.
            self.queue("aligning a stencil", |stream| unsafe {
                sys::cuMemcpyDtoDAsync_v2(elements, from, bytes, stream)
            })?;
        }
        let tiles = len.div_ceil(MARKED_TILE);
        let (bits, counts) = (self.scratch(tiles * MARKED_TILE / 8)?, self.scratch(tiles * 8)?);
        let starts = self.scratch((tiles + 1) * 8)?;
        let arguments = arguments![elements, len, Program::of(stencil.terms), bits, counts];
        // SAFETY: the kernel reads `len` aligned elements, and writes the bits and the count of each tile.
        unsafe {
            self.launch(Kernel(Module::Select, "mark", Some(stencil.width)), len.div_ceil(MARKED_BLOCK), arguments)
        }?;
        self.scan(0, counts, tiles, starts)?;
        Ok(Marks { bits, starts, len })
    }

    /// Writes the marked items to `out`, which has room for exactly those.
    pub(super) fn compact(&mut self, items: Items<'_, Device>, marks: Marks, out: Bytes<'_>) -> Result<()> {
        let Items::Values(values, width) = items else { return self.compact_at(None, marks, out.address()) };
        self.check_device(&[values, out])?;
        if out.len() == 0 {
            return Ok(());
        }
        if common_unit([width], [values, out]) == width {
            return self.compact_at(Some((values.address(), width)), marks, out.address());
        }
        let positions = self.scratch(out.len() / width * 8)?;
        self.compact_at(None, marks, positions)?;
        self.gather_rows_at(FixedRows::packed(values, width), positions, false, out)
    }

    fn compact_at(&mut self, values: Option<(u64, usize)>, Marks { bits, starts, len }: Marks, out: u64) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        let (kernel, values) = match values {
            Some((address, width)) => (Kernel(Module::Select, "compact", Some(width)), address),
            None => (Kernel(Module::Select, "positions", None), 0),
        };
        // SAFETY: the kernel reads the marks and `len` aligned values, and writes one item for each mark.
        unsafe { self.launch(kernel, len.div_ceil(MARKED_BLOCK), arguments![values, len, bits, starts, out]) }
    }

    /// Writes the `len + 1` running sums of `ends[i] - starts[i]`, where `starts` may be 0 for zeros. The job's total
    /// is the last sum.
    pub(super) fn scan(&mut self, starts: u64, ends: u64, len: usize, sums: u64) -> Result<()> {
        let blocks = len.div_ceil(SCAN_BLOCK).max(1);
        let (states, report) = (self.block_states(blocks)?, self.report(Failure::Impossible)?);
        let arguments = arguments![starts, ends, len, sums, states, report];
        // SAFETY: the buffers have the lengths above, and the kernel has a state for each block.
        unsafe { self.launch(Kernel(Module::Select, "scan", None), blocks, arguments) }
    }

    /// The zeroed states through which blocks pass on their sums. A lone block needs none.
    fn block_states(&mut self, blocks: usize) -> Result<u64> {
        if blocks == 1 {
            return Ok(0);
        }
        let states = self.scratch(blocks * STATE_BYTES)?;
        // SAFETY: the range is the scratch memory just made.
        self.queue("clearing scratch memory", |stream| unsafe {
            sys::cuMemsetD32Async(states, 0, blocks * STATE_BYTES / 4, stream)
        })?;
        Ok(states)
    }
}
