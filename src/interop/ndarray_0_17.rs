//! `ndarray`'s arrays and views.

use ndarray::{ArrayView, ArrayViewD, Dimension};

use crate::error::err;
use crate::{Array, Element, Error, RefResourceView, Result};

/// Borrows the elements in the array's shape. Fails unless `T` is their type and `D` fits the shape.
impl<'a, T: Element, D: Dimension> TryFrom<&'a Array> for ArrayView<'a, T, D> {
    type Error = Error;

    fn try_from(array: &'a Array) -> Result<Self> {
        // This checks the type and the alignment, so the cast below cannot fail.
        let is_empty = array.view::<T>()?.is_empty();
        let elements: &[T] = if is_empty { &[] } else { bytemuck::cast_slice(array.bytes()) };
        ArrayViewD::from_shape(array.shape(), elements).and_then(ArrayViewD::into_dimensionality).map_err(|_| {
            err!(TypeMismatch, "shape {:?} does not have {} dimensions", array.shape(), D::NDIM.unwrap_or_default())
        })
    }
}

/// Adopts the allocation. Copies only if the elements are not in row-major order.
impl<T: Element, D: Dimension> TryFrom<ndarray::Array<T, D>> for Array {
    type Error = Error;

    fn try_from(array: ndarray::Array<T, D>) -> Result<Self> {
        let (shape, len) = (array.shape().to_vec(), array.len());
        let row_major = if array.is_standard_layout() { array } else { array.as_standard_layout().into_owned() };
        let (allocation, first) = row_major.into_raw_vec_and_offset();
        let first = first.unwrap_or(0);
        Self::from(RefResourceView::from(allocation).into_slice(first..first + len)).reshape(&shape)
    }
}
