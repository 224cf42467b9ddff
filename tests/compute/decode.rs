//! The decoders of `ans`: the reference, the vectorised one and the kernel.

use fastrand::Rng;
use resview::compute::{BareStripe, Cpu, InstructionSet};
use resview::dataset::Compression;
use resview::{DType, Error, ErrorKind, Result};

use crate::common::patterns::Pattern;
use crate::harness::{Backend, Case, Expected, Guarded, Harness, Operation, Room, Written};

suites!(whole, parts, damaged);

const DTYPES: [DType; 4] = [DType::U8, DType::U16, DType::U32, DType::U64];

struct Decode {
    stripe: BareStripe,
    start: usize,
}

impl Operation for Decode {
    fn run<B: Backend>(&self, backend: &B, out: &mut Guarded<B::Space>) -> Result<Written> {
        // The kernel says only that something is wrong, and leaves the words to the host.
        let outcome = out.with(|out| backend.decode(&self.stripe, self.start, out));
        outcome.map(|()| Written::InPlace).map_err(|error| Error::new(error.kind(), "refused"))
    }
}

fn case(rng: &mut Rng, pattern: Pattern, dtype: DType, len: usize, wanted: std::ops::Range<usize>) -> Case<Decode> {
    let bytes = pattern.bytes(rng, dtype.size(), len);
    let stripe = BareStripe::encode(Compression::Ans, dtype, &bytes).unwrap();
    Case {
        operation: Decode { stripe, start: wanted.start * dtype.size() },
        room: Room { dtype, len: wanted.len(), offset: rng.usize(..5) },
        expected: Expected::Exact(bytes[wanted.start * dtype.size()..wanted.end * dtype.size()].to_vec()),
    }
}

fn each(mut visit: impl FnMut(Pattern, DType)) {
    Pattern::ALL.into_iter().for_each(|pattern| DTYPES.into_iter().for_each(|dtype| visit(pattern, dtype)));
}

fn whole(harness: &mut Harness) {
    each(|pattern, dtype| {
        // Each side of a round, of a frame, and of the frames that one block of the kernel takes.
        let frame = if dtype.size() <= 2 { 16 << 10 } else { 8 << 10 };
        for len in [1, 2, 31, 33, 1023, 1024, 1025, frame - 1, frame, frame + 1, 8 * frame + 45] {
            harness
                .check(format!("decode {pattern:?} {dtype} len={len}"), |rng| case(rng, pattern, dtype, len, 0..len));
        }
    });
}

fn parts(harness: &mut Harness) {
    each(|pattern, dtype| {
        let len = 40_001;
        for wanted in [0..1, 31..33, 5000..5784, 8191..16_385, 16_384..32_768, 1100..len - 1, len - 1..len] {
            let name = format!("decode_part {pattern:?} {dtype} wanted={wanted:?}");
            harness.check(name, |rng| case(rng, pattern, dtype, len, wanted));
        }
    });
}

/// Every back end refuses what the reference refuses, and else gives its bytes.
fn damaged(harness: &mut Harness) {
    let reference = Cpu::new().instruction_set(InstructionSet::Portable).unwrap();
    each(|pattern, dtype| {
        for round in 0..12 {
            harness.check(format!("decode_damaged {pattern:?} {dtype} round={round}"), |rng| {
                let len = rng.usize(2000..3000);
                let end = if round % 2 == 0 { len } else { rng.usize(1..len) };
                let mut case = case(rng, pattern, dtype, len, end / 3..end);
                let Decode { stripe, start } = &mut case.operation;
                let position = rng.usize(..stripe.stored.len());
                stripe.stored[position] ^= 1 << rng.u8(..8);
                // The kernel takes no other elements than those of the output.
                stripe.stored[5] = dtype.size() as u8;
                let mut out = vec![0; case.room.bytes().len()];
                case.expected = match stripe.decode_on_host(&reference, *start, &mut out) {
                    Ok(()) => Expected::Exact(out),
                    Err(error) => Expected::Stopped(error.kind(), "refused".into()),
                };
                case
            });
        }
    });
}

#[test]
fn the_patterns_reach_every_transform() {
    const TRANSFORM: usize = 6;
    let rng = &mut Rng::with_seed(0);
    for dtype in DTYPES {
        let transform_of = |pattern| case(rng, pattern, dtype, 40_001, 0..1).operation.stripe.stored[TRANSFORM];
        let found = std::collections::BTreeSet::from(Pattern::ALL.map(transform_of));
        assert_eq!(Vec::from_iter(found), if dtype == DType::U8 { vec![1, 3] } else { vec![1, 2, 3, 4] }, "{dtype}");
    }
}

#[test]
fn a_changed_word_of_a_coded_plane_is_refused() {
    let Case { operation: Decode { mut stripe, .. }, .. } =
        case(&mut Rng::with_seed(0), Pattern::AllSymbols, DType::U8, 4000, 0..1);
    let middle = stripe.stored.len() / 2;
    stripe.stored[middle] ^= 0x10;
    let error = stripe.decode_on_host(&Cpu::new(), 0, &mut [0; 4000]).unwrap_err();
    assert!(error.kind() == ErrorKind::Malformed && error.to_string().contains("does not decode"), "{error}");
}
