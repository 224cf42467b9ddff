//! Where a payload's stripes lie.

use std::ops::Range;

use crate::Result;
use crate::error::ensure;

/// What every stripe but the last decodes to. A usual page's segment is one stripe.
pub(crate) const STRIPE_BYTES: usize = 4 << 20;

/// No encoder comes near this, and it bounds what a reader sets aside for a stripe.
const MOST_STORED_BYTES: usize = 2 * STRIPE_BYTES;

const START_BYTES: usize = size_of::<u64>();

/// The sizes of a compressed payload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stripes {
    pub(crate) stored_bytes: usize,
    pub(crate) decoded_bytes: usize,
}

impl Stripes {
    /// The table that goes before stripes of these lengths.
    pub(crate) fn table(lens: &[usize]) -> Vec<u8> {
        let before_last = &lens[..lens.len().saturating_sub(1)];
        let starts = before_last.iter().scan(before_last.len() * START_BYTES, |start, len| {
            *start += len;
            Some(*start as u64)
        });
        starts.flat_map(u64::to_le_bytes).collect()
    }

    pub(crate) fn count(self) -> usize {
        self.decoded_bytes.div_ceil(STRIPE_BYTES)
    }

    pub(crate) fn decoded(self, stripe: usize) -> Range<usize> {
        stripe * STRIPE_BYTES..self.decoded_bytes.min((stripe + 1) * STRIPE_BYTES)
    }

    /// The part of the table that says where a stripe lies. It is empty if there is only one.
    pub(crate) fn entries(self, stripe: usize) -> Range<usize> {
        stripe.saturating_sub(1) * START_BYTES..(stripe + 1).min(self.count() - 1) * START_BYTES
    }

    /// Where a stripe lies in the payload, given its [`entries`](Self::entries).
    pub(crate) fn stored(self, stripe: usize, entries: &[u8]) -> Result<Range<usize>> {
        let table_bytes = (self.count() - 1) * START_BYTES;
        let listed = |entry: &[u8; START_BYTES]| usize::from_le_bytes(*entry);
        let start = entries.first_chunk().filter(|_| stripe > 0).map_or(table_bytes, listed);
        let end = entries.last_chunk().filter(|_| stripe + 1 < self.count()).map_or(self.stored_bytes, listed);
        ensure!(
            table_bytes <= start && start < end && end <= self.stored_bytes && end - start <= MOST_STORED_BYTES,
            Malformed,
            "stripe {stripe} cannot lie at {start}..{end} of a payload of {} bytes",
            self.stored_bytes
        );
        Ok(start..end)
    }
}
