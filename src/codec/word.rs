//! Elements as unsigned integers of their size.

use std::ops::{BitAnd, BitOr, BitXor, Shl, Shr};

use bytemuck::Pod;

pub(super) trait Word:
    Pod
    + Eq
    + From<u8>
    + Into<u64>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<usize, Output = Self>
    + Shr<usize, Output = Self>
{
    const BYTES: usize = size_of::<Self>();
    const TOP_BIT: usize = 8 * Self::BYTES - 1;

    /// From the first bytes of a slice.
    fn load(bytes: &[u8]) -> Self;
    fn low_bits_of(value: u64) -> Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;

    /// Maps 0, -1, 1, -2, ... to 0, 1, 2, 3, ...
    #[inline(always)]
    fn zigzag(self) -> Self {
        self << 1 ^ Self::zeroed().minus(self >> Self::TOP_BIT)
    }

    #[inline(always)]
    fn unzigzag(self) -> Self {
        self >> 1 ^ Self::zeroed().minus(self & Self::from(1))
    }
}

macro_rules! words {
    ($($word:ty),*) => {$(
        impl Word for $word {
            #[inline(always)]
            fn load(bytes: &[u8]) -> Self {
                Self::from_le_bytes(*bytes.first_chunk().expect("a whole word is there"))
            }

            #[inline(always)]
            fn low_bits_of(value: u64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }
        }
    )*};
}

words!(u8, u16, u32, u64);

/// Calls a generic function with the [`Word`] of `width` bytes.
macro_rules! by_width {
    ($width:expr, $function:ident($($argument:expr),*)) => {
        match $width {
            1 => $function::<u8>($($argument),*),
            2 => $function::<u16>($($argument),*),
            4 => $function::<u32>($($argument),*),
            _ => $function::<u64>($($argument),*),
        }
    };
}

pub(super) use by_width;
