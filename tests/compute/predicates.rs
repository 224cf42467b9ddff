//! Predicates as plain trees, with the reference that says what each one means.

use std::ops::{Bound, RangeBounds};

use bytemuck::pod_read_unaligned;
use fastrand::Rng;
use resview::compute::{Integer, Predicate, Real, Scalar};
use resview::half::{bf16, f16};
use resview::num_complex::{Complex32, Complex64};
use resview::{Bool, DType, F8E4M3, F8E5M2};

use crate::harness::numbers::{INTEGERS, Number, real_part, sample};

/// The bytes of an element.
type Operand = Vec<u8>;

#[derive(Clone, Copy, Debug)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Clone, Debug)]
pub enum Test {
    NonZero,
    Nan,
    Finite,
    Compare(Comparison, Operand),
    Within(Bound<Operand>, Bound<Operand>),
    Remainder(Operand),
    RemainderEqual(Operand, Operand),
    AnyBits(Operand),
    AllBits(Operand),
    Not(Box<Test>),
    And(Box<Test>, Box<Test>),
    Or(Box<Test>, Box<Test>),
}

impl Test {
    /// A tree of this many single tests, of those that the type has.
    pub fn random(rng: &mut Rng, dtype: DType, leaves: usize) -> Self {
        let test = if leaves == 1 {
            Self::random_leaf(rng, dtype)
        } else {
            let left = if rng.bool() { leaves / 2 } else { rng.usize(1..leaves) };
            let join = if rng.bool() { Self::And } else { Self::Or };
            join(Self::random(rng, dtype, left).into(), Self::random(rng, dtype, leaves - left).into())
        };
        if rng.u8(..4) == 0 { Self::Not(test.into()) } else { test }
    }

    fn random_leaf(rng: &mut Rng, dtype: DType) -> Self {
        use Comparison::*;
        let is_real = real_part(dtype) == dtype && dtype != DType::Bool;
        let kinds = if INTEGERS.contains(&dtype) {
            15
        } else if is_real {
            9
        } else {
            3
        };
        let bound = |rng: &mut Rng| match rng.u8(..5) {
            0 => Bound::Unbounded,
            1 | 2 => Bound::Included(sample(rng, dtype)),
            _ => Bound::Excluded(sample(rng, dtype)),
        };
        let divisor = |rng: &mut Rng| loop {
            let drawn = if rng.bool() { sample(rng, dtype) } else { Number::Integer(rng.i128(1..25)).write(dtype) };
            if Number::read(dtype, &drawn) >= Number::Integer(1) {
                return drawn;
            }
        };
        match rng.u8(..kinds) {
            0 => Self::NonZero,
            1 => Self::Nan,
            2 => Self::Finite,
            3..7 => Self::Compare(
                rng.choice([Equal, NotEqual, Less, AtMost, Greater, AtLeast]).unwrap(),
                sample(rng, dtype),
            ),
            7..9 => Self::Within(bound(rng), bound(rng)),
            9..11 => Self::Remainder(divisor(rng)),
            11..13 => Self::RemainderEqual(divisor(rng), Number::Integer(rng.i128(-1..6)).write(dtype)),
            13 => Self::AnyBits(sample(rng, dtype)),
            _ => Self::AllBits(sample(rng, dtype)),
        }
    }

    /// Values at which some answer changes.
    pub fn operands(&self) -> Vec<Operand> {
        match self {
            Self::NonZero | Self::Nan | Self::Finite => Vec::new(),
            Self::Compare(_, one) | Self::Remainder(one) | Self::AnyBits(one) | Self::AllBits(one) => vec![one.clone()],
            Self::RemainderEqual(divisor, remainder) => vec![divisor.clone(), remainder.clone()],
            Self::Within(low, high) => [low, high]
                .into_iter()
                .filter_map(|bound| match bound {
                    Bound::Included(operand) | Bound::Excluded(operand) => Some(operand.clone()),
                    Bound::Unbounded => None,
                })
                .collect(),
            Self::Not(test) => test.operands(),
            Self::And(left, right) | Self::Or(left, right) => [left.operands(), right.operands()].concat(),
        }
    }

