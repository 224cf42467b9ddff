//! A window whose values stay on a device. Its offsets and masks stay on the host, which works out what to gather.

use std::ops::Range;
use std::sync::Arc;

use crate::batch::Field;
use crate::compute::{Compute, Cpu, Scaling};
use crate::cuda::{Device, TransferOptions, upload_new};
use crate::error::ensure;
use crate::loader::options::LoaderOptions;
use crate::loader::selection::Choice;
use crate::loader::source::Source;
use crate::loader::window::{Everything, Part};
use crate::store::Reuse;
use crate::table::{Access, ColumnLayout, Extent, Extents, bytes_in, locate_all};
use crate::upload::{Routes, upload_buffers};
use crate::{Array, DType, RefResourceView, RefResourceViewMut, Result};

/// What the list of a part's reads takes for a column of a row that lies apart from its neighbours.
const LIST_BYTES_PER_ROW: u64 = 256;
/// Packed rows have longer lists, so a part's values are also at most this fraction of the budget.
const PARTS_PER_BUDGET: u64 = 16;

/// Also returns the size of the offsets and masks.
pub(super) fn upload(
    source: &Source,
    options: &LoaderOptions,
    device: Device,
    routes: &Routes,
) -> Result<(Arc<Everything>, u64)> {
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

    let held_field = |(column, choice): (&ColumnLayout, &Choice)| Field {
        dtype: choice.converted_first().map_or(column.field.dtype, |(to, _)| to),
        ..column.field.clone()
    };
    let layouts = ColumnLayout::all(table.columns().iter().zip(choices).map(held_field));
    let units = if source.rows == 0 { 0 } else { cadence.units_of(0..source.rows).end };
    let unit_bits = unit_bits(source, units, budget as u64);
    let mut parts = Vec::new();
    let mut device_memory = Vec::new();
    for number in 0..units.div_ceil(1 << unit_bits) {
        let own = number << unit_bits..units.min((number + 1) << unit_bits);
        let (mut part, buffers) = upload_part(source, own, options, device, routes)?;
        for (column, buffer) in layouts.iter().zip(&buffers) {
            part.set_values_on_device(column, buffer.as_ptr().addr());
            device_memory.extend((!buffer.is_empty()).then(|| Arc::clone(buffer.resource())));
        }
        parts.push(part);
    }
    Ok((Arc::new(Everything::of(layouts, parts, unit_bits, device_memory)), host_bytes))
}

/// Stored rows go up as one part. Derived rows may lie anywhere, and go in parts whose lists fit the budget.
fn unit_bits(source: &Source, units: u64, budget: u64) -> u32 {
    let (table, _) = source.units();
    let list_bytes = source.rows.saturating_mul(LIST_BYTES_PER_ROW * table.columns().len() as u64);
    let load = list_bytes.saturating_mul(4).max(source.bytes_of(source.rows).saturating_mul(PARTS_PER_BUDGET));
    let parts = if table.sources().is_empty() { 1 } else { load.div_ceil(budget.max(1)) };
    if parts <= 1 { 62 } else { (units / parts).max(1).ilog2() }
}

/// The offsets and masks of some units, and each column's values.
fn upload_part(
    source: &Source,
    units: Range<u64>,
    options: &LoaderOptions,
    device: Device,
    routes: &Routes,
) -> Result<(Part, Vec<RefResourceView<u8, Device>>)> {
    let mut fetch = source.fetch(Access::Copy, Reuse::Once);
    let mut located = locate_all(source.units().0, &[units], &mut fetch)?;
    let mut values: Vec<_> = located.iter_mut().map(|column| std::mem::take(&mut column.values)).collect();
    let part = Part::hold(source, &[], &located, &mut fetch, RefResourceViewMut::zeroed)?;
    fetch.tally.bytes += values.iter().map(|extents| bytes_in(extents) as u64).sum::<u64>();
    source.count(fetch.tally);

    let transfer = TransferOptions::new().progress(&options.progress);
    let mut converted = Vec::new();
    for (choice, extents) in source.selection.columns.iter().zip(&mut values) {
        let upload =
            |conversion| upload_converted(source, choice, std::mem::take(extents), conversion, device, &transfer);
        converted.push(choice.converted_first().map(upload).transpose()?);
    }
    let plain = upload_buffers(device, &values, &transfer, source.pin_rule(options), source.scratch(), routes)?;
    Ok((part, converted.into_iter().zip(plain).map(|(converted, plain)| converted.unwrap_or(plain)).collect()))
}

/// For a column whose fill no stored value converts to.
fn upload_converted(
    source: &Source,
    choice: &Choice,
    values: Vec<Extent<'_>>,
    (to, scaling): (DType, Scaling),
    device: Device,
    transfer: &TransferOptions,
) -> Result<RefResourceView<u8, Device>> {
    let stored = choice.field.dtype;
    let values = Extents::new(values);
    let stored_bytes = |converted: usize| converted / to.size() * stored.size();
    let uploaded = upload_new(device, &[values.bytes() / stored.size() * to.size()], transfer, &|chunk, buffer| {
        let extents = values.slice(stored_bytes(chunk.range.start)..stored_bytes(chunk.range.end));
        let bytes = source.fetch(Access::Copy, Reuse::Once).buffer(&extents, &mut RefResourceViewMut::zeroed)?;
        let array = Array::from_bytes(bytes, stored, &[buffer.len() / to.size()])?;
        buffer.copy_from_slice(Cpu::new().threads(1).convert_array(&array, to, scaling)?.bytes());
        Ok(())
    });
    uploaded.map(|mut buffers| buffers.remove(0)).map_err(|error| error.in_column(choice.field.name()))
}
