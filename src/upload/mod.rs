//! Stored bytes to a device, verified, with as little work for the host as can be.
//!
//! Where the page cache holds a file and [may be pinned](pins), the copy engine brings whole blocks straight from it,
//! and a kernel verifies them on the device. Everything else is read and verified into pinned buffers on the host. So
//! are blocks that fail on the device, which gives damage the same error on every route.
//!
//! [Frames](frames) of `ans` cross as they are stored, by either route, and another kernel decodes them.

mod buffers;
mod frames;
mod freight;
mod page;
mod pins;
mod sealer;

pub(crate) use buffers::upload_buffers;
pub(crate) use freight::{Freight, Pinning, Routes, STAGED_BYTES, Sent, whole_blocks_around};
pub(crate) use page::PageUpload;
pub(crate) use pins::{PinRule, Pins};
pub(crate) use sealer::{SEALING_BYTES, Sealer};
