//! Which rows come when, on which rank.

use std::collections::HashSet;

use fastrand::Rng;
use resview::dataset::IoMode;
use resview::loader::{LastBatch, Loader, LoaderOptions, REPEATED, Shuffle, State};
use resview::{Batch, Bool, Column};

use crate::cases::{RULES, Stored, assert_each_once, epoch, options_for, random_order, row_numbers};
use crate::{common, reference};

fn marked_rows(batch: &Batch) -> Vec<(u64, bool)> {
    let repeated = batch.values::<Bool>(REPEATED).ok();
    let is_repeat = |index: usize| repeated.as_ref().is_some_and(|flags| flags[index].get());
    row_numbers(batch).into_iter().enumerate().map(|(index, row)| (row, is_repeat(index))).collect()
}

/// Every rank, each with its own way of reading, which must make no difference.
fn ranks(stored: &Stored, options: &LoaderOptions, world_size: usize, rng: &mut Rng) -> Vec<Loader> {
    let make = |rank| {
        let dataset = stored.open(rng.choice(common::MODES).unwrap());
        let names = dataset.schema().fields().iter().map(|field| field.name()).filter(|_| rng.u8(..4) > 0);
        let options =
            options.clone().columns(names.collect::<Vec<_>>()).rank(rank, world_size).threads(rng.usize(1..4));
        Loader::new(&dataset, &options.memory_budget(rng.choice([8 << 20, 512 << 20]).unwrap())).unwrap()
    };
    (0..world_size).map(make).collect()
}

#[test]
fn batches_are_those_of_the_specification() {
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let (stored, order, last) = (Stored::random(rng), random_order(rng), rng.choice(RULES).unwrap());
        let (batch_size, world_size) = (rng.choice([1, 3, 16, 50]).unwrap(), rng.choice([1, 1, 2, 3, 8]).unwrap());
        let mut loaders = ranks(&stored, &options_for(order, batch_size).last(last), world_size, rng);
        for number in 0..2 {
            let expected = reference::steps(&order.epoch(&stored.sizes(), number), batch_size, world_size, last);
            let mut seen = Vec::new();
            for (rank, loader) in loaders.iter_mut().enumerate() {
                assert_eq!((loader.epoch(), loader.steps_per_epoch()), (number, expected.len() as u64), "seed {seed}");
                let batches = epoch(loader);
                assert_eq!(batches.len(), expected.len(), "seed {seed}");
                for (batch, step) in batches.iter().zip(&expected) {
                    assert_eq!(marked_rows(batch), step[rank], "seed {seed}, epoch {number}, rank {rank}");
                    let may_be_short = matches!(last, LastBatch::Keep | LastBatch::Even);
                    assert!(may_be_short || batch.rows() == batch_size, "seed {seed}");
                    stored.check(batch);
                    seen.extend(marked_rows(batch).into_iter().filter(|(_, repeat)| !repeat).map(|(row, _)| row));
                }
            }
            let (rows, global) = (stored.data.rows(), batch_size * world_size);
            match last {
                LastBatch::Drop => assert_eq!(HashSet::<u64>::from_iter(seen).len(), rows / global * global),
                _ => assert_each_once(seen, rows),
            }
        }
    }
}

/// Some global batches, as lists of rows and their marks.
fn global_batches(loaders: &mut [Loader], steps: u64) -> Vec<Vec<(u64, bool)>> {
    let mut step =
        || loaders.iter_mut().flat_map(|loader| marked_rows(&loader.next_batch().unwrap().unwrap())).collect();
    (0..steps).map(|_| step()).collect()
}

#[test]
fn a_state_resumes_on_any_world_size() {
    for seed in 0..80 {
        let rng = &mut Rng::with_seed(1000 + seed);
        let (stored, order) = (Stored::random(rng), random_order(rng));
        let last = rng.choice([LastBatch::Keep, LastBatch::Pad]).unwrap();
        let world_size = rng.choice([1, 2, 3, 6]).unwrap();
        let mut before = ranks(&stored, &options_for(order, 12 / world_size).last(last), world_size, rng);
        before.iter_mut().for_each(|loader| loader.set_epoch(seed));
        let steps = rng.u64(..=before[0].steps_per_epoch());
        let mut seen = global_batches(&mut before, steps).concat();
        let state = State::from_bytes(&before[0].state().to_bytes()).unwrap();
        assert!(before.iter().all(|loader| loader.state() == state), "seed {seed}");
        let left = before[0].steps_left();
        let unbroken = global_batches(&mut before, left);

        // The options' own order differs, and the state's must win.
        let world_size = rng.choice([1, 2, 4, 12]).unwrap();
        let mut after = ranks(&stored, &options_for(random_order(rng), 12 / world_size).last(last), world_size, rng);
        for loader in &mut after {
            loader.wait(std::time::Duration::ZERO);
            loader.restore(&state).unwrap();
            loader.set_epoch(seed);
            assert_eq!(loader.steps_left(), left, "seed {seed}");
        }
        assert_eq!(global_batches(&mut after, left), unbroken, "seed {seed}");

        let options = options_for(random_order(rng), rng.usize(1..30)).last(last).resume(&state);
        let mut resized = ranks(&stored, &options, rng.usize(1..6), rng);
        let left = resized[0].steps_left();
        seen.extend(global_batches(&mut resized, left).concat());
        assert_each_once(
            seen.into_iter().filter(|(_, repeat)| !repeat).map(|(row, _)| row).collect(),
            stored.data.rows(),
        );
    }
}

