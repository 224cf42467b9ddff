//! Other tools' files: [`import`] them, [`export`] to them, or open them in place as an [`ArrayFile`].
//!
//! The feature `formats` gives these calls, with IDX and token files. Each other [`Format`] has a feature of its own.
//!
//! ```
//! # #[cfg(feature = "csv")] {
//! use resview::DType;
//! use resview::formats::{ImportOptions, import};
//!
//! # let directory = tempfile::tempdir()?;
//! # let (csv, cache) = (directory.path().join("iris.csv"), directory.path().join("iris.resv"));
//! std::fs::write(&csv, "length;width;species\n5,1;3,5;setosa\n7,0;3,2;versicolor\n")?;
//! let options = ImportOptions::new().stack("x", ["length", "width"]).cast("x", DType::F32);
//! let dataset = import([&csv], &cache, &options)?.into_dataset();
//! assert_eq!(dataset.schema().to_string(), "{x: f32[2], species: text}");
//! assert_eq!(&dataset.read(..)?.values::<f32>("x")?[..], [5.1, 3.5, 7.0, 3.2]);
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![cfg(feature = "formats")]
// Much of what the formats share is used by only some of them.
#![cfg_attr(not(feature = "full"), allow(unused_variables))]

mod agreement;
mod arrays;
#[cfg(any(feature = "arrow-ipc", feature = "parquet"))]
mod columnar;
mod compressed;
mod detect;
mod discover;
mod export;
mod format;
mod import;
mod limits;
mod notices;
mod options;
mod partitions;
mod pipeline;
mod plan;
mod recompress;
mod remote;
mod reshape;
mod samples;
mod sink;
mod source;
#[cfg(any(feature = "csv", feature = "jsonl", feature = "libsvm", feature = "lines"))]
mod text;
mod times;
mod unzip;

pub use arrays::ArrayFile;
#[cfg(feature = "safetensors")]
pub use discover::checkpoint::checkpoint_shards;
pub use export::{ExportOptions, Exported, export};
pub use format::Format;
pub use import::{Imported, import};
pub use options::ImportOptions;
pub use times::TimeType;
