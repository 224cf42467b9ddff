//! Tests of single elements, as values that run on the host and on a device.
//!
//! Every test is lowered to [`Term`]s on an element's bits. So the back ends know widths and not types, and cannot
//! disagree about NaN, signed zeros or negative remainders.

use std::marker::PhantomData;
use std::ops::{Bound, Not, RangeBounds, RangeInclusive};

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use num_complex::Complex;

use crate::error::ensure;
use crate::{Bool, DType, Element, F8E4M3, F8E5M2, Result};

pub(super) const MAX_TERMS: usize = 32;

/// Enough for [`MAX_TERMS`], since the deeper side of each `and` and `or` runs first.
pub(super) const STACK_DEPTH: usize = MAX_TERMS.ilog2() as usize + 1;

pub trait Sealed {}

/// A built-in element type.
pub trait Scalar: Element + Sealed {}

/// A built-in integer or real floating-point type.
pub trait Real: Scalar {}

/// A built-in integer type.
pub trait Integer: Real {}

macro_rules! implement {
    ($trait:ident for $($type:ty),+) => { $(impl $trait for $type {})+ };
}

implement!(Integer for u8, u16, u32, u64, i8, i16, i32, i64);
implement!(Real for u8, u16, u32, u64, i8, i16, i32, i64, f16, bf16, f32, f64, F8E4M3, F8E5M2);
implement!(Scalar for u8, u16, u32, u64, i8, i16, i32, i64, f16, bf16, f32, f64, F8E4M3, F8E5M2);
implement!(Scalar for Bool, Complex<f32>, Complex<f64>);
implement!(Sealed for u8, u16, u32, u64, i8, i16, i32, i64, f16, bf16, f32, f64, F8E4M3, F8E5M2);
implement!(Sealed for Bool, Complex<f32>, Complex<f64>);

/// A test of one element that gives the same answer on the host and on a device.
///
/// Floats compare as in IEEE 754: the two zeros are equal, and NaN fails every comparison but
/// [`not_equal`](Self::not_equal). Combine tests with [`and`](Self::and), [`or`](Self::or) and `!`. An operation takes
/// up to 32 tests; one of a complex number, or a comparison of floats, may count as two.
///
/// ```
/// use resview::compute::{Compute, Cpu, Predicate};
///
/// let even = !Predicate::remainder(2)?;
/// assert_eq!(&Cpu::new().copy_if(&[1, 2, 1, 3, 2], &even)?[..], [2, 2]);
///
/// let usable = Predicate::finite().and(Predicate::at_least(0.5f32));
/// assert_eq!(Cpu::new().count_if(&[0.25, 0.5, f32::INFINITY, f32::NAN], &usable)?, 1);
/// # Ok::<(), resview::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Predicate<T> {
    pub(super) program: Program,
    element: PhantomData<fn(T)>,
}

impl<T: Scalar> Predicate<T> {
    /// True unless the element is zero, of either sign. NaN is not zero.
    pub fn non_zero() -> Self {
        Self::new(Program::any_part(T::DTYPE, |format| 1..=format.magnitude_mask()))
    }

    /// True for NaN, in either part of a complex number. No integer is NaN.
    pub fn nan() -> Self {
        Self::new(Program::any_part(T::DTYPE, |format| format.above(format.largest)))
    }

    /// True unless the element, or a part of it, is infinite or NaN.
    pub fn finite() -> Self {
        !Self::new(Program::any_part(T::DTYPE, |format| format.above(format.largest_finite)))
    }

    /// True if both are.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self::new(self.program.join(other.program, false))
    }

    /// True if either is.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self::new(self.program.join(other.program, true))
    }

    fn new(program: Program) -> Self {
        Self { program, element: PhantomData }
    }
}

impl<T: Real> Predicate<T> {
    /// `element == value`
    pub fn equal(value: T) -> Self {
        Self::within(value..=value)
    }

    /// `element != value`
    pub fn not_equal(value: T) -> Self {
        !Self::equal(value)
    }

    /// `element < value`
    pub fn less_than(value: T) -> Self {
        Self::within(..value)
    }

    /// `element <= value`
    pub fn at_most(value: T) -> Self {
        Self::within(..=value)
    }

    /// `element > value`
    pub fn greater_than(value: T) -> Self {
        Self::within((Bound::Excluded(value), Bound::Unbounded))
    }

    /// `element >= value`
    pub fn at_least(value: T) -> Self {
        Self::within(value..)
    }

