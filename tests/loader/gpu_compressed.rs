//! Compressed data on a device: `ans` crosses the bus as it is stored, and everything equals the host's.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use fastrand::Rng;
use resview::cuda::{Device, TransferOptions};
use resview::dataset::{Compression, OpenOptions, Overflow, PackOptions, ScanOptions, SplitOptions, WriteOptions};
use resview::loader::{Loader, LoaderOptions, Shuffle};
use resview::{Array, Batch, Column, DType, Dataset, ErrorKind, RefResourceView, Result, Writer};

use crate::cases::epoch;
use crate::common::patterns::Pattern;
use crate::common::{join, scratch};
use crate::gpu::turn;

const PIN_CACHES: [u64; 2] = [0, 1 << 30];

fn device() -> Device {
    Device::new(0).unwrap()
}

fn array(pattern: Pattern, dtype: DType, shape: &[usize]) -> Array {
    let bytes = pattern.bytes(&mut Rng::with_seed(1), dtype.size(), shape.iter().product());
    Array::from_bytes(RefResourceView::copy_of(&bytes).unwrap(), dtype, shape).unwrap()
}

/// Every width and transform, a constant column, and one whose first pages do not shrink.
fn write_table(path: &Path, codec: Compression) -> Dataset {
    let rows = 3000;
    let column = |pattern, dtype, shape: [usize; 2]| Column::new(array(pattern, dtype, &shape)).unwrap();
    let offsets: Vec<u64> = (0..=rows as u64).map(|row| 400 * row + row % 300).collect();
    let tokens = Column::ragged(array(Pattern::Tokens, DType::U16, &[offsets[rows] as usize]), offsets).unwrap();
    let halves = [Pattern::Noise, Pattern::AllSymbols].map(|pattern| column(pattern, DType::U8, [rows / 2, 701]));
    let columns = [
        ("tokens", tokens),
        ("pixels", Column::concat(&halves).unwrap()),
        ("weights", column(Pattern::Weights, DType::F32, [rows, 131])),
        ("times", column(Pattern::Walk, DType::I64, [rows, 67])),
        ("ones", column(Pattern::OneSymbol, DType::U16, [rows, 300])),
    ];
    let mut writer = Writer::create_with(path, &WriteOptions::new().compression(codec).page_bytes(2_000_001)).unwrap();
    writer.write(&Batch::new(columns).unwrap()).unwrap();
    writer.finish().unwrap();
    Dataset::open(path).unwrap()
}

fn on_host(batches: impl Iterator<Item = Result<Batch<Device>>>) -> Result<Vec<Batch>> {
    batches.map(|batch| batch?.to_host(&TransferOptions::new())).collect()
}

fn options(pin_cache: u64) -> LoaderOptions {
    LoaderOptions::new(100).chunk_bytes(1 << 20).lanes(2).pin_cache(pin_cache)
}

