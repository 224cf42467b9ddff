//! Hashing a source as a build reads it, which saves reading it a second time.

use std::io::{self, Read};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use xxhash_rust::xxh3::Xxh3;

/// Where the hash of one file is left. Clones share it.
#[derive(Clone, Debug, Default)]
pub(crate) struct HashSlot(Arc<Mutex<Option<u128>>>);

impl HashSlot {
    /// `file` gives the file's bytes from the first. The slot is filled once all `len` have been read.
    #[cfg_attr(not(feature = "formats"), expect(dead_code))]
    pub(crate) fn tap<R: Read>(&self, file: R, len: u64) -> Tap<R> {
        Tap { file, unread: len, hasher: Xxh3::new(), slot: self.clone() }
    }

    pub(super) fn take(&self) -> Option<u128> {
        self.lock().take()
    }

    fn lock(&self) -> MutexGuard<'_, Option<u128>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) struct Tap<R> {
    file: R,
    unread: u64,
    hasher: Xxh3,
    slot: HashSlot,
}

impl<R: Read> Read for Tap<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Hashed while it is still in the processor's cache.
        const PIECE_BYTES: usize = 256 << 10;
        let len = buffer.len().min(PIECE_BYTES);
        let count = self.file.read(&mut buffer[..len])?;
        self.hasher.update(&buffer[..count]);
        self.unread = self.unread.saturating_sub(count as u64);
        if self.unread == 0 {
            *self.slot.lock() = Some(self.hasher.digest128());
        }
        Ok(count)
    }
}
