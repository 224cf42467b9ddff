//! Batches on a CUDA device.
//!
//! Each gatherer has a stream. It gathers into pinned memory, queues the copies and conversions, and waits for them
//! only when its job is done, so that the bus and the kernels work while it and the other gatherers go on.

use std::collections::VecDeque;
use std::sync::Arc;

use super::allowance::{Allowance, Side};
use super::assemble::{Assembler, Assemblers, Destination, JobSize, MOST_COPYING_THREADS, Target, Values, assemble};
use super::bundle::Bundler;
use super::feed::Draw;
use super::part::Part;
use super::resident::Resident;
use super::selection::Selection;
use super::{Loader, LoaderOptions};
use crate::compute::{Queue, Scaling};
use crate::cuda::{Device, DeviceResource, PinnedResource, Stream};
use crate::resource::Pool;
use crate::{Batch, Column, DType, Dataset, MallocResource, RefResourceView, RefResourceViewMut, Resource, Result};

/// The driver sends this much from ordinary memory without waiting, and pinning it would cost more than it saves.
const UNPINNED_BYTES: usize = 64 << 10;
/// Long enough that waiting for the copies costs little, and with few buffers: the driver is slow to make and free them.
const JOB_SIZE: JobSize = JobSize { bytes: 4 << 20, most_steps: 16 };
/// Where the device does the gathering, threads only queue kernels, and more of them contend in the driver.
const RESIDENT_THREADS: usize = 4;
const RESIDENT_JOB_SIZE: JobSize = JobSize { bytes: 16 << 20, ..JOB_SIZE };
/// Jobs of at least this many batches cross the bus as one.
const FEWEST_BUNDLED: u64 = 8;

impl Loader<Device> {
    /// As [`Loader::new`], with batches in the memory of `device`. Columns cross the bus in their stored type and are
    /// converted there.
    ///
    /// A batch is complete when it is handed over, so work on any stream may read it. Its memory is recycled when it is
    /// dropped: if your own kernels may still be reading it then, give them views from
    /// [`lend_to`](RefResourceView::lend_to). The memory budget bounds the host and the device each by itself.
    pub fn on_device(dataset: &Dataset, options: &LoaderOptions, device: Device) -> Result<Self> {
        Self::delivering(dataset, options, |_, _| Ok(destination(device, None, None)))
    }

    /// As [`on_device`](Self::on_device), but first copies the chosen columns' values to the device, where they stay.
    /// The batches are the same, and after that nothing is read and only row numbers cross the bus.
    ///
    /// Those values are outside the memory budget. Fails with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the
    /// device has no room for them.
    pub fn resident_on(dataset: &Dataset, options: &LoaderOptions, device: Device) -> Result<Self> {
        Self::delivering(dataset, options, |source, totals| {
            let (resident, structure) = Resident::upload(source, totals, options, device)?;
            Ok(destination(device, Some(Arc::new(resident)), Some(structure)))
        })
    }
}

fn destination(
    device: Device,
    values: Option<Arc<Resident>>,
    structure: Option<(Arc<Part>, u64)>,
) -> Destination<Device> {
    let (job_size, most_threads) =
        if values.is_some() { (RESIDENT_JOB_SIZE, RESIDENT_THREADS) } else { (JOB_SIZE, MOST_COPYING_THREADS) };
    let open = Box::new(move |idle_bytes, steps_per_job| -> Assemblers<Device> {
        let pools = Pools {
            host: Pool::host(idle_bytes),
            staging: Pool::new(idle_bytes, move |len| staging_buffer(device, len)),
            device: Pool::new(idle_bytes, move |len| Ok(Box::new(DeviceResource::for_overwrite(device, len)?))),
        };
        let resident = values.clone();
        Arc::new(move || {
            let (stream, pools, resident) = (Stream::new(device)?, pools.clone(), resident.clone());
            if resident.is_none() && steps_per_job >= FEWEST_BUNDLED {
                return Ok(Box::new(Bundler::new(stream, pools)));
            }
            Ok(Box::new(DeviceAssembler { started: Vec::new(), stream, pools, resident }))
        })
    });
    Destination { open, resident: structure, job_size, most_threads }
}

fn staging_buffer(device: Device, len: usize) -> Result<Box<dyn Resource>> {
    Ok(match len {
        0..=UNPINNED_BYTES => Box::new(MallocResource::zeroed(len)?),
        _ => Box::new(PinnedResource::zeroed(device, len)?),
    })
}

#[derive(Clone)]
pub(super) struct Pools {
    pub(super) host: Pool,
    /// What the bus reads.
    pub(super) staging: Pool,
    pub(super) device: Pool,
}

struct DeviceAssembler {
    started: Vec<(Queue, Vec<Batch<Device>>)>,
    stream: Stream,
    pools: Pools,
    resident: Option<Arc<Resident>>,
}

impl Assembler<Device> for DeviceAssembler {
    fn add(&mut self, selection: &Selection, draw: Draw<'_>, allowance: &mut Allowance<'_>) -> Result<()> {
        // A conversion may fail, and its error belongs to one batch.
        if self.started.is_empty() || selection.columns.iter().any(|choice| choice.conversion.is_some()) {
            self.started.push((Queue::new(&self.stream)?, Vec::new()));
        }
        let (queue, batches) = self.started.last_mut().expect("there is a queue now");
        let mut target = DeviceTarget { queue, pools: &self.pools, resident: self.resident.as_deref(), allowance };
        batches.push(assemble(selection, &draw, &mut target)?);
        Ok(())
    }

    fn finish(&mut self, batches: &mut VecDeque<Batch<Device>>) -> Result<()> {
        for (queue, started) in self.started.drain(..) {
            batches.extend(queue.finish(started)?.wait()?);
        }
        Ok(())
    }
}

pub(super) struct DeviceTarget<'a, 'b> {
    pub(super) queue: &'a mut Queue,
    pools: &'a Pools,
    resident: Option<&'a Resident>,
    allowance: &'a mut Allowance<'b>,
}

impl DeviceTarget<'_, '_> {
    pub(super) fn buffer(&mut self, len: usize) -> Result<RefResourceViewMut<u8, Device>> {
        self.allowance.take(Side::Device, &self.pools.device, len)
    }
}

impl Target for DeviceTarget<'_, '_> {
    type Space = Device;

    fn stage(&mut self, len: usize) -> Result<RefResourceViewMut<u8>> {
        self.allowance.take(Side::Host, &self.pools.staging, len)
    }

    fn place(&mut self, staged: RefResourceView<u8>) -> Result<RefResourceView<u8, Device>> {
        self.allowance.gathered_bytes += staged.len();
        let out = self.buffer(staged.len())?;
        self.queue.upload(&staged, out)
    }

    fn convert(&mut self, name: &str, column: Column<Device>, to: DType, scaling: Scaling) -> Result<Column<Device>> {
        let out = self.buffer(column.values().len().saturating_mul(to.size()))?;
        self.queue.in_column(name);
        self.queue.convert_column(&column, to, scaling, out)
    }

    fn values(&mut self, index: usize, values: &Values<'_>) -> Result<RefResourceView<u8, Device>> {
        if let Some(resident) = self.resident {
            return resident.gather(index, values, self);
        }
        let staged = values.copy(&mut |len| self.stage(len))?;
        self.place(staged)
    }
}
