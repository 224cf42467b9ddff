//! Damaged manifests.

use std::fs;
use std::path::{Path, PathBuf};

use resview::dataset::{CommitOptions, VacuumOptions, commit, vacuum};
use resview::{Dataset, ErrorKind};

use crate::common::scratch;
use crate::rows::{append, assert_holds, files_in, part, replace, scanned};

/// Makes a dataset of the numbers below 36 whose current manifest has a base, and returns the two.
fn base_and_current(directory: &Path) -> [PathBuf; 2] {
    let parts: Vec<_> = (0..34).map(|row| part(directory, row..row + 1)).collect();
    commit(directory, &parts, &CommitOptions::new()).unwrap();
    append(directory, 34..36).unwrap();
    files_in(&directory.join("manifests")).try_into().unwrap()
}

fn write_with_checksum(path: &Path, mut bytes: Vec<u8>) {
    let end = bytes.len() - 4;
    let checksum = crc32fast::hash(&bytes[..end]);
    bytes[end..].copy_from_slice(&checksum.to_le_bytes());
    fs::write(path, bytes).unwrap();
}

#[test]
fn every_cut_and_every_changed_byte_is_found() {
    let root = scratch();
    for path in base_and_current(root.path()) {
        let whole = fs::read(&path).unwrap();
        for position in 0..whole.len() {
            let mut changed = whole.clone();
            changed[position] ^= 0x10;
            for damaged in [&whole[..position], &changed] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(Dataset::open(root.path()).unwrap_err().path(), Some(&*path), "byte {position}");
            }
        }
        fs::write(&path, whole).unwrap();
    }
}

#[test]
fn a_false_manifest_with_a_true_checksum_gives_no_wrong_rows() {
    let root = scratch();
    let [_, path] = base_and_current(root.path());
    let whole = fs::read(&path).unwrap();
    let mut refused = 0;
    for (position, flip) in (0..whole.len() - 4).flat_map(|position| [(position, 1), (position, 0xff)]) {
        let mut changed = whole.clone();
        changed[position] ^= flip;
        write_with_checksum(&path, changed);
        match Dataset::open(root.path()).and_then(|dataset| dataset.read(33..)) {
            Ok(rows) => assert_eq!(rows.values::<u64>("n").unwrap()[..], [33, 34, 35], "byte {position}"),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > whole.len() * 3 / 2);
}

#[test]
fn newer_versions_and_features_are_refused_by_name() {
    let root = scratch();
    let [_, path] = base_and_current(root.path());
    let whole = fs::read(&path).unwrap();
    for (position, named) in [(8, "version 2"), (16, "feature bit 1")] {
        let mut changed = whole.clone();
        changed[position] = 2;
        write_with_checksum(&path, changed);
        let error = Dataset::open(root.path()).unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(named), "{error}");
        assert_eq!(append(root.path(), 0..1).unwrap_err().kind(), ErrorKind::Unsupported);
    }
}

#[test]
fn a_lost_base_stops_readers_and_the_vacuum_but_not_a_replacement() {
    let root = scratch();
    let [base, _] = base_and_current(root.path());
    let before = Dataset::open(root.path()).unwrap();
    fs::remove_file(&base).unwrap();
    let error = Dataset::open(root.path()).unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::Changed, Some(&*base)));
    assert!(vacuum(root.path(), &VacuumOptions::new().grace(std::time::Duration::ZERO)).is_err());
    before.verify().unwrap();
    assert_eq!(scanned(&before).unwrap().len(), 36);
    replace(root.path(), 0..2).unwrap();
    assert_holds(root.path(), 0..2);
}
