//! Scalar columns that the window holds together, row by row.
//!
//! Drawing a shuffled row from columns that lie apart misses the cache once for every value. From a bundle it misses
//! once for every few dozen.

use crate::table::ColumnLayout;

/// Two cache lines, which processors fetch together.
pub(super) const MOST_BUNDLE_BYTES: usize = 128;

/// With fewer, rearranging the values costs what it saves.
const FEWEST_COLUMNS: usize = 4;

#[derive(Debug)]
pub(super) struct Bundle {
    /// In rising order.
    pub(super) members: Vec<Member>,
    pub(super) row_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Member {
    pub(super) column: usize,
    pub(super) item_bytes: usize,
    /// Where its value starts in a row of the bundle.
    offset: usize,
}

impl Bundle {
    /// In the order of the columns.
    pub(super) fn all(columns: &[ColumnLayout]) -> Vec<Self> {
        let is_plain = |column: &ColumnLayout| column.field.depth == 0 && !column.field.is_nullable(0);
        let mut bundles: Vec<Self> = Vec::new();
        for (column, layout) in columns.iter().enumerate() {
            let item_bytes = layout.item_bytes;
            if !is_plain(layout) || !matches!(item_bytes, 1 | 2 | 4 | 8) {
                continue;
            }
            if bundles.last().is_none_or(|last| last.row_bytes + item_bytes > MOST_BUNDLE_BYTES) {
                bundles.push(Self { members: Vec::new(), row_bytes: 0 });
            }
            let last = bundles.last_mut().expect("there is a bundle with room");
            last.members.push(Member { column, item_bytes, offset: last.row_bytes });
            last.row_bytes += item_bytes;
        }
        bundles.retain(|bundle| bundle.members.len() >= FEWEST_COLUMNS);
        bundles
    }

    /// Fills `rows` from the members' values, which lie one column after another.
    pub(super) fn interleave(&self, columns: &[u8], rows: &mut [u8]) {
        /// These many rows stay in the nearest cache until all their values are written.
        const ROWS_AT_ONCE: usize = 128;
        let count = rows.len() / self.row_bytes;
        for (number, rows) in rows.chunks_mut(ROWS_AT_ONCE * self.row_bytes).enumerate() {
            for member in &self.members {
                let values = &columns[count * member.offset + number * ROWS_AT_ONCE * member.item_bytes..];
                copy_values(member.item_bytes, values, member.item_bytes, &mut rows[member.offset..], self.row_bytes);
            }
        }
    }

    /// Fills `values` with one member's part of each row.
    pub(super) fn extract(&self, member: &Member, rows: &[u8], values: &mut [u8]) {
        let first = rows.get(member.offset..).unwrap_or_default();
        copy_values(member.item_bytes, first, self.row_bytes, values, member.item_bytes);
    }
}

/// Copies a value to the start of each stride of `to`.
fn copy_values(item_bytes: usize, from: &[u8], from_stride: usize, to: &mut [u8], to_stride: usize) {
    #[inline(always)]
    fn copy<const BYTES: usize>(from: &[u8], from_stride: usize, to: &mut [u8], to_stride: usize) {
        for (to, from) in to.chunks_mut(to_stride).zip(from.chunks(from_stride)) {
            to[..BYTES].copy_from_slice(&from[..BYTES]);
        }
    }
    match item_bytes {
        1 => copy::<1>(from, from_stride, to, to_stride),
        2 => copy::<2>(from, from_stride, to, to_stride),
        4 => copy::<4>(from, from_stride, to, to_stride),
        _ => copy::<8>(from, from_stride, to, to_stride),
    }
}
