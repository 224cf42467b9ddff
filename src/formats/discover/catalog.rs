//! Writers' own lists of their files. Beside the files in such a list lie those of earlier versions.

use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use super::candidate::Candidate;
use crate::Result;
use crate::error::{ensure, err};
use crate::formats::Format;
use crate::formats::partitions::cell_of;

/// One table's files, by their paths below its real folder.
pub(super) struct Catalog(BTreeMap<PathBuf, Candidate>);

impl Catalog {
    pub(super) fn get(&self, path: &Path) -> Option<&Candidate> {
        self.0.get(path)
    }

    /// The files below a folder, each with the way to it from there.
    pub(super) fn below(&self, folder: &Path) -> impl Iterator<Item = (&Path, &Candidate)> {
        let from_folder = self.0.range(folder.to_owned()..);
        from_folder.map_while(move |(path, file)| Some((path.strip_prefix(folder).ok()?, file)))
    }
}

/// The catalogs that have been read, by their folders.
pub(super) struct Catalogs {
    /// A table is of no interest to someone who asks for the CSV files beside it.
    are_wanted: bool,
    read: HashMap<PathBuf, Option<Rc<Catalog>>>,
}

impl Catalogs {
    pub(super) fn new(format: Option<Format>) -> Self {
        let are_wanted = matches!(format.map(Format::for_import), None | Some(Format::Parquet | Format::Arrow));
        Self { are_wanted, read: HashMap::new() }
    }

    /// The catalog of a folder, or of the table that it is a partition of. `folder` is a real path.
    pub(super) fn around(&mut self, folder: &Path) -> Result<Option<Rc<Catalog>>> {
        if !self.are_wanted {
            return Ok(None);
        }
        for root in folder.ancestors() {
            if !self.read.contains_key(root) {
                let catalog = listed_in(root)?.map(|files| self.number(root, files)).transpose()?;
                self.read.insert(root.to_owned(), catalog.map(Rc::new));
            }
            if let Some(catalog) = &self.read[root] {
                return Ok(Some(Rc::clone(catalog)));
            }
            if root.file_name().and_then(cell_of).is_none() {
                break;
            }
        }
        Ok(None)
    }

    fn number(&self, root: &Path, files: Vec<Candidate>) -> Result<Catalog> {
        let mut by_path = BTreeMap::new();
        for (index, file) in files.into_iter().enumerate() {
            let is_inside = file.path.components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(is_inside, Unsupported, "its list of files has {:?}, which lies outside the folder", file.path);
            let position = Some((self.read.len() as u32, index as u32));
            by_path.insert(root.join(&file.path), Candidate { position, ..file });
        }
        Ok(Catalog(by_path))
    }
}

/// The files that a folder's own list names, in order, with paths from that folder.
fn listed_in(root: &Path) -> Result<Option<Vec<Candidate>>> {
    if root.join("_delta_log").is_dir() {
        #[cfg(feature = "parquet")]
        return super::delta::live_files(root).map(Some);
        #[cfg(not(feature = "parquet"))]
        return Err(Format::Parquet.not_built());
    }
    let refusal = |table: &str, reader: &str| {
        err!(
            Unsupported,
            "this is part of {table} table, whose files also hold deleted and replaced rows; read it with {reader}, \
             and write the rows with resview.Writer or as plain Parquet"
        )
    };
    if root.ancestors().any(|above| above.join(".hoodie/hoodie.properties").is_file()) {
        return Err(refusal("a Hudi", "Spark or hudi-rs"));
    }
    if is_iceberg(root) || (root.ends_with("data") && root.parent().is_some_and(is_iceberg)) {
        return Err(refusal("an Iceberg", "PyIceberg or DuckDB"));
    }
    #[cfg(feature = "arrow-ipc")]
    return super::hugging_face::shards(root);
    #[cfg(not(feature = "arrow-ipc"))]
    Ok(None)
}

fn is_iceberg(root: &Path) -> bool {
    let mut entries = root.join("metadata").read_dir().into_iter().flatten().flatten();
    let is_snapshot_list = |name: &str| {
        let is_numbered = name.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit());
        is_numbered && name.trim_end_matches(".gz").ends_with(".metadata.json")
    };
    entries.any(|entry| entry.file_name().to_str().is_some_and(is_snapshot_list))
}
