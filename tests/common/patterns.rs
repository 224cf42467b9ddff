//! Elements that lead the codecs to each of their transforms and kinds of plane.

use fastrand::Rng;

#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    OneSymbol,
    /// Every byte value in every plane, a few of them often.
    AllSymbols,
    /// One value, but for a few that come once.
    VeryRare,
    Noise,
    /// Small steps up and down, across the end of the type's range.
    Walk,
    /// Some hundreds of small values, some far more often than others.
    Tokens,
    /// A few wide values: as floats, NaNs with payloads, negative zero and infinities.
    OddFloats,
    /// Either sign, a few exponents, and any mantissa.
    Weights,
}

impl Pattern {
    pub const ALL: [Self; 8] = [
        Self::OneSymbol,
        Self::AllSymbols,
        Self::VeryRare,
        Self::Noise,
        Self::Walk,
        Self::Tokens,
        Self::OddFloats,
        Self::Weights,
    ];

    /// `count` elements of `size` bytes. Those of more than 8 are made of several.
    pub fn bytes(self, rng: &mut Rng, size: usize, count: usize) -> Vec<u8> {
        let width = 1 << size.trailing_zeros().min(3);
        let sign = 1u64 << (8 * width - 1);
        let mut walker = u64::MAX - 300;
        let mut next = |index: usize| match self {
            Self::OneSymbol => 0x0123_4567_89ab_cdef,
            Self::AllSymbols if index.is_multiple_of(5) => rng.u64(..),
            Self::AllSymbols => rng.u64(..) & 0x0301_0301_0301_0301,
            Self::VeryRare if index % 997 == 996 => rng.u64(..),
            Self::VeryRare => 7,
            Self::Noise => rng.u64(..),
            Self::Walk => {
                walker = walker.wrapping_add_signed(rng.i64(-3..=12));
                walker
            }
            Self::Tokens => (rng.u64(..600) >> rng.u32(..8)) * 83,
            Self::OddFloats => {
                let odd = [sign, sign - 1, u64::MAX, sign - 3, 0x7f80_0001, 0xffc1_2345, 0x7ff0 << 48 | 1, 0x7c01, 0];
                odd[rng.usize(..odd.len())]
            }
            Self::Weights => {
                let exponent = (sign >> 1) - (sign >> 8).max(1) * rng.u64(1..4);
                rng.u64(..) & (sign | ((sign >> 8).max(1) - 1)) | exponent
            }
        };
        (0..count * size / width).flat_map(|index| next(index).to_le_bytes().into_iter().take(width)).collect()
    }
}