    /// True for elements in the range. NaN is in none.
    pub fn within(range: impl RangeBounds<T>) -> Self {
        Self::new(Program::within(Format::of(T::DTYPE), range.start_bound().map(bits), range.end_bound().map(bits)))
    }
}

impl<T: Integer> Predicate<T> {
    /// True if dividing by `divisor` leaves a remainder. Fails if `divisor` is below 1.
    pub fn remainder(divisor: T) -> Result<Self> {
        Ok(!Self::remainder_equal(divisor, T::zeroed())?)
    }

    /// `element.rem_euclid(divisor) == remainder`, so -1 leaves 2 when divided by 3. Fails if `divisor` is below 1.
    pub fn remainder_equal(divisor: T, remainder: T) -> Result<Self> {
        Program::remainder(Format::of(T::DTYPE), bits(&divisor), bits(&remainder)).map(Self::new)
    }

    /// `element & mask != 0`
    pub fn any_bits(mask: T) -> Self {
        !Self::new(Term::masked(bits(&mask), 0..=0).into())
    }

    /// `element & mask == mask`
    pub fn all_bits(mask: T) -> Self {
        let mask = bits(&mask);
        Self::new(Term::masked(mask, mask..=mask).into())
    }
}

impl<T: Scalar> Not for Predicate<T> {
    type Output = Self;

    fn not(mut self) -> Self {
        // De Morgan's laws.
        for term in &mut self.program.terms {
            term.invert ^= 1;
            term.merge_is_or ^= (1 << term.merges) - 1;
        }
        self
    }
}

fn bits<T: Real>(value: &T) -> u64 {
    bits_of(bytemuck::bytes_of(value))
}

/// Up to 8 little-endian bytes as a number.
pub(super) fn bits_of(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// One step of a stack machine: push `(((bits & mask) - low) * factor).rotate_right(rotate) <= span`, wrapping at the
/// element's width, then merge the top two entries `merges` times. `kernels/select.cu` has the same layout.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Term {
    pub mask: u64,
    pub low: u64,
    pub span: u64,
    pub factor: u64,
    pub rotate: u8,
    pub invert: u8,
    /// Which half of a 16-byte element holds the bits.
    pub half: u8,
    pub merges: u8,
    /// One bit for each merge, the first lowest.
    pub merge_is_or: u32,
}

impl Term {
    const NEVER: Self =
        Self { mask: 0, low: 1, span: 0, factor: 1, rotate: 0, invert: 0, half: 0, merges: 0, merge_is_or: 0 };

    fn masked(mask: u64, range: RangeInclusive<u64>) -> Self {
        if range.is_empty() {
            return Self::NEVER;
        }
        Self { mask, low: *range.start(), span: range.end() - range.start(), ..Self::NEVER }
    }
}

/// A predicate without its type.
#[derive(Clone, Debug)]
pub(super) struct Program {
    terms: Vec<Term>,
    stack_depth: usize,
}

impl From<Term> for Program {
    fn from(term: Term) -> Self {
        Self { terms: vec![term], stack_depth: 1 }
    }
}

impl Program {
    pub(super) fn terms(&self) -> Result<&[Term]> {
        let count = self.terms.len();
        ensure!(count <= MAX_TERMS, Limit, "the predicate has {count} tests; the limit is {MAX_TERMS}");
        Ok(&self.terms)
    }

    fn join(self, other: Self, is_or: bool) -> Self {
        let (mut first, second) = if self.stack_depth >= other.stack_depth { (self, other) } else { (other, self) };
        first.stack_depth = first.stack_depth.max(second.stack_depth + 1);
        first.terms.extend(second.terms);
        let last = first.terms.last_mut().expect("a program has a term");
        last.merge_is_or |= u32::from(is_or) << last.merges;
        last.merges += 1;
        first
    }

    /// True if the magnitude of the element, or of either of its parts, is in a range.
    fn any_part(dtype: DType, magnitudes: fn(Format) -> RangeInclusive<u64>) -> Self {
        let format = Format::of(dtype);
        let first = Term::masked(format.magnitude_mask(), magnitudes(format));
        let second = match dtype {
            DType::Complex64 => Term { mask: first.mask << 32, low: first.low << 32, span: first.span << 32, ..first },
            DType::Complex128 => Term { half: 1, ..first },
            _ => return first.into(),
        };
        Self::from(first).join(second.into(), true)
    }

