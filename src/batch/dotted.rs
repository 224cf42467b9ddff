//! Dotted names. A struct becomes the columns `user.id` and `user.name`, but rows that hold no struct at all know only of
//! `user`, and only a dataset's metadata knows that there was a struct.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Field, Metadata, Schema};
use crate::Result;

/// Before a struct's dotted name, the key in a dataset's metadata for the number of lists around that struct.
pub(crate) const STRUCT_KEY: &str = "resview.struct.";

/// The entries that give the column or group `new` the structs that `old` has in `metadata`.
pub(crate) fn renamed_structs(metadata: &Metadata, old: &str, new: &str) -> Metadata {
    let lists_of = |name: &str| metadata.get(&format!("{STRUCT_KEY}{name}"))?.parse::<usize>().ok();
    let entry = |name: &str, lists: usize| (format!("{STRUCT_KEY}{name}"), lists.to_string());
    let mut entries = Metadata::new();
    // From `messages.role` to `chat.role`, the struct around it is renamed too.
    let is_as_deep = outer_names(old).count() == outer_names(new).count();
    if is_as_deep {
        let pairs = outer_names(old).zip(outer_names(new));
        entries.extend(pairs.filter_map(|(old, new)| Some(entry(new, lists_of(old)?))));
    }
    if let Some(own) = lists_of(old) {
        // A group that leaves a list of structs takes that list along.
        let around =
            |name| if is_as_deep { 0 } else { outer_names(name).filter_map(lists_of).fold(0, usize::saturating_add) };
        entries.extend([entry(new, own.saturating_add(around(old)).saturating_sub(around(new)))]);
    }
    let inner = metadata.keys().filter_map(|key| key.strip_prefix(STRUCT_KEY)?.strip_prefix(old)?.strip_prefix('.'));
    entries.extend(inner.filter_map(|rest| Some(entry(&format!("{new}.{rest}"), lists_of(&format!("{old}.{rest}"))?))));
    entries
}

/// From the innermost.
fn outer_names(name: &str) -> impl Iterator<Item = &str> {
    name.rmatch_indices('.').map(|(dot, _)| &name[..dot])
}

/// The field that has this name, or else the one for a struct around it.
pub(crate) fn holder<'a>(schema: &'a Schema, name: &str) -> Option<&'a Field> {
    [name]
        .into_iter()
        .chain(outer_names(name))
        .find_map(|name| schema.find(name))
        .map(|position| &schema.fields()[position])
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
