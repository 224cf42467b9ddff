//! Appending, committing parts, and reading many files as one dataset.

use std::{fs, io, thread};

use fastrand::Rng;
use resview::dataset::{CommitOptions, Field, Part, ScanOptions, Schema, WriteOptions, commit};
use resview::{Array, Batch, Bool, Column, DType, Dataset, ErrorKind, LogicalType, Progress, Writer};

use crate::common::{MODES, join, open, random_batch, random_schema, scratch};
use crate::rows::{append, append_batch, assert_holds, batch, files_in, part, part_of, path_of, replace, scanned};

#[test]
fn many_files_read_as_one_in_every_mode() {
    for seed in 0..12 {
        let (mut rng, root) = (Rng::with_seed(seed), scratch());
        let schema = random_schema(&mut rng);
        let sizes: Vec<usize> = (0..rng.usize(2..9)).map(|_| rng.choice([0, 1, 17, 90]).unwrap()).chain([5]).collect();
        let batches: Vec<Batch> = sizes.iter().map(|&rows| random_batch(&mut rng, &schema, rows)).collect();
        for batch in &batches {
            let mut writer = Writer::append_with(root.path(), &WriteOptions::new().page_bytes(700)).unwrap();
            writer.write(batch).unwrap();
            writer.finish().unwrap();
        }
        let all = join(&batches);
        for mode in MODES {
            let dataset = open(root.path(), mode).unwrap();
            assert_eq!(dataset.schema(), &schema);
            assert_eq!(dataset.read(..).unwrap(), all, "seed {seed}");
            assert_eq!(join(&dataset.scan(&ScanOptions::new()).unwrap().map(Result::unwrap).collect::<Vec<_>>()), all);
            let picks: Vec<u64> = (0..20).map(|_| rng.u64(..dataset.rows())).collect();
            let picked: Vec<Batch> = picks.iter().map(|&row| all.slice(row as usize..=row as usize).unwrap()).collect();
            assert_eq!(dataset.take(&picks).unwrap(), join(&picked));
            let progress = Progress::new();
            dataset.with_progress(&progress).verify().unwrap();
            assert_eq!(progress.done(), dataset.stored_bytes());
        }
    }
}

#[test]
fn open_readers_keep_their_snapshot() {
    let root = scratch();
    append(root.path(), 0..10).unwrap();
    let first = Dataset::open(root.path()).unwrap();
    append(root.path(), 10..20).unwrap();
    let second = Dataset::open(root.path()).unwrap();
    replace(root.path(), 50..55).unwrap();
    assert_eq!(scanned(&first).unwrap(), Vec::from_iter(0..10));
    assert_eq!(scanned(&second).unwrap(), Vec::from_iter(0..20));
    assert_holds(root.path(), 50..55);
}

#[test]
fn appends_that_overlap_all_land() {
    let root = scratch();
    let path = &root.path().join("new");
    let mut writers = [Writer::append(path).unwrap(), Writer::append(path).unwrap()];
    writers[0].write(&batch(5..10)).unwrap();
    writers[1].write(&batch(0..5)).unwrap();
    assert_eq!(Dataset::open(path).unwrap_err().io_error().unwrap().kind(), io::ErrorKind::NotFound);
    writers.into_iter().rev().for_each(|writer| _ = writer.finish().unwrap());
    assert_holds(path, 0..10);

    thread::scope(|scope| {
        for start in [10, 20, 30, 40] {
            scope.spawn(move || (start..start + 10).for_each(|row| _ = append(path, row..row + 1).unwrap()));
        }
    });
    let mut numbers = scanned(&Dataset::open(path).unwrap()).unwrap();
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(0..50));
}

#[test]
fn retried_tasks_and_commits_neither_lose_nor_double_rows() {
    let (root, options) = (scratch(), CommitOptions::new());
    let path = root.path();
    let _lost_receipt = part(path, 0..10);
    let receipts = [part(path, 0..10), part(path, 10..20), part(path, 20..30)].map(|part| part.to_string());
    assert!(receipts.iter().all(|text| text.len() < 100 && text.is_ascii()));
    let [a, b, c] = receipts.map(|text| text.parse::<Part>().unwrap());
    assert_eq!(a.rows(), 10);
    let id = commit(path, &[a.clone(), b.clone(), a.clone()], &options).unwrap();
    assert_eq!(commit(path, &[a.clone(), b.clone()], &options).unwrap(), id);
    assert_holds(path, 0..20);
    (0..40).for_each(|_| _ = append(path, 0..0).unwrap());
    commit(path, &[a.clone(), b, c], &options).unwrap();
    assert_holds(path, 0..30);
    commit(path, &[a.clone(), a], &options.replace(true)).unwrap();
    assert_holds(path, 0..10);
}

