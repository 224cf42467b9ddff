//! Ownership of batches, damage, epochs, drops and forks.

use std::time::Duration;

use resview::ErrorKind;
use resview::dataset::IoMode;
use resview::loader::{Loader, LoaderOptions, Shuffle};

use crate::cases::{SHUFFLES, Stored, assert_each_once, epoch, row_numbers};
use crate::common;

fn small_chunks(batch_size: usize) -> LoaderOptions {
    LoaderOptions::new(batch_size).chunk_bytes(4096).lanes(8).memory_budget(2 << 20).row_numbers(true)
}

#[test]
fn held_batches_stay_intact_beyond_the_budget_and_the_loader() {
    let stored = Stored::dense(4000, 1000);
    for io in [IoMode::Auto, IoMode::Read] {
        let mut loader = Loader::new(&stored.open(io), &small_chunks(50)).unwrap();
        let held = epoch(&mut loader);
        for batch in loader.batches() {
            for (_, column) in batch.unwrap().into_columns() {
                column.into_values().into_bytes().try_into_mut().expect("batches are unique").fill(0xff);
            }
        }
        drop(loader);
        held.iter().for_each(|batch| stored.check(batch));
    }
}

#[test]
fn a_flipped_bit_stops_the_loader_in_front_of_the_batch_that_needs_it() {
    let stored = Stored::dense(3000, 1000);
    let mut bytes = std::fs::read(&stored.path).unwrap();
    bytes[1_500_000] ^= 1;
    std::fs::write(&stored.path, bytes).unwrap();
    for (shuffle, io) in SHUFFLES.into_iter().flat_map(|shuffle| common::MODES.map(|io| (shuffle, io))) {
        for budget in [2 << 20, 64 << 20] {
            let options = small_chunks(10).shuffle(shuffle).memory_budget(budget);
            let mut loader = Loader::new(&stored.open(io), &options).unwrap();
            let error = loader.batches().find_map(|batch| batch.map(|batch| stored.check(&batch)).err()).unwrap();
            let place = (error.kind(), error.path(), error.column(), error.page());
            assert_eq!(place, (ErrorKind::Checksum, Some(&*stored.path), Some("x"), Some(1)), "{error}");
            let stopped = loader.state();
            assert_eq!(stopped.position(), loader.stats().rows);
            assert_eq!(loader.next_batch().unwrap_err().kind(), ErrorKind::Checksum);
            assert_eq!(loader.state(), stopped);
        }
    }
}

#[test]
fn epochs_follow_each_other_and_can_be_chosen() {
    let stored = Stored::dense(500, 200);
    let mut loader = Loader::new(&stored.open(IoMode::Read), &small_chunks(64)).unwrap();
    let epochs: Vec<Vec<u64>> = (0..3).map(|_| stored.check_epoch(&mut loader)).collect();
    assert!(epochs[0] != epochs[1] && epochs[1] != epochs[2]);

    loader.set_epoch(1);
    let first = row_numbers(&loader.next_batch().unwrap().unwrap());
    loader.set_epoch(1);
    assert_eq!([first, stored.check_epoch(&mut loader)].concat(), epochs[1]);

    loader.set_epoch(0);
    assert_eq!(loader.batches().take(8).count(), 8);
    loader.set_epoch(1);
    assert_eq!(loader.batches().take(3).count(), 3);
    loader.rewind();
    assert_eq!(stored.check_epoch(&mut loader), epochs[1]);
}

#[test]
fn reading_runs_on_into_the_next_epoch() {
    let stored = Stored::dense(1024, 1024);
    let options = small_chunks(64).shuffle(Shuffle::None).chunk_bytes(64 << 10).memory_budget(64 << 20);
    let mut loader = Loader::new(&stored.open(IoMode::Read), &options).unwrap();
    assert_eq!(loader.batches().take(16).count(), 16);
    for _ in 0..30_000 {
        if loader.stats().bytes_read > 1 << 20 {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    panic!("nothing of the next epoch was read");
}

#[test]
fn polling_gets_every_batch() {
    let stored = Stored::dense(2000, 1000);
    let mut loader = Loader::new(&stored.open(IoMode::Read), &small_chunks(10)).unwrap();
    let mut rows = Vec::new();
    while loader.steps_left() > 0 {
        while !loader.wait(Duration::from_micros(20)) {}
        let waited = loader.stats().waited;
        rows.extend(row_numbers(&loader.next_batch().unwrap().unwrap()));
        assert_eq!(loader.stats().waited, waited);
    }
    assert!(loader.wait(Duration::MAX) && loader.stats().waited > Duration::ZERO);
    assert_each_once(rows, 2000);
}

#[test]
fn a_loader_can_be_dropped_at_any_point() {
    let stored = Stored::ragged((0..3000).map(|row| row % 700), 100_000);
    for steps in 0..40 {
        let options = small_chunks(16).shuffle(SHUFFLES[steps % 3]).threads(3);
        let mut loader = Loader::new(&stored.open(common::MODES[steps % 4]), &options).unwrap();
        loader.wait(Duration::ZERO);
        loader.batches().take(steps).for_each(|batch| stored.check(&batch.unwrap()));
        std::thread::spawn(|| drop(loader)).join().unwrap();
    }
}

#[test]
fn making_a_loader_of_ragged_rows_can_be_cancelled() {
    let progress = resview::Progress::new();
    let (dataset, options) = (Stored::ragged([50; 2000], 9000).open(IoMode::Auto), small_chunks(4).progress(&progress));
    Loader::new(&dataset, &options).unwrap();
    assert_eq!((progress.done(), progress.total()), (16_000, 16_000));
    progress.cancel();
    assert_eq!(Loader::new(&dataset, &options).unwrap_err().kind(), ErrorKind::Cancelled);
}

#[cfg(target_os = "linux")]
#[test]
fn a_forked_child_goes_on_or_drops_without_the_threads() {
    let stored = Stored::dense(3000, 1000);
    for round in 0..8 {
        let io = [IoMode::Auto, IoMode::Read][round % 2];
        let options = small_chunks(10).shuffle(SHUFFLES[round % 3]);
        let expected = stored.check_epoch(&mut Loader::new(&stored.open(io), &options).unwrap());
        let mut loader = Loader::new(&stored.open(io), &options).unwrap();
        let held = loader.next_batch().unwrap();
        // SAFETY: the child leaves by `_exit`, and an alarm ends it if it hangs.
        let child = unsafe { libc::fork() };
        if child == 0 {
            // SAFETY: no preconditions.
            unsafe { libc::alarm(50) };
            let run = std::panic::AssertUnwindSafe(|| {
                assert!(round >= 6 || stored.check_epoch(&mut loader) == expected[10..]);
                drop((held, loader));
            });
            // SAFETY: no preconditions.
            unsafe { libc::_exit(std::panic::catch_unwind(run).is_err().into()) };
        }
        assert_eq!(stored.check_epoch(&mut loader), expected[10..]);
        let mut status = -1;
        // SAFETY: the call writes one integer, to `status`.
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0), "round {round}");
    }
}
