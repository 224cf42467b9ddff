//! Seeded property tests of the parsers: the fuzzers' checks, on their seeds with random changes.

#[cfg(feature = "cuda")]
mod gpu;
mod targets;

use std::fs;
use std::path::Path;

use fastrand::Rng;

/// Lengths, counts and offsets at which arithmetic goes wrong.
const EDGES: [u64; 9] = [0, 1, 0xff, 1 << 24, (1 << 31) - 1, (1 << 32) - 1, 1 << 32, 1 << 63, u64::MAX];

fn change(rng: &mut Rng, input: &mut Vec<u8>) {
    let position = rng.usize(..input.len());
    let span = position..input.len().min(position + rng.usize(1..=8));
    match rng.u8(..10) {
        0 => input.truncate(position + 1),
        1 => drop(input.drain(span.start + 1..span.end)),
        2 => drop(input.splice(position..position, input[span].to_vec())),
        3 | 4 => input[span.clone()].copy_from_slice(&rng.choice(EDGES).unwrap().to_le_bytes()[..span.len()]),
        5 | 6 => input[position] = input[position].wrapping_add(rng.choice([1, 2, 8, 64, 255]).unwrap()),
        7 => input[position] = input[rng.usize(..input.len())],
        _ => input[position] = rng.u8(..),
    }
}

fn holds_for_changed_seeds(seeds: fn() -> Vec<Vec<u8>>, check: fn(&[u8]) -> bool, rounds: u64) {
    // Syncing thousands of files to a disk would take minutes.
    if tempfile::tempfile_in("/dev/shm").is_ok() {
        let _ = tempfile::env::override_temp_dir("/dev/shm".as_ref());
    }
    let seeds = seeds();
    seeds.iter().enumerate().for_each(|(number, seed)| assert!(check(seed), "seed {number} is refused"));
    let mut accepted = 0;
    for round in 0..rounds {
        let rng = &mut Rng::with_seed(round);
        let seed = rng.choice(&seeds).unwrap();
        let mut input = seed.clone();
        (0..rng.usize(1..4)).for_each(|_| change(rng, &mut input));
        let outcome = std::panic::catch_unwind(|| check(&input));
        let is_accepted = outcome.unwrap_or_else(|_| panic!("round {round}: b\"{}\"", input.escape_ascii()));
        accepted += u64::from(is_accepted && input[1..] != seed[1..]);
    }
    // Otherwise the changes stop at the first check, or do not matter.
    assert!((rounds / 50..rounds * 9 / 10).contains(&accepted), "{accepted} of {rounds} changed inputs were accepted");
}

/// Runs the inputs on which a fuzzer once found a fault: the files `findings/TARGET/*`.
fn holds_for_findings(target: &str, check: fn(&[u8]) -> bool) {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/parsers/findings").join(target);
    for path in fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path()) {
        println!("{}", path.display());
        check(&fs::read(path).unwrap());
    }
}

macro_rules! test {
    ($target:ident, $rounds:literal) => {
        #[test]
        fn $target() {
            holds_for_findings(stringify!($target), targets::$target::check);
            holds_for_changed_seeds(targets::$target::seeds, targets::$target::check, $rounds);
        }
    };
}

test!(records, 20_000);
test!(dataset_file, 6000);
test!(compressed_file, 600);
test!(ans_stripe, 1000);
test!(manifest, 4000);
test!(loader_state, 4000);
#[cfg(feature = "libsvm")]
test!(libsvm, 1500);
#[cfg(feature = "formats")]
test!(idx, 1500);
#[cfg(feature = "formats")]
test!(tokens, 1500);
#[cfg(feature = "csv")]
test!(csv, 600);
#[cfg(feature = "jsonl")]
test!(json, 600);
#[cfg(feature = "npy")]
test!(npy, 600);
#[cfg(feature = "csv")]
test!(times, 600);
#[cfg(all(feature = "libsvm", feature = "parquet"))]
test!(folder, 600);
#[cfg(feature = "npy")]
test!(sparse, 1500);
