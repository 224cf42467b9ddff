//! Checksummed datasets: rows in named columns, named arrays and metadata.
//!
//! A dataset is one file, or a directory that [`Writer::append`] and [`commit`] add files to. [`open_or_build`] keeps
//! one as a cache of other files.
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

mod cache;
mod derived;
#[cfg(feature = "cuda")]
mod device;
mod directory;
mod files;
mod footprints;
mod reader;
mod recipe;
mod resident;
mod scan;
mod typed_writer;
mod vacuum;
mod writer;

pub use crate::batch::{Field, Metadata, Schema};
pub use crate::file::public::*;
pub use crate::table::derived::Overflow;
pub use cache::{Cache, Stale, open_or_build};
#[cfg(feature = "formats")]
pub(crate) use cache::{HashSlot, Hashing};
pub use derived::{MapOptions, MapTask, Mapping, MixOptions, PackOptions, SplitOptions};
pub use directory::{CommitOptions, Part, commit, uncommitted_parts, uncommitted_parts_with};
pub use reader::Dataset;
pub use scan::{Scan, ScanOptions};
pub use vacuum::{VacuumOptions, Vacuumed, vacuum};
pub use writer::Writer;

#[cfg(feature = "formats")]
pub(crate) use directory::audience_of;
pub(crate) use files::Files;
pub(crate) use recipe::Recipe;
