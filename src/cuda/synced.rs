//! One buffer with a host side and a device side.

use std::alloc::Layout;
use std::fmt;

use super::registered::Registration;
use super::{Device, DeviceSlice, DeviceSliceMut, Event, Stream, check, sys};
use crate::error::{ensure, err};
use crate::sys::DIRECT_ALIGNMENT;
use crate::view::bytes_for;
use crate::{Element, MallocResource, RefResourceViewMut, Result};

/// Which sides of a [`SyncedMemory`] hold its present contents, counting a copy that is still running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SyncState {
    /// Neither side exists yet, and the contents are zeros.
    Unallocated,
    /// Only the host side.
    Host,
    /// Only the device side.
    Device,
    /// Both sides.
    Synced,
}

/// A buffer with a host side and a device side, each copied from the other only when it is stale.
///
/// A side is allocated, zeroed, on its first use, and keeps its address until [`release`](Self::release). Nothing
/// touches CUDA until a method is given a stream; the first one picks the device. Later calls, [`host`](Self::host)
/// among them, come after the work queued on the stream given last, so your own kernels on it need no other wait.
///
/// ```no_run
/// use resview::cuda::{Device, Stream, SyncState, SyncedMemory};
///
/// let stream = Stream::new(Device::new(0)?)?;
/// let mut weights = SyncedMemory::<f32>::new(4);
/// weights.host_mut()?.copy_from_slice(&[1.0, 2.0, 3.0, 4.0]);
/// let address = weights.device(&stream)?.address(); // Copies.
/// assert_eq!(weights.device(&stream)?.address(), address); // Does not.
/// weights.fill_device(&stream, 0.5)?;
/// assert_eq!(weights.state(), SyncState::Device);
/// assert_eq!(weights.host()?, [0.5; 4]);
/// # Ok::<(), resview::Error>(())
/// ```
pub struct SyncedMemory<T: Element> {
    len: usize,
    capacity: usize,
    state: SyncState,
    /// The end of the copy that may still be running. Both sides stay as they are until it has passed.
    copying: Option<Event>,
    /// Made by the first asynchronous copy. Declared before `host`, so that it ends first.
    pinned: Option<Registration>,
    host: Option<MallocResource>,
    device: Option<DeviceSide<T>>,
}

struct DeviceSide<T> {
    elements: RefResourceViewMut<T, Device>,
    /// The stream given last.
    stream: Stream,
}

impl<T: Element> SyncedMemory<T> {
    /// `len` zeros, with the same capacity. Allocates nothing.
    pub fn new(len: usize) -> Self {
        Self {
            len,
            capacity: len,
            state: SyncState::Unallocated,
            copying: None,
            pinned: None,
            host: None,
            device: None,
        }
    }

    /// The number of elements that the accessors show.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The number of elements that each side holds and each copy moves.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Which sides are current.
    pub fn state(&self) -> SyncState {
        self.state
    }

    /// Whether the host side exists and is current. Asking allocates and copies nothing.
    pub fn has_host_copy(&self) -> bool {
        matches!(self.state, SyncState::Host | SyncState::Synced)
    }

