use std::fs;

use fastrand::Rng;
use resview::dataset::{Field, IoMode, ScanOptions, Schema, WriteOptions};
use resview::{
    Array, Batch, Bool, Column, DType, Dataset, Element, ErrorKind, LogicalType, Progress, TimeUnit, Writer,
};

use crate::common::{MODES, join, open, random_array, random_batch, random_schema, scratch, write};

fn numbers(values: std::ops::Range<u64>) -> Batch {
    Batch::new([("n", Column::from(values.collect::<Vec<_>>()))]).unwrap()
}

fn scan(dataset: &Dataset, options: &ScanOptions) -> Vec<Batch> {
    dataset.scan(options).unwrap().map(Result::unwrap).collect()
}

#[test]
fn random_rows_read_back_by_every_path_in_every_mode() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let (schema, rows) = (random_schema(&mut rng), rng.usize(1..600));
        let batch = random_batch(&mut rng, &schema, rows);
        write(&path, &batch, rng.choice([1, 700, 20_000, 4 << 20]).unwrap());
        for io in MODES {
            let dataset = open(&path, io).unwrap();
            assert_eq!((dataset.schema(), dataset.rows()), (&schema, rows as u64), "seed {seed}");
            assert!(dataset.read(..).unwrap() == batch, "seed {seed} {io:?}");
            assert!(join(&scan(&dataset, &ScanOptions::new())) == batch, "seed {seed} {io:?}");

            let start = rng.usize(..rows);
            let end = rng.usize(start + 1..=rows);
            let (part, range) = (batch.slice(start..end).unwrap(), start as u64..end as u64);
            assert!(dataset.read(range.clone()).unwrap() == part, "seed {seed} {io:?}");
            assert!(join(&scan(&dataset, &ScanOptions::new().rows(range).threads(2))) == part, "seed {seed} {io:?}");

            let indices: Vec<u64> = (0..20).map(|_| rng.u64(..rows as u64)).chain(0..2.min(rows as u64)).collect();
            let singles: Vec<_> =
                indices.iter().map(|&row| batch.slice(row as usize..=row as usize).unwrap()).collect();
            assert!(dataset.take(&indices).unwrap() == join(&singles), "seed {seed} {io:?}");
        }
        Dataset::open(&path).unwrap().verify().unwrap();
    }
}

#[test]
fn the_bytes_do_not_depend_on_how_rows_were_batched() {
    let directory = scratch();
    let (whole, pieces) = (directory.path().join("whole"), directory.path().join("pieces"));
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let schema = random_schema(&mut rng);
        let (batch, page_bytes) = (random_batch(&mut rng, &schema, 300), rng.usize(1..9000));
        write(&whole, &batch, page_bytes);
        let mut writer = Writer::create_with(&pieces, &WriteOptions::new().page_bytes(page_bytes)).unwrap();
        while writer.rows() < 300 {
            let start = writer.rows() as usize;
            writer.write(&batch.slice(start..300.min(start + rng.usize(..70))).unwrap()).unwrap();
        }
        let id = writer.finish().unwrap();
        assert!(fs::read(&whole).unwrap() == fs::read(&pieces).unwrap(), "seed {seed}");
        assert_eq!(Dataset::open(&whole).unwrap().id(), id);
    }
}

