//! Dictionaries of strings, and integers that a table names, as categories.

use std::collections::HashMap;

use arrow_array::{Array as _, ArrayRef};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field};

use crate::batch::integers::{map_integers, widened};
use crate::batch::vocabulary::Vocabulary;
use crate::error::err;
use crate::file::encoding::{listed_names, parse_names};
use crate::{Bool, Categories, Column, DType, LogicalType, Result};

/// Arrow's keys vary with the number of names, which differs from shard to shard.
const CODES: DType = DType::I32;

/// The keys in a field's metadata that keep the names and their order in Parquet, whose dictionaries hold only the
/// names that a row group uses, as they come.
const NAMES_KEY: &str = "resview.categories";
const RANKED_NAMES_KEY: &str = "resview.ordered_categories";

const UNDECODED_KEY: &str = "resview.is_category";

/// A missing value, among codes.
const NO_CODE: i64 = -1;

pub(super) fn is_of_strings(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Dictionary(_, values) if values.is_string())
}

/// The field of a dictionary, for reading it as plain strings that are to be categories all the same.
#[cfg(feature = "parquet")]
pub(crate) fn as_undecoded_categories(field: Field) -> Field {
    let mut field = field.with_data_type(DataType::Utf8);
    field.metadata_mut().insert(UNDECODED_KEY, "");
    field
}

pub(super) fn is_undecoded_categories(field: &Field) -> bool {
    field.data_type().is_string() && field.metadata().contains_key(UNDECODED_KEY)
}

pub(super) fn note_names(field: &mut Field, categories: &Categories) {
    let key = if categories.is_ordered() { RANKED_NAMES_KEY } else { NAMES_KEY };
    field.metadata_mut().insert(key, listed_names(categories));
}

/// The last dictionary of each column. Batches mostly share theirs, which may be much larger than they are.
#[derive(Clone, Debug, Default)]
pub(super) struct Dictionaries(HashMap<String, Dictionary>);

#[derive(Clone, Debug)]
struct Dictionary {
    values: ArrayData,
    categories: Categories,
    /// By key. Arrow lets a value be null, or come twice.
    codes: Vec<i64>,
}

impl Dictionaries {
    /// `text` converts the dictionary's values, and `keys` has the array's mask.
    pub(super) fn categories(
        &mut self,
        name: &str,
        field: &Field,
        keys: &Column,
        values: &ArrayRef,
        text: impl FnOnce() -> Result<Column>,
    ) -> Result<Column> {
        let data = values.to_data();
        if !self.0.get(name).is_some_and(|known| known.values.ptr_eq(&data)) {
            self.0.insert(name.to_owned(), Dictionary::new(field, data, &text()?)?);
        }
        let Dictionary { categories, codes, .. } = &self.0[name];
        let coded = map_integers(keys, CODES, LogicalType::Plain, |key| {
            let code = usize::try_from(key).ok().and_then(|key| codes.get(key).copied());
            code.ok_or_else(|| err!(Malformed, "key {key} lies outside a dictionary of {} values", codes.len()))
        })?;
        let coded = if values.null_count() > 0 { without_missing_codes(coded)? } else { coded };
        Ok(coded.labelled(LogicalType::Category(categories.clone())))
    }
}

impl Dictionary {
    fn new(field: &Field, values: ArrayData, text: &Column) -> Result<Self> {
        let ranked = field.metadata().get(RANKED_NAMES_KEY);
        let noted = ranked.or(field.metadata().get(NAMES_KEY)).map(|list| parse_names(list)).transpose()?;
        let mut vocabulary = Vocabulary::new(&noted.clone().unwrap_or_default());
        let code = |key| match text.text_at(key)?.filter(|_| values.is_valid(key)) {
            Some(name) => vocabulary.code(name).map(i64::from),
            None => Ok(NO_CODE),
        };
        let codes = (0..text.rows()).map(code).collect::<Result<_>>()?;
        let is_ordered = match noted {
            Some(noted) => ranked.is_some() && noted.len() == vocabulary.names().len(),
            None => field.dict_is_ordered() == Some(true),
        };
        Ok(Self { values, categories: vocabulary.categories().ordered(is_ordered), codes })
    }
}

/// Hugging Face's `ClassLabel`: integers, of which -1 marks a row without a label.
pub(super) fn class_labels(labels: Column, categories: &Categories) -> Result<Column> {
    without_missing_codes(labels)?
        .with_logical_type(LogicalType::Category(categories.clone()))
        .map_err(|error| error.with_advice("to keep the bare numbers of a ClassLabel, cast the column to i64"))
}

fn without_missing_codes(column: Column) -> Result<Column> {
    let codes = widened(column.values())?;
    if !codes.contains(&NO_CODE) {
        return Ok(column);
    }
    let present = codes.iter().enumerate().map(|(row, &code)| Bool::from(code != NO_CODE && column.is_valid(row)));
    let present: Vec<Bool> = present.collect();
    column.with_validity(present)
}
