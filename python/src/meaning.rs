//! The logical types that NumPy has no dtype for.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use resview::{Categories, LogicalType};

use crate::errors::OrRaise;

/// The names of categories, or a time zone. Passing it on copies no names.
#[pyclass(frozen, module = "resview._native")]
pub struct Meaning {
    categories: Option<Categories>,
    zone: Option<String>,
}

#[pymethods]
impl Meaning {
    #[new]
    fn new(categories: Option<Vec<String>>, ordered: bool, zone: Option<String>) -> PyResult<Self> {
        let categories = categories.map(Categories::new).transpose().or_raise()?;
        Ok(Self { categories: categories.map(|categories| categories.ordered(ordered)), zone })
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (self.categories(py)?, self.ordered(), self.zone()).into_pyobject(py)
    }

    #[getter]
    fn categories<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.categories.as_ref().map(|categories| PyTuple::new(py, categories.names())).transpose()
    }

    #[getter]
    fn ordered(&self) -> bool {
        self.categories.as_ref().is_some_and(Categories::is_ordered)
    }

    #[getter]
    fn zone(&self) -> Option<&str> {
        self.zone.as_deref()
    }
}

impl Meaning {
    pub fn of(logical_type: &LogicalType) -> Option<Self> {
        match logical_type {
            LogicalType::Category(categories) => Some(Self { categories: Some(categories.clone()), zone: None }),
            LogicalType::Timestamp(_, Some(zone)) => Some(Self { categories: None, zone: Some(zone.to_string()) }),
            _ => None,
        }
    }

    /// The whole type of values whose dtype gave them the type `bare`.
    pub fn added_to(&self, bare: &LogicalType) -> LogicalType {
        match (&self.categories, bare) {
            (Some(categories), _) => LogicalType::Category(categories.clone()),
            (None, LogicalType::Timestamp(unit, _) | LogicalType::Date(unit)) => {
                LogicalType::Timestamp(*unit, self.zone().map(Into::into))
            }
            _ => bare.clone(),
        }
    }
}
