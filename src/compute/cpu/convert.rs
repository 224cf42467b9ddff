//! Conversion a block at a time: widen to the route's type, adjust and check, then narrow.
//!
//! That takes one small loop for each type, where converting directly would take one for each pair.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::Kernels;
use crate::compute::conversion::{Conversion, Presence, Route};
use crate::{DType, Host, Result};

const BLOCK: usize = 512;

/// At most [`BLOCK`] reals to convert.
pub(super) struct Block<'a> {
    kernels: &'a Kernels,
    conversion: &'a Conversion,
    values: &'a [u8],
    presence: Option<Presence<'a, Host>>,
    /// The position of the first among all the reals.
    first: usize,
    scratch: &'a mut [u64; BLOCK],
    out: &'a mut [u8],
}

/// Converts the reals from position `first` on.
pub(super) fn convert(
    kernels: &Kernels,
    conversion: &Conversion,
    values: &[u8],
    presence: Option<Presence<'_, Host>>,
    first: usize,
    out: &mut [u8],
) -> Result<()> {
    let (from_width, to_width) = (conversion.from.size(), conversion.to.size());
    let scratch = &mut [0; BLOCK];
    let mut fits = |start: usize, values: &[u8]| {
        let out = &mut out[start * to_width..][..values.len() / from_width * to_width];
        (kernels.convert)(Block { kernels, conversion, values, presence, first: first + start, scratch, out })
    };
    for (start, block) in (0..).step_by(BLOCK).zip(values.chunks(BLOCK * from_width)) {
        if !fits(start, block)
            && let Some((at, real)) = (start..).zip(block.chunks(from_width)).find(|(at, real)| !fits(*at, real))
        {
            return Err(conversion.misfit(first + at, real));
        }
    }
    Ok(())
}

/// Reads `$values` of type `$from` into `$work` with `as`. Only the listed types can come by this route.
macro_rules! widen {
    ($from:expr, $values:expr, $work:expr, $wide:ty: $($dtype:ident $type:ty),+; $($rest:tt)*) => {
        match $from {
            $(DType::$dtype => read($values, $work, |bytes| <$type>::from_le_bytes(bytes) as $wide),)+
            DType::Bool => read($values, $work, |[byte]| u8::from(byte != 0) as $wide),
            $($rest)*
            other => unreachable!("{other} does not take this route"),
        }
    };
}

/// Converts a block, and says whether every value fits.
#[inline(always)]
pub(super) fn convert_block(block: Block<'_>) -> bool {
    match block.conversion.route {
        Route::I64 => through_i64(block),
        Route::F32 => through_f32(block),
        Route::F64 => through_f64(block),
        Route::Copy => unreachable!("a copy is no conversion"),
    }
}

#[inline(always)]
fn through_i64(Block { conversion, values, presence, first, scratch, out, .. }: Block<'_>) -> bool {
    let work = &mut bytemuck::cast_slice_mut::<u64, i64>(scratch)[..out.len() / conversion.to.size()];
    widen!(conversion.from, values, work, i64: U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64;);
    blank(work, presence, first, 0);
    let ((low, high), mut fits) = (conversion.i64_bounds(), true);
    for &value in &*work {
        fits &= (low <= value) & (value <= high);
    }
    write_integers(work, out);
    fits
}

#[inline(always)]
fn through_f32(Block { kernels, conversion, values, presence, first, scratch, out }: Block<'_>) -> bool {
    let work = &mut bytemuck::cast_slice_mut::<u64, f32>(scratch)[..out.len() / conversion.to.size()];
    widen!(conversion.from, values, work, f32: U8 u8, U16 u16, I8 i8, I16 i16, F32 f32;
        DType::F16 => bytemuck::cast_slice::<u8, f16>(values).convert_to_f32_slice(work),
        DType::BF16 => read(values, work, widen_bf16),
    );
    blank(work, presence, first, f32::NAN);
    let (scale, bias, threshold) = (conversion.scale as f32, conversion.bias as f32, conversion.overflow_threshold());
    let mut overflows = false;
    for value in &mut *work {
        let scaled = *value * scale + bias;
        overflows |= (value.abs() < f32::INFINITY) & (scaled.abs() >= threshold);
        *value = if scaled.is_nan() { f32::NAN } else { scaled };
    }
    write_floats(kernels, work, conversion.to, out);
    !overflows
}

