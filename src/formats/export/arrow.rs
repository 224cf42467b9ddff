//! Exports that go through Arrow record batches: Arrow IPC and Parquet.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};

use super::{Job, Output};
use crate::dataset::Field;
use crate::formats::columnar::LARGE_OFFSETS;
use crate::interop::arrow_60::{ToArrow, from_arrow_error, record_batch};
use crate::{DType, LogicalType, Result, TimeUnit};

#[cfg(feature = "arrow-ipc")]
pub(super) fn write_ipc_file(job: &mut Job<'_>, file: &mut Output) -> Result<()> {
    let table = Table::new(job, false)?;
    let mut writer = arrow_ipc::writer::FileWriter::try_new(file, &table.schema).map_err(from_arrow_error)?;
    table.batches(job, |batch| writer.write(batch).map_err(from_arrow_error))?;
    writer.finish().map_err(from_arrow_error)
}

#[cfg(feature = "arrow-ipc")]
pub(super) fn write_ipc_stream(job: &mut Job<'_>, file: &mut Output) -> Result<()> {
    let table = Table::new(job, false)?;
    let mut writer = arrow_ipc::writer::StreamWriter::try_new(file, &table.schema).map_err(from_arrow_error)?;
    table.batches(job, |batch| writer.write(batch).map_err(from_arrow_error))?;
    writer.finish().map_err(from_arrow_error)
}

#[cfg(feature = "parquet")]
pub(super) fn write_parquet(job: &mut Job<'_>, file: &mut Output) -> Result<()> {
    use parquet::arrow::ArrowWriter;
    use parquet::basic::Compression;
    use parquet::file::properties::WriterProperties;

    use crate::formats::columnar::parquet::from_parquet_error;

    /// A row group is held in memory until it is complete.
    const ROW_GROUP_BYTES: usize = 96 << 20;

    let table = Table::new(job, true)?;
    // Coercing gives dates and lists the forms that Parquet specifies, which every reader knows.
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).set_coerce_types(true).build();
    let mut writer =
        ArrowWriter::try_new(file, Arc::clone(&table.schema), Some(properties)).map_err(from_parquet_error)?;
    table.batches(job, |batch| {
        writer.write(batch).map_err(from_parquet_error)?;
        if writer.in_progress_size() >= ROW_GROUP_BYTES { writer.flush().map_err(from_parquet_error) } else { Ok(()) }
    })?;
    writer.close().map(drop).map_err(from_parquet_error)
}

/// The dataset's columns in Arrow's terms.
struct Table {
    schema: SchemaRef,
    forms: HashMap<String, ToArrow>,
}

impl Table {
    fn new(job: &mut Job<'_>, is_parquet: bool) -> Result<Self> {
        job.leave_out_arrays()?;
        let (dataset, mut forms) = (job.dataset.clone(), HashMap::new());
        for field in dataset.schema().fields() {
            let large = field.metadata().contains_key(LARGE_OFFSETS.0);
            forms.insert(field.name().to_owned(), ToArrow { large, seconds_as_milliseconds: is_parquet });
            change_to(field, is_parquet).into_iter().for_each(|change| job.notice(field.name(), change));
        }
        let bare = record_batch(&dataset.read(0..0)?, |name| forms[name])?.schema();
        let fields = bare.fields().iter().zip(dataset.schema().fields()).map(|(theirs, ours)| {
            let mut field = (**theirs).clone();
            for (key, value) in ours.metadata().iter().filter(|(key, _)| *key != LARGE_OFFSETS.0) {
                field.metadata_mut().insert(key.clone(), value.clone());
            }
            field
        });
        let metadata: HashMap<String, String> = dataset.metadata()?.into_iter().collect();
        Ok(Self { schema: Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), metadata)), forms })
    }

    fn batches(&self, job: &Job<'_>, mut write: impl FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
        job.progress.add_total(job.dataset.stored_bytes());
        job.pages(&job.dataset, job.dataset.stored_bytes(), |page| {
            write(
                &record_batch(page, |name| self.forms[name])?
                    .with_schema(Arc::clone(&self.schema))
                    .map_err(from_arrow_error)?,
            )
        })
    }
}

fn change_to(field: &Field, is_parquet: bool) -> Option<String> {
    use LogicalType::{Date, Time, Timestamp};
    let dtype = field.dtype();
    Some(match (dtype, field.logical_type()) {
        (DType::BF16 | DType::F8E4M3 | DType::F8E5M2, _) => format!("{dtype} is written as f32, with the same values"),
        (DType::Complex64 | DType::Complex128, _) => "each complex number is written as a pair of floats".to_owned(),
        (DType::Struct(_), _) => "each struct is written as its bytes".to_owned(),
        (_, Timestamp(TimeUnit::Second, _) | Time(TimeUnit::Second)) if is_parquet => {
            "seconds are written as milliseconds".to_owned()
        }
        (_, Date(TimeUnit::Millisecond)) if is_parquet => "dates are written as whole days".to_owned(),
        _ => return None,
    })
}
