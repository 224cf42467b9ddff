//! Fills a `SyncedMemory` with seeded Gaussian values on the host, and checks their mean and variance from the
//! device's copy. Needs a CUDA device.
//!
//! ```text
//! cargo run --release --example synced_memory
//! ```

use std::f64::consts::TAU;

use resview::compute::{Compute, Predicate};
use resview::cuda::{Device, Stream, SyncedMemory};

const LEN: usize = 1 << 20;
const MEAN: f64 = 3.0;
const DEVIATION: f64 = 2.0;

/// The Box-Muller transform.
fn gaussian(random: &mut fastrand::Rng) -> f64 {
    MEAN + DEVIATION * (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos()
}

fn main() -> resview::Result<()> {
    let mut values = SyncedMemory::<f32>::new(LEN);
    let mut random = fastrand::Rng::with_seed(1701);
    values.host_mut()?.fill_with(|| gaussian(&mut random) as f32);

    let stream = Stream::new(Device::new(0)?)?;
    values.push_async(&stream)?;
    let on_device = values.device(&stream)?;
    let near = Predicate::within((MEAN - DEVIATION) as f32..=(MEAN + DEVIATION) as f32);
    let share = stream.count_if(on_device, &near)? as f64 / LEN as f64;

    let copy = stream.download(on_device)?;
    let mean = copy.iter().map(|&value| f64::from(value)).sum::<f64>() / LEN as f64;
    let variance = copy.iter().map(|&value| (f64::from(value) - mean).powi(2)).sum::<f64>() / (LEN - 1) as f64;
    println!("mean {mean:.4}, variance {variance:.4}, {:.2}% within one deviation", 100.0 * share);

    // Five standard errors each.
    assert!((mean - MEAN).abs() < 5.0 * DEVIATION / (LEN as f64).sqrt());
    assert!((variance / DEVIATION.powi(2) - 1.0).abs() < 5.0 * (2.0 / LEN as f64).sqrt());
    Ok(())
}
