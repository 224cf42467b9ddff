//! The rows of several tables, end to end.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::cursor::Cursor;
use crate::batch::Field;
use crate::resource::list_for;
use crate::table::{
    ColumnLayout, Condensed, Fetch, Located, PRESENT, Renumbering, RowSize, Sizes, Table, Visit, locate_all, repeated,
};
use crate::{Progress, Result};

#[derive(Debug)]
pub(crate) struct Concat {
    sources: Vec<Arc<dyn Table>>,
    /// The first row of each source, then the number of rows.
    starts: Vec<u64>,
    columns: Vec<ColumnLayout>,
}

/// What is asked of one source.
struct Request {
    source: usize,
    rows: Vec<Range<u64>>,
    count: usize,
}

/// Consecutive items of one level, among those that a request found.
struct Stretch {
    request: usize,
    items: Range<usize>,
}

impl Concat {
    /// There is a source, and `fields` describe the columns of each.
    pub(crate) fn new(sources: Vec<Arc<dyn Table>>, fields: impl IntoIterator<Item = Field>) -> Self {
        let mut starts = vec![0];
        sources.iter().for_each(|source| starts.push(starts[starts.len() - 1] + source.rows()));
        Self { sources, starts, columns: ColumnLayout::all(fields) }
    }

    /// One request for each source that has some of the rows, and the order in which their answers are joined.
    fn share_out(&self, rows: &[Range<u64>]) -> Result<(Vec<Request>, Vec<Stretch>)> {
        let mut requests: Vec<Request> = Vec::new();
        let mut stretches: Vec<Stretch> = list_for(rows.len().min(self.sources.len()))?;
        let mut numbers = HashMap::new();
        for mut rows in rows.iter().cloned() {
            while !rows.is_empty() {
                let source = self.starts[1..].partition_point(|&end| end <= rows.start);
                if stretches.last().is_none_or(|last| requests[last.request].source != source) {
                    let request = *numbers.entry(source).or_insert(requests.len());
                    if request == requests.len() {
                        requests.push(Request { source, rows: Vec::new(), count: 0 });
                    }
                    stretches.push(Stretch { request, items: requests[request].count..requests[request].count });
                }
                let stretch = stretches.last_mut().expect("one has been pushed");
                let request = &mut requests[stretch.request];
                let end = rows.end.min(self.starts[source + 1]);
                request.rows.push(rows.start - self.starts[source]..end - self.starts[source]);
                request.count += (end - rows.start) as usize;
                stretch.items.end = request.count;
                rows.start = end;
            }
        }
        Ok((requests, stretches))
    }
}

/// Joins stretches of the rows of one column, of which `found` has each request's.
fn join<'a>(
    column: &ColumnLayout,
    found: &[&Located<'a>],
    rows: &[Stretch],
    visit: &mut dyn Visit<'a>,
) -> Result<Located<'a>> {
    let mut joined = Located::flat(Vec::new());
    let mut items: Vec<Range<usize>> = rows.iter().map(|stretch| stretch.items.clone()).collect();
    for level in 0..=column.field.depth {
        let masks = found.iter().map(|located| located.masks.iter().find(|(masked, _)| *masked == level));
        let mut masks: Vec<_> = masks.map(|mask| mask.map(|(_, extents)| Cursor::new(extents))).collect();
        if masks.iter().any(Option::is_some) {
            let mut mask = Vec::new();
            for (stretch, items) in rows.iter().zip(&items) {
                match &mut masks[stretch.request] {
                    Some(cursor) => cursor.cut(items.clone(), &mut mask)?,
                    None => mask.extend(repeated(&PRESENT, items.len())),
                }
            }
            joined.masks.push((level, mask));
        }
        if level < column.field.depth {
            let count: usize = items.iter().map(Range::len).sum();
            let mut offsets = visit.allocate((count + 1) * size_of::<u64>())?.cast::<u64>()?;
            offsets[0] = 0;
            let mut done = 0;
            for (stretch, items) in rows.iter().zip(&mut items) {
                let own = &found[stretch.request].offsets[level][items.start..=items.end];
                let before = offsets[done];
                offsets[done..].iter_mut().zip(own).for_each(|(offset, stored)| *offset = before + (stored - own[0]));
                done += items.len();
                *items = own[0] as usize..own[own.len() - 1] as usize;
            }
            joined.offsets.push(offsets.freeze());
        }
    }
    let mut values: Vec<_> = found.iter().map(|located| Cursor::new(&located.values)).collect();
    for (stretch, items) in rows.iter().zip(items) {
        let bytes = items.start * column.item_bytes..items.end * column.item_bytes;
        values[stretch.request].cut(bytes, &mut joined.values)?;
    }
    Ok(joined)
}

