//! Window-shuffled epochs from the disk.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use resview::loader::{Loader, LoaderOptions, Shuffle};
use resview::{Dataset, RefResourceViewMut};
use resview_benches::{Outcome, check_detects_damage, compare, evict, peak_rss_mib, reset_peak_rss, time, wanted};

use crate::BATCH;
use crate::data::{MIB, dense, drain, python_peer};

pub fn run() -> Outcome {
    for (row_bytes, budget) in [(4096, 512), (256, 512), (4096, 64), (256, 64)] {
        let case = format!("cold-{budget}-{row_bytes}: {row_bytes}-byte rows, 10 times a budget of {budget} MiB");
        if wanted(&case) {
            epoch(&case, &dense(row_bytes, 10 * budget)?, budget)?;
        }
    }
    if wanted("ranks") {
        bytes_read_by_ranks()?;
    }
    if wanted("first-batch") {
        first_batch()?;
    }
    if std::env::args().any(|argument| argument == "beyond-ram") {
        beyond_ram()?;
    }
    Ok(())
}

fn open(path: &Path, options: &LoaderOptions) -> resview::Result<Loader> {
    Loader::new(&Dataset::open(path)?, options)
}

/// The seconds that `work` takes on a cold file, and the peak resident set in MiB.
fn cold<T>(path: &Path, work: impl FnOnce() -> resview::Result<T>) -> (f64, f64) {
    evict(path).and_then(|()| reset_peak_rss()).unwrap();
    (time(|| work().unwrap()), peak_rss_mib().unwrap())
}

/// The whole file in order, by direct reads into huge pages.
fn read_directly(path: &Path, threads: usize, read_bytes: usize) -> resview::Result<()> {
    let (file, next) = (File::options().read(true).custom_flags(libc::O_DIRECT).open(path)?, AtomicU64::new(0));
    let mut memory = RefResourceViewMut::<u8>::zeroed(threads * read_bytes)?;
    let read = |buffer: &mut [u8]| -> resview::Result<()> {
        while file.read_at(buffer, next.fetch_add(read_bytes as u64, Relaxed))? > 0 {}
        Ok(())
    };
    std::thread::scope(|scope| {
        let readers: Vec<_> = memory.chunks_mut(read_bytes).map(|buffer| scope.spawn(|| read(buffer))).collect();
        readers.into_iter().try_for_each(|reader| reader.join().unwrap())
    })
}

fn epoch(case: &str, path: &Path, budget: usize) -> Outcome {
    let options = LoaderOptions::new(BATCH).memory_budget(budget * MIB);
    evict(path)?;
    check_detects_damage(path, 101 << 20, || drain(&mut open(path, &options)?))?;
    let (mut peak, chunk_bytes) = (0f64, budget * MIB / 512);
    let mut load = || {
        let (seconds, resident) =
            cold(path, || open(path, &options).and_then(|mut loader| Ok((drain(&mut loader)?, loader))));
        peak = peak.max(resident);
        seconds
    };
    compare(
        case,
        path.metadata()?.len() as f64 / 1e9,
        "GB/s",
        if budget > 64 { 3 } else { 5 },
        &mut [
            ("window shuffle", &mut load),
            ("sequential direct I/O, 8 threads of 1 MiB", &mut || cold(path, || read_directly(path, 8, MIB)).0),
            ("the same in reads of one chunk, on 32 threads", &mut || {
                cold(path, || read_directly(path, 32, chunk_bytes)).0
            }),
        ],
    );
    println!("  peak RSS of the process: {peak:.0} MiB");
    Ok(())
}

/// Bytes that this process has had fetched from the disk, by the kernel's count.
fn bytes_fetched() -> Outcome<u64> {
    let counts = std::fs::read_to_string("/proc/self/io")?;
    Ok(counts.lines().find_map(|line| line.strip_prefix("read_bytes: ")).ok_or("no read_bytes")?.parse()?)
}

