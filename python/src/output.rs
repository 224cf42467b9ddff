//! Arrays, columns and batches as Python objects.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use resview::cuda::{Device, ReturnAddress};
use resview::dataset::IoMode;
use resview::{Array, Batch, Column, Host, LogicalType, Space};

use crate::callback::call;
use crate::device::DeviceArray;
use crate::errors::OrRaise;
use crate::host::HostArray;
use crate::meaning::Meaning;

/// How arrays reach Python.
#[derive(Clone, Copy)]
pub struct Output<'a, 'py> {
    pub py: Python<'py>,
    /// Host arrays are writable and the caller's own. Otherwise they are read-only, and never copied.
    pub owned: bool,
    /// Takes each `HostArray` or `DeviceArray` and makes another library's array of it.
    pub wrap: Option<&'a Bound<'py, PyAny>>,
    /// Where device memory goes when a consumer is done with it.
    pub returns: Option<&'a ReturnAddress>,
}

type Objects<'py> = Vec<Bound<'py, PyAny>>;

/// A kind of memory that Python has arrays for.
pub trait PythonSpace: Space {
    /// All the arrays of one result at once, since they may be parts of one buffer.
    fn arrays<'py>(arrays: Vec<Array<Self>>, output: Output<'_, 'py>) -> PyResult<Objects<'py>>;
}

impl PythonSpace for Host {
    fn arrays<'py>(arrays: Vec<Array>, output: Output<'_, 'py>) -> PyResult<Objects<'py>> {
        let object = |owner: HostArray| {
            let owner = Bound::new(output.py, owner)?;
            output.wrap.map_or_else(|| HostArray::numpy(&owner), |wrap| call(wrap, (&owner,)))
        };
        if output.owned {
            HostArray::handed_over(output.py, arrays)?.map(object).collect()
        } else {
            arrays.into_iter().map(HostArray::shared).map(object).collect()
        }
    }
}

impl PythonSpace for Device {
    fn arrays<'py>(arrays: Vec<Array<Self>>, output: Output<'_, 'py>) -> PyResult<Objects<'py>> {
        let object = |array| {
            let array = Bound::new(output.py, DeviceArray { array, returns: output.returns.cloned() })?.into_any();
            match output.wrap {
                Some(wrap) => call(wrap, (array,)),
                None => Ok(array),
            }
        };
        arrays.into_iter().map(object).collect()
    }
}

impl<'a, 'py> Output<'a, 'py> {
    /// Writable NumPy arrays on the host, `DeviceArray`s on a device.
    pub fn owned(py: Python<'py>) -> Self {
        Self { py, owned: true, wrap: None, returns: None }
    }

    /// As [`owned`](Self::owned), but read-only.
    pub fn shared(py: Python<'py>) -> Self {
        Self { owned: false, ..Self::owned(py) }
    }

    /// For what was read from a file: read-only views if the caller asked for a mapping, and else its own memory.
    pub fn read_with(py: Python<'py>, io: IoMode) -> Self {
        if io == IoMode::Mmap { Self::shared(py) } else { Self::owned(py) }
    }

    /// Another library may ignore a read-only flag, so it gets memory of its own in every mode.
    pub fn wrapped_by(self, wrap: Option<&'a Bound<'py, PyAny>>) -> Self {
        Self { owned: self.owned || wrap.is_some(), wrap, ..self }
    }

    pub fn array<S: PythonSpace>(self, array: Array<S>) -> PyResult<Bound<'py, PyAny>> {
        Ok(S::arrays(vec![array], self)?.remove(0))
    }

    pub fn batch<S: PythonSpace>(self, batch: Batch<S>) -> PyResult<Bound<'py, PyDict>> {
        let mut arrays = Vec::new();
        let outlines = batch.into_columns().map(|(name, column)| Ok((name, Outline::take_apart(column, &mut arrays)?)));
        let outlines = outlines.collect::<PyResult<Vec<_>>>()?;
        let mut objects = S::arrays(arrays, self)?.into_iter();
        let columns = PyDict::new(self.py);
        for (name, outline) in outlines {
            columns.set_item(&*name, outline.assemble(&mut objects)?)?;
        }
        Ok(columns)
    }

    pub fn column<S: PythonSpace>(self, column: Column<S>) -> PyResult<Bound<'py, PyAny>> {
        let mut arrays = Vec::new();
        let outline = Outline::take_apart(column, &mut arrays)?;
        outline.assemble(&mut S::arrays(arrays, self)?.into_iter())
    }
}

/// A column without its arrays.
struct Outline {
    depth: usize,
    /// Bit `n` is set if level `n` has a mask.
    masked_levels: u32,
    logical_type: LogicalType,
}

impl Outline {
    /// Moves the offsets, the masks and the values to the end of `arrays`, in that order.
    fn take_apart<S: Space>(column: Column<S>, arrays: &mut Vec<Array<S>>) -> PyResult<Self> {
        let mut outline = Self { depth: column.depth(), masked_levels: 0, logical_type: column.logical_type().clone() };
        for offsets in column.offsets() {
            // PyTorch cannot index by unsigned integers, and NumPy turns their sums with signed ones into floats.
            arrays.push(offsets.cast::<i64>().or_raise()?.into());
        }
        for level in 0..=column.depth() {
            if let Some(mask) = column.validity(level) {
                outline.masked_levels |= 1 << level;
                arrays.push(mask.clone().into());
            }
        }
        arrays.push(column.into_values());
        Ok(outline)
    }

    fn assemble<'py>(self, arrays: &mut impl Iterator<Item = Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
        static ASSEMBLE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let mut next = || arrays.next().expect("an object for each array that was taken");
        if self.depth == 0 && self.masked_levels == 0 && self.logical_type == LogicalType::Plain {
            return Ok(next());
        }
        let offsets: Vec<_> = (0..self.depth).map(|_| next()).collect();
        let masks: Vec<_> =
            (0..=self.depth).map(|level| (self.masked_levels >> level & 1 == 1).then(&mut next)).collect();
        let values = next();
        let py = values.py();
        let meaning = meaning(py, &self.logical_type)?;
        call(
            ASSEMBLE.import(py, "resview._columns", "assemble")?,
            (values, offsets, masks, meaning, Meaning::of(&self.logical_type)),
        )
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
