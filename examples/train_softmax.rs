//! Trains a softmax classifier on Fashion-MNIST with less memory than the data takes. A second run is stopped midway
//! and resumed from its checkpoint, and must end with the same weights.
//!
//! ```text
//! cargo run --release --example train_softmax                                      # an embedded sample
//! cargo run --release --example train_softmax -- /usr/share/datasets/fashion-mnist # all 70,000 images
//! ```

mod fashion_mnist;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use fashion_mnist::{CLASSES, PIXELS};
use resview::compute::Scaling;
use resview::loader::{Loader, LoaderOptions, Shuffle, State};
use resview::{Array, Batch, DType, Dataset, Writer};

const EPOCHS: u64 = 4;
const BATCH_SIZE: usize = 16;
const LEARNING_RATE: f32 = 0.04;

/// For each class, a weight for each pixel and then a bias.
#[derive(PartialEq)]
struct Model(Vec<f32>);

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<(), Box<dyn Error>> {
    let source = std::env::args_os().nth(1).map(PathBuf::from);
    let (rows, directory) = (fashion_mnist::load(source.as_deref())?, tempfile::tempdir()?);
    let training_rows = rows.rows() * 6 / 7;
    let training = store(&directory.path().join("train.resv"), &rows.slice(..training_rows)?)?;
    let test = store(&directory.path().join("test.resv"), &rows.slice(training_rows..)?)?;
    drop(rows);

    let budget = (training.stored_bytes() as usize / 8).max(800_000);
    println!("{training_rows} images in {} bytes, and a memory budget of {budget}", training.stored_bytes());
    let scaled = LoaderOptions::new(BATCH_SIZE).convert("image", DType::F32, Scaling::new(1.0 / 255.0, 0.0));
    let options = scaled.clone().memory_budget(budget).seed(1);

    let (mut unbroken, mut loader, start) = (Model::new(), Loader::new(&training, &options)?, Instant::now());
    train(&mut unbroken, &mut loader, None)?;
    let (stats, elapsed) = (loader.stats(), start.elapsed());
    println!("unbroken: {} steps in {elapsed:.2?}, of which {:.2?} waiting for data", stats.batches, stats.waited);

    let checkpoint = directory.path().join("checkpoint.resv");
    let (mut stopped, mut loader) = (Model::new(), Loader::new(&training, &options)?);
    train(&mut stopped, &mut loader, Some(stats.batches * 2 / 5))?;
    save(&checkpoint, &stopped, &loader.state())?;
    drop((stopped, loader));

    let (mut resumed, state) = load(&checkpoint)?;
    println!("stopped and resumed in epoch {} after {} rows", state.epoch(), state.position());
    train(&mut resumed, &mut Loader::new(&training, &options.resume(&state))?, None)?;
    if resumed != unbroken {
        return Err("the resumed run ended with other weights".into());
    }
    println!("both runs ended with the same weights");

    let mut correct = 0;
    for batch in Loader::new(&test, &scaled.shuffle(Shuffle::None))?.batches() {
        correct += resumed.count_correct(&batch?)?;
    }
    println!("accuracy on {} other images: {:.1}%", test.rows(), 100.0 * correct as f64 / test.rows() as f64);
    Ok(())
}

fn store(path: &Path, rows: &Batch) -> resview::Result<Dataset> {
    let mut writer = Writer::create(path)?;
    writer.write(rows)?;
    writer.finish()?;
    Dataset::open(path)
}

/// Trains to the end of the last epoch, or until the loader has given `stop_after` batches.
fn train(model: &mut Model, loader: &mut Loader, stop_after: Option<u64>) -> resview::Result<()> {
    while loader.epoch() < EPOCHS && stop_after != Some(loader.stats().batches) {
        if let Some(batch) = loader.next_batch()? {
            model.learn(&batch, LEARNING_RATE / (1 + loader.epoch()) as f32)?;
        }
    }
    Ok(())
}

/// One file holds the weights and the loader's state, so they cannot get out of step.
fn save(path: &Path, model: &Model, state: &State) -> resview::Result<()> {
    let mut writer = Writer::create(path)?;
    writer.write_array("weights", &Array::from(model.0.clone()))?;
    writer.write_array("loader", &Array::from(state.to_bytes()))?;
    writer.finish().map(drop)
}

fn load(path: &Path) -> resview::Result<(Model, State)> {
    let checkpoint = Dataset::open(path)?;
    let model = Model(checkpoint.array("weights")?.view::<f32>()?.to_vec());
    Ok((model, State::from_bytes(checkpoint.array("loader")?.bytes())?))
}

impl Model {
    fn new() -> Self {
        Self(vec![0.0; CLASSES.len() * (PIXELS + 1)])
    }

    fn probabilities(&self, image: &[f32]) -> [f32; CLASSES.len()] {
        let scores: [f32; CLASSES.len()] = std::array::from_fn(|class| {
            let weights = &self.0[class * (PIXELS + 1)..][..=PIXELS];
            weights[PIXELS] + weights.iter().zip(image).map(|(weight, pixel)| weight * pixel).sum::<f32>()
        });
        let highest = scores.into_iter().fold(f32::MIN, f32::max);
        let odds = scores.map(|score| (score - highest).exp());
        let total: f32 = odds.iter().sum();
        odds.map(|odds| odds / total)
    }

    /// One step of gradient descent on the batch's mean cross-entropy.
    fn learn(&mut self, batch: &Batch, rate: f32) -> resview::Result<()> {
        let (images, labels) = (batch.values::<f32>("image")?, batch.values::<u8>("label")?);
        let predictions: Vec<_> = images.chunks_exact(PIXELS).map(|image| self.probabilities(image)).collect();
        for ((image, &label), mut errors) in images.chunks_exact(PIXELS).zip(&labels).zip(predictions) {
            errors[usize::from(label)] -= 1.0;
            for (weights, error) in self.0.chunks_exact_mut(PIXELS + 1).zip(errors) {
                let step = rate * error / batch.rows() as f32;
                weights.iter_mut().zip(image).for_each(|(weight, pixel)| *weight -= step * pixel);
                weights[PIXELS] -= step;
            }
        }
        Ok(())
    }

    fn count_correct(&self, batch: &Batch) -> resview::Result<usize> {
        let (images, labels) = (batch.values::<f32>("image")?, batch.values::<u8>("label")?);
        let is_correct = |&(image, &label): &(&[f32], &u8)| {
            let probabilities = self.probabilities(image);
            probabilities.iter().all(|&other| other <= probabilities[usize::from(label)])
        };
        Ok(images.chunks_exact(PIXELS).zip(&labels).filter(is_correct).count())
    }
}