fn bytes_read_by_ranks() -> Outcome {
    let path = dense(4096, 640)?;
    let data = path.metadata()?.len() as f64;
    println!("ranks: bytes read by all ranks in one epoch, over the data; 640 MiB of 4 KiB rows, a budget of 64 MiB");
    for (world_size, batch_size) in [(1, BATCH), (3, BATCH), (8, BATCH), (64, BATCH), (3, 10), (8, 10), (64, 10)] {
        let (before, mut counted) = (bytes_fetched()?, 0);
        for rank in 0..world_size {
            evict(&path)?;
            let mut loader =
                open(&path, &LoaderOptions::new(batch_size).memory_budget(64 * MIB).rank(rank, world_size))?;
            drain(&mut loader)?;
            counted += loader.stats().bytes_read;
        }
        let (counted, fetched) = (counted as f64 / data, (bytes_fetched()? - before) as f64 / data);
        println!(
            "  {world_size:>2} ranks of {batch_size:>3} rows: {counted:.2} by the loaders' count, {fetched:.2} by the kernel's"
        );
    }
    Ok(())
}

fn first_batch() -> Outcome {
    let (small, large) = (dense(256, 512)?, dense(256, 5120)?);
    for (name, options) in [
        ("window shuffle", LoaderOptions::new(BATCH)),
        ("window shuffle, 64 MiB budget", LoaderOptions::new(BATCH).memory_budget(64 * MIB)),
        ("full shuffle", LoaderOptions::new(BATCH).shuffle(Shuffle::Full)),
    ] {
        let mut peaks = [0f64; 2];
        let first = |path, peak: &mut f64| {
            let (seconds, resident) =
                cold(path, || open(path, &options).and_then(|mut loader| Ok((loader.next_batch()?, loader))));
            *peak = peak.max(resident);
            seconds
        };
        let [small_peak, large_peak] = &mut peaks;
        compare(
            &format!("first-batch: cold, {name}"),
            1.0,
            "a second",
            5,
            &mut [("2 Mi rows", &mut || first(&small, small_peak)), ("20 Mi rows", &mut || first(&large, large_peak))],
        );
        println!("  peak RSS: {:.0} and {:.0} MiB", peaks[0], peaks[1]);
    }
    Ok(())
}

/// One epoch over a file of 1.2 times the machine's memory.
fn beyond_ram() -> Outcome {
    const ROW_BYTES: usize = 4096;
    let memory = std::fs::read_to_string("/proc/meminfo")?;
    let ram_mib = memory.split_whitespace().nth(1).ok_or("no MemTotal")?.parse::<usize>()? / 1024;
    let path = dense(ROW_BYTES, ram_mib + ram_mib / 5)?;
    let (bytes, rows) = (path.metadata()?.len() as f64, Dataset::open(&path)?.rows() as f64);
    println!("beyond-ram: {:.1} GB of 4 KiB rows, {ram_mib} MiB of RAM", bytes / 1e9);
    let (own, peak) = cold(&path, || drain(&mut open(&path, &LoaderOptions::new(BATCH))?));
    let report = |name: &str, seconds: f64| {
        println!("  {name:<52} {:>12.0} rows/s   ratio {:.2}", rows / seconds, seconds / own)
    };
    println!("  {:<52} {:>12.0} rows/s   peak RSS {peak:.0} MiB", "window shuffle", rows / own);
    report("sequential direct I/O, 8 threads of 1 MiB", cold(&path, || read_directly(&path, 8, MIB)).0);

    // The peers start with a full page cache, as in a long run, so that most of their rows need no read.
    let (mut file, mut buffer) = (File::open(&path)?, vec![0; 16 * MIB]);
    while file.read(&mut buffer)? > 0 {}
    for advice in ["MADV_RANDOM", "MADV_NORMAL"] {
        let mut peer = python_peer(include_str!("../../../peers/loader_memmap.py"), &path, ROW_BYTES, BATCH, advice)?;
        (0..3).try_for_each(|_| peer.run().map(|seconds| report(&format!("np.memmap, {advice}"), seconds)))?;
    }
    Ok(())
}
