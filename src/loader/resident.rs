//! A dataset whose values stay on a device. Its offsets and masks stay on the host, which works out what to gather.

use std::ops::Range;
use std::sync::Arc;

use super::LoaderOptions;
use super::allowance::list_for;
use super::assemble::{Target, Values};
use super::device::DeviceTarget;
use super::part::{Buffer, Part};
use super::selection::{Choice, Form};
use super::sizes::Totals;
use super::source::Source;
use crate::compute::{Compute, Cpu};
use crate::cuda::{Device, Stream};
use crate::dataset::ScanOptions;
use crate::error::ensure;
use crate::{Bool, Column, RefResourceView, RefResourceViewMut, Result};

/// About how much fill follows the values of a padded column, for the kernel to copy from.
const FILL_BYTES: usize = 1 << 20;

/// For each chosen column, its values and then any fill.
pub(super) struct Resident(Vec<RefResourceView<u8, Device>>);

/// One column on its way to the device.
struct Upload {
    values: RefResourceViewMut<u8, Device>,
    /// The part of `values` that is still to be written.
    unwritten: Range<usize>,
    offsets: Vec<Vec<u64>>,
    masks: Vec<Vec<Bool>>,
}

fn fill_items(choice: &Choice) -> usize {
    choice.padded().map_or(0, |_| FILL_BYTES.div_ceil(choice.gathered_item_bytes().max(1)))
}

impl Resident {
    /// Also returns the offsets and masks, and their size.
    pub(super) fn upload(
        source: &Source,
        totals: &Totals,
        options: &LoaderOptions,
        device: Device,
    ) -> Result<(Self, (Arc<Part>, u64))> {
        let choices = &source.selection.columns;
        let bytes_by = |item_bytes: fn(&Choice) -> usize| {
            let columns = choices.iter().zip(&totals.items);
            columns.map(move |(choice, items)| items[choice.unit.depth].saturating_mul(item_bytes(choice) as u64))
        };
        let value_bytes: Vec<u64> = bytes_by(Choice::gathered_item_bytes).collect();
        let all_value_bytes = value_bytes.iter().copied().fold(0, u64::saturating_add);
        let stored_value_bytes = bytes_by(|choice| choice.item_bytes).fold(0, u64::saturating_add);
        let (host_bytes, budget) = (totals.held_bytes(source) - stored_value_bytes, options.memory_budget);
        ensure!(
            host_bytes <= budget as u64 / 2,
            Limit,
            "the memory budget of {budget} bytes is too small: a resident dataset keeps {host_bytes} bytes of offsets \
             and masks on the host, and they may take half of it"
        );
        let stream = Stream::new(device)?;
        let uploads = choices.iter().zip(&value_bytes).zip(&totals.items);
        let uploads = uploads.map(|((choice, &bytes), items)| Upload::new(choice, bytes as usize, items, &stream));
        let mut uploads: Vec<Upload> = uploads.collect::<Result<_>>()?;

        options.progress.add_total(all_value_bytes);
        let chosen = source.dataset.select(choices.iter().map(|choice| choice.unit.name()))?;
        for page in chosen.scan(&ScanOptions::new().memory_budget(budget / 2))? {
            let page = page?;
            for ((choice, upload), (_, column)) in choices.iter().zip(&mut uploads).zip(page.columns()) {
                options.progress.advance(upload.append(choice, column, &stream)? as u64)?;
                source.count_read(column.buffers().map(|buffer| buffer.len()).sum());
            }
        }

        let (mut values, mut buffers) = (Vec::new(), Vec::new());
        for upload in uploads {
            let mut offsets = upload.offsets.into_iter();
            for mask in upload.masks {
                buffers.push(Buffer::verified(RefResourceView::from(mask).into_bytes(), 0));
                let offsets = offsets.next().map(|offsets| RefResourceView::from(offsets).into_bytes());
                buffers.push(offsets.map_or(Buffer::EMPTY, |offsets| Buffer::verified(offsets, 0)));
            }
            values.push(upload.values.freeze());
        }
        Ok((Self(values), (Arc::new(Part { origin: 0, end: u64::MAX, buffers }), host_bytes)))
    }

