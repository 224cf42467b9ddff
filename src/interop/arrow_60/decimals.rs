//! Arrow's decimals as numbers or text. Every conversion starts from the digits, so none rounds twice.

use std::fmt::Display;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType};
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_schema::DataType;

use super::form::Form;
use crate::error::err;
use crate::{Column, DType, Element, Error, Result};

/// Decimals of up to 15 digits all come back from an `f64`.
const LEAST_OF_16_DIGITS: u64 = 10u64.pow(15);

/// `digits` divided by 10 to the power of `scale`.
#[derive(Clone, Copy)]
struct Decimal<N> {
    digits: N,
    scale: i8,
}

/// Without a cast, whole numbers become `i64` and the others `f64`, and a value that would change is an error.
pub(super) fn decimals(array: &ArrayRef, nulls: Option<&NullBuffer>, form: Form) -> Result<Column> {
    match *array.data_type() {
        DataType::Decimal32(_, scale) => convert::<Decimal32Type>(array, nulls, scale, form),
        DataType::Decimal64(_, scale) => convert::<Decimal64Type>(array, nulls, scale, form),
        DataType::Decimal128(_, scale) => convert::<Decimal128Type>(array, nulls, scale, form),
        DataType::Decimal256(_, scale) => convert::<Decimal256Type>(array, nulls, scale, form),
        _ => unreachable!("the caller has seen that these are decimals"),
    }
}

fn convert<T>(array: &ArrayRef, nulls: Option<&NullBuffer>, scale: i8, form: Form) -> Result<Column>
where
    T: DecimalType<Native: Display>,
{
    // What lies under a missing value is arbitrary.
    let values = array.as_primitive::<T>().values().iter().enumerate().map(|(item, &digits)| {
        let is_present = nulls.is_none_or(|nulls| nulls.is_valid(item));
        Decimal { digits: if is_present { digits } else { T::Native::default() }, scale }
    });
    match form {
        Form::Text => Ok(Column::text(values.map(|value| value.to_string()))),
        Form::Cast(DType::U64) => collect(values, |value| value.whole::<u64>().ok_or_else(|| value.misfit(DType::U64))),
        Form::Cast(dtype) if dtype.is_integer() || dtype == DType::Bool => {
            collect(values, |value| value.whole::<i64>().ok_or_else(|| value.misfit(dtype)))
        }
        Form::Cast(DType::F32) => collect(values, |value| {
            Some(value.nearest_f32()).filter(|float| float.is_finite()).ok_or_else(|| value.misfit(DType::F32))
        }),
        Form::Cast(_) => collect(values, |value| Ok(value.nearest_f64())),
        _ if scale <= 0 => collect(values, |value| value.whole::<i64>().ok_or_else(|| value.inexact(DType::I64))),
        _ => collect(values, |value| value.faithful_f64().ok_or_else(|| value.inexact(DType::F64))),
    }
}

fn collect<V, T: Element>(
    values: impl ExactSizeIterator<Item = V>,
    convert: impl Fn(V) -> Result<T>,
) -> Result<Column> {
    let mut converted = Vec::with_capacity(values.len());
    for value in values {
        converted.push(convert(value)?);
    }
    Ok(converted.into())
}

impl<N: ArrowNativeType + Display> Decimal<N> {
    fn whole<T: TryFrom<i64> + std::str::FromStr>(self) -> Option<T> {
        match self.digits.to_i64().filter(|_| self.scale == 0) {
            Some(digits) => digits.try_into().ok(),
            None => without_trailing_zeros(&self.to_string()).parse().ok(),
        }
    }

    /// The digits and the power of ten, if both are within the bounds, up to which one division rounds correctly.
    fn quotient(self, most_digits: u64, most_scale: i8) -> Option<(i64, f64)> {
        let digits = self.digits.to_i64().filter(|digits| digits.unsigned_abs() <= most_digits)?;
        (0..=most_scale).contains(&self.scale).then(|| (digits, 10u128.pow(self.scale as u32) as f64))
    }

    fn nearest_f64(self) -> f64 {
        match self.quotient(1 << f64::MANTISSA_DIGITS, 22) {
            Some((digits, divisor)) => digits as f64 / divisor,
            None => self.to_string().parse().unwrap_or(f64::NAN),
        }
    }

    fn nearest_f32(self) -> f32 {
        match self.quotient(1 << f32::MANTISSA_DIGITS, 10) {
            Some((digits, divisor)) => digits as f32 / divisor as f32,
            None => self.to_string().parse().unwrap_or(f32::NAN),
        }
    }

    /// The `f64` that prints as this decimal, so that no other decimal has the same.
    fn faithful_f64(self) -> Option<f64> {
        if let Some((digits, divisor)) = self.quotient(LEAST_OF_16_DIGITS, 22) {
            return Some(digits as f64 / divisor);
        }
        let text = self.to_string();
        let text = without_trailing_zeros(&text);
        let nearest: f64 = text.parse().ok()?;
        (text.len() <= 15 || nearest.to_string() == text).then_some(nearest)
    }

    fn misfit(self, dtype: DType) -> Error {
        err!(ValueOutOfRange, "the decimal {self} does not fit {dtype}")
    }

    fn inexact(self, dtype: DType) -> Error {
        err!(
            ValueOutOfRange,
            "{dtype} cannot hold the decimal {self}; cast the column to f64 to round it, or make it text"
        )
    }
}

fn without_trailing_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

/// All the digits, with no exponent.
impl<N: Display> Display for Decimal<N> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let signed = self.digits.to_string();
        let (sign, digits) = signed.split_at(usize::from(signed.starts_with('-')));
        let places = usize::from(self.scale.unsigned_abs());
        if self.scale <= 0 {
            return write!(f, "{signed}{}", "0".repeat(if digits == "0" { 0 } else { places }));
        }
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
        write!(f, "{sign}{whole:0>1}.{fraction:0>places$}")
    }
}
