//! Every operation on every back end against a plain reference, and the CUDA memory types.
//!
//! `cargo test --test compute -- --nocapture` prints the tables. Add `--include-ignored` on a machine with a CUDA
//! device and cuBLAS.

#[path = "../common/mod.rs"]
mod common;
#[macro_use]
mod harness;

mod convert;
mod decode;
mod moves;
mod predicates;
mod rows;
mod select;
mod usage;
mod wrong;

#[cfg(feature = "cuda")]
mod cublas;
#[cfg(feature = "cuda")]
mod gpu;
#[cfg(feature = "cuda")]
mod limits;
#[cfg(feature = "cuda")]
mod resources;
#[cfg(feature = "cuda")]
mod synced;