#[test]
fn a_commit_is_all_or_nothing() {
    let (root, elsewhere) = (scratch(), scratch());
    append(root.path(), 0..5).unwrap();
    let parts = [part(root.path(), 5..10), part(elsewhere.path(), 10..15)];
    let error = commit(root.path(), &parts, &CommitOptions::new()).unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::Changed, Some(&*path_of(root.path(), &parts[1]))));
    let progress = Progress::new();
    progress.cancel();
    let cancelled = commit(root.path(), &parts[..1], &CommitOptions::new().progress(&progress));
    assert_eq!(cancelled.unwrap_err().kind(), ErrorKind::Cancelled);
    assert_holds(root.path(), 0..5);
}

#[test]
fn a_receipt_cannot_spell_a_path() {
    let root = scratch();
    let receipt = part(root.path(), 0..1).to_string();
    let name = receipt.split(':').nth(1).unwrap();
    for bad in ["../../../../../../../../../other", "/other", "", &format!("+{}", &name[1..]), &format!("{name}0")] {
        assert_eq!(receipt.replace(name, bad).parse::<Part>().unwrap_err().kind(), ErrorKind::Malformed);
    }
}

#[test]
fn the_id_depends_on_contents_and_order_only() {
    let [appended, committed, reversed] = [scratch(), scratch(), scratch()];
    append(appended.path(), 0..5).unwrap();
    let id = append(appended.path(), 5..9).unwrap();
    assert_eq!(Dataset::open(appended.path()).unwrap().id(), id);
    append(committed.path(), 70..80).unwrap();
    let parts = [part(committed.path(), 0..5), part(committed.path(), 5..9)];
    assert_eq!(commit(committed.path(), &parts, &CommitOptions::new().replace(true)).unwrap(), id);
    append(reversed.path(), 5..9).unwrap();
    assert_ne!(append(reversed.path(), 0..5).unwrap(), id);
}

#[test]
fn a_schema_mismatch_names_the_column_and_leaves_nothing() {
    let root = scratch();
    let rows = |columns: &[(&str, &Column)]| Batch::new(columns.iter().map(|&(name, of)| (name, of.clone()))).unwrap();
    let (int, float) = (&Column::from(vec![1i32]), &Column::from(vec![1f32]));
    let mut late = Writer::append(root.path()).unwrap();
    late.write(&rows(&[("a", int), ("b", int)])).unwrap();
    append_batch(root.path(), &rows(&[("a", int), ("b", float)])).unwrap();
    assert_eq!(late.finish().unwrap_err().column(), Some("b"));
    assert_eq!(files_in(root.path()).len(), 3);

    for (wrong, column) in [
        (rows(&[("a", float), ("b", float)]), "a"),
        (rows(&[("a", int)]), "b"),
        (rows(&[("a", int), ("b", float), ("c", int)]), "c"),
    ] {
        let at_write = Writer::append(root.path()).unwrap().write(&wrong).unwrap_err();
        let at_commit = commit(root.path(), &[part_of(root.path(), &wrong).unwrap()], &CommitOptions::new());
        for error in [at_write, at_commit.unwrap_err()] {
            assert_eq!((error.kind(), error.column()), (ErrorKind::SchemaMismatch, Some(column)), "{error}");
            assert!(error.path().unwrap().starts_with(root.path()));
        }
    }
    let swapped = rows(&[("b", float), ("a", int)]);
    let error = commit(root.path(), &[part_of(root.path(), &swapped).unwrap()], &CommitOptions::new()).unwrap_err();
    assert_eq!((error.kind(), error.column()), (ErrorKind::SchemaMismatch, Some("a")));
    append_batch(root.path(), &swapped).unwrap();
    assert_eq!(&Dataset::open(root.path()).unwrap().read(..).unwrap().values::<f32>("b").unwrap()[..], [1.0, 1.0]);
}

#[test]
fn nullability_and_sparse_width_grow_with_the_files() {
    let root = scratch();
    let mut batches = Vec::new();
    for (width, present) in [(10, true), (50, false), (20, true)] {
        let indices = Column::ragged(vec![width as u32 - 1], vec![0, 1]).unwrap();
        let indices = indices.with_logical_type(LogicalType::SparseIndices(width)).unwrap();
        let label = Column::from(vec![0u8]);
        let label = if present { label } else { label.with_validity(vec![Bool::FALSE]).unwrap() };
        batches.push(label.clone());
        append_batch(root.path(), &Batch::new([("indices", indices), ("label", label)]).unwrap()).unwrap();
    }
    let dataset = Dataset::open(root.path()).unwrap();
    assert!(dataset.schema().field("label").unwrap().is_nullable(0));
    assert_eq!(dataset.read(..).unwrap().column("label").unwrap(), &Column::concat(&batches).unwrap());
    let first = dataset.read(..1).unwrap();
    assert_eq!(first.column("indices").unwrap().logical_type(), &LogicalType::SparseIndices(50));
    dataset.verify().unwrap();
}

