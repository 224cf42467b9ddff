//! The files of a Delta table's newest version.
//!
//! `_delta_log` holds a JSON file of actions for each version, and now and then a Parquet checkpoint of all the actions
//! that still count. The newest whole checkpoint is read, and then the commits after it.

use std::collections::{BTreeMap, HashMap};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use serde_json::Value;

use super::candidate::Candidate;
use crate::disk::open_regular;
use crate::error::{InFile, ensure, err};
use crate::formats::Format;
use crate::formats::columnar::{contained, parquet};
use crate::formats::partitions::{Cell, Kind, unescape};
use crate::formats::source::Source;
use crate::{DType, Error, Progress, Result, TimeUnit};

/// The features that change nothing for a reader, or that are refused where a table makes use of them.
const KNOWN_FEATURES: [&str; 9] = [
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
];

const NEWEST_READER_VERSION: u64 = 3;

/// The table after some actions.
#[derive(Default)]
struct Snapshot {
    /// By path and deletion vector, which together name a file's rows.
    files: HashMap<(String, Option<String>), LiveFile>,
    protocol: Value,
    metadata: Value,
}

struct LiveFile {
    written_at: i64,
    partition_values: Value,
}

/// Oldest first, with paths from the table's folder.
pub(super) fn live_files(root: &Path) -> Result<Vec<Candidate>> {
    let log = root.join("_delta_log");
    let (checkpoint, commits) = newest_segment(&log).in_file(&log)?;
    let mut snapshot = Snapshot::default();
    for path in checkpoint {
        contained(|| snapshot.read_checkpoint(&path)).in_file(&path)?;
    }
    for path in commits {
        snapshot.read_commit(&path).in_file(&path)?;
    }
    snapshot.check_is_readable()?;
    snapshot.into_files()
}

/// The parts of the newest whole checkpoint, and the commits after it.
fn newest_segment(log: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let mut commits = BTreeMap::new();
    let mut checkpoints: BTreeMap<(u64, usize), Vec<PathBuf>> = BTreeMap::new();
    let mut newest = None;
    for entry in log.read_dir()? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let words: Vec<&str> = name.split('.').collect();
        let Some(version) = words[0].parse::<u64>().ok().filter(|_| words[0].len() == 20) else { continue };
        match words[1..] {
            ["json"] => drop(commits.insert(version, path)),
            ["checkpoint", "parquet"] => checkpoints.entry((version, 1)).or_default().push(path),
            ["checkpoint", _, parts, "parquet"] => {
                checkpoints.entry((version, parts.parse().unwrap_or(0))).or_default().push(path);
            }
            ["checkpoint", _, "json" | "parquet"] => {}
            _ => continue,
        }
        newest = newest.max(Some(version));
    }
    let newest = newest.ok_or_else(|| err!(Malformed, "the Delta log has no commits"))?;
    let whole = checkpoints.into_iter().rfind(|((_, parts), paths)| paths.len() == *parts);
    let (covered, checkpoint) = whole.map_or((None, Vec::new()), |((version, _), paths)| (Some(version), paths));
    let commit = |version| {
        let lacking = || refusal(&format!("lacks the commit {version} in its log, and a classic checkpoint after it"));
        commits.remove(&version).ok_or_else(lacking)
    };
    let versions = (covered.unwrap_or(0)..=newest).skip(usize::from(covered.is_some()));
    Ok((checkpoint, versions.map(commit).collect::<Result<_>>()?))
}

fn refusal(cause: &str) -> Error {
    let advice = "read it with deltalake or Spark, and write the rows with resview.Writer or as plain Parquet";
    err!(Unsupported, "the Delta table {cause}; {advice}")
}

impl Snapshot {
    fn read_commit(&mut self, path: &Path) -> Result<()> {
        let (file, _) = open_regular(path)?;
        let mut actions = 0;
        for action in serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter() {
            self.apply(action.map_err(|error| err!(Malformed, "the Delta commit is damaged: {error}"))?)?;
            actions += 1;
        }
        ensure!(actions > 0, Truncated, "the Delta commit is empty");
        Ok(())
    }

    /// A checkpoint's `remove` actions only remember files for a later vacuum.
    fn read_checkpoint(&mut self, path: &Path) -> Result<()> {
        let table = parquet::open(&Source::new(path)?)?;
        let schema = table.schema();
        let wanted = ["add", "metaData", "protocol", "sidecar"];
        let fields: Vec<usize> = wanted.iter().filter_map(|name| schema.index_of(name).ok()).collect();
        let mut apply_rows = |batch: RecordBatch| {
            let actions = arrow_array::StructArray::from(batch);
            (0..actions.len()).try_for_each(|row| self.apply(as_json(&actions, row)))
        };
        (0..table.parts()).try_for_each(|part| table.read(part, &fields, &Progress::new(), &mut apply_rows))
    }

