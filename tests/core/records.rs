use std::io::{self, Write};

use resview::half::{bf16, f16};
use resview::num_complex::Complex;
use resview::{AlignedReader, AlignedWriter, Bool, DType, Element, ErrorKind, F8E4M3, F8E5M2, RefResourceView};

use crate::common::scratch;

fn reader(bytes: &[u8]) -> AlignedReader {
    RefResourceView::copy_of(bytes).unwrap().into()
}

#[test]
fn sizes_match_xgboosts() {
    let mut out = AlignedWriter::new(Vec::new());
    assert_eq!(out.write_bytes(bytemuck::cast_slice(&[1u64; 123])).unwrap(), 984);
    assert_eq!(out.write_vec(&[1u64; 123]).unwrap(), 992);
    let elements = vec![1.0f32; 123];
    assert_eq!(out.write_vec(&elements).unwrap(), 504);
    assert_eq!(out.write_vec(&RefResourceView::from(elements)).unwrap(), 504);
    assert_eq!(out.write_vec::<u8>(&[]).unwrap(), 8);
    assert_eq!(out.position(), 2992);
    assert_eq!(out.finish().unwrap().len(), 2992);
}

#[test]
fn a_record_reads_from_a_mapping_without_its_padding_or_a_copy() {
    let directory = scratch();
    let path = directory.path().join("records");
    let elements: Vec<f32> = (0..123u8).map(f32::from).collect();
    let mut out = AlignedWriter::create(&path).unwrap();
    out.write_vec(&elements).unwrap();
    assert!(!path.exists());
    out.finish().unwrap();

    // SAFETY: nothing changes the file.
    let mut input = unsafe { AlignedReader::mmap(&path, 0, 500) }.unwrap();
    let view: RefResourceView<f32> = input.read_vec().unwrap();
    assert_eq!(input.remaining(), 0);
    drop(input);
    assert_eq!(view[..], elements);
    assert_eq!(view.resource().byte_len(), 500);
    assert_eq!(view.as_ptr().addr(), view.resource().as_ptr().addr().get() + 8);

    let mut input = AlignedReader::open(&path).unwrap();
    assert_eq!(
        input.read_vec::<f64>().unwrap_err().to_string(),
        format!("{}: byte 0: the record holds f32, not f64", path.display())
    );
    assert_eq!(input.read_vec::<f32>().unwrap()[..], elements);
}

#[test]
fn every_other_tag_is_refused_however_many_bytes_follow() {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    struct Four([u8; 4]);
    impl Element for Four {
        const NAME: &'static str = "Four";
    }
    fn write<T: Element>() -> Vec<u8> {
        let mut out = AlignedWriter::new(Vec::new());
        out.write_vec(&[T::zeroed(); 123]).unwrap();
        out.finish().unwrap()
    }
    fn read<T: Element>(input: &mut AlignedReader) -> resview::Result<usize> {
        input.read_vec::<T>().map(|view| view.len())
    }
    macro_rules! table {
        ($($type:ty),+) => { [$((<$type>::DTYPE, write::<$type>(), read::<$type> as fn(&mut AlignedReader) -> resview::Result<usize>)),+] };
    }
    let types = table!(
        u8,
        u16,
        u32,
        u64,
        i8,
        i16,
        i32,
        i64,
        f16,
        bf16,
        f32,
        f64,
        F8E4M3,
        F8E5M2,
        Complex<f32>,
        Complex<f64>,
        Bool,
        Four
    );
    assert_eq!(types.len(), DType::BUILT_IN.len() + 1);
    for (written, record, _) in &types {
        for ((wanted, _, read), following) in types.iter().flat_map(|entry| [(entry, 0), (entry, 4000)]) {
            let mut input = reader(&[record.clone(), vec![0; following]].concat());
            match read(&mut input) {
                Ok(len) => assert_eq!((written, len), (wanted, 123)),
                Err(error) => {
                    assert_eq!(error.to_string(), format!("byte 0: the record holds {written}, not {wanted}"));
                    assert_eq!(
                        (error.kind(), input.position(), written == wanted),
                        (ErrorKind::TypeMismatch, 0, false)
                    );
                }
            }
        }
    }
}

#[test]
fn untyped_records_are_xgboosts_bytes_and_need_their_own_calls() {
    let xgboost = [3, 0, 0, 0, 0, 0, 0, 0, 1, 0, 2, 0, 3, 0, 0, 0];
    let mut out = AlignedWriter::new(Vec::new());
    out.write_untyped_vec(&[1u16, 2, 3]).unwrap();
    out.write_vec(&[4u16]).unwrap();
    let bytes = out.finish().unwrap();
    assert_eq!(bytes[..16], xgboost);
    let mut input = reader(&bytes);
    assert!(input.read_vec::<u16>().is_err());
    assert_eq!(input.read_untyped_vec::<u16>().unwrap()[..], [1, 2, 3]);
    assert!(input.read_untyped_vec::<u16>().is_err());
}

#[test]
fn raw_values_and_bytes_are_padded() {
    let mut out = AlignedWriter::new(Vec::new());
    assert_eq!([out.write_value(-2i16).unwrap(), out.write_bytes(b"123456789").unwrap()], [8, 16]);
    out.write_value(0.5f64).unwrap();
    let mut input = reader(&out.finish().unwrap());
    assert_eq!(input.read_value::<i16>().unwrap(), -2);
    assert_eq!(input.read_bytes(usize::MAX).unwrap_err().kind(), ErrorKind::Truncated);
    assert_eq!(&input.read_bytes(9).unwrap()[..], b"123456789");
    assert_eq!((input.read_value::<f64>().unwrap(), input.remaining()), (0.5, 0));
}

#[test]
fn a_misaligned_start_is_copied() {
    let mut out = AlignedWriter::new(vec![0]);
    out.write_vec(&[1u64, 2]).unwrap();
    let mut input = AlignedReader::from(RefResourceView::copy_of(&out.finish().unwrap()).unwrap().slice(1..));
    assert_eq!(input.read_vec::<u64>().unwrap()[..], [1, 2]);
}

#[test]
fn a_count_beyond_the_bytes_present_allocates_nothing() {
    let directory = scratch();
    let path = directory.path().join("records");
    let huge = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 4, 0, 1, 2, 3];
    for len in 0..=huge.len() {
        std::fs::write(&path, &huge[..len]).unwrap();
        for mut input in [reader(&huge[..len]), AlignedReader::open(&path).unwrap()] {
            assert_eq!((input.read_vec::<u64>().unwrap_err().kind(), input.position()), (ErrorKind::Truncated, 0));
        }
    }
}

#[test]
fn a_failed_write_fails_everything_after_it() {
    struct FailsOnce(bool);
    impl Write for FailsOnce {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            if std::mem::take(&mut self.0) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(bytes.len()) }
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut out = AlignedWriter::new(FailsOnce(true));
    assert_eq!(out.write_vec(&[1u8]).unwrap_err().io_error().unwrap().kind(), io::ErrorKind::StorageFull);
    assert!(out.write_vec(&[1u8]).is_err() && out.finish().is_err());
}
