//! Datasets made of datasets. All but a map copy no rows, and docs/row-order.md specifies which they have.

mod join;
mod map;
mod mix;
mod pack;
mod rows;
mod save;
mod split;

pub use map::{MapOptions, MapTask, Mapping};
pub use mix::MixOptions;
pub use pack::PackOptions;
pub use split::SplitOptions;
