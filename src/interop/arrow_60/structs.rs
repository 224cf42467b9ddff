//! Structs, which are stored as a column for each field, and put together again from a dataset's metadata.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array as _, ArrayRef, LargeListArray, ListArray, RecordBatch, RecordBatchOptions, StructArray, UInt64Array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema};

use super::from_arrow_error;
use crate::Result;
use crate::batch::dotted::STRUCT_KEY;
use crate::dataset::Metadata;
use crate::error::ensure;

/// A column, under its whole dotted name.
type Member = (Field, ArrayRef);

/// The entries of a dataset's metadata that let [`with_structs`] restore the structs of this schema.
pub fn struct_metadata(schema: &Schema) -> Metadata {
    fn visit(name: &str, data_type: &DataType, lists: usize, found: &mut Metadata) {
        match data_type {
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::ListView(item)
            | DataType::LargeListView(item) => {
                visit(name, item.data_type(), lists + 1, found);
            }
            DataType::Struct(fields) => {
                found.insert(format!("{STRUCT_KEY}{name}"), lists.to_string());
                for field in fields {
                    visit(&format!("{name}.{}", field.name()), field.data_type(), 0, found);
                }
            }
            _ => {}
        }
    }
    let mut found = Metadata::new();
    schema.fields().iter().for_each(|field| visit(field.name(), field.data_type(), 0, &mut found));
    found
}

/// Joins columns such as `messages.role` and `messages.content` into the structs, and lists of structs, that a
/// dataset's metadata says they came from. Any other name with a dot stays as it is.
pub fn with_structs(batch: &RecordBatch, metadata: &Metadata) -> Result<RecordBatch> {
    let fields = batch.schema_ref().fields().iter().map(|field| Field::clone(field));
    let (fields, arrays) = joined(fields.zip(batch.columns().iter().cloned()).collect(), 0, metadata)?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options).map_err(from_arrow_error)
}

/// The fields of one struct, whose name and dot take the first `start` bytes of each member's name.
fn joined(members: Vec<Member>, start: usize, metadata: &Metadata) -> Result<(Vec<Field>, Vec<ArrayRef>)> {
    let mut groups: Vec<(String, Option<usize>, Vec<Member>)> = Vec::new();
    let mut positions = HashMap::new();
    for member in members {
        let Some((name, lists)) = struct_around(&member.0, start, metadata) else {
            groups.push((member.0.name().clone(), None, vec![member]));
            continue;
        };
        let position = *positions.entry(name.clone()).or_insert(groups.len());
        if position == groups.len() {
            groups.push((name, Some(lists), Vec::new()));
        }
        groups[position].2.push(member);
    }
    let join = |(name, lists, mut members): (String, Option<usize>, Vec<Member>)| match lists {
        Some(lists) => {
            let array = nested(&name, lists, members, metadata)?;
            Ok((Field::new(&name[start..], array.data_type().clone(), true), array))
        }
        None => {
            let (field, array) = members.remove(0);
            Ok((field.with_name(&name[start..]), array))
        }
    };
    groups.into_iter().map(join).collect()
}

/// The outermost struct past `start` that holds the column, and the number of lists around that struct.
fn struct_around(field: &Field, start: usize, metadata: &Metadata) -> Option<(String, usize)> {
    let name = field.name();
    let depth = std::iter::successors(item_of(field), |item| item_of(item)).count();
    name[start..].match_indices('.').find_map(|(dot, _)| {
        let outer = &name[..start + dot];
        let lists = metadata.get(&format!("{STRUCT_KEY}{outer}"))?.parse().ok()?;
        (lists <= depth).then(|| (outer.to_owned(), lists))
    })
}

fn item_of(field: &Field) -> Option<&Field> {
    match field.data_type() {
        DataType::List(item) | DataType::LargeList(item) => Some(item),
        _ => None,
    }
}

/// One array of members that all have at least this many levels of lists.
fn nested(name: &str, lists: usize, members: Vec<Member>, metadata: &Metadata) -> Result<ArrayRef> {
    if lists == 0 {
        let (fields, arrays) = joined(members, name.len() + 1, metadata)?;
        return Ok(Arc::new(StructArray::try_new(fields.into(), arrays, None).map_err(from_arrow_error)?));
    }
    let all: Vec<LargeListArray> = members.iter().map(|(_, array)| widened(array)).collect();
    let rows = 0..all[0].len();
    let longest = |row| all.iter().map(|lists| lists.value_length(row) as usize).max().unwrap_or(0);
    let offsets = OffsetBuffer::<i64>::from_lengths(rows.clone().map(longest));
    let present: NullBuffer = rows.map(|row| all.iter().any(|lists| lists.is_valid(row))).collect();
    let items_of = |((field, _), lists): (&Member, &LargeListArray)| {
        let item = item_of(field).expect("the member is a list").clone().with_name(field.name());
        let items = aligned(lists, &offsets).map_err(|error| error.in_column(field.name()))?;
        Ok((item.with_metadata(field.metadata().clone()), items))
    };
    let items = nested(name, lists - 1, members.iter().zip(&all).map(items_of).collect::<Result<_>>()?, metadata)?;
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    let nulls = (present.null_count() > 0).then_some(present);
    if members.iter().any(|(_, array)| matches!(array.data_type(), DataType::LargeList(_))) {
        return Ok(Arc::new(LargeListArray::try_new(item, offsets, items, nulls).map_err(from_arrow_error)?));
    }
    let offsets = OffsetBuffer::from_lengths(offsets.lengths());
    Ok(Arc::new(ListArray::try_new(item, offsets, items, nulls).map_err(from_arrow_error)?))
}

fn widened(lists: &ArrayRef) -> LargeListArray {
    let Some(narrow) = lists.as_list_opt::<i32>() else { return lists.as_list().clone() };
    let (item, offsets, items, nulls) = narrow.clone().into_parts();
    LargeListArray::new(item, OffsetBuffer::new(offsets.iter().map(|&offset| offset.into()).collect()), items, nulls)
}

/// A field's items, one for each struct. A field that was unknown when a row was written has no list there.
fn aligned(lists: &LargeListArray, offsets: &OffsetBuffer<i64>) -> Result<ArrayRef> {
    if lists.offsets() == offsets {
        return Ok(lists.values().slice(0, offsets[offsets.len() - 1] as usize));
    }
    let mut indices = Vec::new();
    for (own, wanted) in lists.offsets().windows(2).zip(offsets.lengths()) {
        let len = (own[1] - own[0]) as usize;
        ensure!(len == wanted || len == 0, SchemaMismatch, "a list has {len} items, and one of its struct {wanted}");
        indices.extend((own[0] as u64..).take(wanted).map(|index| (len > 0).then_some(index)));
    }
    arrow_select::take::take(lists.values(), &UInt64Array::from(indices), None).map_err(from_arrow_error)
}
