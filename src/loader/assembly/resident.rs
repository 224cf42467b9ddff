//! A window whose values stay on a device. Its offsets and masks stay on the host, which works out what to gather.

use std::ops::Range;
use std::sync::Arc;

use crate::compute::{Compute, Cpu};
use crate::cuda::{Device, TransferOptions, upload_new};
use crate::error::ensure;
use crate::loader::options::LoaderOptions;
use crate::loader::selection::Choice;
use crate::loader::source::Source;
use crate::loader::window::{Everything, Part};
use crate::store::Reuse;
use crate::table::{Access, ColumnLayout, Extent, Extents, locate_all};
use crate::{Array, RefResourceView, RefResourceViewMut, Result};

/// About how much fill follows the values of a padded column, for the kernel to copy from.
const FILL_BYTES: usize = 1 << 20;

pub(super) struct ResidentColumn {
    /// The values and then any fill. The column's extents count from its start.
    pub(super) bytes: RefResourceView<u8, Device>,
    pub(super) fill: Range<usize>,
    /// Every extent is a whole number of these.
    pub(super) item_bytes: usize,
}

/// Also returns the window, and the size of its offsets and masks.
pub(super) fn upload(
    source: &Source,
    options: &LoaderOptions,
    device: Device,
) -> Result<(Vec<ResidentColumn>, Arc<Everything>, u64)> {
    let (table, cadence) = source.units();
    let choices = &source.selection.columns;
    let columns = source.table.columns().iter().zip(&source.sizes.items);
    let value_bytes = columns.map(|(column, items)| items[column.field.depth].saturating_mul(column.item_bytes as u64));
    let host_bytes = source.bytes_of(source.rows).saturating_sub(value_bytes.fold(0, u64::saturating_add));
    let budget = options.memory_budget;
    ensure!(
        host_bytes <= budget as u64 / 2,
        Limit,
        "the memory budget of {budget} bytes is too small: a resident dataset keeps {host_bytes} bytes of offsets and \
         masks on the host, and they may take half of it"
    );

    let mut fetch = source.fetch(Access::Copy, Reuse::Once);
    let units = (source.rows > 0).then(|| cadence.units_of(0..source.rows));
    let mut located = locate_all(table, units.as_slice(), &mut fetch)?;
    let values: Vec<_> = located.iter_mut().map(|column| Extents::new(std::mem::take(&mut column.values))).collect();
    let part = Part::hold(table.columns(), &located, &mut fetch, RefResourceViewMut::zeroed)?;
    source.count(fetch.tally);

    let held_field = |(column, choice): (&ColumnLayout, &Choice)| crate::batch::Field {
        dtype: choice.gathered_dtype(),
        ..column.field.clone()
    };
    let layouts = ColumnLayout::all(table.columns().iter().zip(choices).map(held_field));
    let fill_of = |((values, choice), layout): ((&Extents<'_>, &Choice), &ColumnLayout)| {
        let start = values.bytes() / choice.field.dtype.size() * choice.gathered_dtype().size();
        let items = choice.padded().map_or(0, |_| FILL_BYTES.div_ceil(layout.item_bytes.max(1)));
        start..start + items * layout.item_bytes
    };
    let fills: Vec<Range<usize>> = values.iter().zip(choices).zip(&layouts).map(fill_of).collect();
    let lens: Vec<usize> = fills.iter().map(|fill| fill.end).collect();
    let buffers = upload_new(device, &lens, &TransferOptions::new().progress(&options.progress), &|chunk, buffer| {
        let choice = &choices[chunk.target];
        let value_bytes = fills[chunk.target].start.saturating_sub(chunk.range.start).min(buffer.len());
        let (buffer, fill) = buffer.split_at_mut(value_bytes);
        if let Some(padded) = choice.padded() {
            fill.chunks_mut(padded.filler.len()).for_each(|run| run.copy_from_slice(&padded.filler[..run.len()]));
        }
        stage(source, choice, &values[chunk.target], chunk.range.start, buffer)
            .map_err(|error| error.in_column(choice.field.name()))
    })?;

    let columns = buffers.into_iter().zip(fills).zip(&layouts);
    let columns = columns.map(|((bytes, fill), layout)| ResidentColumn { bytes, fill, item_bytes: layout.item_bytes });
    let columns = columns.collect();
    let part = part.with_values_at(&layouts, std::iter::repeat(0));
    Ok((columns, Arc::new(Everything::of(layouts, part)), host_bytes))
}

/// Fills `buffer` with a column's values as they are held, from byte `start` of those on.
fn stage(source: &Source, choice: &Choice, values: &Extents<'_>, start: usize, buffer: &mut [u8]) -> Result<()> {
    let mut fetch = source.fetch(Access::Copy, Reuse::Once);
    let stored = choice.field.dtype;
    let stored_bytes = |held: usize| held / choice.gathered_dtype().size() * stored.size();
    match choice.converted_first() {
        None => fetch.copy([(&values.slice(start..start + buffer.len())[..], buffer)])?,
        Some((to, scaling)) => {
            let extents: Vec<Extent<'_>> = values.slice(stored_bytes(start)..stored_bytes(start + buffer.len()));
            let bytes = fetch.buffer(&extents, &mut RefResourceViewMut::zeroed)?;
            let array = Array::from_bytes(bytes, stored, &[buffer.len() / to.size()])?;
            buffer.copy_from_slice(Cpu::new().threads(1).convert_array(&array, to, scaling)?.bytes());
        }
    }
    source.count(fetch.tally);
    Ok(())
}
