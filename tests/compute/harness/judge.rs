//! Comparing what a back end did with what the reference says.

use resview::{DType, Element, ErrorKind, RefResourceViewMut, Result};

use super::guarded::{CANARY, POISON};
use super::numbers::{Number, real_part};
use super::{Backend, Case, Guarded, Operation, Room};

/// How many times its rounding bound one element may be off. The root mean square may be off by one.
const ELEMENT_MARGIN: f64 = 4.0;

pub enum Expected {
    Exact(Vec<u8>),
    /// For each real number of the output, its exact value and the most that rounding can move it.
    Close(DType, Vec<(f64, f64)>),
    /// An error with these words in it, and nothing written.
    Refused(ErrorKind, String),
    /// An error with these words in it, after which the output holds anything.
    Stopped(ErrorKind, String),
}

pub enum Written {
    InPlace,
    /// In place, and the operation says that it wrote this many elements.
    Counted(usize),
    New(Vec<u8>),
    /// The operation does not exist on this back end.
    #[cfg(feature = "cuda")]
    Skipped,
}

impl Written {
    pub fn view<B: Backend, T: Element>(backend: &B, view: RefResourceViewMut<T, B::Space>) -> Self {
        Self::New(backend.get(&view.freeze().cast().unwrap()))
    }
}

pub struct Outcome {
    result: Result<Written>,
    /// The whole guarded buffer afterwards.
    buffer: Vec<u8>,
}

macro_rules! require {
    ($condition:expr, $($objection:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($objection)+));
        }
    };
}

impl Outcome {
    pub fn of<O: Operation, B: Backend>(case: &Case<O>, backend: &B) -> Option<Self> {
        let mut out = Guarded::new(backend, case.room);
        match case.operation.run(backend, &mut out) {
            #[cfg(feature = "cuda")]
            Ok(Written::Skipped) => None,
            result => Some(Self { result, buffer: out.contents(backend) }),
        }
    }

    /// `approved` is another back end's outcome that passed, which this one must match to the bit and the letter.
    pub fn judge(&self, room: Room, expected: &Expected, approved: Option<&Self>) -> Result<(), String> {
        require!(is_all(&self.buffer[..room.bytes().start], CANARY), "a canary before the output changed");
        require!(is_all(&self.buffer[room.bytes().end..], CANARY), "a canary after the output changed");
        match expected {
            Expected::Exact(bytes) => compare_exactly(self.output(room, bytes.len())?, bytes),
            Expected::Close(dtype, reals) => {
                let len = reals.len() * real_part(*dtype).size();
                match approved {
                    Some(other) => compare_exactly(self.output(room, len)?, other.output(room, len)?),
                    None => compare_closely(self.output(room, len)?, real_part(*dtype), reals),
                }
            }
            Expected::Refused(kind, words) => {
                require!(is_all(&self.buffer[room.bytes()], POISON), "it wrote although it had to refuse");
                self.compare_error(*kind, words, approved)
            }
            Expected::Stopped(kind, words) => self.compare_error(*kind, words, approved),
        }
    }

    /// The result, which must have `len` bytes.
    fn output(&self, room: Room, len: usize) -> Result<&[u8], String> {
        let (given, rest) = self.buffer[room.bytes()].split_at(len.min(room.bytes().len()));
        require!(is_all(rest, POISON), "it wrote past the end of its result");
        let (output, claimed) = match self.result.as_ref().map_err(|error| format!("it failed: {error:?}"))? {
            Written::New(bytes) => (&bytes[..], bytes.len()),
            Written::Counted(count) => (given, count * room.dtype.size()),
            _ => (given, given.len()),
        };
        require!(claimed == len, "the result has {claimed} bytes, not {len}");
        Ok(output)
    }

    fn compare_error(&self, kind: ErrorKind, words: &str, approved: Option<&Self>) -> Result<(), String> {
        let Err(error) = &self.result else { return Err(format!("it succeeded in place of {words:?}")) };
        let text = error.to_string();
        require!(error.kind() == kind && text.contains(words), "wrong error: {error:?}, not {words:?} [{kind:?}]");
        if let Some(Self { result: Err(other), .. }) = approved {
            require!(text == other.to_string(), "it said {text:?} where another back end said {other:?}");
        }
        Ok(())
    }
}

fn is_all(bytes: &[u8], byte: u8) -> bool {
    bytes == vec![byte; bytes.len()]
}

fn compare_exactly(output: &[u8], expected: &[u8]) -> Result<(), String> {
    if output == expected {
        return Ok(());
    }
    let at = output.iter().zip(expected).position(|(found, wanted)| found != wanted).unwrap();
    Err(format!("byte {at} of {} is {:#04x}, not {:#04x}", output.len(), output[at], expected[at]))
}

fn compare_closely(output: &[u8], dtype: DType, reals: &[(f64, f64)]) -> Result<(), String> {
    let mut squares = 0.0;
    for (at, (bytes, &(exact, bound))) in output.chunks(dtype.size()).zip(reals).enumerate() {
        let found = Number::read(dtype, bytes).to_f64();
        let is_same = found == exact || (found.is_nan() && exact.is_nan());
        let error = if is_same { 0.0 } else { (found - exact).abs() / bound };
        require!(error <= ELEMENT_MARGIN, "real {at} is {found:e}, outside the margin of {exact:e} ± {bound:e}");
        squares += error * error;
    }
    let l2 = (squares / reals.len().max(1) as f64).sqrt();
    require!(l2 <= 1.0, "the L2 error is {l2:.2} times what rounding explains");
    Ok(())
}
