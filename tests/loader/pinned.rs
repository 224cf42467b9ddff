//! Row orders and states that checkpoints rely on. Neither these tests nor the files in `fixtures` may ever change.

use std::path::Path;

use resview::Dataset;
use resview::dataset::IoMode;
use resview::loader::{LastBatch, Loader, LoaderOptions, Shuffle, State};

use crate::cases::{Stored, epoch, row_numbers};
use crate::common;

fn fixture(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/loader/fixtures").join(name)
}

fn pinned_rows(name: &str) -> Vec<u64> {
    let orders = std::fs::read_to_string(fixture("orders.txt")).unwrap();
    let rows = orders.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
    rows.split_whitespace().map(|row| row.parse().unwrap()).collect()
}

fn rest_of_epoch(loader: &mut Loader) -> Vec<u64> {
    epoch(loader).iter().flat_map(row_numbers).collect()
}

fn unseeded() -> LoaderOptions {
    LoaderOptions::new(10).row_numbers(true)
}

fn in_epoch_3(io: IoMode, options: LoaderOptions) -> Loader {
    let mut loader = Loader::new(&common::open(&fixture("rows.resv"), io).unwrap(), &options.seed(42)).unwrap();
    loader.set_epoch(3);
    loader
}

fn windowed() -> LoaderOptions {
    unseeded().chunk_bytes(100).lanes(8)
}

#[test]
fn orders_are_those_of_the_fixture() {
    for (name, options) in [
        ("full", unseeded().shuffle(Shuffle::Full)),
        ("full", unseeded()),
        ("window", windowed()),
        ("window, rank 1 of 3", windowed().rank(1, 3).last(LastBatch::Pad)),
        ("token windows", windowed().token_windows("tokens", 5, 4)),
    ] {
        for io in [IoMode::Auto, IoMode::Read] {
            assert_eq!(rest_of_epoch(&mut in_epoch_3(io, options.clone())), pinned_rows(name), "{name}");
        }
    }
}

#[test]
fn saved_states_are_written_alike_and_followed_by_the_same_rows() {
    for (name, file, windows) in [("window", "rows.state", false), ("token windows", "tokens.state", true)] {
        let form = |options: LoaderOptions| if windows { options.token_windows("tokens", 5, 4) } else { options };
        let bytes = std::fs::read(fixture(file)).unwrap();
        let mut loader = in_epoch_3(IoMode::Auto, form(windowed()));
        assert_eq!(loader.batches().take(7).count(), 7);
        assert_eq!(loader.state().to_bytes(), bytes);

        let state = State::from_bytes(&bytes).unwrap();
        assert_eq!((state.epoch(), state.position()), (3, 70));
        let mut resumed = in_epoch_3(IoMode::Read, form(unseeded()).resume(&state));
        assert_eq!(rest_of_epoch(&mut resumed), pinned_rows(name)[70..]);
    }
}

#[test]
fn the_default_chunk_size_and_lane_count_are_pinned() {
    for (budget, chunk_bytes) in [(512 << 20, 1u64 << 20), (100 << 20, 128 << 10), (1 << 40, 4 << 20)] {
        let bytes = in_epoch_3(IoMode::Auto, unseeded().memory_budget(budget)).state().to_bytes();
        assert_eq!((bytes[11], &bytes[64..72]), (8, &chunk_bytes.to_le_bytes()[..]));
    }
}

#[test]
fn longer_orders_have_the_same_checksums() {
    let fingerprint = |dataset: &Dataset, options: LoaderOptions| {
        let mut loader = Loader::new(dataset, &options.seed(42).row_numbers(true)).unwrap();
        loader.set_epoch(3);
        let rows: Vec<u64> = epoch(&mut loader).iter().flat_map(row_numbers).collect();
        (*rows.first_chunk::<6>().unwrap(), crc32fast::hash(bytemuck::cast_slice(&rows)))
    };
    let dense = Stored::dense(10_000, 12).open(IoMode::Auto);
    let ragged = Stored::ragged((0..5000).map(|row| row * row % 37), 1 << 20).open(IoMode::Auto);
    let options = LoaderOptions::new(100);
    let found = [
        fingerprint(&dense, options.clone().shuffle(Shuffle::Full)),
        fingerprint(&dense, options.clone().chunk_bytes(256)),
        fingerprint(&dense, options.clone().chunk_bytes(256).rank(2, 3).last(LastBatch::Pad)),
        fingerprint(&dense, LoaderOptions::new(101).chunk_bytes(256).rank(2, 3).last(LastBatch::Even)),
        fingerprint(&ragged, options.clone().chunk_bytes(512).lanes(64)),
        fingerprint(&ragged, options.chunk_bytes(512).lanes(64).token_windows("x", 9, 8)),
    ];
    let pinned = [
        ([5756, 7840, 9791, 8544, 7858, 862], 2600909853),
        ([7222, 4533, 1800, 9060, 1539, 6024], 3776506083),
        ([7051, 8534, 8494, 600, 1973, 9733], 898028845),
        ([7051, 8534, 8494, 600, 1973, 9733], 480570658),
        ([2393, 2387, 4566, 4567, 3181, 3184], 2672993054),
        ([11085, 11095, 7674, 7660, 6327, 6326], 1558624631),
    ];
    assert_eq!(found, pinned);
}
