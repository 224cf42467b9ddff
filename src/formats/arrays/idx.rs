//! IDX, the format of MNIST: two zero bytes, a type, a dimension count, the dimensions, and big-endian elements.

use super::Layout;
use crate::error::err;
use crate::formats::source::{Stream, read_array};
use crate::{DType, Result};

fn dtype_of(start: &[u8]) -> Option<DType> {
    match start {
        [0, 0, 0x08, ..] => Some(DType::U8),
        [0, 0, 0x09, ..] => Some(DType::I8),
        [0, 0, 0x0b, ..] => Some(DType::I16),
        [0, 0, 0x0c, ..] => Some(DType::I32),
        [0, 0, 0x0d, ..] => Some(DType::F32),
        [0, 0, 0x0e, ..] => Some(DType::F64),
        _ => None,
    }
}

pub(crate) fn has_header(start: &[u8]) -> bool {
    dtype_of(start).is_some() && matches!(start.get(3), Some(1..=8))
}

pub(super) fn read_header(stream: &mut Stream) -> Result<(Layout, u64)> {
    let start: [u8; 4] = read_array(stream)?;
    let dtype = dtype_of(&start).ok_or_else(|| err!(Malformed, "{start:02x?} is not the start of an IDX file"))?;
    let shape = (0..start[3]).map(|_| Ok(u32::from_be_bytes(read_array(stream)?) as usize)).collect::<Result<_>>()?;
    Ok((Layout::plain(dtype, shape, true)?, 4 + 4 * u64::from(start[3])))
}
