//! Datasets and settings for the tests.

use std::path::PathBuf;

use fastrand::Rng;
use resview::dataset::{IoMode, WriteOptions};
use resview::loader::{LastBatch, Loader, LoaderOptions, ROW, Shuffle};
use resview::{Array, Batch, Column, Dataset, Space, Writer};
use tempfile::TempDir;

use crate::{common, reference};

pub const SHUFFLES: [Shuffle; 3] = [Shuffle::None, Shuffle::Full, Shuffle::Window];
pub const RULES: [LastBatch; 4] = [LastBatch::Keep, LastBatch::Drop, LastBatch::Pad, LastBatch::Even];

/// Rows, and a dataset that holds them.
pub struct Stored {
    pub data: Batch,
    pub path: PathBuf,
    _directory: TempDir,
}

impl Stored {
    pub fn new(data: Batch, page_bytes: usize) -> Self {
        let directory = common::scratch();
        let path = directory.path().join("data.resv");
        common::write(&path, &data, page_bytes);
        Self { data, path, _directory: directory }
    }

    /// A directory, in which a new file starts at each of the rows `cuts`.
    pub fn in_files(data: Batch, page_bytes: usize, cuts: &[usize]) -> Self {
        let directory = common::scratch();
        let path = directory.path().join("data");
        for rows in [&[0], cuts, &[data.rows()]].concat().windows(2) {
            let mut writer = Writer::append_with(&path, &WriteOptions::new().page_bytes(page_bytes)).unwrap();
            writer.write(&data.slice(rows[0]..rows[1]).unwrap()).unwrap();
            writer.finish().unwrap();
        }
        Self { data, path, _directory: directory }
    }

    /// A column `x` of random bytes.
    pub fn dense(rows: usize, row_bytes: usize) -> Self {
        let x = common::random_array(&mut Rng::with_seed(rows as u64), resview::DType::U8, &[rows, row_bytes]);
        Self::new(Batch::new([("x", Column::new(x).unwrap())]).unwrap(), 1 << 20)
    }

    /// A column `x` of random `u16` lists.
    pub fn ragged(lengths: impl IntoIterator<Item = u64>, page_bytes: usize) -> Self {
        let mut offsets = vec![0];
        lengths.into_iter().for_each(|len| offsets.push(offsets[offsets.len() - 1] + len));
        let items = offsets[offsets.len() - 1] as usize;
        let values: Array = common::random_array(&mut Rng::with_seed(1), resview::DType::U16, &[items]);
        Self::new(Batch::new([("x", Column::ragged(values, offsets).unwrap())]).unwrap(), page_bytes)
    }

    pub fn random(rng: &mut Rng) -> Self {
        let schema = common::random_schema(rng);
        let most_rows = rng.choice([3, 40, 400, 400]).unwrap();
        let rows = rng.usize(..=most_rows);
        let (data, page_bytes) =
            (common::random_batch(rng, &schema, rows), rng.choice([500, 20_000, 1 << 20]).unwrap());
        if rng.u8(..3) > 0 {
            return Self::new(data, page_bytes);
        }
        let mut cuts: Vec<usize> = (0..rng.usize(..4)).map(|_| rng.usize(..=rows)).collect();
        cuts.sort_unstable();
        Self::in_files(data, page_bytes, &cuts)
    }

    pub fn open(&self, io: IoMode) -> Dataset {
        common::open(&self.path, io).unwrap()
    }

    pub fn sizes(&self) -> Vec<u64> {
        reference::row_sizes(self.open(IoMode::Auto).schema(), &self.data)
    }

    /// Fails unless the batch's stored columns hold the rows that its row numbers name.
    pub fn check(&self, batch: &Batch) {
        let rows = row_numbers(batch);
        for (name, column) in batch.columns().filter(|(name, _)| !name.starts_with('_')) {
            let stored = self.data.column(name).unwrap();
            let parts = rows.iter().map(|&row| stored.slice(row as usize..=row as usize).unwrap());
            let parts: Vec<Column> = [stored.slice(..0).unwrap()].into_iter().chain(parts).collect();
            assert!(*column == Column::concat(&parts).unwrap(), "column {name:?} of rows {rows:?}");
        }
    }

    /// Checks the rest of an epoch, and returns its rows.
    pub fn check_epoch(&self, loader: &mut Loader) -> Vec<u64> {
        let batches = loader.batches().map(Result::unwrap).inspect(|batch| self.check(batch));
        batches.flat_map(|batch| row_numbers(&batch)).collect()
    }
}

pub fn random_order(rng: &mut Rng) -> reference::Order {
    reference::Order {
        shuffle: rng.choice([Shuffle::None, Shuffle::Full, Shuffle::Window, Shuffle::Window, Shuffle::Window]).unwrap(),
        seed: rng.u64(..),
        chunk_bytes: rng.choice([1, 60, 700, 5000]).unwrap(),
        lanes: 1 << rng.u32(..7),
    }
}

pub fn options_for(order: reference::Order, batch_size: usize) -> LoaderOptions {
    let options = LoaderOptions::new(batch_size).shuffle(order.shuffle).seed(order.seed);
    options.chunk_bytes(order.chunk_bytes as usize).lanes(order.lanes).row_numbers(true)
}

pub fn row_numbers(batch: &Batch) -> Vec<u64> {
    batch.values::<i64>(ROW).unwrap().iter().map(|&row| row as u64).collect()
}

pub fn epoch<S: Space>(loader: &mut Loader<S>) -> Vec<Batch<S>> {
    loader.batches().collect::<Result<_, _>>().unwrap()
}

pub fn assert_each_once(mut rows: Vec<u64>, count: usize) {
    rows.sort_unstable();
    assert!(rows.into_iter().eq(0..count as u64), "not each of {count} rows exactly once");
}

/// The smallest budget, to within an eighth, with which a loader can be made.
pub fn tightest(dataset: &Dataset, options: &LoaderOptions) -> usize {
    let mut budgets = std::iter::successors(Some(1 << 10), |budget| Some(budget + budget / 8));
    budgets.find(|&budget| Loader::new(dataset, &options.clone().memory_budget(budget)).is_ok()).unwrap()
}