#[test]
fn named_arrays_keep_type_shape_and_bits() {
    let directory = scratch();
    let path = directory.path().join("arrays.resv");
    let mut rng = Rng::with_seed(1);
    let shapes: [&[usize]; 7] = [&[], &[0], &[0, 3], &[2, 0], &[5], &[3, 4, 5], &[20_011]];
    let mut arrays =
        vec![("larger than a thread's share".to_owned(), random_array(&mut rng, DType::U8, &[(17 << 20) + 5]))];
    for &dtype in DType::BUILT_IN {
        arrays.extend(shapes.map(|shape| (format!("{dtype} {shape:?} é"), random_array(&mut rng, dtype, shape))));
    }
    let mut writer = Writer::create(&path).unwrap();
    arrays.iter().for_each(|(name, array)| writer.write_array(name, array).unwrap());
    assert_eq!(writer.write_array(&arrays[3].0, &arrays[3].1).unwrap_err().array(), Some(&*arrays[3].0));
    writer.set_metadata("source", "a\0b").unwrap();
    writer.finish().unwrap();

    arrays.sort_by(|left, right| left.0.cmp(&right.0));
    for io in MODES {
        let dataset = open(&path, io).unwrap();
        let listed = dataset.arrays().unwrap();
        assert_eq!(listed.len(), arrays.len());
        for ((name, array), info) in arrays.iter().zip(listed) {
            assert_eq!((info.name(), info.dtype(), info.shape()), (&**name, array.dtype(), array.shape()));
            let read = dataset.array(name).unwrap();
            assert!(read == *array, "{name} {io:?}");
            assert_eq!(read.bytes().as_ptr().addr() % 64, 0);
        }
        assert_eq!(dataset.array("absent").unwrap_err().kind(), ErrorKind::UnknownName);
        assert_eq!(dataset.metadata().unwrap()["source"], "a\0b");
        let progress = Progress::new();
        dataset.with_progress(&progress).verify().unwrap();
        assert_eq!([progress.done(), progress.total()], [fs::metadata(&path).unwrap().len(); 2]);
    }
}

#[test]
fn a_mapped_read_within_a_page_copies_nothing() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    write(&path, &numbers(0..1000), 4000);
    let dataset = open(&path, IoMode::Mmap).unwrap();
    let (page, part) = (dataset.read(500..1000).unwrap(), dataset.read(510..520).unwrap());
    assert_eq!(part.values::<u64>("n").unwrap().as_ptr(), page.values::<u64>("n").unwrap()[10..].as_ptr());
}

#[test]
fn by_default_every_buffer_is_the_callers_own() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let rows = Batch::new([("a", Column::from(vec![1u64; 5000])), ("b", Column::from(vec![2u64; 5000]))]).unwrap();
    write(&path, &rows, 60_000);
    let dataset = Dataset::open(&path).unwrap();
    let reads = [dataset.read(..3), dataset.read(..3000), dataset.read(..), dataset.take(&[7, 2])].map(Result::unwrap);
    for (_, column) in reads.into_iter().chain(scan(&dataset, &ScanOptions::new())).flat_map(Batch::into_columns) {
        column.into_values().into_bytes().try_into_mut().expect("it is unique").fill(0xff);
    }
    assert!(dataset.read(..).unwrap() == rows);
}

#[test]
fn a_chosen_alignment_holds_in_every_mode() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let mut writer = Writer::create_with(&path, &WriteOptions::new().alignment(1024).page_bytes(100)).unwrap();
    let column = || Column::from(vec![7u8; 200]);
    writer.write(&Batch::new([("a", column()), ("b", column())]).unwrap()).unwrap();
    writer.finish().unwrap();
    for io in MODES {
        for page in scan(&open(&path, io).unwrap(), &ScanOptions::new()) {
            assert!(page.columns().all(|(_, column)| column.values().bytes().as_ptr().addr() % 1024 == 0), "{io:?}");
        }
    }
    assert!(Writer::create_with(&path, &WriteOptions::new().alignment(96)).is_err());
}

#[test]
fn an_empty_dataset_keeps_its_schema() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let zone = LogicalType::Timestamp(TimeUnit::Microsecond, Some("Europe/Oslo".into()));
    let schema = Schema::new([
        Field::new("when", DType::I64).with_logical_type(zone).with_nullable(0).with_metadata("unit", "µs"),
        Field::new("indices", DType::U32).with_depth(1).with_logical_type(LogicalType::SparseIndices(9)),
    ]);
    let mut writer = Writer::create(&path).unwrap();
    writer.set_schema(schema.clone().unwrap()).unwrap();
    writer.finish().unwrap();
    for io in MODES {
        let dataset = open(&path, io).unwrap();
        assert_eq!(dataset.schema().fields()[0], schema.as_ref().unwrap().fields()[0]);
        assert_eq!(
            dataset.schema().to_string(),
            "{when: i64 as timestamp[us, Europe/Oslo]?, indices: list<u32 as sparse indices[9]>}"
        );
        assert_eq!(dataset.read(..).unwrap().column("indices").unwrap().offsets()[0][..], [0]);
        assert_eq!((dataset.take(&[]).unwrap().rows(), scan(&dataset, &ScanOptions::new()).len()), (0, 0));
        dataset.verify().unwrap();
    }
}

