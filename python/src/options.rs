//! Python's arguments as the crate's options.

use pyo3::prelude::*;
use resview::Progress;
use resview::dataset::{OpenOptions, WriteOptions};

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

pub fn open_options(io: &str, checksums: bool) -> PyResult<OpenOptions> {
    Ok(OpenOptions::new().io(io.parse().or_raise()?).checksums(checksums))
}

pub fn write_options(page_bytes: Option<usize>, alignment: Option<usize>, progress: &Progress) -> WriteOptions {
    WriteOptions::new()
        .progress(progress)
        .optionally(page_bytes, WriteOptions::page_bytes)
        .optionally(alignment, WriteOptions::alignment)
}
