//! Files that are overwritten, cut or damaged while they are read: the old values or an error, and never a signal.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use resview::dataset::{IoMode, ScanOptions, WriteOptions};
use resview::loader::{Loader, LoaderOptions, Padding, Shuffle};
use resview::{Array, Batch, Column, Dataset, ErrorKind, Result, Writer};

use crate::cases::{SHUFFLES, row_numbers};
use crate::common;
use crate::process::{alone, run_alone, set_limit};

const ROWS: u64 = 3000;
const WIDTH: usize = 64;
const LIST: usize = 5;

/// Every version has the same layout, and no value of another.
fn value(version: u64, row: u64) -> u64 {
    version << 32 | (row + 1)
}

fn rows_of(version: u64, rows: impl Iterator<Item = u64> + Clone) -> Batch {
    let x: Vec<u64> = rows.clone().flat_map(|row| [value(version, row); WIDTH]).collect();
    let x = Array::from(x).reshape(&[rows.clone().count(), WIDTH]).unwrap();
    let lists = Column::lists(rows.map(|row| [value(version, row); LIST]));
    Batch::new([("x", Column::new(x).unwrap()), ("lists", lists)]).unwrap()
}

/// Returns its files, in row order.
fn write(path: &Path, version: u64, files: u64) -> Vec<PathBuf> {
    let options = WriteOptions::new().page_bytes(100_000);
    let mut written: Vec<PathBuf> = Vec::new();
    for file in 0..files {
        let writer = if files == 1 { Writer::create_with(path, &options) } else { Writer::append_with(path, &options) };
        let mut writer = writer.unwrap();
        writer.write(&rows_of(version, file * ROWS / files..(file + 1) * ROWS / files)).unwrap();
        if file == 0 {
            writer.write_array("w", &Array::from(vec![value(version, 0); 20_000])).unwrap();
        }
        writer.finish().unwrap();
        let parts = fs::read_dir(path.join("parts")).into_iter().flatten().map(|entry| entry.unwrap().path());
        let new = parts.into_iter().find(|part| !written.contains(part));
        written.push(new.unwrap_or(path.to_owned()));
    }
    written
}

fn check(batch: &Batch, rows: &[u64]) {
    for (name, width) in [("x", WIDTH), ("lists", LIST)] {
        let expected: Vec<u64> = rows.iter().flat_map(|&row| vec![value(1, row); width]).collect();
        assert!(batch.values::<u64>(name).unwrap()[..] == expected, "wrong values in {name}");
    }
}

/// One kind of read, which checks whatever it is given.
fn reader(kind: usize, dataset: &Dataset, seed: u64) -> Box<dyn FnMut() -> Result<()> + '_> {
    let mut rng = Rng::with_seed(seed);
    let mut some_rows = move || Vec::from_iter((0..200).map(|_| rng.u64(..ROWS)));
    let all = Vec::from_iter(0..ROWS);
    match kind {
        0 => Box::new(move || dataset.read(..).map(|batch| check(&batch, &all))),
        1 => Box::new(move || {
            some_rows().into_iter().try_for_each(|row| dataset.read(row..=row).map(|batch| check(&batch, &[row])))
        }),
        2 => Box::new(move || {
            let rows = some_rows();
            dataset.take(&rows).map(|batch| check(&batch, &rows))
        }),
        3 => Box::new(move || {
            let pages: Vec<Batch> = dataset.scan(&ScanOptions::new())?.collect::<Result<_>>()?;
            check(&common::join(&pages), &all);
            Ok(())
        }),
        4 => Box::new(|| {
            assert!(dataset.array("w")?.view::<u64>()?.iter().all(|&found| found == value(1, 0)));
            Ok(())
        }),
        _ => {
            let options = LoaderOptions::new(50).shuffle(SHUFFLES[kind % 3]).seed(seed).row_numbers(true);
            let options = match (kind - 5) / 3 {
                0 => options,
                1 => options.memory_budget(1500 << 10).chunk_bytes(20_000).lanes(8),
                _ => options.pad("lists", Padding::to(LIST)),
            };
            let mut loader = Loader::new(dataset, &options).unwrap();
            Box::new(move || {
                let rows = some_rows();
                loader.take(&rows).map(|batch| check(&batch, &rows))?;
                loader.batches().try_for_each(|batch| batch.map(|batch| check(&batch, &row_numbers(&batch))))
            })
        }
    }
}

