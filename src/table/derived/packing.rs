//! Choosing the whole documents that share each packed row. docs/row-order.md specifies it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::str::FromStr;

use super::lengths::for_each_length;
use crate::error::{ensure, err};
use crate::table::Table;
use crate::{Error, Progress, Result};

/// A group ends once it has the items of this many rows. More would waste less, and scatter a row's reads further.
const ROWS_PER_GROUP: u64 = 64;
const MOST_DOCUMENTS_PER_GROUP: usize = 1 << u16::BITS;

/// What packing does with a document that does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overflow {
    /// Documents keep their order, and run on into the next row.
    Split,
    /// Documents stay whole, and one that is longer than a row is cut to that.
    Truncate,
    /// Documents stay whole, and one that is longer than a row is left out.
    Drop,
    /// Documents stay whole, and one that is longer than a row is an error.
    Error,
}

/// Reads `split`, `truncate`, `drop` or `error`.
impl FromStr for Overflow {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "split" => Ok(Self::Split),
            "truncate" => Ok(Self::Truncate),
            "drop" => Ok(Self::Drop),
            "error" => Ok(Self::Error),
            _ => Err(err!(InvalidArgument, "unknown overflow {text:?}; choose split, truncate, drop or error")),
        }
    }
}

/// Each *group* of neighbouring documents is packed by itself, so two bytes number a document within it.
#[derive(Debug, Default)]
pub(super) struct Packing {
    /// Those that have rows.
    groups: Vec<Group>,
    /// The documents of each row in turn, counted from the first of their group.
    entries: Vec<u16>,
    /// Each row's first entry, counted from the first of its group.
    row_starts: Vec<u16>,
}

#[derive(Debug)]
struct Group {
    first_document: u64,
    first_row: usize,
    first_entry: usize,
}

impl Packing {
    pub(super) fn new(documents: &dyn Table, len: u64, overflow: Overflow, progress: &Progress) -> Result<Self> {
        let mut packing = Self::default();
        let mut first = 0;
        let mut lengths = Vec::new();
        let mut items = 0;
        for_each_length(documents, progress, |length| {
            ensure!(
                length <= len || overflow != Overflow::Error,
                InvalidArgument,
                "row {} has {length} items, more than the packed length of {len}; choose another overflow",
                first + lengths.len() as u64
            );
            let kept = if length > len && overflow == Overflow::Drop { 0 } else { length.min(len) };
            lengths.push(kept);
            items += kept;
            if items >= ROWS_PER_GROUP * len || lengths.len() == MOST_DOCUMENTS_PER_GROUP {
                packing.add_group(first, &lengths, len);
                first += lengths.len() as u64;
                lengths.clear();
                items = 0;
            }
            Ok(())
        })?;
        packing.add_group(first, &lengths, len);
        Ok(packing)
    }

    /// From the longest document down, each goes to the row with the least room that holds it.
    fn add_group(&mut self, first_document: u64, lengths: &[u64], len: u64) {
        let documents = lengths.iter().enumerate().filter(|(_, length)| **length > 0);
        let mut documents: Vec<_> = documents.map(|(document, &length)| (Reverse(length), document as u16)).collect();
        documents.sort_unstable();
        let mut rooms: BTreeSet<(u64, usize)> = BTreeSet::new();
        let mut placed = Vec::with_capacity(documents.len());
        for (Reverse(length), document) in documents {
            let (room, row) = rooms.range((length, 0)..).next().copied().unwrap_or((len, rooms.len()));
            rooms.remove(&(room, row));
            rooms.insert((room - length, row));
            placed.push((row, document));
        }
        placed.sort_unstable();
        let first_entry = self.entries.len();
        if !placed.is_empty() {
            self.groups.push(Group { first_document, first_row: self.row_starts.len(), first_entry });
        }
        for row in placed.chunk_by(|left, right| left.0 == right.0) {
            self.row_starts.push((self.entries.len() - first_entry) as u16);
            self.entries.extend(row.iter().map(|&(_, document)| document));
        }
    }

    pub(super) fn rows(&self) -> u64 {
        self.row_starts.len() as u64
    }

    pub(super) fn documents_of(&self, row: u64) -> impl ExactSizeIterator<Item = u64> {
        let row = row as usize;
        let number = self.groups.partition_point(|group| group.first_row <= row) - 1;
        let group = &self.groups[number];
        let start_of = |row: usize| group.first_entry + usize::from(self.row_starts[row]);
        let end = match self.groups.get(number + 1) {
            Some(next) if next.first_row == row + 1 => next.first_entry,
            None if self.row_starts.len() == row + 1 => self.entries.len(),
            _ => start_of(row + 1),
        };
        self.entries[start_of(row)..end].iter().map(|&entry| group.first_document + u64::from(entry))
    }
}
