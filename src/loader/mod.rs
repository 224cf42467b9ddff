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

mod assembly;
mod budget;
mod bundle;
mod consumer;
mod layers;
mod numbering;
mod options;
mod order;
mod schedule;
mod selection;
mod source;
mod state;
mod transform;
mod window;

pub use consumer::{Batches, Loader, Stats};
pub use options::{LoaderOptions, Padding};
pub use order::{LastBatch, Shuffle};
pub use selection::{REPEATED, ROW, SOURCE};
pub use state::State;
