//! The distinct elements of a stripe, ranked by how often they occur.

use std::cmp::Reverse;

use super::histogram::{Histogram, Scale};
use super::model::MOST_ENTRIES;
use crate::codec::word::Word;

/// Elements that were made to collide get no dictionary, and cannot make the search slow.
const MOST_PROBES: usize = 64;

pub(super) struct Dictionary {
    /// The most frequent first, each with its count and its number in the order of first occurrence.
    entries: Vec<(Reverse<u32>, u16, u64)>,
    /// For each element, that number.
    numbers: Vec<u16>,
}

impl Dictionary {
    /// `None` if there are more than `most` distinct elements.
    pub(super) fn of<T: Word>(bytes: &[u8], most: usize) -> Option<Self> {
        let most = most.min(MOST_ENTRIES);
        let bits = (4 * most.max(1)).next_power_of_two().ilog2().min(8 * T::BYTES as u32);
        let has_place_for_all = bits == 8 * T::BYTES as u32;
        // Each place has an entry's number plus 1, or 0.
        let mut table = vec![0u32; 1 << bits];
        let mut found: Vec<(T, u32)> = Vec::new();
        let mut numbers = vec![0; bytes.len() / T::BYTES];
        for (element, number) in bytes.chunks_exact(T::BYTES).map(T::load).zip(&mut numbers) {
            let key: u64 = element.into();
            let hash = (key ^ key >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits);
            let home = if has_place_for_all { key } else { hash } as usize;
            let mut probes = 0;
            *number = loop {
                let place = &mut table[(home + probes) & ((1 << bits) - 1)];
                let has_room = found.len() < most;
                match found.get_mut((*place as usize).wrapping_sub(1)) {
                    Some((known, count)) if *known == element => {
                        *count += 1;
                        break (*place - 1) as u16;
                    }
                    Some(_) if probes < MOST_PROBES => probes += 1,
                    None if has_room => {
                        found.push((element, 0));
                        *place = found.len() as u32;
                    }
                    _ => return None,
                }
            };
        }
        let entry = |(number, (element, count)): (usize, (T, u32))| (Reverse(count), number as u16, element.into());
        let mut entries: Vec<_> = found.into_iter().enumerate().map(entry).collect();
        entries.sort_unstable_by_key(|&(count, number, _)| (count, number));
        Some(Self { entries, numbers })
    }

    /// The fewest bytes, a power of two, that hold every entry.
    pub(super) fn entry_bytes(&self) -> usize {
        let any_bits = self.entries.iter().fold(1, |bits, (_, _, element)| bits | element);
        (any_bits.ilog2() as usize / 8 + 1).next_power_of_two()
    }

    pub(super) fn bytes(&self) -> Vec<u8> {
        let entry_bytes = self.entry_bytes();
        self.entries.iter().flat_map(|(_, _, element)| element.to_le_bytes().into_iter().take(entry_bytes)).collect()
    }

    /// About what the ranks and the entries take.
    pub(super) fn stored_bytes(&self, scale: Scale) -> f64 {
        let mut planes = [Histogram([0; 256]), Histogram([0; 256])];
        for (rank, (Reverse(count), ..)) in self.entries.iter().enumerate() {
            planes[0].0[rank % 256] += count;
            planes[1].0[rank / 256] += count;
        }
        let ranks: f64 = planes.iter().map(|plane| plane.stored_bytes(scale)).sum();
        ranks + (self.entries.len() * self.entry_bytes()) as f64
    }

    /// The rank of each element.
    pub(super) fn into_ranks(mut self) -> Vec<u16> {
        let mut ranks = vec![0; self.entries.len()];
        self.entries.iter().enumerate().for_each(|(rank, &(_, number, _))| ranks[usize::from(number)] = rank as u16);
        self.numbers.iter_mut().for_each(|number| *number = ranks[usize::from(*number)]);
        self.numbers
    }
}
