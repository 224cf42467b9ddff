//! A file that may be data, and what is known of it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Result;
use crate::error::ensure;
use crate::formats::Format;
use crate::formats::partitions::{Cell, cell_of};
use crate::formats::remote::RemoteSource;
use crate::formats::source::Source;

/// A folder may have millions, so each is kept small.
#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub(super) path: Arc<Path>,
    /// The user gave this very path.
    pub(super) is_named: bool,
    pub(super) format: Option<Format>,
    /// Which catalog lists it, and where, if one does. Such a file is data, whatever its name.
    pub(super) position: Option<(u32, u32)>,
    /// The split that the list gives it.
    pub(super) stated_split: Option<Arc<str>>,
    /// The partition that the list gives it, in place of its folders' names.
    pub(super) stated_cells: Option<Box<[Cell]>>,
    /// The code of its class, if it is a row that has one.
    pub(super) class: Option<i32>,
    /// Set if the path is a URL.
    pub(super) remote: Option<Arc<RemoteSource>>,
}

impl Candidate {
    pub(super) fn at(path: PathBuf) -> Self {
        Self {
            path: path.into(),
            is_named: false,
            format: None,
            position: None,
            stated_split: None,
            stated_cells: None,
            class: None,
            remote: None,
        }
    }

    pub(super) fn source(&self) -> Result<Source> {
        self.remote.as_ref().map_or_else(|| Source::new(&self.path), |remote| Source::remote(&self.path, remote))
    }

    pub(super) fn is_a_row(&self) -> bool {
        self.format.is_some_and(Format::has_a_row_for_each_file)
    }

    pub(super) fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The names of the folders on the way from `base` to the file.
    pub(super) fn folders(&self, base: &Path) -> impl Iterator<Item = &OsStr> {
        self.path.strip_prefix(base).unwrap_or(&self.path).parent().into_iter().flat_map(Path::iter)
    }

    /// The values that all the file's rows have.
    pub(super) fn cells(&self, base: &Path) -> Result<Vec<Cell>> {
        if let Some(cells) = &self.stated_cells {
            return Ok(cells.to_vec());
        }
        let mut cells: Vec<Cell> = Vec::new();
        for cell in self.folders(base).filter_map(cell_of) {
            match cells.iter().find(|outer| outer.key == cell.key) {
                Some(outer) => {
                    ensure!(*outer == cell, Ambiguous, "its folders give {:?} two values; rename one", cell.key);
                }
                None => cells.push(cell),
            }
        }
        Ok(cells)
    }
}
