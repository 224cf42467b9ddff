//! `resview info`.

use std::io::Write;

use indicatif::{HumanBytes, HumanCount};
use resview::DType::{I8, I16, I32, I64, U8, U16, U32, U64};
use resview::dataset::{ArrayInfo, Field, Footprint, Metadata};
use resview::{Categories, Dataset, LogicalType, Result};

use crate::json::Text;
use crate::terminal::{counted, printable, write_table};

/// A longer value of metadata is shown whole only in JSON.
const SHOWN_CHARACTERS: usize = 200;

/// `train.resv: 60,000 rows, 2 columns, 44.93 MiB`
pub(crate) fn summary(dataset: &Dataset) -> Result<String> {
    let (columns, arrays) = (dataset.schema().fields().len() as u64, dataset.arrays()?.len() as u64);
    let parts = [
        (columns > 0 || arrays == 0)
            .then(|| format!("{}, {}", counted(dataset.rows(), "row"), counted(columns, "column"))),
        (arrays > 0).then(|| counted(arrays, "named array")),
        Some(HumanBytes(dataset.stored_bytes()).to_string()),
    ];
    Ok(format!(
        "{}: {}",
        printable(dataset.path().display()),
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    ))
}

pub(crate) fn run(dataset: &Dataset, as_json: bool, out: &mut impl Write) -> Result<()> {
    let (fields, arrays, metadata) = (dataset.schema().fields(), dataset.arrays()?, dataset.metadata()?);
    let count = |field: &Field| Ok((field.name().to_owned(), dataset.count_items(field.name())?));
    let tokens: Vec<(String, u64)> =
        fields.iter().filter(|field| holds_tokens(field)).map(count).collect::<Result<_>>()?;
    let footprints = dataset.footprints()?.unwrap_or_default();
    if as_json {
        let (path, id, rows, bytes) =
            (dataset.path().to_string_lossy(), dataset.id(), dataset.rows(), dataset.stored_bytes());
        write!(out, r#"{{"path":{},"id":"{id}","rows":{rows},"bytes":{bytes},"#, Text(&path))?;
        write!(out, r#""tokens":{{{}}},"#, joined(&tokens, |(name, count)| format!("{}:{count}", Text(name))))?;
        let columns = joined(fields.iter().zip(&footprints), field_json);
        let arrays = joined(&arrays, array_json);
        return Ok(writeln!(
            out,
            r#""columns":[{columns}],"arrays":[{arrays}],"metadata":{}}}"#,
            metadata_json(&metadata)
        )?);
    }
    let facts = [
        ("path", printable(dataset.path().display())),
        ("id", dataset.id().to_string()),
        ("size", HumanBytes(dataset.stored_bytes()).to_string()),
        ("rows", HumanCount(dataset.rows()).to_string()),
    ];
    write_table(out, "", &facts.map(|(name, value)| vec![name.to_owned(), value]))?;
    let row = |name: &str, value: String| vec![printable(name), printable(value)];
    let names = |field: &Field| Some(row(field.name(), shortened(&names_json(field.logical_type().categories()?))));
    let is_compressed =
        footprints.iter().chain(arrays.iter().map(ArrayInfo::footprint)).any(|one| !one.codecs().is_empty());
    let stored = |name: &str, kind: String, footprint: &Footprint| {
        let cells = [
            codec_of(footprint),
            format!("{:.2}x", footprint.ratio()),
            HumanBytes(footprint.stored_bytes()).to_string(),
        ];
        row(name, kind).into_iter().chain(cells.into_iter().filter(|_| is_compressed)).collect()
    };
    let sections: [(&str, Vec<Vec<String>>); 5] = [
        (
            "columns",
            fields.iter().zip(&footprints).map(|(field, own)| stored(field.name(), field.type_name(), own)).collect(),
        ),
        ("tokens", tokens.iter().map(|(name, count)| row(name, HumanCount(*count).to_string())).collect()),
        ("categories", fields.iter().filter_map(names).collect()),
        (
            "named arrays",
            arrays
                .iter()
                .map(|array| stored(array.name(), format!("{}{:?}", array.dtype(), array.shape()), array.footprint()))
                .collect(),
        ),
        ("metadata", metadata.iter().map(|(key, value)| row(key, shortened(value))).collect()),
    ];
    for (title, rows) in sections.iter().filter(|(_, rows)| !rows.is_empty()) {
        writeln!(out, "\n{title}")?;
        write_table(out, "  ", rows)?;
    }
    Ok(())
}

/// Whether a column is lists of bare integers.
fn holds_tokens(field: &Field) -> bool {
    let is_bare = *field.logical_type() == LogicalType::Plain && field.item_shape().is_empty();
    let is_integer = matches!(field.dtype(), U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64);
    field.depth() > 0 && is_bare && is_integer
}

fn shortened(value: &str) -> String {
    value
        .char_indices()
        .nth(SHOWN_CHARACTERS)
        .map_or_else(|| value.to_owned(), |(end, _)| format!("{}...", &value[..end]))
}

fn joined<T>(items: impl IntoIterator<Item = T>, json: impl Fn(T) -> String) -> String {
    items.into_iter().map(json).collect::<Vec<_>>().join(",")
}

/// `none`, `ans`, or `zstd+ans` for a directory whose files differ.
fn codec_of(footprint: &Footprint) -> String {
    let names: Vec<&str> = footprint.codecs().iter().map(|codec| codec.name()).collect();
    if names.is_empty() { "none".to_owned() } else { names.join("+") }
}

fn footprint_json(footprint: &Footprint) -> String {
    let codec = codec_of(footprint);
    format!(
        r#""codec":"{codec}","stored_bytes":{},"decoded_bytes":{}"#,
        footprint.stored_bytes(),
        footprint.decoded_bytes()
    )
}

fn field_json((field, footprint): (&Field, &Footprint)) -> String {
    format!(
        r#"{{"name":{},"type":{},"dtype":"{}","shape":[{}],"ragged_depth":{},"nullable":[{}],"logical_type":{},"categories":{},"metadata":{},{}}}"#,
        Text(field.name()),
        Text(&field.type_name()),
        field.dtype(),
        joined(field.item_shape(), usize::to_string),
        field.depth(),
        joined(0..=field.depth(), |level| field.is_nullable(level).to_string()),
        Text(&field.logical_type().to_string()),
        field.logical_type().categories().map_or_else(|| "null".to_owned(), names_json),
        metadata_json(field.metadata()),
        footprint_json(footprint)
    )
}

fn names_json(categories: &Categories) -> String {
    format!("[{}]", joined(categories.names(), |name| Text(name).to_string()))
}

fn array_json(array: &ArrayInfo) -> String {
    let shape = joined(array.shape(), usize::to_string);
    format!(
        r#"{{"name":{},"dtype":"{}","shape":[{shape}],{}}}"#,
        Text(array.name()),
        array.dtype(),
        footprint_json(array.footprint())
    )
}

fn metadata_json(metadata: &Metadata) -> String {
    format!("{{{}}}", joined(metadata, |(key, value)| format!("{}:{}", Text(key), Text(value))))
}
