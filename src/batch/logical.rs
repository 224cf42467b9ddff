//! What a column's values mean, beyond their element type.

use std::fmt;
use std::sync::Arc;

use super::Categories;
use crate::error::{ensure, err};
use crate::{DType, Element, Result};

/// The tick of a date, time or duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum TimeUnit {
    Day,
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
}

/// How to understand a column's values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LogicalType {
    /// Just numbers.
    #[default]
    Plain,
    /// `u8` whose innermost ragged level holds UTF-8 strings.
    Text,
    /// `u8` that form binary strings: the innermost ragged level, or the last dimension.
    Bytes,
    /// Integer ticks since the Unix epoch, with the time zone to show them in. Without one they are wall-clock times.
    Timestamp(TimeUnit, Option<Arc<str>>),
    /// Integer ticks from the Unix epoch to the start of a day.
    Date(TimeUnit),
    /// Integer ticks since midnight.
    Time(TimeUnit),
    /// A span of integer ticks.
    Duration(TimeUnit),
    /// Ragged integer column indices, from 0, of a sparse matrix of this width.
    SparseIndices(u64),
    /// Integer codes, from 0, that stand for these names. A [`Writer`](crate::Writer) changes codes as it must to keep
    /// one code for each name.
    Category(Categories),
}

impl LogicalType {
    /// The names, if the values are their codes.
    pub fn categories(&self) -> Option<&Categories> {
        if let Self::Category(categories) = self { Some(categories) } else { None }
    }

    /// Fails unless the type can describe a column of this form.
    pub(crate) fn check_fits(&self, dtype: DType, item_shape: &[usize], depth: usize) -> Result<()> {
        use DType::{I32, I64, U8};
        let ragged_scalars = depth > 0 && item_shape.is_empty();
        let (fits, needs) = match self {
            Self::Plain => return Ok(()),
            Self::Timestamp(_, Some(zone)) if zone.is_empty() => {
                (false, "a time zone's name, or none, with i32 or i64 values")
            }
            Self::Text => (dtype == U8 && ragged_scalars, "ragged u8 values"),
            Self::Bytes => (dtype == U8 && depth + item_shape.len() > 0, "ragged or shaped u8 values"),
            Self::Timestamp(..) | Self::Date(_) | Self::Time(_) | Self::Duration(_) => {
                (matches!(dtype, I32 | I64), "i32 or i64 values")
            }
            Self::SparseIndices(_) => (dtype.is_integer() && ragged_scalars, "ragged integers"),
            Self::Category(_) => (dtype.is_integer(), "integers"),
        };
        ensure!(fits, TypeMismatch, "{self} needs {needs}, not {dtype} {item_shape:?} at ragged depth {depth}");
        Ok(())
    }

    /// Fails unless aligned values of a form that [fits](Self::check_fits), under their innermost offsets, can mean this.
    pub(crate) fn check_values(&self, dtype: DType, values: &[u8], offsets: &[u64]) -> Result<()> {
        match self {
            Self::Text => check_utf8(values, offsets),
            Self::SparseIndices(width) => match first_outside(dtype, values, *width) {
                Some(index) => Err(err!(ValueOutOfRange, "sparse index {index} lies outside the width of {width}")),
                None => Ok(()),
            },
            // A missing value is 0, also where there are no names.
            Self::Category(names) => match first_outside(dtype, values, names.len().max(1) as u64) {
                Some(code) => Err(unnamed_code(code, names.len())),
                None => Ok(()),
            },
            _ => Ok(()),
        }
    }
}

pub(super) fn unnamed_code(code: impl fmt::Display, names: usize) -> crate::Error {
    err!(ValueOutOfRange, "code {code} has no name: there are {names} categories")
}

fn check_utf8(bytes: &[u8], offsets: &[u64]) -> Result<()> {
    // Checking the whole at once is far faster than checking string by string.
    if str::from_utf8(bytes).is_ok_and(|text| offsets.iter().all(|&offset| text.is_char_boundary(offset as usize))) {
        return Ok(());
    }
    let bad = offsets.windows(2).position(|pair| str::from_utf8(&bytes[pair[0] as usize..pair[1] as usize]).is_err());
    Err(err!(Malformed, "string {} is not UTF-8", bad.unwrap_or(0)))
}

/// The least or the greatest of some integers, if it lies outside `0..end`.
fn first_outside(dtype: DType, values: &[u8], end: u64) -> Option<i128> {
    fn extremes<T: Element + Ord + Into<i128>>(values: &[u8]) -> Option<[i128; 2]> {
        let integers: &[T] = if values.is_empty() { &[] } else { bytemuck::cast_slice(values) };
        Some([integers.iter().copied().min()?.into(), integers.iter().copied().max()?.into()])
    }
    let extremes = match dtype {
        DType::U8 => extremes::<u8>,
        DType::U16 => extremes::<u16>,
        DType::U32 => extremes::<u32>,
        DType::U64 => extremes::<u64>,
        DType::I8 => extremes::<i8>,
        DType::I16 => extremes::<i16>,
        DType::I32 => extremes::<i32>,
        _ => extremes::<i64>,
    };
    extremes(values)?.into_iter().find(|integer| !(0..i128::from(end)).contains(integer))
}

impl fmt::Display for TimeUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Day => "D",
            Self::Second => "s",
            Self::Millisecond => "ms",
            Self::Microsecond => "us",
            Self::Nanosecond => "ns",
        })
    }
}

impl fmt::Display for LogicalType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain => f.write_str("plain"),
            Self::Text => f.write_str("text"),
            Self::Bytes => f.write_str("bytes"),
            Self::Timestamp(unit, None) => write!(f, "timestamp[{unit}]"),
            Self::Timestamp(unit, Some(zone)) => write!(f, "timestamp[{unit}, {}]", zone.escape_debug()),
            Self::Date(unit) => write!(f, "date[{unit}]"),
            Self::Time(unit) => write!(f, "time[{unit}]"),
            Self::Duration(unit) => write!(f, "duration[{unit}]"),
            Self::SparseIndices(width) => write!(f, "sparse indices[{width}]"),
            Self::Category(names) if names.is_ordered() => write!(f, "ordered category[{}]", names.len()),
            Self::Category(names) => write!(f, "category[{}]", names.len()),
        }
    }
}
