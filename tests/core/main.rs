//! Views, records and the dataset file, on the host.

#[path = "../common/mod.rs"]
mod common;

mod dataset;
