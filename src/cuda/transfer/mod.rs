//! Moving bytes between files, host memory and a device, through pooled pinned buffers on several threads.

mod file;
mod host;
mod lane;
mod options;
mod parts;
mod pipeline;
mod range_writer;

pub use file::{device_to_file, file_to_device};
pub use options::{TransferOptions, Transferred};

pub(crate) use file::ranges_to_device;
pub(crate) use lane::{download_in_order, upload, upload_new};
pub(crate) use parts::{allocate_parts, carve};
pub(crate) use pipeline::Chunk;
