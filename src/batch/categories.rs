//! The names behind a column's codes.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use crate::Result;
use crate::error::ensure;

/// The names of a [`LogicalType::Category`](crate::LogicalType::Category): code `i` stands for name `i`.
///
/// Cloning copies no names.
///
/// ```
/// use resview::{Categories, Column, LogicalType};
///
/// let animals = Categories::new(["cat", "dog"])?;
/// let column = Column::from(vec![1u8, 0, 1]).with_logical_type(LogicalType::Category(animals))?;
/// assert_eq!(column.logical_type().categories().unwrap().name(1), Some("dog"));
/// # Ok::<(), resview::Error>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Categories {
    // `Arc` compares pointers first, so clones are equal at no cost.
    names: Arc<Names>,
    is_ordered: bool,
}

#[derive(Default, PartialEq, Eq, Hash)]
struct Names {
    joined: String,
    ends: Vec<usize>,
}

impl Categories {
    /// Names in the order of their codes. Fails if one is used twice.
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let categories = Self::of_distinct(names);
        let mut seen = HashSet::with_capacity(categories.len());
        for name in categories.names() {
            ensure!(seen.insert(name), InvalidArgument, "two categories are named {name:?}");
        }
        Ok(categories)
    }

    pub(crate) fn of_distinct(distinct: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut names = Names::default();
        for name in distinct {
            names.joined.push_str(name.as_ref());
            names.ends.push(names.joined.len());
        }
        Self { names: Arc::new(names), is_ordered: false }
    }

    /// Says whether the names rise in rank, as "low", "medium" and "high" do.
    #[must_use]
    pub fn ordered(self, is_ordered: bool) -> Self {
        Self { is_ordered, ..self }
    }

    /// Whether the names rise in rank.
    pub fn is_ordered(&self) -> bool {
        self.is_ordered
    }

    /// The number of names.
    pub fn len(&self) -> usize {
        self.names.ends.len()
    }

    /// Whether there are no names, so that every value is missing.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The name that a code stands for.
    pub fn name(&self, code: usize) -> Option<&str> {
        (code < self.len()).then(|| self.name_at(code))
    }

    /// The names, in the order of their codes.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.len()).map(|code| self.name_at(code))
    }

    /// Whether every code of `other` means the same here.
    pub(crate) fn extends(&self, other: &Self) -> bool {
        self.is_ordered == other.is_ordered
            && self.names.joined.starts_with(&other.names.joined)
            && self.names.ends.starts_with(&other.names.ends)
    }

    fn name_at(&self, code: usize) -> &str {
        let Names { joined, ends } = &*self.names;
        let start = code.checked_sub(1).map_or(0, |before| ends[before]);
        &joined[start..ends[code]]
    }
}

impl fmt::Debug for Categories {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_ordered { "OrderedCategories" } else { "Categories" })?;
        f.debug_list().entries(self.names()).finish()
    }
}
