//! Sets of rows as bitmaps, in which the nth member is quickly found.

use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::resource::list_for;

const WORDS_PER_COUNT: usize = 16;

/// A small number, its *side*, for each row. The parts of a split share one.
#[derive(Debug)]
pub(crate) struct Sides {
    rows: u64,
    /// Plane `n` has bit `n` of each row's side.
    planes: Vec<Vec<u64>>,
}

impl Sides {
    /// Every row starts on side 0, of `count`.
    pub(crate) fn new(rows: u64, count: usize) -> Result<Self> {
        let words = rows.div_ceil(64) as usize;
        let plane = |_| {
            let mut plane = list_for(words)?;
            plane.resize(words, 0);
            Ok(plane)
        };
        Ok(Self { rows, planes: (0..count.next_power_of_two().ilog2()).map(plane).collect::<Result<_>>()? })
    }

    /// Moves a row that is still on side 0.
    #[inline]
    pub(crate) fn set(&mut self, row: u64, side: usize) {
        for (bit, plane) in self.planes.iter_mut().enumerate() {
            plane[(row / 64) as usize] |= (side as u64 >> bit & 1) << (row % 64);
        }
    }
}

/// The rows of one side.
#[derive(Debug)]
pub(crate) struct RowSet {
    sides: Arc<Sides>,
    side: usize,
    /// The members before every [`WORDS_PER_COUNT`] words.
    before: Vec<u64>,
    len: u64,
}

impl RowSet {
    pub(crate) fn new(sides: Arc<Sides>, side: usize) -> Self {
        let mut set = Self { sides, side, before: Vec::new(), len: 0 };
        for index in 0..set.sides.rows.div_ceil(64) as usize {
            if index % WORDS_PER_COUNT == 0 {
                set.before.push(set.len);
            }
            set.len += u64::from(set.word(index).count_ones());
        }
        set
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    /// A bit for each row, from the lowest on.
    pub(crate) fn words(&self) -> impl Iterator<Item = u64> {
        (0..self.sides.rows.div_ceil(64) as usize).map(|index| self.word(index))
    }

    #[inline]
    fn word(&self, index: usize) -> u64 {
        let mut word = u64::MAX >> (64 * (index as u64 + 1)).saturating_sub(self.sides.rows);
        for (bit, plane) in self.sides.planes.iter().enumerate() {
            word &= if self.side >> bit & 1 == 1 { plane[index] } else { !plane[index] };
        }
        word
    }

    /// Visits some members, at least one, as runs of rows.
    pub(super) fn for_each_run(&self, members: Range<u64>, mut visit: impl FnMut(Range<u64>)) {
        let block = self.before.partition_point(|&before| before <= members.start) - 1;
        let mut skipped = members.start - self.before[block];
        let mut index = block * WORDS_PER_COUNT;
        let mut word = self.word(index);
        while skipped >= u64::from(word.count_ones()) {
            skipped -= u64::from(word.count_ones());
            index += 1;
            word = self.word(index);
        }
        (0..skipped).for_each(|_| word &= word - 1);
        let mut wanted = members.end - members.start;
        while wanted > 0 {
            while word == 0 {
                index += 1;
                word = self.word(index);
            }
            let first = word.trailing_zeros();
            let len = (word >> first).trailing_ones();
            word &= u64::MAX.unbounded_shl(first + len);
            let start = index as u64 * 64 + u64::from(first);
            let taken = wanted.min(len.into());
            visit(start..start + taken);
            wanted -= taken;
        }
    }
}
