//! The Arrow PyCapsule interface, in both directions.

use std::ffi::CStr;
use std::sync::Arc;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::ffi_stream::{ArrayStreamReader, FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_array::{
    ArrayReader, ArrayRef, RecordBatch, RecordBatchIterator, RecordBatchReader, make_array, new_empty_array,
};
use arrow_schema::{ArrowError, Field, Schema};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use resview::dataset::{Metadata, ScanOptions};
use resview::interop::arrow_60::{Batches, struct_metadata, with_structs};
use resview::{Batch, Dataset, Error, ErrorKind};

use crate::column::Column;
use crate::errors::OrRaise;
use crate::lock::Lock;

const STREAM: &CStr = c"arrow_array_stream";

/// What errors call an array that has no name.
const ARRAY: &str = "array";

fn unreadable(error: ArrowError) -> Error {
    Error::new(ErrorKind::InvalidArgument, format!("cannot read the Arrow data: {error}"))
}

fn raise(error: ArrowError) -> PyErr {
    PyValueError::new_err(unreadable(error).to_string())
}

/// The C interface checks nothing, and producers let through bad UTF-8 and dictionary keys.
fn valid(batch: Result<RecordBatch, ArrowError>) -> resview::Result<RecordBatch> {
    let batch = batch.map_err(unreadable)?;
    batch.columns().iter().try_for_each(|array| array.to_data().validate_full()).map_err(unreadable)?;
    Ok(batch)
}

/// A stream of a dataset's pages. The scan starts at the first request, since consumers often want only the schema.
pub fn export_stream<'py>(py: Python<'py>, dataset: &Dataset, options: ScanOptions) -> PyResult<Bound<'py, PyCapsule>> {
    let pages = [dataset.clone()].into_iter().flat_map(move |dataset| {
        let (scan, failure) = match dataset.scan(&options) {
            Ok(scan) => (Some(scan), None),
            Err(error) => (None, Some(Err(error))),
        };
        failure.into_iter().chain(scan.into_iter().flatten())
    });
    export_pages(py, dataset, pages)
}

/// A stream of some of a dataset's rows.
pub fn export_pages<'py>(
    py: Python<'py>,
    dataset: &Dataset,
    pages: impl Iterator<Item = resview::Result<Batch>> + Send + 'static,
) -> PyResult<Bound<'py, PyCapsule>> {
    let metadata = py.detach(|| dataset.metadata()).or_raise()?;
    let convert = move |page: Batch| with_structs(&RecordBatch::try_from(&page)?, &metadata);
    let schema = dataset.read(0..0).and_then(&convert).or_raise()?.schema();
    let batches =
        pages.map(move |page| page.and_then(&convert).map_err(|error| ArrowError::ExternalError(error.into())));
    let stream = FFI_ArrowArrayStream::new(Box::new(RecordBatchIterator::new(batches, schema)));
    PyCapsule::new_with_value(py, stream, STREAM)
}

fn take_stream(source: &Bound<'_, PyAny>) -> PyResult<FFI_ArrowArrayStream> {
    let capsule = source.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let stream = capsule.pointer_checked(Some(STREAM))?;
    // SAFETY: a capsule of this name holds such a structure, which a consumer may move out, leaving a released one.
    Ok(unsafe { FFI_ArrowArrayStream::from_raw(stream.cast().as_ptr()) })
}

fn take_array(source: &Bound<'_, PyAny>) -> PyResult<(Field, ArrayRef)> {
    let (schema, array): (Bound<'_, PyCapsule>, Bound<'_, PyCapsule>) =
        source.call_method0("__arrow_c_array__")?.extract()?;
    let schema_pointer = schema.pointer_checked(Some(c"arrow_schema"))?.cast::<FFI_ArrowSchema>();
    let array_pointer = array.pointer_checked(Some(c"arrow_array"))?.cast::<FFI_ArrowArray>();
    // SAFETY: a capsule of this name holds such a structure, which is borrowed while the capsule lives.
    let schema = unsafe { schema_pointer.as_ref() };
    // SAFETY: a capsule of this name holds such a structure, which the schema describes. The array is moved out.
    let data = unsafe { from_ffi(FFI_ArrowArray::from_raw(array_pointer.as_ptr()), schema) };
    Ok((Field::try_from(schema).map_err(raise)?, make_array(data.map_err(raise)?)))
}

