//! Choosing rows.

use std::ops::RangeBounds;
use std::sync::Arc;

use crate::dataset::recipe::Recipe;
use crate::dataset::{Dataset, ScanOptions};
use crate::error::{InFile, err};
use crate::resource::list_for;
use crate::table::Table;
use crate::table::derived::{Chosen, RowSet, Sides, Subset};
use crate::{Batch, Result};

impl Dataset {
    /// The rows at these indices, in this order and with any repeats. It holds 8 bytes for each.
    ///
    /// A loader that shuffles puts them in their stored order first, so that its reads stay large.
    pub fn subset(&self, indices: &[u64]) -> Result<Self> {
        let rows = self.rows();
        if let Some(index) = indices.iter().find(|&&index| index >= rows) {
            return Err(err!(OutOfBounds, "row {index} is out of bounds for {rows} rows").in_file(self.path()));
        }
        let mut list = list_for(indices.len())?;
        list.extend_from_slice(indices);
        self.choose(Chosen::List(list))
    }

    /// A run of rows.
    pub fn slice(&self, rows: impl RangeBounds<u64>) -> Result<Self> {
        self.choose(Chosen::Run(self.resolve(rows)?))
    }

    /// The rows whose flags are true. There must be a flag for each row, and it holds a bit for each.
    pub fn subset_where(&self, flags: impl IntoIterator<Item = bool>) -> Result<Self> {
        let mut sides = Sides::new(self.rows(), 2)?;
        mark(&mut sides, 0, self.rows(), flags).in_file(self.path())?;
        self.choose(Chosen::Set(RowSet::new(Arc::new(sides), 1)))
    }

    /// Scans these columns, and keeps the rows for which `keep` gives a true flag. The result has all the columns.
    ///
    /// ```
    /// # use resview::{Batch, Column, Dataset, Writer};
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("train.resv");
    /// # let mut writer = Writer::create(&path)?;
    /// # writer.write(&Batch::new([("label", Column::from(vec![3u8, 1, 4]))])?)?;
    /// # writer.finish()?;
    /// let large = Dataset::open(&path)?.filter(["label"], |batch| {
    ///     Ok(batch.values::<u8>("label")?.iter().map(|&label| label > 2).collect())
    /// })?;
    /// assert_eq!(&large.read(..)?.values::<u8>("label")?[..], [3, 4]);
    /// # Ok::<(), resview::Error>(())
    /// ```
    pub fn filter(
        &self,
        columns: impl IntoIterator<Item = impl AsRef<str>>,
        mut keep: impl FnMut(&Batch) -> Result<Vec<bool>>,
    ) -> Result<Self> {
        self.check_not_mixture()?;
        let mut sides = Sides::new(self.rows(), 2)?;
        self.select(columns)?.for_each_page(|first, page| mark(&mut sides, first, page.rows() as u64, keep(page)?))?;
        self.choose(Chosen::Set(RowSet::new(Arc::new(sides), 1)))
    }

    /// Visits each page of a scan, with its first row.
    pub(super) fn for_each_page(&self, mut visit: impl FnMut(u64, &Batch) -> Result<()>) -> Result<()> {
        let progress = self.progress();
        let row_bytes = (self.stored_bytes() / self.rows().max(1)).max(1);
        progress.add_total(self.rows().saturating_mul(row_bytes));
        let mut first = 0;
        for page in self.scan(&ScanOptions::new())? {
            let page = page?;
            visit(first, &page).in_file(self.path())?;
            first += page.rows() as u64;
            progress.advance(page.rows() as u64 * row_bytes)?;
        }
        Ok(())
    }

    pub(super) fn choose(&self, chosen: Chosen) -> Result<Self> {
        let recipe = match &chosen {
            Chosen::Run(run) => Recipe::new("run").numbers([run.start, run.end]),
            Chosen::Set(set) => Recipe::new("mask").numbers(set.words()),
            Chosen::List(list) => Recipe::new("list").bytes(bytemuck::cast_slice::<u64, u8>(list)),
        };
        let table = Arc::new(Subset::new(Arc::clone(self.table()), chosen));
        let bytes = u128::from(self.stored_bytes()) * u128::from(table.rows()) / u128::from(self.rows().max(1));
        Self::derive(&[self], recipe, table, bytes as u64, None)
    }
}

/// Puts those of the `rows` rows from `first` on whose flags are true on side 1.
fn mark(sides: &mut Sides, first: u64, rows: u64, flags: impl IntoIterator<Item = bool>) -> Result<()> {
    let mut count = 0;
    for flag in flags {
        if count == rows {
            return Err(err!(InvalidArgument, "the mask has more flags than the {rows} rows"));
        }
        sides.set(first + count, flag.into());
        count += 1;
    }
    if count < rows { Err(err!(InvalidArgument, "a mask of {count} flags does not fit {rows} rows")) } else { Ok(()) }
}
