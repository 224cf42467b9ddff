//! Arrays and batches between host memory and a device.

use std::sync::{Mutex, PoisonError};

use super::TransferOptions;
use super::lane::{download, upload_new};
use super::parts::carve;
use crate::cuda::{Device, DeviceSlice, Pending, Stream};
use crate::resource::Pool;
use crate::{Array, Batch, RefResourceView, RefResourceViewMut, Result, Space};

impl Array {
    /// A copy on a device.
    pub fn to_device(&self, device: Device, options: &TransferOptions) -> Result<Array<Device>> {
        self.with_bytes(copy_to_device(&[self.bytes().clone()], device, options)?.remove(0))
    }
}

impl Array<Device> {
    /// The device that holds the elements.
    pub fn device(&self) -> Device {
        self.bytes().device()
    }

    /// A copy on the host.
    pub fn to_host(&self, options: &TransferOptions) -> Result<Array> {
        self.with_bytes(copy_to_host(&[self.bytes().clone()], options)?.remove(0))
    }
}

impl Batch {
    /// A copy on a device.
    pub fn to_device(&self, device: Device, options: &TransferOptions) -> Result<Batch<Device>> {
        with_buffers(self, copy_to_device(&buffers_of(self), device, options)?)
    }

    /// A copy in a buffer from a pool of device memory, made with no staging: for rows that are already pinned.
    pub(crate) fn pinned_to_device(self, stream: &Stream, pool: &Pool) -> Result<Batch<Device>> {
        let buffers = buffers_of(&self);
        let copies = carve(&buffers.iter().map(RefResourceView::len).collect::<Vec<_>>(), |len| pool.take(len))?;
        let pending = Pending::run(stream, copies, buffers, |copies, buffers| {
            // SAFETY: the `Pending` holds both sides until the copies are done.
            buffers.iter().zip(copies).try_for_each(|(from, to)| unsafe { stream.queue_to_device(from, to.into()) })
        })?;
        with_buffers(&self, pending.wait()?.into_iter().map(RefResourceViewMut::freeze).collect())
    }
}

impl Batch<Device> {
    /// A copy on the host.
    pub fn to_host(&self, options: &TransferOptions) -> Result<Batch> {
        with_buffers(self, copy_to_host(&buffers_of(self), options)?)
    }
}

fn buffers_of<S: Space>(batch: &Batch<S>) -> Vec<RefResourceView<u8, S>> {
    batch.columns().flat_map(|(_, column)| column.buffers()).collect()
}

fn with_buffers<S: Space, D: Space>(batch: &Batch<S>, copies: Vec<RefResourceView<u8, D>>) -> Result<Batch<D>> {
    let mut copies = copies.into_iter();
    batch.map_columns(batch.rows(), |column| column.with_buffers(&mut copies))
}

fn copy_to_device(
    buffers: &[RefResourceView<u8>],
    device: Device,
    options: &TransferOptions,
) -> Result<Vec<RefResourceView<u8, Device>>> {
    let lens: Vec<usize> = buffers.iter().map(RefResourceView::len).collect();
    upload_new(device, &lens, options, &|chunk, staging| {
        staging.copy_from_slice(&buffers[chunk.target][chunk.range.clone()]);
        Ok(())
    })
}

fn copy_to_host(
    buffers: &[RefResourceView<u8, Device>],
    options: &TransferOptions,
) -> Result<Vec<RefResourceView<u8>>> {
    let mut copies: Vec<RefResourceViewMut<u8>> =
        buffers.iter().map(|buffer| RefResourceViewMut::zeroed(buffer.len())).collect::<Result<_>>()?;
    let chunk_bytes = options.staging_bytes.max(1);
    let chunks: Vec<Vec<Mutex<&mut [u8]>>> =
        copies.iter_mut().map(|copy| copy.chunks_mut(chunk_bytes).map(Mutex::new).collect()).collect();
    download(&buffers.iter().map(DeviceSlice::from).collect::<Vec<_>>(), options, |chunk, bytes| {
        let target = &chunks[chunk.target][chunk.range.start / chunk_bytes];
        target.lock().unwrap_or_else(PoisonError::into_inner).copy_from_slice(bytes);
        Ok(())
    })?;
    Ok(copies.into_iter().map(RefResourceViewMut::freeze).collect())
}
