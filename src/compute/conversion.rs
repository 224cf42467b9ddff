//! The rules of a conversion between element types, settled once for every back end.

use half::{bf16, f16};

use super::Input;
use super::predicate::{Format, bits_of};
use crate::error::{ensure, err};
use crate::{DType, Error, Result};

/// The arithmetic that a conversion applies on the way: `value * scale + bias`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaling {
    scale: f64,
    bias: f64,
}

impl Scaling {
    /// No arithmetic, so that integers never pass through a float on their way to another integer type.
    pub const NONE: Self = Self { scale: 1.0, bias: 0.0 };

    /// Multiplies by `scale`, then adds `bias`. Both must be finite.
    ///
    /// The arithmetic is in floating point, so it is refused from one 64-bit integer type to another.
    pub const fn new(scale: f64, bias: f64) -> Self {
        Self { scale, bias }
    }
}

impl Default for Scaling {
    fn default() -> Self {
        Self::NONE
    }
}

/// The type that values pass through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// The bytes do not change.
    Copy,
    I64,
    F32,
    F64,
}

/// Which values are present: each flag covers `run` reals. The others become zero or NaN, whatever they hold.
#[derive(Clone, Copy)]
pub(super) struct Presence<'a, S> {
    pub flags: Input<'a, u8, S>,
    pub run: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Conversion {
    /// For complex numbers, the types of their parts.
    pub from: DType,
    pub to: DType,
    /// Reals in one element.
    pub parts: usize,
    pub route: Route,
    pub is_scaled: bool,
    pub scale: f64,
    /// A zero is negative, since only adding -0 leaves both zeros as they are.
    pub bias: f64,
}

impl Conversion {
    pub(super) fn new(from: DType, to: DType, scaling: Scaling) -> Result<Self> {
        use DType::{BF16, Bool, Complex64, Complex128, F8E4M3, F8E5M2, F16, F32, F64, I8, I16, Struct, U8, U16};
        let Scaling { scale, bias } = scaling;
        let is_finite = scale.is_finite() && bias.is_finite();
        ensure!(is_finite, InvalidArgument, "scale {scale} and bias {bias} must both be finite");
        let is_scaled = scaling != Scaling::NONE;
        let bias = if bias == 0.0 { -0.0 } else { bias };
        let copy = Self { from, to, parts: 1, route: Route::Copy, is_scaled, scale, bias };
        if from == to && !is_scaled {
            return Ok(copy);
        }
        ensure!(
            !is_scaled || [from, to].iter().any(|dtype| !matches!(dtype, DType::I64 | DType::U64)),
            Unsupported,
            "there is no scaling from {from} to {to}: it works in f64, which would lose their low digits"
        );
        let reals = |dtype| match dtype {
            Complex64 => Some((F32, 2)),
            Complex128 => Some((F64, 2)),
            F8E4M3 | F8E5M2 | Struct(_) => None,
            _ => Some((dtype, 1)),
        };
        let ((from, parts), (to, _)) = (reals(from).zip(reals(to)))
            .filter(|(from, to)| from.1 == to.1)
            .ok_or_else(|| err!(Unsupported, "there is no conversion or scaling from {from} to {to}"))?;
        ensure!(parts == 1 || bias == 0.0, Unsupported, "complex numbers take a scale but no bias");

        let suits_f32 = |number: f64| number == 0.0 || (number as f32).is_normal();
        let is_narrow = matches!(from, Bool | U8 | I8 | U16 | I16 | F16 | BF16 | F32) && matches!(to, F16 | BF16 | F32);
        let route = if !is_scaled && !Format::of(from).is_float && !Format::of(to).is_float {
            Route::I64
        } else if is_narrow && suits_f32(scale) && suits_f32(bias) {
            Route::F32
        } else {
            Route::F64
        };
        Ok(Self { from, to, parts, route, ..copy })
    }

    /// The least integer that the destination holds, and the one after the greatest. Floats hold both exactly.
    pub(super) fn integer_range(&self) -> (i128, i128) {
        let format = Format::of(self.to);
        (format.lowest, if self.to == DType::Bool { 2 } else { format.largest + 1 })
    }

    /// The least and greatest values that fit on [`Route::I64`], where a `u64` from 2^63 up reads as negative.
    pub(super) fn i64_bounds(&self) -> (i64, i64) {
        let (low, end) = self.integer_range();
        (if self.from == DType::U64 { 0 } else { low as i64 }, i64::try_from(end - 1).unwrap_or(i64::MAX))
    }

    /// The least `f32` magnitude that rounds to infinity in a destination of 32 bits or fewer.
    pub(super) fn overflow_threshold(&self) -> f32 {
        match self.to {
            DType::F16 => 65520.0,
            DType::BF16 => f32::from_bits(0x7f7f_8000),
            _ => f32::INFINITY,
        }
    }

    /// The error for the real with these bytes, at this position among all the reals.
    #[cold]
    pub(super) fn misfit(&self, position: usize, real: &[u8]) -> Error {
        let bits = bits_of(real);
        let value = match self.from {
            DType::F16 => format!("{:?}", f16::from_bits(bits as u16)),
            DType::BF16 => format!("{:?}", bf16::from_bits(bits as u16)),
            DType::F32 => format!("{:?}", f32::from_bits(bits as u32)),
            DType::F64 => format!("{:?}", f64::from_bits(bits)),
            integer => Format::of(integer).integer(bits).to_string(),
        };
        let scaled = if self.is_scaled { " once scaled" } else { "" };
        err!(ValueOutOfRange, "value {value} at position {} does not fit {}{scaled}", position / self.parts, self.to)
    }
}

/// Fails if no values could be converted so.
pub(crate) fn check_conversion(from: DType, to: DType, scaling: Scaling) -> Result<()> {
    Conversion::new(from, to, scaling).map(drop)
}
