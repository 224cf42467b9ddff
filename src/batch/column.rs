//! One column's rows.

use std::ops::{Range, RangeBounds};

use super::vocabulary::with_shared_names;
use super::{Categories, ColumnBuilder, LogicalType};
use crate::error::{ensure, err};
use crate::view::resolve_range;
use crate::{Array, Bool, Element, Host, RefResourceView, Result, Space};

pub(crate) const MAX_RAGGED_DEPTH: usize = 16;

/// Rows of one type: flat values, under any number of ragged levels, with an optional mask at each level.
///
/// Level 0 is the rows. In a column of ragged depth `d`, each item of a level below `d` is a list of items of the
/// next level, delimited by [`offsets`](Self::offsets); the items of level `d` are the entries along the first
/// dimension of [`values`](Self::values). Offsets always start at 0 and end at the next level's length.
///
/// A missing list is empty, and a missing value is zero, or NaN for floats, so the values can be used without the
/// mask. Cloning copies no elements.
///
/// ```
/// use resview::{Bool, Column};
///
/// // [[1, 2], missing, [3]]
/// let column = Column::ragged(vec![1u16, 2, 3], vec![0, 2, 2, 3])?
///     .with_validity(vec![Bool::TRUE, Bool::FALSE, Bool::TRUE])?;
/// assert_eq!((column.rows(), column.depth()), (3, 1));
/// assert_eq!(&column.row(0)?.values().view::<u16>()?[..], [1, 2]);
/// assert!(!column.is_valid(1));
/// # Ok::<(), resview::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Column<S: Space = Host> {
    values: Array<S>,
    /// Outermost first.
    offsets: Vec<RefResourceView<u64, S>>,
    /// One more than `offsets`.
    validity: Vec<Option<RefResourceView<Bool, S>>>,
    logical_type: LogicalType,
}

impl<S: Space> Column<S> {
    /// A column whose rows are the first dimension of `values`. Fails for a scalar.
    pub fn new(values: impl Into<Array<S>>) -> Result<Self> {
        let values = values.into();
        ensure!(!values.shape().is_empty(), InvalidArgument, "a scalar has no rows; store it as a named array");
        Ok(Self::from_parts(values, Vec::new(), vec![None], LogicalType::Plain))
    }

    /// For parts known to keep the rules in the type's documentation.
    pub(crate) fn from_parts(
        values: Array<S>,
        offsets: Vec<RefResourceView<u64, S>>,
        validity: Vec<Option<RefResourceView<Bool, S>>>,
        logical_type: LogicalType,
    ) -> Self {
        debug_assert_eq!(validity.len(), offsets.len() + 1);
        Self { values, offsets, validity, logical_type }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.items_at(0)
    }

    /// The number of ragged levels: 0 for rows of one size.
    pub fn depth(&self) -> usize {
        self.offsets.len()
    }

    /// The innermost items, along the first dimension.
    pub fn values(&self) -> &Array<S> {
        &self.values
    }

    /// As [`values`](Self::values), giving up the column.
    pub fn into_values(self) -> Array<S> {
        self.values
    }

    /// The shape of one innermost item.
    pub fn item_shape(&self) -> &[usize] {
        &self.values.shape()[1..]
    }

    /// The offsets of each ragged level, outermost first.
    pub fn offsets(&self) -> &[RefResourceView<u64, S>] {
        &self.offsets
    }

    /// Which items of a level are present. `None` means that all are.
    pub fn validity(&self, level: usize) -> Option<&RefResourceView<Bool, S>> {
        self.validity.get(level)?.as_ref()
    }

    /// What the values mean.
    pub fn logical_type(&self) -> &LogicalType {
        &self.logical_type
    }

    pub(crate) fn items_at(&self, level: usize) -> usize {
        self.offsets.get(level).map_or(self.values.shape()[0], |offsets| offsets.len() - 1)
    }

    pub(crate) fn space(&self) -> S {
        self.values.bytes().space()
    }

