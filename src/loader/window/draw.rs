//! Finding the rows of a step in the window.

use std::sync::Arc;

use super::held::Held;
use super::holder::Window;
use super::part::Part;
use crate::compute::join;
use crate::loader::budget::{Allowance, Side};
use crate::loader::bundle::{Bundle, MOST_BUNDLE_BYTES};
use crate::loader::order::{Order, Piece, Steps};
use crate::loader::source::Source;
use crate::resource::list_for;
use crate::store::Reuse;
use crate::table::{Access, ColumnLayout, Extent, Fetch, Located, Span, Table, Visit, runs_of, walk};
use crate::{Bool, RefResourceViewMut, Resource, Result};

/// Rows that have no slot are read in groups of about this many buffers, which bounds the lists of their reads.
const BUFFERS_PER_READ: u64 = 16 << 10;

/// The rows of one batch.
pub(in crate::loader) struct Picks<'a> {
    /// The piece and the place of each row; empty where the caller chose the rows.
    places: Vec<(&'a Held, u64)>,
    pub(in crate::loader) rows: Vec<u64>,
    /// Empty unless the batch is padded.
    pub(in crate::loader) repeated: Vec<Bool>,
}

impl<'a> Picks<'a> {
    /// The step at `position`. `pieces` cover its places, in rising order.
    pub(in crate::loader) fn of_step(
        steps: &Steps,
        order: &Order,
        pieces: &'a [Arc<Held>],
        position: u64,
    ) -> Result<Self> {
        let share = steps.share_at(position);
        let mut places: Vec<(&Held, u64)> = list_for((share.part.end - share.part.start) as usize)?;
        let mut ahead = pieces;
        order.for_each_run(&share, |mut run| {
            while !run.is_empty() {
                while ahead[0].piece.places.end <= run.start {
                    ahead = &ahead[1..];
                }
                let held = &*ahead[0];
                let end = held.piece.places.end.min(run.end);
                places.extend((run.start..end).map(|place| (held, place)));
                run.start = end;
            }
        });
        let mut repeated = Vec::new();
        if let Some(slots) = steps.padding(&share) {
            let mut padded = (list_for(slots.size_hint().0)?, list_for(slots.size_hint().0)?);
            padded.extend(slots.map(|(index, is_repeat)| (places[index], Bool::from(is_repeat))));
            (places, repeated) = padded;
        }
        let mut rows: Vec<u64> = list_for(places.len() + Piece::ROWS_AT_ONCE)?;
        for group in places.chunks(Piece::ROWS_AT_ONCE) {
            rows.extend_from_slice(&Piece::rows_at(group));
        }
        rows.truncate(places.len());
        Ok(Self { places, rows, repeated })
    }

    /// Rows that the caller chose, for a window that has no slots.
    pub(in crate::loader) fn of_rows(chosen: &[u64]) -> Result<Self> {
        let mut rows = list_for(chosen.len())?;
        rows.extend_from_slice(chosen);
        Ok(Self { places: Vec::new(), rows, repeated: Vec::new() })
    }
}

/// Picks that have been found, and can be located column by column.
pub(in crate::loader) struct Draw<'d, 'a> {
    pub(in crate::loader) picks: &'d Picks<'d>,
    /// What extents on a device lie in.
    pub(in crate::loader) device_memory: &'d [Arc<dyn Resource>],
    found: Found<'a>,
    fetch: &'d mut Fetch<'a>,
}

