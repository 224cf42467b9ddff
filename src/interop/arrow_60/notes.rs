//! What pandas and Hugging Face say of a table in its schema's metadata: its index, its media and its labels' names.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use arrow_schema::{Field, Schema};
use serde_json::Value;

use super::extensions::is_period;
use crate::{Batch, Categories, Column, Result};

#[derive(Clone, Debug, Default)]
pub(crate) struct TableNotes {
    /// By dotted name.
    pub(crate) class_labels: HashMap<String, Categories>,
    /// The dotted names of the structs that stand for files.
    pub(super) media: HashSet<String>,
    /// A named index that the table does not store, since it is a range.
    range_index: Option<RangeIndex>,
    /// The fields that hold an index that pandas had a name for.
    named_indexes: HashSet<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct RangeIndex {
    pub(crate) name: String,
    pub(crate) rows: u64,
    start: i64,
    step: i64,
}

impl TableNotes {
    pub(crate) fn of(schema: &Schema) -> Self {
        let json = |key| schema.metadata().get(key).and_then(|text| serde_json::from_str::<Value>(text).ok());
        let mut notes = Self::default();
        if let Some(features) = json("huggingface") {
            for (name, feature) in features["info"]["features"].as_object().into_iter().flatten() {
                notes.note_feature(name, feature);
            }
        }
        if let Some(pandas) = json("pandas") {
            let list = |key: &str| pandas[key].as_array().into_iter().flatten();
            notes.range_index = list("index_columns").find_map(|index| RangeIndex::of(index, schema));
            let named =
                list("columns").filter(|column| !column["name"].is_null() && column["name"] != column["field_name"]);
            notes.named_indexes = named.filter_map(|column| column["field_name"].as_str().map(str::to_owned)).collect();
        }
        notes
    }

    /// Whether a field is an unnamed index of integers: the rows' numbers before they were filtered or shuffled.
    pub(crate) fn is_row_number(&self, field: &Field) -> bool {
        let level = field.name().strip_prefix("__index_level_").and_then(|rest| rest.strip_suffix("__"));
        let is_unnamed =
            level.is_some_and(|level| level.parse::<u32>().is_ok()) || field.name() == "__null_dask_index__";
        is_unnamed && field.data_type().is_integer() && !is_period(field) && !self.named_indexes.contains(field.name())
    }

    /// It holds only for a table of its number of rows: a slice of a table keeps the metadata of the whole.
    pub(crate) fn range_index(&self) -> Option<&RangeIndex> {
        self.range_index.as_ref()
    }

    /// Whether pandas' metadata still describes the columns that these fields become.
    #[cfg(any(feature = "arrow-ipc", feature = "parquet"))]
    pub(crate) fn keeps_pandas_metadata(&self, schema: &Schema) -> bool {
        self.range_index.is_none() && !schema.fields().iter().any(|field| is_period(field))
    }

    /// A feature is a list of one, an object with a `_type`, or else the fields of a struct.
    fn note_feature(&mut self, name: &str, feature: &Value) {
        match (feature, feature["_type"].as_str()) {
            (Value::Array(items), _) => items.iter().for_each(|item| self.note_feature(name, item)),
            (_, Some("ClassLabel")) => {
                let names = serde_json::from_value::<Vec<String>>(feature["names"].clone()).ok();
                let categories = names.and_then(|names| Categories::new(names).ok()).filter(|names| !names.is_empty());
                self.class_labels.extend(categories.map(|categories| (name.to_owned(), categories)));
            }
            (_, Some("Audio" | "Image" | "Nifti" | "Pdf" | "Video")) => _ = self.media.insert(name.to_owned()),
            (_, Some(_)) => self.note_feature(name, &feature["feature"]),
            (Value::Object(fields), None) => {
                fields.iter().for_each(|(field, feature)| self.note_feature(&format!("{name}.{field}"), feature));
            }
            _ => {}
        }
    }
}

impl RangeIndex {
    fn of(index: &Value, schema: &Schema) -> Option<Self> {
        let name = match &index["name"] {
            Value::Null => return None,
            Value::String(name) => name.clone(),
            other => other.to_string(),
        };
        // This is pandas' own way out when a column has the name of the index.
        let name = if schema.index_of(&name).is_ok() { "__index_level_0__".to_owned() } else { name };
        let start = index["start"].as_i64()?;
        let step = index["step"].as_i64().filter(|&step| step != 0)?;
        let span = (i128::from(index["stop"].as_i64()?) - i128::from(start)) * i128::from(step.signum());
        Some(Self { name, rows: (span.max(0) as u64).div_ceil(step.unsigned_abs()), start, step })
    }

    /// Adds the index as the last column of a batch that holds these rows of the table.
    pub(crate) fn beside(&self, batch: Batch, rows: Range<u64>) -> Result<Batch> {
        let values: Vec<i64> = rows.map(|row| self.start.wrapping_add((row as i64).wrapping_mul(self.step))).collect();
        Batch::new(batch.into_columns().chain([(self.name.as_str().into(), Column::from(values))]))
    }
}
