//! Pinned host memory that a kernel reads its work from, kept from one launch to the next.

use std::sync::Arc;

use crate::cuda::{Device, PinnedResource};
use crate::{RefResourceViewMut, Result};

/// Less would only be pinned again soon.
const LEAST_BYTES: usize = 64 << 10;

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
}
