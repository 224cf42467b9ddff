//! Copying scattered rows of one column together.
//!
//! Each step first finds all its sources and then copies them, so that the memory of later rows is already on its way
//! while earlier ones are copied.

use std::ops::Range;

use super::allowance::list_for;
use super::part::{Part, bad_offsets, span_of};
use super::selection::{Choice, Padded};
use crate::compute::Cpu;
use crate::error::ensure;
use crate::sys::prefetch;
use crate::{Array, Column, RefResourceView, RefResourceViewMut, Result};

const CACHE_LINE: usize = 64;
/// Far enough to hide a miss of the address translation too.
const PREFETCH_AHEAD_BYTES: usize = 8 << 10;
/// The hardware takes over within a longer source.
const PREFETCHED_PER_SOURCE: usize = 512;

/// Supplies a host buffer of exactly this many bytes, with any contents.
pub(super) type Allocate<'a> = dyn FnMut(usize) -> Result<RefResourceViewMut<u8>> + 'a;

/// Consecutive items of one level in one part, counted from the start of its page.
#[derive(Clone)]
pub(super) struct Span<'a> {
    pub(super) part: &'a Part,
    pub(super) items: Range<usize>,
}

/// All of a gathered column but its values.
pub(super) struct Structure {
    pub(super) offsets: Vec<RefResourceView<u8>>,
    /// One for each level; present wherever the level is nullable, so that all batches have one form.
    pub(super) masks: Vec<Option<RefResourceView<u8>>>,
    /// The number of innermost items.
    pub(super) items: usize,
}

/// Gathers the masks and offsets over some units, and leaves `spans` at the innermost items under them.
pub(super) fn descend(choice: &Choice, spans: &mut [Span<'_>], allocate: &mut Allocate<'_>) -> Result<Structure> {
    let mut structure = Structure { offsets: Vec::new(), masks: Vec::new(), items: count_items(spans) };
    for level in 0..=choice.unit.depth {
        let mask = choice.unit.is_nullable(level).then(|| mask(choice, level, spans, allocate(structure.items)?));
        structure.masks.push(mask.transpose()?);
        if level == choice.unit.depth {
            break;
        }
        let sources = offsets_over(choice, level, spans)?;
        let mut bytes = allocate(structure.items.saturating_add(1).saturating_mul(8))?;
        let (offsets, _) = bytes.as_chunks_mut::<8>();
        offsets[0] = [0; 8];
        let (mut written, mut total) = (1, 0usize);
        for (span, source) in spans.iter_mut().zip(sources) {
            span.items = span_of(source)?;
            let mut previous = span.items.start;
            for entry in &source[1..] {
                let next = usize::from_le_bytes(*entry);
                total = total.saturating_add(next.checked_sub(previous).ok_or_else(|| bad_offsets(previous..next))?);
                offsets[written] = total.to_le_bytes();
                (written, previous) = (written + 1, next);
            }
        }
        structure.offsets.push(bytes.freeze());
        structure.items = total;
    }
    Ok(structure)
}

/// The one mask and no offsets of a column that is neither ragged nor nullable.
pub(super) fn plain_structure(spans: &[Span<'_>]) -> Structure {
    Structure { offsets: Vec::new(), masks: vec![None], items: count_items(spans) }
}

fn count_items(spans: &[Span<'_>]) -> usize {
    spans.iter().map(|span| span.items.len()).sum()
}

fn offsets_over<'a>(choice: &Choice, level: usize, spans: &[Span<'a>]) -> Result<Vec<&'a [[u8; 8]]>> {
    let mut sources = list_for(spans.len())?;
    for span in spans {
        let source = span.part.buffers[choice.data_buffer(level)].offsets(span.items.clone())?;
        prefetch(&source[0][0]);
        sources.push(source);
    }
    Ok(sources)
}

fn mask(
    choice: &Choice,
    level: usize,
    spans: &[Span<'_>],
    mut out: RefResourceViewMut<u8>,
) -> Result<RefResourceView<u8>> {
    let mut rest = &mut out[..];
    for span in spans {
        let (buffer, flags) = (&span.part.buffers[choice.mask_buffer(level)], split_front(&mut rest, span.items.len()));
        if buffer.is_stored() {
            flags.copy_from_slice(buffer.items(span.items.clone(), 1)?);
        } else {
            flags.fill(1);
        }
    }
    Ok(out.freeze())
}

#[inline(always)]
fn split_front<'a>(bytes: &mut &'a mut [u8], len: usize) -> &'a mut [u8] {
    let (front, rest) = std::mem::take(bytes).split_at_mut(len);
    *bytes = rest;
    front
}

fn value_sources<'a>(choice: &Choice, spans: &[Span<'a>]) -> Result<Vec<&'a [u8]>> {
    let (buffer, mut sources) = (choice.data_buffer(choice.unit.depth), list_for(spans.len())?);
    for span in spans {
        sources.push(span.part.buffers[buffer].items(span.items.clone(), choice.item_bytes)?);
    }
    Ok(sources)
}