    /// The bytes of every buffer, in the order that [`with_buffers`](Self::with_buffers) takes them.
    pub(crate) fn buffers(&self) -> impl Iterator<Item = RefResourceView<u8, S>> {
        let offsets = self.offsets.iter().map(|offsets| offsets.clone().into_bytes());
        let masks = self.validity.iter().flatten().map(|mask| mask.clone().into_bytes());
        [self.values.bytes().clone()].into_iter().chain(offsets).chain(masks)
    }

    /// The same column over copies of its [`buffers`](Self::buffers).
    pub(crate) fn with_buffers<D: Space>(
        &self,
        copies: &mut impl Iterator<Item = RefResourceView<u8, D>>,
    ) -> Result<Column<D>> {
        let mut next = || copies.next().expect("one copy for each buffer");
        let values = self.values.with_bytes(next())?;
        let offsets = self.offsets.iter().map(|_| next().into_cast()).collect::<Result<_>>()?;
        let validity = self.validity.iter().map(|mask| mask.as_ref().map(|_| next().into_cast()).transpose());
        Ok(Column::from_parts(values, offsets, validity.collect::<Result<_>>()?, self.logical_type.clone()))
    }
}

impl Column {
    /// A column whose row `i` is the entries `offsets[i]..offsets[i + 1]` of `values`.
    pub fn ragged(values: impl Into<Array>, offsets: impl Into<RefResourceView<u64>>) -> Result<Self> {
        Self::new(values)?.nest(offsets)
    }

    /// A column with one row for each list.
    pub fn lists<T: Element>(lists: impl IntoIterator<Item = impl AsRef<[T]>>) -> Self {
        Self::joining(lists, |list| list.as_ref(), LogicalType::Plain)
    }

    /// A column of strings.
    pub fn text(strings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self::joining(strings, |string| string.as_ref().as_bytes(), LogicalType::Text)
    }

    fn joining<R, T: Element>(
        rows: impl IntoIterator<Item = R>,
        items_of: fn(&R) -> &[T],
        logical: LogicalType,
    ) -> Self {
        let (mut values, mut offsets) = (Vec::new(), vec![0]);
        for row in rows {
            values.extend_from_slice(items_of(&row));
            offsets.push(values.len() as u64);
        }
        Self::from_parts(values.into(), vec![offsets.into()], vec![None, None], logical)
    }

    /// Adds an outer ragged level, whose row `i` is this column's rows `offsets[i]..offsets[i + 1]`.
    ///
    /// The offsets must not decrease or pass the last row. Rows before the first offset or after the last are left out.
    pub fn nest(self, offsets: impl Into<RefResourceView<u64>>) -> Result<Self> {
        ensure!(self.depth() < MAX_RAGGED_DEPTH, Limit, "a column has at most {MAX_RAGGED_DEPTH} ragged levels");
        let offsets = offsets.into();
        let rows = check_offsets(&offsets, self.rows())?;
        let mut nested = self.slice(rows)?;
        nested.offsets.insert(0, starting_at_zero(offsets));
        nested.validity.insert(0, None);
        Ok(nested)
    }

    /// Marks the rows whose flag is false as missing, in place of any earlier mask of the rows.
    ///
    /// Copies the values if a missing row holds anything but the missing value.
    pub fn with_validity(self, present: impl Into<RefResourceView<Bool>>) -> Result<Self> {
        let present = present.into();
        let (flags, rows) = (present.len(), self.rows());
        ensure!(flags == rows, InvalidArgument, "a mask of {flags} flags does not fit {rows} rows");
        let mut column = if self.depth() == 0 { self.blank_values(&present)? } else { self.blank_lists(&present)? };
        column.validity[0] = Some(present);
        Ok(column)
    }

    /// Says what the values mean. Fails if they cannot mean that, as with text that is not UTF-8, a sparse
    /// index outside the width or a code without a name.
    pub fn with_logical_type(self, logical_type: LogicalType) -> Result<Self> {
        logical_type.check_fits(self.values.dtype(), self.item_shape(), self.depth())?;
        let offsets = self.offsets.last().map_or(&[][..], |offsets| offsets);
        logical_type.check_values(self.values.dtype(), self.values.bytes(), offsets)?;
        if logical_type.categories().is_some_and(Categories::is_empty) && !self.values.is_empty() {
            let has_values = self.validity(self.depth()).is_none_or(|present| present.iter().any(|flag| flag.get()));
            ensure!(!has_values, ValueOutOfRange, "there are codes, but no categories");
        }
        Ok(self.labelled(logical_type))
    }