enum Found<'a> {
    InTable(&'a dyn Table),
    /// A token window that crosses parts has a span in each.
    InParts(&'a [ColumnLayout], &'a [Bundle], Vec<Span<&'a Part>>),
}

impl Draw<'_, '_> {
    pub(in crate::loader) fn locate(self, visit: &mut impl for<'any> Visit<'any>) -> Result<()> {
        let (columns, bundles, spans) = match self.found {
            Found::InTable(table) => return table.locate(&runs_of(&self.picks.rows)?, self.fetch, visit),
            Found::InParts(columns, bundles, spans) => (columns, bundles, spans),
        };
        let members = bundles.iter().flat_map(|bundle| bundle.members.iter().map(move |member| (bundle, member)));
        let mut members = members.peekable();
        let count = if bundles.is_empty() { 0 } else { spans.len() };
        let mut rows = zeros(count * MOST_BUNDLE_BYTES)?;
        let mut values = zeros(count * size_of::<u64>())?;
        for (index, column) in columns.iter().enumerate() {
            let Some((bundle, member)) = members.next_if(|(_, member)| member.column == index) else {
                let located = walk(column, &spans, self.fetch, &mut |len| visit.allocate(len))?;
                visit.column(index, located, self.fetch)?;
                continue;
            };
            let rows = &mut rows[..count * bundle.row_bytes];
            if bundle.members[0].column == index {
                join(spans.iter().map(|span| span.place.rows_of(bundle, column, &span.items)), rows);
            }
            let values = &mut values[..count * member.item_bytes];
            bundle.extract(member, rows, values);
            let values = Vec::from_iter((count > 0).then_some(Extent::Held(values)));
            let located = Located { offsets: Vec::new(), masks: Vec::new(), values };
            visit.column(index, located, &mut self.fetch.for_held_bytes())?;
        }
        Ok(())
    }
}

fn zeros(len: usize) -> Result<Vec<u8>> {
    let mut bytes = list_for(len)?;
    bytes.resize(len, 0);
    Ok(bytes)
}

impl Window {
    /// Finds the picks, and has `assemble` make a batch of them. `fetch` serves what comes straight from the table.
    pub(in crate::loader) fn draw<'a, 'g>(
        &self,
        source: &'a Source,
        picks: &Picks<'_>,
        fetch: &mut Fetch<'a>,
        allowance: &mut Allowance<'g>,
        assemble: impl FnOnce(Draw<'_, '_>, &mut Allowance<'g>) -> Result<()>,
    ) -> Result<()> {
        let (units, cadence) = source.units();
        let mut spans;
        let loose_parts;
        let (columns, bundles) = match self {
            Self::Everything(everything) => {
                spans = list_for(picks.rows.len() + 8)?;
                for &row in &picks.rows {
                    everything.push_spans(source, cadence.units_of(row..row + 1), &mut spans)?;
                }
                (&everything.columns[..], if everything.has_bundles { &source.bundles[..] } else { &[] })
            }
            _ if picks.places.iter().any(|(held, _)| held.has_slot) => {
                let per_part = (BUFFERS_PER_READ / source.buffers().max(1)).max(1);
                loose_parts = read_loose_rows(source, picks, per_part, fetch.thread_count(), allowance)?;
                spans = spans_in_slots(source, picks, &loose_parts, per_part)?;
                (units.columns(), &source.bundles[..])
            }
            _ => {
                return assemble(
                    Draw { picks, device_memory: &[], found: Found::InTable(&*source.table), fetch },
                    allowance,
                );
            }
        };
        let fetch = &mut source.fetch(Access::Copy, Reuse::Once);
        assemble(
            Draw { picks, device_memory: self.device_memory(), found: Found::InParts(columns, bundles, spans), fetch },
            allowance,
        )
    }
}

/// The rows whose pieces have no slot, in the order of the batch, `per_part` to a part.
fn read_loose_rows(
    source: &Source,
    picks: &Picks<'_>,
    per_part: u64,
    threads: usize,
    allowance: &mut Allowance<'_>,
) -> Result<Vec<Part>> {
    let (_, cadence) = source.units();
    let loose = picks.places.iter().zip(&picks.rows).filter(|((held, _), _)| !held.has_slot);
    let units: Vec<_> = loose.map(|(_, &row)| cadence.units_of(row..row + 1)).collect();
    let mut allocate = |len| allowance.charge(Side::Host, len).and_then(|()| RefResourceViewMut::zeroed(len));
    units.chunks(per_part as usize).map(|units| Part::read(source, units, threads, &mut allocate)).collect()
}

fn spans_in_slots<'a>(
    source: &Source,
    picks: &Picks<'a>,
    loose_parts: &'a [Part],
    per_part: u64,
) -> Result<Vec<Span<&'a Part>>> {
    let (_, cadence) = source.units();
    let mut spans = list_for(picks.rows.len())?;
    let mut loose = 0;
    for (&(held, _), row) in picks.places.iter().zip(&picks.rows) {
        let (place, start) = if held.has_slot {
            (held.part()?, (row - held.piece.rows().start) * cadence.stride)
        } else {
            loose += 1;
            (&loose_parts[((loose - 1) / per_part) as usize], (loose - 1) % per_part * cadence.len)
        };
        spans.push(Span { place, items: start as usize..(start + cadence.len) as usize });
    }
    Ok(spans)
}