    fn within(format: Format, start: Bound<u64>, end: Bound<u64>) -> Self {
        let rank = |bound, inward, unbounded| match bound {
            Bound::Included(bits) => format.rank(bits),
            Bound::Excluded(bits) => format.rank(bits).map(|rank| rank + inward),
            Bound::Unbounded => Some(unbounded),
        };
        let bounds = rank(start, 1, format.lowest).zip(rank(end, -1, format.largest));
        let Some((low, high)) = bounds.filter(|(low, high)| low <= high) else { return Term::NEVER.into() };
        let run = |first: i128, last: i128| {
            Self::from(Term { mask: u64::MAX, low: first as u64, span: (last - first) as u64, ..Term::NEVER })
        };
        if !format.is_float || low > 0 {
            return run(low, high);
        }
        // The bits of negative floats rise with their magnitude.
        let sign = 1 << (format.bits - 1);
        let negative = run(sign + (-high).max(0), sign - low);
        if high < 0 { negative } else { negative.join(run(0, high), true) }
    }

    fn remainder(format: Format, divisor: u64, remainder: u64) -> Result<Self> {
        let (divisor, remainder) = (format.integer(divisor), format.integer(remainder));
        ensure!(divisor >= 1, InvalidArgument, "the divisor is {divisor}; it must be at least 1");
        if !(0..divisor).contains(&remainder) {
            return Ok(Term::NEVER.into());
        }
        let rotate = divisor.trailing_zeros();
        let odd = (divisor >> rotate) as u64;
        if odd == 1 {
            return Ok(Term::masked(divisor as u64 - 1, remainder as u64..=remainder as u64).into());
        }
        // Multiplying by the odd part's inverse and rotating maps each multiple of the divisor to its quotient, and
        // all else to larger numbers. Each Newton step doubles the correct bits of the inverse, from 3.
        let factor = (0..5).fold(odd, |inverse, _| inverse.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(inverse))));
        let low = format.lowest + (remainder - format.lowest).rem_euclid(divisor);
        let span = ((format.largest - low) / divisor) as u64;
        Ok(Term { mask: u64::MAX, low: low as u64, span, factor, rotate: rotate as u8, ..Term::NEVER }.into())
    }
}

/// How the bits of a real number, or of one part of a complex one, are ordered. The limits are [ranks](Self::rank).
#[derive(Clone, Copy)]
pub(super) struct Format {
    bits: u32,
    pub is_float: bool,
    pub lowest: i128,
    pub largest: i128,
    largest_finite: i128,
}

impl Format {
    pub(super) fn of(dtype: DType) -> Self {
        let float = |bits, largest: i128, largest_finite| Self {
            bits,
            is_float: true,
            lowest: -largest,
            largest,
            largest_finite,
        };
        let with_infinity = |bits, infinity| float(bits, infinity, infinity - 1);
        match dtype {
            DType::F8E4M3 => float(8, 0x7e, 0x7e),
            DType::F8E5M2 => with_infinity(8, 0x7c),
            DType::F16 => with_infinity(16, 0x7c00),
            DType::BF16 => with_infinity(16, 0x7f80),
            DType::F32 | DType::Complex64 => with_infinity(32, 0x7f80 << 16),
            DType::F64 | DType::Complex128 => with_infinity(64, 0x7ff0 << 48),
            _ => {
                let bits = dtype.size() as u32 * 8;
                let is_signed = matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64);
                let lowest = if is_signed { -1 << (bits - 1) } else { 0 };
                let largest = lowest + (1 << bits) - 1;
                Self { bits, is_float: false, lowest, largest, largest_finite: largest }
            }
        }
    }

    pub(super) fn integer(self, bits: u64) -> i128 {
        let value = i128::from(bits);
        if value > self.largest { value - (1 << self.bits) } else { value }
    }

    /// An integer that orders as the value does, with no gap between neighbours. `None` for NaN.
    fn rank(self, bits: u64) -> Option<i128> {
        if !self.is_float {
            return Some(self.integer(bits));
        }
        let magnitude = i128::from(bits & self.magnitude_mask());
        (magnitude <= self.largest).then_some(if bits > self.magnitude_mask() { -magnitude } else { magnitude })
    }

    fn magnitude_mask(self) -> u64 {
        u64::MAX >> (64 - self.bits + u32::from(self.is_float))
    }

    /// The magnitudes of floats past a rank; empty for integers.
    fn above(self, rank: i128) -> RangeInclusive<u64> {
        if self.is_float { rank as u64 + 1..=self.magnitude_mask() } else { RangeInclusive::new(1, 0) }
    }
}
