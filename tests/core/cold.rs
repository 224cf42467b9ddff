//! Data that the page cache lacks, which the default mode reads directly.

use fastrand::Rng;
use resview::dataset::ScanOptions;
use resview::loader::{Loader, LoaderOptions, ROW};
use resview::{Batch, Column, DType, Dataset};

use crate::common::page_cache::{cached_share, evict};
use crate::common::{join, random_array, scratch, write};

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
