//! Selection in two steps: mark elements with one bit each, then copy those that are marked.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::simd::SLACK;
use super::{Cpu, Simd};
use crate::compute::backend::{Items, Stencil, Target};
use crate::compute::predicate::{STACK_DEPTH, Term};
use crate::sys::prefetch;
use crate::{Host, RefResourceViewMut, Result};

/// Elements marked at a time: few enough to be in the first-level cache when they are copied.
const BLOCK: usize = 2048;
const BLOCK_WORDS: usize = BLOCK / 64;

/// Elements that a thread takes at a time.
const JOB: usize = 32 * BLOCK;

/// New outputs of these sizes get room for every item: pages that are never touched cost nothing, and the input is
/// read only once. Smaller ones would be zeroed in full, and larger ones might be refused.
const RESERVED_BYTES: Range<usize> = 4 << 20..1 << 30;

pub(super) fn count(cpu: &Cpu, stencil: Stencil<'_, Host>) -> Result<usize> {
    let total = AtomicUsize::new(0);
    cpu.spread(stencil.bytes.len(), pieces(0..stencil.len(), JOB), |_, job| {
        let count = pieces(job, BLOCK).map(|block| mark_block(cpu, stencil, block, &mut [0; BLOCK_WORDS])).sum();
        total.fetch_add(count, Relaxed);
        Ok(())
    })?;
    Ok(total.into_inner())
}

pub(super) fn select(
    cpu: &Cpu,
    items: Items<'_, Host>,
    stencil: Stencil<'_, Host>,
    target: &mut Target<'_, Host>,
) -> Result<usize> {
    let (len, width) = (stencil.len(), items.width());
    let most_bytes = len.saturating_mul(width);
    let may_reserve =
        matches!(target, Target::New { .. }) && items.are(&stencil) && RESERVED_BYTES.contains(&most_bytes);
    if cpu.threads_for(most_bytes) == 1 && (may_reserve || target.has_room_for(most_bytes)) {
        let out = target.claim(cpu, len, width)?.into_slice();
        let (mut marks, mut kept) = ([0; BLOCK_WORDS], 0);
        for block in pieces(0..len, BLOCK) {
            let count = mark_block(cpu, stencil, block.clone(), &mut marks);
            copy_marked(cpu, items, block, &marks, &mut out[kept * width..][..count * width]);
            kept += count;
        }
        return Ok(kept);
    }

    let (mut marks, mut counts) = (RefResourceViewMut::zeroed(len.div_ceil(64))?, vec![0; len.div_ceil(JOB)]);
    let jobs = pieces(0..len, JOB).zip(marks.chunks_mut(JOB / 64)).zip(&mut counts);
    cpu.spread(stencil.bytes.len(), jobs, |_, ((job, marks), count)| {
        let blocks = pieces(job, BLOCK).zip(marks.chunks_mut(BLOCK_WORDS));
        *count = blocks.map(|(block, marks)| mark_block(cpu, stencil, block, marks)).sum();
        Ok(())
    })?;
    let kept = counts.iter().sum();
    let mut out = target.claim(cpu, kept, width)?.into_slice();
    let outs = counts.iter().map(|count| out.split_off_mut(..count * width).expect("the counts sum to the whole"));
    cpu.spread(most_bytes, pieces(0..len, JOB).zip(marks.chunks(JOB / 64)).zip(outs), |_, ((job, marks), out)| {
        copy_marked(cpu, items, job, marks, out);
        Ok(())
    })?;
    Ok(kept)
}

fn pieces(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(len).map(move |start| start..range.end.min(start + len))
}

fn mark_block(cpu: &Cpu, stencil: Stencil<'_, Host>, block: Range<usize>, marks: &mut [u64]) -> usize {
    let elements = &stencil.bytes.as_slice()[block.start * stencil.width..block.end * stencil.width];
    (cpu.kernels.mark)(stencil.terms, stencil.width, elements, &mut marks[..block.len().div_ceil(64)])
}

