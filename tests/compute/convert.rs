//! `convert` between every pair of types.

use fastrand::Rng;
use resview::compute::Scaling;
use resview::{DType, ErrorKind, Result};

use crate::harness::numbers::{Number, float_limits, integer_limits, real_part, samples};
use crate::harness::{Backend, Case, Expected, Guarded, Harness, LARGE_BYTES, Operation, Room, Written, sizes};

suites!(every_pair, every_size, misfits);

/// `value * scale + bias`, or no arithmetic.
pub type Arithmetic = Option<(f64, f64)>;

pub struct Convert {
    from: DType,
    to: DType,
    pub arithmetic: Arithmetic,
    values: Vec<u8>,
    offset: usize,
}

impl Operation for Convert {
    fn run<B: Backend>(&self, backend: &B, out: &mut Guarded<B::Space>) -> Result<Written> {
        let values = backend.input(&self.values, self.from, self.offset);
        let scaling = self.arithmetic.map_or(Scaling::NONE, |(scale, bias)| Scaling::new(scale, bias));
        with_type!(scalar self.from, T => {
            let values = values.cast::<T>()?;
            with_type!(scalar self.to, U => out.with::<U, _>(|out| backend.convert_into(&values, scaling, out)))
        })?;
        Ok(Written::InPlace)
    }
}

/// What the reference makes of one real number.
enum Converted {
    Exactly(Vec<u8>),
    /// The exact value, and the most that rounding can move it.
    Near(f64, f64),
    Misfit,
    /// So close to overflowing that rounding decides.
    Borderline,
}

fn reference(from: DType, to: DType, arithmetic: Arithmetic, bytes: &[u8]) -> Converted {
    let number = Number::read(from, bytes);
    let value = number.to_f64();
    match (arithmetic, integer_limits(to)) {
        (None, _) if from == to => Converted::Exactly(bytes.into()),
        (_, Some((lowest, largest))) => {
            let whole = match (arithmetic, number) {
                (None, Number::Integer(integer)) => Some(integer),
                (None, _) => (value.fract() == 0.0).then_some(value as i128),
                (Some((scale, bias)), _) => value.is_finite().then(|| (value * scale + bias).round_ties_even() as i128),
            };
            let fitting = whole.filter(|whole| (lowest..=largest).contains(whole));
            fitting.map_or(Converted::Misfit, |whole| Converted::Exactly(Number::Integer(whole).write(to)))
        }
        (None, None) => {
            let rounded = number.write(to);
            let overflows = value.is_finite() && Number::read(to, &rounded).to_f64().is_infinite();
            if overflows { Converted::Misfit } else { Converted::Exactly(rounded) }
        }
        (Some((scale, bias)), None) => {
            let (exact, (largest, rounding, least)) = (value * scale + bias, float_limits(to));
            let working = if to == DType::F64 { rounding } else { float_limits(DType::F32).1 };
            let bound = exact.abs() * rounding + ((value * scale).abs() + bias.abs()) * (3.0 * working) + least;
            match exact.abs() / largest {
                _ if !value.is_finite() => Converted::Near(exact, least),
                ..0.99 => Converted::Near(exact, bound),
                1.01.. => Converted::Misfit,
                _ => Converted::Borderline,
            }
        }
    }
}

pub fn random_case(rng: &mut Rng, from: DType, to: DType, arithmetic: Arithmetic, len: usize) -> Case<Convert> {
    let (from_real, to_real) = (real_part(from), real_part(to));
    let reals = len * (from.size() / from_real.size());
    let pool = samples(rng, from_real, reals.clamp(30, 300)).into_iter().chain([vec![0; from_real.size()]]);
    let pool: Vec<_> = pool
        .map(|bytes| (reference(from_real, to_real, arithmetic, &bytes), bytes))
        .filter(|(converted, _)| matches!(converted, Converted::Exactly(_) | Converted::Near(..)))
        .collect();
    let (mut values, mut exact, mut near) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..reals {
        let (converted, bytes) = &pool[rng.usize(..pool.len())];
        values.extend_from_slice(bytes);
        match converted {
            Converted::Exactly(bytes) => exact.extend_from_slice(bytes),
            Converted::Near(value, bound) => near.push((*value, *bound)),
            _ => unreachable!("the pool has no others"),
        }
    }
    let mut offset = || rng.choice([0, 0, 0, 0, 1, 4]).unwrap();
    let (operation, offset) = (Convert { from, to, arithmetic, values, offset: offset() }, offset());
    let expected = if near.is_empty() { Expected::Exact(exact) } else { Expected::Close(to, near) };
    Case { operation, room: Room { dtype: to, len: len + rng.usize(..2), offset }, expected }
}

