//! For each parser, valid inputs and a check that must hold for any input. The seeded tests and the fuzzers share them.
//!
//! An input starts with a byte of flags. A check panics on a fault, and returns whether the parser accepted the input.

pub mod ans_stripe;
pub mod compressed_file;
// The fuzzers, which are not tests, always have every format.
#[cfg(any(feature = "csv", not(test)))]
pub mod csv;
pub mod dataset_file;
#[cfg(any(all(feature = "libsvm", feature = "parquet"), not(test)))]
pub mod folder;
#[cfg(any(feature = "formats", not(test)))]
pub mod idx;
#[cfg(any(feature = "jsonl", not(test)))]
pub mod json;
#[cfg(any(feature = "libsvm", not(test)))]
pub mod libsvm;
pub mod loader_state;
pub mod manifest;
#[cfg(any(feature = "npy", not(test)))]
pub mod npy;
pub mod records;
#[cfg(any(feature = "npy", not(test)))]
pub mod sparse;
#[cfg(any(feature = "csv", not(test)))]
pub mod times;
#[cfg(any(feature = "formats", not(test)))]
pub mod tokens;

mod checksums;
#[cfg(any(all(feature = "libsvm", feature = "parquet"), not(test)))]
mod delta;
#[cfg(any(feature = "formats", not(test)))]
mod imported;
#[cfg(any(all(feature = "libsvm", feature = "parquet"), not(test)))]
mod parquet_footer;

use resview::{ErrorKind, Result};

/// The flag that leaves an input's checksums as they are. Without it they are repaired.
pub const UNREPAIRED: u8 = 0x80;

/// The value, or `None` for an error that names a file and does not come from trusting a length.
#[track_caller]
fn accepted<T>(outcome: Result<T>) -> Option<T> {
    outcome
        .inspect_err(|error| assert!(error.path().is_some() && error.kind() != ErrorKind::OutOfMemory, "{error}"))
        .ok()
}

/// Each body after each byte of flags.
fn with_flags(flags: &[u8], bodies: &[Vec<u8>]) -> Vec<Vec<u8>> {
    bodies.iter().flat_map(|body| flags.iter().map(move |&flags| [&[flags], &body[..]].concat())).collect()
}
