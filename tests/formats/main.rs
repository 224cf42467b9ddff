//! Import, export and opening in place. Files from other tools' own writers are tested in cli/tests.
#![cfg(feature = "full")]

#[path = "../common/mod.rs"]
mod common;

mod binary;
mod csv;
mod damage;
mod exports;
mod folders;
mod imports;
mod in_place;
mod lines;
mod times;

use std::io::Write;
use std::path::PathBuf;

use resview::formats::{ImportOptions, Imported, import};
use resview::{Batch, Bool, Column, Element, Error, Result};

/// A directory of sources, whose imports go to `out.resv`.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn put(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    fn import(&self, names: &[&str], options: &ImportOptions) -> Result<Imported> {
        import(names.iter().map(|name| self.path(name)), self.path("out.resv"), options)
    }

    fn rows(&self, names: &[&str], options: &ImportOptions) -> Batch {
        self.import(names, options).unwrap().dataset().read(..).unwrap()
    }

    /// The error, after checking that no file appeared.
    fn refusal(&self, names: &[&str], options: &ImportOptions) -> Error {
        let count = || self.0.path().read_dir().unwrap().count();
        let (before, error) = (count(), self.import(names, options).unwrap_err());
        assert_eq!(count(), before);
        error
    }
}

fn defaults() -> ImportOptions {
    ImportOptions::new()
}

/// The rows of one file, and the notices as one text.
fn read(name: &str, contents: impl AsRef<[u8]>, options: &ImportOptions) -> (Batch, String) {
    let folder = Folder::new();
    folder.put(name, &contents);
    let imported = folder.import(&[name], options);
    let imported =
        imported.unwrap_or_else(|error| panic!("{error} in {:.300}", contents.as_ref().escape_ascii().to_string()));
    (imported.dataset().read(..).unwrap(), imported.notices().join("\n"))
}

/// Checks that a file is refused by a message that has its name and all these words.
#[track_caller]
fn assert_refused(name: &str, contents: impl AsRef<[u8]>, options: &ImportOptions, words: &[&str]) {
    let folder = Folder::new();
    folder.put(name, contents);
    let message = folder.refusal(&[name], options).to_string();
    assert!(words.iter().chain([&name]).all(|word| message.contains(word)), "{message}");
}

fn batch<const N: usize>(columns: [(&str, Column); N]) -> Batch {
    Batch::new(columns).unwrap()
}

fn ragged<T: Element>(rows: &[&[T]]) -> Column {
    let offsets: Vec<u64> = (0..=rows.len()).map(|end| rows[..end].iter().map(|row| row.len() as u64).sum()).collect();
    Column::ragged(rows.concat(), offsets).unwrap()
}

fn without(row: usize, column: impl Into<Column>) -> Column {
    let column = column.into();
    let present: Vec<Bool> = (0..column.rows()).map(|index| Bool::from(index != row)).collect();
    column.with_validity(present).unwrap()
}

fn gzip(contents: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(contents.as_ref()).unwrap();
    encoder.finish().unwrap()
}