const READERS: usize = 14;
const CHANGES: usize = 6;

fn change(kind: usize, path: &Path, other: &Path, rng: &mut Rng) {
    let file = File::options().write(true).open(path).unwrap();
    let before = file.metadata().unwrap();
    match kind {
        0 => drop(fs::copy(other, path).unwrap()),
        1 => file.write_all_at(&fs::read(other).unwrap(), 0).unwrap(),
        2 => file.set_len(rng.u64(..before.len())).unwrap(),
        3 => file.set_len(0).and_then(|()| file.set_len(before.len())).unwrap(),
        4 => (0..20).for_each(|_| file.write_all_at(b"1234", rng.u64(..before.len() - 4)).unwrap()),
        // As `cp -p` leaves it, from a source of the same age.
        _ => {
            file.write_all_at(&fs::read(other).unwrap(), 0).unwrap();
            file.set_modified(before.modified().unwrap()).unwrap();
        }
    }
}

/// Returns how many of the rounds ended in an error.
fn change_under_every_read(files: u64, rounds: usize) -> usize {
    let directory = common::scratch();
    let path = directory.path().join("old");
    let parts = write(&path, 1, files);
    let others = write(&directory.path().join("new"), 2, files);
    let mut rng = Rng::with_seed(files);
    let mut errors = 0;
    for round in 0..rounds {
        let part = rng.usize(..parts.len());
        let original = fs::read(&parts[part]).unwrap();
        // File times may be as coarse as the kernel's tick.
        std::thread::sleep(Duration::from_millis(12));
        let io = rng.choice([IoMode::Auto, IoMode::Auto, IoMode::Auto, IoMode::Read, IoMode::Direct]).unwrap();
        let dataset = common::open(&path, io).unwrap();
        let mut read = reader(round % READERS, &dataset, rng.u64(..));
        let held = (dataset.read(..10).unwrap(), dataset.read(..).unwrap());
        read().unwrap();

        let is_in_mid_call = rng.bool();
        let delay = Duration::from_micros(rng.u64(..5000));
        let has_changed = AtomicBool::new(false);
        let mut change = || {
            std::thread::sleep(delay);
            change(round / READERS % CHANGES, &parts[part], &others[part], &mut rng);
            has_changed.store(true, SeqCst);
        };
        std::thread::scope(|scope| {
            if is_in_mid_call {
                scope.spawn(change);
            } else {
                change();
            }
            while !has_changed.load(SeqCst) {
                let _ = read();
            }
        });
        if let Err(error) = read().and_then(|()| read()) {
            assert_eq!(error.path(), Some(&*parts[part]), "round {round}: {error}");
            errors += 1;
        }
        check(&held.0, &Vec::from_iter(0..10));
        check(&held.1, &Vec::from_iter(0..ROWS));
        drop(read);
        fs::write(&parts[part], original).unwrap();
    }
    errors
}

#[test]
fn a_file_that_changes_gives_its_old_values_or_an_error() {
    let rounds = 2 * READERS * CHANGES;
    assert!(change_under_every_read(1, rounds) > rounds / 2);
}

#[test]
fn so_do_more_files_than_stay_open() {
    alone("changes::so_do_more_files_than_stay_open", || {
        set_limit(libc::RLIMIT_NOFILE as _, 64);
        let rounds = READERS * CHANGES;
        assert!(change_under_every_read(20, rounds) > rounds / 2);
    });
}