    /// For a type that is known to fit the values.
    pub(crate) fn labelled(self, logical_type: LogicalType) -> Self {
        Self { logical_type, ..self }
    }

    /// The same lists and masks over as many other items, whose missing ones are blank.
    pub(crate) fn over(&self, values: Array, logical_type: LogicalType) -> Self {
        Self::from_parts(values, self.offsets.clone(), self.validity.clone(), logical_type)
    }

    /// Whether a row is present.
    ///
    /// # Panics
    ///
    /// If there is no such row.
    pub fn is_valid(&self, row: usize) -> bool {
        assert!(row < self.rows(), "row {row} is out of bounds for {} rows", self.rows());
        self.validity(0).is_none_or(|present| present[row].get())
    }

    /// Some of the rows. Values and masks are shared; offsets are copied unless they already start at 0.
    pub fn slice(&self, rows: impl RangeBounds<usize>) -> Result<Self> {
        self.slice_from_level(0, resolve_range(rows, self.rows())?)
    }

    /// The items in one row of a ragged column, as a column with one level fewer.
    pub fn row(&self, row: usize) -> Result<Self> {
        ensure!(self.depth() > 0, InvalidArgument, "the column is not ragged");
        let mut items = self.slice_from_level(1, self.items_of_row(row)?)?;
        if items.logical_type.check_fits(items.values.dtype(), items.item_shape(), items.depth()).is_err() {
            items.logical_type = LogicalType::Plain;
        }
        Ok(items)
    }

    /// One row of a column of strings, or `None` if it is missing.
    pub fn text_at(&self, row: usize) -> Result<Option<&str>> {
        let is_text = self.logical_type == LogicalType::Text && self.depth() == 1;
        ensure!(
            is_text,
            TypeMismatch,
            "the rows are {} at ragged depth {}, not strings",
            self.values.dtype(),
            self.depth()
        );
        let text = str::from_utf8(&self.values.bytes()[self.items_of_row(row)?]);
        let text = text.map_err(|_| err!(Malformed, "the text in row {row} is not UTF-8"))?;
        Ok(self.is_valid(row).then_some(text))
    }

    /// The rows of several columns of one type, copied end to end. Categories get the names of all.
    pub fn concat(parts: &[Self]) -> Result<Self> {
        let recoded = with_shared_names(parts)?;
        let parts = recoded.as_deref().unwrap_or(parts);
        let first = parts.first().ok_or_else(|| err!(InvalidArgument, "there are no columns to join"))?;
        ensure!(
            parts.iter().all(|part| part.has_type_of(first)),
            TypeMismatch,
            "columns of different types cannot be joined"
        );
        let mut builder = ColumnBuilder::like(first)?;
        builder.reserve(parts.iter().map(|part| part.values.bytes().len()).sum())?;
        parts.iter().try_for_each(|part| builder.append(part, 0..part.rows()))?;
        builder.finish()
    }

    /// The items of `level + 1` that lie under some items of `level`.
    #[inline]
    pub(crate) fn items_under(&self, level: usize, items: Range<usize>) -> Range<usize> {
        let offsets = &self.offsets[level];
        offsets[items.start] as usize..offsets[items.end] as usize
    }

    fn items_of_row(&self, row: usize) -> Result<Range<usize>> {
        ensure!(row < self.rows(), OutOfBounds, "row {row} is out of bounds for {} rows", self.rows());
        Ok(self.items_under(0, row..row + 1))
    }

    fn has_type_of(&self, other: &Self) -> bool {
        (self.values.dtype(), self.values.struct_name(), self.item_shape(), self.depth(), &self.logical_type)
            == (
                other.values.dtype(),
                other.values.struct_name(),
                other.item_shape(),
                other.depth(),
                &other.logical_type,
            )
    }

