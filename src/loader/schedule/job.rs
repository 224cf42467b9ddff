//! What a loader's threads work on.

use std::sync::Arc;

use crate::error::ensure;
use crate::loader::budget::Plan;
use crate::loader::order::Order;
use crate::loader::source::Source;
use crate::loader::window::{Held, Window};
use crate::{Result, sys};

/// A small allocation that fails ends the process, so work stops while there is still this much room for them.
const HEADROOM_BYTES: usize = 8 << 20;

pub(super) struct Shared {
    pub(super) source: Arc<Source>,
    pub(super) plan: Plan,
    pub(super) window: Window,
}

impl Shared {
    /// Fails if a limit on the address space leaves too little room for the threads to go on and take `bytes` more.
    pub(super) fn check_room(&self, bytes: usize) -> Result<()> {
        let Plan { gatherers, readers, thread_bytes, .. } = self.plan;
        let needed = bytes.saturating_add(HEADROOM_BYTES + (gatherers + readers) * thread_bytes);
        ensure!(
            sys::has_address_space(needed),
            OutOfMemory,
            "the process's limit on its address space leaves less than the {needed} bytes that the loader needs next"
        );
        Ok(())
    }
}

/// Consecutive steps of one epoch, for one gatherer.
pub(super) struct GatherJob {
    pub(super) order: Arc<Order>,
    pub(super) seed: u64,
    pub(super) epoch: u64,
    pub(super) position: u64,
    pub(super) steps: u64,
    /// Whether they are the first that this loader takes of their epoch.
    pub(super) starts_pass: bool,
    /// In the order of their places.
    pub(super) pieces: Arc<[Arc<Held>]>,
    pub(super) expected_bytes: usize,
}
