//! Keeping direct reads and forks apart.
//!
//! open(2) forbids a fork while a direct read into private memory runs: the bytes may land in the child's page and not
//! in the parent's. So a fork waits for the reads under way, and new ones wait for the fork.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
static READS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

const PAUSE: Duration = Duration::from_micros(100);

/// Runs `read` while no thread of this process forks.
pub(crate) fn between_forks<T>(read: impl FnOnce() -> T) -> T {
    if !IS_REGISTERED.load(SeqCst) {
        // Racing threads may each register. That is harmless, and unlike a lock it cannot hang a child.
        // SAFETY: the three functions touch only atomics, and sleep.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        IS_REGISTERED.store(true, SeqCst);
    }
    READS.fetch_add(1, SeqCst);
    while FORKS.load(SeqCst) > 0 {
        READS.fetch_sub(1, SeqCst);
        std::thread::sleep(PAUSE);
        READS.fetch_add(1, SeqCst);
    }
    let outcome = read();
    READS.fetch_sub(1, SeqCst);
    outcome
}

extern "C" fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    while READS.load(SeqCst) > 0 {
        std::thread::sleep(PAUSE);
    }
}

extern "C" fn in_parent() {
    FORKS.fetch_sub(1, SeqCst);
}

extern "C" fn in_child() {
    FORKS.store(0, SeqCst);
    READS.store(0, SeqCst);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fork_waits_for_a_read_under_way() {
        let has_ended = AtomicBool::new(false);
        let (started, has_started) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                between_forks(|| {
                    started.send(()).unwrap();
                    std::thread::sleep(Duration::from_millis(200));
                    has_ended.store(true, SeqCst);
                });
            });
            has_started.recv().unwrap();
            let mut status = -1;
            // SAFETY: the child reads an atomic and leaves by `_exit`; `waitpid` writes one integer.
            unsafe {
                match libc::fork() {
                    0 => libc::_exit((!has_ended.load(SeqCst)).into()),
                    child => libc::waitpid(child, &mut status, 0),
                }
            };
            assert_eq!(status, 0);
        });
    }
}
