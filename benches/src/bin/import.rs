//! Durable imports of warm files, beside copying the file, pyarrow and scikit-learn, and at a tenth of the size.
//!
//! `$PYTHON` (default `python3`) needs NumPy, pyarrow, safetensors and scikit-learn. `$RESVIEW_BENCH_MIB` sets the size
//! of the sources, and `$RESVIEW_BENCH_SOURCES` names a directory that keeps them between runs.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use resview::formats::{ImportOptions, import};
use resview_benches::{Outcome, PythonPeer, compare, peak_rss_mib, reset_peak_rss, spread, time, wanted};

const KINDS: [&str; 9] = ["npy", "parquet", "csv", "libsvm", "jsonl", "fortran", "safetensors", "arrow", "json"];

fn main() -> Outcome {
    let scratch = tempfile::tempdir_in(".")?;
    let sources = std::env::var_os("RESVIEW_BENCH_SOURCES").map_or_else(|| scratch.path().to_owned(), PathBuf::from);
    let mib = std::env::var("RESVIEW_BENCH_MIB").map_or(Ok(1040), |text| text.parse())?;
    let output = scratch.path().join("output");
    for (position, kind) in KINDS.into_iter().enumerate() {
        let cases = [format!("import {kind}"), format!("scale {kind}")];
        if position < 5 && wanted(&cases[0]) {
            beside_peer(&cases[0], kind, &source(&sources, kind, mib)?, &output)?;
        }
        if wanted(&cases[1]) {
            scale(&cases[1], [source(&sources, kind, mib / 10)?, source(&sources, kind, mib)?], &output)?;
        }
        scratch.path().read_dir()?.try_for_each(|entry| std::fs::remove_file(entry?.path()))?;
    }
    Ok(())
}

fn source(directory: &Path, kind: &str, mib: usize) -> Outcome<PathBuf> {
    let path = directory.join(format!("{kind}-{mib}.{}", kind.replace("fortran", "npy")));
    if !path.exists() {
        let mut python = Command::new(std::env::var_os("PYTHON").unwrap_or_else(|| "python3".into()));
        python.args(["-c", include_str!("../../peers/import_files.py"), kind]).arg(&path).arg(mib.to_string());
        python.status()?.success().then_some(()).ok_or("the source could not be written")?;
        File::open(&path)?.sync_all()?;
    }
    Ok(path)
}

/// Times `write`, then removes its output durably, so that the next run does not pay for that.
fn time_writing<T>(output: &Path, write: impl FnOnce() -> T) -> f64 {
    let seconds = time(write);
    std::fs::remove_file(output).unwrap();
    File::open(output.parent().unwrap()).unwrap().sync_all().unwrap();
    seconds
}

fn time_import(source: &Path, output: &Path) -> f64 {
    time_writing(output, || import([source], output, &ImportOptions::new()).unwrap())
}

fn beside_peer(case: &str, kind: &str, source: &Path, output: &Path) -> Outcome {
    let gb = source.metadata()?.len() as f64 / 1e9;
    let (case, ours) = (format!("{case}, {gb:.2} GB"), &mut || time_import(source, output));
    if kind == "npy" {
        let copy = || std::fs::copy(source, output).and_then(|_| File::open(output)?.sync_all()).unwrap();
        compare(&case, gb, "GB/s", 5, &mut [("resview", ours), ("copy and fsync", &mut || time_writing(output, copy))]);
        return Ok(());
    }
    let arguments = [kind.as_ref(), source.as_os_str(), output.as_os_str()];
    let mut peer = PythonPeer::start(include_str!("../../peers/import_peers.py"), &arguments)?;
    let name = if kind == "libsvm" { "load_svmlight_file, writing nothing" } else { "pyarrow to Arrow IPC, and fsync" };
    compare(&case, gb, "GB/s", 3, &mut [("resview", ours), (name, &mut || peer.run().unwrap())]);
    Ok(())
}

fn scale(case: &str, [small, large]: [PathBuf; 2], output: &Path) -> Outcome {
    reset_peak_rss()?;
    let rounds = [(); 3].map(|()| [time_import(&small, output), time_import(&large, output)]);
    let [small_seconds, large_seconds] = [0, 1].map(|size| spread(rounds.map(|round| round[size]).into())[1]);
    let [small_gb, large_gb] = [small.metadata()?.len(), large.metadata()?.len()].map(|bytes| bytes as f64 / 1e9);
    println!(
        "{case}\n  {small_gb:.2} GB in {small_seconds:.3} s, {large_gb:.2} GB in {large_seconds:.3} s: {:.1} times the \
         size, {:.1} times as long; peak RSS {:.0} MiB",
        large_gb / small_gb,
        large_seconds / small_seconds,
        peak_rss_mib()?
    );
    Ok(())
}
