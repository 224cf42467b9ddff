//! Typed views of resources.

mod array;
mod shared;
mod space;
mod unique;

pub use array::Array;
pub(crate) use array::{MAX_DIMENSIONS, byte_len_of, check_element};
pub use shared::RefResourceView;
pub(crate) use space::Sealed;
pub use space::{Host, Space};
pub use unique::RefResourceViewMut;

use std::ops::{Bound, Range, RangeBounds};

use crate::Result;
use crate::error::err;

/// The range as two numbers, if it lies within `len` items.
#[inline]
pub(crate) fn resolve_range(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    if start <= end && end <= len { Ok(start..end) } else { Err(range_error(start, end, len)) }
}

#[cold]
fn range_error(start: usize, end: usize, len: usize) -> crate::Error {
    err!(OutOfBounds, "range {start}..{end} is out of bounds for length {len}")
}

/// Bytes in `len` elements of `T`.
pub(crate) fn bytes_for<T: crate::Element>(len: usize) -> Result<usize> {
    len.checked_mul(crate::element::element_size::<T>())
        .ok_or_else(|| err!(OutOfMemory, "{len} elements of {} overflow the address space", T::NAME))
}