    pub fn accepts(&self, dtype: DType, element: &[u8]) -> bool {
        let number = |bytes: &[u8]| Number::read(dtype, bytes);
        let integer = |bytes: &[u8]| match number(bytes) {
            Number::Integer(value) => value,
            Number::Float(_) => unreachable!("only integers have this test"),
        };
        let mut parts =
            element.chunks(real_part(dtype).size()).map(|part| Number::read(real_part(dtype), part).to_f64());
        match self {
            Self::NonZero => parts.any(|part| part != 0.0),
            Self::Nan => parts.any(f64::is_nan),
            Self::Finite => parts.all(f64::is_finite),
            Self::Compare(comparison, operand) => match comparison {
                Comparison::Equal => number(element) == number(operand),
                Comparison::NotEqual => number(element) != number(operand),
                Comparison::Less => number(element) < number(operand),
                Comparison::AtMost => number(element) <= number(operand),
                Comparison::Greater => number(element) > number(operand),
                Comparison::AtLeast => number(element) >= number(operand),
            },
            Self::Within(low, high) => {
                let range = (low.as_ref().map(|low| number(low)), high.as_ref().map(|high| number(high)));
                !parts.any(f64::is_nan) && range.contains(&number(element))
            }
            Self::Remainder(divisor) => integer(element).rem_euclid(integer(divisor)) != 0,
            Self::RemainderEqual(divisor, rest) => integer(element).rem_euclid(integer(divisor)) == integer(rest),
            Self::AnyBits(mask) => integer(element) & integer(mask) != 0,
            Self::AllBits(mask) => integer(element) & integer(mask) == integer(mask),
            Self::Not(test) => !test.accepts(dtype, element),
            Self::And(left, right) => left.accepts(dtype, element) && right.accepts(dtype, element),
            Self::Or(left, right) => left.accepts(dtype, element) || right.accepts(dtype, element),
        }
    }

    pub fn build<T: Testable>(&self) -> Predicate<T> {
        match self {
            Self::NonZero => Predicate::non_zero(),
            Self::Nan => Predicate::nan(),
            Self::Finite => Predicate::finite(),
            Self::Not(test) => !test.build(),
            Self::And(left, right) => left.build().and(right.build()),
            Self::Or(left, right) => left.build().or(right.build()),
            leaf => T::build_leaf(leaf),
        }
    }
}

/// Builds the tests that only some types have.
pub trait Testable: Scalar {
    fn build_leaf(test: &Test) -> Predicate<Self>;
}

macro_rules! testable {
    ($build:ident: $($type:ty),+) => {$(
        impl Testable for $type {
            fn build_leaf(test: &Test) -> Predicate<Self> {
                $build(test)
            }
        }
    )+};
}

testable!(integer_leaf: u8, u16, u32, u64, i8, i16, i32, i64);
testable!(real_leaf: f16, bf16, f32, f64, F8E4M3, F8E5M2);
testable!(no_leaf: Bool, Complex32, Complex64);

fn integer_leaf<T: Integer>(test: &Test) -> Predicate<T> {
    let value = |bytes: &Operand| pod_read_unaligned::<T>(bytes);
    match test {
        Test::Remainder(divisor) => Predicate::remainder(value(divisor)).unwrap(),
        Test::RemainderEqual(divisor, rest) => Predicate::remainder_equal(value(divisor), value(rest)).unwrap(),
        Test::AnyBits(mask) => Predicate::any_bits(value(mask)),
        Test::AllBits(mask) => Predicate::all_bits(value(mask)),
        other => real_leaf(other),
    }
}

fn real_leaf<T: Real>(test: &Test) -> Predicate<T> {
    let value = |bytes: &Operand| pod_read_unaligned::<T>(bytes);
    match test {
        Test::Compare(Comparison::Equal, operand) => Predicate::equal(value(operand)),
        Test::Compare(Comparison::NotEqual, operand) => Predicate::not_equal(value(operand)),
        Test::Compare(Comparison::Less, operand) => Predicate::less_than(value(operand)),
        Test::Compare(Comparison::AtMost, operand) => Predicate::at_most(value(operand)),
        Test::Compare(Comparison::Greater, operand) => Predicate::greater_than(value(operand)),
        Test::Compare(Comparison::AtLeast, operand) => Predicate::at_least(value(operand)),
        Test::Within(low, high) => Predicate::within((low.as_ref().map(value), high.as_ref().map(value))),
        other => no_leaf(other),
    }
}

fn no_leaf<T: Scalar>(test: &Test) -> Predicate<T> {
    unreachable!("{} has no test {test:?}", T::NAME)
}
