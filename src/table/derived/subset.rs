//! Some of a table's rows, in any order.

use std::ops::Range;
use std::sync::Arc;

use super::lengths::for_each_size;
use super::row_set::RowSet;
use crate::resource::list_for;
use crate::table::{ColumnLayout, Condensed, Fetch, Renumbering, RowSize, Sizes, Table, Visit, level_bytes};
use crate::{Progress, Result};

/// Rows of a source, all within its bounds.
#[derive(Debug)]
pub(crate) enum Chosen {
    Run(Range<u64>),
    Set(RowSet),
    List(Vec<u64>),
}

impl Chosen {
    fn len(&self) -> u64 {
        match self {
            Self::Run(run) => run.end - run.start,
            Self::Set(set) => set.len(),
            Self::List(list) => list.len() as u64,
        }
    }

    /// The source's rows for some ranges of these, none empty.
    fn runs(&self, rows: &[Range<u64>]) -> Result<Vec<Range<u64>>> {
        let mut runs: Vec<Range<u64>> = list_for(rows.len())?;
        let mut push = |run: Range<u64>| match runs.last_mut() {
            Some(last) if last.end == run.start => last.end = run.end,
            _ => runs.push(run),
        };
        for rows in rows {
            match self {
                Self::Run(run) => push(run.start + rows.start..run.start + rows.end),
                Self::Set(set) => set.for_each_run(rows.clone(), &mut push),
                Self::List(list) => {
                    list[rows.start as usize..rows.end as usize].iter().for_each(|&row| push(row..row + 1));
                }
            }
        }
        Ok(runs)
    }
}

#[derive(Debug)]
pub(crate) struct Subset {
    source: Arc<dyn Table>,
    chosen: Arc<Chosen>,
}

impl Subset {
    pub(crate) fn new(source: Arc<dyn Table>, chosen: Chosen) -> Self {
        Self { source, chosen: Arc::new(chosen) }
    }
}

impl Table for Subset {
    fn rows(&self) -> u64 {
        self.chosen.len()
    }

    fn columns(&self) -> &[ColumnLayout] {
        self.source.columns()
    }

    fn sources(&self) -> &[Arc<dyn Table>] {
        std::slice::from_ref(&self.source)
    }

    fn select(&self, positions: &[usize]) -> Arc<dyn Table> {
        Arc::new(Self { source: self.source.select(positions), chosen: Arc::clone(&self.chosen) })
    }

    fn locate<'a>(&'a self, rows: &[Range<u64>], fetch: &mut Fetch<'a>, visit: &mut dyn Visit<'a>) -> Result<()> {
        self.source.locate(&self.chosen.runs(rows)?, fetch, visit)
    }

    fn sizes(&self, progress: &Progress) -> Result<Sizes> {
        let rows = self.rows();
        let mut sizes = self.source.sizes(progress)?;
        sizes.items.iter_mut().for_each(|items| items[0] = rows);
        if let Some(weight) = sizes.row_weight {
            return Ok(Sizes { weight: rows.saturating_mul(weight), ..sizes });
        }
        let mut bytes = 0u64;
        sizes.weight = 0;
        let largest_in_source = std::mem::take(&mut sizes.largest_row_bytes);
        for_each_size(self, progress, |size| {
            sizes.weight = sizes.weight.saturating_add(size.weight);
            sizes.largest_row_bytes = sizes.largest_row_bytes.max(size.bytes.min(largest_in_source));
            bytes = bytes.saturating_add(size.bytes);
        })?;
        // The ragged levels keep the source's proportions, and are scaled to the bytes that were measured.
        let mut ragged_in_source = 0.0;
        for (column, items) in self.columns().iter().zip(&sizes.items) {
            let level_size = |level: usize| items[level] as f64 * level_bytes(&column.field, level) as f64;
            bytes = bytes.saturating_sub(level_size(0) as u64);
            ragged_in_source += (1..items.len()).map(level_size).sum::<f64>();
        }
        let scale = bytes as f64 / ragged_in_source.max(1.0);
        let ragged = sizes.items.iter_mut().flat_map(|items| &mut items[1..]);
        ragged.for_each(|items| *items = (*items as f64 * scale).ceil() as u64);
        Ok(sizes)
    }

    fn measure<'a>(&'a self, rows: &[Range<u64>], fetch: &mut Fetch<'a>) -> Result<Vec<RowSize>> {
        self.source.measure(&self.chosen.runs(rows)?, fetch)
    }

    fn condensed(&self) -> Option<Condensed> {
        let Condensed { table, ids } = self.source.condensed()?;
        Some(Condensed { table: Arc::new(Self { source: table, chosen: Arc::clone(&self.chosen) }), ids })
    }

    fn in_stored_order(&self) -> Result<Option<(Arc<dyn Table>, Renumbering)>> {
        let sorted_source = self.source.in_stored_order()?;
        let is_rising = !matches!(&*self.chosen, Chosen::List(list) if !list.is_sorted());
        if self.rows() == 0 || (sorted_source.is_none() && is_rising) {
            return Ok(None);
        }
        let (source, given) = sorted_source.unwrap_or_else(|| (Arc::clone(&self.source), Renumbering::default()));
        let stored = given.inverse();
        let mut pairs: Vec<(u64, u64)> = list_for(self.rows() as usize)?;
        let rows = self.chosen.runs(std::slice::from_ref(&(0..self.rows())))?.into_iter().flatten();
        pairs.extend(rows.map(|row| stored.of(row)).zip(0..));
        pairs.sort_unstable();
        let numbers = Renumbering { blocks: vec![(0, pairs.iter().map(|&(_, number)| number).collect())] };
        let sorted = Self::new(source, Chosen::List(pairs.iter().map(|&(row, _)| row).collect()));
        Ok(Some((Arc::new(sorted), numbers)))
    }
}