    fn apply(&mut self, action: Value) -> Result<()> {
        let Value::Object(action) = action else { return Err(err!(Malformed, "a Delta action is not an object")) };
        for (name, body) in action.into_iter().filter(|(_, body)| !body.is_null()) {
            match name.as_str() {
                "add" => {
                    let written_at = body["modificationTime"].as_i64().unwrap_or(0);
                    let partition_values = body["partitionValues"].clone();
                    self.files.insert(key_of(&body)?, LiveFile { written_at, partition_values });
                }
                "remove" => drop(self.files.remove(&key_of(&body)?)),
                "metaData" => self.metadata = body,
                "protocol" => self.protocol = body,
                "sidecar" => return Err(refusal("keeps its checkpoint in sidecar files")),
                _ => {}
            }
        }
        Ok(())
    }

    fn check_is_readable(&self) -> Result<()> {
        let version = self.protocol["minReaderVersion"].as_u64().unwrap_or(1);
        let mut features = self.protocol["readerFeatures"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mapping = self.metadata["configuration"]["delta.columnMapping.mode"].as_str();
        let cause = if version > NEWEST_READER_VERSION {
            format!("needs a reader of version {version}")
        } else if let Some(feature) = features.find(|feature| !KNOWN_FEATURES.contains(feature)) {
            format!("needs the feature {feature:?}")
        } else if mapping.is_some_and(|mode| mode != "none") {
            "uses column mapping, so its files have other names for the columns".to_owned()
        } else if self.files.keys().any(|(_, deletion_vector)| deletion_vector.is_some()) {
            "marks deleted rows by deletion vectors".to_owned()
        } else {
            return Ok(());
        };
        Err(refusal(&cause))
    }

    fn into_files(self) -> Result<Vec<Candidate>> {
        let schema: Value =
            self.metadata["schemaString"].as_str().and_then(|text| text.parse().ok()).unwrap_or_default();
        let kind_of = |key: &str| {
            let field = schema["fields"].as_array()?.iter().find(|field| field["name"] == key)?;
            kind_named(field["type"].as_str()?)
        };
        let keys = self.metadata["partitionColumns"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let keys: Vec<(&str, Option<Kind>)> = keys.map(|key| (key, kind_of(key))).collect();
        let mut files: Vec<_> = self.files.iter().collect();
        files.sort_by_key(|((path, _), file)| (file.written_at, path));
        let candidate = |((path, _), file): (&(String, Option<String>), &LiveFile)| {
            if path.contains(":/") {
                return Err(refusal(&format!("has the file {path:?} outside its folder")));
            }
            let cell = |(key, kind): &(&str, Option<Kind>)| {
                // In the log, an empty value is a missing one.
                let value = file.partition_values[key].as_str().filter(|value| !value.is_empty());
                Cell { key: (*key).to_owned(), value: value.map(str::to_owned), kind: kind.clone() }
            };
            let stated_cells = Some(keys.iter().map(cell).collect());
            Ok(Candidate { format: Some(Format::Parquet), stated_cells, ..Candidate::at(path.into()) })
        };
        files.into_iter().map(candidate).collect()
    }
}

fn key_of(action: &Value) -> Result<(String, Option<String>)> {
    let uri = action["path"].as_str().ok_or_else(|| err!(Malformed, "a Delta action lacks its path"))?;
    let vector = &action["deletionVector"];
    let vector_id = (!vector.is_null()).then(|| format!("{}@{}", vector["pathOrInlineDv"], vector["offset"]));
    Ok((unescape(uri), vector_id))
}

/// `None` for a decimal, whose values decide.
fn kind_named(name: &str) -> Option<Kind> {
    Some(match name {
        "string" | "binary" => Kind::Text,
        "boolean" => Kind::Bool,
        "byte" => Kind::Number(DType::I8),
        "short" => Kind::Number(DType::I16),
        "integer" => Kind::Number(DType::I32),
        "long" => Kind::Number(DType::I64),
        "float" => Kind::Number(DType::F32),
        "double" => Kind::Number(DType::F64),
        "date" => Kind::Date,
        "timestamp" => Kind::Timestamp(TimeUnit::Microsecond, Some(Arc::from("UTC"))),
        "timestamp_ntz" => Kind::Timestamp(TimeUnit::Microsecond, None),
        _ => return None,
    })
}

/// One row of a checkpoint as a commit would spell it. Types that only statistics have become null.
fn as_json(array: &dyn Array, row: usize) -> Value {
    if array.is_null(row) {
        return Value::Null;
    }
    let items = |items: &dyn Array| (0..items.len()).map(|item| as_json(items, item)).collect();
    match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::LargeUtf8 => array.as_string::<i64>().value(row).into(),
        DataType::Utf8View => array.as_string_view().value(row).into(),
        DataType::Int32 => array.as_primitive::<Int32Type>().value(row).into(),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
        DataType::List(_) => items(&array.as_list::<i32>().value(row)),
        DataType::LargeList(_) => items(&array.as_list::<i64>().value(row)),
        DataType::Struct(fields) => {
            let members =
                fields.iter().zip(array.as_struct().columns()).filter(|(field, _)| !field.name().starts_with("stats"));
            members.map(|(field, column)| (field.name().clone(), as_json(column, row))).collect()
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let key = |entry| as_json(entries.column(0), entry).as_str().unwrap_or_default().to_owned();
            (0..entries.len()).map(|entry| (key(entry), as_json(entries.column(1), entry))).collect()
        }
        _ => Value::Null,
    }
}
