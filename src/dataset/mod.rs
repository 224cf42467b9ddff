//! The checksummed dataset file: rows in named columns, named arrays and metadata.
//!
//! ```
//! use resview::{Array, Batch, Column, Dataset, Writer};
//!
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("train.resv");
//! let mut writer = Writer::create(&path)?;
//! writer.write(&Batch::new([("label", Column::from(vec![3u8, 1, 4]))])?)?;
//! writer.write_array("mean", &Array::from(vec![0.5f32; 784]))?;
//! writer.finish()?;
//!
//! let dataset = Dataset::open(&path)?;
//! assert_eq!(&dataset.read(1..)?.values::<u8>("label")?[..], [1, 4]);
//! assert_eq!(dataset.array("mean")?.shape(), [784]);
//! # Ok::<(), resview::Error>(())
//! ```

#[cfg(feature = "cuda")]
mod device;
pub(crate) mod file;
mod files;
mod reader;
mod scan;
mod schema;
mod writer;

pub use file::public::*;
pub use reader::Dataset;
pub use scan::{Scan, ScanOptions};
pub use schema::{Field, Metadata, Schema};
pub use writer::Writer;

pub(crate) use files::Files;
