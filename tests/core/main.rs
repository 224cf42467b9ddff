//! Views, records and the dataset file, on the host.

#[path = "../common/mod.rs"]
mod common;

#[cfg(target_os = "linux")]
mod cold;
mod compression;
mod damage;
mod dataset;
mod pinned;
mod records;
mod views;
mod wide;

use std::alloc::{GlobalAlloc, Layout, System};

/// Turns an allocation that only a trusted bad length would ask for into a failed test run.
struct Capped;

// SAFETY: it passes every call on to the system allocator, or reports failure.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        if layout.size() > 64 << 20 { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System.alloc` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Capped = Capped;
