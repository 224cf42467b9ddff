//! Taking turns between processes. A turn only saves work: callers stay correct if several hold it at once.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use crate::parallel::Process;
use crate::{Progress, Result};

const HEARTBEAT: Duration = Duration::from_secs(1);

/// A holder that shows no sign of life for this long loses its turn. The lock alone is not enough: a killed process's
/// forked children keep it.
const SILENCE: Duration = Duration::from_secs(15);

const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// How often a lock may seem to have been removed just before it was taken. Some file systems give an open file and its
/// name different numbers, and there it always seems so.
const MOST_MISSES: u32 = 100;

/// How the names of locks end.
pub(crate) const LOCK_SUFFIX: &str = ".resv-lock";

/// A locked file, removed on drop. It holds nothing where the file cannot be made.
#[derive(Debug)]
pub(crate) struct Turn {
    _held: Option<Held>,
}

#[derive(Debug)]
struct Held {
    path: PathBuf,
    file: File,
    process: Process,
    heartbeat: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Turn {
    /// Waits for the lock at `path`. Fails only if cancelled.
    pub(crate) fn wait(path: &Path, progress: &Progress) -> Result<Self> {
        let mut pause = Duration::from_micros(500);
        let mut last_sign = (None, Instant::now());
        let mut misses = 0;
        loop {
            progress.advance(0)?;
            let Some(file) = open(path) else { return Ok(Self { _held: None }) };
            if !is_held(&file) {
                if is_at(&file, path) || misses == MOST_MISSES {
                    let heartbeat = start_heartbeat(&file);
                    let held = Held { path: path.to_owned(), file, process: Process::current(), heartbeat };
                    return Ok(Self { _held: Some(held) });
                }
                misses += 1;
                continue;
            }
            misses = 0;
            // Compared only with itself, so the machines' clocks need not agree.
            let sign = file.metadata().and_then(|metadata| metadata.modified()).ok();
            if sign != last_sign.0 {
                last_sign = (sign, Instant::now());
            } else if last_sign.1.elapsed() > SILENCE && is_at(&file, path) && std::fs::remove_file(path).is_err() {
                return Ok(Self { _held: None });
            }
            thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Removes the file that a killed holder left.
    pub(crate) fn remove_if_free(path: &Path) {
        if let Some(file) = open(path).filter(|file| !is_held(file) && is_at(file, path)) {
            drop(Held { path: path.to_owned(), file, process: Process::current(), heartbeat: None });
        }
    }
}

/// Takes the file's lock unless another has it. Where locks fail, no one has it.
pub(super) fn is_held(file: &File) -> bool {
    matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

fn open(path: &Path) -> Option<File> {
    // A pipe would block, and a link could make this create a file elsewhere.
    if std::fs::symlink_metadata(path).is_ok_and(|existing| !existing.is_file()) {
        return None;
    }
    // A teammate's lock may be open to reading only.
    File::options().append(true).create(true).open(path).or_else(|_| File::open(path)).ok()
}

fn start_heartbeat(file: &File) -> Option<(Sender<()>, JoinHandle<()>)> {
    let (file, (stop, stopped)) = (file.try_clone().ok()?, mpsc::channel());
    let beat = move || {
        while stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
            let _ = file.set_modified(SystemTime::now());
        }
    };
    Some((stop, thread::Builder::new().name("resview-lock".into()).spawn(beat).ok()?))
}

/// Whether `path` still names the open file, as far as the system tells.
fn is_at(file: &File, path: &Path) -> bool {
    match (file.metadata(), std::fs::metadata(path)) {
        #[cfg(unix)]
        (Ok(open), Ok(named)) => {
            use std::os::unix::fs::MetadataExt;
            open.ino() == named.ino()
        }
        (_, Err(error)) => error.kind() != std::io::ErrorKind::NotFound,
        _ => true,
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let heartbeat = self.heartbeat.take();
        if self.process.has_forked() {
            // A forked child has no such thread, and the turn is its parent's.
            return std::mem::forget(heartbeat);
        }
        if is_at(&self.file, &self.path) {
            let _ = std::fs::remove_file(&self.path);
        }
        // Closing would not do, while a forked child has the file open.
        let _ = self.file.unlock();
        if let Some((stop, thread)) = heartbeat {
            drop(stop);
            let _ = thread.join();
        }
    }
}
