//! The one place that knows of forks.

/// The process in which something was made. A forked child inherits the memory, and none of the threads, of its parent:
/// whatever owns threads, locks, files to publish or driver handles keeps one of these and asks it first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Process(u32);

impl Process {
    /// The process that calls this.
    pub fn current() -> Self {
        Self(std::process::id())
    }

    /// Whether the caller is a forked child of the process that made this.
    pub fn has_forked(self) -> bool {
        self != Self::current()
    }
}
