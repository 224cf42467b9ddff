//! Making a batch of drawn rows, wherever it is to live.

use std::collections::VecDeque;
use std::sync::Arc;

use super::allowance::{Allowance, Side};
use super::feed::Draw;
use super::gather::{self, Span, Structure};
use super::part::Part;
use super::selection::{Choice, Form, Selection};
use crate::compute::{Cpu, Scaling};
use crate::resource::Pool;
use crate::{Array, Batch, Column, DType, Element, Host, RefResourceView, RefResourceViewMut, Result, Space};

/// Where batches live.
pub(super) struct Destination<S: Space> {
    /// Makes the pools for one run of the threads, given the most unused bytes to keep and the steps in a job.
    pub(super) open: Box<dyn Fn(usize, u64) -> Assemblers<S> + Send + Sync>,
    /// The structure of a dataset whose values stay on the device, and its size.
    pub(super) resident: Option<(Arc<Part>, u64)>,
    pub(super) job_size: JobSize,
    /// The most gatherers, unless the options say otherwise.
    pub(super) most_threads: usize,
}

/// For gatherers that copy rows themselves.
pub(super) const MOST_COPYING_THREADS: usize = 16;

/// How much a gatherer makes before it hands anything over.
pub(super) struct JobSize {
    pub(super) bytes: u64,
    pub(super) most_steps: u64,
}

impl Destination<Host> {
    pub(super) fn host() -> Self {
        let open = Box::new(|idle_bytes, _| -> Assemblers<Host> {
            let pool = Pool::host(idle_bytes);
            Arc::new(move || Ok(Box::new(HostAssembler { pool: pool.clone(), batches: VecDeque::new() })))
        });
        // Large enough to hide the cost of waking a thread, and small enough to stay in cache until it is used.
        let job_size = JobSize { bytes: 1 << 20, most_steps: 256 };
        Self { open, resident: None, job_size, most_threads: MOST_COPYING_THREADS }
    }
}

/// Makes each gatherer's assembler, on that gatherer's thread.
pub(super) type Assemblers<S> = Arc<dyn Fn() -> Result<Box<dyn Assembler<S>>> + Send + Sync>;

/// One gatherer's way of making batches.
pub(super) trait Assembler<S: Space> {
    /// Starts the next batch.
    fn add(&mut self, selection: &Selection, draw: Draw<'_>, allowance: &mut Allowance<'_>) -> Result<()>;

    /// Appends the batches started so far once they are complete, up to the first that fails.
    fn finish(&mut self, batches: &mut VecDeque<Batch<S>>) -> Result<()>;
}

/// The steps of making a batch that depend on where it lives.
pub(super) trait Target {
    type Space: Space;

    /// Host memory to gather into.
    fn stage(&mut self, len: usize) -> Result<RefResourceViewMut<u8>>;

    /// Staged bytes, where the batch lives.
    fn place(&mut self, staged: RefResourceView<u8>) -> Result<RefResourceView<u8, Self::Space>>;

    fn convert(
        &mut self,
        name: &str,
        column: Column<Self::Space>,
        to: DType,
        scaling: Scaling,
    ) -> Result<Column<Self::Space>>;

    /// The values of chosen column number `index`.
    fn values(&mut self, _index: usize, values: &Values<'_>) -> Result<RefResourceView<u8, Self::Space>> {
        let staged = values.copy(&mut |len| self.stage(len))?;
        self.place(staged)
    }
}

/// The innermost items of one column of a batch.
pub(super) struct Values<'a> {
    pub(super) choice: &'a Choice,
    pub(super) spans: &'a [Span<'a>],
    /// Their number if they are packed, or the width if they are padded.
    pub(super) count: usize,
}

impl Values<'_> {
    pub(super) fn copy(&self, allocate: &mut gather::Allocate<'_>) -> Result<RefResourceView<u8>> {
        match self.choice.padded() {
            Some(padded) => gather::padded_values(self.choice, padded, self.spans, self.count, allocate),
            None => gather::packed_values(self.choice, self.spans, self.count, allocate),
        }
    }
}

type Columns<S> = Vec<(Arc<str>, Column<S>)>;

