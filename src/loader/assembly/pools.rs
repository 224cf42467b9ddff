//! The memory that a device loader's gatherers recycle.

use crate::cuda::{Device, device_pool, staging_pool};
use crate::resource::Pool;

#[derive(Clone)]
pub(super) struct Pools {
    pub(super) host: Pool,
    /// What the bus reads.
    pub(super) staging: Pool,
    pub(super) device: Pool,
}

impl Pools {
    pub(super) fn new(device: Device, idle_bytes: usize) -> Self {
        Self {
            host: Pool::host(idle_bytes),
            staging: staging_pool(device, idle_bytes),
            device: device_pool(device, idle_bytes),
        }
    }
}
