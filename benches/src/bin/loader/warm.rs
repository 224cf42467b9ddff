//! Shuffled epochs over data in the page cache.

use std::path::Path;

use resview::dataset::{IoMode, OpenOptions, ScanOptions};
use resview::loader::{Loader, LoaderOptions, Shuffle};
use resview::{Batch, Dataset};
use resview_benches::{Outcome, check_detects_damage, compare, time, wanted};

use crate::BATCH;
use crate::data::{self, MIB, drain};

const WINDOW_TOKENS: usize = 1024;

pub fn run() -> Outcome {
    let options = LoaderOptions::new(BATCH);
    if wanted("warm-dense") {
        measure("warm-dense: 256-byte rows", &data::dense(256, 488)?, &options, |page| {
            values(page).chunks(256).collect()
        })?;
    }
    if wanted("warm-ragged") {
        measure("warm-ragged: u16 lists of mean length 512", &data::ragged()?, &options, |page| {
            let offsets = &page.column("x").unwrap().offsets()[0];
            offsets.windows(2).map(|row| &values(page)[row[0] as usize * 2..row[1] as usize * 2]).collect()
        })?;
    }
    if wanted("warm-windows") {
        let options = options.token_windows("x", WINDOW_TOKENS, WINDOW_TOKENS);
        measure("warm-windows: 1,024 u16 tokens", &data::ragged()?, &options, |page| {
            values(page).chunks_exact(2 * WINDOW_TOKENS).collect()
        })?;
    }
    Ok(())
}

fn values(page: &Batch) -> &[u8] {
    page.column("x").unwrap().values().bytes()
}

fn measure(case: &str, path: &Path, options: &LoaderOptions, rows_of: fn(&Batch) -> Vec<&[u8]>) -> Outcome {
    let full = options.clone().shuffle(Shuffle::Full);
    let open = |options: &LoaderOptions| Loader::new(&Dataset::open(path)?, options);
    for options in [&full, options] {
        check_detects_damage(path, 101 << 20, || drain(&mut open(options)?))?;
    }

    // The ceiling reads the same mapped pages, and is handed each row's address, shuffled in advance.
    let mapped = Dataset::open_with(path, &OpenOptions::new().io(IoMode::Mmap))?;
    let pages: Vec<Batch> = mapped.scan(&ScanOptions::new())?.collect::<Result<_, _>>()?;
    let mut rows: Vec<&[u8]> = pages.iter().flat_map(rows_of).collect();
    fastrand::Rng::with_seed(2).shuffle(&mut rows);
    let threads = std::thread::available_parallelism()?.get().min(16);
    let gather = || {
        std::thread::scope(|scope| {
            for share in rows.chunks(rows.len().div_ceil(threads)) {
                scope.spawn(|| unchecked_gather(share));
            }
        })
    };

    let (mut shuffled, mut windowed) = (open(&full)?, open(options)?);
    let mut streamed = open(&options.clone().memory_budget(64 * MIB))?;
    let count = shuffled.rows() as f64;
    compare(
        case,
        count / 1e6,
        "M rows/s",
        7,
        &mut [
            ("full shuffle, a later epoch", &mut || time(|| drain(&mut shuffled).unwrap())),
            ("unchecked gather", &mut || time(gather) * count / rows.len() as f64),
            ("window shuffle, a later epoch", &mut || time(|| drain(&mut windowed).unwrap())),
            ("window shuffle, 8 times the budget", &mut || time(|| drain(&mut streamed).unwrap())),
            ("full shuffle, opening and the first epoch", &mut || time(|| drain(&mut open(&full).unwrap()).unwrap())),
        ],
    );
    Ok(())
}

fn unchecked_gather(rows: &[&[u8]]) {
    let mut out = vec![0u8; BATCH * 2 * WINDOW_TOKENS];
    for batch in rows.chunks(BATCH) {
        let mut target = out.as_mut_ptr();
        for row in batch {
            // SAFETY: no row of these datasets is longer than a token window, so the batch fits.
            unsafe {
                target.copy_from_nonoverlapping(row.as_ptr(), row.len());
                target = target.add(row.len());
            }
        }
        std::hint::black_box(&mut out);
    }
}
