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

/// The lengths of one row's documents.
#[inline(always)]
pub(crate) fn document_lengths(words: &[u64]) -> impl Iterator<Item = usize> {
    let mut words = words.iter();
    let mut word = 0u64;
    let mut passed = 0;
    let mut start = 0;
    std::iter::from_fn(move || {
        while word == 0 {
            word = *words.next()?;
            passed += u64::BITS as usize;
        }
        let end = passed + word.trailing_zeros() as usize + 1 - u64::BITS as usize;
        word &= word - 1;
        Some(end - std::mem::replace(&mut start, end))
    })
}

/// Fills rows of `len` items from their boundaries. `number_rows` in `kernels/lists.cu` does the same.
#[inline(always)]
pub(super) fn fill_rows(ids: Ids, boundaries: &[u64], len: usize, rows: &mut [i32]) {
    let mut start = 0;
    for words in boundaries.chunks(boundary_words(len)) {
        let row_end = start + len;
        for (length, number) in document_lengths(words).zip(1..) {
            match ids {
                Ids::Positions => count::<1>(0, length, &mut rows[start..]),
                Ids::Segments => count::<0>(number, length, &mut rows[start..]),
            }
            start += length;
        }
        count::<0>(0, row_end - start, &mut rows[start..]);
        start = row_end;
    }
}

/// Writes `len` numbers from `first` on, and may write anything to the next few items. That lets it store whole cache
/// lines, which is twice as fast.
#[inline(always)]
fn count<const STEP: i32>(first: i32, len: usize, out: &mut [i32]) {
    const LINE: usize = 16;
    let number = |index: usize| first + STEP * index as i32;
    if out.len() < len + LINE {
        return out[..len].iter_mut().enumerate().for_each(|(index, id)| *id = number(index));
    }
    let mut line: [i32; LINE] = std::array::from_fn(number);
    out[..LINE].copy_from_slice(&line);
    let mut done = LINE - out.as_ptr().addr() / size_of::<i32>() % LINE;
    line = line.map(|id| id + STEP * done as i32);
    while done < len {
        out[done..done + LINE].copy_from_slice(&line);
        line = line.map(|id| id + STEP * LINE as i32);
        done += LINE;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documents_are_numbered_row_by_row_and_padding_is_zero() {
        let filled = |ids: Ids| {
            let mut rows = [9; 10];
            fill_rows(ids, &[0b00110, 0b10000], 5, &mut rows);
            rows
        };
        assert_eq!(filled(Ids::Positions), [0, 1, 0, 0, 0, 0, 1, 2, 3, 4]);
        assert_eq!(filled(Ids::Segments), [1, 1, 2, 0, 0, 1, 1, 1, 1, 1]);
    }
}
