//! Python's arguments as the crate's options.

use std::collections::HashMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use resview::Progress;
use resview::dataset::{OpenOptions, StorageOptions, WriteOptions};

use crate::errors::OrRaise;

/// For the crate's builders, whose defaults stay unless Python gives a setting.
pub trait Optionally: Sized {
    fn optionally<T>(self, setting: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match setting {
            Some(setting) => set(self, setting),
            None => self,
        }
    }
}

impl<O> Optionally for O {}

pub fn parsed<T: std::str::FromStr<Err = resview::Error>>(name: Option<&str>) -> PyResult<Option<T>> {
    name.map(str::parse).transpose().or_raise()
}

#[derive(FromPyObject)]
pub struct Storage {
    settings: HashMap<String, String>,
    cache: Option<PathBuf>,
    cache_limit: Option<u64>,
}

/// Python gives none for a local path.
pub fn storage_options(storage: Option<Storage>) -> StorageOptions {
    let Some(Storage { settings, cache, cache_limit }) = storage else { return StorageOptions::new() };
    let options = settings.into_iter().fold(StorageOptions::new(), |options, (name, value)| options.set(name, value));
    options.optionally(cache, StorageOptions::cache).optionally(cache_limit, StorageOptions::cache_limit)
}

pub fn open_options(io: &str, checksums: bool) -> PyResult<OpenOptions> {
    Ok(OpenOptions::new().io(io.parse().or_raise()?).checksums(checksums))
}

/// Each codec's name, with the column or array that it is for, if it is not for all.
pub type Codecs = Vec<(Option<String>, String)>;

pub fn write_options(
    page_bytes: Option<usize>,
    alignment: Option<usize>,
    codecs: Codecs,
    progress: &Progress,
) -> PyResult<WriteOptions> {
    let options = WriteOptions::new()
        .progress(progress)
        .optionally(page_bytes, WriteOptions::page_bytes)
        .optionally(alignment, WriteOptions::alignment);
    codecs.into_iter().try_fold(options, |options, (name, codec)| {
        let codec = codec.parse().or_raise()?;
        Ok(match name {
            Some(name) => options.compression_of(name, codec),
            None => options.compression(codec),
        })
    })
}