impl Table for Concat {
    fn rows(&self) -> u64 {
        self.starts[self.sources.len()]
    }

    fn columns(&self) -> &[ColumnLayout] {
        &self.columns
    }

    fn sources(&self) -> &[Arc<dyn Table>] {
        &self.sources
    }

    fn select(&self, positions: &[usize]) -> Arc<dyn Table> {
        let sources = self.sources.iter().map(|source| source.select(positions)).collect();
        Arc::new(Self::new(sources, positions.iter().map(|&position| self.columns[position].field.clone())))
    }

    fn locate<'a>(&'a self, rows: &[Range<u64>], fetch: &mut Fetch<'a>, visit: &mut dyn Visit<'a>) -> Result<()> {
        let (requests, stretches) = self.share_out(rows)?;
        if let [request] = &requests[..] {
            return self.sources[request.source].locate(&request.rows, fetch, visit);
        }
        let found = requests.iter().map(|request| locate_all(&*self.sources[request.source], &request.rows, fetch));
        let found: Vec<Vec<Located<'a>>> = found.collect::<Result<_>>()?;
        self.columns.iter().enumerate().try_for_each(|(index, column)| {
            let found: Vec<_> = found.iter().map(|columns| &columns[index]).collect();
            let joined = join(column, &found, &stretches, visit)?;
            visit.column(index, joined, fetch)
        })
    }

    fn sizes(&self, progress: &Progress) -> Result<Sizes> {
        let mut all = self.sources[0].sizes(progress)?;
        for source in &self.sources[1..] {
            let sizes = source.sizes(progress)?;
            all.weight = all.weight.saturating_add(sizes.weight);
            all.row_weight = all.row_weight.filter(|&weight| Some(weight) == sizes.row_weight);
            all.largest_row_bytes = all.largest_row_bytes.max(sizes.largest_row_bytes);
            let items = all.items.iter_mut().flatten().zip(sizes.items.iter().flatten());
            items.for_each(|(all, more)| *all = all.saturating_add(*more));
        }
        Ok(all)
    }

    fn measure<'a>(&'a self, rows: &[Range<u64>], fetch: &mut Fetch<'a>) -> Result<Vec<RowSize>> {
        let (requests, stretches) = self.share_out(rows)?;
        let found = requests.iter().map(|request| self.sources[request.source].measure(&request.rows, fetch));
        let found: Vec<Vec<RowSize>> = found.collect::<Result<_>>()?;
        Ok(stretches.into_iter().flat_map(|stretch| &found[stretch.request][stretch.items]).copied().collect())
    }

    fn condensed(&self) -> Option<Condensed> {
        let sources: Vec<Condensed> = self.sources.iter().map(|source| source.condensed()).collect::<Option<_>>()?;
        let Condensed { table: first, ids } = &sources[0];
        if sources.iter().any(|source| source.ids != *ids) {
            return None;
        }
        let columns = self.columns.iter().zip(first.columns()).zip(ids);
        let fields = columns.map(|((own, condensed), ids)| if ids.is_some() { condensed } else { own }.field.clone());
        let table = Arc::new(Self::new(sources.iter().map(|source| Arc::clone(&source.table)).collect(), fields));
        Some(Condensed { table, ids: ids.clone() })
    }

    fn in_stored_order(&self) -> Result<Option<(Arc<dyn Table>, Renumbering)>> {
        let mut sources = self.sources.clone();
        let mut all = Renumbering::default();
        for (source, start) in sources.iter_mut().zip(&self.starts) {
            if let Some((sorted, numbers)) = source.in_stored_order()? {
                *source = sorted;
                all.blocks.extend(numbers.blocks.into_iter().map(|(first, numbers)| (start + first, numbers)));
            }
        }
        let fields = self.columns.iter().map(|column| column.field.clone());
        Ok((!all.is_identity()).then(|| (Arc::new(Self::new(sources, fields)) as _, all)))
    }
}