/// The values of `spans`, which hold `items` innermost items, end to end.
pub(super) fn packed_values(
    choice: &Choice,
    spans: &[Span<'_>],
    items: usize,
    allocate: &mut Allocate<'_>,
) -> Result<RefResourceView<u8>> {
    let sources = value_sources(choice, spans)?;
    let mut out = allocate(items * choice.item_bytes)?;
    let is_one_each = choice.unit.depth == 0 && items == spans.len();
    match choice.item_bytes {
        1 if is_one_each => copy_small::<1>(&sources, &mut out),
        2 if is_one_each => copy_small::<2>(&sources, &mut out),
        4 if is_one_each => copy_small::<4>(&sources, &mut out),
        8 if is_one_each => copy_small::<8>(&sources, &mut out),
        16 if is_one_each => copy_small::<16>(&sources, &mut out),
        _ => {
            let mut rest = &mut out[..];
            let mean_bytes = rest.len() / sources.len().max(1);
            for_each_prefetched(&sources, mean_bytes, |source| {
                split_front(&mut rest, source.len()).copy_from_slice(source)
            });
        }
    }
    Ok(out.freeze())
}

/// Moves of a known size are so short that the processor overlaps their misses by itself.
fn copy_small<const BYTES: usize>(sources: &[&[u8]], out: &mut [u8]) {
    for (target, source) in out.as_chunks_mut::<BYTES>().0.iter_mut().zip(sources) {
        target.copy_from_slice(&source[..BYTES]);
    }
}

#[inline(always)]
fn for_each_prefetched(sources: &[&[u8]], mean_bytes: usize, mut copy: impl FnMut(&[u8])) {
    let request = |source: &[u8]| {
        let head = &source[..source.len().min(PREFETCHED_PER_SOURCE)];
        head.iter().step_by(CACHE_LINE).chain(head.last()).for_each(prefetch);
    };
    let ahead = (PREFETCH_AHEAD_BYTES / mean_bytes.max(CACHE_LINE)).max(1).min(sources.len());
    sources[..ahead].iter().for_each(|source| request(source));
    for (index, source) in sources.iter().enumerate() {
        if let Some(later) = sources.get(index + ahead) {
            request(later);
        }
        copy(source);
    }
}

/// Moves `spans` from lists to their items, cut to the width if that is allowed. Returns the width and the lengths.
pub(super) fn measure_lists(
    choice: &Choice,
    padded: &Padded,
    rows: &[u64],
    spans: &mut [Span<'_>],
    allocate: &mut Allocate<'_>,
) -> Result<(usize, RefResourceView<u8>)> {
    let sources = offsets_over(choice, 0, spans)?;
    let (mut lengths, mut longest) = (allocate(spans.len() * 8)?, 0);
    for (((span, source), length), row) in spans.iter_mut().zip(sources).zip(lengths.as_chunks_mut().0).zip(rows) {
        span.items = span_of(source)?;
        let (len, width) = (span.items.len(), padded.width.unwrap_or(usize::MAX));
        ensure!(
            len <= width || padded.truncate,
            OutOfBounds,
            "row {row} has {len} items, more than the padded width of {width}; widen the padding, or let it truncate"
        );
        span.items.end = span.items.start + len.min(width);
        *length = span.items.len().to_le_bytes();
        longest = longest.max(span.items.len());
    }
    Ok((padded.width.unwrap_or(longest), lengths.freeze()))
}

/// The values of `spans`, each followed by the fill up to `width` items.
pub(super) fn padded_values(
    choice: &Choice,
    padded: &Padded,
    spans: &[Span<'_>],
    width: usize,
    allocate: &mut Allocate<'_>,
) -> Result<RefResourceView<u8>> {
    let (converted, item_bytes);
    let sources = if let Some((to, scaling)) = padded.convert_first {
        let (packed, from) = (packed_values(choice, spans, count_items(spans), allocate)?, choice.unit.dtype);
        let len = packed.len() / from.size();
        let (packed, out) = (Column::new(Array::from_bytes(packed, from, &[len])?)?, allocate(len * to.size())?);
        (converted, item_bytes) =
            (Cpu::new().threads(1).convert_column_to(&packed, to, scaling, out)?, choice.gathered_item_bytes());
        let mut rest = &converted.values().bytes()[..];
        spans.iter().filter_map(|span| rest.split_off(..span.items.len() * item_bytes)).collect()
    } else {
        item_bytes = choice.item_bytes;
        value_sources(choice, spans)?
    };
    let row_bytes = width.saturating_mul(item_bytes);
    let mut out = allocate(spans.len().saturating_mul(row_bytes))?;
    let filler = padded.fill.repeat(row_bytes.min(16 << 10).div_ceil(padded.fill.len()).max(1));
    let mut rest = &mut out[..];
    for_each_prefetched(&sources, row_bytes, |source| {
        let (values, padding) = split_front(&mut rest, row_bytes).split_at_mut(source.len());
        values.copy_from_slice(source);
        padding.chunks_mut(filler.len()).for_each(|run| run.copy_from_slice(&filler[..run.len()]));
    });
    Ok(out.freeze())
}
