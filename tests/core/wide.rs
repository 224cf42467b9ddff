//! The pages and blocks that the writer chooses for tables of many columns.

use std::fs;
use std::path::Path;

use resview::dataset::{ScanOptions, WriteOptions};
use resview::{Array, Batch, Column, Dataset, ErrorKind, Writer};

use crate::common::{MODES, open, scratch};

/// Each row of a column is `width` values of `u32`, and no two values are equal.
fn table(columns: usize, rows: usize, width: usize) -> Batch {
    let column = |number: usize| {
        let values: Vec<u32> = (number * rows * width..(number + 1) * rows * width).map(|value| value as u32).collect();
        (format!("c{number}"), Column::new(Array::from(values).reshape(&[rows, width]).unwrap()).unwrap())
    };
    Batch::new((0..columns).map(column)).unwrap()
}

fn write_in_steps(path: &Path, rows: &Batch, step: usize, options: &WriteOptions) -> Vec<u8> {
    let mut writer = Writer::create_with(path, options).unwrap();
    for start in (0..rows.rows()).step_by(step) {
        writer.write(&rows.slice(start..rows.rows().min(start + step)).unwrap()).unwrap();
    }
    writer.finish().unwrap();
    fs::read(path).unwrap()
}

fn block_bytes(file: &[u8]) -> u32 {
    u32::from_le_bytes(file[24..28].try_into().unwrap())
}

fn page_rows(path: &Path) -> Vec<usize> {
    Dataset::open(path).unwrap().scan(&ScanOptions::new()).unwrap().map(|page| page.unwrap().rows()).collect()
}

#[test]
fn only_many_narrow_columns_get_small_blocks() {
    let directory = scratch();
    let path = directory.path().join("table.resv");
    for (columns, rows, width, expected) in
        [(8, 3000, 1, 4096), (8, 3000, 16, 4096), (8, 3000, 17, 16384), (7, 3000, 1, 16384), (8, 1000, 1, 16384)]
    {
        let rows = table(columns, rows, width);
        let file = write_in_steps(&path, &rows, usize::MAX / 2, &WriteOptions::new());
        assert_eq!(block_bytes(&file), expected, "{columns} columns of width {width}");
        assert!(file == write_in_steps(&path, &rows, 7, &WriteOptions::new()));
        for io in MODES {
            let dataset = open(&path, io).unwrap();
            dataset.verify().unwrap();
            assert!(dataset.read(100..900).unwrap() == rows.slice(100..900).unwrap());
        }
    }
}

#[test]
fn a_small_block_is_verified_by_itself() {
    let directory = scratch();
    let path = directory.path().join("table.resv");
    let mut file = write_in_steps(&path, &table(8, 3000, 1), 3000, &WriteOptions::new());
    // The first payload starts at byte 64, so this is row 1,500 of the first column.
    file[64 + 6000] ^= 1;
    fs::write(&path, file).unwrap();
    let dataset = Dataset::open(&path).unwrap();
    assert_eq!(dataset.read(1024..1025).unwrap_err().kind(), ErrorKind::Checksum);
    assert_eq!(dataset.read(..1024).unwrap().rows(), 1024);
}

#[test]
fn the_default_page_of_a_wide_table_is_a_chunk_however_rows_are_batched() {
    let directory = scratch();
    let path = directory.path().join("table.resv");
    let rows = table(200, 6000, 1);
    let whole = write_in_steps(&path, &rows, 9000, &WriteOptions::new());
    assert!(whole == write_in_steps(&path, &rows, 777, &WriteOptions::new()));
    assert_eq!(page_rows(&path), [1310, 1310, 1310, 1310, 760]);
    write_in_steps(&path, &rows, 9000, &WriteOptions::new().page_bytes(4 << 20));
    assert_eq!(page_rows(&path), [5242, 758]);
}

#[test]
fn a_very_wide_table_takes_little_more_than_its_values() {
    let directory = scratch();
    let path = directory.path().join("table.resv");
    let file = write_in_steps(&path, &table(20_000, 100, 2), 50, &WriteOptions::new());
    assert!(file.len() < 20_000 * 100 * 8 * 13 / 10, "{} bytes", file.len());
}
