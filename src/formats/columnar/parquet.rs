//! Parquet. Row groups are decoded in parallel, each a few pages at a time.

use std::io::BufReader;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ProjectionMask};
use parquet::basic::{Encoding, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};

use super::shared_file::SharedFile;
use super::{BATCH_BYTES, Table};
use crate::batch::schema::MAX_COLUMNS;
use crate::error::{ensure, err};
use crate::formats::pipeline::Emit;
use crate::formats::source::{Source, Span, from_io};
use crate::interop::arrow_60::dictionaries::as_undecoded_categories;
use crate::interop::arrow_60::from_arrow_error;
use crate::{Error, Progress, Result};

struct ParquetFile {
    file: SharedFile,
    metadata: ArrowReaderMetadata,
    has_int96: bool,
}

/// The parquet crate's own reader of a `File` moves its one position, so threads cannot share it.
impl ChunkReader for SharedFile {
    type T = BufReader<Span>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(1024, Span::new(self.file.clone(), start..self.len, &Progress::new())))
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<bytes::Bytes, ParquetError> {
        let bytes = self.read(start..start.saturating_add(len as u64));
        bytes
            .map(bytes::Bytes::from_owner)
            .map_err(|error| ParquetError::External(Box::new(std::io::Error::other(error))))
    }
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.len
    }
}

pub(crate) fn open(source: &Source) -> Result<Box<dyn Table>> {
    let file = SharedFile::open(source)?;
    let fields = field_count(&file).unwrap_or(0);
    ensure!(fields <= MAX_COLUMNS, Limit, "{fields} fields; the limit is {MAX_COLUMNS} columns");
    let metadata = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()).map_err(from_parquet_error)?;
    // Arrow's writers record the unit that their times came in.
    let entries = metadata.metadata().file_metadata().key_value_metadata();
    let states_units = entries.into_iter().flatten().any(|entry| entry.key == ARROW_SCHEMA_META_KEY);
    let columns = metadata.parquet_schema().columns();
    let is_int96 = |leaf: usize| !states_units && columns[leaf].physical_type() == Type::INT96;
    let has_int96 = (0..columns.len()).any(is_int96);
    let groups = metadata.metadata().row_groups();
    let mut leaves = 0..columns.len();
    let mut read_as = |field: Field| {
        let Some(leaf) = leaves.next() else { return field };
        match field.data_type().clone() {
            // Spark's and Hive's INT96 times reach the years 1 and 9999, which wrap around as nanoseconds.
            _ if is_int96(leaf) => field.with_data_type(DataType::Timestamp(TimeUnit::Microsecond, None)),
            // The decoder cannot make dictionaries of every type.
            DataType::Dictionary(_, values) if !values.is_string() => field.with_data_type(*values),
            DataType::Dictionary(..) if groups.iter().all(|group| has_whole_dictionary(group.column(leaf))) => {
                field.with_data_type(DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8)))
            }
            // The decoder would make one up, with an order that means nothing and a name for the missing values.
            DataType::Dictionary(..) => as_undecoded_categories(field),
            _ => field,
        }
    };
    let schema = metadata.schema();
    let fields: Fields = schema.fields().iter().map(|field| with_leaves(field, &mut read_as)).collect();
    if fields == *schema.fields() {
        return Ok(Box::new(ParquetFile { file, metadata, has_int96 }));
    }
    let options =
        ArrowReaderOptions::new().with_schema(Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())));
    let metadata =
        ArrowReaderMetadata::try_new(Arc::clone(metadata.metadata()), options).map_err(from_parquet_error)?;
    Ok(Box::new(ParquetFile { file, metadata, has_int96 }))
}

/// The fields of a long schema, nested ones too. Decoding a footer takes about a kilobyte for each, so they are counted first.
fn field_count(file: &SharedFile) -> Option<usize> {
    let footer_end = file.len.checked_sub(8)?;
    let footer_bytes = u32::from_le_bytes(*file.read(footer_end..file.len).ok()?.first_chunk()?);
    let start = footer_end.checked_sub(footer_bytes.into())?;
    // In Thrift's compact form: the version, then the header of the list of fields, and its length in groups of 7 bits.
    let [0x15, _, 0x19, 0xfc, length @ ..] = &file.read(start..start + 8).ok()?[..] else { return None };
    let last = length.iter().position(|group| group & 0x80 == 0)?;
    let nodes = length[..=last].iter().rev().fold(0usize, |nodes, group| nodes << 7 | usize::from(group & 0x7f));
    nodes.checked_sub(1)
}