fn copy_marked(cpu: &Cpu, items: Items<'_, Host>, range: Range<usize>, marks: &[u64], out: &mut [u8]) {
    let marks = &marks[..range.len().div_ceil(64)];
    match items {
        Items::Values(values, width) => {
            (cpu.kernels.compress)(width, &values.as_slice()[range.start * width..range.end * width], marks, out);
        }
        Items::Positions => {
            let out = out.as_chunks_mut().0;
            for_each_mark(marks, |kept, position| out[kept] = (range.start + position).to_le_bytes());
        }
    }
}

/// Calls `visit` with the number of earlier marks and the position of each mark.
#[inline(always)]
fn for_each_mark(marks: &[u64], mut visit: impl FnMut(usize, usize)) {
    let mut kept = 0;
    for (word, mut bits) in marks.iter().copied().enumerate() {
        while bits != 0 {
            visit(kept, word * 64 + bits.trailing_zeros() as usize);
            kept += 1;
            bits &= bits - 1;
        }
    }
}

/// Sets a bit for each element of at most one block that passes, clears the others, and returns how many are set.
///
/// # Safety
///
/// The processor has the instruction set.
#[inline(always)]
pub(super) unsafe fn mark<V: Simd>(terms: &[Term], width: usize, stencil: &[u8], marks: &mut [u64]) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        match terms {
            [term] => test_any_width::<V>(term, width, stencil, marks),
            _ => test_all::<V>(terms, width, stencil, marks),
        }
    }
    if let Some(last) = marks.last_mut() {
        *last &= u64::MAX >> ((stencil.len() / width).wrapping_neg() % 64);
    }
    let mut count = 0;
    for bits in marks {
        count += bits.count_ones() as usize;
    }
    count
}

/// # Safety
///
/// The processor has the instruction set.
#[inline(always)]
unsafe fn test_all<V: Simd>(terms: &[Term], width: usize, stencil: &[u8], marks: &mut [u64]) {
    let mut stack = [[0; BLOCK_WORDS]; STACK_DEPTH];
    let mut depth = 0;
    for term in terms {
        // SAFETY: the caller's promise.
        unsafe { test_any_width::<V>(term, width, stencil, &mut stack[depth][..marks.len()]) };
        for merge in 0..term.merges {
            let (below, above) = stack.split_at_mut(depth);
            let is_or = term.merge_is_or >> merge & 1 == 1;
            for (left, right) in below[depth - 1].iter_mut().zip(&above[0]) {
                *left = if is_or { *left | right } else { *left & right };
            }
            depth -= 1;
        }
        depth += 1;
    }
    marks.copy_from_slice(&stack[0][..marks.len()]);
}

/// # Safety
///
/// The processor has the instruction set.
#[inline(always)]
unsafe fn test_any_width<V: Simd>(term: &Term, width: usize, stencil: &[u8], marks: &mut [u64]) {
    // SAFETY: the caller's promise.
    unsafe {
        match width {
            1 => test::<V, 1>(term, stencil, marks),
            2 => test::<V, 2>(term, stencil, marks),
            4 => test::<V, 4>(term, stencil, marks),
            8 => test::<V, 8>(term, stencil, marks),
            _ => test::<V, 16>(term, stencil, marks),
        }
    }
}

