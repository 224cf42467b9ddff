//! Typed, reference-counted views over heap, mapped-file and GPU memory, and a checksummed file format that such
//! views read without copying.
#![deny(unsafe_code)]

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("resview needs a 64-bit little-endian target: its views point straight at little-endian file contents");

#[forbid(unsafe_code)]
mod element;
#[forbid(unsafe_code)]
mod error;
#[forbid(unsafe_code)]
mod parallel;
#[forbid(unsafe_code)]
mod progress;

#[allow(unsafe_code)]
mod sys;

#[forbid(unsafe_code)]
mod storage;

#[allow(unsafe_code)]
mod resource;

#[allow(unsafe_code)]
mod view;

#[forbid(unsafe_code)]
mod batch;

mod stream;

#[cfg(feature = "cuda")]
#[allow(unsafe_code)]
pub mod cuda;

pub mod compute;

#[forbid(unsafe_code)]
pub mod dataset;

#[forbid(unsafe_code)]
pub mod loader;

pub mod formats;

#[allow(unsafe_code)]
pub mod interop;

#[cfg(doctest)]
mod compile_fail;

pub use batch::{Batch, Column, LogicalType, TimeUnit};
pub use dataset::{Dataset, Writer};
pub use element::{Bool, DType, Element, F8E4M3, F8E5M2};
pub use error::{Error, ErrorKind, Result};
pub use progress::Progress;
pub use resource::{Location, MallocResource, MmapResource, Resource};
pub use stream::{AlignedReader, AlignedWriter};
pub use view::{Array, Host, RefResourceView, RefResourceViewMut, Space};

pub use {bytemuck, half, num_complex};
