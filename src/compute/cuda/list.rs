//! Pinned host memory that a kernel reads its work from, kept from one launch to the next.

use std::sync::Arc;

use crate::cuda::{Device, PinnedResource};
use crate::{RefResourceViewMut, Result};

/// Less would only be pinned again soon.
const LEAST_BYTES: usize = 64 << 10;

/// A warp takes at most this much at a time, so that long and short ranges balance.
pub(super) const MOVE_BYTES: usize = 16 << 10;

/// `Move` in `kernels/moves.cuh`.
pub(super) type Move = [u64; 2];

/// No address of a process has more than 56 bits, which leaves a byte of each for the length.
#[inline(always)]
pub(super) fn move_of(from: usize, to: usize, len: usize) -> Move {
    [(from | len << 56) as u64, (to | len >> 8 << 56) as u64]
}

#[derive(Default)]
pub(super) struct PinnedList {
    /// With the address at which kernels reach it.
    memory: Option<(RefResourceViewMut<u8>, u64)>,
}

impl PinnedList {
    /// At least `len` bytes, and their device address. The last kernel that used them must be done.
    pub(super) fn room(&mut self, device: Device, len: usize) -> Result<(&mut [u8], u64)> {
        let (bytes, address) = match self.memory.take().filter(|(bytes, _)| bytes.len() >= len) {
            Some(kept) => self.memory.insert(kept),
            None => {
                let pinned = PinnedResource::zeroed(device, len.saturating_add(len / 2).max(LEAST_BYTES))?;
                let address = device.address_of_pinned(crate::Resource::as_ptr(&pinned))?;
                self.memory.insert((RefResourceViewMut::new(Arc::new(pinned))?, address))
            }
        };
        Ok((bytes, *address))
    }

    /// As [`room`](Self::room), filled with some moves.
    pub(super) fn fill(&mut self, device: Device, moves: &[Move]) -> Result<u64> {
        let (room, address) = self.room(device, size_of_val(moves))?;
        room[..size_of_val(moves)].copy_from_slice(bytemuck::cast_slice(moves));
        Ok(address)
    }
}
