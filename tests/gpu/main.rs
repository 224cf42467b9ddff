//! Device memory and transfers. Run with `cargo test --test gpu -- --ignored` on a machine with a CUDA device.
#![cfg(feature = "cuda")]

#[path = "../common/mod.rs"]
mod common;

mod gpu_dataset;
mod gpu_memory;
mod gpu_transfer;

use std::ffi::c_void;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use resview::cuda::{Device, Stream};

fn device() -> Device {
    Device::new(0).unwrap()
}

fn stream() -> Stream {
    Stream::new(device()).unwrap()
}

/// Holds a stream, as a slow kernel would, until the returned value drops or ten seconds pass.
fn hold(stream: &Stream) -> Sender<()> {
    unsafe extern "C" fn wait(receiver: *mut c_void) {
        // SAFETY: `hold` leaked this box for this one call.
        let _ = unsafe { Box::from_raw(receiver.cast::<Receiver<()>>()) }.recv_timeout(Duration::from_secs(10));
    }
    let (sender, receiver) = channel::<()>();
    let receiver = Box::into_raw(Box::new(receiver)).cast();
    stream.synchronize().unwrap();
    // SAFETY: the stream is alive, its context is current after the call above, and `wait` makes no CUDA call.
    unsafe { cudarc::driver::sys::cuLaunchHostFunc(stream.as_raw().cast(), Some(wait), receiver) }.result().unwrap();
    sender
}
