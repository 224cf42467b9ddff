//! How the schemas of a directory's files may differ, and what the dataset's then is.

use crate::dataset::{Field, Schema};
use crate::error::{ensure, err};
use crate::{LogicalType, Result};

/// The schema of a dataset once a file is added. A file with no columns has no rows, and fits any dataset.
pub(super) fn merged(dataset: &Schema, file: &Schema) -> Result<Schema> {
    if dataset.fields().is_empty() || dataset == file {
        return Ok(file.clone());
    }
    if file.fields().is_empty() {
        return Ok(dataset.clone());
    }
    let arranged = arranged_like(dataset, file)?;
    if let Some((position, (expected, _))) = dataset
        .fields()
        .iter()
        .zip(file.fields())
        .enumerate()
        .find(|(_, (expected, found))| expected.name != found.name)
    {
        let found = file.position(&expected.name)?;
        let error = err!(SchemaMismatch, "it is column {found} of this file, but column {position} of the dataset");
        return Err(error.in_column(&expected.name));
    }
    Schema::new(dataset.fields().iter().zip(arranged.fields()).map(|(old, new)| Field {
        nullable_levels: old.nullable_levels | new.nullable_levels,
        logical_type: wider(&old.logical_type, &new.logical_type).unwrap_or(&old.logical_type).clone(),
        metadata: old.metadata.clone().into_iter().chain(new.metadata.clone()).collect(),
        ..old.clone()
    }))
}

/// The columns of `new` in the dataset's order. Fails, naming the column, unless they are the dataset's.
pub(crate) fn arranged_like(dataset: &Schema, new: &Schema) -> Result<Schema> {
    if let Some(extra) = new.fields().iter().find(|field| dataset.field(&field.name).is_err()) {
        let is_index = extra.name.starts_with("__index_level_");
        let advice = if is_index { "; it is pandas' index, which `reset_index(drop=True)` removes" } else { "" };
        return Err(err!(SchemaMismatch, "the dataset has no such column{advice}").in_column(&extra.name));
    }
    let find = |old: &Field| {
        let field = new.field(&old.name).map_err(|_| err!(SchemaMismatch, "the rows lack this column"))?;
        let (found, expected) = (field.type_name(), old.type_name());
        ensure!(has_same_type(old, field), SchemaMismatch, "the rows are {found}, but the dataset holds {expected}");
        Ok(field.clone())
    };
    let fields = dataset.fields().iter().map(|old| find(old).map_err(|error| error.in_column(&old.name)));
    Schema::new(fields.collect::<Result<Vec<_>>>()?)
}

/// Whether a file's pages can be read with the dataset's schema.
pub(super) fn covers(dataset: &Schema, file: &Schema) -> bool {
    let covers = |(ours, theirs): (&Field, &Field)| {
        ours.name == theirs.name
            && has_same_type(ours, theirs)
            && theirs.nullable_levels & !ours.nullable_levels == 0
            && wider(&ours.logical_type, &theirs.logical_type) == Some(&ours.logical_type)
    };
    let (ours, theirs) = (dataset.fields(), file.fields());
    theirs.is_empty() || (ours.len() == theirs.len() && ours.iter().zip(theirs).all(covers))
}

/// Whether the pages of both can be read with one type.
pub(crate) fn has_same_type(a: &Field, b: &Field) -> bool {
    (a.dtype, &a.struct_name, &a.item_shape, a.depth) == (b.dtype, &b.struct_name, &b.item_shape, b.depth)
        && wider(&a.logical_type, &b.logical_type).is_some()
}

/// The one that describes the values of both.
fn wider<'a>(a: &'a LogicalType, b: &'a LogicalType) -> Option<&'a LogicalType> {
    match (a, b) {
        (LogicalType::SparseIndices(ours), LogicalType::SparseIndices(theirs)) if theirs > ours => Some(b),
        (LogicalType::SparseIndices(_), LogicalType::SparseIndices(_)) => Some(a),
        (LogicalType::Category(ours), LogicalType::Category(theirs)) if ours.extends(theirs) => Some(a),
        (LogicalType::Category(ours), LogicalType::Category(theirs)) if theirs.extends(ours) => Some(b),
        _ => (a == b).then_some(a),
    }
}
