//! Windows over the items of some columns, as rows.

use std::ops::Range;
use std::sync::Arc;

use super::items::items_of;
use crate::resource::list_for;
use crate::table::{Cadence, ColumnLayout, Fetch, Table, Visit};
use crate::{Progress, Result};

#[derive(Debug)]
pub(crate) struct TokenWindows {
    items: Arc<dyn Table>,
    cadence: Cadence,
    columns: Vec<ColumnLayout>,
    weight: u64,
}

impl TokenWindows {
    /// `source` has columns, whose items have some size. Fails unless they have equally many in each row.
    pub(crate) fn new(source: &Arc<dyn Table>, cadence: Cadence, progress: &Progress) -> Result<Self> {
        let items = items_of(source, progress)?;
        let item_bytes = items.columns().iter().map(|column| column.item_bytes as u64).sum();
        Ok(Self::over(items, cadence, cadence.stride.saturating_mul(item_bytes)))
    }

    fn over(items: Arc<dyn Table>, cadence: Cadence, weight: u64) -> Self {
        let window = |ColumnLayout { field, .. }: &ColumnLayout| {
            field.clone().with_item_shape(&[&[cadence.len as usize], field.item_shape()].concat())
        };
        Self { columns: ColumnLayout::all(items.columns().iter().map(window)), items, cadence, weight }
    }
}

impl Table for TokenWindows {
    fn rows(&self) -> u64 {
        self.items.rows().checked_sub(self.cadence.len).map_or(0, |spare| spare / self.cadence.stride + 1)
    }

    fn columns(&self) -> &[ColumnLayout] {
        &self.columns
    }

    fn sources(&self) -> &[Arc<dyn Table>] {
        std::slice::from_ref(&self.items)
    }

    fn select(&self, positions: &[usize]) -> Arc<dyn Table> {
        Arc::new(Self::over(self.items.select(positions), self.cadence, self.weight))
    }

    fn locate<'a>(&'a self, rows: &[Range<u64>], fetch: &mut Fetch<'a>, visit: &mut dyn Visit<'a>) -> Result<()> {
        let mut windows = list_for(rows.iter().map(|rows| (rows.end - rows.start) as usize).sum())?;
        if self.cadence.len == self.cadence.stride {
            windows.extend(rows.iter().map(|rows| self.cadence.units_of(rows.clone())));
        } else {
            windows.extend(rows.iter().cloned().flatten().map(|row| self.cadence.units_of(row..row + 1)));
        }
        self.items.locate(&windows, fetch, visit)
    }

    fn even_weight(&self) -> Option<u64> {
        Some(self.weight)
    }

    fn swelling(&self) -> u64 {
        1
    }

    fn cut_from(&self) -> Option<(&dyn Table, Cadence)> {
        Some((&*self.items, self.cadence))
    }
}
