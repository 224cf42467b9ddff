//! The pipeline on a real device: pinned buffers, a stream and events.

use std::sync::{Mutex, PoisonError};

use super::parts::allocate_parts;
use super::pipeline::{self, Chunk, Chunks, Fill, Lane};
use super::{TransferOptions, Transferred};
use crate::cuda::{Device, DeviceSlice, DeviceSliceMut, Event, Stream, check, sys, transfer_pool};
use crate::{RefResourceView, RefResourceViewMut, Result};

/// Overwrites device buffers with what `fill` supplies.
pub(crate) fn upload(
    targets: &mut [DeviceSliceMut<'_, u8>],
    options: &TransferOptions,
    fill: Fill<'_>,
) -> Result<Transferred> {
    let targets: Vec<DeviceSlice<'_, u8>> = targets.iter().map(DeviceSlice::from).collect();
    let transfer = Transfer::new(&targets, Direction::ToDevice, options)?;
    pipeline::upload(&transfer.chunks, (options.threads, &options.progress), || transfer.lane(), fill)
}

/// New device buffers of these lengths, holding what `fill` supplies. Each is uniquely owned.
pub(crate) fn upload_new(
    device: Device,
    lens: &[usize],
    options: &TransferOptions,
    fill: Fill<'_>,
) -> Result<Vec<RefResourceView<u8, Device>>> {
    let mut parts = allocate_parts(device, lens)?;
    upload(&mut parts.iter_mut().map(DeviceSliceMut::from).collect::<Vec<_>>(), options, fill)?;
    Ok(parts.into_iter().map(RefResourceViewMut::freeze).collect())
}

/// Hands the bytes of device buffers to `empty`, from several threads and in any order.
pub(super) fn download(
    sources: &[DeviceSlice<'_, u8>],
    options: &TransferOptions,
    empty: impl Fn(&Chunk, &[u8]) -> Result<()> + Sync,
) -> Result<Transferred> {
    let transfer = Transfer::new(sources, Direction::ToHost, options)?;
    pipeline::download(&transfer.chunks, (options.threads, &options.progress), || transfer.lane(), empty)
}

/// Hands the bytes of a device buffer to `empty` in order, while the bus fetches the next.
pub(crate) fn download_in_order(
    source: DeviceSlice<'_, u8>,
    options: &TransferOptions,
    empty: impl FnMut(&[u8]) -> Result<()> + Send,
) -> Result<Transferred> {
    let empty = Mutex::new(empty);
    download(&[source], &options.clone().threads(1), |_, bytes| {
        empty.lock().unwrap_or_else(PoisonError::into_inner)(bytes)
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    /// Only for buffers that the caller has borrowed exclusively.
    ToDevice,
    ToHost,
}

struct Transfer<'a> {
    buffers: &'a [DeviceSlice<'a, u8>],
    direction: Direction,
    chunks: Chunks,
    staging_bytes: usize,
    /// One for all the threads: copies that alternate between streams leave the bus idle between them. `None` if there
    /// are no buffers.
    stream: Option<Stream>,
}

impl<'a> Transfer<'a> {
    fn new(buffers: &'a [DeviceSlice<'a, u8>], direction: Direction, options: &TransferOptions) -> Result<Self> {
        if let Some(first) = buffers.first() {
            options.check(first.device())?;
            buffers.iter().try_for_each(|buffer| first.device().check_same(buffer.device()))?;
        }
        let chunks = Chunks::new(buffers.iter().map(DeviceSlice::len).collect(), options.staging_bytes.max(1));
        options.progress.add_total(chunks.bytes());
        let stream =
            buffers.first().map(|first| options.stream.clone().map_or_else(|| Stream::new(first.device()), Ok));
        Ok(Self { buffers, direction, staging_bytes: chunks.largest(), chunks, stream: stream.transpose()? })
    }

    fn lane(&self) -> Result<DeviceLane<'_>> {
        let stream = self.stream.as_ref().expect("a lane is made for a chunk, which has a buffer");
        Ok(DeviceLane { transfer: self, stream, slots: [None, None], copies: 0 })
    }
}

/// A pinned buffer, and the end of its last copy.
struct Slot {
    buffer: RefResourceViewMut<u8>,
    copied: Event,
    is_busy: bool,
}

impl Slot {
    fn new(device: Device, bytes: usize) -> Result<Self> {
        let buffer = RefResourceViewMut::new(transfer_pool(device).take(bytes)?)?;
        Ok(Self { buffer, copied: Event::new(device)?, is_busy: false })
    }

    fn wait(&mut self) -> Result<()> {
        if self.is_busy {
            self.copied.wait()?;
            self.is_busy = false;
        }
        Ok(())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.wait().is_err() {
            // Nothing shows that the bus is done with it.
            std::mem::forget(std::mem::replace(&mut self.buffer, Vec::new().into()));
        }
    }
}

struct DeviceLane<'a> {
    transfer: &'a Transfer<'a>,
    stream: &'a Stream,
    /// Filled on first use: a short transfer needs one.
    slots: [Option<Slot>; 2],
    copies: u64,
}

impl DeviceLane<'_> {
    /// A slot that no copy is using.
    fn idle_slot(&mut self, slot: usize) -> Result<&mut Slot> {
        let slot = match &mut self.slots[slot] {
            Some(used) => used,
            unused => unused.insert(Slot::new(self.stream.device(), self.transfer.staging_bytes)?),
        };
        slot.wait().map(|()| slot)
    }
}

impl Lane for DeviceLane<'_> {
    fn buffer(&mut self, slot: usize) -> Result<&mut [u8]> {
        self.idle_slot(slot).map(|slot| &mut slot.buffer[..])
    }

    fn queue(&mut self, slot: usize, chunk: &Chunk) -> Result<()> {
        let (transfer, stream) = (self.transfer, self.stream);
        let far = transfer.buffers[chunk.target].slice(chunk.range.clone());
        self.copies += 1;
        let Slot { buffer, copied, is_busy } = self.idle_slot(slot)?;
        let near = buffer[..far.len()].as_mut_ptr().cast();
        let _current = stream.device().enter()?;
        // SAFETY: both ranges were just sliced to one length. The device buffer is borrowed by the transfer, exclusively
        // if it is written, and each chunk goes to one lane. The slot waits for its event before its buffer is next
        // touched, and when it drops, which is before the transfer ends.
        let status = unsafe {
            match transfer.direction {
                Direction::ToDevice => sys::cuMemcpyHtoDAsync_v2(far.address(), near, far.len(), stream.handle()),
                Direction::ToHost => sys::cuMemcpyDtoHAsync_v2(near, far.address(), far.len(), stream.handle()),
            }
        };
        let recorded = check(status, "copying over the bus").and_then(|()| copied.record(stream));
        *is_busy = recorded.is_ok();
        // With no event to wait for, only the end of the stream shows that the buffers are free.
        if *is_busy { Ok(()) } else { stream.finish(recorded) }
    }

    fn finish(mut self) -> Result<u64> {
        self.slots.iter_mut().flatten().try_for_each(Slot::wait).map(|()| self.copies)
    }
}
