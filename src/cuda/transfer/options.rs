//! Choices for a transfer, and its report.

use crate::cuda::{Device, Stream};
use crate::error::ensure;
use crate::parallel::cores;
use crate::{Progress, Result};

/// How to move bytes to or from a device. The call returns when they have arrived.
#[derive(Clone, Debug)]
pub struct TransferOptions {
    pub(crate) staging_bytes: usize,
    pub(crate) threads: usize,
    pub(crate) stream: Option<Stream>,
    pub(crate) progress: Progress,
    pub(crate) pin_cache: Option<u64>,
}

impl Default for TransferOptions {
    fn default() -> Self {
        Self {
            staging_bytes: 2 << 20,
            threads: cores().clamp(4, 12),
            stream: None,
            progress: Progress::new(),
            pin_cache: None,
        }
    }
}

impl TransferOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most bytes in one copy over the bus. Each thread pins two buffers of this size. Verified transfers round
    /// it to whole checksum blocks. Default: 2 MiB.
    #[must_use]
    pub fn staging_bytes(self, staging_bytes: usize) -> Self {
        Self { staging_bytes, ..self }
    }

    /// The most threads that read or write. Default: one for each core, from 4 to 12, which fill the bus
    /// while their buffers still fit in the CPU's cache.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: threads.clamp(1, 256), ..self }
    }

    /// Copies on this stream, after the work already queued there. By default a transfer waits for no other work.
    #[must_use]
    pub fn stream(self, stream: &Stream) -> Self {
        Self { stream: Some(stream.clone()), ..self }
    }

    /// Counts the bytes moved, and can cancel.
    #[must_use]
    pub fn progress(self, progress: &Progress) -> Self {
        Self { progress: progress.clone(), ..self }
    }

    /// The most bytes of the page cache that the process may pin, so that a dataset's arrays cross the bus straight
    /// from there; 0 turns that off. By default all that a large transfer reads is pinned while it runs, if that fits
    /// a quarter of the process's memory and half of what is available.
    #[must_use]
    pub fn pin_cache(self, bytes: u64) -> Self {
        Self { pin_cache: Some(bytes), ..self }
    }

    pub(crate) fn check(&self, device: Device) -> Result<()> {
        ensure!(self.staging_bytes > 0, InvalidArgument, "the staging size must be at least one byte");
        self.stream.iter().try_for_each(|stream| device.check_same(stream.device()))
    }
}

/// What a transfer did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transferred {
    /// The bytes moved.
    pub bytes: u64,
    /// The copies queued on the bus.
    pub copies: u64,
}