pub(super) fn assemble<T: Target>(selection: &Selection, draw: &Draw<'_>, target: &mut T) -> Result<Batch<T::Space>> {
    let mut columns = Vec::with_capacity(selection.columns.len() + 2);
    for (index, choice) in selection.columns.iter().enumerate() {
        add_column(index, choice, draw, target, &mut columns).map_err(|error| error.in_column(choice.unit.name()))?;
    }
    if let Some(name) = &selection.row_numbers {
        let mut staged = target.stage(draw.rows.len() * 8)?;
        staged.copy_from_slice(bytemuck::cast_slice(&draw.rows));
        columns.push((Arc::clone(name), scalars::<i64, T>(staged.freeze(), target)?));
    }
    if let Some(name) = &selection.repeated {
        let mut staged = target.stage(draw.rows.len())?;
        staged.fill(0);
        staged[..draw.repeated.len()].copy_from_slice(bytemuck::cast_slice(&draw.repeated));
        columns.push((Arc::clone(name), scalars::<crate::Bool, T>(staged.freeze(), target)?));
    }
    Ok(Batch::from_parts(draw.rows.len(), columns))
}

fn scalars<E: Element, T: Target>(staged: RefResourceView<u8>, target: &mut T) -> Result<Column<T::Space>> {
    Ok(target.place(staged)?.into_cast::<E>()?.into())
}

fn add_column<T: Target>(
    index: usize,
    choice: &Choice,
    draw: &Draw<'_>,
    target: &mut T,
    columns: &mut Columns<T::Space>,
) -> Result<()> {
    let (field, rows) = (&choice.unit, draw.rows.len());
    let is_plain = field.depth == 0 && !field.is_nullable(0);
    let mut moved = if is_plain { Vec::new() } else { draw.spans.clone() };
    let mut lengths = None;
    let structure = match &choice.form {
        Form::Padded(padded) => {
            let (width, staged) =
                gather::measure_lists(choice, padded, &draw.rows, &mut moved, &mut |len| target.stage(len))?;
            lengths = Some((Arc::clone(&padded.lengths_name), scalars::<i64, T>(staged, target)?));
            Structure { items: width, ..gather::plain_structure(&[]) }
        }
        _ if is_plain => gather::plain_structure(&draw.spans),
        _ => gather::descend(choice, &mut moved, &mut |len| target.stage(len))?,
    };
    let spans = if is_plain { &draw.spans } else { &moved };
    let bytes = target.values(index, &Values { choice, spans, count: structure.items })?;
    let leading: &[usize] = match choice.form {
        Form::Packed => &[structure.items],
        Form::Padded(_) => &[rows, structure.items],
        Form::Windows(len) => &[rows, len],
    };
    let values = Array::from_bytes(bytes, choice.gathered_dtype(), &[leading, &field.item_shape].concat())?;
    let offsets = structure.offsets.into_iter().map(|offsets| target.place(offsets)?.into_cast());
    let offsets = offsets.collect::<Result<_>>()?;
    let masks = structure.masks.into_iter().map(|mask| mask.map(|mask| target.place(mask)?.into_cast()).transpose());
    let masks = masks.collect::<Result<_>>()?;
    let mut column =
        Column::from_parts(values.with_struct_name(field.struct_name.clone()), offsets, masks, choice.logical_type());
    if let Some((to, scaling)) = choice.conversion {
        column = target.convert(field.name(), column, to, scaling)?;
    }
    columns.push((Arc::clone(&field.name), column));
    columns.extend(lengths);
    Ok(())
}

/// Makes batches in recycled host memory.
struct HostAssembler {
    pool: Pool,
    batches: VecDeque<Batch>,
}

impl Assembler<Host> for HostAssembler {
    fn add(&mut self, selection: &Selection, draw: Draw<'_>, allowance: &mut Allowance<'_>) -> Result<()> {
        self.batches.push_back(assemble(selection, &draw, &mut HostTarget { pool: &self.pool, allowance })?);
        Ok(())
    }

    fn finish(&mut self, batches: &mut VecDeque<Batch>) -> Result<()> {
        batches.append(&mut self.batches);
        Ok(())
    }
}

struct HostTarget<'a, 'b> {
    pool: &'a Pool,
    allowance: &'a mut Allowance<'b>,
}

impl Target for HostTarget<'_, '_> {
    type Space = Host;

    fn stage(&mut self, len: usize) -> Result<RefResourceViewMut<u8>> {
        self.allowance.take(Side::Host, self.pool, len)
    }

    fn place(&mut self, staged: RefResourceView<u8>) -> Result<RefResourceView<u8>> {
        self.allowance.gathered_bytes += staged.len();
        Ok(staged)
    }

    fn convert(&mut self, _name: &str, column: Column, to: DType, scaling: Scaling) -> Result<Column> {
        let out = self.stage(column.values().len().saturating_mul(to.size()))?;
        Cpu::new().threads(1).convert_column_to(&column, to, scaling, out)
    }
}
