//! Kernels queued on a stream, with the scratch memory that they use and the checks to make when they are done.

use bytemuck::{Pod, Zeroable};

use super::context::{Argument, Context, Kernel, Module, Report};
use crate::compute::Input;
use crate::compute::backend::{FixedRows, Indices, Spans, index_error, span_error};
use crate::compute::conversion::{Conversion, Presence, Route};
use crate::compute::strided::{Axis, MAX_AXES, StridedCopy};
use crate::cuda::{Device, Stream, check, sys};
use crate::{Error, RefResourceViewMut, Result};

/// `TILE` in `kernels/gather.cu`.
const GATHER_TILE: usize = 1024;

/// `TILE * SPAN_ROUNDS` in `kernels/gather.cu`.
const SPAN_TILE: usize = 4096;

/// `TILE` in `kernels/convert.cu`.
const CONVERT_TILE: usize = 4096;

pub(super) type Bytes<'a> = Input<'a, u8, Device>;

/// Its methods queue work and return. The buffers given to them must stay allocated, and those that they write
/// exclusive, until [`wait`](Self::wait) or the drop, which also waits. Each `out` has exactly the result's size.
pub(super) struct Job {
    pub stream: Stream,
    pub context: &'static Context,
    /// The column to name in errors of the work queued next.
    pub column: Option<String>,
    /// Whether the stream has passed everything queued.
    pub is_drained: bool,
    scratch: Vec<RefResourceViewMut<u8, Device>>,
    checks: Vec<Check>,
}

struct Check {
    report: Report,
    failure: Failure,
    column: Option<String>,
}

/// What a failed position means, and where the value at fault lies.
#[derive(Clone, Copy)]
pub(super) enum Failure {
    Impossible,
    Index { indices: u64, is_signed: bool, rows: usize },
    Span,
    Misfit { values: u64, conversion: Conversion },
}

/// `Conversion` in `kernels/convert.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ConversionArgument {
    tags: [u32; 2],
    widths: [u32; 2],
    scaling: [f64; 2],
    i64_bounds: [i64; 2],
    integer_range: [f64; 2],
    overflow_threshold: f32,
    is_scaled: u32,
    presence: [u64; 2],
}

/// `Axes` in `kernels/gather.cu`. The contiguous run is one more axis.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct AxesArgument {
    count: usize,
    axes: [[usize; 3]; MAX_AXES + 1],
}