#[test]
#[ignore = "needs a CUDA device"]
fn loaders_and_scans_give_the_hosts_batches() {
    let _turn = turn();
    let directory = scratch();
    let codecs = [Compression::Ans, Compression::Zstd];
    for codec in codecs.into_iter().take(if cfg!(feature = "zstd") { 2 } else { 1 }) {
        let dataset = write_table(&directory.path().join(codec.name()), codec);
        let most = dataset.split(&SplitOptions::fractions([0.9, 0.1])).unwrap().remove(0);
        let packed = most.pack(["tokens"], &PackOptions::new(512, Overflow::Truncate)).unwrap();
        for pin_cache in PIN_CACHES {
            let options = options(pin_cache);
            let forms = [
                (&dataset, options.clone()),
                (&dataset, options.clone().shuffle(Shuffle::None).rank(1, 3)),
                (&dataset, options.clone().shuffle(Shuffle::Full)),
                (&dataset, options.clone().columns(["tokens"]).token_windows("tokens", 2049, 2048)),
                (&most, options.clone()),
                (&packed, options.clone()),
            ];
            for (number, (dataset, form)) in forms.iter().enumerate() {
                let expected = epoch(&mut Loader::new(dataset, form).unwrap());
                let mut loader = Loader::on_device(dataset, form, device()).unwrap();
                for _ in 0..3 {
                    loader.set_epoch(0);
                    assert!(on_host(loader.batches()).unwrap() == expected, "{codec}, form {number}, {pin_cache}");
                }
            }
            let resident = on_host(Loader::resident_on(&dataset, &options, device()).unwrap().batches()).unwrap();
            assert!(resident == epoch(&mut Loader::new(&dataset, &options).unwrap()), "{codec}, {pin_cache}");
            let pages = on_host(dataset.scan_to_device(device(), &ScanOptions::new().pin_cache(pin_cache)).unwrap());
            assert!(join(&pages.unwrap()) == dataset.read(..).unwrap(), "{codec}, {pin_cache}");
        }
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn ans_crosses_the_bus_as_it_is_stored() {
    let _turn = turn();
    let directory = scratch();
    let dataset = write_table(&directory.path().join("data"), Compression::Ans).select(["times"]).unwrap();
    let decoded_bytes = dataset.footprints().unwrap().unwrap()[0].decoded_bytes();
    for pin_cache in PIN_CACHES {
        let mut loader = Loader::on_device(&dataset, &options(pin_cache), device()).unwrap();
        // It reads up to 64 MiB ahead.
        let epochs = 200;
        (0..epochs).for_each(|_| loader.batches().for_each(|batch| drop(batch.unwrap())));
        let stats = loader.stats();
        assert!(stats.bytes_direct + stats.bytes_staged < epochs * decoded_bytes / 2, "{stats:?}");
        assert_eq!(stats.bytes_direct > 0, pin_cache > 0, "{stats:?}");
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn arrays_of_several_stripes_arrive_by_every_route() {
    let _turn = turn();
    let directory = scratch();
    let path = directory.path().join("data");
    let arrays = [
        ("a", array(Pattern::Weights, DType::BF16, &[5_000_001])),
        ("b", array(Pattern::Noise, DType::U8, &[100_001])),
        ("c", array(Pattern::Tokens, DType::I64, &[600_000])),
        ("d", array(Pattern::VeryRare, DType::Struct(3), &[3001])),
    ];
    let mut writer = Writer::create_with(&path, &WriteOptions::new().compression(Compression::Ans)).unwrap();
    arrays.iter().for_each(|(name, array)| writer.write_array(name, array).unwrap());
    writer.finish().unwrap();
    let dataset = Dataset::open(&path).unwrap();
    for pin_cache in PIN_CACHES {
        let options = TransferOptions::new().pin_cache(pin_cache);
        for options in [options.clone(), options.staging_bytes(300_000)] {
            let loaded = dataset.arrays_to_device(arrays.iter().map(|(name, _)| name), device(), &options).unwrap();
            for ((name, array), loaded) in arrays.iter().zip(loaded) {
                assert!(loaded.to_host(&options).unwrap() == *array, "{name}, {pin_cache}");
            }
        }
    }
    let mut own = device().zeroed::<i64>(600_000).unwrap();
    dataset.copy_array_to_device("c", &mut own, &TransferOptions::new()).unwrap();
    assert!(Array::from(own.freeze()).to_host(&TransferOptions::new()).unwrap() == arrays[2].1);
}

/// With checksums off, it is the kernel that finds the damage.
#[test]
#[ignore = "needs a CUDA device"]
fn damage_is_the_hosts_error() {
    let _turn = turn();
    let directory = scratch();
    let path = directory.path().join("data");
    let rows = Batch::new([("x", Column::new(array(Pattern::AllSymbols, DType::U8, &[3000, 4000])).unwrap())]).unwrap();
    for (pin_cache, checksums) in PIN_CACHES.into_iter().flat_map(|bytes| [(bytes, true), (bytes, false)]) {
        let mut writer = Writer::create_with(&path, &WriteOptions::new().compression(Compression::Ans)).unwrap();
        writer.write(&rows).unwrap();
        writer.finish().unwrap();
        let dataset = Dataset::open_with(&path, &OpenOptions::new().checksums(checksums)).unwrap();
        let mut loader = Loader::on_device(&dataset, &options(pin_cache), device()).unwrap();
        (0..20).for_each(|_| loader.batches().for_each(|batch| drop(batch.unwrap())));
        assert_eq!(loader.stats().bytes_direct > 0, pin_cache > 0);
        File::options().write(true).open(&path).unwrap().write_all_at(b"damage", 200_000).unwrap();
        let expected = Loader::new(&dataset, &options(pin_cache)).unwrap().batches().find_map(Result::err).unwrap();
        assert_eq!(expected.kind(), if checksums { ErrorKind::Checksum } else { ErrorKind::Malformed });
        let error = (0..20).find_map(|_| loader.batches().find_map(Result::err)).unwrap();
        assert_eq!(error.to_string(), expected.to_string());
    }
}
