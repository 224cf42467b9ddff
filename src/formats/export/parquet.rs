//! Export to Parquet.
//!
//! The encoder of one column takes about 90 KiB before it has seen a value. So a row group is written a few columns at
//! a time, each in a pass of its own over the group's rows.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, FieldRef, Schema, SchemaRef};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::{WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::SerializedFileWriter;

use super::arrow::Table;
use super::{Job, Output};
use crate::dataset::{Field, ScanOptions};
use crate::formats::columnar::parquet::from_parquet_error;
use crate::{Batch, Dataset, Result};

/// The columns of one pass.
const COLUMNS_AT_ONCE: usize = 128;

/// What one pass holds in memory, before it is encoded.
const PASS_BYTES: u64 = 96 << 20;

const MOST_GROUP_ROWS: u64 = 1 << 20;

/// The footer, which stays in memory, takes about 1 KiB for each column of each row group. With this much data to each,
/// it stays a small share of a wide table.
const COLUMN_CHUNK_BYTES: u64 = 64 << 10;

pub(super) fn write(job: &mut Job<'_>, file: &mut Output) -> Result<()> {
    let table = Table::new(job, true)?;
    let dataset = &job.dataset;
    // Coercing gives dates and lists the forms that Parquet specifies, which every reader knows.
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).set_coerce_types(true).build();
    let mut with_schema = properties.clone();
    add_encoded_arrow_schema_to_metadata(&table.schema, &mut with_schema);
    let mut writer = file_writer(file, &table.schema, Arc::new(with_schema)).map_err(from_parquet_error)?;
    let properties = Arc::new(properties);

    let passes = passes_of(&table.schema);
    let all_cells = (u128::from(dataset.rows()) * dataset.schema().fields().len() as u128).max(1);
    job.progress.add_total(dataset.stored_bytes());
    for rows in row_groups(job)? {
        let mut group = writer.next_row_group().map_err(from_parquet_error)?;
        for names in &passes {
            let columns = dataset.select(names)?;
            let schema = table.convert(&columns.read(0..0)?)?.schema();
            let mut encoders = encoders_of(schema, &properties).map_err(from_parquet_error)?;
            for page in columns.scan(&ScanOptions::new().rows(rows.clone()))? {
                let page = table.convert(&page?)?;
                encode(&page, &mut encoders).map_err(from_parquet_error)?;
                let cells = (page.num_rows() * names.len()) as u128;
                job.progress.advance((u128::from(dataset.stored_bytes()) * cells / all_cells) as u64)?;
            }
            for encoder in encoders {
                encoder.close().and_then(|chunk| chunk.append_to_row_group(&mut group)).map_err(from_parquet_error)?;
            }
        }
        group.close().map_err(from_parquet_error)?;
    }
    writer.close().map(drop).map_err(from_parquet_error)
}

/// The columns of each pass, in the order of the file. Those of one list of structs share a pass, since together they
/// decide its length.
fn passes_of(schema: &Schema) -> Vec<Vec<String>> {
    fn visit(name: String, data_type: &DataType, is_in_list: bool, may_cut: &mut bool, passes: &mut Vec<Vec<String>>) {
        *may_cut |= !is_in_list;
        match data_type {
            DataType::List(item) | DataType::LargeList(item) => visit(name, item.data_type(), true, may_cut, passes),
            DataType::Struct(fields) => {
                let member = |field: &FieldRef| format!("{name}.{}", field.name());
                fields.iter().for_each(|field| visit(member(field), field.data_type(), is_in_list, may_cut, passes));
            }
            _ => {
                let may_cut = std::mem::take(may_cut);
                match passes.last_mut().filter(|pass| pass.len() < COLUMNS_AT_ONCE || !may_cut) {
                    Some(pass) => pass.push(name),
                    None => passes.push(vec![name]),
                }
            }
        }
    }
    let mut passes = Vec::new();
    schema
        .fields()
        .iter()
        .for_each(|field| visit(field.name().clone(), field.data_type(), false, &mut true, &mut passes));
    passes
}

fn file_writer<W: std::io::Write + Send>(
    output: W,
    schema: &Schema,
    properties: WriterPropertiesPtr,
) -> Result<SerializedFileWriter<W>, ParquetError> {
    let converted = ArrowSchemaConverter::new().with_coerce_types(properties.coerce_types()).convert(schema)?;
    SerializedFileWriter::new(output, converted.root_schema_ptr(), properties)
}

/// The library makes encoders only for all the columns of a file, so these come from a file that goes nowhere.
fn encoders_of(schema: SchemaRef, properties: &WriterPropertiesPtr) -> Result<Vec<ArrowColumnWriter>, ParquetError> {
    let nowhere = file_writer(std::io::sink(), &schema, Arc::clone(properties))?;
    ArrowRowGroupWriterFactory::try_new(&nowhere, schema)?.create_column_writers(0)
}

fn encode(page: &RecordBatch, encoders: &mut [ArrowColumnWriter]) -> Result<(), ParquetError> {
    let mut encoders = encoders.iter_mut();
    for (field, array) in page.schema_ref().fields().iter().zip(page.columns()) {
        compute_leaves(field, array)?.iter().zip(&mut encoders).try_for_each(|(leaf, encoder)| encoder.write(leaf))?;
    }
    Ok(())
}

/// Cuts the rows so that no pass holds much more than [`PASS_BYTES`].
fn row_groups(job: &Job<'_>) -> Result<Vec<Range<u64>>> {
    let dataset = &job.dataset;
    let fields = dataset.schema().fields();
    let group_bytes = PASS_BYTES.max(fields.len() as u64 * COLUMN_CHUNK_BYTES);
    let fixed_bytes = |fields: &[Field]| -> u64 {
        fields.iter().filter(|field| field.depth() == 0).map(|field| field.item_bytes() as u64).sum()
    };
    let widest_pass = fields.chunks(COLUMNS_AT_ONCE).map(fixed_bytes).max().unwrap_or(0);
    let fitting_rows = (PASS_BYTES / widest_pass.max(1)).min(group_bytes / fixed_bytes(fields).max(1));
    let most_rows = fitting_rows.clamp(1, MOST_GROUP_ROWS);

    let mut groups = Vec::new();
    let mut start = 0;
    for end in ragged_cuts(job)?.into_iter().chain([dataset.rows()]) {
        let count = (end - start).div_ceil(most_rows);
        let cut = |group: u64| start + (u128::from(end - start) * u128::from(group) / u128::from(count)) as u64;
        groups.extend((0..count).map(|group| cut(group)..cut(group + 1)));
        start = end;
    }
    Ok(groups)
}

/// The rows at which the ragged columns have filled a pass. Only reading them shows that.
fn ragged_cuts(job: &Job<'_>) -> Result<Vec<u64>> {
    let names = job.dataset.schema().fields().iter().filter(|field| field.depth() > 0).map(Field::name);
    let ragged: Dataset = job.dataset.select(names)?;
    let mut cuts = Vec::new();
    if ragged.schema().fields().is_empty() {
        return Ok(cuts);
    }
    let mut row = 0;
    let mut bytes = 0;
    job.pages(&ragged, 0, |page: &Batch| {
        row += page.rows() as u64;
        bytes += page.columns().flat_map(|(_, column)| column.buffers()).map(|buffer| buffer.len() as u64).sum::<u64>();
        if bytes >= PASS_BYTES {
            cuts.push(row);
            bytes = 0;
        }
        Ok(())
    })?;
    Ok(cuts)
}
