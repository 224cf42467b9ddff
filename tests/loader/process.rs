//! What a loader takes of its process: descriptors, mappings, threads and memory.

use std::process::{Command, Output};

use resview::dataset::{CommitOptions, IoMode, WriteOptions, commit};
use resview::loader::{LastBatch, Loader, LoaderOptions, Padding, Shuffle};
use resview::{Batch, Column, ErrorKind, Writer};

use crate::cases::{SHUFFLES, Stored, assert_each_once, row_numbers};
use crate::common;

/// Runs `body` as the only test of a new process, and gives that process's output outside it. `name` is the calling
/// test's.
pub fn run_alone(name: &str, body: impl FnOnce()) -> Option<Output> {
    const MARK: &str = "RESVIEW_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        body();
        return None;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", name, "--include-ignored", "--nocapture"]).env(MARK, "1");
    // The freed memory that glibc keeps for reuse would look like a leak.
    command.envs([("MALLOC_MMAP_THRESHOLD_", "131072"), ("MALLOC_TRIM_THRESHOLD_", "131072")]);
    Some(command.env("MALLOC_ARENA_MAX", "1").output().unwrap())
}

/// As [`run_alone`], for a body that must pass.
pub fn alone(name: &str, body: impl FnOnce()) {
    let Some(output) = run_alone(name, body) else { return };
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains(" 1 passed"), "{printed}");
    print!("{printed}");
}

fn status_bytes(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    value.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

#[derive(Debug)]
pub struct Usage {
    loader_threads: usize,
    descriptors: usize,
    /// Includes pinned memory.
    resident_bytes: usize,
}

impl Usage {
    pub fn now() -> Self {
        // A joined thread stays listed for a moment.
        std::thread::sleep(std::time::Duration::from_millis(100));
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        let names = tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok());
        Self {
            loader_threads: names.filter(|name| name.starts_with("resview-") && name != "resview-release\n").count(),
            descriptors: std::fs::read_dir("/proc/self/fd").unwrap().count(),
            resident_bytes: status_bytes("VmRSS:"),
        }
    }

    pub fn assert_flat(&self, slack_bytes: usize) {
        let now = Self::now();
        println!("before: {self:?}; after: {now:?}");
        assert_eq!((now.loader_threads, now.descriptors), (0, self.descriptors));
        assert!(now.resident_bytes <= self.resident_bytes + slack_bytes);
    }
}

/// Sets a soft limit, and returns the former one.
pub fn set_limit(resource: u32, value: u64) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes one `rlimit`.
    assert_eq!(unsafe { libc::getrlimit(resource as _, &mut limit) }, 0);
    let former = std::mem::replace(&mut limit.rlim_cur, value);
    // SAFETY: the call reads one `rlimit`.
    assert_eq!(unsafe { libc::setrlimit(resource as _, &limit) }, 0);
    former
}

#[test]
fn loaders_dropped_in_mid_flight_leave_nothing_behind() {
    alone("process::loaders_dropped_in_mid_flight_leave_nothing_behind", || {
        let stored = Stored::dense(8 << 10, 1024);
        let start = |round: usize| {
            let options = LoaderOptions::new(200).shuffle(SHUFFLES[round % 3]).chunk_bytes(128 << 10).lanes(8);
            let mut loader = Loader::new(&stored.open(common::MODES[round % 4]), &options).unwrap();
            assert_eq!(loader.batches().take(1 + round % 5).map(Result::unwrap).count(), 1 + round % 5);
            loader
        };
        (0..24).for_each(|round| drop(start(round)));
        let running = start(0);
        assert!(Usage::now().loader_threads > 0);
        drop(running);
        let before = Usage::now();
        (0..96).for_each(|round| drop(start(round)));
        before.assert_flat(16 << 20);
    });
}

/// The allocator would hand the same addresses out again too, but on fresh pages.
#[test]
fn dropped_batches_are_recycled() {
    alone("process::dropped_batches_are_recycled", || {
        let faults = || -> usize {
            let status = std::fs::read_to_string("/proc/self/stat").unwrap();
            status.rsplit(')').next().unwrap().split_whitespace().nth(7).unwrap().parse().unwrap()
        };
        let dataset = Stored::dense(8 << 10, 4096).open(IoMode::Auto);
        let mut loader = Loader::new(&dataset, &LoaderOptions::new(256).threads(2)).unwrap();
        let mut epoch = || loader.batches().for_each(|batch| drop(batch.unwrap()));
        epoch();
        let before = faults();
        (0..8).for_each(|_| epoch());
        let pages_handed_over = 8 * (8 << 10);
        assert!(faults() - before < pages_handed_over / 8, "{} faults", faults() - before);
    });
}

