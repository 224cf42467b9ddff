//! Operations that are wrong on purpose, each of which the harness must catch.

use fastrand::Rng;
use resview::{DType, Error, ErrorKind, Result};

use crate::harness::{Backend, Case, Expected, Guarded, Harness, Operation, Written};
use crate::select::{By, Form};

suites!(caught);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Overrun,
    Underrun,
    /// Writes the last byte of the output, which may be past the result.
    Scribble,
    WrongCount,
    NothingWritten,
    WrongKindOfError,
    WrongWords,
    SwallowedError,
}

struct Faulty<O>(O, Fault);

impl<O: Operation> Operation for Faulty<O> {
    fn run<B: Backend>(&self, backend: &B, out: &mut Guarded<B::Space>) -> Result<Written> {
        if let Fault::NothingWritten = self.1 {
            return Ok(Written::InPlace);
        }
        let (result, bytes) = (self.0.run(backend, out), out.room.bytes());
        let at = match (self.1, &result) {
            (Fault::Overrun, _) => bytes.end,
            (Fault::Underrun, _) => bytes.start - 1,
            (Fault::Scribble, _) => bytes.end - 1,
            (Fault::WrongCount, Ok(Written::Counted(count))) => return Ok(Written::Counted(count - 1)),
            (Fault::WrongKindOfError, Err(error)) => return Err(Error::new(ErrorKind::Limit, error.to_string())),
            (Fault::WrongWords, Err(error)) => return Err(Error::new(error.kind(), "something is too small")),
            _ => return Ok(Written::InPlace),
        };
        let other_byte = out.contents(backend)[at] ^ 1;
        out.with_bytes_at(at..at + 1, |byte| backend.fill(byte, other_byte))?;
        result
    }
}

fn caught(harness: &mut Harness) {
    for (fault, form, objection) in [
        (Fault::Overrun, Form::Exact, "a canary after"),
        (Fault::Overrun, Form::TooSmall, "a canary after"),
        (Fault::Underrun, Form::Exact, "a canary before"),
        (Fault::Scribble, Form::Exact, "byte "),
        (Fault::Scribble, Form::Roomy, "past the end of its result"),
        (Fault::Scribble, Form::TooSmall, "wrote although"),
        (Fault::WrongCount, Form::Roomy, "the result has"),
        (Fault::NothingWritten, Form::Exact, "is 0xa5"),
        (Fault::WrongKindOfError, Form::TooSmall, "wrong error"),
        (Fault::WrongWords, Form::TooSmall, "wrong error"),
        (Fault::SwallowedError, Form::TooSmall, "it succeeded"),
    ] {
        harness.must_catch(&format!("{fault:?} {form:?}"), objection, |rng| {
            let Case { operation, room, expected } =
                crate::select::random_case(rng, form, By::Mask, DType::F32, 1000, 50);
            Case { operation: Faulty(operation, fault), room, expected }
        });
    }

    // Rounding moves an `f16` by up to 2^-11 of its value. Twice that much passes the margin of each element.
    let scaled_wrongly = |rng: &mut Rng, excess: f64| {
        let mut case = crate::convert::random_case(rng, DType::U8, DType::F16, Some((1.0 / 255.0, 0.0)), 1000);
        assert!(matches!(case.expected, Expected::Close(..)));
        case.operation.arithmetic = Some(((1.0 + excess) / 255.0, 0.0));
        case
    };
    harness.must_catch("WrongScale", "outside the margin", |rng| scaled_wrongly(rng, 0.01));
    harness.must_catch("SlightlyWrongScale", "the L2 error", |rng| scaled_wrongly(rng, 1.0 / 1024.0));
}
