//! Columns that Python builds, level by level, from staged arrays.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use resview::{Batch, Bool, DType, LogicalType, TimeUnit};

use crate::errors::OrRaise;
use crate::host::HostArray;
use crate::meaning::Meaning;
use crate::output::Output;

#[pyclass(frozen, module = "resview._native")]
pub struct Column(pub resview::Column);

#[pymethods]
impl Column {
    #[new]
    fn new(values: &HostArray) -> PyResult<Self> {
        resview::Column::new(values.array.clone()).map(Self).or_raise()
    }

    fn nest(&self, py: Python<'_>, offsets: &HostArray) -> PyResult<Self> {
        self.map(py, |column| column.nest(offsets.array.view::<u64>()?))
    }

    /// What was missing before stays missing.
    fn with_validity(&self, py: Python<'_>, present: &HostArray) -> PyResult<Self> {
        self.map(py, |column| {
            let present = present.array.view::<Bool>()?;
            let Some(before) = column.validity(0).filter(|before| before.len() == present.len()) else {
                return column.with_validity(present);
            };
            let both = before.iter().zip(&present[..]).map(|(&old, &new)| Bool::from(old.into() && new.into()));
            let both: Vec<Bool> = both.collect();
            column.with_validity(both)
        })
    }

    /// The inverse of `output::meaning`.
    fn with_meaning(&self, py: Python<'_>, kind: &str, detail: &Bound<'_, PyAny>) -> PyResult<Self> {
        let logical_type = match kind {
            "text" => LogicalType::Text,
            "bytes" => LogicalType::Bytes,
            "sparse" => LogicalType::SparseIndices(detail.extract()?),
            "timedelta64" => LogicalType::Duration(time_unit(detail.extract()?)?),
            _ => match time_unit(detail.extract()?)? {
                TimeUnit::Day => LogicalType::Date(TimeUnit::Day),
                unit => LogicalType::Timestamp(unit, None),
            },
        };
        self.map(py, |column| column.with_logical_type(logical_type))
    }

    fn remembering(&self, py: Python<'_>, meaning: &Meaning) -> PyResult<Self> {
        self.map(py, |column| {
            let logical_type = meaning.added_to(column.logical_type());
            column.with_logical_type(logical_type)
        })
    }

    /// Whether it is `f64` only for want of a value.
    #[getter]
    fn is_untyped(&self) -> bool {
        let column = &self.0;
        let is_blank = match column.validity(column.depth()) {
            Some(present) => !present.iter().any(|flag| flag.get()),
            None => column.rows() > 0 && column.values().shape() == [0],
        };
        is_blank && column.values().dtype() == DType::F64
    }

    /// A copy of some rows.
    fn copy_rows(&self, py: Python<'_>, start: usize, stop: usize) -> PyResult<Self> {
        self.map(py, |column| resview::Column::concat(&[column.slice(start..stop)?]))
    }

    /// The column with no rows, as reading it would give it.
    fn empty<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Output::shared(py).column(self.copy_rows(py, 0, 0)?.0)
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.0.values().bytes().len() + self.0.offsets().iter().map(|offsets| size_of_val(&offsets[..])).sum::<usize>()
    }

    fn __len__(&self) -> usize {
        self.0.rows()
    }
}

impl Column {
    fn map(
        &self,
        py: Python<'_>,
        change: impl FnOnce(resview::Column) -> resview::Result<resview::Column> + Send,
    ) -> PyResult<Self> {
        py.detach(|| change(self.0.clone())).map(Self).or_raise()
    }
}

pub fn batch_of(columns: Vec<(String, Py<Column>)>) -> PyResult<Batch> {
    Batch::new(columns.iter().map(|(name, column)| (name, column.get().0.clone()))).or_raise()
}

fn time_unit(name: &str) -> PyResult<TimeUnit> {
    use TimeUnit::*;
    [Day, Second, Millisecond, Microsecond, Nanosecond].into_iter().find(|unit| unit.to_string() == name).ok_or_else(
        || PyTypeError::new_err(format!("times in units of {name:?} cannot be stored; convert to D, s, ms, us or ns")),
    )
}