/// Counts the process's own memory, so nothing that a window, a pool or their bookkeeping holds can escape it.
#[test]
fn what_a_loader_holds_stays_within_its_budget() {
    alone("process::what_a_loader_holds_stays_within_its_budget", || {
        const BUDGET: usize = 24 << 20;
        // The threads' stacks, and the batch in hand.
        const SLACK: usize = 3 << 20;
        let wide = (0..1500).map(|column| (format!("c{column}"), Column::from(vec![1f32; 6000])));
        let datasets = [
            Stored::dense(48 << 10, 1024),
            Stored::dense(16 << 10, 1024),
            Stored::ragged((0..40_000).map(|row| row * 7919 % 1200), 1 << 20),
            Stored::new(Batch::new(wide).unwrap(), 1500 << 10),
        ];
        for (number, stored) in datasets.iter().enumerate() {
            let mut most_of_all = 0;
            for (shuffle, io) in SHUFFLES.into_iter().zip([IoMode::Read, IoMode::Auto, IoMode::Auto]) {
                let dataset = stored.open(io);
                let before = status_bytes("RssAnon:");
                let options = LoaderOptions::new(32).shuffle(shuffle).memory_budget(BUDGET).threads(4);
                let mut loader = Loader::new(&dataset, &options).unwrap();
                let mut most = 0;
                for step in 0..if number == 3 { 30 } else { 2 * loader.steps_per_epoch() } {
                    drop(loader.next_batch().unwrap());
                    if step % 100 == 20 {
                        // Lets the threads run as far ahead as they may.
                        std::thread::sleep(std::time::Duration::from_millis(20));
                    }
                    most = most.max(status_bytes("RssAnon:").saturating_sub(before));
                }
                assert!(most <= BUDGET + SLACK, "dataset {number}, {shuffle:?}: {most} bytes");
                most_of_all = most_of_all.max(most);
            }
            assert!(most_of_all > BUDGET / 8, "dataset {number}: only {most_of_all} bytes were seen");
        }
    });
}

#[test]
fn any_limit_on_the_address_space_gives_batches_or_an_error() {
    alone("process::any_limit_on_the_address_space_gives_batches_or_an_error", || {
        let dataset = Stored::ragged((0..6000).map(|row| row % 2000), 1 << 20).open(IoMode::Auto);
        let mut outcomes = [0; 2];
        for (round, room) in (1..200).step_by(3).enumerate() {
            let options = LoaderOptions::new(200).shuffle([Shuffle::Full, Shuffle::Window][round % 2]);
            let options = if round % 4 == 1 { options.memory_budget(8 << 20) } else { options };
            let former = set_limit(libc::RLIMIT_AS as _, status_bytes("VmSize:") as u64 + (room << 20));
            let held =
                Loader::new(&dataset, &options).and_then(|mut loader| loader.batches().collect::<Result<Vec<_>, _>>());
            set_limit(libc::RLIMIT_AS as _, former);
            outcomes[usize::from(held.is_ok())] += 1;
            held.err().inspect(|error| assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}"));
        }
        assert!(outcomes.iter().all(|&count| count > 0), "{outcomes:?}");
    });
}

#[test]
fn running_out_of_memory_is_an_error_and_the_epoch_goes_on_afterwards() {
    alone("process::running_out_of_memory_is_an_error_and_the_epoch_goes_on_afterwards", || {
        let stored = Stored::dense(2 << 10, 4096);
        let options = LoaderOptions::new(64).lanes(4).row_numbers(true);
        let mut loader = Loader::new(&stored.open(IoMode::Read), &options).unwrap();
        let former = set_limit(libc::RLIMIT_AS as _, status_bytes("VmSize:") as u64 + (4 << 20));
        let refused = loader.next_batch().map(drop);
        set_limit(libc::RLIMIT_AS as _, former);
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::OutOfMemory);
        assert_each_once(stored.check_epoch(&mut loader), 2 << 10);

        // Batches that a budget allows and no machine has room for.
        let dataset = Stored::ragged([3; 10], 1000).open(IoMode::Auto);
        let wide = LoaderOptions::new(4).pad("x", Padding::to(1 << 50));
        for options in [wide, LoaderOptions::new(1 << 47).last(LastBatch::Pad)] {
            let mut loader = Loader::new(&dataset, &options.memory_budget(usize::MAX)).unwrap();
            assert_eq!(loader.next_batch().unwrap_err().kind(), ErrorKind::OutOfMemory);
        }
    });
}

/// More files than a loader maps, and fewer.
#[test]
fn thousands_of_files_load_with_few_descriptors() {
    alone("process::thousands_of_files_load_with_few_descriptors", || {
        const ROWS_PER_FILE: usize = 3;
        set_limit(libc::RLIMIT_NOFILE as _, 256);
        // In memory if possible, since each file is synced.
        let directory = tempfile::tempdir_in("/dev/shm").unwrap_or_else(|_| common::scratch());
        let mut written = 0;
        for files in [600, 8300] {
            let write_part = |file: usize| {
                let numbers: Vec<u64> = (file * ROWS_PER_FILE..).take(ROWS_PER_FILE).map(|row| row as u64).collect();
                let mut writer = Writer::create_part(directory.path(), &WriteOptions::new()).unwrap();
                writer.write(&Batch::new([("x", Column::from(numbers))]).unwrap()).unwrap();
                writer.finish_part().unwrap()
            };
            let parts: Vec<_> = (std::mem::replace(&mut written, files)..files).map(write_part).collect();
            commit(directory.path(), &parts, &CommitOptions::new()).unwrap();
            let dataset = common::open(directory.path(), IoMode::Auto).unwrap();
            for shuffle in SHUFFLES {
                let options = LoaderOptions::new(500).shuffle(shuffle).chunk_bytes(400).lanes(16).row_numbers(true);
                let (mut loader, mut seen) = (Loader::new(&dataset, &options).unwrap(), Vec::new());
                for batch in loader.batches().map(Result::unwrap) {
                    assert_eq!(batch.values::<u64>("x").unwrap()[..], row_numbers(&batch));
                    seen.extend(row_numbers(&batch));
                }
                assert_eq!(loader.take(&[1700, 5]).unwrap().values::<u64>("x").unwrap()[..], [1700, 5]);
                assert!(std::fs::read_to_string("/proc/self/maps").unwrap().lines().count() < 2000);
                assert_each_once(seen, files * ROWS_PER_FILE);
            }
        }
    });
}
