//! The cache and directory datasets. On Linux, some tests need `strace`, `setpriv` and `prlimit`.

#[path = "../common/mod.rs"]
mod common;

mod cache;
mod directory;
mod large;
mod manifest;
mod map;
mod paths;
mod pinned;
mod rows;
mod types;
mod vacuum;

#[cfg(target_os = "linux")]
mod processes;
