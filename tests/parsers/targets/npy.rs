//! `.npy`. An import and a read in place agree, and plain elements are the bytes after the header.

use resview::formats::{ArrayFile, Format, ImportOptions};

use super::imported::{GZIPPED, in_place, is_gzip, rows_of, write};

/// The flag that leaves the header's length as it is. Without it the header ends at its first line end.
const OWN_LENGTH: u8 = 1;

const MAGIC: &[u8] = b"\x93NUMPY";

pub fn seeds() -> Vec<Vec<u8>> {
    let file = |(version, descr, order, shape, len): (u8, &str, &str, &str, u8)| {
        let header = format!("{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }} \n");
        let length = &(header.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
        let elements: Vec<u8> = (0..len).map(|byte| if byte % 4 == 0 { byte + 64 } else { 0 }).collect();
        [MAGIC, &[version, 0], length, header.as_bytes(), &elements].concat()
    };
    let kinds = [
        (1, "'<u2'", "False", "(2, 3)", 12),
        (1, "'>f4'", "True", "(2L, 3L)", 24),
        (2, "'<M8[ms]'", "False", "(2,)", 16),
        (1, "'<U2'", "False", "(3,)", 24),
        (1, "'|u1'", "False", "(0, 3)", 0),
        (3, r#"[('é\x41', '<i4', (2,)), ('', '|V2'), (('title', u"b"), [('c', '|S2')])]"#, "False", "(2,)", 24),
    ];
    super::with_flags(&[0, OWN_LENGTH, GZIPPED], &kinds.map(file))
}

pub fn check(input: &[u8]) -> bool {
    let Some((&flags, bytes)) = input.split_first() else { return false };
    let mut bytes = bytes.to_vec();
    let start = if bytes.get(MAGIC.len()) == Some(&1) { 10 } else { 12 };
    let line_len = bytes.get(start..).and_then(|rest| rest.iter().position(|&byte| byte == b'\n'));
    if let Some(len) = line_len.filter(|_| flags & OWN_LENGTH == 0) {
        bytes[8..start].copy_from_slice(&(len as u32 + 1).to_le_bytes()[..start - 8]);
    }
    let directory = tempfile::tempdir().unwrap();
    let path = write(directory.path(), "a.npy", flags, &bytes);
    let rows = rows_of(&path, &ImportOptions::new().format(Format::Npy));
    let array = in_place(ArrayFile::open(&path)).filter(|_| bytes.starts_with(MAGIC) && !is_gzip(&bytes));
    let column = rows.as_ref().and_then(|rows| rows.column("data").ok());
    if let (Some(column), Some(array)) = (column, array)
        && column.depth() == 0
        && column.validity(0).is_none()
    {
        assert_eq!((column.values().dtype(), column.values().bytes()), (array.dtype(), array.bytes()));
        let header = String::from_utf8_lossy(&bytes[..bytes.len() - array.bytes().len()]);
        let is_as_stored = !header.contains(['>', '[', '\\']) && !header.contains("True") && !header.contains("b1");
        assert!(!is_as_stored || bytes.ends_with(array.bytes()));
    }
    rows.is_some()
}
