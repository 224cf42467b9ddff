//! Element types as run-time values.

use std::fmt;
use std::str::FromStr;

use crate::error::err;
use crate::{Error, Result};

const STRUCT_TAG_BIT: u16 = 0x8000;

macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident = $tag:literal, $name:literal, $size:literal, $alignment:literal;)+) => {
        /// An element type known at run time.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$doc])* $variant,)+
            /// A user's own struct of this many bytes, from 1 to 32,767.
            Struct(u16),
        }

        impl DType {
            /// Every type but [`Struct`](Self::Struct).
            pub const BUILT_IN: &'static [Self] = &[$(Self::$variant),+];

            /// The 16-bit tag that files store.
            pub const fn tag(self) -> u16 {
                match self {
                    $(Self::$variant => $tag,)+
                    Self::Struct(size) => STRUCT_TAG_BIT | size,
                }
            }

            /// The type that a tag stands for, if any.
            pub const fn from_tag(tag: u16) -> Option<Self> {
                match tag {
                    $($tag => Some(Self::$variant),)+
                    _ if tag > STRUCT_TAG_BIT => Some(Self::Struct(tag & !STRUCT_TAG_BIT)),
                    _ => None,
                }
            }

            /// Bytes in one element.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => $size,)+
                    Self::Struct(size) => size as usize,
                }
            }

            /// A struct's own alignment is unknown here, and is checked when it is viewed.
            pub(crate) const fn alignment(self) -> usize {
                match self {
                    $(Self::$variant => $alignment,)+
                    Self::Struct(_) => 1,
                }
            }

            pub(crate) const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                    Self::Struct(_) => "struct",
                }
            }
        }
    };
}

dtypes! {
    /// `u8`
    U8 = 1, "u8", 1, 1;
    /// `u16`
    U16 = 2, "u16", 2, 2;
    /// `u32`
    U32 = 3, "u32", 4, 4;
    /// `u64`
    U64 = 4, "u64", 8, 8;
    /// `i8`
    I8 = 5, "i8", 1, 1;
    /// `i16`
    I16 = 6, "i16", 2, 2;
    /// `i32`
    I32 = 7, "i32", 4, 4;
    /// `i64`
    I64 = 8, "i64", 8, 8;
    /// [`half::f16`]
    F16 = 9, "f16", 2, 2;
    /// [`half::bf16`]
    BF16 = 10, "bf16", 2, 2;
    /// `f32`
    F32 = 11, "f32", 4, 4;
    /// `f64`
    F64 = 12, "f64", 8, 8;
    /// [`F8E4M3`](crate::F8E4M3)
    F8E4M3 = 13, "f8e4m3", 1, 1;
    /// [`F8E5M2`](crate::F8E5M2)
    F8E5M2 = 14, "f8e5m2", 1, 1;
    /// [`Complex<f32>`](num_complex::Complex)
    Complex64 = 15, "complex64", 8, 4;
    /// [`Complex<f64>`](num_complex::Complex)
    Complex128 = 16, "complex128", 16, 8;
    /// [`Bool`](crate::Bool)
    Bool = 17, "bool", 1, 1;
}

impl DType {
    pub(crate) fn is_integer(self) -> bool {
        use DType::{I8, I16, I32, I64, U8, U16, U32, U64};
        matches!(self, U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64)
    }

    /// The bytes of one missing element: a quiet NaN for floats, zeros for the rest.
    pub(crate) fn missing_value(self) -> Vec<u8> {
        const NAN_32: [u8; 4] = 0x7fc0_0000u32.to_le_bytes();
        const NAN_64: [u8; 8] = 0x7ff8_0000_0000_0000u64.to_le_bytes();
        match self {
            Self::F8E4M3 => vec![0x7f],
            Self::F8E5M2 => vec![0x7e],
            Self::F16 => 0x7e00u16.to_le_bytes().into(),
            Self::BF16 => 0x7fc0u16.to_le_bytes().into(),
            Self::F32 => NAN_32.into(),
            Self::F64 => NAN_64.into(),
            Self::Complex64 => NAN_32.repeat(2),
            Self::Complex128 => NAN_64.repeat(2),
            _ => vec![0; self.size()],
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Struct(size) => f.pad(&format!("{size}-byte struct")),
            _ => f.pad(self.name()),
        }
    }
}

/// Reads the names that [`Display`](fmt::Display) prints, and NumPy's (`uint16`, `float32`, `bfloat16`).
impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let short = text.replace("uint", "u").replace("int", "i").replace("float", "f").replace('_', "");
        let short = short.strip_suffix("fn").unwrap_or(&short);
        Self::BUILT_IN.iter().copied().find(|dtype| dtype.name() == short).ok_or_else(|| {
            let names: Vec<&str> = Self::BUILT_IN.iter().map(|dtype| dtype.name()).collect();
            err!(InvalidArgument, "unknown element type {text:?}; choose one of {}", names.join(", "))
        })
    }
}
