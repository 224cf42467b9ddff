//! A piece of the order, and its rows once they are read.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::part::Part;
use crate::error::err;
use crate::loader::order::Piece;
use crate::{Resource, Result};

/// A piece that some job needs.
// Aligned, so that its reference count, which other cores keep changing, is on another cache line.
#[derive(Debug)]
#[repr(align(64))]
pub(in crate::loader) struct Held {
    pub(in crate::loader) piece: Piece,
    /// Without a slot, the rows come from elsewhere.
    pub(in crate::loader) has_slot: bool,
    part: OnceLock<Result<Part>>,
    /// Until a thread claims the piece.
    slot: Mutex<Option<Arc<dyn Resource>>>,
}

impl AsRef<Piece> for Held {
    fn as_ref(&self) -> &Piece {
        &self.piece
    }
}

impl Held {
    pub(in crate::loader) fn new(piece: Piece, slot: Option<Arc<dyn Resource>>) -> Self {
        Self { piece, has_slot: slot.is_some(), part: OnceLock::new(), slot: Mutex::new(slot) }
    }

    pub(in crate::loader) fn is_unread(&self) -> bool {
        self.has_slot && self.part.get().is_none()
    }

    /// The duty to read the piece, unless it has no slot or another thread has taken that on.
    pub(super) fn claim(&self) -> Option<Claim<'_>> {
        let slot = self.slot.lock().unwrap_or_else(PoisonError::into_inner).take()?;
        Some(Claim { held: self, slot: Some(slot) })
    }

    /// Waits for the thread that has claimed the piece.
    #[inline(always)]
    pub(super) fn part(&self) -> Result<&Part> {
        self.part.wait().as_ref().map_err(Clone::clone)
    }
}

pub(super) struct Claim<'a> {
    held: &'a Held,
    slot: Option<Arc<dyn Resource>>,
}

impl Claim<'_> {
    pub(super) fn piece(&self) -> &Piece {
        &self.held.piece
    }

    pub(super) fn take_slot(&mut self) -> Arc<dyn Resource> {
        self.slot.take().expect("a piece is read once")
    }

    pub(super) fn fill(self, part: Result<Part>) {
        let _ = self.held.part.set(part);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        // Others must not wait for a thread that has panicked.
        self.held.part.get_or_init(|| Err(err!(Cancelled, "a thread of the loader has stopped")));
    }
}
