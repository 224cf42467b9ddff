//! Datasets of one column of numbers, and looking at what is on disk.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use resview::dataset::{CommitOptions, ContentId, Part, ScanOptions, WriteOptions, commit};
use resview::{Batch, Column, Dataset, Result, Writer};

pub fn batch(numbers: Range<u64>) -> Batch {
    Batch::new([("n", Column::from(numbers.collect::<Vec<_>>()))]).unwrap()
}

pub fn append_batch(directory: &Path, batch: &Batch) -> Result<ContentId> {
    let mut writer = Writer::append(directory)?;
    writer.write(batch)?;
    writer.finish()
}

pub fn append(directory: &Path, numbers: Range<u64>) -> Result<ContentId> {
    append_batch(directory, &batch(numbers))
}

pub fn part_of(directory: &Path, batch: &Batch) -> Result<Part> {
    let mut writer = Writer::create_part(directory, &WriteOptions::new())?;
    writer.write(batch)?;
    writer.finish_part()
}

pub fn part(directory: &Path, numbers: Range<u64>) -> Part {
    part_of(directory, &batch(numbers)).unwrap()
}

pub fn replace(directory: &Path, numbers: Range<u64>) -> Result<ContentId> {
    commit(directory, &[part_of(directory, &batch(numbers))?], &CommitOptions::new().replace(true))
}

pub fn scanned(dataset: &Dataset) -> Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for page in dataset.scan(&ScanOptions::new().threads(2))? {
        numbers.extend_from_slice(&page?.values::<u64>("n")?);
    }
    Ok(numbers)
}

#[track_caller]
pub fn assert_holds(path: &Path, numbers: Range<u64>) {
    assert_eq!(scanned(&Dataset::open(path).unwrap()).unwrap(), numbers.collect::<Vec<_>>());
}

/// Every file below a directory, sorted.
pub fn files_in(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// The temporary files and locks below a directory.
pub fn hidden_in(directory: &Path) -> Vec<PathBuf> {
    files_in(directory).into_iter().filter(|path| is_hidden(path)).collect()
}

pub fn is_hidden(path: &Path) -> bool {
    path.file_name().unwrap().as_encoded_bytes().starts_with(b".")
}

pub fn set_modified(path: &Path, time: SystemTime) {
    File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
}

pub fn make_old(path: &Path) {
    set_modified(path, SystemTime::now() - Duration::from_secs(30 * 24 * 60 * 60));
}

/// The file that a receipt stands for.
pub fn path_of(directory: &Path, part: &Part) -> PathBuf {
    directory.join(format!("parts/{}.resv", part.to_string().split(':').nth(1).unwrap()))
}
