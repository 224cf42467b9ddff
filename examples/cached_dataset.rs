//! Caches Fashion-MNIST, maps it back, streams it to the GPU if there is one, and prints statistics and speeds.
//!
//! ```text
//! cargo run --release --example cached_dataset                                      # an embedded sample
//! cargo run --release --example cached_dataset -- /usr/share/datasets/fashion-mnist # all 70,000 images
//! ```

mod fashion_mnist;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use fashion_mnist::{CLASSES, PIXELS};
use resview::dataset::ScanOptions;
use resview::{Batch, Dataset, Writer};

/// Exact sums over one class's pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Totals {
    images: u64,
    sum: u64,
    sum_of_squares: u64,
}

type Statistics = [Totals; CLASSES.len()];

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<(), Box<dyn Error>> {
    let source = std::env::args_os().nth(1).map(PathBuf::from);
    let rows = fashion_mnist::load(source.as_deref())?;
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("fashion-mnist.resv");

    let start = Instant::now();
    let mut writer = Writer::create(&path)?;
    writer.write(&rows)?;
    writer.finish()?;
    let dataset = Dataset::open(&path)?;
    println!("{} rows of {}", dataset.rows(), dataset.schema());
    report("written and synced", &dataset, start);

    let start = Instant::now();
    let pages: Vec<Batch> = dataset.scan(&ScanOptions::new())?.collect::<Result<_, _>>()?;
    report("read back and verified", &dataset, start);
    let statistics = statistics_of(&pages)?;

    #[cfg(feature = "cuda")]
    match resview::cuda::Device::new(0) {
        Ok(device) => stream_to(device, &dataset, &statistics)?,
        Err(error) => println!("not streamed to a GPU: {error}"),
    }

    println!("\n{:<12} {:>7} {:>12} {:>12}", "class", "images", "mean pixel", "deviation");
    for (name, totals) in CLASSES.iter().zip(statistics) {
        let pixels = (totals.images * PIXELS as u64) as f64;
        let mean = totals.sum as f64 / pixels;
        let deviation = (totals.sum_of_squares as f64 / pixels - mean * mean).sqrt();
        println!("{name:<12} {:>7} {mean:>12.6} {deviation:>12.6}", totals.images);
    }
    Ok(())
}

#[cfg(feature = "cuda")]
fn stream_to(device: resview::cuda::Device, dataset: &Dataset, expected: &Statistics) -> Result<(), Box<dyn Error>> {
    let start = Instant::now();
    let on_device: Vec<_> = dataset.scan_to_device(device, &ScanOptions::new())?.collect::<Result<_, _>>()?;
    report(&format!("streamed to {}", device.name()?), dataset, start);

    let options = resview::cuda::TransferOptions::new();
    let returned: Vec<Batch> = on_device.iter().map(|page| page.to_host(&options)).collect::<Result<_, _>>()?;
    if statistics_of(&returned)? != *expected {
        return Err("the device's copy gives other statistics than the file".into());
    }
    println!("the device's copy gives the same statistics");
    Ok(())
}

fn statistics_of(pages: &[Batch]) -> resview::Result<Statistics> {
    let mut statistics = Statistics::default();
    for page in pages {
        let (images, labels) = (page.values::<u8>("image")?, page.values::<u8>("label")?);
        for (image, &label) in images.chunks_exact(PIXELS).zip(&labels) {
            let totals = &mut statistics[usize::from(label)];
            totals.images += 1;
            totals.sum += image.iter().map(|&pixel| u64::from(pixel)).sum::<u64>();
            totals.sum_of_squares += image.iter().map(|&pixel| u64::from(pixel).pow(2)).sum::<u64>();
        }
    }
    Ok(statistics)
}

fn report(what: &str, dataset: &Dataset, start: Instant) {
    let (bytes, seconds) = (dataset.stored_bytes() as f64, start.elapsed().as_secs_f64());
    println!("{what}: {:.1} MB in {:.2} ms, {:.2} GB/s", bytes / 1e6, seconds * 1e3, bytes / seconds / 1e9);
}
