//! Host memory of any origin, registered so that a device can reach it.

use std::ptr::NonNull;

use super::{Device, check, sys};
use crate::Result;

impl Device {
    /// The address at which kernels on this device reach a byte of registered host memory.
    pub(crate) fn address_of_pinned(self, byte: NonNull<u8>) -> Result<u64> {
        let (mut address, _current) = (0, self.enter()?);
        // SAFETY: the call only looks the pointer up, and writes one address.
        let status = unsafe { sys::cuMemHostGetDevicePointer_v2(&mut address, byte.as_ptr().cast(), 0) };
        check(status, "mapping host memory into the device").map(|()| address)
    }
}
