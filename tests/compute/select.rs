//! `copy_if`, `count_if` and `indices_if`.

use fastrand::Rng;
use resview::compute::{Keep, Selection};
use resview::{DType, Element, ErrorKind, RefResourceView, Result};

use crate::common::random_bytes;
use crate::harness::numbers::{all_types, samples};
use crate::harness::{Backend, Case, Expected, Guarded, Harness, LARGE_BYTES, Operation, Room, Written, sizes};
use crate::predicates::Test;

suites!(by_value, by_stencil, every_predicate, large, refusals);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    New,
    /// Into a buffer that could hold every element.
    Roomy,
    Exact,
    TooSmall,
    Count,
    Indices,
}

#[derive(Clone, Copy, Debug)]
pub enum By {
    Value,
    Stencil(DType),
    Mask,
}

const FORMS: [Form; 5] = [Form::New, Form::Roomy, Form::Exact, Form::Count, Form::Indices];

/// Elements to test, the test, and the reference's answer for each.
struct Chosen {
    dtype: DType,
    elements: Vec<u8>,
    test: Test,
    answers: Vec<bool>,
}

impl Chosen {
    /// About `percent` of them pass.
    fn random(rng: &mut Rng, by: By, dtype: DType, len: usize, percent: u8) -> Self {
        let dtype = match by {
            By::Value => dtype,
            By::Stencil(dtype) => dtype,
            By::Mask => DType::Bool,
        };
        let (test, (passing, failing)) = loop {
            let leaves = rng.usize(1..3);
            let test = if let By::Mask = by { Test::NonZero } else { Test::random(rng, dtype, leaves) };
            let pool = samples(rng, dtype, len.clamp(24, 200));
            let sides: (Vec<_>, Vec<_>) = pool.into_iter().partition(|element| test.accepts(dtype, element));
            if sides.0.len() > 4 && !sides.1.is_empty() {
                break (test, sides);
            }
        };
        let (mut elements, mut answers) = (Vec::new(), Vec::new());
        for _ in 0..len.min(PERIOD) {
            answers.push(rng.u8(..100) < percent);
            let side = if answers[answers.len() - 1] { &passing } else { &failing };
            elements.extend_from_slice(&side[rng.usize(..side.len())]);
        }
        Self { dtype, elements: repeat_to(elements, len * dtype.size()), test, answers: repeat_to(answers, len) }
    }
}

/// Long inputs repeat after this many elements, a prime, since drawing them all would take most of the time.
const PERIOD: usize = 50_021;

fn repeat_to<T: Copy>(period: Vec<T>, len: usize) -> Vec<T> {
    let mut items = period.repeat(len.div_ceil(period.len().max(1)));
    items.truncate(len);
    items
}

pub struct Select {
    form: Form,
    by: By,
    dtype: DType,
    values: Vec<u8>,
    chosen: Chosen,
    /// Of the values and of the stencil.
    offsets: [usize; 2],
}

impl Select {
    fn call<B: Backend, T: Element>(
        &self,
        backend: &B,
        values: &RefResourceView<T, B::Space>,
        keep: impl Keep<T, B::Space>,
        out: &mut Guarded<B::Space>,
    ) -> Result<Written> {
        Ok(match self.form {
            Form::New => Written::view(backend, backend.copy_if(values, keep)?),
            Form::Count => Written::New(backend.count_if(values, keep)?.to_le_bytes().into()),
            Form::Indices => Written::view(backend, backend.indices_if(values, keep)?),
            _ => Written::Counted(out.with(|out| backend.copy_if_into(values, keep, out))?),
        })
    }
}

impl Operation for Select {
    fn run<B: Backend>(&self, backend: &B, out: &mut Guarded<B::Space>) -> Result<Written> {
        let values = backend.input(&self.values, self.dtype, self.offsets[0]);
        let Chosen { dtype, elements, test, .. } = &self.chosen;
        let stencil = || backend.input(elements, *dtype, self.offsets[1]);
        let mut select = |selection: &Selection<B::Space>| with_type!(any self.dtype, T => self.call(backend, &values.cast::<T>()?, selection, out));
        match self.by {
            By::Mask => select(&Selection::mask(&stencil().cast()?)),
            By::Stencil(_) => {
                with_type!(scalar *dtype, T => {
                    select(&Selection::stencil(&stencil().cast::<T>()?, &test.build()))
                })
            }
            By::Value => with_type!(scalar *dtype, T => self.call(backend, &values.cast::<T>()?, &test.build(), out)),
        }
    }
}

pub fn random_case(rng: &mut Rng, form: Form, by: By, dtype: DType, len: usize, percent: u8) -> Case<Select> {
    let chosen = Chosen::random(rng, by, dtype, len, percent);
    case(rng, form, by, dtype, chosen)
}

fn case(rng: &mut Rng, form: Form, by: By, dtype: DType, chosen: Chosen) -> Case<Select> {
    let (len, width) = (chosen.answers.len(), dtype.size());
    let values = if let By::Value = by { chosen.elements.clone() } else { random_bytes(rng, len * width) };
    let (mut kept, mut result) = (0usize, Vec::new());
    for position in (0..len).filter(|&position| chosen.answers[position]) {
        kept += 1;
        match form {
            Form::Indices => result.extend_from_slice(&position.to_le_bytes()),
            _ => result.extend_from_slice(&values[position * width..][..width]),
        }
    }
    let (room, expected) = match form {
        Form::Roomy => (len + rng.usize(..3), Expected::Exact(result)),
        Form::Exact => (kept, Expected::Exact(result)),
        Form::TooSmall => {
            (kept - 1, Expected::Refused(ErrorKind::OutOfBounds, format!("room for {} of {kept} items", kept - 1)))
        }
        Form::Count => (0, Expected::Exact(kept.to_le_bytes().into())),
        Form::New | Form::Indices => (0, Expected::Exact(result)),
    };
    let mut offset = || if rng.bool() { 0 } else { rng.usize(1..20) };
    let operation = Select { form, by, dtype, values, chosen, offsets: [offset(), offset()] };
    Case { operation, room: Room { dtype, len: room, offset: offset() }, expected }
}

