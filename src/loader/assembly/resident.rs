//! A window whose values stay on a device. Its offsets and masks stay on the host, which works out what to gather.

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

    let mut fetch = source.fetch(Access::Copy, Reuse::Once);
    let units = (source.rows > 0).then(|| cadence.units_of(0..source.rows));
    let mut located = locate_all(table, units.as_slice(), &mut fetch)?;
    let mut values: Vec<_> = located.iter_mut().map(|column| std::mem::take(&mut column.values)).collect();
    let mut part = Part::hold(source, &[], &located, &mut fetch, RefResourceViewMut::zeroed)?;
    fetch.tally.bytes += values.iter().map(|extents| bytes_in(extents) as u64).sum::<u64>();
    source.count(fetch.tally);

    let transfer = TransferOptions::new().progress(&options.progress);
    let mut converted = Vec::new();
    for (choice, extents) in choices.iter().zip(&mut values) {
        let upload =
            |conversion| upload_converted(source, choice, std::mem::take(extents), conversion, device, &transfer);
        converted.push(choice.converted_first().map(upload).transpose()?);
    }
    let plain = upload_buffers(device, &values, &transfer, source.pin_rule(options), source.scratch(), routes)?;
    let buffers: Vec<_> =
        converted.into_iter().zip(plain).map(|(converted, plain)| converted.unwrap_or(plain)).collect();

    let held_field =
        |(column, choice): (&ColumnLayout, &Choice)| Field { dtype: choice.gathered_dtype(), ..column.field.clone() };
    let layouts = ColumnLayout::all(table.columns().iter().zip(choices).map(held_field));
    layouts.iter().zip(&buffers).for_each(|(column, buffer)| part.set_values_on_device(column, buffer.as_ptr().addr()));
    let filled = buffers.iter().filter(|buffer| !buffer.is_empty());
    let device_memory = filled.map(|buffer| Arc::clone(buffer.resource())).collect();
    Ok((Arc::new(Everything::of(layouts, part, device_memory)), host_bytes))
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
