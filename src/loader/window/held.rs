//! A piece of the order, and its rows once they are read.

use std::sync::{Mutex, OnceLock, PoisonError};

use super::part::Part;
use crate::loader::order::Piece;
use crate::loader::source::Source;
use crate::{RefResourceViewMut, Result};

/// A piece that some job needs.
// Aligned, so that its reference count, which other cores keep changing, is on another cache line.
#[derive(Debug)]
#[repr(align(64))]
pub(in crate::loader) struct Held {
    pub(in crate::loader) piece: Piece,
    /// Without a slot, the rows come from elsewhere.
    pub(in crate::loader) has_slot: bool,
    part: OnceLock<Result<Part>>,
    /// Until the piece is read.
    slot: Mutex<Option<RefResourceViewMut<u8>>>,
}

impl AsRef<Piece> for Held {
    fn as_ref(&self) -> &Piece {
        &self.piece
    }
}

impl Held {
    pub(in crate::loader) fn new(piece: Piece, slot: Option<RefResourceViewMut<u8>>) -> Self {
        Self { piece, has_slot: slot.is_some(), part: OnceLock::new(), slot: Mutex::new(slot) }
    }

    /// Whether a thread is reading it, or has.
    pub(in crate::loader) fn is_begun(&self) -> bool {
        self.slot.lock().unwrap_or_else(PoisonError::into_inner).is_none()
    }

    pub(in crate::loader) fn is_unread(&self) -> bool {
        self.has_slot && self.part.get().is_none()
    }

    /// Reads a piece that has a slot, or waits for the thread that does.
    #[inline(always)]
    pub(super) fn part(&self, source: &Source) -> Result<&Part> {
        let read = || {
            let slot = self.slot.lock().unwrap_or_else(PoisonError::into_inner).take();
            let (_, cadence) = source.units();
            Part::read(source, &[cadence.units_of(self.piece.rows())], 1, |_| Ok(slot.expect("it has a slot")))
        };
        self.part.get_or_init(read).as_ref().map_err(Clone::clone)
    }
}
