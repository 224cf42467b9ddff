//! Encoding stripes on many threads. The bytes do not depend on how many.

use std::sync::OnceLock;

use super::compression::Compression;
use super::head::Head;
use super::stripes::STRIPE_BYTES;
use super::{ans, zstd};
use crate::parallel::{cores, for_each};
use crate::{DType, Progress, Result};

/// What a thread encodes at a time: whole frames, whatever their size.
const BATCH_BYTES: usize = 128 << 10;

/// The least work that repays starting a thread.
const BYTES_PER_THREAD: usize = 256 << 10;

/// Stripes take their size again while they are encoded.
const BYTES_AT_ONCE: usize = 4 * STRIPE_BYTES;

/// A stripe to encode: not empty, and of whole elements.
#[derive(Clone, Copy)]
pub(crate) struct Plain<'a> {
    pub(crate) codec: Compression,
    pub(crate) dtype: DType,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Plain<'a> {
    /// Cuts bytes that start with a stripe.
    pub(crate) fn stripes(codec: Compression, dtype: DType, bytes: &'a [u8]) -> impl ExactSizeIterator<Item = Self> {
        bytes.chunks(STRIPE_BYTES).map(move |bytes| Self { codec, dtype, bytes })
    }
}

/// The elements that a codec sees: a complex number is two, and a struct is as many words as it can be cut into.
fn width_of(dtype: DType) -> usize {
    match dtype {
        DType::Complex64 => 4,
        _ => 1 << dtype.size().trailing_zeros().min(3),
    }
}

/// Whether a segment shrinks by the 5% that make up for decoding it.
pub(crate) fn is_worth_it(stored_bytes: usize, decoded_bytes: usize) -> bool {
    stored_bytes as u128 * 20 <= decoded_bytes as u128 * 19
}

enum Plan {
    Zstd { in_planes: bool },
    Ans(ans::Encoder),
}

/// Some frames, end to end.
#[derive(Default)]
struct Frames {
    bytes: Vec<u8>,
    lens: Vec<usize>,
}

/// Each stripe with its head. `progress` can cancel, and counts nothing.
pub(crate) fn encode_stripes(stripes: &[Plain<'_>], progress: &Progress) -> Result<Vec<Vec<u8>>> {
    let mut encoded = Vec::with_capacity(stripes.len());
    let mut rest = stripes;
    while !rest.is_empty() {
        progress.advance(0)?;
        let mut bytes = 0;
        let fits = |stripe: &&Plain<'_>| {
            bytes += stripe.bytes.len();
            bytes <= BYTES_AT_ONCE
        };
        let count = rest.iter().take_while(fits).count();
        encoded.extend(encode_together(rest.split_off(..count).expect("no more were counted than there are"))?);
    }
    Ok(encoded)
}

fn encode_together(stripes: &[Plain<'_>]) -> Result<Vec<Vec<u8>>> {
    let bytes: usize = stripes.iter().map(|stripe| stripe.bytes.len()).sum();
    let threads = cores().min(bytes.div_ceil(BYTES_PER_THREAD));
    let plans = in_parallel(stripes, threads, Plan::new)?;
    let starts = |stripe: &Plain<'_>| (0..stripe.bytes.len()).step_by(BATCH_BYTES);
    let batches = stripes.iter().zip(&plans);
    let batches: Vec<_> = batches.flat_map(|(stripe, plan)| starts(stripe).map(move |at| (stripe, plan, at))).collect();
    let mut encoded = in_parallel(&batches, threads, |&(stripe, plan, start)| plan.encode(stripe, start))?.into_iter();
    let assemble = |(stripe, plan): (&Plain<'_>, &Plan)| {
        let batches: Vec<Frames> = encoded.by_ref().take(starts(stripe).len()).collect();
        let lens: Vec<usize> = batches.iter().flat_map(|batch| batch.lens.iter().copied()).collect();
        let (transform, model) = match plan {
            Plan::Zstd { in_planes } => (u8::from(*in_planes), Vec::new()),
            Plan::Ans(encoder) => encoder.model().write(),
        };
        let mut out = Head::write(plan.frame_bytes(), width_of(stripe.dtype), transform, &model, &lens);
        batches.iter().for_each(|batch| out.extend_from_slice(&batch.bytes));
        out
    };
    Ok(stripes.iter().zip(&plans).map(assemble).collect())
}

impl Plan {
    fn new(stripe: &Plain<'_>) -> Result<Self> {
        let width = width_of(stripe.dtype);
        Ok(match stripe.codec {
            Compression::Ans => Self::Ans(ans::Encoder::new(stripe.bytes, width)),
            _ => Self::Zstd { in_planes: zstd::prefers_planes(stripe.bytes, width)? },
        })
    }

    fn frame_bytes(&self) -> usize {
        match self {
            Self::Zstd { .. } => zstd::FRAME_BYTES,
            Self::Ans(encoder) => encoder.frame_bytes(),
        }
    }

    /// The batch of frames that starts at a byte of the stripe.
    fn encode(&self, stripe: &Plain<'_>, start: usize) -> Result<Frames> {
        let end = stripe.bytes.len().min(start + BATCH_BYTES);
        let mut frames = Frames { bytes: Vec::with_capacity(end - start), lens: Vec::new() };
        for start in (start..end).step_by(self.frame_bytes()) {
            let frame = &stripe.bytes[start..end.min(start + self.frame_bytes())];
            let before = frames.bytes.len();
            match self {
                Self::Zstd { in_planes } => {
                    zstd::encode_frame(frame, width_of(stripe.dtype), *in_planes, &mut frames.bytes)?;
                }
                Self::Ans(encoder) => encoder.encode_frame(start, frame, &mut frames.bytes),
            }
            frames.lens.push(frames.bytes.len() - before);
        }
        Ok(frames)
    }
}

fn in_parallel<I: Sync, O: Send + Sync>(
    inputs: &[I],
    threads: usize,
    job: impl Fn(&I) -> Result<O> + Sync,
) -> Result<Vec<O>> {
    let outputs: Vec<OnceLock<O>> = inputs.iter().map(|_| OnceLock::new()).collect();
    for_each(inputs.len(), threads, |index| job(&inputs[index]).map(|output| drop(outputs[index].set(output))))?;
    Ok(outputs.into_iter().filter_map(OnceLock::into_inner).collect())
}
