//! Giving back device memory that another library has let go of, once no kernel can still be reading it.
//!
//! The stream that a consumer names is not enough: CuPy may destroy it before it drops the array, and PyTorch's
//! `record_stream` ignores memory that came through DLPack. So both ways here wait for the whole device.

use std::collections::VecDeque;
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{iter, mem, thread};

use resview::RefResourceView;
use resview::cuda::Device;

use crate::fence::Fence;

type Bytes = RefResourceView<u8, Device>;

/// A fence costs as much as a small batch, so buffers share one until they reach either limit.
const BYTES_PER_FENCE: usize = 4 << 20;
const STEPS_PER_FENCE: usize = 16;

/// Holds memory, from its own drop on, until the device has finished all work that was queued by then.
pub struct UntilDeviceIdle(Option<Bytes>);

impl UntilDeviceIdle {
    pub fn new(bytes: Bytes) -> Self {
        Self(Some(bytes))
    }
}

impl Drop for UntilDeviceIdle {
    fn drop(&mut self) {
        // Without the thread, leaking is the safe course.
        if let Some(Err(unsent)) = self.0.take().map(|bytes| releaser().send(bytes)) {
            mem::forget(unsent);
        }
    }
}

fn releaser() -> &'static Sender<Bytes> {
    static RELEASER: OnceLock<Sender<Bytes>> = OnceLock::new();
    RELEASER.get_or_init(|| {
        let (sender, released) = mpsc::channel::<Bytes>();
        let _ = thread::Builder::new().name("resview-dlpack".into()).spawn(move || {
            while let Ok(first) = released.recv() {
                let held: Vec<_> = iter::once(first).chain(released.try_iter()).collect();
                let mut runs = held.chunk_by(|left, right| left.device() == right.device());
                if runs.any(|run| run[0].device().synchronize().is_err()) {
                    // Kernels may still be running, as when the wait was refused during the capture of a graph.
                    mem::forget(held);
                }
            }
        });
        sender
    })
}

/// The buffers of one loader that consumers have dropped.
///
/// The loader's caller fences them between steps. Unlike a wait on another thread, that takes no core, and cannot fall
/// within the caller's capture of a graph. What is left when this drops goes the other way.
pub struct Returns {
    device: Device,
    address: ReturnAddress,
    dropped: Receiver<UntilDeviceIdle>,
    unfenced: Vec<UntilDeviceIdle>,
    unfenced_bytes: usize,
    steps: usize,
    fenced: VecDeque<(Fence, Vec<UntilDeviceIdle>)>,
}

impl Returns {
    pub fn new(device: Device) -> Self {
        let (sender, dropped) = mpsc::channel();
        let (address, unfenced, fenced) = (ReturnAddress(sender), Vec::new(), VecDeque::new());
        Self { device, address, dropped, unfenced, unfenced_bytes: 0, steps: 0, fenced }
    }

    /// Called once for each batch, to get the address for its buffers. It never waits for the device.
    pub fn step(&mut self) -> ReturnAddress {
        for buffer in self.dropped.try_iter() {
            self.unfenced_bytes += buffer.0.as_ref().map_or(0, Bytes::len);
            self.unfenced.push(buffer);
        }
        self.steps += 1;
        if !self.unfenced.is_empty() && (self.unfenced_bytes >= BYTES_PER_FENCE || self.steps >= STEPS_PER_FENCE) {
            self.fence();
        }
        self.address.clone()
    }

    fn fence(&mut self) {
        while let Some((_, buffers)) = self.fenced.pop_front_if(|(fence, _)| fence.has_passed()) {
            buffers.into_iter().for_each(|mut buffer| buffer.0 = None);
        }
        let buffers = mem::take(&mut self.unfenced);
        (self.unfenced_bytes, self.steps) = (0, 0);
        self.fenced.extend(Fence::after_all_work(self.device).map(|fence| (fence, buffers)));
    }
}

#[derive(Clone)]
pub struct ReturnAddress(Sender<UntilDeviceIdle>);

impl ReturnAddress {
    /// An owner of `bytes` that sends them back when it drops.
    pub fn on(&self, bytes: Bytes) -> impl Send + 'static {
        Returning(UntilDeviceIdle::new(bytes), self.clone())
    }
}

struct Returning(UntilDeviceIdle, ReturnAddress);

impl Drop for Returning {
    fn drop(&mut self) {
        let Self(buffer, ReturnAddress(address)) = self;
        let _ = address.send(UntilDeviceIdle(buffer.0.take()));
    }
}
