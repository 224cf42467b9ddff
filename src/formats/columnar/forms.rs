//! Giving exported columns the forms that they were imported from.

use std::collections::HashMap;

use arrow_schema::{Fields, Schema};

use crate::dataset::Field;
use crate::interop::arrow_60::ToArrow;
use crate::interop::arrow_60::extensions::is_tensor;
use crate::interop::arrow_60::notes::TableNotes;
use crate::{Dataset, Result};

/// A column's metadata if it came with 64-bit offsets.
pub(crate) const LARGE_OFFSETS: (&str, &str) = ("arrow.offsets", "64");

/// By column.
pub(crate) fn forms_of(dataset: &Dataset, is_parquet: bool) -> Result<HashMap<String, ToArrow>> {
    let metadata: HashMap<String, String> = dataset.metadata()?.into_iter().collect();
    let notes = TableNotes::of(&Schema::new_with_metadata(Fields::empty(), metadata));
    let form = |field: &Field| ToArrow {
        large: field.metadata().contains_key(LARGE_OFFSETS.0),
        is_parquet,
        is_tensor: is_tensor(field.metadata()) && field.depth() == 0,
        // Hugging Face takes labels only as integers. The metadata names them, unless other files have added names.
        bare_codes: notes
            .class_labels
            .get(field.name())
            .is_some_and(|labels| Some(labels) == field.logical_type().categories()),
    };
    Ok(dataset.schema().fields().iter().map(|field| (field.name().to_owned(), form(field))).collect())
}
