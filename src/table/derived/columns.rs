//! Columns of tables with the same number of rows, side by side and under any names.

use std::ops::Range;
use std::sync::Arc;

use crate::batch::Field;
use crate::table::{ColumnLayout, Condensed, Fetch, IdsFrom, Renumbering, RowSize, Sizes, Table, Visit, locate_into};
use crate::{Progress, Result};

#[derive(Debug)]
pub(crate) struct Columns {
    /// Each with just the columns that are taken from it, in their order. One with none still adds to the weights.
    sources: Vec<Arc<dyn Table>>,
    /// For each column, its source and its position there.
    origins: Vec<(usize, usize)>,
    columns: Vec<ColumnLayout>,
}

impl Columns {
    /// Each column is given as its source, its position there, and its field here.
    pub(crate) fn new(sources: &[Arc<dyn Table>], columns: Vec<(usize, usize, Field)>) -> Self {
        let mut taken = vec![Vec::new(); sources.len()];
        let mut origins = Vec::with_capacity(columns.len());
        for &(source, position, _) in &columns {
            origins.push((source, taken[source].len()));
            taken[source].push(position);
        }
        // Not every table can be selected from, so one that is taken whole is left as it is.
        let select = |(source, taken): (&Arc<dyn Table>, Vec<usize>)| {
            if taken.iter().copied().eq(0..source.columns().len()) { Arc::clone(source) } else { source.select(&taken) }
        };
        Self {
            sources: sources.iter().zip(taken).map(select).collect(),
            origins,
            columns: ColumnLayout::all(columns.into_iter().map(|(_, _, field)| field)),
        }
    }
}

impl Table for Columns {
    fn rows(&self) -> u64 {
        self.sources[0].rows()
    }

    fn columns(&self) -> &[ColumnLayout] {
        &self.columns
    }

    fn sources(&self) -> &[Arc<dyn Table>] {
        &self.sources
    }

    fn select(&self, positions: &[usize]) -> Arc<dyn Table> {
        let column = |&at: &usize| (self.origins[at].0, self.origins[at].1, self.columns[at].field.clone());
        Arc::new(Self::new(&self.sources, positions.iter().map(column).collect()))
    }

    fn locate<'a>(&'a self, rows: &[Range<u64>], fetch: &mut Fetch<'a>, visit: &mut dyn Visit<'a>) -> Result<()> {
        if let [source] = &self.sources[..] {
            return source.locate(rows, fetch, visit);
        }
        let mut located = Vec::with_capacity(self.sources.len());
        for source in &self.sources {
            let rows = if source.columns().is_empty() { &[] } else { rows };
            located.push(locate_into(&**source, rows, fetch, &mut |len| visit.allocate(len))?.into_iter());
        }
        self.origins.iter().enumerate().try_for_each(|(index, &(source, _))| {
            visit.column(index, located[source].next().expect("a source gives each of its columns"), fetch)
        })
    }

    fn sizes(&self, progress: &Progress) -> Result<Sizes> {
        let sizes: Vec<Sizes> = self.sources.iter().map(|source| source.sizes(progress)).collect::<Result<_>>()?;
        Ok(Sizes {
            weight: sizes.iter().map(|sizes| sizes.weight).fold(0, u64::saturating_add),
            row_weight: sizes.iter().try_fold(0u64, |sum, sizes| Some(sum.saturating_add(sizes.row_weight?))),
            items: self.origins.iter().map(|&(source, position)| sizes[source].items[position].clone()).collect(),
            largest_row_bytes: sizes.iter().map(|sizes| sizes.largest_row_bytes).fold(0, u64::saturating_add),
        })
    }

    fn measure<'a>(&'a self, rows: &[Range<u64>], fetch: &mut Fetch<'a>) -> Result<Vec<RowSize>> {
        let mut sizes = self.sources[0].measure(rows, fetch)?;
        for source in &self.sources[1..] {
            for (size, more) in sizes.iter_mut().zip(source.measure(rows, fetch)?) {
                size.weight = size.weight.saturating_add(more.weight);
                size.bytes = size.bytes.saturating_add(more.bytes);
            }
        }
        Ok(sizes)
    }

    fn condensed(&self) -> Option<Condensed> {
        let condensed: Vec<_> = self.sources.iter().map(|source| source.condensed()).collect();
        condensed.iter().flatten().next()?;
        let mut fields: Vec<_> = self.columns.iter().map(|column| column.field.clone()).collect();
        let mut ids = vec![None; fields.len()];
        for (index, &(source, position)) in self.origins.iter().enumerate() {
            let Some(own) = &condensed[source] else { continue };
            let Some(from) = own.ids[position] else { continue };
            fields[index] =
                Field { name: Arc::clone(&fields[index].name), ..own.table.columns()[position].field.clone() };
            let column = self.origins.iter().position(|&origin| origin == (source, from.column));
            ids[index] = Some(IdsFrom { column: column.expect("each column of a source is taken"), ..from });
        }
        let sources = condensed.into_iter().zip(&self.sources);
        let sources = sources.map(|(own, source)| own.map_or_else(|| Arc::clone(source), |own| own.table)).collect();
        let table = Self { sources, origins: self.origins.clone(), columns: ColumnLayout::all(fields) };
        Some(Condensed { table: Arc::new(table), ids })
    }

    fn in_stored_order(&self) -> Result<Option<(Arc<dyn Table>, Renumbering)>> {
        let [source] = &self.sources[..] else { return Ok(None) };
        Ok(source.in_stored_order()?.map(|(sorted, numbers)| {
            let table = Self { sources: vec![sorted], origins: self.origins.clone(), columns: self.columns.clone() };
            (Arc::new(table) as _, numbers)
        }))
    }
}
