//! `copy_if`, and taking the rows of a `Ragged`.

use pyo3::prelude::*;
use resview::compute::{Compute, Cpu, Selection};
use resview::cuda::{Stream, TransferOptions};

use crate::column::Column;
use crate::device::DeviceArray;
use crate::errors::OrRaise;
use crate::host::HostArray;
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