    /// Queues the gathering of the values of chosen column number `index`.
    pub(super) fn gather(
        &self,
        index: usize,
        values: &Values<'_>,
        target: &mut DeviceTarget<'_, '_>,
    ) -> Result<RefResourceView<u8, Device>> {
        let (stored, &Values { choice, spans, count }) = (&self.0[index], values);
        let items = if choice.padded().is_some() { count.saturating_mul(spans.len()) } else { count };
        let out = target.buffer(items.saturating_mul(choice.gathered_item_bytes()))?;
        if out.is_empty() {
            return Ok(out.freeze());
        }
        if choice.unit.depth == 0 {
            let starts: Vec<u64> = spans.iter().map(|span| span.items.start as u64).collect();
            let (starts, len) = (upload(&starts, target)?, if let Form::Windows(len) = choice.form { len } else { 1 });
            return target.queue.gather_rows(
                stored,
                choice.gathered_item_bytes(),
                len * choice.gathered_item_bytes(),
                &starts,
                out,
            );
        }
        let (mut starts, mut offsets) = (Vec::with_capacity(spans.len()), vec![0]);
        let mut push = |items: Range<usize>| {
            starts.push(items.start as u64);
            offsets.push(offsets[offsets.len() - 1] + items.len() as u64);
        };
        let fill = stored.len() / choice.gathered_item_bytes() - fill_items(choice)
            ..stored.len() / choice.gathered_item_bytes();
        for span in spans {
            push(span.items.clone());
            let mut lacking = choice.padded().map_or(0, |_| count - span.items.len());
            while lacking > 0 {
                push(fill.start..fill.start + lacking.min(fill.len()));
                lacking -= lacking.min(fill.len());
            }
        }
        let (starts, offsets) = (upload(&starts, target)?, upload(&offsets, target)?);
        target.queue.gather_spans(stored, choice.gathered_item_bytes(), &starts, &offsets, items, out)
    }
}

fn upload(numbers: &[u64], target: &mut DeviceTarget<'_, '_>) -> Result<RefResourceView<u64, Device>> {
    let mut staged = target.stage(size_of_val(numbers))?;
    staged.copy_from_slice(bytemuck::cast_slice(numbers));
    target.place(staged.freeze())?.into_cast()
}

impl Upload {
    fn new(choice: &Choice, value_bytes: usize, items: &[u64], stream: &Stream) -> Result<Self> {
        let fill_bytes = fill_items(choice) * choice.gathered_item_bytes();
        let mut values = stream.device().for_overwrite(value_bytes.saturating_add(fill_bytes))?;
        if let Some(padded) = choice.padded() {
            stream
                .copy_to_device(&padded.fill.repeat(fill_bytes / padded.fill.len()), values.part_mut(value_bytes..))?;
        }
        let offsets = items[..choice.unit.depth].iter().map(|&items| {
            let mut offsets = list_for(items as usize + 1)?;
            offsets.push(0);
            Ok(offsets)
        });
        let masks = items.iter().enumerate().map(|(level, &items)| {
            list_for(if choice.unit.is_nullable(level) && choice.gathered_item_bytes() > 0 {
                items as usize
            } else {
                0
            })
        });
        let (offsets, masks) = (offsets.collect::<Result<_>>()?, masks.collect::<Result<_>>()?);
        Ok(Self { values, unwritten: 0..value_bytes, offsets, masks })
    }

    /// Adds a page, and returns the bytes that went to the device.
    fn append(&mut self, choice: &Choice, column: &Column, stream: &Stream) -> Result<usize> {
        for (own, theirs) in self.offsets.iter_mut().zip(column.offsets()) {
            let before = own[own.len() - 1];
            own.extend(theirs[1..].iter().map(|offset| before + offset));
        }
        for (level, own) in self.masks.iter_mut().enumerate().filter(|&(level, _)| choice.unit.is_nullable(level)) {
            match column.validity(level) {
                Some(theirs) => own.extend_from_slice(theirs),
                None => own.resize(own.len() + column.items_at(level), Bool::TRUE),
            }
        }
        let values = match choice.converted_first() {
            Some((to, scaling)) => Cpu::new().convert_array(column.values(), to, scaling),
            None => Ok(column.values().clone()),
        };
        let values = values.map_err(|error| error.in_column(choice.unit.name()))?;
        // The items after the last token window are left out.
        let (bytes, start) = (values.bytes(), self.unwritten.start);
        let len = bytes.len().min(self.unwritten.len());
        stream.copy_to_device(&bytes[..len], self.values.part_mut(start..start + len))?;
        self.unwritten.start += len;
        Ok(len)
    }
}
