//! Columns that are not in the files: those of `key=value` folders, with one value for all the rows of a file.

mod kind;
#[cfg(feature = "parquet")]
mod pandas;

pub(super) use kind::Kind;
#[cfg(feature = "parquet")]
pub(super) use pandas::footer;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::ImportOptions;
use super::plan::{Need, Plan};
use crate::error::{ensure, err};
use crate::{Array, Batch, Bool, Column, RefResourceView, Result};

/// What Hive, Spark, Arrow, Polars and DuckDB name the folder of the missing value.
const MISSING: &str = "__HIVE_DEFAULT_PARTITION__";

/// One file's value in one column.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Cell {
    pub(super) key: String,
    pub(super) value: Option<String>,
    /// The type, if the writer recorded it.
    pub(super) kind: Option<Kind>,
}

/// What a folder's name says, if it is `key=value`.
pub(super) fn cell_of(folder: &OsStr) -> Option<Cell> {
    let (key, value) = folder.to_str()?.split_once('=').filter(|(key, _)| !key.is_empty())?;
    Some(Cell { key: unescape(key), value: (value != MISSING).then(|| unescape(value)), kind: None })
}

/// Undoes `%2F` and the like. Text that this would not leave as UTF-8 was never escaped.
pub(super) fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into)
}

#[derive(Debug)]
struct Key {
    name: String,
    kind: Option<Kind>,
    /// One for each file.
    values: Vec<Option<String>>,
}

/// The partition of each file of an import.
#[derive(Debug, Default)]
pub(super) struct Partitions {
    keys: Vec<Key>,
    /// Where each file is in a key's values.
    positions: HashMap<Arc<Path>, usize>,
}

impl Partitions {
    /// A key that a file lacks is missing in its rows.
    pub(super) fn add_file(&mut self, path: &Arc<Path>, cells: Vec<Cell>) {
        let position = self.positions.len();
        if *self.positions.entry(Arc::clone(path)).or_insert(position) != position {
            return;
        }
        self.keys.iter_mut().for_each(|key| key.values.push(None));
        for cell in cells {
            let known = self.keys.iter().position(|key| key.name == cell.key).unwrap_or_else(|| {
                self.keys.push(Key { name: cell.key, kind: cell.kind, values: vec![None; position + 1] });
                self.keys.len() - 1
            });
            self.keys[known].values[position] = cell.value;
        }
    }

    /// Takes the types that pandas recorded in a Parquet file, where no others are known.
    #[cfg(feature = "parquet")]
    pub(super) fn declare_as_pandas_did(&mut self, file: &super::source::Source) {
        if self.is_empty() {
            return;
        }
        let mut recorded: HashMap<String, Kind> = pandas::recorded_kinds(file).into_iter().flatten().collect();
        for key in self.keys.iter_mut().filter(|key| key.kind.is_none()) {
            key.kind = recorded.remove(&key.name);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Changes whenever the columns would.
    pub(super) fn digest(&self) -> u128 {
        xxhash_rust::xxh3::xxh3_128(format!("{:?}", self.keys).as_bytes())
    }
}

impl Key {
    /// A row for each file.
    fn column(&self, need: Need) -> Result<Column> {
        let values: Vec<Option<&str>> = self.values.iter().map(Option::as_deref).collect();
        let stated =
            self.kind.as_ref().filter(|kind| !matches!(kind, Kind::Text | Kind::Category) || need == Need::Any);
        match need {
            Need::Text => Kind::Text.column(&values),
            Need::Any => stated.and_then(|kind| kind.column(&values)).or_else(|| kind::infer(&values, false)),
            _ => stated.and_then(|kind| kind.column(&values)).or_else(|| kind::infer(&values, true)),
        }
        .ok_or_else(|| err!(Malformed, "the folders' names are not values of one type").in_column(&self.name))
    }
}

/// The partition columns that an import keeps, with a row for each file.
pub(super) struct PartitionColumns<'a> {
    partitions: &'a Partitions,
    columns: Vec<(Arc<str>, Column)>,
}

impl<'a> PartitionColumns<'a> {
    pub(super) fn new(partitions: &'a Partitions) -> Self {
        Self { partitions, columns: Vec::new() }
    }

    /// The plan for files with these columns, and the partitions' after them. A key that the files have as a column
    /// too, as Polars writes them, is read from the files.
    pub(super) fn plan(&mut self, names: &[String], options: &ImportOptions) -> Result<Plan> {
        if self.partitions.is_empty() {
            return Plan::new(names, options);
        }
        let keys: Vec<&Key> = self.partitions.keys.iter().filter(|key| !names.contains(&key.name)).collect();
        let all_names: Vec<String> = names.iter().chain(keys.iter().map(|key| &key.name)).cloned().collect();
        let mut plan = Plan::new(&all_names, options)?;
        self.columns.clear();
        for key in keys {
            if let Some(need) = plan.take_input(&key.name) {
                self.columns.push((Arc::from(key.name.as_str()), key.column(need)?));
            }
        }
        let advice = "keep a column of the files too";
        ensure!(plan.inputs().len() > 0, InvalidArgument, "all the chosen columns are names of folders; {advice}");
        Ok(plan)
    }

    /// Some of a file's rows, with its partition beside them. `None` if there is nothing to add.
    pub(super) fn add_to(&self, batch: &Batch, file: &Path) -> Result<Option<Batch>> {
        if self.columns.is_empty() {
            return Ok(None);
        }
        let position = self.partitions.positions[file];
        let mut columns: Vec<_> = batch.clone().into_columns().collect();
        for (name, by_file) in &self.columns {
            columns.push((Arc::clone(name), repeat(&by_file.slice(position..=position)?, batch.rows())?));
        }
        Ok(Some(Batch::from_parts(batch.rows(), columns)))
    }
}

/// `row` is one number or one string.
fn repeat(row: &Column, count: usize) -> Result<Column> {
    let items = row.values().len();
    let bytes = RefResourceView::copy_of(&row.values().bytes().repeat(count))?;
    let values = Array::from_bytes(bytes, row.values().dtype(), &[items * count])?;
    let offsets = row.offsets().iter().map(|_| (0..=count).map(|row| (row * items) as u64).collect()).collect();
    let mut validity = vec![None; row.depth() + 1];
    validity[0] = (!row.is_valid(0)).then(|| vec![Bool::FALSE; count].into());
    Ok(Column::from_parts(values, offsets, validity, row.logical_type().clone()))
}
