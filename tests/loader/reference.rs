//! The row order, written from docs/row-order.md as plainly as it can be, with whole lists in place of arithmetic.

use resview::Batch;
use resview::dataset::Schema;
use resview::loader::{LastBatch, Shuffle};

const G: u64 = 0x9e37_79b9_7f4a_7c15;
const A: u64 = 0xbf58_476d_1ce4_e5b9;
const B: u64 = 0x94d0_49bb_1331_11eb;

fn mix(x: u64) -> u64 {
    let x = (x ^ x >> 30).wrapping_mul(A);
    let x = (x ^ x >> 27).wrapping_mul(B);
    x ^ x >> 31
}

fn derive(key: u64, label: u64) -> u64 {
    mix(mix(key).wrapping_add(label.wrapping_add(1).wrapping_mul(G)))
}

fn permute<T: Clone>(list: &[T], key: u64) -> Vec<T> {
    let n = list.len() as u64;
    let k = (3..).find(|k| 1 << (2 * k) >= n).unwrap();
    let m = n.div_ceil(1 << k).max(8);
    let f = |round: u64, half: u64| {
        let x = half.wrapping_mul(A).wrapping_add(key).wrapping_add(round.wrapping_mul(G));
        (x ^ x >> 32).wrapping_mul(B)
    };
    let encrypt = |x: u64| {
        let (mut low, mut high) = (x % (1 << k), x >> k);
        for round in [0, 2, 4] {
            low ^= f(round, high) >> (64 - k);
            high = (high + (((f(round + 1, low) >> 32) * m) >> 32)) % m;
        }
        (high << k) + low
    };
    let walk = |index| std::iter::successors(Some(encrypt(index)), |&x| Some(encrypt(x))).find(|&x| x < n).unwrap();
    (0..n).map(|index| list[walk(index) as usize].clone()).collect()
}

pub fn row_sizes(schema: &Schema, data: &Batch) -> Vec<u64> {
    let mut sizes = vec![0; data.rows()];
    for field in schema.fields() {
        let offsets = data.column(field.name()).unwrap().offsets();
        let item_bytes = (field.item_shape().iter().product::<usize>() * field.dtype().size()) as u64;
        for (row, size) in (0..).zip(&mut sizes) {
            let (mut start, mut end) = (row, row + 1);
            for level in 0..=field.depth() {
                let bytes = if level < field.depth() { 8 } else { item_bytes };
                *size += (end - start) * (bytes + u64::from(bytes > 0 && field.is_nullable(level)));
                if let Some(offsets) = offsets.get(level) {
                    (start, end) = (offsets[start as usize], offsets[end as usize]);
                }
            }
        }
    }
    sizes
}

#[derive(Clone, Copy, Debug)]
pub struct Order {
    pub shuffle: Shuffle,
    pub seed: u64,
    pub chunk_bytes: u64,
    pub lanes: usize,
}

impl Order {
    /// The lane and the row at each position of an epoch.
    pub fn epoch(&self, sizes: &[u64], epoch: u64) -> Vec<(usize, u64)> {
        let (key, rows) = (derive(self.seed, epoch), (0..sizes.len() as u64).collect::<Vec<_>>());
        let fits_window = sizes.iter().sum::<u64>() <= self.chunk_bytes * self.lanes as u64;
        match self.shuffle {
            Shuffle::None => rows.into_iter().map(|row| (0, row)).collect(),
            Shuffle::Window if !fits_window => self.window(sizes, key),
            _ => permute(&rows, derive(key, 0)).into_iter().map(|row| (0, row)).collect(),
        }
    }

    fn window(&self, sizes: &[u64], key: u64) -> Vec<(usize, u64)> {
        let (mut chunks, mut bytes): (Vec<Vec<u64>>, u64) = (Vec::new(), 0);
        for (row, size) in (0..).zip(sizes) {
            if chunks.is_empty() || bytes + size > self.chunk_bytes {
                chunks.push(Vec::new());
                bytes = 0;
            }
            bytes += size;
            chunks.last_mut().unwrap().push(row);
        }
        let chunks = permute(&chunks, derive(key, 1));
        let mut sequence = chunks.iter().enumerate().flat_map(|(turn, rows)| rows.iter().map(move |&row| (turn, row)));
        let reverse = |residue: usize| (0..self.lanes.ilog2()).fold(0, |lane, bit| lane << 1 | residue >> bit & 1);
        let lane_at: Vec<usize> = (0..sizes.len()).map(|position| reverse(position % self.lanes)).collect();
        let mut lengths = vec![0; self.lanes];
        lane_at.iter().for_each(|&lane| lengths[lane] += 1);
        let lanes = lengths.into_iter().zip(0..).map(|(length, number)| {
            let lane: Vec<(usize, u64)> = sequence.by_ref().take(length).collect();
            let (moved, kept) = lane.split_at(derive(derive(key, 2), number) as usize % length.max(1));
            let pieces = [kept, moved].into_iter().flat_map(|rows| rows.chunk_by(|left, right| left.0 == right.0));
            pieces.flat_map(|piece| permute(piece, derive(key, 3 + piece[0].1))).map(|(_, row)| row).collect()
        });
        let lanes: Vec<Vec<u64>> = lanes.collect();
        lane_at.iter().enumerate().map(|(position, &lane)| (lane, lanes[lane][position / self.lanes])).collect()
    }
}

/// For each step and each rank, the rows and whether each is a repeat.
pub fn steps(positions: &[(usize, u64)], batch: usize, ranks: usize, last: LastBatch) -> Vec<Vec<Vec<(u64, bool)>>> {
    let size = batch * ranks;
    let mut batches = Vec::new();
    let mut left = positions;
    while !left.is_empty() && (left.len() >= size || last != LastBatch::Drop) {
        let is_shared = last == LastBatch::Even && batch > 1 && size < left.len() && left.len() < size + ranks;
        batches.extend(left.split_off(..if is_shared { left.len().div_ceil(2) } else { size.min(left.len()) }));
    }
    let split = |global: &[(usize, u64)]| {
        let (batch, last) =
            if last == LastBatch::Even && global.len() < ranks { (1, LastBatch::Pad) } else { (batch, last) };
        let size = batch * ranks;
        let mut sorted = global.to_vec();
        sorted.sort_by_key(|&(lane, _)| lane);
        let mut slots = vec![None; size];
        sorted
            .iter()
            .enumerate()
            .for_each(|(index, &(_, row))| slots[index * size / sorted.len()] = Some((row, false)));
        for slot in 1..size {
            if slots[slot].is_none() && last == LastBatch::Pad {
                slots[slot] = slots[slot - 1].map(|(row, _)| (row, true));
            }
        }
        slots.chunks(batch).map(|part| part.iter().flatten().copied().collect()).collect()
    };
    batches.into_iter().map(split).collect()
}
