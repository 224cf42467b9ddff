//! Data that the page cache lacks, which the default mode reads directly.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use fastrand::Rng;
use resview::dataset::ScanOptions;
use resview::loader::{Loader, LoaderOptions, ROW};
use resview::{Batch, Column, DType, Dataset};

use crate::common::{join, random_array, scratch, write};

fn evict(path: &Path) {
    let file = File::open(path).unwrap();
    // SAFETY: the descriptor is open, and the call touches no memory.
    assert_eq!(unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) }, 0);
    assert!(cached_share(path) < 0.01, "this file system cannot evict");
}

fn cached_share(path: &Path) -> f64 {
    let map = memmap2::MmapOptions::new().map_raw_read_only(&File::open(path).unwrap()).unwrap();
    let mut pages = vec![0u8; map.len().div_ceil(4096)];
    // SAFETY: the range is mapped, and `pages` has a byte for each of its pages.
    assert_eq!(unsafe { libc::mincore(map.as_ptr().cast_mut().cast(), map.len(), pages.as_mut_ptr()) }, 0);
    pages.iter().filter(|&&state| state & 1 == 1).count() as f64 / pages.len() as f64
}

#[test]
fn passes_over_cold_data_go_past_the_page_cache_until_they_repeat() {
    const ROWS: usize = 40_000;
    const ROW_BYTES: usize = 1001;
    let directory = scratch();
    let path = directory.path().join("data.resv");
    let mut rng = Rng::with_seed(1);
    let x = Column::new(random_array(&mut rng, DType::U8, &[ROWS, ROW_BYTES])).unwrap();
    let lists = Column::lists((0..ROWS).map(|row| vec![row as u32; row % 7]));
    let rows = Batch::new([("lists", lists), ("x", x)]).unwrap();
    write(&path, &rows, 3 << 20);

    let scan = |dataset: &Dataset| {
        let pages: Vec<Batch> = dataset.scan(&ScanOptions::new()).unwrap().map(Result::unwrap).collect();
        assert!(join(&pages) == rows);
    };
    let load = |dataset: &Dataset| {
        let options = LoaderOptions::new(100).memory_budget(16 << 20).chunk_bytes(300_000).lanes(4).row_numbers(true);
        let stored = rows.values::<u8>("x").unwrap();
        for batch in Loader::new(&dataset.select(["x"]).unwrap(), &options).unwrap().batches().map(Result::unwrap) {
            let numbers = batch.values::<i64>(ROW).unwrap();
            let expected = numbers.iter().map(|&row| &stored[row as usize * ROW_BYTES..][..ROW_BYTES]);
            assert!(batch.values::<u8>("x").unwrap().chunks(ROW_BYTES).eq(expected));
        }
    };
    let verify = |dataset: &Dataset| dataset.verify().unwrap();
    for pass in [&scan as &dyn Fn(&Dataset), &load, &verify] {
        evict(&path);
        let dataset = Dataset::open(&path).unwrap();
        pass(&dataset);
        assert!(cached_share(&path) < 0.3, "{}", cached_share(&path));
        (0..2).for_each(|_| pass(&dataset));
        assert!(cached_share(&path) > 0.7, "{}", cached_share(&path));
    }
}