/// # Safety
///
/// The processor has the instruction set.
#[inline(always)]
unsafe fn test<V: Simd, const WIDTH: usize>(term: &Term, stencil: &[u8], marks: &mut [u64]) {
    let (groups, rest) = stencil.as_chunks::<WIDTH>().0.as_chunks::<64>();
    let invert = u64::from(term.invert).wrapping_neg();
    let term = *term;
    for (group, bits) in groups.iter().zip(&mut *marks) {
        // The processor's own prefetcher stops at each page, and rests while a block is copied.
        for line in 0..WIDTH {
            prefetch(group.as_ptr().cast::<u8>().wrapping_add(PREFETCH_BYTES + line * 64));
        }
        let mut flags = [0; 64];
        if term.factor == 1 {
            for index in 0..64 {
                flags[index] = u8::from(passes::<WIDTH, false>(&term, &group[index])).wrapping_neg();
            }
        } else {
            for index in 0..64 {
                flags[index] = u8::from(passes::<WIDTH, true>(&term, &group[index])).wrapping_neg();
            }
        }
        // SAFETY: the caller's promise.
        *bits = unsafe { V::pack(&flags) } ^ invert;
    }
    if !rest.is_empty() {
        marks[groups.len()] = test_few(&term, rest) ^ invert;
    }
}

const PREFETCH_BYTES: usize = 4096;

#[inline(never)]
fn test_few<const WIDTH: usize>(term: &Term, elements: &[[u8; WIDTH]]) -> u64 {
    elements.iter().rev().fold(0, |bits, element| bits << 1 | u64::from(passes::<WIDTH, true>(term, element)))
}

#[inline(always)]
fn passes<const WIDTH: usize, const DIVIDES: bool>(term: &Term, element: &[u8; WIDTH]) -> bool {
    macro_rules! in_width_of {
        ($word:ty, $start:expr) => {{
            let bits = <$word>::from_le_bytes(*element[$start..].first_chunk().expect("the word fits the width"));
            let mut key = (bits & term.mask as $word).wrapping_sub(term.low as $word);
            if DIVIDES {
                key = key.wrapping_mul(term.factor as $word).rotate_right(term.rotate.into());
            }
            key <= term.span as $word
        }};
    }
    match WIDTH {
        1 => in_width_of!(u8, 0),
        2 => in_width_of!(u16, 0),
        4 => in_width_of!(u32, 0),
        8 => in_width_of!(u64, 0),
        _ => in_width_of!(u64, usize::from(term.half & 1) * 8),
    }
}

/// Copies the marked items to `out`, which has room for exactly those.
///
/// # Safety
///
/// The processor has the instruction set.
#[inline(always)]
pub(super) unsafe fn compress<V: Simd>(width: usize, items: &[u8], marks: &[u64], out: &mut [u8]) {
    // SAFETY: the caller's promise.
    unsafe {
        match width {
            1 => compress_fixed::<V, 1>(items, marks, out),
            2 => compress_fixed::<V, 2>(items, marks, out),
            4 => compress_fixed::<V, 4>(items, marks, out),
            8 => compress_fixed::<V, 8>(items, marks, out),
            16 => compress_fixed::<V, 16>(items, marks, out),
            _ => for_each_mark(marks, |kept, position| {
                out[kept * width..][..width].copy_from_slice(&items[position * width..][..width]);
            }),
        }
    }
}

/// # Safety
///
/// The processor has the instruction set.
#[inline(always)]
unsafe fn compress_fixed<V: Simd, const WIDTH: usize>(items: &[u8], marks: &[u64], out: &mut [u8]) {
    let (items, out) = (items.as_chunks::<WIDTH>().0, out.as_chunks_mut::<WIDTH>().0);
    let (mut words, mut written) = (0, 0);
    // With fewer than two marks a word, visiting them beats shuffling everything.
    if out.len() >= 2 * marks.len() {
        for (group, &bits) in items.as_chunks::<64>().0.iter().zip(marks) {
            let count = bits.count_ones() as usize;
            if written + count + SLACK > out.len() {
                break;
            }
            // SAFETY: the caller's promise, and the room was just checked.
            unsafe { V::compress(group, bits, out.as_mut_ptr().add(written)) };
            (words, written) = (words + 1, written + count);
        }
    }
    let (items, out) = (&items[words * 64..], &mut out[written..]);
    for_each_mark(&marks[words..], |kept, position| out[kept] = items[position]);
}
