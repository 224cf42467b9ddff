//! The window shuffle: permuted chunks, cut into lanes that take turns.

use std::ops::Range;

use super::chunks::Chunks;
use super::piece::Piece;
use super::steps::Share;
use crate::permutation::{Permutation, derive_key};

const CHUNK_ORDER_LABEL: u64 = 1;
const ROTATION_LABEL: u64 = 2;
const FIRST_PIECE_LABEL: u64 = 3;

/// One epoch's window shuffle. Its *sequence* is the rows of the permuted chunks, end to end, and its places are that
/// with each lane rotated.
#[derive(Debug)]
pub(in crate::loader) struct WindowOrder {
    key: u64,
    chunks: Chunks,
    chunk_order: Permutation,
    sequence: Sequence,
    lane_bits: u32,
    lanes: Vec<Lane>,
}

/// Where each turn of the chunk order starts.
#[derive(Debug)]
enum Sequence {
    /// All chunks are equal but one, which comes at `short_turn` and lacks `shortfall` rows.
    Even {
        rows_per_chunk: u64,
        short_turn: u64,
        shortfall: u64,
    },
    Listed(Vec<u64>),
}

#[derive(Debug)]
struct Lane {
    /// The lane serves the positions that leave this remainder.
    residue: u64,
    places: Range<u64>,
    /// How far into its part of the sequence the lane starts, so that the lanes do not all change chunks at once.
    rotation: u64,
}

/// How many positions below `end` leave `residue` when divided by `2^bits`.
#[inline]
fn count_below(end: u64, residue: u64, bits: u32) -> u64 {
    (end >> bits) + u64::from(end & ((1 << bits) - 1) > residue)
}

impl WindowOrder {
    /// `rows` is not zero, and `lane_count` is a power of two.
    pub(super) fn new(rows: u64, chunks: Chunks, lane_count: u32, key: u64) -> Self {
        let count = chunks.count();
        let chunk_order = Permutation::new(count, derive_key(key, CHUNK_ORDER_LABEL));
        let sequence = match chunks {
            Chunks::Even { rows_per_chunk, .. } => Sequence::Even {
                rows_per_chunk,
                short_turn: chunk_order.index_of(count - 1),
                shortfall: count * rows_per_chunk - rows,
            },
            Chunks::Listed(_) => {
                let lengths = (0..count).map(|turn| chunks.rows_of(chunk_order.at(turn)));
                let starts = lengths.scan(0, |next, rows| Some(std::mem::replace(next, *next + rows.end - rows.start)));
                Sequence::Listed(starts.collect())
            }
        };
        let lane_bits = lane_count.ilog2();
        let mut end = 0;
        let lanes = (0..lane_count).map(|lane| {
            let residue = u64::from(lane.reverse_bits()) >> (u32::BITS - lane_bits);
            let start = end;
            end += count_below(rows, residue, lane_bits);
            let rotation = derive_key(derive_key(key, ROTATION_LABEL), lane.into()) % (end - start).max(1);
            Lane { residue, places: start..end, rotation }
        });
        Self { key, chunks, chunk_order, sequence, lane_bits, lanes: lanes.collect() }
    }

    /// Visits the places of a share in rising order, as one run for each lane.
    #[inline]
    pub(super) fn for_each_run(&self, share: &Share, mut visit: impl FnMut(Range<u64>)) {
        let Range { start: from, end: to } = share.positions;
        let (first_lane, mut skipped) = self.lane_of_index(from..to, share.part.start);
        let mut wanted = share.part.end - share.part.start;
        for lane in &self.lanes[first_lane..] {
            if wanted == 0 {
                break;
            }
            let start = count_below(from, lane.residue, self.lane_bits) + std::mem::take(&mut skipped);
            let count = (count_below(to, lane.residue, self.lane_bits) - start).min(wanted);
            if count > 0 {
                visit(lane.places.start + start..lane.places.start + start + count);
                wanted -= count;
            }
        }
    }

    /// The lane of entry `index` of the positions sorted by lane, and how many of that lane's entries come before it.
    fn lane_of_index(&self, positions: Range<u64>, mut index: u64) -> (usize, u64) {
        // The lanes that share their leading bits serve the positions that share their trailing bits.
        let (mut lane, mut residue) = (0, 0);
        for bit in 0..self.lane_bits {
            let lower = count_below(positions.end, residue, bit + 1) - count_below(positions.start, residue, bit + 1);
            lane *= 2;
            if index >= lower {
                index -= lower;
                lane += 1;
                residue |= 1 << bit;
            }
        }
        (lane, index)
    }

    pub(super) fn piece_at(&self, place: u64) -> Piece {
        let lane = &self.lanes[self.lanes.partition_point(|lane| lane.places.end <= place)];
        // The stretch of the sequence on this side of the rotation, and the place where it starts.
        let (cut, wrap) = (lane.places.start + lane.rotation, lane.places.end - lane.rotation);
        let (stretch, first_place) =
            if place < wrap { (cut..lane.places.end, lane.places.start) } else { (lane.places.start..cut, wrap) };
        let (turn, chunk_start) = self.turn_at(place - first_place + stretch.start);
        let rows = self.chunks.rows_of(self.chunk_order.at(turn));
        let entries = chunk_start.max(stretch.start)..(chunk_start + rows.end - rows.start).min(stretch.end);
        let places = entries.start - stretch.start + first_place..entries.end - stretch.start + first_place;
        let first_row = rows.start + entries.start - chunk_start;
        let shuffle = Permutation::new(places.end - places.start, derive_key(self.key, FIRST_PIECE_LABEL + first_row));
        let last_position = (places.end - 1 - lane.places.start) << self.lane_bits | lane.residue;
        Piece { places, first_row, shuffle: Some(shuffle), last_position }
    }

    /// The turn of the chunk that holds an entry of the sequence, and that chunk's first entry.
    fn turn_at(&self, entry: u64) -> (u64, u64) {
        match &self.sequence {
            &Sequence::Even { rows_per_chunk, short_turn, shortfall } => {
                let lost = if entry + shortfall >= (short_turn + 1) * rows_per_chunk { shortfall } else { 0 };
                let turn = (entry + lost) / rows_per_chunk;
                (turn, turn * rows_per_chunk - lost)
            }
            Sequence::Listed(starts) => {
                let turn = starts.partition_point(|&start| start <= entry) - 1;
                (turn as u64, starts[turn])
            }
        }
    }
}
