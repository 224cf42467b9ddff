//! Batches on a CUDA device.
//!
//! Each gatherer has a stream. It gathers into pinned memory, queues the copies and conversions, and waits for them
//! only when its job is done, so that the bus and the kernels work while it and the other gatherers go on.

use std::collections::VecDeque;
use std::sync::Arc;

use super::bundle::Bundler;
use super::columns::{Target, assemble};
use super::destination::{Assembler, Assemblers, Destination};
use super::host;
use super::pools::Pools;
use super::resident::{self, ResidentColumn};
use crate::compute::{Queue, Scaling};
use crate::cuda::{Device, Stream};
use crate::loader::budget::{Allowance, Pace, Side};
use crate::loader::options::LoaderOptions;
use crate::loader::selection::Selection;
use crate::loader::source::Source;
use crate::loader::window::Draw;
use crate::table::{Extent, Fetch, bytes_in};
use crate::{Batch, Column, DType, RefResourceView, RefResourceViewMut, Result};

/// Jobs are long enough that waiting for the copies costs little, and have few buffers: the driver is slow to make them.
const PACE: Pace = Pace { job_bytes: 4 << 20, most_steps_per_job: 16, ..host::PACE };
/// Where the device does the gathering, threads only queue kernels, and more of them contend in the driver.
const RESIDENT_PACE: Pace = Pace { job_bytes: 16 << 20, most_gatherers: 4, ..PACE };
/// Jobs of at least this many batches cross the bus as one.
const FEWEST_BUNDLED: u64 = 8;

pub(in crate::loader) fn on_device(device: Device) -> Destination<Device> {
    destination(device, None)
}

pub(in crate::loader) fn resident_on(
    source: &Source,
    options: &LoaderOptions,
    device: Device,
) -> Result<Destination<Device>> {
    let (columns, window, host_bytes) = resident::upload(source, options, device)?;
    Ok(Destination {
        resident: Some((window, host_bytes)),
        pace: RESIDENT_PACE,
        ..destination(device, Some(columns.into()))
    })
}

fn destination(device: Device, resident: Option<Arc<[ResidentColumn]>>) -> Destination<Device> {
    let open = Box::new(move |idle_bytes, steps_per_job| -> Assemblers<Device> {
        let pools = Pools::new(device, idle_bytes);
        let resident = resident.clone();
        Arc::new(move || {
            let stream = Stream::new(device)?;
            if resident.is_none() && steps_per_job >= FEWEST_BUNDLED {
                return Ok(Box::new(Bundler::new(stream, pools.clone())));
            }
            Ok(Box::new(DeviceAssembler {
                started: Vec::new(),
                stream,
                pools: pools.clone(),
                resident: resident.clone(),
            }))
        })
    });
    Destination { open, resident: None, pace: PACE }
}

struct DeviceAssembler {
    started: Vec<(Queue, Vec<Batch<Device>>)>,
    stream: Stream,
    pools: Pools,
    resident: Option<Arc<[ResidentColumn]>>,
}

impl Assembler<Device> for DeviceAssembler {
    fn add(&mut self, selection: &Selection, draw: Draw<'_, '_>, allowance: &mut Allowance<'_>) -> Result<()> {
        // A conversion may fail, and its error belongs to one batch.
        if self.started.is_empty() || selection.columns.iter().any(|choice| choice.conversion.is_some()) {
            self.started.push((Queue::new(&self.stream)?, Vec::new()));
        }
        let (queue, batches) = self.started.last_mut().expect("there is a queue now");
        let mut target = DeviceTarget { queue, pools: &self.pools, resident: self.resident.as_deref(), allowance };
        batches.push(assemble(selection, draw, &mut target)?);
        Ok(())
    }

    fn finish(&mut self, batches: &mut VecDeque<Batch<Device>>) -> Result<()> {
        for (queue, started) in self.started.drain(..) {
            batches.extend(queue.finish(started)?.wait()?);
        }
        Ok(())
    }
}

struct DeviceTarget<'a, 'b> {
    queue: &'a mut Queue,
    pools: &'a Pools,
    resident: Option<&'a [ResidentColumn]>,
    allowance: &'a mut Allowance<'b>,
}

impl DeviceTarget<'_, '_> {
    fn buffer(&mut self, len: usize) -> Result<RefResourceViewMut<u8, Device>> {
        self.allowance.take(Side::Device, &self.pools.device, len)
    }

    fn upload(&mut self, numbers: impl ExactSizeIterator<Item = usize>) -> Result<RefResourceView<u64, Device>> {
        let mut staged = self.stage(numbers.len() * size_of::<u64>())?.cast::<u64>()?;
        staged.iter_mut().zip(numbers).for_each(|(place, number)| *place = number as u64);
        self.place(staged.freeze().into_bytes())?.into_cast()
    }

    /// Queues the gathering of extents of a column that is on the device.
    fn gather(&mut self, column: &ResidentColumn, extents: &[Extent<'_>]) -> Result<RefResourceView<u8, Device>> {
        let out = self.buffer(bytes_in(extents))?;
        let Some(first) = extents.first() else { return Ok(out.freeze()) };
        let item_bytes = column.item_bytes;
        let start_of =
            |extent: &Extent<'_>| if let Extent::Device(range) = extent { range.start / item_bytes } else { 0 };
        let starts = self.upload(extents.iter().map(start_of))?;
        if extents.iter().all(|extent| extent.len() == first.len()) {
            return self.queue.gather_rows(&column.bytes, item_bytes, first.len(), &starts, out);
        }
        let mut items = 0;
        let offsets = self.upload((0..extents.len() + 1).map(|next| {
            items += next.checked_sub(1).map_or(0, |last| extents[last].len() / item_bytes);
            items
        }))?;
        self.queue.gather_spans(&column.bytes, item_bytes, &starts, &offsets, items, out)
    }
}

impl Target for DeviceTarget<'_, '_> {
    type Space = Device;

    fn stage(&mut self, len: usize) -> Result<RefResourceViewMut<u8>> {
        self.allowance.take(Side::Host, &self.pools.staging, len)
    }

    fn place(&mut self, staged: RefResourceView<u8>) -> Result<RefResourceView<u8, Device>> {
        let out = self.buffer(staged.len())?;
        self.queue.upload(&staged, out)
    }

    fn convert(&mut self, name: &str, column: Column<Device>, to: DType, scaling: Scaling) -> Result<Column<Device>> {
        let out = self.buffer(column.values().len().saturating_mul(to.size()))?;
        self.queue.in_column(name);
        self.queue.convert_column(&column, to, scaling, out)
    }

    fn values(
        &mut self,
        index: usize,
        extents: &[Extent<'_>],
        fetch: &mut Fetch<'_>,
    ) -> Result<RefResourceView<u8, Device>> {
        if let Some(columns) = self.resident {
            return self.gather(&columns[index], extents);
        }
        let staged = fetch.buffer(extents, &mut |len| self.stage(len))?;
        self.place(staged)
    }

    fn resident_filler(&self, index: usize) -> Option<Extent<'static>> {
        self.resident.map(|columns| columns[index].fill.clone()).filter(|fill| !fill.is_empty()).map(Extent::Device)
    }
}