#[test]
fn a_file_that_is_only_touched_renamed_or_replaced_reads_on() {
    let directory = common::scratch();
    let path = directory.path().join("data.resv");
    for io in common::MODES {
        write(&path, 1, 1);
        let dataset = common::open(&path, io).unwrap();
        let mut readers: Vec<_> = (0..READERS).map(|kind| reader(kind, &dataset, 1)).collect();
        let mut read_all = || readers.iter_mut().for_each(|read| read().unwrap());
        read_all();
        let file = File::options().write(true).open(&path).unwrap();
        write(&path, 2, 1);
        read_all();
        file.set_modified(std::time::SystemTime::now()).unwrap();
        read_all();
    }
}

#[test]
fn the_mmap_mode_gives_an_error_at_the_next_call() {
    let directory = common::scratch();
    let path = directory.path().join("old.resv");
    let other = write(&directory.path().join("new.resv"), 2, 1).remove(0);
    for (kind, cut) in (0..5).flat_map(|kind| [(kind, false), (kind, true)]) {
        write(&path, 1, 1);
        let dataset = common::open(&path, IoMode::Mmap).unwrap();
        let mut read = reader(kind, &dataset, 1);
        read().unwrap();
        std::thread::sleep(Duration::from_millis(12));
        fs::write(&path, if cut { vec![0; 100] } else { fs::read(&other).unwrap() }).unwrap();
        assert_eq!(read().unwrap_err().kind(), if cut { ErrorKind::Truncated } else { ErrorKind::Checksum });
    }
}

/// A write to a mapped page that is dirty already moves no time, and so stands in for a disk that goes bad.
#[test]
fn damage_that_leaves_no_trace_is_found_by_the_next_epoch() {
    let directory = common::scratch();
    let path = write(&directory.path().join("data.resv"), 1, 1).remove(0);
    let file = File::options().read(true).write(true).open(&path).unwrap();
    // SAFETY: only this test knows the file.
    let mut bytes = unsafe { memmap2::MmapMut::map_mut(&file) }.unwrap();
    let place = bytes.windows(8).position(|word| word == value(1, 1000).to_le_bytes()).unwrap();
    let mut flip = || {
        // SAFETY: the pointer comes from a reference.
        unsafe { std::ptr::write_volatile(&raw mut bytes[place], !bytes[place]) };
    };
    flip();
    flip();
    let dataset = Dataset::open(&path).unwrap();
    let options = LoaderOptions::new(50).shuffle(Shuffle::Full);
    let epoch = || Loader::new(&dataset, &options)?.batches().try_for_each(|batch| batch.map(drop));
    let all = Vec::from_iter(0..ROWS);
    epoch().unwrap();
    flip();
    assert_eq!(epoch().unwrap_err().kind(), ErrorKind::Checksum);
    flip();
    dataset.take(&all).unwrap();
    flip();
    assert_eq!(dataset.take(&all).unwrap_err().kind(), ErrorKind::Checksum);
}

#[test]
fn a_bus_error_in_someone_elses_mapping_still_ends_the_process() {
    let output = run_alone("changes::a_bus_error_in_someone_elses_mapping_still_ends_the_process", || {
        set_limit(libc::RLIMIT_CORE as _, 0);
        let dataset = {
            let directory = common::scratch();
            Dataset::open(&write(&directory.path().join("data.resv"), 1, 1)[0]).unwrap()
        };
        dataset.take(&[5]).unwrap();
        let file = tempfile::tempfile().unwrap();
        // SAFETY: the signal that this leads to is what the test wants.
        let empty = unsafe { memmap2::MmapOptions::new().len(4096).map(&file) }.unwrap();
        std::hint::black_box(empty[0]);
    });
    // AddressSanitizer's handler, if it came first, reports the signal and exits.
    let is_reported =
        |output: &std::process::Output| String::from_utf8_lossy(&output.stderr).contains("Sanitizer: BUS");
    assert!(output.is_none_or(|output| output.status.signal() == Some(libc::SIGBUS) || is_reported(&output)));
}
