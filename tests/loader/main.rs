//! The loader, through its public interface.

#[path = "../common/mod.rs"]
mod common;

mod cases;
mod forms;
#[cfg(feature = "cuda")]
mod gpu;
mod limits;
mod manners;
mod order;
mod reference;
mod state;