#[test]
fn later_arrays_and_metadata_replace_earlier_ones() {
    let root = scratch();
    for (version, own) in [(1u8, "first"), (2, "second")] {
        let mut writer = Writer::append(root.path()).unwrap();
        for name in ["shared", own] {
            writer.write_array(name, &Array::from(vec![version; version.into()])).unwrap();
            writer.set_metadata(name, version.to_string()).unwrap();
        }
        writer.finish().unwrap();
        append(root.path(), 0..1).unwrap();
    }
    let dataset = Dataset::open(root.path()).unwrap();
    let arrays = dataset.arrays().unwrap();
    let listed: Vec<_> = arrays.iter().map(|info| (info.name(), info.shape()[0])).collect();
    assert_eq!(listed, [("first", 1), ("second", 2), ("shared", 2)]);
    assert_eq!(dataset.array("shared").unwrap().bytes()[..], [2, 2]);
    assert_eq!(dataset.array("first").unwrap().bytes()[..], [1]);
    assert_eq!(Vec::from_iter(dataset.metadata().unwrap().into_values()), ["1", "2", "2"]);
    assert_eq!(scanned(&dataset).unwrap(), [0, 0]);
}

#[test]
fn empty_datasets_round_trip() {
    let root = scratch();
    commit(root.path(), &[], &CommitOptions::new()).unwrap();
    let empty = Dataset::open(root.path()).unwrap();
    assert_eq!((empty.rows(), empty.read(..).unwrap().rows(), empty.arrays().unwrap().len()), (0, 0, 0));
    assert_eq!(empty.scan(&ScanOptions::new()).unwrap().count(), 0);
    let schema = Schema::new([Field::new("n", DType::U64).with_metadata("unit", "m")]).unwrap();
    let mut writer = Writer::append(root.path()).unwrap();
    writer.set_schema(schema.clone()).unwrap();
    writer.finish().unwrap();
    assert_eq!(Writer::append(root.path()).unwrap().schema(), Some(&schema));
    append(root.path(), 0..3).unwrap();
    assert_eq!(Dataset::open(root.path()).unwrap().schema(), &schema);
    commit(root.path(), &[], &CommitOptions::new().replace(true)).unwrap();
    assert_eq!(Dataset::open(root.path()).unwrap().id(), empty.id());
}

#[test]
fn a_vanished_or_swapped_file_is_a_named_error() {
    let root = scratch();
    let parts = [0..5, 5..10, 10..15].map(|numbers| part(root.path(), numbers));
    commit(root.path(), &parts, &CommitOptions::new()).unwrap();
    let [_, second, third] = parts.map(|part| path_of(root.path(), &part));
    fs::rename(&third, &second).unwrap();
    let dataset = Dataset::open(root.path()).unwrap();
    assert_eq!(dataset.read(..5).unwrap(), batch(0..5));
    for (row, path, cause) in [(5, &second, "was replaced"), (10, &third, "has vanished")] {
        let error = dataset.take(&[row]).unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::Changed, Some(&**path)));
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(dataset.verify().unwrap_err().path(), Some(&*second));
}

#[test]
fn single_files_and_directories_are_not_mixed_up() {
    let root = scratch();
    let file = root.path().join("single.resv");
    crate::common::write(&file, &batch(0..5), 1024);
    assert!(Writer::append(&file).unwrap_err().to_string().contains("only a directory"));
    assert_eq!(Writer::create(&file).unwrap().finish_part().unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert!(Dataset::open(root.path()).unwrap_err().to_string().contains("no manifest"));
    assert!(Writer::create(root.path()).unwrap_err().to_string().contains("append"));

    let (single, mut writer) = (Dataset::open(&file).unwrap(), Writer::append(root.path().join("grown")).unwrap());
    writer.set_schema(single.schema().clone()).unwrap();
    single.scan(&ScanOptions::new()).unwrap().for_each(|page| writer.write(&page.unwrap()).unwrap());
    writer.finish().unwrap();
    assert_holds(&root.path().join("grown"), 0..5);
}

#[test]
fn manifests_stay_few_and_small_as_appends_add_up() {
    const APPENDS: u64 = 400;
    let root = scratch();
    let mut written = 0;
    for row in 0..APPENDS {
        append(root.path(), row..row + 1).unwrap();
        let manifests = files_in(&root.path().join("manifests"));
        assert!(manifests.len() <= 24, "{} manifests", manifests.len());
        written += fs::metadata(manifests.last().unwrap()).unwrap().len();
    }
    // Listing every file each time would average 11 KB.
    assert!(written / APPENDS < 2000, "{} bytes an append", written / APPENDS);
    assert_holds(root.path(), 0..APPENDS);
}