/// An Arrow array or chunked array as one column.
#[pyfunction]
pub fn column_from_arrow(source: &Bound<'_, PyAny>) -> PyResult<Column> {
    let py = source.py();
    let (field, mut chunks) = if source.hasattr("__arrow_c_array__")? {
        take_array(source).map(|(field, array)| (field, vec![array]))?
    } else {
        let reader = ArrayStreamReader::try_new(take_stream(source)?).map_err(raise)?;
        (Field::clone(reader.field()), py.detach(|| reader.collect::<Result<_, _>>()).map_err(raise)?)
    };
    if chunks.is_empty() {
        chunks.push(new_empty_array(field.data_type()));
    }
    // The field, unlike the array, knows of extension types and of the order of categories.
    let schema = Arc::new(Schema::new([Arc::new(field.with_name(ARRAY).with_nullable(true))]));
    let batches = chunks.into_iter().map(|chunk| valid(RecordBatch::try_new(Arc::clone(&schema), vec![chunk])));
    let only_column = |batch: resview::Result<Batch>| {
        let cause = "an array of structs is not one column; convert a record batch";
        batch?.column(ARRAY).cloned().map_err(|_| Error::new(ErrorKind::TypeMismatch, cause))
    };
    let joined = py.detach(|| {
        let mut parts = Batches::new(&schema, batches).map(only_column).collect::<resview::Result<Vec<_>>>()?;
        if parts.len() == 1 { Ok(parts.remove(0)) } else { resview::Column::concat(&parts) }
    });
    joined.map(Column).or_raise()
}

/// The record batches of another library's stream, as lists of named columns. An empty stream gives one of no rows.
#[pyclass(frozen, module = "resview._native")]
pub struct ArrowBatches(Lock<Box<dyn Iterator<Item = resview::Result<Batch>> + Send>>, Metadata);

/// The most rows to convert at once, since converting may copy them.
const ROWS_AT_ONCE: usize = 1 << 16;

#[pymethods]
impl ArrowBatches {
    #[new]
    fn new(source: &Bound<'_, PyAny>) -> PyResult<Self> {
        let stream = take_stream(source)?;
        let reader = source.py().detach(|| RecordBatchStreamReader::try_new(stream)).map_err(raise)?;
        let schema = reader.schema();
        let mut empty = Some(Ok(RecordBatch::new_empty(Arc::clone(&schema))));
        let mut parts = reader.flat_map(in_parts).fuse();
        let batches = std::iter::from_fn(move || {
            let if_first = empty.take();
            parts.next().or(if_first)
        });
        Ok(Self(Lock::new(Box::new(Batches::new(&schema, batches))), struct_metadata(&schema)))
    }

    /// The entries of metadata that say where the stream has structs.
    fn structs(&self) -> Metadata {
        self.1.clone()
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Vec<(String, Column)>>> {
        let batches = &mut *self.0.lock(py)?;
        let Some(batch) = py.detach(|| batches.next()) else { return Ok(None) };
        Ok(Some(batch.or_raise()?.into_columns().map(|(name, column)| (name.to_string(), Column(column))).collect()))
    }
}

fn in_parts(batch: Result<RecordBatch, ArrowError>) -> Vec<resview::Result<RecordBatch>> {
    match valid(batch) {
        Ok(batch) => (0..batch.num_rows())
            .step_by(ROWS_AT_ONCE)
            .map(|start| Ok(batch.slice(start, ROWS_AT_ONCE.min(batch.num_rows() - start))))
            .collect(),
        Err(error) => vec![Err(error)],
    }
}
