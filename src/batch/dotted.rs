//! Columns without values that stand for several. A struct becomes the columns `user.id` and `user.name`, but rows that
//! hold no struct at all know only of `user`.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Field, Schema};
use crate::Result;

/// Before a struct's dotted name, the key in a dataset's metadata for the number of lists around that struct.
#[cfg(any(feature = "arrow-60", feature = "jsonl"))]
pub(crate) const STRUCT_KEY: &str = "resview.struct.";

/// The field that has this name, or else the one for a struct around it.
pub(crate) fn holder<'a>(schema: &'a Schema, name: &str) -> Option<&'a Field> {
    let outer_names = name.rmatch_indices('.').map(|(dot, _)| &name[..dot]);
    [name].into_iter().chain(outer_names).find_map(|name| schema.find(name)).map(|position| &schema.fields()[position])
}

/// `schema`, with each field that is a struct in `other` repeated under the names of its members. `None` if there is none.
pub(crate) fn spread(schema: &Schema, other: &Schema) -> Result<Option<Schema>> {
    let mut members: HashMap<&str, Vec<Field>> = HashMap::new();
    for theirs in other.fields() {
        if let Some(outer) = holder(schema, theirs.name()).filter(|outer| other.find(outer.name()).is_none()) {
            members.entry(outer.name()).or_default().push(Field { name: Arc::clone(&theirs.name), ..outer.clone() });
        }
    }
    if members.is_empty() {
        return Ok(None);
    }
    let fields =
        schema.fields().iter().flat_map(|field| members.remove(field.name()).unwrap_or_else(|| vec![field.clone()]));
    Schema::new(fields).map(Some)
}