#[test]
fn missing_values_read_as_zero_or_nan_and_missing_lists_as_empty() {
    let present = || vec![Bool::TRUE, Bool::FALSE, Bool::TRUE];
    let floats = Column::from(vec![1.0f32, 2.0, 3.0]).with_validity(present()).unwrap();
    assert!(floats.values().view::<f32>().unwrap()[1].is_nan());
    let integers = Column::from(vec![1i16, 2, 3]).with_validity(present()).unwrap();
    assert_eq!(integers.values().view::<i16>().unwrap()[..], [1, 0, 3]);
    let text = Column::text(["a", "bc", "d"]).with_validity(present()).unwrap();
    assert_eq!(
        (&text.offsets()[0][..], text.text_at(1).unwrap(), text.text_at(2).unwrap()),
        (&[0, 1, 1, 2][..], None, Some("d"))
    );
}

#[test]
fn inconsistent_columns_are_refused() {
    assert!(Column::ragged(vec![1u8, 2], vec![0, 3]).is_err());
    assert!(Column::ragged(vec![1u8, 2], vec![0, 2, 1]).is_err());
    assert!(Column::ragged(vec![1u8, 2], vec![]).is_err());
    assert!(Column::new(Array::from(vec![1u8]).reshape(&[]).unwrap()).is_err());
    let split_character = Column::ragged("é".as_bytes().to_vec(), vec![0, 1, 2]).unwrap();
    assert!(split_character.with_logical_type(LogicalType::Text).is_err());
    let sparse =
        |index: i32| Column::ragged(vec![0, index], vec![0, 2])?.with_logical_type(LogicalType::SparseIndices(3));
    assert_eq!([-1, 2, 3].map(|index| sparse(index).is_ok()), [false, true, false]);
    let uneven = Batch::new([("a", Column::from(vec![1u8])), ("b", Column::from(vec![1u8, 2]))]);
    assert_eq!(uneven.unwrap_err().column(), Some("b"));
}

#[test]
fn a_struct_is_guarded_by_its_declared_name() {
    macro_rules! pair {
        ($name:ident) => {
            #[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
            #[repr(C)]
            struct $name(u32, f32);
            impl Element for $name {
                const NAME: &'static str = stringify!($name);
            }
        };
    }
    pair!(Entry);
    pair!(Other);
    let directory = scratch();
    let path = directory.path().join("data.resv");
    write(&path, &Batch::new([("e", Column::from(vec![Entry(1, 2.0); 9]))]).unwrap(), 32);
    let batch = Dataset::open(&path).unwrap().read(..).unwrap();
    assert_eq!(batch.values::<Entry>("e").unwrap()[..], [Entry(1, 2.0); 9]);
    let message = batch.values::<Other>("e").unwrap_err().to_string();
    assert!(message.contains("Entry") && message.contains("Other"), "{message}");
}

#[test]
fn a_mismatched_batch_names_its_column_and_leaves_the_writer_usable() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let mut writer = Writer::create(&path).unwrap();
    writer.write(&numbers(0..3)).unwrap();
    for (name, column) in [("n", Column::from(vec![1i64])), ("other", Column::from(vec![1u64]))] {
        let error = writer.write(&Batch::new([(name, column)]).unwrap()).unwrap_err();
        assert_eq!((error.kind(), error.column(), error.path()), (ErrorKind::SchemaMismatch, Some(name), Some(&*path)));
    }
    writer.write(&numbers(3..5)).unwrap();
    writer.finish().unwrap();
    assert_eq!(Dataset::open(&path).unwrap().read(..).unwrap(), numbers(0..5));
}

