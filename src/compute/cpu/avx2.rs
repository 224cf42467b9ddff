//! AVX2, which compresses by shuffling with indices from a table.

use std::arch::x86_64::*;

use half::f16;

use super::Simd;
use super::simd::{Portable, define_kernels};

define_kernels!(kernels, Avx2, "avx2", "bmi1", "bmi2", "f16c", "popcnt");

pub(super) struct Avx2;

/// For each mask, the positions of the units of its selected items, where an item has `units` of them.
const fn shuffles<const MASKS: usize, const LEN: usize>(units: usize) -> [[u8; LEN]; MASKS] {
    let mut table = [[0; LEN]; MASKS];
    let mut mask = 0;
    while mask < MASKS {
        let (mut unit, mut kept) = (0, 0);
        while unit < LEN {
            if mask >> (unit / units) & 1 == 1 {
                table[mask][kept] = unit as u8;
                kept += 1;
            }
            unit += 1;
        }
        mask += 1;
    }
    table
}

static EIGHT_SINGLES: [[u8; 8]; 256] = shuffles(1);
static EIGHT_PAIRS: [[u8; 16]; 256] = shuffles(2);
static FOUR_PAIRS: [[u8; 8]; 16] = shuffles(2);

impl Simd for Avx2 {
    #[inline(always)]
    unsafe fn pack(flags: &[u8; 64]) -> u64 {
        let halves = flags.as_ptr().cast::<__m256i>();
        // SAFETY: the processor has AVX2, and the two loads cover exactly the flags.
        let (low, high) = unsafe {
            (_mm256_movemask_epi8(_mm256_loadu_si256(halves)), _mm256_movemask_epi8(_mm256_loadu_si256(halves.add(1))))
        };
        u64::from(low as u32) | u64::from(high as u32) << 32
    }

    #[inline(always)]
    unsafe fn compress<const WIDTH: usize>(items: &[[u8; WIDTH]; 64], bits: u64, mut out: *mut [u8; WIDTH]) {
        if WIDTH > 8 {
            // SAFETY: the caller's promise.
            return unsafe { Portable::compress(items, bits, out) };
        }
        let lanes = if WIDTH == 8 { 4 } else { 8 };
        for step in 0..64 / lanes {
            let mask = (bits >> (step * lanes)) as usize & ((1 << lanes) - 1);
            // SAFETY: the processor has AVX2. Each load is `lanes` of the items or one row of a table, and each store
            // is `lanes` items, fewer than the slack, at a place no later than the end of those that are kept.
            unsafe {
                let from = items.as_ptr().add(step * lanes);
                match WIDTH {
                    1 => {
                        let order = _mm_loadl_epi64(EIGHT_SINGLES[mask].as_ptr().cast());
                        _mm_storel_epi64(out.cast(), _mm_shuffle_epi8(_mm_loadl_epi64(from.cast()), order));
                    }
                    2 => {
                        let order = _mm_loadu_si128(EIGHT_PAIRS[mask].as_ptr().cast());
                        _mm_storeu_si128(out.cast(), _mm_shuffle_epi8(_mm_loadu_si128(from.cast()), order));
                    }
                    _ => {
                        let order = if WIDTH == 4 { &EIGHT_SINGLES[mask] } else { &FOUR_PAIRS[mask] };
                        let order = _mm256_cvtepu8_epi32(_mm_loadl_epi64(order.as_ptr().cast()));
                        let kept = _mm256_permutevar8x32_epi32(_mm256_loadu_si256(from.cast()), order);
                        _mm256_storeu_si256(out.cast(), kept);
                    }
                }
                out = out.add(mask.count_ones() as usize);
            }
        }
    }

    #[inline(always)]
    unsafe fn round_to_f16(values: &[f32], out: &mut [f16]) {
        let ((groups, rest), (out_groups, out_rest)) = (values.as_chunks::<8>(), out.as_chunks_mut::<8>());
        for (group, out) in groups.iter().zip(out_groups) {
            // SAFETY: the processor has F16C, and the load and the store each cover exactly one group.
            unsafe {
                let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(group.as_ptr()));
                _mm_storeu_si128(out.as_mut_ptr().cast(), halves);
            }
        }
        // SAFETY: it runs on any processor.
        unsafe { Portable::round_to_f16(rest, out_rest) }
    }
}