/// The widest word, up to 16 bytes, that divides every size and address.
pub(super) fn common_unit(sizes: impl IntoIterator<Item = usize>, buffers: [Bytes<'_>; 2]) -> usize {
    let addresses = buffers.map(|buffer| buffer.address() as usize);
    1 << sizes.into_iter().chain(addresses).fold(16, |bits, number| bits | number).trailing_zeros()
}

impl Job {
    pub(super) fn new(stream: &Stream) -> Result<Self> {
        let context = Context::of(stream.device())?;
        Ok(Self { stream: stream.clone(), context, column: None, is_drained: true, scratch: vec![], checks: vec![] })
    }

    /// Waits for the stream, then returns the first failure of any kernel, or the total of the last.
    pub(super) fn wait(&mut self) -> Result<u64> {
        if !self.is_drained {
            self.stream.synchronize()?;
            self.is_drained = true;
        }
        let mut total = 0;
        for Check { report, failure, column } in std::mem::take(&mut self.checks) {
            if let Some(address) = report.failure() {
                let error = self.explain(address, failure)?;
                return Err(if let Some(name) = column { error.in_column(&name) } else { error });
            }
            total = report.total();
        }
        Ok(total)
    }

    fn explain(&self, address: u64, failure: Failure) -> Result<Error> {
        let position = !self.read_word(address, 8)? as usize;
        Ok(match failure {
            Failure::Impossible => unreachable!("this kernel reports no failures"),
            Failure::Index { indices, is_signed, rows } => {
                index_error(self.read_word(indices + position as u64 * 8, 8)?, is_signed, position, rows)
            }
            Failure::Span => span_error(position),
            Failure::Misfit { values, conversion } => {
                let width = conversion.from.size();
                let bits = self.read_word(values + (position * width) as u64, width)?;
                conversion.misfit(position, &bits.to_le_bytes()[..width])
            }
        })
    }

    fn read_word(&self, address: u64, width: usize) -> Result<u64> {
        let mut word = [0u8; 8];
        let (to, _current) = (word[..width].as_mut_ptr().cast(), self.stream.device().enter()?);
        // SAFETY: the address lies in a buffer of this job, and the stream is drained before `word` is read.
        let status = unsafe { sys::cuMemcpyDtoHAsync_v2(to, address, width, self.stream.handle()) };
        self.stream.finish(check(status, "reading a kernel's report"))?;
        Ok(u64::from_le_bytes(word))
    }

    /// Fails unless the buffers are on the stream's device.
    pub(super) fn check_device(&self, buffers: &[Bytes<'_>]) -> Result<()> {
        buffers.iter().try_for_each(|buffer| self.stream.device().check_same(buffer.space()))
    }

    /// The address of `len` bytes with arbitrary contents that last as long as the job.
    pub(super) fn scratch(&mut self, len: usize) -> Result<u64> {
        let memory = self.context.allocate(len)?;
        let address = Input::from(&memory).address();
        self.scratch.push(memory);
        Ok(address)
    }

    /// A kernel's `Report` argument.
    pub(super) fn report(&mut self, failure: Failure) -> Result<[u64; 3]> {
        let report = self.context.report()?;
        let argument = report.argument();
        self.checks.push(Check { report, failure, column: self.column.clone() });
        Ok(argument)
    }

    /// # Safety
    ///
    /// As for [`Context::launch`].
    pub(super) unsafe fn launch(&mut self, kernel: Kernel, blocks: usize, arguments: &[&dyn Argument]) -> Result<()> {
        self.is_drained = false;
        // SAFETY: the caller's promise.
        unsafe { self.context.launch(&self.stream, kernel, blocks, arguments) }
    }

    /// Makes a driver call that queues work on the stream.
    pub(super) fn queue(&mut self, doing: &str, call: impl FnOnce(sys::CUstream) -> sys::CUresult) -> Result<()> {
        self.is_drained = false;
        let _current = self.stream.device().enter()?;
        check(call(self.stream.handle()), doing)
    }

    pub(super) fn gather_rows(
        &mut self,
        rows: FixedRows<'_, Device>,
        indices: Indices<'_, Device>,
        out: Bytes<'_>,
    ) -> Result<()> {
        self.check_device(&[indices.bytes])?;
        self.gather_rows_at(rows, indices.bytes.address(), indices.is_signed, out)
    }

    /// `indices` is the address of one index for each row of `out`.
    pub(super) fn gather_rows_at(
        &mut self,
        rows: FixedRows<'_, Device>,
        indices: u64,
        is_signed: bool,
        out: Bytes<'_>,
    ) -> Result<()> {
        self.check_device(&[rows.bytes, out])?;
        if out.len() == 0 {
            return Ok(());
        }
        let unit = common_unit([rows.stride, rows.row_bytes], [rows.bytes, out]);
        let (stride, row_len, len) = (rows.stride / unit, rows.row_bytes / unit, out.len() / unit);
        let report = self.report(Failure::Index { indices, is_signed, rows: rows.count })?;
        let arguments =
            arguments![rows.bytes.address(), rows.count, stride, row_len, indices, len, out.address(), report];
        // SAFETY: the kernel reads only rows below the count, which lie in their buffer, and writes exactly `out`.
        unsafe { self.launch(Kernel(Module::Gather, "gather_rows", Some(unit)), len.div_ceil(GATHER_TILE), arguments) }
    }

    pub(super) fn gather_spans(
        &mut self,
        values: Bytes<'_>,
        item_bytes: usize,
        Spans { starts, offsets }: Spans<'_, Device>,
        out: Bytes<'_>,
    ) -> Result<()> {
        self.check_device(&[values, starts.bytes(), offsets.bytes(), out])?;
        if out.len() == 0 {
            return Ok(());
        }
        assert!(starts.len() > 0 && offsets.len() == starts.len() + 1, "items need spans, and spans their offsets");
        let unit = common_unit([item_bytes], [values, out]);
        let (items, item_len, len) = (values.len() / item_bytes, item_bytes / unit, out.len() / unit);
        let (spans, starts, offsets) = (starts.len(), starts.address(), offsets.address());
        let report = self.report(Failure::Span)?;
        let arguments =
            arguments![values.address(), items, item_len, starts, offsets, spans, len, out.address(), report];
        // SAFETY: the kernel searches within the spans, checks each item that it reads, and writes exactly `out`.
        unsafe { self.launch(Kernel(Module::Gather, "gather_spans", Some(unit)), len.div_ceil(SPAN_TILE), arguments) }
    }

    /// The copy was checked against both buffers.
    pub(super) fn copy_strided(&mut self, copy: &StridedCopy, from: Bytes<'_>, to: Bytes<'_>) -> Result<()> {
        self.check_device(&[from, to])?;
        if copy.run == 0 {
            return Ok(());
        }
        if copy.axes.is_empty() {
            // SAFETY: both buffers hold the run.
            let call = |stream| unsafe { sys::cuMemcpyDtoDAsync_v2(to.address(), from.address(), copy.run, stream) };
            return self.queue("copying device memory", call);
        }
        let unit = common_unit(copy.axes.iter().flat_map(|axis| [axis.from, axis.to, copy.run]), [from, to]);
        let run = Axis { len: copy.run / unit, from: unit, to: unit };
        let mut layout = AxesArgument::zeroed();
        for axis in [&run].into_iter().chain(copy.axes.iter().rev()).filter(|axis| axis.len > 1) {
            layout.axes[layout.count] = [axis.len, axis.from / unit, axis.to / unit];
            layout.count += 1;
        }
        let len = copy.bytes() / unit;
        let arguments = arguments![from.address(), layout, len, to.address()];
        // SAFETY: the kernel touches only the runs of the copy.
        unsafe { self.launch(Kernel(Module::Gather, "copy_strided", Some(unit)), len.div_ceil(GATHER_TILE), arguments) }
    }

    pub(super) fn convert(
        &mut self,
        conversion: &Conversion,
        values: Bytes<'_>,
        presence: Option<Presence<'_, Device>>,
        out: Bytes<'_>,
    ) -> Result<()> {
        let name = match conversion.route {
            Route::Copy => return self.copy_strided(&StridedCopy::contiguous(values.len()), values, out),
            Route::I64 => "through_i64",
            Route::F32 => "through_f32",
            Route::F64 => "through_f64",
        };
        self.check_device(&[values, presence.map_or(values, |presence| presence.flags), out])?;
        let Conversion { from, to, scale, bias, is_scaled, .. } = *conversion;
        let len = values.len() / from.size();
        if len == 0 {
            return Ok(());
        }
        let (low, end) = conversion.integer_range();
        let argument = ConversionArgument {
            tags: [from.tag().into(), to.tag().into()],
            widths: [from.size() as u32, to.size() as u32],
            scaling: [scale, bias],
            i64_bounds: conversion.i64_bounds().into(),
            integer_range: [low as f64, end as f64],
            overflow_threshold: conversion.overflow_threshold(),
            is_scaled: is_scaled.into(),
            presence: presence.map_or([0; 2], |presence| [presence.flags.address(), presence.run as u64]),
        };
        let report = self.report(Failure::Misfit { values: values.address(), conversion: *conversion })?;
        let arguments = arguments![argument, values.address(), len, out.address(), report];
        // SAFETY: both buffers hold `len` aligned reals, and the flags cover them.
        unsafe { self.launch(Kernel(Module::Convert, name, None), len.div_ceil(CONVERT_TILE), arguments) }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.is_drained {
            // An error means a dead context, which touches no memory any more.
            let _ = self.stream.synchronize();
        }
    }
}
