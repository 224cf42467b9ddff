//! Choosing how rows reach memory, and dividing the memory budget.

use std::sync::Arc;

use super::assemble::{Destination, JobSize};
use super::options::{LastBatch, LoaderOptions, Shuffle};
use super::order::{Chunks, Scheme, Steps};
use super::pages::{PageMap, can_map};
use super::selection::{Choice, Form};
use super::sizes::{Cut, Totals};
use super::source::{SCRATCH_STEP_BYTES, Source, USUAL_BLOCK_BYTES};
use super::state::State;
use crate::compute::Scaling;
use crate::error::ensure;
use crate::parallel::cores;
use crate::resource::Pool;
use crate::sys::DIRECT_ALIGNMENT;
use crate::{DType, MallocResource, Result, Space};

/// Enough reads in flight to keep a solid-state disk busy: these many bytes, within these numbers of reads.
const BYTES_IN_FLIGHT: u64 = 8 << 20;
const READS_IN_FLIGHT: (u64, u64) = (16, 32);
/// How much of a mapped dataset is warmed at a time when it is read in order.
const WARMED_BYTES: u64 = 1 << 20;
/// What is read ahead at least, if the budget has room.
const READ_AHEAD_BYTES: u64 = 32 << 20;
const MAX_READ_AHEAD_SLOTS: u64 = 16 << 10;
const MAX_BACKLOG: u64 = 4096;
/// From this size a slot has room to read whole blocks in place.
const IN_PLACE_BYTES: u64 = 64 << 10;

// Bookkeeping, as charged to the budget.
const BYTES_PER_PIECE: u64 = 512;
const BYTES_PER_BATCH_COLUMN: u64 = 256;
const BYTES_PER_DRAWN_ROW: u64 = 64;

/// How rows reach the gatherers.
#[derive(Clone, Debug)]
pub(super) enum Supply {
    /// From whole pages that stay at hand.
    Pages { map: Arc<PageMap>, mapped: bool },
    /// From pieces that are read ahead into slots, and let go once used.
    Pieces(Slots),
    /// The values are on the device already.
    Resident,
}

#[derive(Clone, Debug)]
pub(super) struct Slots {
    pub(super) count: usize,
    pub(super) bytes: usize,
    /// The most jobs planned ahead. The slots that they leave untouched are for the start of the next epoch.
    pub(super) backlog: usize,
    /// See [`Cut::large_rows`].
    pub(super) large_rows: Arc<[(u64, u64)]>,
    /// In order, a rank among several reads only its own rows, if that skips whole blocks.
    pub(super) own_rows_only: bool,
}

/// Everything that follows from the data, the options and the kind of order. No thread count or size here affects
/// which rows come when.
#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) steps: Steps,
    pub(super) scheme: Scheme,
    pub(super) supply: Supply,
    pub(super) gatherers: usize,
    pub(super) readers: usize,
    /// How many of those work at once while the page cache has the data. Gatherers do the rest of the copying.
    pub(super) cached_readers: usize,
    pub(super) steps_per_job: u64,
    /// What one batch is expected to take, and the scratch space of a job.
    pub(super) batch_bytes: usize,
    pub(super) job_overhead_bytes: usize,
    /// What finished batches may take while they wait.
    pub(super) ready_bytes: usize,
    /// What unused batch buffers may take.
    pub(super) idle_bytes: usize,
    /// The most that one batch may take, and also the rows that are set aside for one job.
    pub(super) batch_limit: usize,
    pub(super) budget: usize,
}

