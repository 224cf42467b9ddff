//! Filtering, gathering and converting views, with the same results on the host and on a device.
