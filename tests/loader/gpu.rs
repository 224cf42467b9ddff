//! Device batches equal host batches.

use fastrand::Rng;
use resview::compute::Scaling;
use resview::cuda::{Device, TransferOptions};
use resview::dataset::IoMode;
use resview::loader::{Loader, LoaderOptions, Padding, Shuffle};
use resview::{DType, Dataset, ErrorKind};

use crate::cases::{RULES, SHUFFLES, Stored, epoch, options_for, random_order};
use crate::common;

fn device_loaders(dataset: &Dataset, options: &LoaderOptions) -> [Loader<Device>; 2] {
    let device = Device::new(0).unwrap();
    [Loader::on_device(dataset, options, device).unwrap(), Loader::resident_on(dataset, options, device).unwrap()]
}

/// The first epoch's batches are all held, and the second's recycled. They are read on other streams.
fn assert_same_as_host(dataset: &Dataset, options: &LoaderOptions) {
    let transfer = TransferOptions::new();
    let mut host = Loader::new(dataset, options).unwrap();
    let (first, second) = (epoch(&mut host), epoch(&mut host));
    for mut loader in device_loaders(dataset, options) {
        let held = epoch(&mut loader);
        let recycled: Vec<_> = loader.batches().map(|batch| batch.unwrap().to_host(&transfer).unwrap()).collect();
        drop(loader);
        let held: Vec<_> = held.iter().map(|batch| batch.to_host(&transfer).unwrap()).collect();
        assert!(held == first && recycled == second, "{dataset:?} {options:?}");
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn random_schemas_arrive_as_on_the_host() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let (stored, world_size) = (Stored::random(rng), rng.usize(1..4));
        let options = options_for(random_order(rng), rng.usize(8..60)).rank(rng.usize(..world_size), world_size);
        let io = rng.choice([IoMode::Auto, IoMode::Read]).unwrap();
        assert_same_as_host(&stored.open(io), &options.last(rng.choice(RULES).unwrap()).threads(3));
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn windows_padding_and_conversion_arrive_as_on_the_host() {
    let dataset = Stored::ragged((0..600).map(|row| row * 31 % 170), 5000).open(IoMode::Auto);
    for shuffle in SHUFFLES {
        let options = LoaderOptions::new(33).shuffle(shuffle).chunk_bytes(1000).lanes(8).threads(3);
        let widened = options.clone().convert("x", DType::I64, Scaling::NONE);
        assert_same_as_host(&dataset, &widened.clone().token_windows("x", 65, 64));
        assert_same_as_host(&dataset, &widened.clone().pad("x", Padding::longest().fill(50_256)));
        assert_same_as_host(&dataset, &options.clone().pad("x", Padding::truncating(100)));
        assert_same_as_host(&dataset, &options.convert("x", DType::F32, Scaling::new(0.25, -1.0)));
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn large_batches_are_complete_when_handed_over() {
    let stored = Stored::dense(16 << 10, 4096);
    for budget in [48 << 20, 512 << 20] {
        assert_same_as_host(&stored.open(IoMode::Auto), &LoaderOptions::new(1000).memory_budget(budget));
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn batches_are_unique_and_loaders_drop_in_mid_flight() {
    let dataset = Stored::dense(16 << 10, 4096).open(IoMode::Auto);
    let options = LoaderOptions::new(500).convert("x", DType::F16, Scaling::NONE).row_numbers(true);
    for steps in 1..4 {
        for mut loader in device_loaders(&dataset, &options) {
            for (name, column) in loader.batches().take(steps).flat_map(|batch| batch.unwrap().into_columns()) {
                assert!(column.into_values().into_bytes().try_into_mut().is_ok(), "{name} is shared");
            }
        }
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_misfit_and_damage_are_errors() {
    let stored = Stored::ragged([100; 3000], 100_000);
    let options = LoaderOptions::new(10).shuffle(Shuffle::None);
    for mut loader in
        device_loaders(&stored.open(IoMode::Auto), &options.clone().convert("x", DType::U8, Scaling::NONE))
    {
        let error = loader.next_batch().unwrap_err();
        assert_eq!((error.kind(), error.column()), (ErrorKind::ValueOutOfRange, Some("x")), "{error}");
    }
    let mut bytes = std::fs::read(&stored.path).unwrap();
    bytes[350_000] ^= 1;
    std::fs::write(&stored.path, bytes).unwrap();
    let (dataset, device) = (common::open(&stored.path, IoMode::Auto).unwrap(), Device::new(0).unwrap());
    let streamed = Loader::on_device(&dataset, &options, device).unwrap().batches().find_map(Result::err).unwrap();
    let resident = Loader::resident_on(&dataset, &options, device).unwrap_err();
    assert_eq!([streamed.kind(), resident.kind()], [ErrorKind::Checksum; 2]);
}
