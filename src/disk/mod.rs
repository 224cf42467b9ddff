//! Reading files without mapping them, publishing files atomically, and taking turns between processes.

mod directories;
mod leftovers;
mod lock;
mod paths;
mod read_at;
mod staged;

pub(crate) use directories::{create_directories, list, sync_parent};
pub(crate) use leftovers::{ABANDONED_AFTER, Leftover, MEMO_SUFFIX, age_of, hidden_prefix, is_transient};
pub(crate) use lock::{LOCK_SUFFIX, Turn};
pub(crate) use paths::{absolute, check_local, destination};
pub(crate) use read_at::{DirectFile, ReadAt, open_regular};
pub(crate) use staged::{StagedFile, check_exclusive_names};
