//! Making host arrays the only way to their bytes, so that Python may write to them.
//!
//! The arrays of a batch may be parts of one buffer. They need no copy if they do not overlap, and the buffer is unique
//! once they have let go of it.

use std::ops::Range;
use std::sync::Arc;

use pyo3::prelude::*;
use resview::{Array, DType, RefResourceView, Result};

type Bytes = RefResourceView<u8>;

/// The most bytes that an array keeps alive for each of its own. A program that keeps the labels of every page must not
/// keep the images with them.
const MAX_KEPT_PER_BYTE: usize = 8;

/// A shorter copy takes less time than winning back the GIL.
const BRIEF_COPY_BYTES: usize = 256 << 10;

/// The same arrays, each over bytes that nothing else can reach: its own where they are unique, else a copy.
pub fn make_unique(py: Python<'_>, arrays: Vec<Array>) -> Result<Vec<Array>> {
    let types: Vec<(DType, Vec<usize>)> = arrays.iter().map(|array| (array.dtype(), array.shape().to_vec())).collect();
    let mut unique = Vec::with_capacity(arrays.len());
    let mut large = Vec::new();
    for (position, bytes) in arrays.into_iter().map(Array::into_bytes).enumerate() {
        if bytes.is_empty() || bytes.len().saturating_mul(MAX_KEPT_PER_BYTE) < bytes.resource().byte_len() {
            unique.push((position, copy(py, &bytes)?));
        } else {
            large.push((position, bytes));
        }
    }
    large.sort_unstable_by_key(|(_, bytes)| (Arc::as_ptr(bytes.resource()).addr(), bytes.as_ptr()));
    while let Some((_, last)) = large.last() {
        let whole = Bytes::new(Arc::clone(last.resource()))?;
        let first = large.iter().rposition(|(_, bytes)| !Arc::ptr_eq(bytes.resource(), whole.resource()));
        let parts = large.drain(first.map_or(0, |before| before + 1)..);
        let ranges: Vec<_> = parts.map(|(position, part)| (position, range_in(&whole, &part))).collect();
        let are_apart = ranges.is_sorted_by(|(_, left), (_, right)| left.end <= right.start);
        let (whole, is_unique) = match whole.try_into_mut() {
            Ok(whole) => (whole.freeze(), are_apart),
            Err(whole) => (whole, false),
        };
        for (position, range) in ranges {
            unique.push((position, if is_unique { whole.slice(range) } else { copy(py, &whole[range])? }));
        }
    }
    unique.sort_unstable_by_key(|(position, _)| *position);
    unique.into_iter().zip(types).map(|((_, bytes), (dtype, shape))| Array::from_bytes(bytes, dtype, &shape)).collect()
}

fn range_in(whole: &Bytes, part: &Bytes) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

fn copy(py: Python<'_>, bytes: &[u8]) -> Result<Bytes> {
    if bytes.len() < BRIEF_COPY_BYTES { Bytes::copy_of(bytes) } else { py.detach(|| Bytes::copy_of(bytes)) }
}
