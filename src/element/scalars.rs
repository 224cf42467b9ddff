//! One-byte element types that Rust lacks, or whose own form is not plain data.

use bytemuck::{Pod, Zeroable};

/// A truth value in one byte: zero is false and anything else is true.
///
/// Rust's `bool` cannot point at file contents, since any byte but 0 and 1 would be undefined behaviour.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(u8);

impl Bool {
    /// The byte 0.
    pub const FALSE: Self = Self(0);
    /// The byte 1.
    pub const TRUE: Self = Self(1);

    /// The value as a `bool`.
    #[inline]
    pub const fn get(self) -> bool {
        self.0 != 0
    }
}

impl PartialEq for Bool {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl Eq for Bool {}

impl From<bool> for Bool {
    #[inline]
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Bool> for bool {
    #[inline]
    fn from(value: Bool) -> Self {
        value.get()
    }
}

macro_rules! float8 {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            /// The value with these bits.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// The value's bits.
            pub const fn to_bits(self) -> u8 {
                self.0
            }
        }
    };
}

float8! {
    /// The bits of an 8-bit float with 4 exponent bits, 3 mantissa bits and no infinities (`float8_e4m3fn`).
    F8E4M3
}

float8! {
    /// The bits of an 8-bit float with 5 exponent bits and 2 mantissa bits (`float8_e5m2`).
    F8E5M2
}