#[test]
fn an_unfinished_or_failed_write_leaves_the_old_file_and_nothing_else() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    write(&path, &numbers(0..3), 100);

    Writer::create(&path).unwrap().write(&numbers(0..9)).unwrap();

    let mut short = Writer::create(&path).unwrap();
    assert!(short.write_array_with("a", DType::U8, &[4], |sink| sink.write(&[1, 2])).is_err());
    assert!(short.finish().is_err());

    let progress = Progress::new();
    let mut cancelled = Writer::create_with(&path, &WriteOptions::new().progress(&progress)).unwrap();
    cancelled.write(&numbers(0..9)).unwrap();
    progress.cancel();
    assert_eq!(cancelled.finish().unwrap_err().kind(), ErrorKind::Cancelled);

    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    assert_eq!(Dataset::open(&path).unwrap().read(..).unwrap(), numbers(0..3));
}

#[test]
fn views_and_open_datasets_survive_a_rewrite() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    for io in MODES {
        write(&path, &numbers(0..5000), 1 << 20);
        let (dataset, view) = (open(&path, io).unwrap(), open(&path, io).unwrap().read(..).unwrap());
        write(&path, &numbers(7..8), 1 << 20);
        assert!(view == numbers(0..5000) && dataset.read(..).unwrap() == view);
    }
}

#[test]
fn selecting_and_bad_requests() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let column = |value: u8| Column::from(vec![value; 4]);
    write(&path, &Batch::new([("a", column(1)), ("b", column(2)), ("c", column(3))]).unwrap(), 6);
    let dataset = Dataset::open(&path).unwrap();
    let chosen = join(&scan(&dataset.select(["c", "a"]).unwrap(), &ScanOptions::new()));
    assert_eq!(chosen, Batch::new([("c", column(3)), ("a", column(1))]).unwrap());
    assert_eq!(dataset.select(["d"]).unwrap_err().kind(), ErrorKind::UnknownName);
    assert_eq!(dataset.read(2..5).unwrap_err().kind(), ErrorKind::OutOfBounds);
    assert_eq!(dataset.take(&[0, u64::MAX]).unwrap_err().kind(), ErrorKind::OutOfBounds);
    let mut starved = dataset.scan(&ScanOptions::new().memory_budget(10)).unwrap();
    assert_eq!(starved.next().unwrap().unwrap_err().kind(), ErrorKind::Limit);
    assert!(starved.next().is_none());
}

#[test]
fn a_scan_with_room_for_one_page_finishes_and_a_dropped_one_stops() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    write(&path, &numbers(0..100_000), 8000);
    for io in [IoMode::Mmap, IoMode::Read] {
        let dataset = open(&path, io).unwrap();
        assert!(join(&scan(&dataset, &ScanOptions::new().memory_budget(8000))) == numbers(0..100_000));
        for taken in [0, 1, 40] {
            assert_eq!(dataset.scan(&ScanOptions::new()).unwrap().take(taken).count(), taken);
        }
    }
}

#[test]
fn an_index_larger_than_its_memory_and_its_cache_reads_back() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    write(&path, &numbers(0..50_000), 8);
    let dataset = Dataset::open(&path).unwrap();
    let indices: Vec<u64> = (0..50_000).rev().step_by(7).collect();
    assert_eq!(dataset.take(&indices).unwrap().values::<u64>("n").unwrap()[..], indices);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[test]
fn reads_can_be_counted_and_cancelled() {
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let mut writer = Writer::create_with(&path, &WriteOptions::new().page_bytes(80)).unwrap();
    writer.write(&numbers(0..100)).unwrap();
    writer.write_array("w", &Array::from(vec![1u8; 5])).unwrap();
    writer.finish().unwrap();
    let progress = Progress::new();
    let dataset = Dataset::open(&path).unwrap().with_progress(&progress);
    let read_all =
        || [dataset.read(..).err(), dataset.read(..2).err(), dataset.take(&[7]).err(), dataset.array("w").err()];
    assert!(read_all().iter().all(Option::is_none));
    assert_eq!(progress.done(), 800 + 16 + 8 + 5);
    progress.cancel();
    assert_eq!(read_all().map(|error| error.unwrap().kind()), [ErrorKind::Cancelled; 4]);
}
