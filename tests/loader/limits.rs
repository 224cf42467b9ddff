//! The memory budget, and how much is read.

use resview::dataset::IoMode;
use resview::loader::{LastBatch, Loader, LoaderOptions, Shuffle};
use resview::{Batch, Column, Error, ErrorKind, Writer};

use crate::cases::{SHUFFLES, Stored, assert_each_once, tightest};
use crate::common;

#[test]
fn a_budget_that_is_too_small_says_what_is_needed() {
    let dataset = Stored::dense(4000, 1000).open(IoMode::Auto);
    let options = LoaderOptions::new(32).chunk_bytes(10_000);
    let error = Loader::new(&dataset, &options.clone().memory_budget(1 << 20)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
    assert!(
        error.to_string().contains("the memory budget of 1048576 bytes is too small: these settings need"),
        "{error}"
    );

    let state = Loader::new(&dataset, &options).unwrap().state();
    let mut small = Loader::new(&dataset, &LoaderOptions::new(32).memory_budget(1 << 20)).unwrap();
    assert_eq!(small.restore(&state).unwrap_err().kind(), ErrorKind::Limit);
    assert_eq!(small.batches().map(|batch| batch.unwrap().rows()).sum::<usize>(), 4000);
}

fn needed_by(error: &Error) -> usize {
    error.to_string().split_once("need ").unwrap().1.split(',').next().unwrap().parse().unwrap()
}

#[test]
fn the_budget_that_is_asked_for_is_enough() {
    let cases = [Stored::dense(3000, 3000), Stored::ragged((0..3000).map(|row| row * row % 3000), 1 << 20)];
    for (stored, shuffle) in cases.iter().flat_map(|stored| SHUFFLES.map(|shuffle| (stored, shuffle))) {
        for (batch_size, budget) in [(1, 1), (100, 100_000), (256, 1 << 20), (1000, 2 << 20)] {
            let dataset = stored.open(IoMode::Auto);
            let options = LoaderOptions::new(batch_size).shuffle(shuffle).row_numbers(true);
            let error = Loader::new(&dataset, &options.clone().memory_budget(budget)).unwrap_err();
            let mut loader = Loader::new(&dataset, &options.memory_budget(needed_by(&error))).unwrap();
            assert_each_once(stored.check_epoch(&mut loader), 3000);
        }
    }
}

#[test]
fn a_chunk_of_a_wide_table_is_read_once() {
    let directory = common::scratch();
    let path = directory.path().join("wide.resv");
    for columns in [100, 1000] {
        let rows = (32 << 20) / (4 * columns);
        let values = Column::from(vec![1f32; rows]);
        let mut writer = Writer::create(&path).unwrap();
        writer.write(&Batch::new((0..columns).map(|column| (format!("c{column}"), values.clone()))).unwrap()).unwrap();
        writer.finish().unwrap();
        // The default chunk, and as few lanes as make this little data large beside the window.
        let mut loader =
            Loader::new(&common::open(&path, IoMode::Read).unwrap(), &LoaderOptions::new(256).lanes(2)).unwrap();
        assert_eq!(loader.batches().map(|batch| batch.unwrap().rows()).sum::<usize>(), rows);
        let times = loader.stats().bytes_read as f64 / f64::from(32 << 20);
        assert!(times < 1.5, "{columns} columns were read {times} times");
    }
}

#[test]
fn the_tightest_budget_that_is_accepted_works() {
    let stored = Stored::dense(4096, 1000);
    let dataset = stored.open(IoMode::Read);
    for shuffle in SHUFFLES {
        for (batch_size, world_size, chunk_bytes) in
            [(100, 1, 16_000), (7, 5, 4000), (273, 3, 4000), (300, 2, 1), (3, 1, 70_000)]
        {
            let options = LoaderOptions::new(batch_size).shuffle(shuffle).chunk_bytes(chunk_bytes).lanes(32);
            let options = options.last(LastBatch::Even).row_numbers(true);
            let rows = (0..world_size).flat_map(|rank| {
                let options = options.clone().rank(rank, world_size);
                let budget = tightest(&dataset, &options);
                stored.check_epoch(&mut Loader::new(&dataset, &options.memory_budget(budget)).unwrap())
            });
            assert_each_once(rows.collect(), 4096);
        }
    }
}

#[test]
fn token_windows_and_lists_load_when_slots_run_out() {
    let stored = Stored::ragged([40; 8192], 50_000);
    let (dataset, tokens) = (stored.open(IoMode::Read), stored.data.values::<u16>("x").unwrap());
    let options = LoaderOptions::new(100).chunk_bytes(88 * 16).lanes(128).row_numbers(true);
    let budget = tightest(&dataset, &options);
    assert_each_once(
        stored.check_epoch(&mut Loader::new(&dataset, &options.clone().memory_budget(budget)).unwrap()),
        8192,
    );

    let options = options.token_windows("x", 41, 40);
    let budget = tightest(&dataset, &options);
    for batch in Loader::new(&dataset, &options.memory_budget(budget)).unwrap().batches().map(Result::unwrap) {
        let windows = crate::cases::row_numbers(&batch).into_iter().map(|row| &tokens[row as usize * 40..][..41]);
        assert_eq!(batch.values::<u16>("x").unwrap()[..], windows.collect::<Vec<_>>().concat());
    }
}

#[test]
fn rows_far_above_the_mean_load_or_are_refused_by_name() {
    let lengths = (0..3000).map(|row| if row % 500 == 499 { 200_000 } else { 20 + row / 100 * (row / 100) });
    let stored = Stored::ragged(lengths, 100_000);
    for (shuffle, io) in SHUFFLES.into_iter().flat_map(|shuffle| [(shuffle, IoMode::Auto), (shuffle, IoMode::Read)]) {
        let options = LoaderOptions::new(8).shuffle(shuffle).chunk_bytes(4096).lanes(16).row_numbers(true);
        let mut loader = Loader::new(&stored.open(io), &options.clone().memory_budget(4 << 20)).unwrap();
        assert_each_once(stored.check_epoch(&mut loader), 3000);

        let error = Loader::new(&stored.open(io), &options.clone().memory_budget(300_000)).unwrap_err();
        assert!(error.kind() == ErrorKind::Limit && error.to_string().contains("for the longest row"), "{error}");
        let mut loader = Loader::new(&stored.open(io), &options.memory_budget(needed_by(&error))).unwrap();
        assert_each_once(stored.check_epoch(&mut loader), 3000);
    }
}

#[test]
fn ranks_together_read_little_more_than_the_data() {
    let (rows, row_bytes) = (40 << 10, 1000);
    let dataset = Stored::dense(rows, row_bytes).open(IoMode::Read);
    for world_size in [1, 3, 8] {
        let read_by = |rank| {
            let options = LoaderOptions::new(32).chunk_bytes(256 << 10).lanes(16).rank(rank, world_size);
            let mut loader = Loader::new(&dataset, &options).unwrap();
            loader.batches().for_each(|batch| drop(batch.unwrap()));
            loader.stats().bytes_read
        };
        let times = (0..world_size).map(read_by).sum::<u64>() as f64 / (rows * row_bytes) as f64;
        assert!((1.0..1.5).contains(&times), "{world_size} ranks read {times} times the data");
    }
}

#[test]
fn a_restore_reads_no_earlier_rows() {
    let dataset = Stored::dense(20_000, 1000).open(IoMode::Read);
    for shuffle in [Shuffle::None, Shuffle::Window] {
        let options = LoaderOptions::new(100).shuffle(shuffle).chunk_bytes(100_000).lanes(4);
        let mut loader = Loader::new(&dataset, &options).unwrap();
        assert_eq!(loader.batches().take(190).count(), 190);
        let mut resumed = Loader::new(&dataset, &options.resume(&loader.state())).unwrap();
        assert_eq!(resumed.stats().bytes_read, 0);
        assert_eq!(resumed.batches().count(), 10);
        let stats = resumed.stats();
        assert_eq!((stats.batches, stats.rows), (10, 1000));
        assert!((1_000_000..5_000_000).contains(&stats.bytes_read), "{stats:?}");
    }
}