#[inline(always)]
fn through_f64(Block { kernels, conversion, values, presence, first, scratch, out }: Block<'_>) -> bool {
    let Conversion { from, to, scale, bias, is_scaled, .. } = *conversion;
    let work = &mut bytemuck::cast_slice_mut::<u64, f64>(scratch)[..out.len() / to.size()];
    widen!(from, values, work, f64: U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64, F32 f32, F64 f64;
        DType::F16 => bytemuck::cast_slice::<u8, f16>(values).convert_to_f64_slice(work),
        DType::BF16 => read(values, work, |bytes| widen_bf16(bytes).into()),
    );
    let mut misfits = false;
    match to {
        DType::F64 => {
            blank(work, presence, first, f64::NAN);
            write(work, out, |value| {
                let scaled = value * scale + bias;
                misfits |= (value.abs() < f64::INFINITY) & (scaled.abs() == f64::INFINITY);
                if scaled.is_nan() { f64::NAN } else { scaled }.to_le_bytes()
            });
        }
        DType::F16 | DType::BF16 | DType::F32 => {
            blank(work, presence, first, f64::NAN);
            let (narrow, threshold) = (&mut [0.0; BLOCK][..work.len()], conversion.overflow_threshold());
            for (narrow, value) in narrow.iter_mut().zip(&*work) {
                let scaled = (value * scale + bias) as f32;
                misfits |= (value.abs() < f64::INFINITY) & (scaled.abs() >= threshold);
                *narrow = if scaled.is_nan() { f32::NAN } else { scaled };
            }
            write_floats(kernels, narrow, to, out);
        }
        _ => {
            for value in &mut *work {
                *value = *value * scale + bias;
            }
            blank(work, presence, first, 0.0);
            let (low, end) = conversion.integer_range();
            let (low, end) = (low as f64, end as f64);
            for value in &mut *work {
                let rounded = value.round_ties_even();
                misfits |= !((low <= rounded) & (rounded < end) & (is_scaled | (rounded == *value)));
                *value = f64::from_bits(if to == DType::U64 { rounded as u64 } else { rounded as i64 as u64 });
            }
            write_integers(bytemuck::cast_slice(work), out);
        }
    }
    !misfits
}

#[inline(always)]
fn read<W, const WIDTH: usize>(values: &[u8], work: &mut [W], widen: impl Fn([u8; WIDTH]) -> W) {
    for (wide, bytes) in work.iter_mut().zip(values.as_chunks().0) {
        *wide = widen(*bytes);
    }
}

#[inline(always)]
fn write<W: Copy, const WIDTH: usize>(work: &[W], out: &mut [u8], mut narrow: impl FnMut(W) -> [u8; WIDTH]) {
    for (bytes, wide) in out.as_chunks_mut().0.iter_mut().zip(work) {
        *bytes = narrow(*wide);
    }
}

#[inline(always)]
fn write_integers(work: &[i64], out: &mut [u8]) {
    match out.len() / work.len() {
        1 => write(work, out, |value| [value as u8]),
        2 => write(work, out, |value| (value as u16).to_le_bytes()),
        4 => write(work, out, |value| (value as u32).to_le_bytes()),
        _ => write(work, out, i64::to_le_bytes),
    }
}

#[inline(always)]
fn write_floats(kernels: &Kernels, work: &[f32], to: DType, out: &mut [u8]) {
    match to {
        DType::F16 => (kernels.round_to_f16)(work, bytemuck::cast_slice_mut(out)),
        // Rounds to nearest, ties to even. The only NaN here is the quiet one, which this leaves alone.
        DType::BF16 => write(work, out, |value| {
            let bits = value.to_bits();
            ((bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16).to_le_bytes()
        }),
        _ => write(work, out, f32::to_le_bytes),
    }
}

#[inline(always)]
fn widen_bf16(bytes: [u8; 2]) -> f32 {
    f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16)
}

/// Sets the values that are missing.
fn blank<W: Copy>(work: &mut [W], presence: Option<Presence<'_, Host>>, first: usize, missing: W) {
    let Some(Presence { flags, run }) = presence else { return };
    let end = first + work.len();
    for item in (first / run..end.div_ceil(run)).filter(|&item| flags.as_slice()[item] == 0) {
        work[(item * run).max(first) - first..((item + 1) * run).min(end) - first].fill(missing);
    }
}
