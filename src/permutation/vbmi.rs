//! A permutation's rounds for 32 values at a time, where the processor can look bytes up in its registers.

use std::arch::x86_64::*;

use super::Rounds;

const LANES: usize = 32;

/// As [`super::encrypt_all`]. `None` if the processor lacks the instructions.
pub(super) fn encrypt_all(rounds: &Rounds, low_bits: u32, high_len: usize) -> Option<Vec<u16>> {
    let is_present = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vbmi");
    // SAFETY: the processor has the features.
    is_present.then(|| unsafe { run(rounds, low_bits, high_len) })
}

#[target_feature(enable = "avx512bw,avx512vbmi")]
fn run(rounds: &Rounds, low_bits: u32, high_len: usize) -> Vec<u16> {
    let count = high_len << low_bits;
    let mut values = Vec::from_iter((0..count.next_multiple_of(LANES)).map(|value| value as u16));
    let shift = _mm_cvtsi32_si128(low_bits as i32);
    let (low_mask, modulus) = (_mm512_set1_epi16((1 << low_bits) - 1), _mm512_set1_epi16(high_len as i16));
    for lanes in values.as_chunks_mut::<LANES>().0 {
        // SAFETY: the array is as large as a register.
        let pairs = unsafe { _mm512_loadu_si512(lanes.as_ptr().cast()) };
        let (mut low, mut high) = (_mm512_and_si512(pairs, low_mask), _mm512_srl_epi16(pairs, shift));
        for [low_changes, high_changes] in rounds {
            low = _mm512_xor_si512(low, look_up(low_changes, high));
            let sum = _mm512_add_epi16(high, look_up(high_changes, low));
            high = _mm512_min_epu16(sum, _mm512_sub_epi16(sum, modulus));
        }
        // SAFETY: as above.
        unsafe { _mm512_storeu_si512(lanes.as_mut_ptr().cast(), _mm512_or_si512(_mm512_sll_epi16(high, shift), low)) };
    }
    values.truncate(count);
    values
}

/// Indices and results are in 16-bit lanes.
#[target_feature(enable = "avx512bw,avx512vbmi")]
fn look_up(table: &[u8; 256], indices: __m512i) -> __m512i {
    const LOW_BYTES: u64 = 0x5555_5555_5555_5555;
    // SAFETY: the table is as large as four registers.
    let [first, second, third, fourth] = unsafe { table.as_ptr().cast::<[__m512i; 4]>().read_unaligned() };
    let lower = _mm512_maskz_permutex2var_epi8(LOW_BYTES, first, indices, second);
    let upper = _mm512_maskz_permutex2var_epi8(LOW_BYTES, third, indices, fourth);
    _mm512_mask_blend_epi8(_mm512_movepi8_mask(indices), lower, upper)
}
