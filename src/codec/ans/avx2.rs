//! The rANS decoder in four vectors of eight states.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::rans::{self, LANES, SLOT_BITS, Slots, States, TOTAL};

/// The most that a round takes.
const ROUND_BYTES: usize = 2 * LANES;

/// For each set of lanes that need a word: the shuffle that deals the next words out to them, and zeros to the others.
static DEALS: [[u8; 32]; 256] = {
    let mut deals = [[0x80; 32]; 256];
    let mut needy = 0;
    while needy < 256 {
        let mut next = 0;
        let mut lane = 0;
        while lane < 8 {
            if needy >> lane & 1 == 1 {
                deals[needy][4 * lane] = next;
                deals[needy][4 * lane + 1] = next + 1;
                next += 2;
            }
            lane += 1;
        }
        needy += 1;
    }
    deals
};

/// Proof that the processor has the instructions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt")).then_some(Self(()))
    }

    /// Runs a job. What is inlined into it is compiled for these instructions.
    #[inline(always)]
    pub(super) fn run<T>(self, job: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,popcnt")]
        fn with_features<T>(job: impl FnOnce() -> T) -> T {
            job()
        }
        // SAFETY: `self` exists only if the processor has the features.
        unsafe { with_features(job) }
    }

    /// As [`rans::decode`].
    pub(super) fn decode(self, slots: &Slots, states: &mut States, words: &[u8], out: &mut [u8]) -> usize {
        // SAFETY: `self` exists only if the processor has the features.
        let (rounds, mut taken) = unsafe { decode_rounds(slots, states, words, out.as_chunks_mut().0) };
        let mut out = &mut out[rounds * LANES..];
        // The last words can last for many rounds, so they get room to be read past.
        let rest = &words[taken..];
        if rest.len() < ROUND_BYTES {
            let mut padded = [0; 2 * ROUND_BYTES];
            padded[..rest.len()].copy_from_slice(rest);
            // SAFETY: as above.
            let (rounds, more) = unsafe { decode_rounds(slots, states, &padded, out.as_chunks_mut().0) };
            out = &mut out[rounds * LANES..];
            taken += more;
        }
        taken + rans::decode(slots, states, words.get(taken..).unwrap_or_default(), out)
    }
}

/// Decodes for as long as the words are sure to last a round. Gives the rounds done, and the bytes taken.
#[target_feature(enable = "avx2,popcnt")]
fn decode_rounds(slots: &Slots, states: &mut States, words: &[u8], out: &mut [[u8; LANES]]) -> (usize, usize) {
    let twelve_bits = _mm256_set1_epi32(i32::from(TOTAL) - 1);
    let mut vectors: [__m256i; 4] = cast(*states);
    let mut taken = 0;
    let mut rounds = 0;
    for round in out {
        if taken + ROUND_BYTES > words.len() {
            break;
        }
        let mut bytes = [_mm256_setzero_si256(); 4];
        for (state, bytes) in vectors.iter_mut().zip(&mut bytes) {
            // SAFETY: the indices have 12 bits, and there are 2^12 slots.
            let slot =
                unsafe { _mm256_i32gather_epi32::<4>(slots.as_ptr().cast(), _mm256_and_si256(*state, twelve_bits)) };
            *bytes = _mm256_and_si256(slot, _mm256_set1_epi32(0xff));
            let place = _mm256_and_si256(_mm256_srli_epi32::<8>(slot), twelve_bits);
            let high = _mm256_srli_epi32::<{ SLOT_BITS as i32 }>(*state);
            let shrunk = _mm256_add_epi32(_mm256_mullo_epi32(_mm256_srli_epi32::<20>(slot), high), place);
            let is_needy = _mm256_cmpeq_epi32(_mm256_srli_epi32::<16>(shrunk), _mm256_setzero_si256());
            let needy = _mm256_movemask_ps(_mm256_castsi256_ps(is_needy)) as u8;
            // SAFETY: the round began with 64 bytes left, and each vector before this one took at most 16.
            let next = _mm256_broadcastsi128_si256(unsafe { _mm_loadu_si128(words.as_ptr().add(taken).cast()) });
            let dealt = _mm256_shuffle_epi8(next, cast(DEALS[usize::from(needy)]));
            let shift = _mm256_and_si256(is_needy, _mm256_set1_epi32(16));
            *state = _mm256_or_si256(_mm256_sllv_epi32(shrunk, shift), dealt);
            taken += 2 * needy.count_ones() as usize;
        }
        // Packing works within each half of a vector, which leaves groups of four out of order.
        let packed =
            _mm256_packus_epi16(_mm256_packus_epi32(bytes[0], bytes[1]), _mm256_packus_epi32(bytes[2], bytes[3]));
        *round = cast(_mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
        rounds += 1;
    }
    *states = cast(vectors);
    (rounds, taken)
}
