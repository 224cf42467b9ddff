//! Moving bytes: gathers, fills and strided copies.

use super::{Cpu, JOB_BYTES};
use crate::compute::backend::{FixedRows, Indices, Spans, index_error, span_error};
use crate::compute::strided::{Axis, StridedCopy};
use crate::sys::prefetch;
use crate::{Host, Result};

/// How many rows ahead to ask for, so that their cache misses overlap.
const ROWS_AHEAD: usize = 16;

/// Evaluates `$body` with `$width` a constant if it is a common one, so that each copy is a single move.
macro_rules! with_constant {
    ($width:ident, $body:expr) => {
        with_constant!($width, $body, 1 2 4 8 16)
    };
    ($width:ident, $body:expr, $($constant:literal)+) => {
        match $width {
            $($constant => {
                let $width = $constant;
                $body
            })+
            _ => $body,
        }
    };
}

/// Fills `out` with rows, from position `first` of the indices on.
pub(super) fn rows(rows: FixedRows<'_, Host>, indices: Indices<'_, Host>, first: usize, out: &mut [u8]) -> Result<()> {
    let FixedRows { count, stride, row_bytes, .. } = rows;
    let (values, numbers) = (rows.bytes.as_slice(), &indices.bytes.as_slice().as_chunks().0[first..]);
    with_constant!(row_bytes, {
        for (position, (row, index)) in out.chunks_exact_mut(row_bytes).zip(numbers).enumerate() {
            if let Some(&later) = numbers.get(position + ROWS_AHEAD) {
                let start = values.as_ptr().wrapping_add(usize::from_le_bytes(later).wrapping_mul(stride));
                (0..row_bytes.min(256)).step_by(64).for_each(|line| prefetch(start.wrapping_add(line)));
            }
            let index = usize::from_le_bytes(*index);
            if index >= count {
                return Err(index_error(index as u64, indices.is_signed, first + position, count));
            }
            row.copy_from_slice(&values[index * stride..][..row_bytes]);
        }
    });
    Ok(())
}

/// Fills `out` with the items of the spans laid end to end, from item `first` on.
pub(super) fn spans(
    values: &[u8],
    item_bytes: usize,
    spans: Spans<'_, Host>,
    first: usize,
    mut out: &mut [u8],
) -> Result<()> {
    let (starts, offsets) = (spans.starts.as_slice(), spans.offsets.as_slice());
    let mut next = first as u64;
    let mut span = offsets.partition_point(|&offset| offset <= next) - 1;
    while !out.is_empty() {
        if let Some(&later) = starts.get(span + ROWS_AHEAD) {
            prefetch(values.as_ptr().wrapping_add((later as usize).wrapping_mul(item_bytes)));
        }
        let start = (starts[span].saturating_add(next - offsets[span]) as usize).saturating_mul(item_bytes);
        let len = out.len().min((offsets[span + 1] - next) as usize * item_bytes);
        let items = values.get(start..).and_then(|rest| rest.get(..len)).ok_or_else(|| span_error(span))?;
        out.split_off_mut(..len).expect("the length is capped").copy_from_slice(items);
        (span, next) = (span + 1, offsets[span + 1]);
    }
    Ok(())
}

pub(super) fn fill(element: &[u8], out: &mut [u8]) {
    out[..element.len()].copy_from_slice(element);
    // The pattern doubles until it is long enough to copy at full speed, and stays in cache.
    let (mut pattern, mut filled) = (element.len(), element.len());
    while filled < out.len() {
        let len = pattern.min(out.len() - filled);
        out.copy_within(..len, filled);
        filled += len;
        if pattern < 8 << 10 {
            pattern = filled;
        }
    }
}

pub(super) fn copy_strided(cpu: &Cpu, copy: &StridedCopy, from: &[u8], to: &mut [u8]) -> Result<()> {
    let Some((outer, inner)) = copy.axes.split_first() else {
        return cpu.spread_over(&mut to[..copy.run], 1, &|first, part| {
            part.copy_from_slice(&from[first..][..part.len()]);
            Ok(())
        });
    };
    let steps = (JOB_BYTES / (copy.bytes() / outer.len)).clamp(1, outer.len);
    let parts = to.chunks_mut(steps * outer.to).take(outer.len.div_ceil(steps));
    cpu.spread(copy.bytes(), parts, |index, part| {
        let first = index * steps;
        let axis = Axis { len: steps.min(outer.len - first), ..*outer };
        copy_along(axis, inner, copy.run, &from[first * outer.from..], part);
        Ok(())
    })
}

fn copy_along(axis: Axis, inner: &[Axis], run: usize, from: &[u8], to: &mut [u8]) {
    if let Some((next, rest)) = inner.split_first() {
        for step in 0..axis.len {
            copy_along(*next, rest, run, &from[step * axis.from..], &mut to[step * axis.to..]);
        }
        return;
    }
    with_constant!(run, {
        for step in 0..axis.len {
            to[step * axis.to..][..run].copy_from_slice(&from[step * axis.from..][..run]);
        }
    });
}
