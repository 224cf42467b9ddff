//! Finding what of some extents a device can decode by itself, so that it crosses the bus as it is stored.

use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::codec::{Compression, STRIPE_BYTES};
use crate::compute::Wanted;
use crate::file::Stripe;
use crate::table::{Extent, Fetch, StoredExtent, bytes_in};

/// Wanted bytes of a stripe share a copy while less than this lies between them.
const NEAR_BYTES: usize = 64 << 10;

/// A copy and its model cost the device about what decoding this much costs the host.
const LEAST_MEAN_BYTES: usize = 8 << 10;

/// Some extents in a row, and how they get to the device.
pub(super) enum Leg<'a> {
    /// As the bytes that they stand for.
    Decoded(Vec<Extent<'a>>),
    Frames(Frames<'a>),
}

/// Rising ranges of one stripe of `ans`, with the frames from the first to the last.
pub(super) struct Frames<'a> {
    /// Its range reaches from the first wanted byte to the last.
    pub(super) extent: StoredExtent<'a>,
    pub(super) stripe: Arc<Stripe>,
    /// Counted from the start of the stripe.
    pub(super) wanted: Vec<Range<usize>>,
}

impl Frames<'_> {
    /// Where the frames lie in the payload.
    pub(super) fn stored(&self) -> Range<usize> {
        let start = self.extent.range.start % STRIPE_BYTES;
        let all = Wanted { head: &self.stripe.head, bytes: start..start + self.extent.range.len() }.stored();
        self.stripe.stored.start + all.start..self.stripe.stored.start + all.end
    }

    pub(super) fn decoded_bytes(&self) -> usize {
        self.wanted.iter().map(Range::len).sum()
    }
}

pub(super) fn as_frames<'e, 'a>(extent: &'e Extent<'a>) -> Option<&'e StoredExtent<'a>> {
    match extent {
        Extent::Stored(stored) if stored.segment.codec() == Compression::Ans => Some(stored),
        _ => None,
    }
}

/// Cuts extents, which go end to end from the address `to` on, into legs. `None` if the host had better decode them all.
pub(super) fn legs<'a>(extents: &[Extent<'a>], mut to: u64, fetch: &Fetch<'_>) -> Result<Option<Vec<Leg<'a>>>> {
    if !extents.iter().any(|extent| as_frames(extent).is_some()) {
        return Ok(None);
    }
    let mut legs = Vec::new();
    for extent in extents {
        let Some(stored) = as_frames(extent) else {
            to += extent.len() as u64;
            add_decoded(&mut legs, extent.clone());
            continue;
        };
        let mut start = stored.range.start;
        while start < stored.range.end {
            let end = stored.range.end.min((start + 1).next_multiple_of(STRIPE_BYTES));
            add_piece(&mut legs, StoredExtent { range: start..end, ..*stored }, to, fetch)?;
            to += (end - start) as u64;
            start = end;
        }
    }
    Ok((legs.len() <= 2 || bytes_in(extents) / legs.len() >= LEAST_MEAN_BYTES).then_some(legs))
}

fn add_decoded<'a>(legs: &mut Vec<Leg<'a>>, extent: Extent<'a>) {
    match legs.last_mut() {
        Some(Leg::Decoded(extents)) => extents.push(extent),
        _ => legs.push(Leg::Decoded(vec![extent])),
    }
}

/// `piece` lies within one stripe.
fn add_piece<'a>(legs: &mut Vec<Leg<'a>>, piece: StoredExtent<'a>, to: u64, fetch: &Fetch<'_>) -> Result<()> {
    let number = piece.range.start / STRIPE_BYTES;
    let bytes = piece.range.start % STRIPE_BYTES..piece.range.end - number * STRIPE_BYTES;
    let suits = |stripe: &Stripe| Wanted { head: &stripe.head, bytes: bytes.clone() }.suits_kernel(to);
    if let Some(Leg::Frames(Frames { extent, stripe, wanted })) = legs.last_mut()
        && std::ptr::addr_eq(extent.files, piece.files)
        && (extent.file, extent.segment, extent.range.start / STRIPE_BYTES) == (piece.file, piece.segment, number)
        && (extent.range.end..extent.range.end + NEAR_BYTES).contains(&piece.range.start)
        && suits(stripe)
    {
        extent.range.end = piece.range.end;
        match wanted.last_mut() {
            Some(last) if last.end == bytes.start => last.end = bytes.end,
            _ => wanted.push(bytes),
        }
        return Ok(());
    }
    let stripe = fetch.stripe(&piece, number)?;
    match suits(&stripe) {
        true => legs.push(Leg::Frames(Frames { extent: piece, stripe, wanted: vec![bytes] })),
        false => add_decoded(legs, Extent::Stored(Box::new(piece))),
    }
    Ok(())
}
