//! The user's choices that shape the order.

use std::str::FromStr;

use crate::error::err;
use crate::{Error, Result};

/// The order of the rows in an epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Shuffle {
    /// As stored.
    None,
    /// Any row may come next. For data that the page cache holds.
    Full,
    /// Rows are drawn from many chunks at once, and chunks are read whole. For data of any size; data that is no
    /// larger than the window is shuffled in full.
    #[default]
    Window,
}

/// Reads `none`, `full` or `window`.
impl FromStr for Shuffle {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "none" => Ok(Self::None),
            "full" => Ok(Self::Full),
            "window" => Ok(Self::Window),
            _ => Err(err!(InvalidArgument, "unknown shuffle {text:?}; choose none, full or window")),
        }
    }
}

/// What happens to an epoch's last global batch if rows are lacking to fill it. Every rank takes the same number of
/// steps under each rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LastBatch {
    /// Each row comes exactly once, so a rank's last batch may be short or empty.
    Keep,
    /// The remaining rows are left out.
    Drop,
    /// The remaining rows are repeated to fill it. Every batch gains the column [`REPEATED`](crate::loader::REPEATED).
    Pad,
    /// Each row comes once and no batch is empty: if the last step would have fewer rows than there are ranks, the
    /// last two share theirs. A row is repeated only if some rank could not otherwise have one. Every batch gains the
    /// column [`REPEATED`](crate::loader::REPEATED).
    Even,
}

/// Reads `keep`, `drop`, `pad` or `even`.
impl FromStr for LastBatch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "keep" => Ok(Self::Keep),
            "drop" => Ok(Self::Drop),
            "pad" => Ok(Self::Pad),
            "even" => Ok(Self::Even),
            _ => Err(err!(InvalidArgument, "unknown rule {text:?} for the last batch; choose keep, drop, pad or even")),
        }
    }
}
