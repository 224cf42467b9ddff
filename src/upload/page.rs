//! A scan's pages to a device, straight from the page cache.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::freight::{Freight, Routes, is_pinned_whole};
use super::pins::{PinRule, Pins};
use crate::compute::Dock;
use crate::cuda::{Device, DeviceSliceMut, Stream, carve, drop_in_background, transfer_pool};
use crate::resource::Pool;
use crate::table::{Extent, Fetch, Located, Table, bytes_in, locate_all};
use crate::{Batch, Column, RefResourceViewMut, Result};

/// The copy engine is slow with buffers that are smaller on average.
const LEAST_MEAN_BYTES: usize = 64 << 10;

pub(crate) struct PageUpload {
    /// `None` only during the drop.
    pins: Option<Pins>,
    bus: Stream,
    docks: Mutex<Vec<Dock>>,
}

impl PageUpload {
    pub(crate) fn new(bus: &Stream, rule: PinRule) -> Self {
        Self { pins: Some(Pins::new(bus.device(), rule.for_one_pass())), bus: bus.clone(), docks: Mutex::default() }
    }

    /// Some rows in memory from `pool`. `None` if they must go through the host: their largest buffer cannot be pinned,
    /// or something is damaged.
    pub(crate) fn send<'a>(
        &self,
        table: &'a dyn Table,
        rows: Range<u64>,
        fetch: &mut Fetch<'a>,
        pool: &Pool,
    ) -> Result<Option<Batch<Device>>> {
        let Some(pins) = self.pins.as_ref().filter(|pins| pins.may_pin()) else { return Ok(None) };
        let count = (rows.end - rows.start) as usize;
        let located = locate_all(table, &[rows], fetch)?;
        let buffers: Vec<_> = located.iter().flat_map(buffers_of).collect();
        let lens: Vec<usize> = buffers.iter().map(|extents| bytes_in(extents)).collect();
        let Some(largest) = buffers.iter().max_by_key(|extents| bytes_in(extents)) else { return Ok(None) };
        if lens.iter().sum::<usize>() < LEAST_MEAN_BYTES * lens.len() || !is_pinned_whole(pins, largest)? {
            return Ok(None);
        }
        let mut targets = carve(&lens, |len| pool.take(len))?;
        if !self.fill(pins, buffers, &mut targets, fetch)? {
            return Ok(None);
        }

        let mut targets = targets.into_iter().map(RefResourceViewMut::freeze);
        let mut next = || targets.next().expect("each buffer has been filled");
        let columns = table.columns().iter().zip(&located).map(|(column, located)| {
            let field = &column.field;
            let offsets = located.offsets.iter().map(|_| next().into_cast()).collect::<Result<_>>()?;
            let mut validity = vec![None; field.depth + 1];
            for (level, _) in &located.masks {
                validity[*level] = Some(next().into_cast()?);
            }
            let values = field.values_over(next(), located.items_at(field.depth, count))?;
            Ok((Arc::clone(&field.name), Column::from_parts(values, offsets, validity, field.logical_type.clone())))
        });
        Ok(Some(Batch::from_parts(count, columns.collect::<Result<_>>()?)))
    }

    /// Says whether all that was sent is sound.
    fn fill(
        &self,
        pins: &Pins,
        buffers: Vec<Vec<Extent<'_>>>,
        targets: &mut [RefResourceViewMut<u8, Device>],
        fetch: &mut Fetch<'_>,
    ) -> Result<bool> {
        let kept = self.docks.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mut dock = kept.map_or_else(|| Dock::new(&self.bus), Ok)?;
        let staging = transfer_pool(self.bus.device());
        let routes = Routes::default();
        let mut freight = Freight::new(&mut dock, &routes);
        for (extents, target) in buffers.into_iter().zip(targets) {
            freight.send(Some(pins), extents, DeviceSliceMut::from(target), &staging, fetch)?;
        }
        let is_sound = freight.arrive()?;
        self.docks.lock().unwrap_or_else(PoisonError::into_inner).push(dock);
        Ok(is_sound)
    }
}

impl Drop for PageUpload {
    fn drop(&mut self) {
        drop_in_background(self.bus.device(), self.pins.take());
    }
}

/// Offsets, masks, and then values.
fn buffers_of<'a>(located: &Located<'a>) -> Vec<Vec<Extent<'a>>> {
    let offsets = located.offsets.iter().map(|offsets| vec![Extent::Owned(Box::new(offsets.clone().into_bytes()))]);
    offsets.chain(located.masks.iter().map(|(_, mask)| mask.clone())).chain([located.values.clone()]).collect()
}
