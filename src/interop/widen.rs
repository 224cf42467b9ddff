//! Narrow floats as `f32`, for the libraries that lack them. Every value converts exactly.

use half::f16;

use crate::{F8E4M3, F8E5M2};

impl From<F8E5M2> for f32 {
    fn from(value: F8E5M2) -> Self {
        // It is the high byte of an `f16`.
        f16::from_bits(u16::from(value.to_bits()) << 8).to_f32()
    }
}

impl From<F8E4M3> for f32 {
    fn from(value: F8E4M3) -> Self {
        let bits = u16::from(value.to_bits());
        // The same fields in an `f16`, whose exponent bias is 8 more.
        let scaled_down = f16::from_bits((bits & 0x80) << 8 | (bits & 0x7f) << 7);
        if bits & 0x7f == 0x7f { Self::NAN } else { scaled_down.to_f32() * 256.0 }
    }
}

/// An array of `bf16` or 8-bit floats as `f32`.
#[cfg(any(feature = "arrow-60", feature = "npy"))]
pub(crate) fn widen_to_f32(array: &crate::Array) -> crate::Result<crate::Array> {
    fn widen<T: crate::Element + Into<f32>>(array: &crate::Array) -> crate::Result<crate::Array> {
        let wide: Vec<f32> = array.view::<T>()?.iter().map(|&value| value.into()).collect();
        crate::Array::from(wide).reshape(array.shape())
    }
    match array.dtype() {
        crate::DType::F8E4M3 => widen::<F8E4M3>(array),
        crate::DType::F8E5M2 => widen::<F8E5M2>(array),
        _ => widen::<half::bf16>(array),
    }
}
