//! LIBSVM. What is imported is what a plain reading of the text gives.

use resview::formats::{Format, ImportOptions};
use resview::{Batch, Column, DType, LogicalType};

use super::imported::{GZIPPED, rows_of, write};

const FROM_ZERO: u8 = 1;
const FROM_ONE: u8 = 2;
const NARROW: u8 = 4;
const DETECTED: u8 = 8;

pub fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        "1 1:0.5 3:-2e3\n-1 2:7\n",
        "+1 qid:4 5:1 2:.25 # note\r\n0 qid:04\r\n",
        "1,2.5 1:inf 2:nan\n\n 07:1\t9:12345678",
    ];
    let wide = b"\xef\xbb\xbf3 0:1 4294967296:9007199254740992\n".to_vec();
    let seeds = super::with_flags(&[0, FROM_ZERO, FROM_ONE | NARROW, DETECTED, GZIPPED], &texts.map(Vec::from));
    [seeds, super::with_flags(&[0], &[wide])].concat()
}

pub fn check(input: &[u8]) -> bool {
    let Some((&flags, bytes)) = input.split_first() else { return false };
    let directory = tempfile::tempdir().unwrap();
    // Another format may be detected, which would refuse these options.
    let flags = if flags & DETECTED == 0 { flags } else { flags & (DETECTED | GZIPPED) };
    let stated_base = (flags & (FROM_ZERO | FROM_ONE) != 0).then_some(u8::from(flags & FROM_ONE != 0));
    let mut options = ImportOptions::new();
    options = if flags & DETECTED == 0 { options.format(Format::Libsvm) } else { options };
    options = if flags & NARROW == 0 { options } else { options.width(9) };
    options = if let Some(base) = stated_base { options.index_base(base) } else { options };
    let rows = rows_of(&write(directory.path(), "train.txt", flags, bytes), &options);
    // With other features on, detection may find another format.
    let Some(rows) = rows.filter(|rows| rows.column("indices").is_ok_and(|column| column.depth() == 1)) else {
        return false;
    };
    if let Some(text) = str::from_utf8(bytes).ok().filter(|text| text.is_ascii()) {
        compare(&rows, text, stated_base);
    }
    true
}

fn compare(rows: &Batch, text: &str, stated_base: Option<u8>) {
    let lines = text.split(['\r', '\n']).map(|line| line.split('#').next().unwrap().trim_ascii());
    let pairs_of = |line| {
        let pairs = str::split_ascii_whitespace(line).filter_map(|word| word.split_once(':'));
        Vec::from_iter(
            pairs.filter(|(index, _)| *index != "qid").map(|(index, value)| (index.parse::<u64>().unwrap(), value)),
        )
    };
    let expected: Vec<_> = lines.filter(|line| !line.is_empty()).map(pairs_of).collect();
    let base = stated_base.unwrap_or(0);

    let [indices, values] = ["indices", "values"].map(|name| rows.column(name).unwrap());
    assert!(indices.offsets()[0].windows(2).map(|ends| (ends[1] - ends[0]) as usize).eq(expected.iter().map(Vec::len)));
    let LogicalType::SparseIndices(width) = *indices.logical_type() else { panic!("the indices have no width") };
    let found = widened(indices).into_iter().zip(values.values().view::<f64>().unwrap().to_vec());
    for ((index, value), &(written_index, written_value)) in found.zip(expected.iter().flatten()) {
        assert!(index < width && index + u64::from(base) == written_index);
        let written: f64 = written_value.parse().unwrap_or(f64::NAN);
        assert!(value == written || (value.is_nan() && written.is_nan()), "{written_value:?} became {value}");
    }
}

fn widened(indices: &Column) -> Vec<u64> {
    match indices.values().dtype() {
        DType::U32 => indices.values().view::<u32>().unwrap().iter().map(|&index| index.into()).collect(),
        _ => indices.values().view::<u64>().unwrap().to_vec(),
    }
}
