//! Whether a device pulls a full shuffle's rows from the pinned page cache, and what that takes.

use std::sync::Arc;

use crate::Result;
use crate::compute::SECTOR_BYTES;
use crate::error::ensure;
use crate::loader::selection::Choice;
use crate::loader::source::Source;
use crate::upload::SEALING_BYTES;

/// Shorter rows fill the bus so poorly that the host gathers them faster.
const LEAST_ROW_BYTES: u64 = 1 << 10;

/// For seals that are allocated and not used yet.
const SLACK_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub(in crate::loader) struct Pulled {
    /// For each column, whether the device pulls its values. The host holds all else.
    pub(in crate::loader) is_pulled: Arc<[bool]>,
    /// For that and the seals.
    room: u64,
}

impl Pulled {
    /// `None` if no column is worth pulling.
    pub(super) fn of(source: &Source) -> Option<Self> {
        let (_, cadence) = source.units();
        let value_bytes = |(choice, items): (&Choice, &Vec<u64>)| {
            let bytes = items[choice.field.depth].saturating_mul(choice.field.item_bytes() as u64);
            let is_pulled = bytes / source.rows >= LEAST_ROW_BYTES && choice.converted_first().is_none();
            // Token windows that overlap share their bytes.
            if is_pulled { bytes / cadence.len * cadence.stride.min(cadence.len) } else { 0 }
        };
        let pulled: Vec<u64> = source.selection.columns.iter().zip(&source.sizes.items).map(value_bytes).collect();
        let pulled_bytes = pulled.iter().copied().fold(0, u64::saturating_add);
        let held_bytes = source.bytes_of(source.rows).saturating_sub(pulled_bytes);
        // A subset's rows bring the rest of their blocks along.
        let seal_bytes = 2 * (pulled_bytes / (SECTOR_BYTES / size_of::<u32>()) as u64);
        let room = held_bytes.saturating_add(held_bytes / 16 + seal_bytes + SLACK_BYTES);
        (pulled_bytes > 0).then(|| Self { is_pulled: pulled.iter().map(|&bytes| bytes > 0).collect(), room })
    }

    pub(super) fn bytes(&self) -> u64 {
        self.room.saturating_add(SEALING_BYTES as u64)
    }

    pub(in crate::loader) fn check_room(&self, bytes: usize) -> Result<()> {
        ensure!(bytes as u64 <= self.room, Limit, "the rows lie too far apart for their seals to fit the budget");
        Ok(())
    }
}
