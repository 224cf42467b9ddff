//! From the places of a step to the stored bytes of its rows.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::allowance::list_for;
use super::gather::{self, Span};
use super::order::{Order, Piece, Steps};
use super::pages::PageTable;
use super::part::{Buffer, Part};
use super::source::Source;
use crate::{Bool, RefResourceViewMut, Result};

/// A piece that some job needs, with its bytes if they are read piece by piece.
// Aligned, so that its reference count, which other cores keep changing, is on another cache line.
#[derive(Debug)]
#[repr(align(64))]
pub(super) struct Held {
    pub(super) piece: Piece,
    parts: OnceLock<Result<Vec<Part>>>,
    /// For rows that were set aside: the one part holds them in the order of their places, from this one.
    first_place: Option<u64>,
    /// Until the piece is read.
    slot: Mutex<Option<RefResourceViewMut<u8>>>,
}

impl AsRef<Piece> for Held {
    fn as_ref(&self) -> &Piece {
        &self.piece
    }
}

impl Held {
    pub(super) fn new(piece: Piece, slot: Option<RefResourceViewMut<u8>>) -> Self {
        Self { piece, parts: OnceLock::new(), first_place: None, slot: Mutex::new(slot) }
    }

    pub(super) fn is_set_aside(&self) -> bool {
        self.first_place.is_some()
    }

    pub(super) fn is_begun(&self) -> bool {
        self.slot.lock().unwrap_or_else(PoisonError::into_inner).is_none()
    }

    pub(super) fn is_read(&self) -> bool {
        self.parts.get().is_some()
    }

    /// Reads the piece, or waits for the thread that does.
    #[inline]
    fn parts(&self, source: &Source) -> Result<&[Part]> {
        let read = || {
            let slot = self.slot.lock().unwrap_or_else(PoisonError::into_inner).take();
            source.read(source.selection.units_of(self.piece.rows()), slot)
        };
        self.parts.get_or_init(read).as_deref().map_err(Clone::clone)
    }
}

/// Where gatherers find stored bytes.
#[derive(Debug)]
pub(super) enum Feed {
    Pages(PageTable),
    Pieces,
    /// The offsets and masks of the whole dataset, whose values are on a device.
    Resident(Arc<Part>),
}

/// The rows of one batch.
pub(super) struct Draw<'a> {
    pub(super) rows: Vec<u64>,
    /// Their units, in order. A token window that crosses pages has one span in each.
    pub(super) spans: Vec<Span<'a>>,
    /// Empty unless the batch is padded.
    pub(super) repeated: Vec<Bool>,
}

impl Feed {
    /// Does the slow part of using a piece ahead of time. An error is met again by the batch that needs those bytes.
    pub(super) fn prepare(&self, source: &Source, held: &Held) {
        match self {
            Self::Pages(table) => drop(table.warm(source, source.selection.units_of(held.piece.rows()))),
            Self::Pieces => drop(held.parts(source)),
            Self::Resident(_) => {}
        }
    }

