//! Small batches on a device. A call to the driver costs more than such a copy, and the calls of all threads take turns,
//! so a job's batches are made on the host and cross the bus together.
//!
//! Only like buffers share an allocation, so that a caller who keeps the labels does not keep the images.

use std::collections::VecDeque;
use std::sync::Arc;

use super::columns::{Target, assemble};
use super::destination::Assembler;
use super::pools::Pools;
use crate::compute::{Queue, Scaling};
use crate::cuda::{Device, Stream, carve, padded};
use crate::loader::budget::{Allowance, Side};
use crate::loader::selection::Selection;
use crate::loader::window::Draw;
use crate::resource::Pool;
use crate::{Batch, Column, DType, Host, RefResourceView, RefResourceViewMut, Result, Space};

pub(super) struct Bundler {
    stream: Stream,
    pools: Pools,
    /// In their stored types.
    batches: Vec<Batch>,
    conversions: Vec<(Arc<str>, DType, Scaling)>,
}

impl Bundler {
    pub(super) fn new(stream: Stream, pools: Pools) -> Self {
        Self { stream, pools, batches: Vec::new(), conversions: Vec::new() }
    }

    /// All batches of a loader have the same buffers, so each kind of buffer takes one copy.
    fn upload(&self, batches: &[Batch]) -> Result<Vec<Batch<Device>>> {
        let mut kinds: Vec<Vec<RefResourceView<u8>>> = Vec::new();
        for batch in batches {
            for (kind, buffer) in batch.columns().flat_map(|(_, column)| column.buffers()).enumerate() {
                kinds.resize_with(kinds.len().max(kind + 1), Vec::new);
                kinds[kind].push(buffer);
            }
        }
        let (mut queue, mut bundles) = (Queue::new(&self.stream)?, Vec::new());
        for buffers in &kinds {
            let len = buffers.iter().map(|buffer| padded(buffer.len())).sum();
            let (mut staged, mut start) = (take::<Host>(&self.pools.staging, len)?, 0);
            for buffer in buffers {
                staged[start..][..buffer.len()].copy_from_slice(buffer);
                start += padded(buffer.len());
            }
            bundles.push(Arc::clone(queue.upload(&staged.freeze(), take(&self.pools.device, len)?)?.resource()));
        }
        let mut parts = Vec::new();
        for (bundle, buffers) in queue.finish(bundles)?.wait()?.into_iter().zip(&kinds) {
            let lens: Vec<usize> = buffers.iter().map(|buffer| buffer.len()).collect();
            parts.push(carve(&lens, |_| Ok(bundle))?.into_iter());
        }
        let on_device = |batch: &Batch| {
            let mut copies = parts.iter_mut().filter_map(Iterator::next).map(RefResourceViewMut::freeze);
            batch.map_columns(batch.rows(), |column| column.with_buffers(&mut copies))
        };
        batches.iter().map(on_device).collect()
    }

    fn convert(&self, batches: &[Batch<Device>]) -> Result<Vec<Batch<Device>>> {
        let (mut queue, mut converted) = (Queue::new(&self.stream)?, Vec::new());
        for batch in batches {
            let mut columns: Vec<_> = batch.clone().into_columns().collect();
            for (name, column) in &mut columns {
                if let Some(&(_, to, scaling)) = self.conversions.iter().find(|(wanted, ..)| wanted == name) {
                    let out = take(&self.pools.device, column.values().len() * to.size())?;
                    queue.in_column(name);
                    *column = queue.convert_column(column, to, scaling, out)?;
                }
            }
            converted.push(Batch::from_parts(batch.rows(), columns));
        }
        queue.finish(converted)?.wait()
    }
}

/// A buffer that [`Staged`] has charged already.
fn take<S: Space>(pool: &Pool, len: usize) -> Result<RefResourceViewMut<u8, S>> {
    RefResourceViewMut::new(pool.take(len)?)
}

impl Assembler<Device> for Bundler {
    fn add(&mut self, selection: &Selection, draw: Draw<'_, '_>, allowance: &mut Allowance<'_>) -> Result<()> {
        if self.batches.is_empty() {
            let conversions = selection.columns.iter().filter_map(|choice| Some((choice, choice.conversion?)));
            self.conversions =
                conversions.map(|(choice, (to, scaling))| (choice.field.name.clone(), to, scaling)).collect();
        }
        self.batches.push(assemble(selection, draw, &mut Staged { pool: &self.pools.host, allowance })?);
        Ok(())
    }

    fn finish(&mut self, batches: &mut VecDeque<Batch<Device>>) -> Result<()> {
        let on_host = std::mem::take(&mut self.batches);
        let stored = if on_host.is_empty() { Vec::new() } else { self.upload(&on_host)? };
        if self.conversions.is_empty() {
            batches.extend(stored);
        } else if let Ok(converted) = self.convert(&stored) {
            batches.extend(converted);
        } else {
            // One by one, to get as far as the batch at fault.
            for batch in stored.chunks(1) {
                batches.extend(self.convert(batch)?);
            }
        }
        Ok(())
    }
}

/// Makes a batch on the host, and charges what it will take on the device.
struct Staged<'a, 'b> {
    pool: &'a Pool,
    allowance: &'a mut Allowance<'b>,
}

impl Target for Staged<'_, '_> {
    type Space = Host;

    fn stage(&mut self, len: usize) -> Result<RefResourceViewMut<u8>> {
        self.allowance.take(Side::Host, self.pool, len)
    }

    fn place(&mut self, staged: RefResourceView<u8>) -> Result<RefResourceView<u8>> {
        self.allowance.charge(Side::Device, staged.len()).map(|()| staged)
    }

    fn convert(&mut self, _name: &str, column: Column, to: DType, _scaling: Scaling) -> Result<Column> {
        self.allowance.charge(Side::Device, column.values().len().saturating_mul(to.size())).map(|()| column)
    }
}
