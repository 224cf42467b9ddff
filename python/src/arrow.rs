//! The Arrow PyCapsule interface, in both directions.

use std::ffi::CStr;
use std::sync::Arc;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::ffi_stream::{ArrayStreamReader, FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_array::{
    ArrayReader, ArrayRef, RecordBatch, RecordBatchIterator, RecordBatchReader, make_array, new_empty_array,
};
use arrow_schema::ArrowError;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use resview::dataset::ScanOptions;
use resview::{Batch, Dataset};

use crate::column::Column;
use crate::errors::OrRaise;
use crate::lock::Lock;

const STREAM: &CStr = c"arrow_array_stream";

fn raise(error: ArrowError) -> PyErr {
    PyValueError::new_err(format!("cannot read the Arrow data: {error}"))
}

/// The C interface checks nothing, and producers let through bad UTF-8 and dictionary keys.
fn validate(arrays: &[ArrayRef]) -> Result<(), ArrowError> {
    arrays.iter().try_for_each(|array| array.to_data().validate_full())
}

/// A stream of a dataset's pages. The scan starts at the first request, since consumers often want only the schema.
pub fn export_stream<'py>(py: Python<'py>, dataset: &Dataset, options: ScanOptions) -> PyResult<Bound<'py, PyCapsule>> {
    let schema = dataset.read(0..0).and_then(|empty| RecordBatch::try_from(&empty)).or_raise()?.schema();
    let pages = [dataset.clone()].into_iter().flat_map(move |dataset| {
        let (scan, failure) = match dataset.scan(&options) {
            Ok(scan) => (Some(scan), None),
            Err(error) => (None, Some(Err(error))),
        };
        failure.into_iter().chain(scan.into_iter().flatten())
    });
    let batches = pages.map(|page| {
        page.and_then(|page| RecordBatch::try_from(&page)).map_err(|error| ArrowError::ExternalError(error.into()))
    });
    let stream = FFI_ArrowArrayStream::new(Box::new(RecordBatchIterator::new(batches, schema)));
    PyCapsule::new_with_value(py, stream, STREAM)
}

fn take_stream(source: &Bound<'_, PyAny>) -> PyResult<FFI_ArrowArrayStream> {
    let capsule = source.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let stream = capsule.pointer_checked(Some(STREAM))?;
    // SAFETY: a capsule of this name holds such a structure, which a consumer may move out, leaving a released one.
    Ok(unsafe { FFI_ArrowArrayStream::from_raw(stream.cast().as_ptr()) })
}

fn take_array(source: &Bound<'_, PyAny>) -> PyResult<ArrayRef> {
    let (schema, array): (Bound<'_, PyCapsule>, Bound<'_, PyCapsule>) =
        source.call_method0("__arrow_c_array__")?.extract()?;
    let schema_pointer = schema.pointer_checked(Some(c"arrow_schema"))?.cast::<FFI_ArrowSchema>();
    let array_pointer = array.pointer_checked(Some(c"arrow_array"))?.cast::<FFI_ArrowArray>();
    // SAFETY: capsules of these names hold such structures, and one describes the other. The array is moved out, and
    // the schema is borrowed while its capsule lives.
    let data = unsafe { from_ffi(FFI_ArrowArray::from_raw(array_pointer.as_ptr()), schema_pointer.as_ref()) };
    data.map(make_array).map_err(raise)
}

/// An Arrow array or chunked array as one column.
#[pyfunction]
pub fn column_from_arrow(source: &Bound<'_, PyAny>) -> PyResult<Column> {
    let py = source.py();
    let chunks = if source.hasattr("__arrow_c_array__")? {
        vec![take_array(source)?]
    } else {
        let reader = ArrayStreamReader::try_new(take_stream(source)?).map_err(raise)?;
        let empty = new_empty_array(reader.field().data_type());
        let chunks: Vec<ArrayRef> = py.detach(|| reader.collect::<Result<_, _>>()).map_err(raise)?;
        if chunks.is_empty() { vec![empty] } else { chunks }
    };
    py.detach(|| validate(&chunks)).map_err(raise)?;
    let joined = py.detach(|| {
        let mut parts = chunks.iter().map(resview::Column::try_from).collect::<resview::Result<Vec<_>>>()?;
        if parts.len() == 1 { Ok(parts.remove(0)) } else { resview::Column::concat(&parts) }
    });
    joined.map(Column).or_raise()
}

/// The record batches of another library's stream, as lists of named columns. An empty stream gives one of no rows.
#[pyclass(frozen, module = "resview._native")]
pub struct ArrowBatches(Lock<Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>>);

/// The most rows to convert at once, since converting may copy them.
const ROWS_AT_ONCE: usize = 1 << 16;

#[pymethods]
impl ArrowBatches {
    #[new]
    fn new(source: &Bound<'_, PyAny>) -> PyResult<Self> {
        let stream = take_stream(source)?;
        let batches = source.py().detach(|| {
            let reader = RecordBatchStreamReader::try_new(stream)?;
            let empty = RecordBatch::new_empty(Arc::clone(&reader.schema()));
            Ok([Ok(empty)].into_iter().chain(reader.flat_map(in_parts)))
        });
        Ok(Self(Lock::new(Box::new(batches.map_err(raise)?))))
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Vec<(String, Column)>>> {
        let batches = &mut *self.0.lock(py)?;
        let Some(converted) = py.detach(|| batches.next().map(|next| next.map(|batch| Batch::try_from(&batch)))) else {
            return Ok(None);
        };
        let columns = converted.map_err(raise)?.or_raise()?.into_columns();
        Ok(Some(columns.map(|(name, column)| (name.to_string(), Column(column))).collect()))
    }
}

fn in_parts(batch: Result<RecordBatch, ArrowError>) -> Vec<Result<RecordBatch, ArrowError>> {
    match batch.and_then(|batch| validate(batch.columns()).map(|()| batch)) {
        Ok(batch) => (0..batch.num_rows())
            .step_by(ROWS_AT_ONCE)
            .map(|start| Ok(batch.slice(start, ROWS_AT_ONCE.min(batch.num_rows() - start))))
            .collect(),
        Err(error) => vec![Err(error)],
    }
}
