//! Names of files and folders, a path on each line. An import gives each file's row at most once, and a partition of
//! floats has the values that its folders spell. Two flags choose the other things that say what a folder holds.

use std::collections::HashSet;
use std::path::{Component, Path};

use resview::formats::ImportOptions;

use super::imported::rows_of;
use super::{delta, parquet_footer, with_flags};

const TRAIN: u8 = 1;
const ALL: u8 = 2;
const DELTA_LOG: u8 = 4;
const PARQUET_FOOTER: u8 = 8;

pub fn seeds() -> Vec<Vec<u8>> {
    let train = [
        "train/a\ntest/a",
        "train-00000-of-00002\ntrain-00001-of-00002\nval-00000-of-00001-0123456789abcdef",
        "split=train/k=1/a\nsplit=test/k=2/a",
    ];
    let whole = [
        "k=1.5/t=2020-01-02 03%3A04%3A05.5Z/a\nk=-2e-3/t=__HIVE_DEFAULT_PARTITION__/a",
        "k=true/d=2020-01-02/a\nk=false/d=NULL/b",
    ];
    let bytes = |listing: &str| listing.as_bytes().to_vec();
    [
        with_flags(&[TRAIN, ALL], &train.map(bytes)),
        with_flags(&[0], &whole.map(bytes)),
        with_flags(&[DELTA_LOG], &delta::seeds()),
        with_flags(&[PARQUET_FOOTER], &parquet_footer::seeds()),
    ]
    .concat()
}

pub fn check(input: &[u8]) -> bool {
    match input.split_first() {
        Some((flags, log)) if flags & DELTA_LOG != 0 => delta::check(log),
        Some((flags, footer)) if flags & PARQUET_FOOTER != 0 => parquet_footer::check(footer),
        Some((&flags, listing)) => str::from_utf8(listing).is_ok_and(|listing| check_names(flags, listing)),
        None => false,
    }
}

fn check_names(flags: u8, listing: &str) -> bool {
    let directory = tempfile::tempdir().unwrap();
    let names: Vec<&str> = listing.lines().take(8).collect();
    for (number, name) in names.iter().enumerate() {
        let relative = format!("{name}.svm");
        let path = directory.path().join(&relative);
        let is_inside = Path::new(&relative).components().all(|part| matches!(part, Component::Normal(_)));
        let write = || std::fs::write(&path, format!("{number} 1:1\n"));
        if !is_inside || std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| write()).is_err() {
            return false;
        }
    }
    let options = match flags & (TRAIN | ALL) {
        0 => ImportOptions::new(),
        TRAIN => ImportOptions::new().split("train"),
        _ => ImportOptions::new().split("all"),
    };
    let Some(rows) = rows_of(directory.path(), &options) else { return false };
    let files = rows.values::<f64>("label").unwrap();
    assert_eq!(files.iter().map(|&number| number as usize).collect::<HashSet<_>>().len(), files.len());
    if let Some(keys) = rows.column("k").ok().filter(|keys| *keys.logical_type() == resview::LogicalType::Plain) {
        for (row, &key) in keys.values().view::<f64>().iter().flat_map(|keys| keys.iter()).enumerate() {
            let mut folders = names[files[row] as usize].rsplit('/').skip(1);
            let spelled = folders.find_map(|folder| folder.strip_prefix("k="));
            let plain = spelled.and_then(|spelled| spelled.parse::<f64>().ok());
            assert!(plain.is_none_or(|plain| plain.to_bits() == key.to_bits()));
        }
    }
    true
}
