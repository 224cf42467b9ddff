//! Finding the rows of a step in the window.

use std::iter::repeat_n;
use std::sync::Arc;

use super::held::Held;
use super::holder::Window;
use super::part::{Part, is_flat};
use crate::compute::join;
use crate::loader::budget::{Allowance, Plan, Side};
use crate::loader::bundle::{Bundle, MOST_BUNDLE_BYTES};
use crate::loader::order::Order;
use crate::loader::source::Source;
use crate::resource::list_for;
use crate::store::Reuse;
use crate::table::{Access, Cadence, ColumnLayout, Extent, Fetch, Located, Span, Table, Visit, runs_of, walk};
use crate::{Bool, RefResourceViewMut, Resource, Result};

/// Rows that have no slot are read in groups of about this many buffers, which bounds the lists of their reads.
const BUFFERS_PER_READ: u64 = 16 << 10;

/// The rows of one batch.
pub(in crate::loader) struct Picks<'a> {
    /// Pieces, each with how many of the next rows are its; empty where the caller chose the rows.
    runs: Vec<(&'a Held, usize)>,
    pub(in crate::loader) rows: Vec<u64>,
    /// Empty unless the batch is padded.
    pub(in crate::loader) repeated: Vec<Bool>,
}

impl<'a> Picks<'a> {
    /// The step at `position`. `pieces` cover its places, in rising order.
    pub(in crate::loader) fn of_step(
        plan: &Plan,
        order: &Order,
        pieces: &'a [Arc<Held>],
        position: u64,
    ) -> Result<Self> {
        let share = plan.steps.share_at(position);
        let count = (share.part.end - share.part.start) as usize;
        let mut runs = list_for(count.min(2 * pieces.len()))?;
        let mut rows = list_for(count)?;
        let mut ahead = pieces;
        order.for_each_run(&share, |mut run| {
            while !run.is_empty() {
                while ahead[0].piece.places.end <= run.start {
                    ahead = &ahead[1..];
                }
                let held = &*ahead[0];
                let end = held.piece.places.end.min(run.end);
                held.push_rows(run.start..end, plan.most_table_rows, &mut rows);
                runs.push((held, (end - run.start) as usize));
                run.start = end;
            }
        });
        let picks = Self { runs, rows, repeated: Vec::new() };
        match plan.steps.padding(&share) {
            Some(slots) => picks.padded(slots),
            None => Ok(picks),
        }
    }

    /// Each slot has the index of its row among these, and whether it is a repeat.
    fn padded(&self, slots: impl Iterator<Item = (usize, bool)>) -> Result<Self> {
        let pieces: Vec<&Held> = self.runs.iter().flat_map(|&(held, count)| repeat_n(held, count)).collect();
        let count = slots.size_hint().0;
        let mut padded = Self { runs: list_for(count)?, rows: list_for(count)?, repeated: list_for(count)? };
        for (index, is_repeat) in slots {
            padded.runs.push((pieces[index], 1));
            padded.rows.push(self.rows[index]);
            padded.repeated.push(is_repeat.into());
        }
        Ok(padded)
    }

    /// Each run's piece and rows.
    fn by_piece(&self) -> impl Iterator<Item = (&'a Held, &[u64])> {
        let mut rest = &self.rows[..];
        self.runs.iter().map(move |&(held, count)| (held, rest.split_off(..count).expect("the runs cover the rows")))
    }

    /// Rows that the caller chose, for a window that has no slots.
    pub(in crate::loader) fn of_rows(chosen: &[u64]) -> Result<Self> {
        let mut rows = list_for(chosen.len())?;
        rows.extend_from_slice(chosen);
        Ok(Self { runs: Vec::new(), rows, repeated: Vec::new() })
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
    InParts(InParts<'a>),
}

struct InParts<'a> {
    columns: &'a [ColumnLayout],
    bundles: &'a [Bundle],
    /// A token window that crosses parts has a span in each.
    spans: Vec<Span<&'a Part>>,
    /// In all the spans.
    units: usize,
    /// By column, whether it comes as [`Strides`]; empty if none does. If all do, there are no spans.
    is_strided: &'a [bool],
    cadence: Cadence,
}

/// Some rows of one piece, whose values lie at equal distances on a device.
#[cfg_attr(not(feature = "cuda"), expect(dead_code))]
pub(in crate::loader) struct Strides<'p> {
    /// The address of the values of `first_row`.
    pub(in crate::loader) start: usize,
    pub(in crate::loader) first_row: u64,
    pub(in crate::loader) stride_bytes: usize,
    pub(in crate::loader) rows: &'p [u64],
}

/// Receives a draw's columns.
pub(in crate::loader) trait Receive: for<'any> Visit<'any> {
    /// Whether a column that has only values may come by [`flat`](Self::flat), which saves listing its extents.
    fn takes_flat(&self, index: usize) -> bool;

