//! Hugging Face's images, audio and other media: structs of `bytes` and `path`.

use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::{Array, StructArray};
use arrow_buffer::NullBuffer;

use crate::Result;
use crate::error::err;
use crate::url::is_url;

/// Fails at a row that has only the path of a local file. A table may come from anyone, so that file is never read.
pub(super) fn check_holds_its_media(media: &StructArray, missing_rows: Option<&NullBuffer>) -> Result<()> {
    let lacking = media.column_by_name("bytes").and_then(|bytes| bytes.logical_nulls());
    let Some((lacking, paths)) = lacking.zip(media.column_by_name("path")) else { return Ok(()) };
    let path_at = |row: usize| {
        let short = paths.as_string_opt::<i32>().map(|paths| paths.value(row));
        let long = paths.as_string_opt::<i64>().map(|paths| paths.value(row));
        short.or(long).or(paths.as_string_view_opt().map(|paths| paths.value(row)))
    };
    let has_only_a_path = |&row: &usize| {
        lacking.is_null(row) && paths.is_valid(row) && missing_rows.is_none_or(|rows| rows.is_valid(row))
    };
    let local = (0..media.len()).filter(has_only_a_path).filter_map(path_at).find(|path| !is_url(Path::new(path)));
    local.map_or(Ok(()), |path| {
        Err(err!(
            InvalidArgument,
            "the table names the file {path:?} and lacks its bytes; to store them, write the Hugging Face dataset \
             itself from Python; for the paths alone, import the other columns, or write the table without its metadata"
        ))
    })
}