fn name(form: Form, by: By, dtype: DType, details: &str) -> String {
    let operation = match form {
        Form::New => "copy_if",
        Form::Count => "count_if",
        Form::Indices => "indices_if",
        _ => "copy_if_into",
    };
    format!("{operation} {form:?} {dtype} by {by:?} {details}")
}

fn check(harness: &mut Harness, form: Form, by: By, dtype: DType, len: usize, percent: u8) {
    let name = name(form, by, dtype, &format!("len={len} keeping={percent}%"));
    harness.check(name, |rng| random_case(rng, form, by, dtype, len, percent));
}

/// Seven long, so that it meets each of the five forms in turn.
fn percentages() -> impl Iterator<Item = u8> {
    [50, 1, 99, 100, 10, 0, 50].into_iter().cycle()
}

fn by_value(harness: &mut Harness) {
    let (mut forms, mut percentages) = (FORMS.into_iter().filter(|&form| form != Form::Roomy).cycle(), percentages());
    for &dtype in DType::BUILT_IN {
        for len in sizes() {
            // A roomy output has a path of its own on every back end, so it meets every size.
            for form in [Form::Roomy, forms.next().unwrap()] {
                check(harness, form, By::Value, dtype, len, percentages.next().unwrap());
            }
        }
        forms.next();
    }
}

fn by_stencil(harness: &mut Harness) {
    let mut stencils = DType::BUILT_IN.iter().map(|&dtype| By::Stencil(dtype)).cycle();
    let (mut forms, mut percentages) = (FORMS.into_iter().cycle(), percentages());
    for dtype in all_types() {
        for len in sizes() {
            for by in [By::Mask, stencils.next().unwrap()] {
                check(harness, forms.next().unwrap(), by, dtype, len, percentages.next().unwrap());
            }
        }
        forms.next();
    }
}

/// Single tests and trees up to the limit, on all values of a byte or on samples, and on each side of each operand.
fn every_predicate(harness: &mut Harness) {
    for &dtype in DType::BUILT_IN {
        for round in 0..90 {
            let (form, leaves) = ([Form::Roomy, Form::Indices][round % 2], [1, 1, 1, 1, 2, 3, 16][round % 7]);
            harness.check(name(form, By::Value, dtype, &format!("tests={leaves} round={round}")), |rng| {
                let test = Test::random(rng, dtype, leaves);
                let mut pool = match dtype.size() {
                    1 => (0..=255).map(|byte| vec![byte]).collect(),
                    _ => samples(rng, dtype, 200),
                };
                for mut operand in test.operands() {
                    operand.resize(16, 0);
                    let bits = i128::from_le_bytes(operand.try_into().unwrap());
                    pool.extend([-1, 0, 1].map(|step| (bits + step).to_le_bytes()[..dtype.size()].to_vec()));
                }
                rng.shuffle(&mut pool);
                let answers = pool.iter().map(|element| test.accepts(dtype, element)).collect();
                case(rng, form, By::Value, dtype, Chosen { dtype, elements: pool.concat(), test, answers })
            });
        }
    }
}

fn large(harness: &mut Harness) {
    use DType::{Complex128, F64, I32, Struct, U8, U16};
    for (form, by, dtype, percent) in [
        (Form::Roomy, By::Value, I32, 50),
        (Form::Roomy, By::Value, F64, 99),
        (Form::Roomy, By::Value, U16, 1),
        (Form::New, By::Value, I32, 99),
        (Form::New, By::Mask, U8, 1),
        (Form::Exact, By::Stencil(I32), Complex128, 50),
        (Form::TooSmall, By::Value, F64, 50),
        (Form::New, By::Mask, Struct(12), 50),
        (Form::Count, By::Value, F64, 10),
        (Form::Indices, By::Value, F64, 50),
    ] {
        check(harness, form, by, dtype, LARGE_BYTES / dtype.size(), percent);
    }
}

fn refusals(harness: &mut Harness) {
    for dtype in all_types() {
        for (len, percent) in [(1, 100), (1000, 50), (8193, 100)] {
            let by = if DType::BUILT_IN.contains(&dtype) { By::Value } else { By::Mask };
            check(harness, Form::TooSmall, by, dtype, len, percent);
        }
        harness.check(name(Form::Roomy, By::Mask, dtype, "short mask"), |rng| {
            let mut case = random_case(rng, Form::Roomy, By::Mask, dtype, 100, 50);
            case.operation.chosen.elements.pop();
            Case { expected: Expected::Refused(ErrorKind::InvalidArgument, "length 99".into()), ..case }
        });
    }
    harness.check(name(Form::Roomy, By::Value, DType::U32, "33 tests"), |rng| {
        let mut case = random_case(rng, Form::Roomy, By::Value, DType::U32, 100, 50);
        case.operation.chosen.test = Test::random(rng, DType::U32, 33);
        Case { expected: Expected::Refused(ErrorKind::Limit, "33 tests; the limit is 32".into()), ..case }
    });
}
