//! AVX-512, which has an instruction that compresses.

use std::arch::x86_64::*;

use half::f16;

use super::Simd;
use super::avx2::Avx2;
use super::simd::{Portable, define_kernels};

define_kernels!(kernels, Avx512, "avx512f", "avx512bw", "avx512dq", "avx512vl", "bmi1", "bmi2", "f16c", "popcnt");

struct Avx512;

impl Simd for Avx512 {
    #[inline(always)]
    unsafe fn pack(flags: &[u8; 64]) -> u64 {
        // SAFETY: the processor has AVX-512, and the load covers exactly the flags.
        unsafe { _mm512_movepi8_mask(_mm512_loadu_si512(flags.as_ptr().cast())) }
    }

    #[inline(always)]
    unsafe fn compress<const WIDTH: usize>(items: &[[u8; WIDTH]; 64], bits: u64, mut out: *mut [u8; WIDTH]) {
        if WIDTH > 8 {
            // SAFETY: the caller's promise.
            return unsafe { Portable::compress(items, bits, out) };
        }
        let lanes = if WIDTH == 8 { 8 } else { 16 };
        for step in 0..64 / lanes {
            let mask = ((bits >> (step * lanes)) & ((1 << lanes) - 1)) as u16;
            // Compressing straight to memory is very slow on Zen 4, and narrow lanes would need VBMI2.
            // SAFETY: the processor has AVX-512. Each load is `lanes` of the items, and each store is `lanes` items,
            // no more than the slack, at a place no later than the end of those that are kept.
            unsafe {
                let from = items.as_ptr().add(step * lanes);
                match WIDTH {
                    1 => {
                        let wide = _mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()));
                        _mm_storeu_si128(out.cast(), _mm512_cvtepi32_epi8(_mm512_maskz_compress_epi32(mask, wide)));
                    }
                    2 => {
                        let wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()));
                        _mm256_storeu_si256(out.cast(), _mm512_cvtepi32_epi16(_mm512_maskz_compress_epi32(mask, wide)));
                    }
                    4 => {
                        let kept = _mm512_maskz_compress_epi32(mask, _mm512_loadu_si512(from.cast()));
                        _mm512_storeu_si512(out.cast(), kept);
                    }
                    _ => {
                        let kept = _mm512_maskz_compress_epi64(mask as u8, _mm512_loadu_si512(from.cast()));
                        _mm512_storeu_si512(out.cast(), kept);
                    }
                }
                out = out.add(mask.count_ones() as usize);
            }
        }
    }

    #[inline(always)]
    unsafe fn round_to_f16(values: &[f32], out: &mut [f16]) {
        // SAFETY: AVX-512 includes AVX2, and the processor has F16C.
        unsafe { Avx2::round_to_f16(values, out) }
    }
}
