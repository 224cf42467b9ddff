//! Warm shuffled rows to a device, beside the bus and PyTorch's DataLoader.

#[allow(dead_code)]
#[path = "loader/data.rs"]
mod data;

use std::path::Path;
use std::sync::Arc;

use data::{MIB, dense, drain, python_peer};
use resview::compute::Scaling;
use resview::cuda::{Device, PinnedResource, Stream};
use resview::loader::{Loader, LoaderOptions, Shuffle};
use resview::{DType, Dataset, RefResourceView};
use resview_benches::{Contender, Outcome, check_detects_damage, compare, time, wanted};

const ROW_BYTES: usize = 4096;
const DATA_MIB: usize = 2048;
const GIGABYTES: f64 = (DATA_MIB * MIB) as f64 / 1e9;
const BATCH: usize = 1024;
const ROUNDS: usize = 5;

type Run<'a> = Box<dyn FnMut() -> f64 + 'a>;

fn main() -> Outcome {
    let (path, device) = (dense(ROW_BYTES, DATA_MIB)?, Device::new(0)?);
    let open = |options: &LoaderOptions| Loader::on_device(&Dataset::open(&path)?, options, device);
    let full = LoaderOptions::new(BATCH).shuffle(Shuffle::Full);
    // The peers import PyTorch meanwhile.
    let peers = if wanted("peers") { peers(&path)? } else { Vec::new() };
    for options in [&full, &LoaderOptions::new(BATCH)] {
        check_detects_damage(&path, 101 << 20, || drain(&mut open(options)?))?;
    }

    let pinned = RefResourceView::<u8>::new(Arc::new(PinnedResource::zeroed(device, 512 * MIB)?))?;
    let (stream, mut target) = (Stream::new(device)?, device.zeroed::<u8>(pinned.len())?);
    let mut bus = || time(|| (0..DATA_MIB / 512).for_each(|_| stream.copy_to_device(&pinned, &mut target).unwrap()));
    let mut measure = |case: &str, mut runs: Vec<(&str, Run<'_>)>| -> Outcome {
        let mut contenders: Vec<Contender<'_>> = runs.iter_mut().map(|(name, run)| (*name, &mut **run as _)).collect();
        contenders.insert(1, ("pinned host to device", &mut bus));
        compare(&format!("{case}: 4 KiB rows to {}", device.name()?), GIGABYTES, "GB/s", ROUNDS, &mut contenders);
        Ok(())
    };
    let epochs = |options: &LoaderOptions| open(options).map(epochs_of);

    if wanted("full") {
        let small = LoaderOptions::new(256).shuffle(Shuffle::Full);
        let converted = full.clone().convert("x", DType::F16, Scaling::NONE);
        let runs = vec![
            ("full shuffle, batch 1,024, a later epoch", epochs(&full)?),
            ("opening and the first epoch", Box::new(|| time(|| drain(&mut open(&full).unwrap()).unwrap()))),
            ("batch 256", epochs(&small)?),
            ("batch 64", epochs(&LoaderOptions::new(64).shuffle(Shuffle::Full))?),
            ("batch 16", epochs(&LoaderOptions::new(16).shuffle(Shuffle::Full))?),
            ("4 threads", epochs(&full.clone().threads(4))?),
            ("converted to f16", epochs(&converted)?),
            ("resident", epochs_of(Loader::resident_on(&Dataset::open(&path)?, &full, device)?)),
        ];
        measure("full", runs)?;
    }
    if wanted("window") {
        let runs = vec![
            ("window shuffle, 4 times the budget, a later epoch", epochs(&LoaderOptions::new(BATCH))?),
            ("batch 256", epochs(&LoaderOptions::new(256))?),
            ("a budget that holds the data", epochs(&LoaderOptions::new(BATCH).memory_budget(2560 * MIB).lanes(128))?),
        ];
        measure("window", runs)?;
    }
    if !peers.is_empty() {
        let own = [("full shuffle", epochs(&full)?), ("window shuffle", epochs(&LoaderOptions::new(BATCH))?)];
        measure("peers", own.into_iter().chain(peers).collect())?;
    }
    Ok(())
}

fn epochs_of<'a>(mut loader: Loader<Device>) -> Run<'a> {
    Box::new(move || time(|| drain(&mut loader).unwrap()))
}

fn peers<'a>(path: &Path) -> Outcome<Vec<(&'static str, Run<'a>)>> {
    let start = |(name, library)| {
        let mut peer = python_peer(include_str!("../../peers/loader_torch.py"), path, ROW_BYTES, BATCH, library)?;
        Ok((name, Box::new(move || peer.run().unwrap()) as Run<'a>))
    };
    [("DataLoader, NumPy take, best of 0, 4 and 12 workers", "numpy"), ("DataLoader, threaded index_select", "torch")]
        .into_iter()
        .map(start)
        .collect()
}