/// Changes the fields that are Parquet's columns, in their order.
fn with_leaves(field: &Field, change: &mut dyn FnMut(Field) -> Field) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| with_leaves(field, change)).collect()),
        DataType::List(item) => DataType::List(with_leaves(item, change)),
        DataType::LargeList(item) => DataType::LargeList(with_leaves(item, change)),
        DataType::ListView(item) => DataType::ListView(with_leaves(item, change)),
        DataType::LargeListView(item) => DataType::LargeListView(with_leaves(item, change)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(with_leaves(item, change), *size),
        DataType::Map(entries, is_sorted) => DataType::Map(with_leaves(entries, change), *is_sorted),
        _ => return Arc::new(change(field.clone())),
    };
    Arc::new(field.clone().with_data_type(data_type))
}

/// Whether all of a chunk's values are in its dictionary page, as far as its writer tells.
fn has_whole_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    let is_dictionary = |encoding| matches!(encoding, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY);
    match chunk.page_encoding_stats_mask() {
        Some(of_data_pages) => of_data_pages.encodings().all(is_dictionary),
        None => chunk.num_values() == 0 || chunk.encodings().any(is_dictionary),
    }
}

impl Table for ParquetFile {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.metadata.schema())
    }

    fn parts(&self) -> usize {
        self.metadata.metadata().num_row_groups()
    }

    fn part_rows(&self) -> Result<Vec<u64>> {
        Ok(self.metadata.metadata().row_groups().iter().map(|group| group.num_rows() as u64).collect())
    }

    fn notice(&self) -> Option<&'static str> {
        self.has_int96.then_some("INT96 timestamps are stored in microseconds, without any finer digits")
    }

    /// A reader holds a page and a dictionary of every column.
    fn part_bytes(&self) -> u64 {
        const COLUMN_BYTES: i64 = 2 << 20;
        let chunks = self.metadata.metadata().row_groups().iter().take(1).flat_map(|group| group.columns());
        chunks.map(|chunk| chunk.uncompressed_size().clamp(0, COLUMN_BYTES) as u64).sum()
    }

    fn read(&self, part: usize, fields: &[usize], progress: &Progress, emit: Emit<'_, RecordBatch>) -> Result<()> {
        let group = self.metadata.metadata().row_group(part);
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), fields.iter().copied());
        let chunks = group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
        let rows = group.num_rows().max(1) as u64;
        let file = self.file.for_stretches(chunks.clone().filter_map(|(_, chunk)| {
            let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
            Some(start..start + u64::try_from(chunk.compressed_size()).ok()?)
        }))?;
        let decoded = chunks.map(|(_, chunk)| decoded_bytes(chunk)).fold(0, u64::saturating_add);
        let batch_rows = (BATCH_BYTES as u64 / (decoded / rows).max(1)).clamp(1, 1 << 16);
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone())
            .with_row_groups(vec![part])
            .with_projection(mask)
            .with_batch_size(batch_rows as usize)
            .build();
        let (stored, mut rows_read) = (group.compressed_size().clamp(0, self.file.len as i64) as u128, 0);
        for batch in reader.map_err(from_parquet_error)? {
            let batch = batch.map_err(from_arrow_error)?;
            rows_read += batch.num_rows() as i64;
            progress.advance((stored * batch.num_rows() as u128 / u128::from(rows)) as u64)?;
            emit(batch)?;
        }
        let declared = group.num_rows();
        ensure!(
            fields.is_empty() || rows_read == declared,
            Malformed,
            "row group {part} has {rows_read} rows, not {declared}"
        );
        Ok(())
    }
}

/// About what a column chunk takes in memory, which for a dictionary is far more than it takes in the file.
fn decoded_bytes(chunk: &ColumnChunkMetaData) -> u64 {
    const GUESSED_STRING_BYTES: i64 = 256;
    let values = chunk.num_values();
    let strings = match (chunk.column_type(), chunk.unencoded_byte_array_data_bytes()) {
        (_, Some(bytes)) => bytes,
        (Type::BYTE_ARRAY, None) => values.saturating_mul(GUESSED_STRING_BYTES),
        (Type::FIXED_LEN_BYTE_ARRAY, None) => values.saturating_mul(chunk.column_descr().type_length().into()),
        _ => 0,
    };
    values.saturating_mul(8).saturating_add(strings).max(chunk.uncompressed_size()).max(0) as u64
}

pub(crate) fn from_parquet_error(error: ParquetError) -> Error {
    match error {
        ParquetError::External(error) => match error.downcast::<std::io::Error>() {
            Ok(error) => from_io(*error),
            Err(other) => err!(Malformed, "{other}"),
        },
        ParquetError::EOF(cause) => err!(Truncated, "{cause}"),
        ParquetError::NYI(cause) => err!(Unsupported, "{cause}"),
        other => err!(Malformed, "{other}"),
    }
}
