//! Long calls that release the GIL and still answer Ctrl-C.

use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use resview::Progress;

use crate::callback::call;
use crate::errors::OrRaise;

/// How long a signal may wait for its handler.
pub const SIGNAL_POLL: Duration = Duration::from_millis(50);

/// Work on fewer bytes ends before anyone misses Ctrl-C, and is not worth a thread.
const BRIEF_BYTES: u64 = 16 << 20;

/// Runs `work` on another thread while this one runs Python's signal handlers. If a handler raises, `progress` is
/// cancelled, and the exception follows once the work has stopped.
pub fn interruptible<T: Send>(
    py: Python<'_>,
    progress: &Progress,
    work: impl FnOnce() -> resview::Result<T> + Send,
) -> PyResult<T> {
    watched(py, progress, work, || Ok(()))
}

/// As [`interruptible`], for work on about this many bytes.
pub fn interruptible_if_long<T: Send>(
    py: Python<'_>,
    bytes: u64,
    progress: &Progress,
    work: impl FnOnce() -> resview::Result<T> + Send,
) -> PyResult<T> {
    if bytes < BRIEF_BYTES { py.detach(work).or_raise() } else { interruptible(py, progress, work) }
}

/// As [`interruptible`], for work that is brief unless it waits for an object store.
pub fn interruptible_if_remote<T: Send>(
    py: Python<'_>,
    is_remote: bool,
    work: impl FnOnce() -> resview::Result<T> + Send,
) -> PyResult<T> {
    if is_remote { interruptible(py, &Progress::new(), work) } else { py.detach(work).or_raise() }
}

/// As [`interruptible`], for work that publishes rows. If they have landed all the same, or may have, the exception
/// says so, since running the work again would add them twice.
pub fn publishing<T: Send>(
    py: Python<'_>,
    progress: &Progress,
    work: impl FnOnce() -> resview::Result<T> + Send,
) -> PyResult<T> {
    let mut note = None;
    let noted = || {
        let result = work();
        note = match &result {
            Ok(_) => Some("this came too late to stop the write, which is complete".to_owned()),
            Err(error) => Some(error.to_string()).filter(|text| !text.ends_with("cancelled")),
        };
        Ok(result)
    };
    match interruptible(py, progress, noted) {
        Ok(result) => result.or_raise(),
        Err(interrupt) => note.map_or(Ok(()), |note| interrupt.add_note(py, note)).and(Err(interrupt)),
    }
}

/// As [`interruptible`], with a progress bar of this title where someone is watching.
pub fn shown<T: Send>(
    py: Python<'_>,
    title: &str,
    progress: &Progress,
    work: impl FnOnce() -> resview::Result<T> + Send,
) -> PyResult<T> {
    let bar = call(&py.import("resview._progress")?.getattr("Bar")?, (title, "B"))?;
    let show = bar.getattr("show")?;
    let draw = || call(&show, (progress.done(), progress.total())).map(drop);
    let result = watched(py, progress, work, draw).and_then(|value| draw().map(|()| value));
    let closed = call(&bar.getattr("close")?, ());
    result.and_then(|value| closed.map(|_| value))
}

/// As [`interruptible`], calling `watch` on this thread now and then. An error from it cancels the work too.
pub fn watched<T: Send>(
    py: Python<'_>,
    progress: &Progress,
    work: impl FnOnce() -> resview::Result<T> + Send,
    mut watch: impl FnMut() -> PyResult<()>,
) -> PyResult<T> {
    let (running, ended) = mpsc::channel::<()>();
    let ended = Mutex::new(ended);
    let is_running =
        || ended.lock().is_ok_and(|ended| ended.recv_timeout(SIGNAL_POLL) == Err(RecvTimeoutError::Timeout));
    thread::scope(|scope| {
        let worker = thread::Builder::new().name("resview-call".into()).spawn_scoped(scope, move || {
            let _running = running;
            progress.watch(work)
        });
        let worker = worker.map_err(|error| PyMemoryError::new_err(format!("cannot start a thread: {error}")))?;
        let mut watching = Ok(());
        while watching.is_ok() && py.detach(is_running) {
            watching = py.check_signals().and_then(|()| watch());
        }
        if watching.is_err() {
            progress.cancel();
        }
        // The work may be waiting for an answer from it.
        drop(watch);
        let result = py.detach(|| worker.join()).unwrap_or_else(|payload| panic::resume_unwind(payload));
        watching.and_then(|()| result.or_raise())
    })
}
