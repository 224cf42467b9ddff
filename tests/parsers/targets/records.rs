//! Records. The flags count the bytes that follow them, each of which chooses a read; the rest is the stream.

use resview::num_complex::Complex;
use resview::{AlignedReader, AlignedWriter, Bool, Element, RefResourceView, Result};

const FROM_FILE: u8 = 0x40;
const READS: u8 = 0x0f;

pub fn seeds() -> Vec<Vec<u8>> {
    let mut out = AlignedWriter::new(Vec::new());
    out.write_vec(b"bytes").unwrap();
    out.write_vec(&[1u16, 2, 3]).unwrap();
    out.write_vec::<f32>(&[]).unwrap();
    out.write_vec(&[u64::MAX]).unwrap();
    out.write_vec(&[Complex::new(1f64, 2.0)]).unwrap();
    out.write_vec(&[Bool::FALSE]).unwrap();
    out.write_untyped_vec(&[7u32; 3]).unwrap();
    out.write_value(9u32).unwrap();
    out.write_bytes(b"0123456789").unwrap();
    super::with_flags(&[9, 9 | FROM_FILE], &[[vec![0, 1, 2, 3, 4, 5, 6, 7, 18], out.finish().unwrap()].concat()])
}

pub fn check(input: &[u8]) -> bool {
    let Some((&flags, rest)) = input.split_first() else { return false };
    let (reads, stream) = rest.split_at(rest.len().min((flags & READS).into()));
    if flags & FROM_FILE != 0 {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, stream).unwrap();
        return replay(AlignedReader::open(&file).unwrap(), reads, stream);
    }
    let aligned = RefResourceView::copy_of(stream).unwrap();
    let misaligned = RefResourceView::copy_of(input).unwrap().slice(input.len() - stream.len()..);
    replay(aligned.into(), reads, stream) & replay(misaligned.into(), reads, stream)
}

/// What a read gave, and where in the rest of the stream its payload should lie.
type Outcome = (Result<Vec<u8>>, Option<std::ops::Range<usize>>);

/// Compares each read with a plain reading of the format.
fn replay(mut reader: AlignedReader, reads: &[u8], stream: &[u8]) -> bool {
    let mut all_succeeded = true;
    for &read in reads {
        let start = reader.position() as usize;
        let rest = &stream[start..];
        let (found, payload): Outcome = match read {
            0 => record(reader.read_vec::<u8>(), true, rest),
            1 => record(reader.read_vec::<u16>(), true, rest),
            2 => record(reader.read_vec::<f32>(), true, rest),
            3 => record(reader.read_vec::<u64>(), true, rest),
            4 => record(reader.read_vec::<Complex<f64>>(), true, rest),
            5 => record(reader.read_vec::<Bool>(), true, rest),
            6 => record(reader.read_untyped_vec::<u32>(), false, rest),
            7 => (reader.read_value::<u32>().map(|value| value.to_le_bytes().to_vec()), Some(0..4)),
            _ => {
                let len = if read == u8::MAX { usize::MAX } else { usize::from(read - 8) };
                (reader.read_bytes(len).map(|bytes| bytes.to_vec()), Some(0..len))
            }
        };
        let payload = payload.filter(|payload| payload.end <= rest.len());
        let consumed = payload.as_ref().map_or(0, |payload| payload.end.next_multiple_of(8).min(rest.len()));
        assert_eq!(found.as_deref().ok(), payload.map(|payload| &rest[payload]));
        assert_eq!(
            (reader.position(), reader.remaining()),
            ((start + consumed) as u64, (rest.len() - consumed) as u64)
        );
        if let Err(error) = found {
            assert_eq!(error.offset(), Some(start as u64));
            all_succeeded = false;
        }
    }
    all_succeeded
}

fn record<T: Element>(found: Result<RefResourceView<T>>, is_typed: bool, rest: &[u8]) -> Outcome {
    let tag = if is_typed { T::DTYPE.tag() } else { 0 };
    let word = rest.first_chunk().map(|word| usize::from_le_bytes(*word)).filter(|word| word >> 48 == usize::from(tag));
    let found = found.inspect(|view| assert!(view.as_ptr().is_aligned()));
    let payload = word.map(|word| 8..8 + (word << 16 >> 16) * size_of::<T>());
    (found.map(|view| bytemuck::cast_slice(&view).to_vec()), payload)
}
