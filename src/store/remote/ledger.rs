//! The count of a disk cache's bytes, which its processes share.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::disk::{ReadAt, age_of};
use crate::sys;

/// A holder that takes longer has been stopped, and the cache does without it.
const PATIENCE: Duration = Duration::from_secs(1);

/// Bytes are counted just before they are written, so after this long all that is counted has reached its file.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// Runs `work` under a file's lock, or with none where there are none. `None` if another keeps it too long.
pub(super) fn locked<T>(file: &File, work: impl FnOnce() -> T) -> Option<T> {
    let start = Instant::now();
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        if start.elapsed() > PATIENCE {
            return None;
        }
        std::thread::sleep(start.elapsed().clamp(Duration::from_micros(50), Duration::from_millis(5)));
    }
    let outcome = work();
    // Closing would not do, while a forked child has the file open.
    let _ = file.unlock();
    Some(outcome)
}

pub(super) struct Ledger<'a>(&'a File);

impl Ledger<'_> {
    pub(super) fn with<T>(directory: &Path, work: impl FnOnce(Ledger<'_>) -> Option<T>) -> Option<T> {
        let file = sys::private_file().create(true).open(directory.join("used")).ok()?;
        locked(&file, || work(Ledger(&file)))?
    }

    /// `None` if it is new or damaged.
    pub(super) fn read(&self) -> Option<u64> {
        let mut words = [0u64; 2];
        self.0.read_into(bytemuck::bytes_of_mut(&mut words), 0).ok()?;
        (words[0] == !words[1]).then_some(words[0])
    }

    pub(super) fn write(&self, bytes: u64) -> Option<()> {
        sys::write_all_at(self.0, bytemuck::bytes_of(&[bytes, !bytes]), 0).ok()
    }

    pub(super) fn is_settled(&self) -> bool {
        self.0.metadata().is_ok_and(|metadata| age_of(&metadata) > SETTLING_TIME)
    }
}
