//! A dataset as Arrow record batches, and their export as Arrow IPC.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{FieldRef, Fields, Schema, SchemaRef};

use super::Job;
#[cfg(feature = "arrow-ipc")]
use super::Output;
use crate::dataset::{Field, Metadata};
use crate::formats::columnar::forms::{LARGE_OFFSETS, forms_of};
use crate::interop::arrow_60::{ToArrow, from_arrow_error, record_batch, with_structs};
use crate::{Batch, DType, LogicalType, Result, TimeUnit};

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

/// The dataset's columns in Arrow's terms.
pub(super) struct Table {
    pub(super) schema: SchemaRef,
    /// By column, before any is put into a struct.
    columns: HashMap<String, (ToArrow, FieldRef)>,
    metadata: Metadata,
}

impl Table {
    pub(super) fn new(job: &mut Job<'_>, is_parquet: bool) -> Result<Self> {
        job.leave_out_arrays()?;
        let dataset = job.dataset.clone();
        let forms = forms_of(&dataset, is_parquet)?;
        for field in dataset.schema().fields() {
            change_to(field, is_parquet).into_iter().for_each(|change| job.notice(field.name(), change));
        }
        let bare = record_batch(&dataset.read(0..0)?, |name| forms[name])?.schema();
        let columns = bare.fields().iter().zip(dataset.schema().fields()).map(|(theirs, ours)| {
            let mut field = (**theirs).clone();
            for (key, value) in ours.metadata().iter().filter(|(key, _)| *key != LARGE_OFFSETS.0) {
                field.metadata_mut().insert(key.clone(), value.clone());
            }
            (ours.name().to_owned(), (forms[ours.name()], Arc::new(field)))
        });
        let table = Self { schema: Arc::clone(&bare), columns: columns.collect(), metadata: dataset.metadata()? };
        let fields = table.convert(&dataset.read(0..0)?)?.schema().fields().clone();
        let metadata: HashMap<String, String> = table.metadata.clone().into_iter().collect();
        Ok(Self { schema: Arc::new(Schema::new_with_metadata(fields, metadata)), ..table })
    }

    /// Rows of all the columns, or of some.
    pub(super) fn convert(&self, rows: &Batch) -> Result<RecordBatch> {
        let fields: Fields = rows.columns().map(|(name, _)| Arc::clone(&self.columns[name].1)).collect();
        let flat = record_batch(rows, |name| self.columns[name].0)?.with_schema(Arc::new(Schema::new(fields)));
        with_structs(&flat.map_err(from_arrow_error)?, &self.metadata)
    }

    #[cfg(feature = "arrow-ipc")]
    fn batches(&self, job: &Job<'_>, mut write: impl FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
        job.progress.add_total(job.dataset.stored_bytes());
        job.pages(&job.dataset, job.dataset.stored_bytes(), |page| {
            write(&self.convert(page)?.with_schema(Arc::clone(&self.schema)).map_err(from_arrow_error)?)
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
        (_, LogicalType::Category(names)) if is_parquet && names.is_ordered() => {
            "other readers of Parquet get the categories without their order".to_owned()
        }
        (_, Date(TimeUnit::Millisecond)) if is_parquet => "dates are written as whole days".to_owned(),
        _ => return None,
    })
}
