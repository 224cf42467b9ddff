//! Integers of any width as `i64` and back, for the codes of categories and the ticks of times.

use super::{Column, LogicalType};
use crate::error::err;
use crate::{Array, DType, Element, RefResourceView, Result};

/// Evaluates `$body` with `$T` as the Rust type of an integer `$dtype`.
macro_rules! with_integer {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_integer!($dtype, $T => $body; U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64)
    };
    ($dtype:expr, $T:ident => $body:expr; $($variant:ident $rust:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $rust;
                $body
            })*
            other => Err($crate::error::err!(TypeMismatch, "{other} values are not integers")),
        }
    };
}
pub(crate) use with_integer;

fn converted<F, T>(values: &[F]) -> Result<Vec<T>>
where
    F: Copy + std::fmt::Display,
    T: Element + TryFrom<F> + Default,
{
    match values.iter().find(|&&value| T::try_from(value).is_err()) {
        Some(value) => Err(err!(ValueOutOfRange, "{value} does not fit {}", T::DTYPE)),
        None => Ok(values.iter().map(|&value| T::try_from(value).unwrap_or_default()).collect()),
    }
}

pub(crate) fn widened(values: &Array) -> Result<RefResourceView<i64>> {
    if values.dtype() == DType::I64 {
        return values.view();
    }
    with_integer!(values.dtype(), T => Ok(converted::<T, i64>(&values.view::<T>()?)?.into()))
}

pub(crate) fn narrowed(values: Vec<i64>, dtype: DType) -> Result<Array> {
    if dtype == DType::I64 {
        return Ok(values.into());
    }
    with_integer!(dtype, T => Ok(converted::<i64, T>(&values)?.into()))
}

/// A column of integers with each present value changed, as another type.
pub(crate) fn map_integers(
    column: &Column,
    dtype: DType,
    logical_type: LogicalType,
    mut change: impl FnMut(i64) -> Result<i64>,
) -> Result<Column> {
    let mut values = widened(column.values())?.to_vec();
    let mut change_all = |values: &mut [i64]| -> Result<()> {
        for value in values {
            *value = change(*value)?;
        }
        Ok(())
    };
    match column.validity(column.depth()) {
        None => change_all(&mut values)?,
        Some(present) => {
            let item_len = column.item_shape().iter().product::<usize>().max(1);
            let items = values.chunks_mut(item_len).zip(present.iter());
            items.filter(|(_, flag)| flag.get()).try_for_each(|(item, _)| change_all(item))?;
        }
    }
    Ok(column.over(narrowed(values, dtype)?.reshape(column.values().shape())?, logical_type))
}