impl Plan {
    pub(super) fn new<S: Space>(
        source: &Source,
        totals: &Totals,
        options: &LoaderOptions,
        state: &State,
        destination: &Destination<S>,
    ) -> Result<Self> {
        let budget = options.memory_budget as u64;
        let steps = Steps {
            rows: source.rows,
            batch_size: options.batch_size as u64,
            rank: options.rank as u64,
            world_size: options.world_size as u64,
            last: options.last_or_default(),
        };
        let threads = options.threads.unwrap_or(cores().min(destination.most_threads));
        let gatherers = (threads as u64).min(budget >> 19).max(1);
        let readers = (BYTES_IN_FLIGHT / state.chunk_bytes).clamp(READS_IN_FLIGHT.0, READS_IN_FLIGHT.1);
        let readers = readers.min(budget >> 21).max(1);

        // Without padding no batch has more rows than the data.
        let rows = if steps.last == LastBatch::Pad { steps.batch_size } else { steps.batch_size.min(source.rows) };
        let batch_bytes = expected_batch_bytes(source, totals, rows);
        let JobSize { bytes: job_target, most_steps } = destination.job_size;
        let job_target = job_target.min(budget / 4 / destination.most_threads as u64);
        let steps_per_job = ((job_target + batch_bytes / 2) / batch_bytes).clamp(1, most_steps);
        let job_overhead_bytes = rows * BYTES_PER_DRAWN_ROW;
        let job_bytes = (steps_per_job * batch_bytes).saturating_add(job_overhead_bytes);

        let resident = destination.resident.as_ref().map(|&(_, host_bytes)| host_bytes);
        let layout = Layout::choose(source, totals, options, state, resident, job_bytes)?;
        let held = layout.held(&steps, state.lanes.into(), readers + gatherers, budget);
        // The job that the consumer needs next, as much in unused buffers, and with slots as much set aside from them.
        let jobs = if held.slot_bytes > 0 { 3 } else { 2 };
        let least = held.bytes.saturating_add(job_bytes.saturating_mul(jobs));
        ensure!(
            least <= budget || source.rows == 0,
            Limit,
            "the memory budget of {budget} bytes is too small: these settings need {least}, for {} bytes of data held \
             at once and batches of {batch_bytes}; raise it, or lower the batch size, the chunk size or the lane count",
            held.bytes
        );

        // Slots have the first claim on what is left. Each byte for waiting batches, or for ragged outliers, is needed twice over.
        let mut spare = budget.saturating_sub(least);
        let for_slots = if held.slot_bytes > 0 { READ_AHEAD_BYTES } else { 0 };
        let ready_share = (spare.saturating_sub(for_slots) / 3).max(spare / 8);
        let ready_bytes = job_bytes.saturating_mul(2 * gatherers + 1).min(ready_share);
        spare -= 2 * ready_bytes;
        let mut outlier_bytes = match (source.selection.is_ragged(), held.slot_bytes) {
            (false, _) => 0,
            (true, 0) => spare,
            (true, _) => (spare / 16).max(held.largest_row_bytes.saturating_mul(2)).min(spare / 2),
        };
        spare = spare.saturating_sub(outlier_bytes.saturating_mul(2));

        let (scheme, supply) = match layout {
            Layout::Whole { scheme, supply, .. } => (scheme, supply),
            Layout::Pieces { scheme, cut } => {
                let ahead = READ_AHEAD_BYTES.saturating_add(job_bytes.saturating_mul(4)) + 2 * held.largest_row_bytes;
                let wanted = held.slots + (ahead / held.slot_bytes).min(MAX_READ_AHEAD_SLOTS);
                let count = held.slots + wanted.min(spare / (held.slot_bytes + BYTES_PER_PIECE));
                if source.selection.is_ragged() {
                    outlier_bytes += (spare - (count - held.slots) * (held.slot_bytes + BYTES_PER_PIECE)) / 2;
                }
                let mean_row_bytes = totals.held_bytes(source) / source.rows;
                let skipped = (steps.global_size() - steps.batch_size).saturating_mul(mean_row_bytes);
                let lead_bytes = (2 * READ_AHEAD_BYTES).max(2 * readers * held.slot_bytes);
                let backlog = lead_bytes / (steps_per_job * rows).saturating_mul(mean_row_bytes).max(1);
                let slots = Slots {
                    backlog: (backlog.min(MAX_BACKLOG) + gatherers + 2) as usize,
                    count: count as usize,
                    bytes: held.slot_bytes as usize,
                    large_rows: cut.large_rows.into(),
                    own_rows_only: matches!(scheme, Scheme::InOrder(_)) && skipped >= 2 * USUAL_BLOCK_BYTES as u64,
                };
                (scheme, Supply::Pieces(slots))
            }
        };
        let readers = match (&supply, &scheme) {
            (Supply::Pieces(_), _) => readers,
            (Supply::Pages { .. }, Scheme::InOrder(_) | Scheme::Window { .. }) => readers.min(gatherers.max(4)),
            _ => 0,
        };
        Ok(Self {
            steps,
            scheme,
            supply,
            gatherers: gatherers as usize,
            readers: readers as usize,
            cached_readers: gatherers.div_ceil(8) as usize,
            steps_per_job,
            batch_bytes: batch_bytes as usize,
            job_overhead_bytes: job_overhead_bytes as usize,
            ready_bytes: ready_bytes as usize,
            idle_bytes: ready_bytes.saturating_add(job_bytes) as usize,
            batch_limit: job_bytes.saturating_add(outlier_bytes) as usize,
            budget: options.memory_budget,
        })
    }
}

