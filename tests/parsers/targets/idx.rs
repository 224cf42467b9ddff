//! IDX. What is imported or read in place is what a plain reading of the bytes gives.

use resview::formats::{ArrayFile, Format, ImportOptions};

use super::imported::{GZIPPED, in_place, is_gzip, rows_of, write};

const IN_PLACE: u8 = 1;

pub fn seeds() -> Vec<Vec<u8>> {
    let file = |(code, size, shape): (u8, u32, &[u32])| {
        let dimensions = shape.iter().flat_map(|dimension| dimension.to_be_bytes());
        let elements = (0..size * shape.iter().product::<u32>()).map(|byte| byte as u8);
        [0, 0, code, shape.len() as u8].into_iter().chain(dimensions).chain(elements).collect()
    };
    let kinds: [(u8, u32, &[u32]); 5] =
        [(0x08, 1, &[2, 2, 3]), (0x09, 1, &[5]), (0x0b, 2, &[0, 3]), (0x0d, 4, &[3, 0]), (0x0e, 8, &[1, 2])];
    super::with_flags(&[0, IN_PLACE, GZIPPED, GZIPPED | IN_PLACE], &kinds.map(file))
}

pub fn check(input: &[u8]) -> bool {
    let Some((&flags, bytes)) = input.split_first() else { return false };
    let directory = tempfile::tempdir().unwrap();
    let path = write(directory.path(), "images-idx3-ubyte", flags, bytes);
    let found = match flags & IN_PLACE {
        0 => rows_of(&path, &ImportOptions::new().format(Format::Idx))
            .map(|rows| rows.column("data").unwrap().values().clone()),
        _ => in_place(ArrayFile::open(&path)).filter(|_| bytes.starts_with(&[0, 0])),
    };
    if let Some(found) = found.as_ref().filter(|_| !is_gzip(bytes)) {
        let (header, elements) = bytes.split_at(4 + 4 * usize::from(bytes[3]));
        let shape: Vec<usize> =
            header.as_chunks().0[1..].iter().map(|word| u32::from_be_bytes(*word) as usize).collect();
        assert!(shape.len() < 2 || found.shape()[1..] == shape[1..]);
        let swapped = elements.chunks(found.dtype().size()).flat_map(|element| element.iter().rev());
        assert!(found.bytes().iter().eq(swapped));
    }
    found.is_some()
}
