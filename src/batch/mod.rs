//! Rows in memory: columns that may be ragged or have missing values, and batches of named columns.

mod builder;
mod categories;
mod column;
pub(crate) mod dotted;
pub(crate) mod integers;
mod logical;
pub(crate) mod reconcile;
pub(crate) mod schema;
pub(crate) mod times;
pub(crate) mod vocabulary;

pub(crate) use builder::ColumnBuilder;
pub use categories::Categories;
pub use column::Column;
pub(crate) use column::{MAX_RAGGED_DEPTH, check_offsets, starting_at_zero};
pub use logical::{LogicalType, TimeUnit};
pub use schema::{Field, Metadata, Schema};

use std::ops::RangeBounds;
use std::sync::Arc;

use crate::error::{ensure, err};
use crate::view::resolve_range;
use crate::{Element, Host, RefResourceView, Result, Space};

/// Named columns with the same number of rows. Cloning copies no elements.
///
/// ```
/// use resview::{Array, Batch, Column};
///
/// let batch = Batch::new([
///     ("x", Column::new(Array::from(vec![0.5f32; 6]).reshape(&[2, 3])?)?),
///     ("label", Column::from(vec![7u8, 9])),
///     ("tokens", Column::ragged(vec![1u16, 2, 3], vec![0, 1, 3])?),
///     ("name", Column::text(["ankle boot", "sandal"])),
/// ])?;
/// assert_eq!(batch.rows(), 2);
/// assert_eq!(&batch.values::<u8>("label")?[..], [7, 9]);
/// assert_eq!(batch.column("name")?.text_at(1)?, Some("sandal"));
/// # Ok::<(), resview::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Batch<S: Space = Host> {
    rows: usize,
    columns: Vec<(Arc<str>, Column<S>)>,
}

impl<S: Space> Batch<S> {
    /// Fails if two columns share a name, or differ in their number of rows or their device.
    pub fn new<N: AsRef<str>>(columns: impl IntoIterator<Item = (N, Column<S>)>) -> Result<Self> {
        let columns: Vec<(Arc<str>, Column<S>)> =
            columns.into_iter().map(|(name, column)| (name.as_ref().into(), column)).collect();
        let mut names = std::collections::HashSet::new();
        for (name, column) in &columns {
            let (first_name, first) = &columns[0];
            let check = |is_new_name: bool| {
                ensure!(is_new_name, InvalidArgument, "the name is used twice");
                let (rows, expected) = (column.rows(), first.rows());
                ensure!(rows == expected, InvalidArgument, "{rows} rows, but column {first_name:?} has {expected}");
                ensure!(column.space() == first.space(), Device, "not on the device of column {first_name:?}");
                Ok(())
            };
            check(names.insert(name)).map_err(|error| error.in_column(name))?;
        }
        Ok(Self { rows: columns.first().map_or(0, |(_, column)| column.rows()), columns })
    }

    /// For columns known to have distinct names and `rows` rows each.
    pub(crate) fn from_parts(rows: usize, columns: Vec<(Arc<str>, Column<S>)>) -> Self {
        debug_assert!(columns.iter().all(|(_, column)| column.rows() == rows));
        Self { rows, columns }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The column with this name.
    pub fn column(&self, name: &str) -> Result<&Column<S>> {
        let found = self.columns().find(|(candidate, _)| *candidate == name);
        found.map(|(_, column)| column).ok_or_else(|| unknown_column(name, self.columns().map(|(name, _)| name)))
    }

    /// A column's values as a flat view. Fails unless `T` is their type.
    pub fn values<T: Element>(&self, name: &str) -> Result<RefResourceView<T, S>> {
        self.column(name)?.values().view().map_err(|error| error.in_column(name))
    }

    /// The columns with their names, in order.
    pub fn columns(&self) -> impl ExactSizeIterator<Item = (&str, &Column<S>)> {
        self.columns.iter().map(|(name, column)| (&**name, column))
    }

    /// As [`columns`](Self::columns), giving up the batch.
    pub fn into_columns(self) -> impl ExactSizeIterator<Item = (Arc<str>, Column<S>)> {
        self.columns.into_iter()
    }

    /// A batch of `rows` rows made column by column. An error gets its column's name.
    pub(crate) fn map_columns<D: Space>(
        &self,
        rows: usize,
        mut map: impl FnMut(&Column<S>) -> Result<Column<D>>,
    ) -> Result<Batch<D>> {
        let columns = self.columns.iter().map(|(name, column)| match map(column) {
            Ok(mapped) => Ok((Arc::clone(name), mapped)),
            Err(error) => Err(error.in_column(name)),
        });
        Ok(Batch::from_parts(rows, columns.collect::<Result<_>>()?))
    }
}

impl Batch {
    /// Some of the rows; see [`Column::slice`].
    pub fn slice(&self, rows: impl RangeBounds<usize>) -> Result<Self> {
        let rows = resolve_range(rows, self.rows)?;
        self.map_columns(rows.len(), |column| column.slice(rows.clone()))
    }
}

impl PartialEq for Batch {
    fn eq(&self, other: &Self) -> bool {
        self.rows == other.rows && self.columns == other.columns
    }
}

/// An error that lists the first few names that do exist.
pub(crate) fn unknown_column<'a>(name: &str, known: impl ExactSizeIterator<Item = &'a str>) -> crate::Error {
    const SHOWN: usize = 12;
    let more = if known.len() > SHOWN { format!(" and {} more", known.len() - SHOWN) } else { String::new() };
    let shown: Vec<&str> = known.take(SHOWN).collect();
    err!(UnknownName, "no column is named {name:?}; the columns are {shown:?}{more}")
}