/// The order, and whether all the data is at hand or only pieces of it.
enum Layout {
    Whole { scheme: Scheme, supply: Supply, bytes: u64 },
    Pieces { scheme: Scheme, cut: Cut },
}

/// The least memory that holds the data in use.
#[derive(Default)]
struct Holding {
    bytes: u64,
    slots: u64,
    /// Zero where there are no slots.
    slot_bytes: u64,
    largest_row_bytes: u64,
}

impl Layout {
    fn choose(
        source: &Source,
        totals: &Totals,
        options: &LoaderOptions,
        state: &State,
        resident: Option<u64>,
        job_bytes: u64,
    ) -> Result<Self> {
        if source.rows == 0 {
            return Ok(Self::Whole { scheme: Scheme::Full { row_by_row: false }, supply: Supply::Resident, bytes: 0 });
        }
        let (budget, files) = (options.memory_budget as u64, source.dataset.files());
        let cut = || totals.cut(source, state.chunk_bytes, &options.progress);
        let fits_window = totals.decoded_bytes <= state.chunk_bytes * u64::from(state.lanes);
        let is_full = state.shuffle == Shuffle::Full || (state.shuffle == Shuffle::Window && fits_window);
        let can_map = can_map(&source.dataset)?;
        let pages = |mapped| source.page_map().map(|map| Supply::Pages { map, mapped });
        let fits = |bytes: u64| bytes.saturating_add(job_bytes.saturating_mul(8)) <= budget;

        let (supply, bytes) = match resident {
            Some(bytes) => (Supply::Resident, bytes),
            // A full shuffle leans on the page cache, whose pages are not the loader's.
            None if is_full && can_map => (pages(true)?, 0),
            None if is_full && fits(totals.held_bytes(source)) => (pages(false)?, totals.held_bytes(source)),
            None if can_map && fits(files.bytes()) => (pages(true)?, files.bytes()),
            None => {
                let cut = cut()?;
                let scheme = match state.shuffle {
                    _ if is_full => Scheme::Full { row_by_row: true },
                    Shuffle::None => Scheme::InOrder(cut.chunks.clone()),
                    _ => Scheme::Window { chunks: cut.chunks.clone(), lanes: state.lanes },
                };
                return Ok(Self::Pieces { scheme, cut });
            }
        };
        let scheme = match state.shuffle {
            _ if is_full => Scheme::Full { row_by_row: false },
            // These chunks only pace the warming of pages, so the mean size will do.
            Shuffle::None => {
                Scheme::InOrder(Chunks::even(source.rows, totals.decoded_bytes / source.rows, WARMED_BYTES))
            }
            _ => Scheme::Window { chunks: cut()?.chunks, lanes: state.lanes },
        };
        Ok(Self::Whole { scheme, supply, bytes })
    }

