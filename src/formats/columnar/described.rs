//! An open table, and the columns that it becomes.

use std::cell::RefCell;
use std::sync::Arc;

use arrow_array::new_empty_array;
use arrow_schema::Field;

use super::Table;
use super::nulls::KnownTypes;
use crate::Result;
use crate::interop::arrow_60::FromArrow;
use crate::interop::arrow_60::notes::{RangeIndex, TableNotes};

pub(super) struct Described {
    pub(super) table: Box<dyn Table>,
    pub(super) notes: Arc<TableNotes>,
    /// By field.
    pub(super) names: Vec<Vec<String>>,
    /// pandas' named index, if the file holds only its ends, and the first row of each part.
    pub(super) range_index: Option<(RangeIndex, Vec<u64>)>,
}

impl Described {
    /// Fields of the null type are named as their namesakes in `typed`. pandas' row numbers are left out unless `is_asked_for`.
    pub(super) fn new(table: Box<dyn Table>, typed: &KnownTypes, is_asked_for: impl Fn(&str) -> bool) -> Result<Self> {
        let schema = table.schema();
        let notes = TableNotes::of(&schema);
        let names =
            schema.fields().iter().map(|field| match notes.is_row_number(field) && !is_asked_for(field.name()) {
                true => Ok(Vec::new()),
                false => column_names(&typed.filled(field)),
            });
        let names = names.collect::<Result<_>>()?;
        let mut range_index = None;
        if let Some(index) = notes.range_index() {
            let mut starts = vec![0u64];
            for rows in table.part_rows()? {
                starts.push(starts[starts.len() - 1].saturating_add(rows));
            }
            range_index = (starts.pop() == Some(index.rows)).then(|| (index.clone(), starts));
        }
        Ok(Self { table, notes: Arc::new(notes), names, range_index })
    }

    pub(super) fn column_names(&self) -> Vec<String> {
        let index = self.range_index.iter().map(|(index, _)| &index.name);
        self.names.iter().flatten().chain(index).cloned().collect()
    }
}

/// The columns that a field becomes.
fn column_names(field: &Field) -> Result<Vec<String>> {
    let names = RefCell::new(Vec::new());
    let note = |name: &str| {
        names.borrow_mut().push(name.to_owned());
        None
    };
    FromArrow::default().field(field, &new_empty_array(field.data_type()), &note)?;
    Ok(names.into_inner())
}
