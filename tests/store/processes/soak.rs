//! Readers, appenders, rebuilds, vacuums and kills together, for `RESVIEW_SOAK_SECONDS` (default 600).

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use fastrand::Rng;
use resview::dataset::{Cache, ScanOptions, VacuumOptions, vacuum};
use resview::{Dataset, Result, Writer};

use super::limits::status;
use super::{act_if_child, child, start};
use crate::common::{MODES, open, scratch};
use crate::rows::{append, batch, files_in, hidden_in, replace, scanned};

/// Every append and every build writes one block: the numbers from a multiple of this to the next.
const BLOCK: u64 = 2000;

const ROUND: Duration = Duration::from_secs(5);

fn block(number: u64) -> std::ops::Range<u64> {
    number * BLOCK..(number + 1) * BLOCK
}

/// The blocks of a dataset, which must be whole and distinct.
fn blocks_of(dataset: &Dataset) -> Result<Vec<u64>> {
    let whole = |rows: &[u64]| {
        assert!(rows.iter().copied().eq(block(rows[0] / BLOCK)));
        rows[0] / BLOCK
    };
    let mut blocks: Vec<u64> = scanned(dataset)?.chunks(BLOCK as usize).map(whole).collect();
    blocks.sort();
    assert!(blocks.is_sorted_by(|a, b| a < b), "a block landed twice");
    Ok(blocks)
}

fn rebuild(root: &Path, number: u64) -> Result<()> {
    let cache = Cache::new(root.join("cache.resv")).key(number.to_string());
    let (dataset, _) = cache.open_or_build(|writer: &mut Writer| writer.write(&batch(block(number))))?;
    assert_eq!(blocks_of(&dataset)?, [number]);
    Ok(())
}

/// Does `step` again and again for a round, with pauses, and returns what it gave.
fn repeat<T>(seed: u64, mut step: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    let (start, mut rng, mut results) = (Instant::now(), Rng::with_seed(seed), Vec::new());
    while start.elapsed() < ROUND {
        results.push(step(&mut rng));
        thread::sleep(Duration::from_millis(rng.u64(..400)));
    }
    results
}

/// Returns the numbers of appends, builds, reads, kills and vacuums.
fn round(root: &Path, next_block: &AtomicU64) -> [usize; 5] {
    let (data, seed) = (&root.join("data"), next_block.load(Relaxed));
    let no_grace = &VacuumOptions::new().grace(Duration::ZERO);
    let fresh = |count| next_block.fetch_add(count, Relaxed);
    let append_one = |_: &mut Rng| {
        let number = fresh(1);
        append(data, block(number)).map(|_| number).unwrap()
    };
    let read = |rng: &mut Rng| {
        let dataset =
            open(&root.join(rng.choice(["data", "cache.resv"]).unwrap()), rng.choice(MODES).unwrap()).unwrap();
        let mut abandoned = dataset.scan(&ScanOptions::new()).unwrap();
        abandoned.next().unwrap().unwrap();
        assert_eq!(blocks_of(&dataset).unwrap().len() as u64 * BLOCK, dataset.rows());
    };
    let kill = |rng: &mut Rng| {
        let mut victim = start(&mut child(&[], &fresh(1000).to_string(), root));
        thread::sleep(Duration::from_micros(rng.u64(..40_000)));
        victim.kill().unwrap();
        let output = victim.wait_with_output().unwrap();
        assert_eq!(output.status.code(), None, "{}", super::message(&output));
    };
    let (appended, others) = thread::scope(|scope| {
        let appenders = [1, 2].map(|own| scope.spawn(move || repeat(seed + own, append_one)));
        let builds = scope.spawn(|| repeat(seed + 3, |_| rebuild(root, fresh(1)).unwrap()).len());
        let reads = scope.spawn(|| repeat(seed + 4, read).len());
        let vacuums = scope.spawn(|| repeat(seed + 5, |_| vacuum(data, no_grace).unwrap()).len());
        let kills = repeat(seed, kill).len();
        let [builds, reads, vacuums] = [builds, reads, vacuums].map(|thread| thread.join().unwrap());
        (appenders.map(|thread| thread.join().unwrap()).concat(), [builds, reads, kills, vacuums])
    });
    let landed = blocks_of(&Dataset::open(data).unwrap()).unwrap();
    assert!(appended.iter().all(|number| landed.contains(number)), "a finished append was lost");

    replace(data, block(fresh(1))).unwrap();
    vacuum(data, no_grace).unwrap();
    rebuild(root, fresh(1)).unwrap();
    assert_eq!((hidden_in(root), files_in(root).len()), (Vec::<PathBuf>::new(), 4));
    [appended.len(), others[0], others[1], others[2], others[3]]
}

#[test]
#[ignore = "runs for ten minutes, and must have its process to itself"]
fn memory_descriptors_and_threads_stay_flat() {
    act_if_child(|first, root| {
        let first: u64 = first.parse().unwrap();
        (first..first + 1000)
            .try_for_each(|number| append(&root.join("data"), block(number)).and_then(|_| rebuild(root, number)))
    });
    let seconds = std::env::var("RESVIEW_SOAK_SECONDS").map_or(600, |text| text.parse().unwrap());
    let (root, next_block, start) = (scratch(), AtomicU64::new(1), Instant::now());
    append(&root.path().join("data"), block(0)).and_then(|_| rebuild(root.path(), 0)).unwrap();
    let (mut samples, mut totals) = (Vec::new(), [0; 5]);
    while start.elapsed().as_secs() < seconds || samples.len() < 4 {
        let counts = round(root.path(), &next_block);
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
        // A joined thread is still counted for a moment.
        thread::sleep(Duration::from_millis(100));
        let mapped = fs::read_to_string("/proc/self/maps").unwrap().matches(".resv").count();
        samples.push((
            status("VmRSS"),
            [fs::read_dir("/proc/self/fd").unwrap().count(), status("Threads") as usize, mapped],
        ));
    }
    // The allocator's arenas take the first rounds to fill.
    let (settled, last) = (samples[samples.len() / 4], samples[samples.len() - 1]);
    println!("appends, builds, reads, kills, vacuums: {totals:?}");
    println!("resident KiB, [descriptors, threads, mapped files]: {settled:?} after a quarter, {last:?} at the end");
    assert!(samples.iter().all(|sample| sample.1 == samples[0].1), "{samples:?}");
    assert!(last.0 < settled.0 + 8 * 1024, "{samples:?}");
}
