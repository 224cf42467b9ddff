//! The start of a stripe: its table of frames, and what they share.

use std::ops::Range;
use std::sync::Arc;

use super::ans::Model;
use super::compression::Compression;
use crate::Result;
use crate::error::{ensure, err};

const FRAME_BITS: Range<u8> = 12..17;
pub(super) const MOST_FRAME_BYTES: usize = 1 << (FRAME_BITS.end - 1);

/// The head's length, then a byte each for the frame size, the width, the transform and nothing.
const FIXED_BYTES: usize = 8;
const END_BYTES: usize = size_of::<u32>();

/// No payload decodes to more than this many times its size, since each frame has its place in a table.
pub(crate) const MOST_RATIO: u64 = (MOST_FRAME_BYTES / END_BYTES) as u64;

/// How a stripe's frames are coded.
#[derive(Debug, PartialEq)]
pub(super) enum Coding {
    Zstd { in_planes: bool },
    Ans(Arc<Model>),
}

/// Checked, so that its frames lie within the stripe and its model is one that decoders can follow.
#[derive(Debug)]
pub(crate) struct Head {
    /// What the stripe decodes to.
    decoded_bytes: usize,
    frame_bits: u8,
    width: usize,
    /// Where each frame starts in the stripe, and where the last ends.
    bounds: Vec<u32>,
    pub(super) coding: Coding,
}

impl Head {
    /// The length of the head of a stripe of `stored_bytes`, which starts with `start`: 4 bytes or more, if it has them.
    pub(crate) fn len_from(start: &[u8], stored_bytes: usize) -> Result<usize> {
        let len = start.first_chunk().map_or(0, |len| u32::from_le_bytes(*len) as usize);
        ensure!(
            (FIXED_BYTES..=stored_bytes).contains(&len),
            Malformed,
            "a stripe of {stored_bytes} bytes cannot have a head of {len}"
        );
        Ok(len)
    }

    /// `start` is the stripe, at least to the end of its head.
    pub(crate) fn parse(codec: Compression, start: &[u8], stored_bytes: usize, decoded_bytes: usize) -> Result<Self> {
        codec.check_built()?;
        let len = Self::len_from(start, stored_bytes.min(start.len()))?;
        let frame_bits = start[4];
        let width = usize::from(start[5]);
        let transform = start[6];
        ensure!(FRAME_BITS.contains(&frame_bits), Malformed, "frames cannot have 2^{frame_bits} bytes");
        ensure!(
            matches!(width, 1 | 2 | 4 | 8) && decoded_bytes.is_multiple_of(width),
            Malformed,
            "a stripe of {decoded_bytes} bytes cannot be of elements of {width}"
        );
        let frames = decoded_bytes.div_ceil(1 << frame_bits);
        let (ends, model) = start[FIXED_BYTES..len]
            .split_at_checked(frames * END_BYTES)
            .ok_or_else(|| err!(Malformed, "a head of {len} bytes has no room for a table of {frames} frames"))?;
        let ends = ends.as_chunks().0.iter().map(|end| u32::from_le_bytes(*end));
        let bounds: Vec<u32> = [len as u32].into_iter().chain(ends).collect();
        ensure!(
            bounds.is_sorted() && bounds[frames] as usize == stored_bytes,
            Malformed,
            "the frames do not follow each other up to the end of their stripe of {stored_bytes} bytes"
        );
        let coding = match codec {
            Compression::Ans => {
                ensure!(bounds.iter().all(|bound| bound % 2 == 0), Malformed, "a frame starts at an odd offset");
                Coding::Ans(Model::parse(width, transform, model)?.into())
            }
            _ => {
                ensure!(transform <= 1, Unsupported, "transform {transform} of zstd needs a newer resview");
                Coding::Zstd { in_planes: transform == 1 }
            }
        };
        Ok(Self { decoded_bytes, frame_bits, width, bounds, coding })
    }

    /// The bytes of a head for frames of these lengths.
    pub(super) fn write(frame_bytes: usize, width: usize, transform: u8, model: &[u8], lens: &[usize]) -> Vec<u8> {
        let len = FIXED_BYTES + lens.len() * END_BYTES + model.len();
        let mut head = Vec::with_capacity(len + lens.iter().sum::<usize>());
        head.extend((len as u32).to_le_bytes());
        head.extend([frame_bytes.ilog2() as u8, width as u8, transform, 0]);
        let mut end = len;
        for frame in lens {
            end += frame;
            head.extend((end as u32).to_le_bytes());
        }
        head.extend_from_slice(model);
        head
    }

    /// The bytes in an element.
    pub(crate) fn width(&self) -> usize {
        self.width
    }

    pub(crate) fn ans_model(&self) -> Option<&Arc<Model>> {
        if let Coding::Ans(model) = &self.coding { Some(model) } else { None }
    }

    /// About what it takes in memory.
    pub(crate) fn held_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.bounds[..]) + self.ans_model().map_or(0, |model| model.held_bytes())
    }

    /// The frames that hold some decoded bytes of the stripe, at least one.
    pub(crate) fn frames_of(&self, bytes: &Range<usize>) -> Range<usize> {
        bytes.start >> self.frame_bits..((bytes.end - 1) >> self.frame_bits) + 1
    }

    /// Where some frames lie in the stripe.
    pub(crate) fn stored(&self, frames: Range<usize>) -> Range<usize> {
        self.bounds[frames.start] as usize..self.bounds[frames.end] as usize
    }

    /// Which bytes of the stripe some frames decode to.
    pub(crate) fn decoded(&self, frames: Range<usize>) -> Range<usize> {
        frames.start << self.frame_bits..self.decoded_bytes.min(frames.end << self.frame_bits)
    }
}
