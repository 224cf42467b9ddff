//! Making batches of drawn rows, on the host or on a device.

#[cfg(feature = "cuda")]
mod bundle;
mod columns;
mod destination;
#[cfg(feature = "cuda")]
mod device;
mod host;
mod padding;
#[cfg(feature = "cuda")]
mod pools;
#[cfg(feature = "cuda")]
mod resident;

pub(super) use destination::{Assembler, Assemblers, Destination};
#[cfg(feature = "cuda")]
pub(super) use device::{on_device, resident_on};
pub(super) use host::on_host;
