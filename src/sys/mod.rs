//! The few operating-system calls that the standard library lacks or spells differently by platform.
//!
//! `linux` holds the hints and direct I/O; `no_hints` stands in for it elsewhere, where the crate works without them.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub(crate) use linux::*;
#[cfg(target_os = "linux")]
mod bus_errors;
#[cfg(target_os = "linux")]
pub(crate) use bus_errors::{BusGuard, catch_bus_errors};
#[cfg(target_os = "linux")]
mod fork_gate;
#[cfg(target_os = "linux")]
pub(crate) use fork_gate::between_forks;
#[cfg(target_os = "linux")]
mod memory;
#[cfg(target_os = "linux")]
pub(crate) use memory::{available_bytes, memory_bytes};

#[cfg(not(target_os = "linux"))]
mod no_hints;
#[cfg(not(target_os = "linux"))]
pub(crate) use no_hints::*;

#[cfg(unix)]
mod unix;
#[cfg(unix)]
pub(crate) use unix::*;

#[cfg(unix)]
mod permissions;
#[cfg(unix)]
pub(crate) use permissions::*;

#[cfg(windows)]
mod windows;
#[cfg(windows)]
pub(crate) use windows::*;

#[cfg(feature = "object-store")]
mod private;
#[cfg(feature = "object-store")]
pub(crate) use private::*;

mod prefetch;
pub(crate) use prefetch::prefetch;

/// Direct I/O needs its offsets, lengths and buffers at multiples of this.
pub(crate) const DIRECT_ALIGNMENT: usize = 4096;

pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;
