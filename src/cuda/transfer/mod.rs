//! Moving bytes between files and a device.
