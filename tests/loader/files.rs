//! Datasets of several files, and a file of more than 4 GiB.

use resview::dataset::IoMode;
use resview::loader::{Loader, LoaderOptions, Shuffle};
use resview::{Array, Batch, Bool, Column, Dataset, ErrorKind, Writer};

use crate::cases::{SHUFFLES, Stored, assert_each_once, epoch, row_numbers};
use crate::common;

fn append(path: &std::path::Path, x: Column) {
    let mut writer = Writer::append(path).unwrap();
    writer.write(&Batch::new([("x", x)]).unwrap()).unwrap();
    writer.finish().unwrap();
}

#[test]
fn files_make_no_difference_to_rows_or_token_windows() {
    let one = Stored::ragged((0..900).map(|row| row * 7919 % 50), 3000);
    let many = Stored::in_files(one.data.clone(), 700, &[0, 1, 1, 400, 403, 900]);
    for (shuffle, io) in SHUFFLES.into_iter().flat_map(|shuffle| common::MODES.map(|io| (shuffle, io))) {
        let rows = LoaderOptions::new(64).shuffle(shuffle).chunk_bytes(1000).lanes(8);
        for options in [rows.clone().token_windows("x", 200, 33), rows] {
            let load = |stored: &Stored| epoch(&mut Loader::new(&stored.open(io), &options).unwrap());
            assert!(load(&one) == load(&many), "{io:?} {options:?}");
        }
    }
}

#[test]
fn a_loader_keeps_its_snapshot_and_an_append_ends_its_states() {
    let stored = Stored::in_files(Stored::dense(300, 8).data, 500, &[100]);
    let options = LoaderOptions::new(10).row_numbers(true);
    let mut loader = Loader::new(&stored.open(IoMode::Auto), &options).unwrap();
    append(&stored.path, stored.data.column("x").unwrap().clone());
    assert_each_once(stored.check_epoch(&mut loader), 300);
    let error = Loader::new(&stored.open(IoMode::Auto), &options.resume(&loader.state())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Changed);
}

#[test]
fn a_column_may_have_missing_values_in_only_some_files() {
    let directory = common::scratch();
    let lists = || Column::ragged(vec![1u8, 2], vec![0, 2, 2]).unwrap();
    append(directory.path(), lists());
    append(directory.path(), lists().with_validity(vec![Bool::TRUE, Bool::FALSE]).unwrap());
    for io in common::MODES {
        let options = LoaderOptions::new(4).shuffle(Shuffle::None);
        let batch = epoch(&mut Loader::new(&common::open(directory.path(), io).unwrap(), &options).unwrap()).remove(0);
        let x = batch.column("x").unwrap();
        assert_eq!([0, 1, 2, 3].map(|row| x.is_valid(row)), [true, true, true, false]);
        assert_eq!(batch.values::<u8>("x").unwrap()[..], [1, 2, 1, 2]);
    }
}

#[test]
fn a_file_that_has_vanished_is_named() {
    let stored = Stored::in_files(Stored::dense(300, 8).data, 500, &[100, 200]);
    let dataset = stored.open(IoMode::Read);
    let mut loader = Loader::new(&dataset, &LoaderOptions::new(10).shuffle(Shuffle::None)).unwrap();
    std::fs::remove_dir_all(&stored.path).unwrap();
    let error = loader.batches().find_map(Result::err).unwrap();
    assert_eq!(error.kind(), ErrorKind::Changed, "{error}");
    assert!(error.path().unwrap().extension().is_some_and(|extension| extension == "resv"), "{error}");
}

/// Row `n` is 1 MiB of the byte `n % 251`. With a stride of one there are more than 2^32 token windows.
#[test]
fn offsets_and_row_numbers_pass_4_gib() {
    const ROW_BITS: u32 = 20;
    const ROWS: u64 = 4400;
    let directory = common::scratch();
    let path = directory.path().join("large.resv");
    let mut writer = Writer::create(&path).unwrap();
    for row in 0..ROWS {
        let x = Column::ragged(Array::from(vec![(row % 251) as u8; 1 << ROW_BITS]), vec![0, 1 << ROW_BITS]).unwrap();
        writer.write(&Batch::new([("x", x)]).unwrap()).unwrap();
    }
    writer.finish().unwrap();
    let dataset = Dataset::open(&path).unwrap();
    for shuffle in [Shuffle::Full, Shuffle::Window] {
        let options = LoaderOptions::new(500).shuffle(shuffle).memory_budget(32 << 20).row_numbers(true);
        let mut loader = Loader::new(&dataset, &options.clone().token_windows("x", 1, 1)).unwrap();
        assert_eq!(loader.rows(), ROWS << ROW_BITS);
        let batch = loader.next_batch().unwrap().unwrap();
        let expected: Vec<u8> = row_numbers(&batch).iter().map(|token| ((token >> ROW_BITS) % 251) as u8).collect();
        assert_eq!(batch.values::<u8>("x").unwrap()[..], expected);
        assert!(row_numbers(&batch).iter().any(|&token| token > 1 << 32));
    }
    let last = Loader::new(&dataset, &LoaderOptions::new(1)).unwrap().take(&[ROWS - 1]).unwrap();
    assert!(last.values::<u8>("x").unwrap()[..] == vec![((ROWS - 1) % 251) as u8; 1 << ROW_BITS]);
}
