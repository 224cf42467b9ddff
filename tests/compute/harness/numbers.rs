//! Element types at run time: reading, writing and drawing their values with no help from the code under test.

use bytemuck::{Pod, Zeroable, pod_read_unaligned};
use fastrand::Rng;
use resview::half::{bf16, f16};
use resview::{DType, Element};

/// A user's type: an array of words.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Words<A>(A);

impl Element for Words<[u8; 3]> {
    const NAME: &'static str = "three bytes";
}

impl Element for Words<[u32; 3]> {
    const NAME: &'static str = "three words";
}

impl Element for Words<[u64; 4]> {
    const NAME: &'static str = "four long words";
}

/// Evaluates `$body` with `$T` the Rust type of `$dtype`, which must be of the family named first.
macro_rules! with_type {
    (integer $dtype:expr, $T:ident => $body:expr $(, $pattern:pat = $type:ty)*) => {
        with_type!(@among $dtype, $T => $body, U8 = u8, U16 = u16, U32 = u32, U64 = u64, I8 = i8, I16 = i16, I32 = i32,
            I64 = i64 $(, $pattern = $type)*)
    };
    (scalar $dtype:expr, $T:ident => $body:expr $(, $pattern:pat = $type:ty)*) => {
        with_type!(integer $dtype, $T => $body, F16 = resview::half::f16, BF16 = resview::half::bf16, F32 = f32,
            F64 = f64, F8E4M3 = resview::F8E4M3, F8E5M2 = resview::F8E5M2, Bool = resview::Bool,
            Complex64 = resview::num_complex::Complex32, Complex128 = resview::num_complex::Complex64
            $(, $pattern = $type)*)
    };
    (any $dtype:expr, $T:ident => $body:expr) => {{
        use $crate::harness::numbers::Words;
        with_type!(scalar $dtype, $T => $body, Struct(3) = Words<[u8; 3]>, Struct(12) = Words<[u32; 3]>,
            Struct(32) = Words<[u64; 4]>)
    }};
    (@among $dtype:expr, $T:ident => $body:expr $(, $pattern:pat = $type:ty)+) => {{
        use resview::DType::*;
        match $dtype {
            $($pattern => {
                type $T = $type;
                $body
            })+
            other => unreachable!("{other} is not of this family"),
        }
    }};
}

pub const INTEGERS: [DType; 8] =
    [DType::U8, DType::U16, DType::U32, DType::U64, DType::I8, DType::I16, DType::I32, DType::I64];

pub fn all_types() -> impl Iterator<Item = DType> + Clone {
    DType::BUILT_IN.iter().copied().chain([3, 12, 32].map(DType::Struct))
}

pub fn alignment(dtype: DType) -> usize {
    with_type!(any dtype, T => align_of::<T>())
}

/// The type of each part of a complex number; any other type is its own.
pub fn real_part(dtype: DType) -> DType {
    match dtype {
        DType::Complex64 => DType::F32,
        DType::Complex128 => DType::F64,
        other => other,
    }
}

/// The least and greatest value, unless the type is no integer. `Bool` counts as one.
pub fn integer_limits(dtype: DType) -> Option<(i128, i128)> {
    match dtype {
        DType::Bool => Some((0, 1)),
        _ if INTEGERS.contains(&dtype) => Some(with_type!(integer dtype, T => (T::MIN.into(), T::MAX.into()))),
        _ => None,
    }
}

/// For a float: its largest value, the relative error of rounding to it, and its least positive value.
pub fn float_limits(dtype: DType) -> (f64, f64, f64) {
    match dtype {
        DType::F16 => (f16::MAX.into(), 2f64.powi(-11), 2f64.powi(-24)),
        DType::BF16 => (bf16::MAX.into(), 2f64.powi(-8), 2f64.powi(-133)),
        DType::F32 => (f32::MAX.into(), 2f64.powi(-24), 2f64.powi(-149)),
        _ => (f64::MAX, 2f64.powi(-53), f64::from_bits(1)),
    }
}

/// One real number. Two of one type compare as their values do.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    pub fn read(dtype: DType, bytes: &[u8]) -> Self {
        Self::Float(match dtype {
            DType::F8E4M3 => read_e4m3(bytes[0]),
            DType::F8E5M2 => f16::from_le_bytes([0, bytes[0]]).into(),
            DType::F16 => pod_read_unaligned::<f16>(bytes).into(),
            DType::BF16 => pod_read_unaligned::<bf16>(bytes).into(),
            DType::F32 => pod_read_unaligned::<f32>(bytes).into(),
            DType::F64 => pod_read_unaligned(bytes),
            DType::Bool => return Self::Integer((bytes[0] != 0).into()),
            _ => return Self::Integer(with_type!(integer dtype, T => pod_read_unaligned::<T>(bytes).into())),
        })
    }

    /// The nearest float, or the low bits of an integer.
    pub fn write(self, dtype: DType) -> Vec<u8> {
        let float = self.to_f64();
        let narrow = if float.is_nan() { f32::NAN } else { float as f32 };
        match (dtype, self) {
            (DType::F16, _) => f16::from_f32(narrow).to_le_bytes().into(),
            (DType::BF16, _) => bf16::from_f32(narrow).to_le_bytes().into(),
            (DType::F32, _) => narrow.to_le_bytes().into(),
            (DType::F64, _) => if float.is_nan() { f64::NAN } else { float }.to_le_bytes().into(),
            (_, Self::Integer(value)) => value.to_le_bytes()[..dtype.size()].into(),
            (_, Self::Float(value)) => (value as i128).to_le_bytes()[..dtype.size()].into(),
        }
    }

    pub fn to_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Float(value) => value,
        }
    }
}

fn read_e4m3(bits: u8) -> f64 {
    let (exponent, fraction) = (i32::from(bits >> 3 & 15), f64::from(bits & 7) / 8.0);
    let magnitude = match exponent {
        _ if bits & 0x7f == 0x7f => f64::NAN,
        0 => fraction * 2f64.powi(-6),
        _ => (1.0 + fraction) * 2f64.powi(exponent - 7),
    };
    if bits < 0x80 { magnitude } else { -magnitude }
}

/// One element: random bits, a small number, or a value at or next to an edge of some type.
pub fn sample(rng: &mut Rng, dtype: DType) -> Vec<u8> {
    if real_part(dtype) != dtype {
        return [sample(rng, real_part(dtype)), sample(rng, real_part(dtype))].concat();
    }
    let sign = if rng.bool() { 1 } else { -1 };
    let number = match rng.u8(..8) {
        _ if dtype == DType::Bool => Number::Integer(rng.choice([0, 0, 0, 1, 1, 2, 128, 255]).unwrap()),
        _ if matches!(dtype, DType::Struct(_)) => return crate::common::random_bytes(rng, dtype.size()),
        0..3 => return crate::common::random_bytes(rng, dtype.size()),
        3 => Number::Integer(rng.i128(-2..4)),
        4 => Number::Float(f64::from(rng.i32(-1200..1200)) / 4.0),
        5 | 6 => {
            Number::Integer(sign * (1 << rng.choice([7, 8, 15, 16, 24, 31, 32, 53, 63, 64]).unwrap()) + rng.i128(-1..2))
        }
        _ => {
            let edges = [0.0, f64::INFINITY, f64::NAN, 65504.0, 65519.0, 65520.0, 3.39e38, 3.4e38, 1e300, 6e-8, 1e-45];
            Number::Float(sign as f64 * rng.choice(edges).unwrap())
        }
    };
    number.write(dtype)
}

pub fn samples(rng: &mut Rng, dtype: DType, count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|_| sample(rng, dtype)).collect()
}
