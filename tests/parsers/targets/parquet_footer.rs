//! The footer of a Parquet file, whose fields are counted before a library decodes it.

use std::sync::LazyLock;

use resview::formats::{ExportOptions, ImportOptions, export};
use resview::{Batch, Column, Dataset, Writer};

use super::imported::{rows_of, write};

/// From 15 on, Thrift gives the length of a list bytes of its own.
const COLUMNS: usize = 16;

static FILE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    exported(Batch::new((0..COLUMNS).map(|column| (column.to_string(), Column::new(vec![7i32]).unwrap()))).unwrap())
});

/// A file whose one row has this in the column `n`.
pub fn parquet_of(number: i64) -> Vec<u8> {
    exported(Batch::new([("n", Column::new(vec![number]).unwrap())]).unwrap())
}

fn exported(batch: Batch) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let stored = directory.path().join("a.resv");
    let mut writer = Writer::create(&stored).unwrap();
    writer.write(&batch).unwrap();
    writer.finish().unwrap();
    let path = directory.path().join("a.parquet");
    export(&Dataset::open(stored).unwrap(), &path, &ExportOptions::new()).unwrap();
    std::fs::read(path).unwrap()
}

/// The pages of the file, and its footer without the length and signature that follow it.
fn parts() -> (&'static [u8], &'static [u8]) {
    let (body, tail) = FILE.split_last_chunk::<8>().unwrap();
    body.split_at(body.len() - u32::from_le_bytes(*tail.first_chunk().unwrap()) as usize)
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![parts().1.to_vec()]
}

pub fn check(footer: &[u8]) -> bool {
    let directory = tempfile::tempdir().unwrap();
    let bytes = [parts().0, footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    rows_of(&write(directory.path(), "a.parquet", 0, &bytes), &ImportOptions::new()).is_some()
}
