//! A loader's state. One that restores gives each of the epoch's remaining rows once, with its own values.

use std::collections::HashSet;

use resview::dataset::{IoMode, OpenOptions, WriteOptions};
use resview::loader::{Loader, LoaderOptions, ROW, Shuffle, State};
use resview::{Batch, Column, Dataset, Result, Writer};

use super::{UNREPAIRED, checksums, with_flags};

const MAPPED: u8 = 1;
const WINDOWS: u8 = 2;

const ROWS: u64 = 100;
const WINDOW_LEN: usize = 4;

// Row `n` holds `n`, and so does token `n`.
thread_local!(static DATASETS: (tempfile::TempDir, [Dataset; 2]) = datasets().unwrap());

fn datasets() -> Result<(tempfile::TempDir, [Dataset; 2])> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("data.resv");
    let numbers = Column::from(Vec::from_iter(0..ROWS));
    let tokens = numbers.clone().nest(Vec::from_iter((0..=ROWS).map(|row| row * row / ROWS)))?;
    let mut writer = Writer::create_with(&path, &WriteOptions::new().page_bytes(700))?;
    writer.write(&Batch::new([("n", numbers), ("tokens", tokens)])?)?;
    writer.finish()?;
    let open = |io| Dataset::open_with(&path, &OpenOptions::new().io(io));
    Ok((directory, [open(IoMode::Read)?, open(IoMode::Mmap)?]))
}

fn loader(flags: u8, adjust: impl FnOnce(LoaderOptions) -> LoaderOptions) -> Result<Loader> {
    let options = LoaderOptions::new(24).threads(1).memory_budget(32 << 20).row_numbers(true);
    let options = if flags & WINDOWS == 0 { options } else { options.token_windows("tokens", WINDOW_LEN, 1) };
    DATASETS.with(|(_, datasets)| Loader::new(&datasets[usize::from(flags & MAPPED)], &adjust(options)))
}

pub fn seeds() -> Vec<Vec<u8>> {
    let of = |(flags, shuffle)| {
        let mut loader = loader(flags, |options| options.shuffle(shuffle).seed(9).chunk_bytes(64).lanes(4)).unwrap();
        loader.next_batch().unwrap();
        with_flags(&[flags, flags | MAPPED, flags | UNREPAIRED], &[loader.state().to_bytes()])
    };
    let shuffles = [Shuffle::None, Shuffle::Full, Shuffle::Window];
    shuffles.into_iter().flat_map(|shuffle| [(0, shuffle), (WINDOWS, shuffle)]).flat_map(of).collect()
}

pub fn check(input: &[u8]) -> bool {
    let Some((&flags, bytes)) = input.split_first() else { return false };
    let mut bytes = bytes.to_vec();
    if flags & UNREPAIRED == 0 {
        checksums::repair_end(&mut bytes);
    }
    let Ok(state) = State::from_bytes(&bytes) else { return false };
    assert_eq!(state.to_bytes(), bytes);
    let Ok(mut loader) = loader(flags, |options| options.resume(&state)) else { return false };
    let (rows, mut seen) = (loader.rows(), HashSet::new());
    let (column, per_row) = if flags & WINDOWS == 0 { ("n", 1) } else { ("tokens", WINDOW_LEN) };
    for batch in loader.batches().map(Result::unwrap) {
        let (numbers, values) = (batch.values::<i64>(ROW).unwrap(), batch.values::<u64>(column).unwrap());
        assert!(numbers.iter().map(|&number| number as u64).eq(values.iter().copied().step_by(per_row)));
        assert!(numbers.iter().all(|&number| seen.insert(number)));
    }
    // At the end of an epoch, a loader may stand at the start of the next.
    assert!(seen.len() as u64 == rows - state.position() || state.position() == rows);
    true
}
