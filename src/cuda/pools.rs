//! The two kinds of CUDA memory that are recycled. Each user makes its own pool, and so keeps its own account.

use std::sync::{Mutex, PoisonError};

use super::{Device, DeviceResource, PinnedResource};
use crate::resource::Pool;
use crate::sys::DIRECT_ALIGNMENT;
use crate::{MallocResource, Resource, Result};

/// The driver sends this much from ordinary memory without waiting, and pinning it would cost more than it saves.
pub(crate) const UNPINNED_BYTES: usize = 64 << 10;

/// Pinned memory that each device keeps between transfers: what a page scan has in flight, or three transfers.
const IDLE_BETWEEN_TRANSFERS: usize = 160 << 20;

/// Device memory with any contents.
pub(crate) fn device_pool(device: Device, idle_bytes: usize) -> Pool {
    Pool::new(idle_bytes, move |len| Ok(Box::new(DeviceResource::for_overwrite(device, len)?)))
}

/// Host memory for the bus to read and write. Buffers of 4 KiB or more are aligned for direct I/O.
pub(crate) fn staging_pool(device: Device, idle_bytes: usize) -> Pool {
    Pool::new(idle_bytes, move |len| -> Result<Box<dyn Resource>> {
        Ok(match len {
            0..DIRECT_ALIGNMENT => Box::new(MallocResource::zeroed(len)?),
            DIRECT_ALIGNMENT..=UNPINNED_BYTES => Box::new(MallocResource::zeroed_aligned(len, DIRECT_ALIGNMENT)?),
            _ => Box::new(PinnedResource::zeroed(device, len)?),
        })
    })
}

/// The staging pool that a device's transfers and scans share, since each is over too soon to pin its own.
pub(crate) fn transfer_pool(device: Device) -> Pool {
    static POOLS: Mutex<Vec<(Device, Pool)>> = Mutex::new(Vec::new());
    let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, pool)) = pools.iter().find(|(owner, _)| *owner == device) {
        return pool.clone();
    }
    let pool = staging_pool(device, IDLE_BETWEEN_TRANSFERS);
    pools.push((device, pool.clone()));
    pool
}
