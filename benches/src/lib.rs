//! What the benchmarks share: interleaved timing, one report format, and control of the page cache.
//!
//! Each file in `src/bin` is one benchmark. Its arguments, if any, pick the cases whose names contain them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

/// The result of a benchmark's `main`.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Whether the command line asks for this case.
pub fn wanted(case: &str) -> bool {
    let mut filters = std::env::args().skip(1).peekable();
    filters.peek().is_none() || filters.any(|filter| case.contains(&filter))
}

/// The seconds that `work` takes. Its result is dropped after the clock stops.
pub fn time<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    let _result = std::hint::black_box(work());
    start.elapsed().as_secs_f64()
}

/// One contender: its name, and a run that returns the seconds it measured.
pub type Contender<'a> = (&'a str, &'a mut dyn FnMut() -> f64);

/// Runs the contenders in turn for `rounds` rounds after one that is dropped, and prints a line for each:
/// `amount` over its median time in `unit`s, and how many times faster the first contender is, with the range of
/// that ratio over the rounds.
pub fn compare(case: &str, amount: f64, unit: &str, rounds: usize, contenders: &mut [Contender<'_>]) {
    let mut seconds = vec![Vec::new(); contenders.len()];
    for round in 0..=rounds {
        for turn in 0..contenders.len() {
            // Each round starts with another contender, so that none always follows the same one.
            let index = (turn + round) % contenders.len();
            let taken = (contenders[index].1)();
            if round > 0 {
                seconds[index].push(taken);
            }
        }
    }
    println!("{case}");
    for (index, ((name, _), own)) in contenders.iter().zip(&seconds).enumerate() {
        print!("  {name:<52} {:>12.3} {unit}", amount / spread(own.clone())[1]);
        if index > 0 {
            let [low, median, high] = spread(own.iter().zip(&seconds[0]).map(|(own, first)| own / first).collect());
            print!("   ratio {median:.2} ({low:.2} to {high:.2})");
        }
        println!();
    }
}

/// The lowest, median and highest value.
pub fn spread(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [values[0], values[values.len() / 2], values[values.len() - 1]]
}

/// Seeded random bytes.
pub fn random_bytes(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Drops a synced, unmapped file from the page cache.
pub fn evict(path: &Path) -> Outcome {
    let file = File::open(path)?;
    // SAFETY: the descriptor is open, and the call touches no memory of this process.
    match unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) } {
        0 => Ok(()),
        code => Err(std::io::Error::from_raw_os_error(code).into()),
    }
}

/// Flips one bit of a file, runs `read`, flips it back, and fails unless `read` reported a checksum mismatch.
pub fn check_detects_damage<T>(path: &Path, offset: u64, read: impl FnOnce() -> resview::Result<T>) -> Outcome {
    use std::os::unix::fs::FileExt;
    let file = File::options().read(true).write(true).open(path)?;
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset)?;
    file.write_all_at(&[byte[0] ^ 1], offset)?;
    let detected = read().is_err_and(|error| error.kind() == resview::ErrorKind::Checksum);
    file.write_all_at(&byte, offset)?;
    file.sync_all()?;
    if detected { Ok(()) } else { Err("a planted flipped bit went unnoticed".into()) }
}

/// This process's peak resident set since it started or since [`reset_peak_rss`], in MiB.
pub fn peak_rss_mib() -> Outcome<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

/// Starts the peak afresh from the present resident set.
pub fn reset_peak_rss() -> Outcome {
    Ok(std::fs::write("/proc/self/clear_refs", "5")?)
}

/// A Python script that times one run for each line of its input and prints the seconds, so that it can take turns
/// with Rust contenders. It runs in `$PYTHON`, or `python3`.
#[derive(Debug)]
pub struct PythonPeer(Child, BufReader<ChildStdout>);

impl PythonPeer {
    /// Starts the script with these arguments.
    pub fn start(script: &str, arguments: &[&OsStr]) -> Outcome<Self> {
        let mut python = Command::new(std::env::var_os("PYTHON").unwrap_or_else(|| "python3".into()));
        let mut child =
            python.args(["-c", script]).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().ok_or("no output")?);
        Ok(Self(child, output))
    }

    /// The seconds of one run.
    pub fn run(&mut self) -> Outcome<f64> {
        writeln!(self.0.stdin.as_ref().ok_or("no input")?)?;
        let mut line = String::new();
        self.1.read_line(&mut line)?;
        Ok(line.trim().parse().map_err(|_| format!("the Python peer printed {line:?}"))?)
    }
}

impl Drop for PythonPeer {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.0.wait();
    }
}
