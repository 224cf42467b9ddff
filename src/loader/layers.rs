//! Putting the orders of mixtures and of grouping in place of the plain ones.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::order::{ChunkCutter, Chunks, Grouping, Mixing, Scheme, Shuffle, Strand};
use super::source::Source;
use super::state::{Mixed, State};
use crate::table::Table;
use crate::table::derived::for_each_size;
use crate::{Progress, Result};

/// `plain` is the scheme of the source's table as one dataset.
pub(super) fn scheme_for(source: &Source, state: &State, plain: Scheme, progress: &Progress) -> Result<Scheme> {
    let scheme = match &state.mixture {
        Some(mixed) => Scheme::Layered(Arc::new(mixing(source, state, mixed, progress)?)),
        None => plain,
    };
    Ok(match (&source.lengths, state.groups) {
        (Some(lengths), Some(groups)) => {
            let grouping = Grouping { inner: scheme, lengths: Arc::clone(lengths), batch_rows: groups.batch_rows };
            Scheme::Layered(Arc::new(grouping))
        }
        _ => scheme,
    })
}

fn mixing(source: &Source, state: &State, mixed: &Mixed, progress: &Progress) -> Result<Mixing> {
    let cut = |table: &dyn Table| -> Result<Chunks> {
        if let Some(weight) = source.sizes.row_weight {
            return Ok(Chunks::even(table.rows(), weight, state.chunk_bytes));
        }
        let mut cutter = ChunkCutter::new(state.chunk_bytes);
        for_each_size(table, progress, |size| _ = cutter.push(size.weight))?;
        Ok(cutter.finish())
    };
    let mut strands: Vec<Strand> = Vec::new();
    for (table, saved) in source.table.sources().iter().zip(&mixed.sources) {
        let scheme = match state.shuffle {
            Shuffle::None if saved.weight > 0 => Scheme::InOrder(cut(&**table)?),
            Shuffle::Window if saved.weight > 0 => Scheme::Window { chunks: cut(&**table)?, lanes: saved.lanes },
            _ => Scheme::Full,
        };
        let start = strands.last().map_or(0, |strand| strand.rows.end);
        let label = xxh3_64(saved.name.as_bytes());
        strands.push(Strand { rows: start..start + table.rows(), scheme, label, offset: saved.offset });
    }
    Ok(Mixing { turns: mixed.turns(), strands })
}
