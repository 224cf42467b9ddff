//! Records: a word of count and type tag, a payload, and zeros up to a multiple of 8 bytes.
#![deny(unsafe_code)]

mod reader;
mod writer;

pub use reader::AlignedReader;
pub use writer::AlignedWriter;

use crate::error::ensure;
use crate::{Element, Result};

/// Records start at multiples of this, which is also the size of their first word.
pub(crate) const RECORD_ALIGNMENT: usize = 8;

const COUNT_BITS: u32 = 48;

/// What XGBoost writes in the place of a tag.
const UNTYPED: u16 = 0;

/// The first word of a record.
pub(crate) fn record_word(count: usize, tag: u16) -> Result<[u8; RECORD_ALIGNMENT]> {
    ensure!(count >> COUNT_BITS == 0, Limit, "a record holds fewer than 2^48 elements, not {count}");
    Ok((count as u64 | u64::from(tag) << COUNT_BITS).to_le_bytes())
}

/// The size of `T`. Using it stops the build if a record cannot align `T`.
const fn record_element_size<T: Element>() -> usize {
    const { assert!(align_of::<T>() <= RECORD_ALIGNMENT, "records align their elements to at most 8 bytes") };
    crate::element::element_size::<T>()
}
