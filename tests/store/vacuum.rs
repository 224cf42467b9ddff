//! What a vacuum removes and what it spares.

use std::fs;
use std::time::Duration;

use resview::dataset::{CommitOptions, VacuumOptions, commit, vacuum};
use resview::{Dataset, ErrorKind, Writer};

use crate::common::scratch;
use crate::rows::{append, assert_holds, batch, files_in, make_old, part, path_of, replace};

#[test]
fn replaced_files_go_at_once_and_uncommitted_ones_after_the_grace_period() {
    let root = scratch();
    let path = root.path();
    (0..70).for_each(|row| _ = append(path, row..row + 1).unwrap());
    let outdated = Dataset::open(path).unwrap();
    let view = outdated.read(3..4).unwrap();
    replace(path, 0..5).unwrap();
    (5..45).for_each(|row| _ = append(path, row..row + 1).unwrap());
    let (pending, abandoned) = (part(path, 45..50), part(path, 0..1));
    let users = ["notes.txt", "parts/mine.resv", "manifests/1.manifest"].map(|name| path.join(name));
    users.iter().for_each(|file| fs::write(file, "keep").unwrap());
    files_in(path).iter().filter(|file| **file != path_of(path, &pending)).for_each(|file| make_old(file));
    fs::write(path_of(path, &abandoned), "x").unwrap();
    make_old(&path_of(path, &abandoned));

    let before = files_in(path);
    let planned = vacuum(path, &VacuumOptions::new().dry_run(true)).unwrap();
    assert_eq!(files_in(path), before);
    let bytes: u64 = planned.removed().iter().map(|file| fs::metadata(file).unwrap().len()).sum();
    let done = vacuum(path, &VacuumOptions::new()).unwrap();
    assert_eq!((done.bytes(), done.spared()), (bytes, 1));
    assert_eq!(done.removed().len(), before.len() - files_in(path).len());
    assert_eq!(files_in(path).len(), 41 + 1 + 2 + users.len());
    assert!(users.iter().all(|file| file.exists()));

    commit(path, &[pending], &CommitOptions::new()).unwrap();
    assert_holds(path, 0..50);
    assert_eq!(view, batch(3..4));
    assert_eq!(outdated.read(4..5).unwrap_err().kind(), ErrorKind::Changed);
}

#[test]
fn new_files_that_were_replaced_need_no_grace() {
    let root = scratch();
    (0..70).for_each(|row| _ = append(root.path(), row..row + 1).unwrap());
    replace(root.path(), 0..5).unwrap();
    assert_eq!(vacuum(root.path(), &VacuumOptions::new()).unwrap().spared(), 0);
    assert_eq!(files_in(root.path()).len(), 2);
}

#[cfg(unix)]
#[test]
fn live_writers_are_spared_even_without_grace() {
    let root = scratch();
    let (directory, file) = (root.path().join("directory"), root.path().join("file.resv"));
    append(&directory, 0..0).unwrap();
    for (path, writer) in [(&directory, Writer::append(&directory)), (&file, Writer::create(&file))] {
        let mut writer = writer.unwrap();
        writer.write(&batch(0..5)).unwrap();
        assert_eq!(vacuum(path, &VacuumOptions::new().grace(Duration::ZERO)).unwrap().spared(), 1);
        writer.finish().unwrap();
        assert_holds(path, 0..5);
    }
}

#[test]
fn nothing_goes_from_what_is_not_known_to_be_a_dataset() {
    let (root, options) = (scratch(), VacuumOptions::new().grace(Duration::ZERO));
    assert_eq!(vacuum(root.path(), &options).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(vacuum(root.path().join("mistyped"), &options).unwrap_err().kind(), ErrorKind::Io);
    append(root.path(), 0..5).unwrap();
    files_in(&root.path().join("manifests")).iter().for_each(|file| fs::remove_file(file).unwrap());
    assert_eq!(vacuum(root.path(), &options).unwrap().spared(), 1);
    assert_eq!(files_in(root.path()).len(), 1);
}
