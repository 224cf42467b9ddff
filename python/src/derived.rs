//! The settings of datasets that are made of others.

use pyo3::prelude::*;
use resview::dataset::{PackOptions, SplitOptions};

use crate::errors::OrRaise;
use crate::options::Optionally;

/// A number in the first of these types that holds it exactly.
#[derive(Clone, Copy, FromPyObject)]
pub enum Fill {
    Signed(i64),
    Unsigned(u64),
    Float(f64),
}

#[derive(FromPyObject)]
enum Sizes {
    Counts(Vec<u64>),
    Fractions(Vec<f64>),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct SplitSettings {
    sizes: Sizes,
    seed: u64,
    shuffle: bool,
    stratify: Option<String>,
    by: Option<String>,
}

impl SplitSettings {
    pub fn options(self) -> SplitOptions {
        let options = match self.sizes {
            Sizes::Counts(counts) => SplitOptions::counts(counts),
            Sizes::Fractions(fractions) => SplitOptions::fractions(fractions),
        };
        options
            .seed(self.seed)
            .shuffle(self.shuffle)
            .optionally(self.stratify.as_deref(), SplitOptions::stratify)
            .optionally(self.by.as_deref(), SplitOptions::by)
    }
}

pub fn pack_options(len: usize, overflow: &str, fills: &[(String, Fill)]) -> PyResult<PackOptions> {
    let options = PackOptions::new(len, overflow.parse().or_raise()?);
    Ok(fills.iter().fold(options, |options, (column, fill)| match *fill {
        Fill::Signed(value) => options.fill(column, value),
        Fill::Unsigned(value) => options.fill(column, value),
        Fill::Float(value) => options.fill(column, value),
    }))
}