    fn slice_from_level(&self, first_level: usize, mut items: Range<usize>) -> Result<Self> {
        let (mut offsets, mut validity) = (Vec::new(), Vec::new());
        for level in first_level..=self.depth() {
            validity.push(self.validity(level).map(|present| present.slice(items.clone())));
            if level < self.depth() {
                offsets.push(starting_at_zero(self.offsets[level].slice(items.start..=items.end)));
                items = self.items_under(level, items);
            }
        }
        Ok(Self::from_parts(self.values.slice(items)?, offsets, validity, self.logical_type.clone()))
    }

    fn blank_values(self, present: &[Bool]) -> Result<Self> {
        let row_bytes = self.values.row_bytes();
        if self.values.is_empty() || missing_rows(present).next().is_none() {
            return Ok(self);
        }
        let blank = self.values.dtype().missing_value().repeat(row_bytes / self.values.dtype().size());
        let span = |row: usize| row * row_bytes..(row + 1) * row_bytes;
        if missing_rows(present).all(|row| self.values.bytes()[span(row)] == blank) {
            return Ok(self);
        }
        let mut copy = RefResourceView::copy_of(self.values.bytes())?;
        let bytes = copy.as_mut_slice()?;
        missing_rows(present).for_each(|row| bytes[span(row)].copy_from_slice(&blank));
        Ok(Self { values: self.values.with_bytes(copy)?, ..self })
    }

    fn blank_lists(self, present: &[Bool]) -> Result<Self> {
        if missing_rows(present).all(|row| self.items_under(0, row..row + 1).is_empty()) {
            return Ok(self);
        }
        let mut builder = ColumnBuilder::like(&self)?;
        for (row, flag) in present.iter().enumerate() {
            if flag.get() { builder.append(&self, row..row + 1)? } else { builder.append_empty_list() }
        }
        builder.finish()
    }
}

fn missing_rows(present: &[Bool]) -> impl Iterator<Item = usize> {
    present.iter().enumerate().filter(|(_, flag)| !flag.get()).map(|(row, _)| row)
}

/// The items that the offsets span, if they never decrease and stay within `items`.
pub(crate) fn check_offsets(offsets: &[u64], items: usize) -> Result<Range<usize>> {
    let (Some(&first), Some(&last)) = (offsets.first(), offsets.last()) else {
        return Err(err!(InvalidArgument, "offsets need one entry more than there are rows"));
    };
    if !offsets.is_sorted() {
        let row = offsets.windows(2).position(|pair| pair[0] > pair[1]).unwrap_or(0);
        return Err(err!(
            InvalidArgument,
            "offsets decrease from {} to {} at row {row}",
            offsets[row],
            offsets[row + 1]
        ));
    }
    ensure!(last <= items as u64, OutOfBounds, "offsets end at {last}, past the {items} items under them");
    Ok(first as usize..last as usize)
}

pub(crate) fn starting_at_zero(offsets: RefResourceView<u64>) -> RefResourceView<u64> {
    match offsets[0] {
        0 => offsets,
        first => offsets.iter().map(|offset| offset - first).collect(),
    }
}

/// One value a row.
impl<T: Element, S: Space> From<RefResourceView<T, S>> for Column<S> {
    fn from(values: RefResourceView<T, S>) -> Self {
        Self::from_parts(values.into(), Vec::new(), vec![None], LogicalType::Plain)
    }
}

/// One value a row.
impl<T: Element> From<Vec<T>> for Column {
    fn from(values: Vec<T>) -> Self {
        RefResourceView::from(values).into()
    }
}

/// Equal in type and bits. No mask equals a mask that is all true.
impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        let same_mask = |level| match (self.validity(level), other.validity(level)) {
            (Some(left), Some(right)) => left == right,
            (left, right) => left.or(right).is_none_or(|present| missing_rows(present).next().is_none()),
        };
        (&self.values, &self.offsets, &self.logical_type) == (&other.values, &other.offsets, &other.logical_type)
            && (0..=self.depth()).all(same_mask)
    }
}
