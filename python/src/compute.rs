//! `copy_if`, and taking the rows of a `Ragged`.

use pyo3::prelude::*;
use resview::DType;
use resview::compute::{Compute, Cpu, Selection};
use resview::cuda::{Stream, TransferOptions};

use crate::column::Column;
use crate::device::DeviceArray;
use crate::errors::OrRaise;
use crate::host::{HostArray, borrow_as_it_is, dtype_of};
use crate::output::Output;

#[pyfunction]
pub fn filter_column<'py>(py: Python<'py>, column: &Column, mask: &HostArray) -> PyResult<Bound<'py, PyAny>> {
    let kept = py.detach(|| Cpu::new().filter(&column.0, &Selection::mask(&mask.array.view()?)));
    Output::owned(py).column(kept.or_raise()?)
}

/// Faster than [`filter_column`], which lists the positions first.
#[pyfunction]
pub fn filter_array<'py>(py: Python<'py>, values: &HostArray, mask: &HostArray) -> PyResult<Bound<'py, PyAny>> {
    let kept = py.detach(|| Cpu::new().filter(&values.array, &Selection::mask(&mask.array.view()?)));
    Output::owned(py).array(kept.or_raise()?)
}

/// As [`filter_array`], in one call from NumPy's arrays. `None` if either needs a copy first, or they do not fit.
#[pyfunction]
pub fn filter_buffer<'py>(
    values: &Bound<'py, PyAny>,
    tag: u16,
    mask: &Bound<'py, PyAny>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let arrays = borrow_as_it_is(values, dtype_of(tag)?)?.zip(borrow_as_it_is(mask, DType::Bool)?);
    let arrays = arrays.filter(|(values, mask)| values.shape().get(..1) == Some(mask.shape()));
    let py = values.py();
    arrays.map(|(values, mask)| filter_array(py, &HostArray::shared(values), &HostArray::shared(mask))).transpose()
}

#[pyfunction]
pub fn take_rows<'py>(py: Python<'py>, column: &Column, rows: &HostArray) -> PyResult<Bound<'py, PyAny>> {
    let taken = py.detach(|| Cpu::new().take(&column.0, &rows.array.view::<i64>()?));
    Output::owned(py).column(taken.or_raise()?)
}

#[derive(FromPyObject)]
pub enum Mask {
    Host(Py<HostArray>),
    Device(Py<DeviceArray>),
}

#[pyfunction]
pub fn filter_on_device(py: Python<'_>, values: &DeviceArray, mask: Mask) -> PyResult<DeviceArray> {
    let kept = py.detach(|| {
        let stream = Stream::default_of(values.array.device());
        let mask = match &mask {
            Mask::Host(mask) => mask.get().array.to_device(stream.device(), &TransferOptions::new())?,
            Mask::Device(mask) => mask.get().array.clone(),
        };
        stream.filter(&values.array, &Selection::mask(&mask.view()?))
    });
    kept.map(DeviceArray::from).or_raise()
}