/// Every pair of types, with and without arithmetic, and whether the crate offers it.
fn conversions() -> impl Iterator<Item = (DType, DType, Arithmetic, bool)> {
    let pairs = DType::BUILT_IN.iter().flat_map(|&from| DType::BUILT_IN.iter().map(move |&to| (from, to)));
    pairs.flat_map(|(from, to)| {
        let is_complex = [from, to].map(|dtype| real_part(dtype) != dtype);
        let is_bits = [from, to].iter().any(|dtype| matches!(dtype, DType::F8E4M3 | DType::F8E5M2));
        let has_arithmetic = is_complex[0] == is_complex[1] && !is_bits;
        let scales = has_arithmetic && [from, to].iter().any(|dtype| !matches!(dtype, DType::I64 | DType::U64));
        let bias = if is_complex[0] { 0.0 } else { 0.25 };
        [
            (from, to, None, has_arithmetic || from == to),
            (from, to, Some((1.0 / 255.0, bias)), scales),
            (from, to, Some((-2.5, 2.0 * bias)), scales),
        ]
    })
}

fn check(harness: &mut Harness, from: DType, to: DType, arithmetic: Arithmetic, len: usize) {
    let name = format!("convert {from} to {to} {arithmetic:?} len={len}");
    harness.check(name, |rng| random_case(rng, from, to, arithmetic, len));
}

fn every_pair(harness: &mut Harness) {
    for (from, to, arithmetic, is_offered) in conversions() {
        if is_offered {
            // A whole tile of a kernel and a part of one.
            check(harness, from, to, arithmetic, 4096 + 37);
            continue;
        }
        harness.check(format!("convert {from} to {to} {arithmetic:?} unsupported"), |_| Case {
            operation: Convert { from, to, arithmetic, values: vec![0; from.size()], offset: 0 },
            room: Room { dtype: to, len: 1, offset: 0 },
            expected: Expected::Refused(ErrorKind::Unsupported, format!("from {from} to {to}")),
        });
    }
}

fn every_size(harness: &mut Harness) {
    use DType::{BF16, Complex64, Complex128, F16, F32, F64, I32, I64, U8, U16};
    let pixels = Some((1.0 / 255.0 / 0.353, -0.286 / 0.353));
    for (from, to, arithmetic) in [
        (U8, F16, pixels),
        (U8, BF16, pixels),
        (U8, F32, pixels),
        (U16, I64, None),
        (F64, F32, None),
        (F32, I32, Some((100.0, 0.0))),
        // Too small a scale for `f32`.
        (F32, F32, Some((1e-50, 0.0))),
        (Complex128, Complex64, Some((0.5, 0.0))),
    ] {
        sizes().for_each(|len| check(harness, from, to, arithmetic, len));
    }
    check(harness, U16, I64, None, LARGE_BYTES / 8);
    check(harness, F32, F64, pixels, LARGE_BYTES / 8);
}

fn misfits(harness: &mut Harness) {
    for (from, to, arithmetic, _) in conversions().filter(|conversion| conversion.3) {
        harness.check(format!("convert {from} to {to} {arithmetic:?} too small"), |rng| {
            let case = random_case(rng, from, to, arithmetic, 9);
            let expected = Expected::Refused(ErrorKind::OutOfBounds, "room for 8 of 9 items".into());
            Case { room: Room { len: 8, ..case.room }, expected, ..case }
        });
        let (part, len) = (real_part(from), 4200);
        let is_misfit =
            |bytes: &Vec<u8>| matches!(reference(part, real_part(to), arithmetic, bytes), Converted::Misfit);
        let bad: Vec<_> = samples(&mut Rng::with_seed(0), part, 300).into_iter().filter(is_misfit).collect();
        if bad.is_empty() {
            continue;
        }
        harness.check(format!("convert {from} to {to} {arithmetic:?} misfit"), |rng| {
            let mut case = random_case(rng, from, to, arithmetic, len / 100);
            (case.operation.values, case.room.len) = (case.operation.values.repeat(100), len);
            let first = rng.usize(..len);
            for position in [first, rng.usize(first..len), len - 1] {
                let end = (position + 1) * from.size();
                case.operation.values[end - part.size()..end].copy_from_slice(&bad[rng.usize(..bad.len())]);
            }
            let words = format!("at position {first} does not fit");
            Case { expected: Expected::Stopped(ErrorKind::ValueOutOfRange, words), ..case }
        });
    }
    for (arithmetic, kind) in [((f64::NAN, 0.0), ErrorKind::InvalidArgument), ((1.0, 1.0), ErrorKind::Unsupported)] {
        harness.check(format!("convert complex numbers with {arithmetic:?}"), |rng| {
            let mut case = random_case(rng, DType::Complex64, DType::Complex128, None, 5);
            case.operation.arithmetic = Some(arithmetic);
            Case { expected: Expected::Refused(kind, "bias".into()), ..case }
        });
    }
}
