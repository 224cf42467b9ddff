//! The loader, through its public interface.

#[path = "../common/mod.rs"]
mod common;

mod cases;
#[cfg(target_os = "linux")]
mod changes;
mod files;
mod forms;
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod gpu;
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod gpu_compressed;
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod gpu_window;
mod limits;
mod manners;
mod order;
mod pinned;
#[cfg(target_os = "linux")]
mod process;
mod reference;
mod state;
mod transform;
