//! What a conversion from Arrow is asked to make of a column.

use crate::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(any(feature = "arrow-ipc", feature = "parquet")), expect(dead_code))]
pub(crate) enum Form {
    /// Whatever keeps its meaning.
    Natural,
    /// Strings for a dictionary, and bare numbers for class labels.
    Values,
    /// The names of categories, and the digits of decimals.
    Text,
    /// As `Values`, for a caller that goes on to cast them.
    Cast(DType),
}

/// The form of the column with a dotted name, or `None` to leave it out.
pub(crate) type Wanted<'a> = &'a dyn Fn(&str) -> Option<Form>;