#[test]
fn the_default_rule_keeps_on_one_rank_and_is_even_on_several() {
    let dataset = Stored::dense(2, 1).open(IoMode::Auto);
    let options = LoaderOptions::new(3).shuffle(Shuffle::None).row_numbers(true);
    let only_batch = |options: LoaderOptions| {
        let [batch] = epoch(&mut Loader::new(&dataset, &options).unwrap()).try_into().unwrap();
        marked_rows(&batch)
    };
    assert_eq!(only_batch(options.clone()), [(0, false), (1, false)]);
    let even: Vec<_> = (0..3).map(|rank| only_batch(options.clone().rank(rank, 3))).collect();
    assert_eq!(even, [[(0, false)], [(1, false)], [(1, true)]]);
    let padded: Vec<_> = (0..3).map(|rank| only_batch(options.clone().rank(rank, 3).last(LastBatch::Pad))).collect();
    assert_eq!(padded, [[(0, false), (0, true), (0, true)], [(0, true), (1, false), (1, true)], [(1, true); 3]]);
    assert_eq!(only_batch(options.rank(2, 3).last(LastBatch::Keep)), []);
}

#[test]
fn even_steps_repeat_only_what_they_must_and_resume_anywhere() {
    for rows in 1..=27 {
        let dataset = Stored::dense(rows, 8).open(IoMode::Auto);
        for (batch_size, world_size) in [(1, 3), (2, 3), (3, 4), (5, 2)] {
            let options = LoaderOptions::new(batch_size).chunk_bytes(16).lanes(4).row_numbers(true);
            let mut seen = Vec::new();
            for rank in 0..world_size {
                let mut loader = Loader::new(&dataset, &options.clone().rank(rank, world_size)).unwrap();
                let mut states = vec![loader.state()];
                let mut batches = Vec::new();
                while let Some(batch) = loader.next_batch().unwrap() {
                    assert!((1..=batch_size).contains(&batch.rows()));
                    batches.push(marked_rows(&batch));
                    states.push(loader.state());
                }
                assert_eq!(batches.len(), rows.div_ceil(batch_size * world_size));
                for (step, state) in states.iter().enumerate() {
                    loader.restore(state).unwrap();
                    assert_eq!(epoch(&mut loader).iter().map(marked_rows).collect::<Vec<_>>(), batches[step..]);
                }
                seen.extend(batches.concat());
            }
            assert_eq!(seen.len(), rows.max(rows.div_ceil(batch_size * world_size) * world_size));
            assert_each_once(seen.into_iter().filter(|(_, repeat)| !repeat).map(|(row, _)| row).collect(), rows);
        }
    }
}

#[test]
fn pages_make_no_difference() {
    let lengths = || (0..3000).map(|row| row * 7919 % 90);
    let options = LoaderOptions::new(64).chunk_bytes(1000).lanes(16).row_numbers(true);
    let [small, large] = [700, 1 << 20].map(|page_bytes| {
        let stored = Stored::ragged(lengths(), page_bytes);
        stored.check_epoch(&mut Loader::new(&stored.open(IoMode::Read), &options).unwrap())
    });
    assert_eq!(small, large);
}

#[test]
fn a_global_batch_of_sorted_data_holds_most_labels() {
    let (rows, chunk_bytes) = (256 * 10 * 64, 64);
    let labels: Vec<u8> = (0..rows).map(|row| (row * 100 / rows) as u8).collect();
    let stored = Stored::new(Batch::new([("label", Column::from(labels))]).unwrap(), 1 << 20);
    let mut loader =
        Loader::new(&stored.open(IoMode::Auto), &LoaderOptions::new(256).chunk_bytes(chunk_bytes)).unwrap();
    let distinct = |batch: &Batch| HashSet::<u8>::from_iter(batch.values("label").unwrap().iter().copied()).len();
    let counts: Vec<usize> = epoch(&mut loader).iter().map(distinct).collect();
    let mean = counts.iter().sum::<usize>() as f64 / counts.len() as f64;
    assert!(mean >= 85.0, "{mean} labels in a batch");
}
