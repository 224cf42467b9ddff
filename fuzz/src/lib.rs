//! Runs the checks of the seeded parser tests under libFuzzer.

#[path = "../../tests/parsers/targets/mod.rs"]
pub mod targets;

use std::fs;
use std::path::Path;

/// Adds valid inputs to the target's corpus, which libFuzzer reads next.
pub fn plant(target: &str, seeds: &[Vec<u8>]) {
    // libFuzzer's hook would also abort at a panic of the Parquet decoder, which an import turns into an error.
    drop(std::panic::take_hook());
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

/// Defines the entry points for one module of [`targets`].
#[macro_export]
macro_rules! fuzz {
    ($target:ident) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::plant(stringify!($target), &$crate::targets::$target::seeds()),
            |input: &[u8]| {
                $crate::targets::$target::check(input);
            }
        );
    };
}
