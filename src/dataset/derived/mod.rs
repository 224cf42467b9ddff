//! Datasets made of datasets. They copy no rows, and docs/row-order.md specifies which they have.

mod join;
mod mix;
mod pack;
mod rows;
mod save;
mod split;

pub use mix::MixOptions;
pub use pack::PackOptions;
pub use split::SplitOptions;
