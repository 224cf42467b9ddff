//! A view whose element type and shape are known at run time.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use super::{Host, RefResourceView, Space, resolve_range};
use crate::error::{ensure, err};
use crate::{DType, Element, Result};

/// NumPy's limit too.
pub(crate) const MAX_DIMENSIONS: usize = 64;

/// A contiguous, row-major array with a run-time [`DType`] and shape. Cloning copies no elements.
///
/// ```
/// use resview::{Array, DType};
///
/// let images = Array::from(vec![0u8; 3 * 28 * 28]).reshape(&[3, 28, 28])?;
/// assert_eq!(images.dtype(), DType::U8);
/// assert_eq!(images.slice(1..)?.shape(), [2, 28, 28]);
/// assert_eq!(images.view::<u8>()?.len(), 2352);
/// assert!(images.view::<i8>().is_err());
/// # Ok::<(), resview::Error>(())
/// ```
#[derive(Clone)]
pub struct Array<S: Space = Host> {
    bytes: RefResourceView<u8, S>,
    dtype: DType,
    shape: Vec<usize>,
    struct_name: Option<Arc<str>>,
}

/// Bytes in an array. The dimensions must not overflow even where another is zero, so no part of a shape does.
pub(crate) fn byte_len_of(dtype: DType, shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= MAX_DIMENSIONS, Limit, "{} dimensions; the limit is {MAX_DIMENSIONS}", shape.len());
    ensure!(
        dtype.size() > 0 && DType::from_tag(dtype.tag()) == Some(dtype),
        InvalidArgument,
        "a struct must have 1 to 32,767 bytes, not {}",
        dtype.size()
    );
    let extent = shape.iter().try_fold(dtype.size(), |bytes, &dimension| bytes.checked_mul(dimension.max(1)));
    let extent = extent.filter(|&bytes| bytes <= isize::MAX as usize);
    let extent = extent.ok_or_else(|| err!(Limit, "shape {shape:?} of {dtype} overflows the address space"))?;
    Ok(if shape.contains(&0) { 0 } else { extent })
}

impl<S: Space> Array<S> {
    /// Reads `bytes` as an array. Fails unless their length and alignment suit the type and the shape.
    pub fn from_bytes(bytes: RefResourceView<u8, S>, dtype: DType, shape: &[usize]) -> Result<Self> {
        let needed = byte_len_of(dtype, shape)?;
        let present = bytes.len();
        ensure!(needed == present, InvalidArgument, "shape {shape:?} of {dtype} takes {needed} bytes, not {present}");
        ensure!(
            needed == 0 || bytes.as_ptr().addr().is_multiple_of(dtype.alignment()),
            Misaligned,
            "address {:p} is not aligned to {} for {dtype}",
            bytes.as_ptr(),
            dtype.alignment()
        );
        Ok(Self { bytes, dtype, shape: shape.to_vec(), struct_name: None })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The [declared name](Element::NAME) of a struct element type.
    pub fn struct_name(&self) -> Option<&str> {
        self.struct_name.as_deref()
    }

    /// The dimensions; empty for a scalar.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements over all dimensions.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The elements' bytes.
    pub fn bytes(&self) -> &RefResourceView<u8, S> {
        &self.bytes
    }

    /// The elements as `T`, flat. Fails unless `T` is the element type.
    pub fn view<T: Element>(&self) -> Result<RefResourceView<T, S>> {
        check_element::<T>(self.dtype, self.struct_name())?;
        self.bytes.cast()
    }

    /// As [`view`](Self::view), giving up the array so that the view can be [unique](RefResourceView::try_into_mut).
    pub fn into_view<T: Element>(self) -> Result<RefResourceView<T, S>> {
        check_element::<T>(self.dtype, self.struct_name())?;
        self.bytes.into_cast()
    }

    /// As [`bytes`](Self::bytes), giving up the array.
    pub fn into_bytes(self) -> RefResourceView<u8, S> {
        self.bytes
    }

    /// The same elements in another shape.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        Ok(Self { struct_name: self.struct_name, ..Self::from_bytes(self.bytes, self.dtype, shape)? })
    }

    /// A range of the first dimension.
    pub fn slice(&self, rows: impl RangeBounds<usize>) -> Result<Self> {
        ensure!(!self.shape.is_empty(), InvalidArgument, "a scalar has no rows to slice");
        let rows = resolve_range(rows, self.shape[0])?;
        let row_bytes = self.row_bytes();
        self.with_rows(self.bytes.slice(rows.start * row_bytes..rows.end * row_bytes), rows.len())
    }

    /// Bytes in one entry of the first dimension.
    pub(crate) fn row_bytes(&self) -> usize {
        self.shape.iter().skip(1).product::<usize>() * self.dtype.size()
    }

    /// An array of this one's type and trailing shape over other bytes.
    pub(crate) fn with_rows<D: Space>(&self, bytes: RefResourceView<u8, D>, rows: usize) -> Result<Array<D>> {
        let shape: Vec<usize> = [rows].into_iter().chain(self.shape.iter().copied().skip(1)).collect();
        Ok(Array::from_bytes(bytes, self.dtype, &shape)?.with_struct_name(self.struct_name.clone()))
    }

    /// An array of this one's type and shape over other bytes.
    pub(crate) fn with_bytes<D: Space>(&self, bytes: RefResourceView<u8, D>) -> Result<Array<D>> {
        Ok(Array::from_bytes(bytes, self.dtype, &self.shape)?.with_struct_name(self.struct_name.clone()))
    }

    pub(crate) fn with_struct_name(self, struct_name: Option<Arc<str>>) -> Self {
        Self { struct_name, ..self }
    }
}

/// Fails unless `T` is the element type that a tag and, for a struct, a declared name describe.
pub(crate) fn check_element<T: Element>(dtype: DType, struct_name: Option<&str>) -> Result<()> {
    ensure!(
        dtype == T::DTYPE && struct_name.is_none_or(|name| name == T::NAME),
        TypeMismatch,
        "the elements are {}, not {}",
        struct_name.map_or_else(|| dtype.to_string(), |name| format!("{name:?}, a {dtype}")),
        T::NAME
    );
    Ok(())
}

/// A one-dimensional array.
impl<T: Element, S: Space> From<RefResourceView<T, S>> for Array<S> {
    fn from(view: RefResourceView<T, S>) -> Self {
        let struct_name = matches!(T::DTYPE, DType::Struct(_)).then(|| T::NAME.into());
        Self { shape: vec![view.len()], bytes: view.into_bytes(), dtype: T::DTYPE, struct_name }
    }
}

/// A one-dimensional array that adopts the `Vec`.
impl<T: Element> From<Vec<T>> for Array {
    fn from(elements: Vec<T>) -> Self {
        RefResourceView::from(elements).into()
    }
}

/// Equal in type, shape and bits, so a NaN equals itself.
impl PartialEq for Array {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, &self.shape, &self.struct_name, &self.bytes)
            == (other.dtype, &other.shape, &other.struct_name, &other.bytes)
    }
}

impl<S: Space> fmt::Debug for Array<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array({} {:?} on {})", self.dtype, self.shape, self.bytes.resource().location())
    }
}
