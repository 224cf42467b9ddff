//! Batches for training: shuffled, sharded over ranks, resumable, and read ahead within a memory budget.
//!
//! ```
//! use resview::loader::{Loader, LoaderOptions, State};
//! use resview::{Batch, Column, Dataset, Writer};
//!
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("train.resv");
//! # let mut writer = Writer::create(&path)?;
//! # writer.write(&Batch::new([("label", Column::from((0..1000).collect::<Vec<u32>>()))])?)?;
//! # writer.finish()?;
//! let dataset = Dataset::open(&path)?;
//! let options = LoaderOptions::new(256).seed(7);
//! let mut loader = Loader::new(&dataset, &options)?;
//! let first = loader.next_batch()?.expect("the epoch has four batches");
//! assert_eq!(first.values::<u32>("label")?.len(), 256);
//!
//! // Another process takes up the epoch where this one left it.
//! let checkpoint = loader.state().to_bytes();
//! let mut loader = Loader::new(&dataset, &options.resume(&State::from_bytes(&checkpoint)?))?;
//! let mut rows = first.rows();
//! for batch in loader.batches() {
//!     rows += batch?.rows();
//! }
//! assert_eq!((rows, loader.epoch()), (1000, 1));
//! # Ok::<(), resview::Error>(())
//! ```

mod allowance;
mod assemble;
#[cfg(feature = "cuda")]
mod bundle;
mod consumer;
#[cfg(feature = "cuda")]
mod device;
mod exchange;
mod feed;
mod gather;
mod options;
mod order;
mod pages;
mod part;
mod pipeline;
mod plan;
mod planner;
#[cfg(feature = "cuda")]
mod resident;
mod selection;
mod sizes;
mod source;
mod state;
mod take;

pub use consumer::{Batches, Loader, Stats};
pub use options::{LastBatch, LoaderOptions, Padding, Shuffle};
pub use state::State;

/// The name of the `bool` column that [`LastBatch::Pad`] and [`LastBatch::Even`] add: true for each copy of a row
/// after its first.
pub const REPEATED: &str = "_repeated";

/// The name of the `i64` column that [`LoaderOptions::row_numbers`] adds: each row's, or token window's, number.
pub const ROW: &str = "_row";
