//! Giving what has the null type in one file the type that it has in another, which may be a struct of many columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{Array as _, RecordBatch, make_array};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, FieldRef, Schema};

use crate::Result;
use crate::interop::arrow_60::from_arrow_error;

/// The first file's fields by name, with what later files have said of their null types.
#[derive(Default)]
pub(super) struct KnownTypes(HashMap<String, FieldRef>);

impl KnownTypes {
    pub(super) fn new(first: &Schema) -> Self {
        Self(first.fields().iter().map(|field| (field.name().clone(), Arc::clone(field))).collect())
    }

    pub(super) fn is_complete(&self) -> bool {
        !self.0.values().any(|field| has_null_type(field.data_type()))
    }

    pub(super) fn learn(&mut self, later: &Schema) {
        for theirs in later.fields() {
            if let Some(ours) = self.0.get_mut(theirs.name()) {
                *ours = filled(ours, theirs);
            }
        }
    }

    pub(super) fn filled(&self, field: &FieldRef) -> FieldRef {
        let known = has_null_type(field.data_type()).then(|| self.0.get(field.name())).flatten();
        known.map_or_else(|| Arc::clone(field), |known| filled(field, known))
    }

    pub(super) fn fill(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let fields = batch.schema_ref().fields();
        if !fields.iter().any(|field| has_null_type(field.data_type())) {
            return Ok(batch);
        }
        let schema = Schema::new(fields.iter().map(|field| self.filled(field)).collect::<Vec<_>>());
        let arrays = schema.fields().iter().zip(batch.columns());
        let arrays = arrays.map(|(field, array)| retyped(array.to_data(), field.data_type()).map(make_array));
        let arrays = arrays.collect::<Result<_, _>>().map_err(from_arrow_error)?;
        RecordBatch::try_new(Arc::new(schema), arrays).map_err(from_arrow_error)
    }
}

fn children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) => std::slice::from_ref(item),
        DataType::Struct(fields) => fields,
        _ => &[],
    }
}

fn has_null_type(data_type: &DataType) -> bool {
    data_type.is_null() || children(data_type).iter().any(|child| has_null_type(child.data_type()))
}

fn filled(field: &FieldRef, other: &FieldRef) -> FieldRef {
    use DataType::{LargeList, List, Null, Struct};
    let data_type = match (field.data_type(), other.data_type()) {
        (Null, _) => return Arc::new(other.as_ref().clone().with_name(field.name()).with_nullable(true)),
        (List(ours), List(theirs) | LargeList(theirs)) => List(filled(ours, theirs)),
        (LargeList(ours), List(theirs) | LargeList(theirs)) => LargeList(filled(ours, theirs)),
        (Struct(ours), Struct(theirs)) => Struct(
            ours.iter().map(|ours| filled(ours, theirs.find(ours.name()).map_or(ours, |found| found.1))).collect(),
        ),
        _ => return Arc::clone(field),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// An array with the type that [`filled`] made of its own.
fn retyped(data: ArrayData, data_type: &DataType) -> Result<ArrayData, ArrowError> {
    if data.data_type() == data_type {
        return Ok(data);
    }
    if data.data_type().is_null() {
        return Ok(ArrayData::new_null(data_type, data.len()));
    }
    let inner = data.child_data().iter().zip(children(data_type));
    let inner = inner.map(|(child, field)| retyped(child.clone(), field.data_type())).collect::<Result<_, _>>()?;
    data.into_builder().data_type(data_type.clone()).child_data(inner).build()
}
