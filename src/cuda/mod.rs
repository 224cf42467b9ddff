//! CUDA devices, their memory, and transfers between them and files.
//!
//! The driver is loaded on first use, so this builds without a CUDA toolkit and runs without a GPU until
//! [`Device::new`] is called.
//!
//! Device work is ordered by [`Stream`]s. A call that borrows a buffer returns when the device is done with it. An
//! asynchronous call takes its buffers by value and returns a [`Pending`] that holds them until then.

mod device;
mod driver;
mod growable;
mod lend;
mod memory;
mod pending;
mod pinned;
mod pinned_pool;
mod pools;
mod registered;
mod release;
mod slice;
mod stream;
mod synced;
pub(crate) mod sys;
mod transfer;

pub use device::Device;
pub use growable::GrowableResource;
pub use memory::DeviceResource;
pub use pending::Pending;
pub use pinned::PinnedResource;
pub use pinned_pool::PinnedPool;
pub use registered::{MappedResource, RegisteredResource};
pub use release::{ReleaseQueue, ReturnAddress};
pub use slice::{DeviceSlice, DeviceSliceMut};
pub use stream::Stream;
pub use synced::{SyncState, SyncedMemory};
pub use transfer::*;

pub(crate) use driver::check;
pub(crate) use pools::{UNPINNED_BYTES, device_pool, staging_pool, transfer_pool};
pub(crate) use release::{drop_in_background, release_after};
pub(crate) use stream::Event;
