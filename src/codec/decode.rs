//! Decoding on the host.

use std::cell::Cell;

use super::compression::Compression;
use super::head::{Coding, Head, MOST_FRAME_BYTES};
use super::stripes::{STRIPE_BYTES, Stripes};
use super::{ans, zstd};
use crate::Result;
use crate::error::ensure;

pub(crate) use ans::Vectors;

/// What decoding needs beside its input and output. It is too large to set up for each row.
#[derive(Default)]
struct Workspace {
    frame: Vec<u8>,
    shared: Vec<u8>,
    slots: Vec<ans::Slots>,
}

thread_local! {
    static WORKSPACE: Cell<Workspace> = Cell::default();
}

/// Decodes the frames of one stripe.
pub(crate) struct Decoder<'a> {
    head: &'a Head,
    vectors: Vectors,
    workspace: Workspace,
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(head: &'a Head, vectors: Vectors) -> Self {
        let mut workspace = WORKSPACE.try_with(Cell::take).unwrap_or_default();
        workspace.frame.resize(MOST_FRAME_BYTES, 0);
        if let Some(model) = head.ans_model() {
            ans::fill_slots(model, &mut workspace.slots);
        }
        Self { head, vectors, workspace }
    }

    /// Fills each target, none empty, with the stripe's bytes from its start on. They come in the order of their starts.
    ///
    /// `stored` is the stripe from `origin` on, and has the frames that hold them.
    pub(crate) fn decode<'t>(
        &mut self,
        stored: &[u8],
        origin: usize,
        targets: impl IntoIterator<Item = (usize, &'t mut [u8])>,
    ) -> Result<()> {
        let head = self.head;
        let Workspace { frame: room, shared, slots } = &mut self.workspace;
        let mut targets = targets.into_iter().peekable();
        // Scattered rows often share a frame, which is then decoded whole, and once.
        let mut in_shared = None;
        while let Some((start, mut out)) = targets.next() {
            let next_start = targets.peek().map(|(start, _)| *start);
            for number in head.frames_of(&(start..start + out.len())) {
                let span = head.stored(number..number + 1);
                let frame = &stored[span.start - origin..span.end - origin];
                let decoded = head.decoded(number..number + 1);
                let skip = start.saturating_sub(decoded.start);
                let out = out.split_off_mut(..out.len().min(decoded.len() - skip)).expect("the length is capped");
                let room = &mut room[..decoded.len()];
                if in_shared != Some(number) && next_start.is_some_and(|next| decoded.contains(&next)) {
                    shared.resize(MOST_FRAME_BYTES, 0);
                    decode_frame(head, slots, self.vectors, frame, room, 0, &mut shared[..decoded.len()])?;
                    in_shared = Some(number);
                }
                match in_shared == Some(number) {
                    true => out.copy_from_slice(&shared[skip..][..out.len()]),
                    false => decode_frame(head, slots, self.vectors, frame, room, skip, out)?,
                }
            }
        }
        Ok(())
    }
}

fn decode_frame(
    head: &Head,
    slots: &[ans::Slots],
    vectors: Vectors,
    frame: &[u8],
    room: &mut [u8],
    skip: usize,
    out: &mut [u8],
) -> Result<()> {
    vectors.run(
        #[inline(always)]
        || match &head.coding {
            Coding::Zstd { in_planes } => zstd::decode_frame(frame, head.width(), *in_planes, room, skip, out),
            Coding::Ans(model) => ans::decode_frame(model, slots, vectors, frame, room, skip, out),
        },
    )
}

impl Drop for Decoder<'_> {
    fn drop(&mut self) {
        let _ = WORKSPACE.try_with(|kept| kept.set(std::mem::take(&mut self.workspace)));
    }
}

/// Fills `out` with all of a stripe.
pub(crate) fn decode_stripe(codec: Compression, stripe: &[u8], vectors: Vectors, out: &mut [u8]) -> Result<()> {
    let head = Head::parse(codec, stripe, stripe.len(), out.len())?;
    Decoder::new(&head, vectors).decode(stripe, 0, [(0, out)])
}

/// Fills `out` with all of a payload.
pub(crate) fn decode_payload(codec: Compression, payload: &[u8], vectors: Vectors, out: &mut [u8]) -> Result<()> {
    let stripes = Stripes { stored_bytes: payload.len(), decoded_bytes: out.len() };
    out.chunks_mut(STRIPE_BYTES).enumerate().try_for_each(|(stripe, out)| {
        let entries = stripes.entries(stripe);
        ensure!(entries.end <= payload.len(), Malformed, "a payload ends inside its table of stripes");
        decode_stripe(codec, &payload[stripes.stored(stripe, &payload[entries])?], vectors, out)
    })
}
