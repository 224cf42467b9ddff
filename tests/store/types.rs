//! Rows whose types agree in meaning, from batches and parts that store them differently.

use std::path::Path;

use resview::dataset::{CommitOptions, Field, Part, Schema, WriteOptions, commit};
use resview::{Batch, Bool, Categories, Column, DType, Dataset, ErrorKind, LogicalType, TimeUnit, Writer};

fn named(names: &[&str]) -> LogicalType {
    LogicalType::Category(Categories::new(names).unwrap())
}

fn categories(names: &[&str], codes: &[u8]) -> Column {
    Column::from(codes.to_vec()).with_logical_type(named(names)).unwrap()
}

fn times(unit: TimeUnit, ticks: &[i64]) -> Column {
    Column::from(ticks.to_vec()).with_logical_type(LogicalType::Timestamp(unit, None)).unwrap()
}

fn missing(rows: usize) -> Column {
    Column::from(vec![0f64; rows]).with_validity(vec![Bool::FALSE; rows]).unwrap()
}

fn batch(column: Column) -> Batch {
    Batch::new([("c", column)]).unwrap()
}

fn part(path: &Path, column: Column) -> Part {
    let mut writer = Writer::create_part(path, &WriteOptions::new()).unwrap();
    writer.write(&batch(column)).unwrap();
    writer.finish_part().unwrap()
}

fn stored(path: &Path) -> Column {
    let dataset = Dataset::open(path).unwrap();
    dataset.verify().unwrap();
    dataset.read(..).unwrap().column("c").unwrap().clone()
}

#[test]
fn names_are_distinct_and_every_code_has_one() {
    assert_eq!(Categories::new(["a", "a"]).unwrap_err().kind(), ErrorKind::InvalidArgument);
    for (names, code) in [(&["a"][..], 1), (&["a"], -1), (&[], 0)] {
        let error = Column::from(vec![code]).with_logical_type(named(names)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ValueOutOfRange);
    }
    assert!(Column::from(vec![0f32]).with_logical_type(named(&["a"])).is_err());
}

#[test]
fn joined_columns_share_their_names() {
    let joined = Column::concat(&[categories(&["cat", "dog"], &[1, 0]), categories(&["owl", "cat"], &[0, 1])]);
    assert_eq!(joined.unwrap(), categories(&["cat", "dog", "owl"], &[1, 0, 2, 0]));
}

#[test]
fn the_same_names_give_the_same_file_however_they_are_batched() {
    let directory = tempfile::tempdir().unwrap();
    let write = |columns: Vec<Column>| {
        let mut writer = Writer::create(directory.path().join("a.resv")).unwrap();
        columns.into_iter().for_each(|column| writer.write(&batch(column)).unwrap());
        writer.finish().unwrap()
    };
    let whole = write(vec![categories(&["cat", "dog", "owl"], &[0, 1, 0, 2])]);
    let pieces = vec![categories(&["cat"], &[0]), categories(&["dog", "cat"], &[0, 1]), Column::text(["owl"])];
    assert_eq!(write(pieces), whole);
}

#[test]
fn a_batch_with_more_names_than_codes_is_refused_and_changes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.resv");
    let mut writer = Writer::create(&path).unwrap();
    writer.write(&batch(categories(&["cat"], &[0]))).unwrap();
    let error = writer.write(&batch(Column::text((0..256).map(|number| number.to_string())))).unwrap_err();
    assert!(error.to_string().contains("column \"c\": u8 has too few codes for 257 categories"), "{error}");
    writer.write(&batch(Column::text(["7"]))).unwrap();
    writer.finish().unwrap();
    assert_eq!(stored(&path), categories(&["cat", "7"], &[0, 1]));
}

#[test]
fn a_declared_type_stays_and_an_inferred_one_gives_way() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.resv");
    let seconds = Field::new("c", DType::I64).with_logical_type(LogicalType::Timestamp(TimeUnit::Second, None));
    let mut writer = Writer::create(&path).unwrap();
    writer.set_schema(Schema::new([seconds]).unwrap()).unwrap();
    writer.write(&batch(times(TimeUnit::Millisecond, &[-2000]))).unwrap();
    let error = writer.write(&batch(times(TimeUnit::Millisecond, &[1]))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ValueOutOfRange);
    writer.finish().unwrap();
    assert_eq!(stored(&path), times(TimeUnit::Second, &[-2]));

    let mut writer = Writer::create(&path).unwrap();
    writer.write(&batch(times(TimeUnit::Second, &[-2]))).unwrap();
    writer.write(&batch(times(TimeUnit::Millisecond, &[1]))).unwrap();
    writer.finish().unwrap();
    assert_eq!(stored(&path), times(TimeUnit::Millisecond, &[-2000, 1]));
}

#[test]
fn a_writer_whose_rows_cannot_take_the_finer_unit_publishes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let mut writer = Writer::create(directory.path().join("a.resv")).unwrap();
    writer.write(&batch(times(TimeUnit::Second, &[i64::MAX]))).unwrap();
    assert!(writer.write(&batch(times(TimeUnit::Millisecond, &[1]))).is_err());
    assert!(writer.finish().is_err());
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn parts_are_known_again_after_their_files_were_retyped() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path();
    // Enough for the manifest to have a base.
    let blank: Vec<Part> = (0..40).map(|_| part(path, missing(1))).collect();
    commit(path, &blank[..39], &CommitOptions::new()).unwrap();
    commit(path, &blank, &CommitOptions::new()).unwrap();
    let reader = Dataset::open(path).unwrap();

    let typed = [part(path, categories(&["dog"], &[0])), part(path, categories(&["cat", "dog"], &[0, 1]))];
    let id = commit(path, &typed, &CommitOptions::new()).unwrap();
    assert_eq!(commit(path, &[blank, typed.to_vec()].concat(), &CommitOptions::new()).unwrap(), id);

    let column = stored(path);
    assert_eq!(column.slice(40..).unwrap(), categories(&["dog", "cat"], &[0, 1, 0]));
    assert!((0..40).all(|row| !column.is_valid(row)));
    assert_eq!(reader.read(..).unwrap(), batch(missing(40)));
}
