//! The types of partition columns, which pandas records in the footer of each Parquet file.

use std::sync::Arc;

use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use serde_json::Value;

use super::Kind;
use crate::formats::columnar::contained;
use crate::formats::columnar::parquet::from_parquet_error;
use crate::formats::columnar::shared_file::SharedFile;
use crate::formats::source::Source;
use crate::{DType, TimeUnit};

/// `None` if the file is damaged, which the import itself reports.
pub(crate) fn footer(source: &Source) -> Option<ParquetMetaData> {
    contained(|| ParquetMetaDataReader::new().parse_and_finish(&SharedFile::open(source)?).map_err(from_parquet_error))
        .ok()
}

/// The columns of the frame that a file was cut from, by name, with those of their types that a folder can spell.
pub(super) fn recorded_kinds(source: &Source) -> Option<Vec<(String, Kind)>> {
    let footer = footer(source)?;
    let entry = footer.file_metadata().key_value_metadata()?.iter().find(|entry| entry.key == "pandas")?;
    let frame: Value = entry.value.as_ref()?.parse().ok()?;
    let named = |column: &Value| Some((column["field_name"].as_str()?.to_owned(), kind_of(column)?));
    Some(frame["columns"].as_array()?.iter().filter_map(named).collect())
}

fn kind_of(column: &Value) -> Option<Kind> {
    let numpy_type = column["numpy_type"].as_str()?;
    let unit = [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond]
        .into_iter()
        .find(|unit| numpy_type.contains(&format!("[{unit}")));
    Some(match column["pandas_type"].as_str()? {
        "unicode" => Kind::Text,
        "object" if numpy_type.contains("str") => Kind::Text,
        "categorical" => Kind::Category,
        "bool" => Kind::Bool,
        "date" => Kind::Date,
        "datetime" => Kind::Timestamp(unit?, None),
        "datetimetz" => Kind::Timestamp(unit?, Some(Arc::from(column["metadata"]["timezone"].as_str()?))),
        number => {
            let short = number.replace("uint", "u").replace("int", "i").replace("float", "f");
            Kind::Number(short.parse::<DType>().ok()?)
        }
    })
}