    /// The rows of the step at `position`. `pieces` cover its places, in rising order.
    pub(super) fn draw<'a>(
        &'a self,
        source: &Source,
        steps: &Steps,
        order: &Order,
        pieces: &'a [Arc<Held>],
        position: u64,
    ) -> Result<Draw<'a>> {
        let share = steps.share_at(position);
        let mut picks: Vec<(&Held, u64)> = list_for((share.part.end - share.part.start) as usize)?;
        let mut ahead = pieces;
        order.for_each_run(&share, |mut run| {
            while !run.is_empty() {
                while ahead[0].piece.places.end <= run.start {
                    ahead = &ahead[1..];
                }
                let (held, end) = (&*ahead[0], ahead[0].piece.places.end.min(run.end));
                picks.extend((run.start..end).map(|place| (held, place)));
                run.start = end;
            }
        });
        let mut repeated = Vec::new();
        if let Some(slots) = steps.padding(&share) {
            let mut padded = (list_for(slots.size_hint().0)?, list_for(slots.size_hint().0)?);
            padded.extend(slots.map(|(index, is_repeat)| (picks[index], Bool::from(is_repeat))));
            (picks, repeated) = padded;
        }
        self.locate(source, &picks).map(|draw| Draw { repeated, ..draw })
    }

    /// The rows of some pieces of one row each.
    pub(super) fn draw_whole<'a>(&'a self, source: &Source, pieces: &'a [Held]) -> Result<Draw<'a>> {
        let mut picks = list_for(pieces.len())?;
        picks.extend(pieces.iter().map(|held| (held, held.piece.places.start)));
        self.locate(source, &picks)
    }

    /// Counts a batch's bytes as read if they came from a mapping. Others were counted when they were read.
    pub(super) fn count_gathered(&self, source: &Source, bytes: usize) {
        if matches!(self, Self::Pages(table) if table.is_mapped()) {
            source.count_read(bytes);
        }
    }

    fn locate<'a>(&'a self, source: &Source, picks: &[(&'a Held, u64)]) -> Result<Draw<'a>> {
        let mut rows: Vec<u64> = list_for(picks.len() + Piece::ROWS_AT_ONCE)?;
        for group in picks.chunks(Piece::ROWS_AT_ONCE) {
            rows.extend_from_slice(&Piece::rows_at(group));
        }
        rows.truncate(picks.len());
        let (len, stride) = (source.selection.units_per_row(), source.selection.stride());
        let mut spans = list_for(rows.len() + usize::from(len > 1) * 8)?;
        match self {
            Self::Pages(table) => {
                for row in &rows {
                    push_spans(&mut spans, row * stride, len, |unit| table.part_of(source, unit))?;
                }
            }
            Self::Pieces => {
                for (&(held, place), row) in picks.iter().zip(&rows) {
                    let parts = held.parts(source)?;
                    let first = held.first_place.map_or(row * stride, |first| (place - first) * len);
                    push_spans(&mut spans, first, len, |unit| {
                        Ok(&parts[parts.partition_point(|part| part.end <= unit)])
                    })?;
                }
            }
            Self::Resident(part) => {
                for row in &rows {
                    push_spans(&mut spans, row * stride, len, |_| Ok(part))?;
                }
            }
        }
        Ok(Draw { rows, spans, repeated: Vec::new() })
    }

    /// Copies the rows at some places of a piece, so that its slot can be let go. `charge` is told each size first.
    pub(super) fn set_aside(
        &self,
        source: &Source,
        held: &Held,
        places: Range<u64>,
        charge: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<Held> {
        let picks: Vec<_> = places.clone().map(|place| (held, place)).collect();
        let draw = self.locate(source, &picks)?;
        let mut allocate = |len| charge(len).and_then(|()| RefResourceViewMut::zeroed(len));
        let mut buffers = Vec::new();
        for choice in &source.selection.columns {
            let mut copy = || {
                let mut spans = draw.spans.clone();
                let structure = gather::descend(choice, &mut spans, &mut allocate)?;
                let values = gather::packed_values(choice, &spans, structure.items, &mut allocate)?;
                for (mask, data) in structure.masks.into_iter().zip(structure.offsets.into_iter().chain([values])) {
                    buffers.push(mask.map_or(Buffer::EMPTY, |mask| Buffer::verified(mask, 0)));
                    buffers.push(Buffer::verified(data, 0));
                }
                Ok(())
            };
            copy().map_err(|error: crate::Error| error.in_column(choice.unit.name()))?;
        }
        let part = Part { origin: 0, end: picks.len() as u64 * source.selection.units_per_row(), buffers };
        let (parts, first_place) = (OnceLock::from(Ok(vec![part])), Some(places.start));
        Ok(Held { parts, first_place, ..Held::new(held.piece.clone(), None) })
    }
}

#[inline(always)]
fn push_spans<'a>(
    spans: &mut Vec<Span<'a>>,
    mut unit: u64,
    len: u64,
    part_of: impl Fn(u64) -> Result<&'a Part>,
) -> Result<()> {
    let end = unit + len;
    loop {
        let part = part_of(unit)?;
        spans.push(Span { part, items: (unit - part.origin) as usize..(end.min(part.end) - part.origin) as usize });
        if end <= part.end {
            return Ok(());
        }
        unit = part.end;
    }
}
