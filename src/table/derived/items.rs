//! The innermost items of any table's columns, end to end, as rows.

use std::ops::Range;
use std::sync::Arc;

use super::columns::Columns;
use super::cursor::Cursor;
use super::lengths::{ItemIndex, for_each_length, items_before};
use crate::batch::Field;
use crate::table::{ColumnLayout, Fetch, Located, Table, Visit, locate_all};
use crate::{Progress, Result};

/// The columns, at least one, have items of some size. Fails unless they have equally many in each row.
pub(crate) fn items_of(source: &Arc<dyn Table>, progress: &Progress) -> Result<Arc<dyn Table>> {
    let fields = source.columns().iter().map(|column| Field { depth: 0, nullable_levels: 0, ..column.field.clone() });
    let is_ragged = source.columns().iter().any(|column| column.field.depth > 0);
    let stored = (0..fields.len()).map(|position| source.select(&[position]).stored_items(progress));
    let Some(mut stored) = stored.collect::<Result<Option<Vec<_>>>>()? else {
        let index = is_ragged.then(|| ItemIndex::new(&**source, progress).map(Arc::new)).transpose()?;
        return Ok(Arc::new(Items { source: Arc::clone(source), index, columns: ColumnLayout::all(fields) }));
    };
    if stored.len() == 1 {
        return Ok(stored.remove(0));
    }
    if is_ragged {
        for_each_length(&**source, progress, |_| Ok(()))?;
    }
    Ok(Arc::new(Columns::new(&stored, fields.enumerate().map(|(source, field)| (source, 0, field)).collect())))
}

#[derive(Debug)]
struct Items {
    source: Arc<dyn Table>,
    /// Without one, each row is one item.
    index: Option<Arc<ItemIndex>>,
    columns: Vec<ColumnLayout>,
}

impl Table for Items {
    fn rows(&self) -> u64 {
        self.index.as_ref().map_or(self.source.rows(), |index| index.items)
    }

    fn columns(&self) -> &[ColumnLayout] {
        &self.columns
    }

    fn sources(&self) -> &[Arc<dyn Table>] {
        std::slice::from_ref(&self.source)
    }

    fn select(&self, positions: &[usize]) -> Arc<dyn Table> {
        let columns = ColumnLayout::all(positions.iter().map(|&position| self.columns[position].field.clone()));
        Arc::new(Self { source: self.source.select(positions), index: self.index.clone(), columns })
    }

    fn locate<'a>(&'a self, items: &[Range<u64>], fetch: &mut Fetch<'a>, visit: &mut dyn Visit<'a>) -> Result<()> {
        let around =
            |items: &Range<u64>| self.index.as_ref().map_or((items.clone(), 0), |index| index.rows_around(items));
        let (rows, skipped): (Vec<_>, Vec<_>) = items.iter().map(around).unzip();
        for (index, located) in locate_all(&*self.source, &rows, fetch)?.iter().enumerate() {
            let item_bytes = self.columns[index].item_bytes;
            let mut cursor = Cursor::new(&located.values);
            let mut values = Vec::with_capacity(items.len());
            let mut row = 0;
            for ((items, rows), skipped) in items.iter().zip(&rows).zip(&skipped) {
                let start = items_before(located, row) + skipped;
                let end = start + (items.end - items.start) as usize;
                cursor.cut(start * item_bytes..end * item_bytes, &mut values)?;
                row += (rows.end - rows.start) as usize;
            }
            visit.column(index, Located::flat(values), fetch)?;
        }
        Ok(())
    }
}
