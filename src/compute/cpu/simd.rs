//! What differs between instruction sets, and the table of loops compiled for one.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::convert::Block;
use crate::compute::boundaries::Ids;
use crate::compute::predicate::Term;

/// The steps that compilers do not vectorise by themselves.
pub(super) trait Simd {
    /// One bit for each flag, which is 0 or 255. The first is lowest.
    ///
    /// # Safety
    ///
    /// The processor has the instruction set.
    unsafe fn pack(flags: &[u8; 64]) -> u64;

    /// Writes the items whose bit is set to `out`, and may write anything to the [`SLACK`] items after them.
    ///
    /// # Safety
    ///
    /// The processor has the instruction set, and `out` has room for all of that.
    unsafe fn compress<const WIDTH: usize>(items: &[[u8; WIDTH]; 64], bits: u64, out: *mut [u8; WIDTH]);

    /// Rounds each value to the nearest `f16`. The slices have one length.
    ///
    /// # Safety
    ///
    /// The processor has the instruction set.
    unsafe fn round_to_f16(values: &[f32], out: &mut [f16]);
}

/// Items in the widest store of [`Simd::compress`].
pub(super) const SLACK: usize = 16;

/// Only an instruction set's `kernels` function hands one out, after checking the processor.
pub(super) struct Kernels {
    /// See [`mark`](super::select::mark).
    pub mark: fn(&[Term], usize, &[u8], &mut [u64]) -> usize,
    /// See [`compress`](super::select::compress).
    pub compress: fn(usize, &[u8], &[u64], &mut [u8]),
    /// See [`convert_block`](super::convert::convert_block).
    pub convert: fn(Block<'_>) -> bool,
    /// See [`Simd::round_to_f16`].
    pub round_to_f16: fn(&[f32], &mut [f16]),
    /// See [`fill_rows`](crate::compute::boundaries::fill_rows).
    pub fill_ids: fn(Ids, &[u64], usize, &mut [i32]),
}

/// Defines `fn $name()`, which returns the loops compiled for `$simd` if the processor has the features.
macro_rules! define_kernels {
    ($name:ident, $simd:ty $(, $feature:tt)*) => {
        pub(super) fn $name() -> Option<&'static $crate::compute::cpu::Kernels> {
            use $crate::compute::boundaries::{Ids, fill_rows};
            use $crate::compute::cpu::{Kernels, convert, select};
            use $crate::compute::predicate::Term;

            $(#[target_feature(enable = $feature)])*
            unsafe fn mark(terms: &[Term], width: usize, stencil: &[u8], marks: &mut [u64]) -> usize {
                // SAFETY: the caller has checked the features.
                unsafe { select::mark::<$simd>(terms, width, stencil, marks) }
            }

            $(#[target_feature(enable = $feature)])*
            unsafe fn compress(width: usize, items: &[u8], marks: &[u64], out: &mut [u8]) {
                // SAFETY: the caller has checked the features.
                unsafe { select::compress::<$simd>(width, items, marks, out) }
            }

            $(#[target_feature(enable = $feature)])*
            unsafe fn convert(block: convert::Block<'_>) -> bool {
                convert::convert_block(block)
            }

            $(#[target_feature(enable = $feature)])*
            unsafe fn round_to_f16(values: &[f32], out: &mut [half::f16]) {
                // SAFETY: the caller has checked the features.
                unsafe { <$simd>::round_to_f16(values, out) }
            }

            $(#[target_feature(enable = $feature)])*
            unsafe fn fill_ids(ids: Ids, boundaries: &[u64], len: usize, rows: &mut [i32]) {
                fill_rows(ids, boundaries, len, rows)
            }

            static KERNELS: Kernels = Kernels {
                // SAFETY: the table leaves this function only if the processor has the features.
                mark: |terms, width, stencil, marks| unsafe { mark(terms, width, stencil, marks) },
                // SAFETY: as above.
                compress: |width, items, marks, out| unsafe { compress(width, items, marks, out) },
                // SAFETY: as above.
                convert: |block| unsafe { convert(block) },
                // SAFETY: as above.
                round_to_f16: |values, out| unsafe { round_to_f16(values, out) },
                // SAFETY: as above.
                fill_ids: |ids, boundaries, len, rows| unsafe { fill_ids(ids, boundaries, len, rows) },
            };
            (true $(&& is_x86_feature_detected!($feature))*).then_some(&KERNELS)
        }
    };
}

#[cfg(target_arch = "x86_64")]
pub(super) use define_kernels;

define_kernels!(portable, Portable);

pub(super) struct Portable;

impl Simd for Portable {
    #[inline(always)]
    unsafe fn pack(flags: &[u8; 64]) -> u64 {
        let mut bits = 0;
        for (index, eight) in flags.as_chunks().0.iter().enumerate() {
            // Byte `i` keeps bit `i`, and the product sums all the bytes into the top one.
            let spread = u64::from_le_bytes(*eight) & 0x8040_2010_0804_0201;
            bits |= (spread.wrapping_mul(0x0101_0101_0101_0101) >> 56) << (8 * index);
        }
        bits
    }

    #[inline(always)]
    unsafe fn compress<const WIDTH: usize>(items: &[[u8; WIDTH]; 64], bits: u64, mut out: *mut [u8; WIDTH]) {
        for (index, item) in items.iter().enumerate() {
            // SAFETY: `out` is at most one item past those that are kept.
            unsafe {
                out.write(*item);
                out = out.add((bits >> index & 1) as usize);
            }
        }
    }

    #[inline(always)]
    unsafe fn round_to_f16(values: &[f32], out: &mut [f16]) {
        out.convert_from_f32_slice(values);
    }
}
