//! llm.c's shards, bare tokens and Megatron's pairs. The tokens that come out are all those of the file.
//!
//! For a pair, the input is the length of the `.bin` in one byte, and then the `.idx`.

use std::path::Path;

use resview::DType;
use resview::formats::{ArrayFile, Format, ImportOptions};

use super::imported::{GZIPPED, in_place, is_gzip, rows_of, write};
use super::{accepted, with_flags};

const IN_PLACE: u8 = 1;
const MEGATRON: u8 = 2;
const BARE: u8 = 4;
const WIDE: u8 = 8;

/// The input leaves out the unused words of llm.c's header.
const LLMC_WORDS: usize = 12;
const LLMC_HEADER_BYTES: usize = 1024;

pub fn seeds() -> Vec<Vec<u8>> {
    let llmc = |words: [u32; 3]| [bytemuck::bytes_of(&words), b"twelve bytes"].concat();
    let megatron = |lengths: &[u32], boundaries: &[u64], modes: &[u8]| {
        let pointers: Vec<u64> =
            (0..lengths.len()).map(|end| 2 * u64::from(lengths[..end].iter().sum::<u32>())).collect();
        let counts = [lengths.len() as u64, boundaries.len() as u64];
        let header = [&[2 * lengths.iter().sum::<u32>() as u8][..], b"MMIDIDX\0\0", &1u64.to_le_bytes(), &[8]].concat();
        let [counts, pointers, boundaries] = [&counts, &pointers[..], boundaries].map(bytemuck::cast_slice);
        [&header[..], counts, bytemuck::cast_slice(lengths), pointers, boundaries, modes].concat()
    };
    let pairs = [megatron(&[3, 0, 2], &[0, 1, 2, 3], &[]), megatron(&[1, 4, 2], &[0, 2, 2, 3], &[0, 1, 0])];
    [
        with_flags(&[0, IN_PLACE, GZIPPED], &[llmc([20_240_520, 1, 6]), llmc([20_240_801, 7, 3])]),
        with_flags(&[BARE, BARE | WIDE | IN_PLACE], &[b"8 tokens".to_vec()]),
        with_flags(&[MEGATRON, MEGATRON | IN_PLACE], &pairs),
    ]
    .concat()
}

pub fn check(input: &[u8]) -> bool {
    let Some((&flags, bytes)) = input.split_first() else { return false };
    let directory = tempfile::tempdir().unwrap();
    if flags & MEGATRON != 0 {
        return bytes.split_first().is_some_and(|(&len, index)| check_pair(directory.path(), flags, len, index));
    }
    let (mut bytes, dtype) = (bytes.to_vec(), if flags & WIDE == 0 { DType::U16 } else { DType::U32 });
    if flags & BARE == 0 && bytes.len() >= LLMC_WORDS {
        bytes.splice(LLMC_WORDS..LLMC_WORDS, [0; LLMC_HEADER_BYTES - LLMC_WORDS]);
    }
    let path = write(directory.path(), "tokens.bin", flags, &bytes);
    let import = |options| rows_of(&path, &options).map(|rows| rows.column("data").unwrap().values().clone());
    let found = match flags & (BARE | IN_PLACE) {
        0 => import(ImportOptions::new().format(Format::LlmC)),
        IN_PLACE => in_place(ArrayFile::open(&path)),
        BARE => import(ImportOptions::new().format(Format::Tokens).dtype(dtype)),
        _ => in_place(ArrayFile::open_tokens(&path, dtype)),
    };
    if let Some(found) = found.as_ref().filter(|_| !is_gzip(&bytes)) {
        let skipped = bytes.len() - found.bytes().len();
        assert!([0, LLMC_HEADER_BYTES].contains(&skipped) && found.bytes()[..] == bytes[skipped..]);
    }
    found.is_some()
}

fn check_pair(directory: &Path, flags: u8, len: u8, index: &[u8]) -> bool {
    let tokens = Vec::from_iter(0..len);
    write(directory, "text.bin", 0, &tokens);
    let path = write(directory, "text.idx", 0, index);
    let documents = match flags & IN_PLACE {
        0 => rows_of(&path, &ImportOptions::new().format(Format::Megatron))
            .map(|rows| rows.column("data").unwrap().clone()),
        _ => accepted(ArrayFile::open(&path).and_then(|file| file.documents())),
    };
    let check = |documents: &resview::Column| {
        assert_eq!(documents.values().bytes()[..], tokens);
        assert_eq!(documents.rows() + 1, usize::from_le_bytes(index[26..34].try_into().unwrap()));
    };
    documents.inspect(check).is_some()
}
