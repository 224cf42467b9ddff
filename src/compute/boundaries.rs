//! Where the documents of packed rows end, and the ids that follow from that.
//!
//! A row's *boundaries* are a bit for each item, from the lowest on, which is set at the last item of each document. What
//! comes after the last set bit is padding. They take a 64th of the two columns of ids, so a loader holds only them.

/// The words that a row of `len` items has.
pub(crate) fn boundary_words(len: usize) -> usize {
    len.div_ceil(u64::BITS as usize)
}

/// A column of `i32` that packing adds. Both are 0 in the padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ids {
    /// From 0 in each document.
    Positions,
    /// The documents of a row, from 1.
    Segments,
}

impl Ids {
    /// Fills rows of `len` items from their boundaries. `number_rows` in `kernels/lists.cu` does the same.
    pub(crate) fn fill(self, boundaries: &[u64], len: usize, rows: &mut [i32]) {
        for (words, row) in boundaries.chunks(boundary_words(len)).zip(rows.chunks_mut(len)) {
            let mut start = 0;
            let mut number = 0;
            for (index, mut word) in words.iter().copied().enumerate() {
                while word != 0 {
                    let end = index * u64::BITS as usize + word.trailing_zeros() as usize + 1;
                    word &= word - 1;
                    number += 1;
                    match self {
                        Self::Positions => row[start..end].iter_mut().zip(0..).for_each(|(id, next)| *id = next),
                        Self::Segments => row[start..end].fill(number),
                    }
                    start = end;
                }
            }
            row[start..].fill(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documents_are_numbered_row_by_row_and_padding_is_zero() {
        let filled = |ids: Ids| {
            let mut rows = [9; 10];
            ids.fill(&[0b00110, 0b10000], 5, &mut rows);
            rows
        };
        assert_eq!(filled(Ids::Positions), [0, 1, 0, 0, 0, 0, 1, 2, 3, 4]);
        assert_eq!(filled(Ids::Segments), [1, 1, 2, 0, 0, 1, 1, 1, 1, 1]);
    }
}