    fn held(&self, steps: &Steps, lanes: u64, threads: u64, budget: u64) -> Holding {
        let (scheme, cut) = match self {
            &Self::Whole { bytes, .. } => return Holding { bytes, ..Holding::default() },
            Self::Pieces { scheme, cut } => (scheme, cut),
        };
        let (payload, lasting) = match scheme {
            Scheme::Full { .. } => (cut.row_bytes, 0),
            Scheme::InOrder(_) => (cut.chunk_bytes, 1),
            // A piece of one row is used up by the step that needs it.
            Scheme::Window { chunks: Chunks::Even { rows_per_chunk: 1, .. }, .. } => (cut.chunk_bytes, 0),
            Scheme::Window { .. } => (cut.chunk_bytes, lanes_of_one_rank(steps, lanes)),
        };
        let (payload, block) = (payload.min(u64::MAX >> 20), USUAL_BLOCK_BYTES as u64);
        let slot_bytes = match payload {
            0..IN_PLACE_BYTES => payload.max(1).next_multiple_of(MallocResource::ALIGNMENT as u64),
            // Large slots can afford to read both halves of a chunk that spans two pages in place.
            _ if payload >= 8 * IN_PLACE_BYTES => payload.next_multiple_of(block) + 2 * block + DIRECT_ALIGNMENT as u64,
            _ => payload.next_multiple_of(block) + block,
        };
        let largest_row_bytes = cut.large_rows.iter().map(|&(_, bytes)| bytes).max().unwrap_or(0);
        let scratch = threads * (payload.min(SCRATCH_STEP_BYTES as u64) + 2 * block) + Source::idle_scratch(budget);
        let slots = lasting + 1;
        let bytes = (slots * (slot_bytes + BYTES_PER_PIECE) + scratch).saturating_add(largest_row_bytes);
        Holding { bytes, slots, slot_bytes, largest_row_bytes }
    }
}

/// The most lanes that one rank draws from over an epoch's steps before the last.
///
/// The lanes below any lane are at most `log2(lanes)` residue classes of positions, and each class is within one of its
/// fair share of a global batch. So each end of a rank's part strays less than that many entries from its fair place.
fn lanes_of_one_rank(steps: &Steps, lanes: u64) -> u64 {
    let stray = (u64::from(lanes.ilog2()) * lanes).div_ceil(steps.least_inner_size());
    (lanes.div_ceil(steps.world_size) + 2 * stray + 2).min(lanes)
}

/// The memory of a batch of `rows` rows of mean size: exact where no column is ragged, and else an eighth more.
fn expected_batch_bytes(source: &Source, totals: &Totals, rows: u64) -> u64 {
    let selection = &source.selection;
    let mut buffers = Vec::new();
    for (choice, items) in selection.columns.iter().zip(&totals.items) {
        let items_at = |level: usize| match (level, &choice.form) {
            (0, _) => rows.saturating_mul(selection.units_per_row()),
            (_, Form::Padded(padded)) if padded.width.is_some() => {
                rows.saturating_mul(padded.width.unwrap_or(0) as u64)
            }
            _ => (rows as f64 * items[level] as f64 / source.rows.max(1) as f64 * 1.125) as u64,
        };
        buffers.extend(buffer_sizes(choice, items_at));
    }
    buffers.extend(selection.row_numbers.iter().map(|_| rows * 8));
    buffers.extend(selection.repeated.iter().map(|_| rows));
    let capacities = buffers.into_iter().map(|bytes| Pool::capacity_for(bytes as usize) as u64);
    capacities.fold(BYTES_PER_BATCH_COLUMN * (selection.columns.len() as u64 + 1), u64::saturating_add)
}

fn buffer_sizes(choice: &Choice, items_at: impl Fn(usize) -> u64) -> Vec<u64> {
    let field = &choice.unit;
    let values = items_at(field.depth).saturating_mul(choice.item_bytes as u64);
    let mut sizes = vec![values];
    sizes.extend((0..field.depth).map(|level| items_at(level).saturating_add(1).saturating_mul(8)));
    sizes.extend((0..=field.depth).filter(|&level| field.is_nullable(level)).map(&items_at));
    let converted = |(to, _): (DType, Scaling)| (values / field.dtype.size() as u64).saturating_mul(to.size() as u64);
    // Values that are converted first are copied once more, to pad them.
    sizes.extend(
        [choice.conversion, choice.converted_first(), choice.converted_first()].into_iter().flatten().map(converted),
    );
    sizes
}