    /// The extents are in memory, and have `len` bytes in all.
    fn flat<'e>(&mut self, index: usize, len: usize, extents: impl Flat<'e>) -> Result<()>;

    /// A column that has only values, `row_bytes` for each row, all on a device.
    fn strided<'p>(&mut self, index: usize, row_bytes: usize, runs: impl Iterator<Item = Strides<'p>>) -> Result<()>;
}

pub(in crate::loader) trait Flat<'e>: ExactSizeIterator<Item = Extent<'e>> + Clone {}

impl<'e, I: ExactSizeIterator<Item = Extent<'e>> + Clone> Flat<'e> for I {}

impl Draw<'_, '_> {
    pub(in crate::loader) fn locate(self, visit: &mut impl Receive) -> Result<()> {
        let InParts { columns, bundles, spans, units, is_strided, cadence } = match self.found {
            Found::InTable(table) => return table.locate(&runs_of(&self.picks.rows)?, self.fetch, visit),
            Found::InParts(found) => found,
        };
        let members = bundles.iter().flat_map(|bundle| bundle.members.iter().map(move |member| (bundle, member)));
        let mut members = members.peekable();
        let count = spans.len();
        let scratch = (!bundles.is_empty()).then(|| self.fetch.scratch(count * (MOST_BUNDLE_BYTES + size_of::<u64>())));
        let mut scratch = scratch.transpose()?;
        let scratch = scratch.as_deref_mut().unwrap_or_default();
        let (rows, values) = scratch.split_at_mut(scratch.len().min(count * MOST_BUNDLE_BYTES));
        for (index, column) in columns.iter().enumerate() {
            let Some((bundle, member)) = members.next_if(|(_, member)| member.column == index) else {
                if is_strided.get(index) == Some(&true) {
                    let stride_bytes = cadence.stride as usize * column.item_bytes;
                    let runs = self.picks.by_piece().map(|(held, rows)| {
                        let start = held.part().expect("the draw has waited for it").address_of(column.data_buffer(0));
                        Strides { start, first_row: held.piece.rows().start, stride_bytes, rows }
                    });
                    visit.strided(index, cadence.len as usize * column.item_bytes, runs)?;
                } else if is_flat(column) && visit.takes_flat(index) {
                    let buffer = column.data_buffer(0);
                    let item_bytes = column.item_bytes;
                    let extents = spans.iter().map(move |Span { place, items }| {
                        place.bytes(buffer, items.start * item_bytes..items.end * item_bytes)
                    });
                    visit.flat(index, units.saturating_mul(item_bytes), extents)?;
                } else {
                    let located = walk(column, &spans, self.fetch, &mut |len| visit.allocate(len))?;
                    visit.column(index, located, self.fetch)?;
                }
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
        let mut is_strided: &[bool] = &[];
        let (columns, bundles) = match self {
            Self::Everything(everything) => {
                spans = list_for(picks.rows.len() + 8)?;
                for &row in &picks.rows {
                    everything.push_spans(source, cadence.units_of(row..row + 1), &mut spans)?;
                }
                (&everything.columns[..], if everything.has_bundles { &source.bundles[..] } else { &[] })
            }
            _ if picks.runs.iter().any(|(held, _)| held.has_slot) => {
                let per_part = (BUFFERS_PER_READ / source.buffers().max(1)).max(1);
                loose_parts = read_loose_rows(source, picks, per_part, fetch.thread_count(), allowance)?;
                if loose_parts.is_empty() {
                    is_strided = self.strided_columns();
                }
                spans = if is_strided.is_empty() || is_strided.contains(&false) {
                    spans_in_slots(source, picks, &loose_parts, per_part)?
                } else {
                    picks.runs.iter().try_for_each(|(held, _)| held.part().map(drop)).map(|()| Vec::new())?
                };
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
        let units = picks.rows.len().saturating_mul(cadence.len as usize);
        let found = Found::InParts(InParts { columns, bundles, spans, units, is_strided, cadence });
        assemble(Draw { picks, device_memory: self.device_memory(), found, fetch }, allowance)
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
    let loose = picks.by_piece().filter(|(held, _)| !held.has_slot).flat_map(|(_, rows)| rows);
    let units: Vec<_> = loose.map(|&row| cadence.units_of(row..row + 1)).collect();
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
    let span = |place, start: u64| Span { place, items: start as usize..(start + cadence.len) as usize };
    for (held, rows) in picks.by_piece() {
        if held.has_slot {
            let part = held.part()?;
            let first_row = held.piece.rows().start;
            spans.extend(rows.iter().map(|row| span(part, (row - first_row) * cadence.stride)));
        } else {
            let numbers = loose..loose + rows.len() as u64;
            loose = numbers.end;
            spans
                .extend(numbers.map(|row| span(&loose_parts[(row / per_part) as usize], row % per_part * cadence.len)));
        }
    }
    Ok(spans)
}
