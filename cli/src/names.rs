//! Lists of column names, as they are typed.

/// The names in lists that commas part. `\,` is a comma within a name.
pub(crate) fn names(lists: &[impl AsRef<str>]) -> Vec<String> {
    // No argument can hold a NUL.
    let split =
        |list: &str| list.replace("\\,", "\0").split(',').map(|name| name.replace('\0', ",")).collect::<Vec<_>>();
    lists.iter().flat_map(|list| split(list.as_ref())).collect()
}
