//! Arrays, columns and batches as Python objects.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use resview::cuda::Device;
use resview::{Array, Batch, Column, Host, LogicalType, RefResourceView, Space};

use crate::callback::call;
use crate::device::DeviceArray;
use crate::errors::OrRaise;
use crate::host::HostArray;
use crate::release::ReturnAddress;

/// How arrays reach Python.
#[derive(Clone, Copy)]
pub struct Output<'a, 'py> {
    pub py: Python<'py>,
    /// No other view covers the bytes, so Python may write to them.
    pub owned: bool,
    /// Takes each `HostArray` or `DeviceArray` and makes another library's array of it.
    pub wrap: Option<&'a Bound<'py, PyAny>>,
    /// Where device memory goes when a consumer is done with it.
    pub returns: Option<&'a ReturnAddress>,
}

/// A kind of memory that Python has arrays for.
pub trait PythonSpace: Space {
    fn array<'py>(array: Array<Self>, output: Output<'_, 'py>) -> PyResult<Bound<'py, PyAny>>;
}

impl PythonSpace for Host {
    fn array<'py>(array: Array, output: Output<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
        let owner = if output.owned { HostArray::handed_over(output.py, array)? } else { HostArray::shared(array) };
        let owner = Bound::new(output.py, owner)?;
        output.wrap.map_or_else(|| HostArray::numpy(&owner), |wrap| call(wrap, (&owner,)))
    }
}

impl PythonSpace for Device {
    fn array<'py>(array: Array<Self>, output: Output<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
        let array = Bound::new(output.py, DeviceArray { array, returns: output.returns.cloned() })?.into_any();
        match output.wrap {
            Some(wrap) => call(wrap, (array,)),
            None => Ok(array),
        }
    }
}

impl<'a, 'py> Output<'a, 'py> {
    /// NumPy arrays on the host, `DeviceArray`s on a device.
    pub fn owned(py: Python<'py>) -> Self {
        Self { py, owned: true, wrap: None, returns: None }
    }

    /// As [`owned`](Self::owned), but read-only.
    pub fn shared(py: Python<'py>) -> Self {
        Self { owned: false, ..Self::owned(py) }
    }

    /// For a named array that has just been read: read-only for NumPy, and writable for a library that must have that.
    pub fn named(py: Python<'py>, wrap: Option<&'a Bound<'py, PyAny>>) -> Self {
        Self { owned: wrap.is_some(), wrap, ..Self::owned(py) }
    }

    pub fn array<S: PythonSpace>(self, array: Array<S>) -> PyResult<Bound<'py, PyAny>> {
        S::array(array, self)
    }

    pub fn batch<S: PythonSpace>(self, batch: Batch<S>) -> PyResult<Bound<'py, PyDict>> {
        let columns = PyDict::new(self.py);
        for (name, column) in batch.into_columns() {
            columns.set_item(&*name, self.column(column)?)?;
        }
        Ok(columns)
    }

    pub fn column<S: PythonSpace>(self, column: Column<S>) -> PyResult<Bound<'py, PyAny>> {
        static ASSEMBLE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        if column.depth() == 0 && column.validity(0).is_none() && *column.logical_type() == LogicalType::Plain {
            return self.array(column.into_values());
        }
        // PyTorch cannot index by unsigned integers, and NumPy turns their sums with signed ones into floats.
        let signed = |offsets: &RefResourceView<u64, S>| self.array(offsets.cast::<i64>().or_raise()?.into());
        let offsets = column.offsets().iter().map(signed).collect::<PyResult<Vec<_>>>()?;
        let mask = |level| column.validity(level).map(|mask| self.array(mask.clone().into())).transpose();
        let masks = (0..=column.depth()).map(mask).collect::<PyResult<Vec<_>>>()?;
        let meaning = meaning(self.py, column.logical_type())?;
        let assemble = ASSEMBLE.import(self.py, "resview._columns", "assemble")?;
        call(assemble, (self.array(column.into_values())?, offsets, masks, meaning))
    }
}

/// A logical type as its kind, and its time unit or width.
pub fn meaning<'py>(py: Python<'py>, logical_type: &LogicalType) -> PyResult<Bound<'py, PyTuple>> {
    match logical_type {
        LogicalType::Text => ("text", ()).into_pyobject(py),
        LogicalType::Bytes => ("bytes", ()).into_pyobject(py),
        LogicalType::Timestamp(unit, _) | LogicalType::Date(unit) => ("datetime64", unit.to_string()).into_pyobject(py),
        LogicalType::Time(unit) | LogicalType::Duration(unit) => ("timedelta64", unit.to_string()).into_pyobject(py),
        LogicalType::SparseIndices(width) => ("sparse", width).into_pyobject(py),
        _ => ("plain", ()).into_pyobject(py),
    }
}
