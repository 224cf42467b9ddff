//! Tables made of tables. Each maps the rows that it is asked for to those of its sources, and passes their extents on
//! unread.

mod columns;
mod concat;
mod cursor;
mod items;
mod lengths;
mod packed;
mod packing;
mod row_set;
mod subset;
mod windows;

pub(crate) use columns::Columns;
pub(crate) use concat::Concat;
pub(crate) use items::items_of;
pub(crate) use lengths::{for_each_length, for_each_size};
pub(crate) use packed::Packed;
pub use packing::Overflow;
pub(crate) use row_set::{RowSet, Sides};
pub(crate) use subset::{Chosen, Subset};
pub(crate) use windows::TokenWindows;