    /// Changes the length and no element. Fails past the capacity.
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        self.check_fits(len)?;
        self.len = len;
        Ok(())
    }

    /// Replaces the contents with `values`, and zeros up to the capacity. Fails if they do not fit.
    pub fn set(&mut self, values: &[T]) -> Result<()> {
        self.check_fits(values.len())?;
        self.wait()?;
        let (front, rest) = host_side(&mut self.host, self.capacity)?.split_at_mut(values.len());
        front.copy_from_slice(values);
        rest.fill(T::zeroed());
        (self.len, self.state) = (values.len(), SyncState::Host);
        Ok(())
    }

    /// The host side, brought up to date.
    pub fn host(&mut self) -> Result<&[T]> {
        self.pull()?;
        Ok(&host_side(&mut self.host, self.capacity)?[..self.len])
    }

    /// As [`host`](Self::host), for writing. The device side becomes stale.
    pub fn host_mut(&mut self) -> Result<&mut [T]> {
        self.pull()?;
        self.state = SyncState::Host;
        Ok(&mut host_side(&mut self.host, self.capacity)?[..self.len])
    }

    /// The device side, brought up to date, for work on `stream`.
    pub fn device(&mut self, stream: &Stream) -> Result<DeviceSlice<'_, T>> {
        self.push(stream)?;
        Ok(device_side(&mut self.device, self.capacity, stream)?.part(..self.len))
    }

    /// As [`device`](Self::device), for writing. The host side becomes stale.
    pub fn device_mut(&mut self, stream: &Stream) -> Result<DeviceSliceMut<'_, T>> {
        self.push(stream)?;
        self.state = SyncState::Device;
        Ok(device_side(&mut self.device, self.capacity, stream)?.part_mut(..self.len))
    }

    /// Runs `write`, which sets every element of the device side, without first copying what it would replace.
    pub(crate) fn overwrite_device(
        &mut self,
        stream: &Stream,
        write: impl FnOnce(DeviceSliceMut<'_, T>) -> Result<()>,
    ) -> Result<()> {
        if self.len < self.capacity {
            return write(self.device_mut(stream)?);
        }
        self.wait()?;
        write(device_side(&mut self.device, self.capacity, stream)?.into())?;
        self.state = SyncState::Device;
        Ok(())
    }

    /// Brings the device side up to date, and waits for the copy.
    pub fn push(&mut self, stream: &Stream) -> Result<()> {
        self.start_push(stream)?;
        self.wait()
    }

    /// Brings the host side up to date, and waits for the copy.
    pub fn pull(&mut self) -> Result<()> {
        self.start_pull()?;
        self.wait()
    }

    /// Queues [`push`](Self::push) on `stream` and returns. The next access to either side waits for it.
    ///
    /// The first asynchronous copy page-locks the host side.
    pub fn push_async(&mut self, stream: &Stream) -> Result<()> {
        if self.state == SyncState::Host {
            self.pin(stream.device())?;
        }
        self.start_push(stream)
    }

    /// Queues [`pull`](Self::pull) on `stream` and returns, as [`push_async`](Self::push_async) does.
    pub fn pull_async(&mut self, stream: &Stream) -> Result<()> {
        if self.state == SyncState::Device {
            device_side(&mut self.device, self.capacity, stream)?;
            self.pin(stream.device())?;
        }
        self.start_pull()
    }

    /// Whether no asynchronous copy is running.
    pub fn is_done(&self) -> Result<bool> {
        self.copying.as_ref().map_or(Ok(true), Event::has_passed)
    }

    /// Waits for any asynchronous copy.
    pub fn wait(&mut self) -> Result<()> {
        self.copying.as_ref().map_or(Ok(()), Event::wait)?;
        self.copying = None;
        Ok(())
    }

    /// A copy that shares no memory with this one, and has the same sides current.
    pub fn try_clone(&self) -> Result<Self> {
        self.copying.as_ref().map_or(Ok(()), Event::wait)?;
        let mut copy = Self::new(self.capacity);
        if let Some(host) = self.host.as_ref().filter(|_| self.has_host_copy()) {
            bytemuck::cast_slice_mut(host_side::<T>(&mut copy.host, self.capacity)?).copy_from_slice(host.bytes());
        }
        if let (Some(own), SyncState::Device | SyncState::Synced) = (&self.device, self.state) {
            own.stream.copy_on_device(&own.elements, device_side(&mut copy.device, self.capacity, &own.stream)?)?;
        }
        (copy.len, copy.state) = (self.len, self.state);
        Ok(copy)
    }

    /// Frees both sides. The length and the capacity stay, and the contents become zeros.
    pub fn release(&mut self) {
        let len = self.len;
        *self = Self::new(self.capacity);
        self.len = len;
    }

    fn check_fits(&self, len: usize) -> Result<()> {
        ensure!(len <= self.capacity, OutOfBounds, "{len} elements do not fit a capacity of {}", self.capacity);
        Ok(())
    }

    fn pin(&mut self, device: Device) -> Result<()> {
        host_side::<T>(&mut self.host, self.capacity)?;
        if let (None, Some(host)) = (&self.pinned, &self.host) {
            // SAFETY: the host side is never resized, and drops after the registration.
            self.pinned = Some(unsafe { Registration::new(device, host, true) }?);
        }
        Ok(())
    }

    fn start_push(&mut self, stream: &Stream) -> Result<()> {
        let to = device_side(&mut self.device, self.capacity, stream)?;
        match self.state {
            SyncState::Unallocated if self.capacity == 0 => self.state = SyncState::Device,
            SyncState::Unallocated => {
                let (to, _current) = (to.part_mut(..).into_bytes(), stream.device().enter()?);
                // SAFETY: the range is the device side, which stays until `copying` has passed.
                let status = unsafe { sys::cuMemsetD8Async(to.address(), 0, to.len(), stream.handle()) };
                self.started(stream, check(status, "zeroing device memory"), SyncState::Device)?;
            }
            SyncState::Host => {
                // SAFETY: every access and the drop wait for `copying`, and leaking the value leaks both sides.
                let queued = unsafe { stream.queue_to_device(host_side(&mut self.host, self.capacity)?, to.into()) };
                self.started(stream, queued, SyncState::Synced)?;
            }
            SyncState::Device | SyncState::Synced => {}
        }
        Ok(())
    }

    fn start_pull(&mut self) -> Result<()> {
        match (self.state, &self.device) {
            (SyncState::Unallocated, _) => {
                host_side::<T>(&mut self.host, self.capacity)?;
                self.state = SyncState::Host;
            }
            (SyncState::Device, Some(from)) => {
                let (stream, to) = (from.stream.clone(), host_side(&mut self.host, self.capacity)?);
                // SAFETY: as in `start_push`.
                let queued = unsafe { stream.queue_to_host((&from.elements).into(), to) };
                self.started(&stream, queued, SyncState::Synced)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Records work that leads to `state`. It comes after any earlier copy, so one event covers both.
    fn started(&mut self, stream: &Stream, queued: Result<()>, state: SyncState) -> Result<()> {
        match queued.and_then(|()| Event::after(stream)) {
            Ok(event) => (self.copying, self.state) = (Some(event), state),
            Err(error) => stream.finish(Err(error))?,
        }
        Ok(())
    }
}

/// All of the host side, allocated if need be. It has pages of its own, so that it can be page-locked later.
fn host_side<T: Element>(side: &mut Option<MallocResource>, capacity: usize) -> Result<&mut [T]> {
    let memory = match side {
        Some(memory) => memory,
        None => {
            let len = bytes_for::<T>(capacity)?;
            let layout = Layout::from_size_align(len, DIRECT_ALIGNMENT.max(align_of::<T>()));
            let layout = layout.map_err(|_| err!(OutOfMemory, "cannot allocate {len} bytes of host memory"))?;
            side.insert(MallocResource::on_own_pages(layout)?)
        }
    };
    Ok(bytemuck::cast_slice_mut(memory.bytes_mut()))
}

/// All of the device side, allocated if need be, with `stream` ordered after the stream given before it.
fn device_side<'a, T: Element>(
    side: &'a mut Option<DeviceSide<T>>,
    capacity: usize,
    stream: &Stream,
) -> Result<&'a mut RefResourceViewMut<T, Device>> {
    let side = match side {
        Some(side) => side,
        None => side.insert(DeviceSide { elements: stream.device().for_overwrite(capacity)?, stream: stream.clone() }),
    };
    side.stream.device().check_same(stream.device())?;
    if side.stream.as_raw() != stream.as_raw() {
        stream.wait_for(&side.stream)?;
        side.stream = stream.clone();
    }
    Ok(&mut side.elements)
}

impl<T: Element> Drop for SyncedMemory<T> {
    fn drop(&mut self) {
        // An error means a dead context, which touches no memory any more.
        let _ = self.wait();
    }
}

impl<T: Element> fmt::Debug for SyncedMemory<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SyncedMemory({} of {} x {}, {:?})", self.len, self.capacity, T::NAME, self.state)
    }
}
