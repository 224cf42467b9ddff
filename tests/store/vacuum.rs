//! What a vacuum removes and what it spares.

use std::fs;
use std::time::Duration;

use resview::dataset::{CommitOptions, VacuumOptions, commit, uncommitted_parts, vacuum};
use resview::{Dataset, ErrorKind, Writer};

use crate::common::scratch;
use crate::rows::{append, assert_holds, batch, files_in, make_old, part, path_of, replace, scanned};

#[test]
fn replaced_and_uncommitted_files_go_after_the_grace_period() {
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
    assert_eq!(files_in(path).len(), 41 + 1 + 2 + 1 + users.len());
    assert!(users.iter().all(|file| file.exists()));

    commit(path, &[pending], &CommitOptions::new()).unwrap();
    assert_holds(path, 0..50);
    assert_eq!(view, batch(3..4));
    assert_eq!(outdated.read(4..5).unwrap_err().kind(), ErrorKind::Changed);
}

#[test]
fn the_grace_period_counts_from_each_replacement() {
    let root = scratch();
    let path = root.path();
    let run = || vacuum(path, &VacuumOptions::new()).unwrap();
    let parts = || files_in(&path.join("parts")).len();
    append(path, 0..1).unwrap();
    let long_replaced = Dataset::open(path).unwrap();
    replace(path, 0..1).unwrap();
    (1..70).for_each(|row| _ = append(path, row..row + 1).unwrap());
    files_in(path).iter().for_each(|file| make_old(file));
    let just_replaced = Dataset::open(path).unwrap();
    replace(path, 0..5).unwrap();
    let replacement = files_in(&path.join("manifests")).pop().unwrap();
    for round in 0..2 {
        run();
        assert_eq!(parts(), 71 + 20 * round);
        (0..20).for_each(|row| _ = append(path, row..row + 1).unwrap());
    }
    assert_eq!(scanned(&long_replaced).unwrap_err().kind(), ErrorKind::Changed);
    assert_eq!(scanned(&just_replaced).unwrap().len(), 70);

    // Later appends neither restart the period nor remove its record.
    make_old(&replacement);
    assert_eq!((run().spared(), parts()), (0, 41));
}

#[test]
fn a_lost_manifest_is_told_from_parts_that_were_replaced_or_never_committed() {
    let root = scratch();
    let path = root.path();
    let verify = || Dataset::open(path).unwrap().verify();
    append(path, 7..9).unwrap();
    replace(path, 0..5).unwrap();
    let pending = path_of(path, &part(path, 0..1));
    verify().unwrap();
    assert_eq!(uncommitted_parts(path).unwrap(), [pending]);

    let lost = part(path, 5..9);
    commit(path, std::slice::from_ref(&lost), &CommitOptions::new()).unwrap();
    let manifest = files_in(&path.join("manifests")).pop().unwrap();
    fs::remove_file(&manifest).unwrap();
    assert_holds(path, 0..5);
    let recommit = || commit(path, std::slice::from_ref(&lost), &CommitOptions::new());
    for error in [verify().unwrap_err(), Writer::append(path).unwrap_err(), recommit().unwrap_err()] {
        assert_eq!((error.kind(), error.path()), (ErrorKind::Changed, Some(&*manifest)));
        assert!(error.to_string().contains(path_of(path, &lost).file_name().unwrap().to_str().unwrap()), "{error}");
    }
    assert!(vacuum(path, &VacuumOptions::new().grace(Duration::ZERO)).unwrap().removed().is_empty());

    fs::remove_file(path.join(format!("{:020}.committed", 3))).unwrap();
    recommit().unwrap();
    verify().unwrap();
    assert_holds(path, 0..9);

    fs::remove_file(&manifest).unwrap();
    replace(path, 0..2).unwrap();
    verify().unwrap();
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
    assert_eq!(files_in(&root.path().join("parts")).len(), 1);
}
