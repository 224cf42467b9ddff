//! Windows over the items of one column, as rows.

use std::ops::Range;
use std::sync::Arc;

use super::fetch::Fetch;
use super::interface::{Cadence, PageRest, RowSize, Sizes, Table, Visit};
use super::walk::ColumnLayout;
use crate::resource::list_for;
use crate::{Progress, Result};

#[derive(Clone, Debug)]
pub(crate) struct TokenWindows {
    items: Arc<dyn Table>,
    cadence: Cadence,
    columns: Vec<ColumnLayout>,
}

impl TokenWindows {
    /// `source` has one column, whose items have some size.
    pub(crate) fn new(source: &dyn Table, cadence: Cadence, progress: &Progress) -> Result<Self> {
        let items = source.items(progress)?;
        let item = &items.columns()[0].field;
        let field = item.clone().with_item_shape(&[&[cadence.len as usize], item.item_shape()].concat());
        Ok(Self { columns: ColumnLayout::all([field]), items, cadence })
    }

    fn row_size(&self) -> RowSize {
        let weight = self.cadence.stride.saturating_mul(self.items.columns()[0].item_bytes as u64);
        RowSize { weight, bytes: self.columns[0].item_bytes as u64 }
    }
}

impl Table for TokenWindows {
    fn rows(&self) -> u64 {
        self.items.rows().checked_sub(self.cadence.len).map_or(0, |spare| spare / self.cadence.stride + 1)
    }

    fn columns(&self) -> &[ColumnLayout] {
        &self.columns
    }

    fn select(&self, _positions: &[usize]) -> Arc<dyn Table> {
        Arc::new(self.clone())
    }

    fn locate<'a>(&'a self, rows: &[Range<u64>], fetch: &mut Fetch<'a>, visit: &mut dyn Visit<'a>) -> Result<()> {
        let mut windows = list_for(rows.iter().map(|rows| (rows.end - rows.start) as usize).sum())?;
        windows.extend(rows.iter().cloned().flatten().map(|row| self.cadence.units_of(row..row + 1)));
        self.items.locate(&windows, fetch, visit)
    }

    fn sizes(&self, _progress: &Progress) -> Result<Sizes> {
        let RowSize { weight, bytes } = self.row_size();
        Ok(Sizes {
            weight: self.rows().saturating_mul(weight),
            row_weight: Some(weight),
            items: vec![vec![self.rows()]],
            largest_row_bytes: bytes,
        })
    }

    fn measure<'a>(&'a self, rows: Range<u64>, _fetch: &mut Fetch<'a>) -> Result<Vec<RowSize>> {
        Ok(rows.map(|_| self.row_size()).collect())
    }

    fn page_at(&self, row: u64) -> Result<PageRest> {
        let page = self.items.page_at(row * self.cadence.stride)?;
        Ok(PageRest { end: page.end.div_ceil(self.cadence.stride).min(self.rows()), ..page })
    }

    fn items(&self, _progress: &Progress) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(self.clone()))
    }

    fn cut_from(&self) -> Option<(&dyn Table, Cadence)> {
        Some((&*self.items, self.cadence))
    }

    fn can_scatter(&self) -> Result<bool> {
        self.items.can_scatter()
    }

    fn files(&self) -> usize {
        self.items.files()
    }

    fn count_scattered(&self, rows: u64) {
        self.items.count_scattered(rows.saturating_mul(self.cadence.len));
    }

    fn start_pass(&self) {
        self.items.start_pass();
    }
}
