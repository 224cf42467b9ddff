//! A dataset file. One that verifies must read, and give the same rows however it is read.

use std::fs;
use std::io::Write;

use resview::dataset::{IoMode, OpenOptions, ScanOptions, WriteOptions};
use resview::loader::{Loader, LoaderOptions, Shuffle};
use resview::{Array, Batch, Bool, Categories, Column, Dataset, LogicalType, Result, TimeUnit, Writer};

use super::{UNREPAIRED, accepted, checksums, with_flags};

pub(super) const MAPPED: u8 = 1;
pub(super) const TRUSTING: u8 = 2;
pub(super) const SCAN: u8 = 4;
pub(super) const LOAD: u8 = 8;

/// Rows of no size take no bytes, so a small file can hold millions.
const MOST_ROWS: u64 = 64;

pub fn seeds() -> Vec<Vec<u8>> {
    with_flags(&[0, MAPPED, TRUSTING | SCAN, MAPPED | LOAD, LOAD, UNREPAIRED], &files().unwrap())
}

fn files() -> Result<Vec<Vec<u8>>> {
    let present = || [true, false, true].map(Bool::from).to_vec();
    let time = LogicalType::Timestamp(TimeUnit::Second, Some("UTC".into()));
    let category = LogicalType::Category(Categories::new(["", "é", "1:a"])?.ordered(true));
    let sizeless = Column::new(Array::from(Vec::<u8>::new()).reshape(&[3, 0])?)?;
    let tables = [
        vec![],
        vec![("x", Column::new(Array::from(vec![1u16, 2, 3, 4, 5, 6]).reshape(&[3, 2])?)?)],
        vec![("s", Column::text(["a", "", "é€"]).with_validity(present())?)],
        vec![(
            "r",
            Column::from(vec![1f32, 0.0, 3.0]).with_validity(present())?.nest(vec![0, 1, 3])?.nest(vec![0, 0, 2])?,
        )],
        vec![("z", sizeless.with_validity(present())?.nest(vec![0, 2, 3])?)],
        vec![
            ("t", Column::from(vec![5i64, 6]).with_logical_type(time)?),
            ("n", Column::ragged(vec![7u32], vec![0, 1, 1])?),
        ],
        vec![("c", Column::from(vec![1u8, 0, 2]).with_validity(present())?.with_logical_type(category)?)],
    ];
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("seed.resv");
    let write = |columns: Vec<(&str, Column)>| {
        let mut writer = Writer::create_with(&path, &WriteOptions::new().page_bytes(20))?;
        if columns.is_empty() {
            writer.set_metadata("key", "value").unwrap();
            writer.write_array("a", &Array::from(vec![1f64]).reshape(&[])?)?;
            writer.write_array("b", &Array::from(vec![1i8, 2, 3]))?;
        } else {
            writer.write(&Batch::new(columns)?)?;
        }
        writer.finish()?;
        Ok(fs::read(&path)?)
    };
    let mut files = tables.into_iter().map(write).collect::<Result<Vec<_>>>()?;
    let cache = resview::dataset::Cache::new(&path).force(true);
    cache.open_or_build(|writer| writer.write(&Batch::new([("n", Column::from(vec![1u8, 2]))])?))?;
    files.push(fs::read(&path)?);
    Ok(files)
}

pub fn check(input: &[u8]) -> bool {
    let Some((&flags, bytes)) = input.split_first() else { return false };
    let (mut bytes, file) = (bytes.to_vec(), tempfile::NamedTempFile::new().unwrap());
    if flags & UNREPAIRED == 0 {
        checksums::repair_file(&mut bytes);
    }
    file.as_file().write_all(&bytes).unwrap();
    let io = if flags & MAPPED == 0 { IoMode::Read } else { IoMode::Mmap };
    let options = OpenOptions::new().io(io).checksums(flags & TRUSTING == 0);
    let Some(dataset) = accepted(Dataset::open_with(&file, &options)) else { return false };
    let is_sound = accepted(dataset.verify()).is_some();
    let rows = dataset.rows().min(MOST_ROWS);

    let mut copies = vec![dataset.read(..rows), dataset.take(&Vec::from_iter(0..rows))];
    if flags & SCAN != 0 && rows > 0 {
        copies.push(dataset.scan(&ScanOptions::new().rows(..rows).threads(1)).and_then(joined));
    }
    let mut others = vec![dataset.metadata().map(drop), read_arrays(&dataset), dataset.read(rows / 2..rows).map(drop)];
    if flags & LOAD != 0 && rows > 0 {
        // The loader may refuse a sound file: for its budget, or for a column's name.
        let loaded =
            load(&dataset, Shuffle::None, rows).and_then(|batch| Ok((batch, load(&dataset, Shuffle::Window, 3)?)));
        copies.extend(loaded.map(|(batch, _)| batch).ok().map(Ok));
    }
    copies.iter().flatten().for_each(|batch| assert!(look_into(batch) || !is_sound));
    assert!(!is_sound || copies.iter().all(|copy| copy.as_ref().unwrap() == copies[0].as_ref().unwrap()));
    others.extend(copies.into_iter().map(|copy| copy.map(drop)));
    for outcome in others {
        assert!(accepted(outcome).is_some() || !is_sound);
    }
    is_sound
}

fn read_arrays(dataset: &Dataset) -> Result<()> {
    dataset.arrays()?.iter().try_for_each(|info| match dataset.array(info.name()) {
        Ok(array) if array.shape() != info.shape() => dataset.verify().map(|()| panic!("two {info:?}")),
        outcome => outcome.map(drop),
    })
}

fn joined(pages: impl Iterator<Item = Result<Batch>>) -> Result<Batch> {
    let pages = pages.collect::<Result<Vec<_>>>()?;
    let join = |name| {
        let parts: Vec<Column> = pages.iter().map(|page| page.column(name).unwrap().clone()).collect();
        (name, Column::concat(&parts).unwrap())
    };
    Batch::new(pages[0].columns().map(|(name, _)| join(name)))
}

fn load(dataset: &Dataset, shuffle: Shuffle, rows: u64) -> Result<Batch> {
    let options = LoaderOptions::new(rows as usize).shuffle(shuffle).threads(1).memory_budget(32 << 20);
    Ok(Loader::new(dataset, &options)?.next_batch()?.expect("there are rows"))
}

/// Follows every row's offsets. Returns whether all text is text.
fn look_into(batch: &Batch) -> bool {
    batch.columns().all(|(_, column)| {
        assert_eq!(column.rows(), batch.rows());
        let is_text = *column.logical_type() == LogicalType::Text && column.depth() == 1;
        (0..column.rows()).all(|row| {
            column.slice(row..=row).unwrap();
            !is_text || column.text_at(row).is_ok()
        })
    })
}
