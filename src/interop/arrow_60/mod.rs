//! Arrow buffers, arrays and record batches.
//!
//! Numbers and the bytes of strings are shared in both directions. Masks and booleans are copied, since Arrow packs
//! them into bits, and so are 32-bit offsets. Values are also copied if a missing one is not already zero or NaN.
//!
//! ```
//! use arrow_array::RecordBatch;
//! use resview::{Batch, Column};
//!
//! let batch = Batch::new([("tokens", Column::ragged(vec![1u16, 2, 3], vec![0, 1, 3])?)])?;
//! let arrow = RecordBatch::try_from(&batch)?;
//! let back = Batch::try_from(&arrow)?;
//! assert_eq!(back, batch);
//! assert_eq!(back.values::<u16>("tokens")?.as_ptr(), batch.values::<u16>("tokens")?.as_ptr());
//! # Ok::<(), resview::Error>(())
//! ```

mod decimals;
pub(crate) mod dictionaries;
pub(crate) mod extensions;
pub(crate) mod form;
mod from_arrow;
mod media;
pub(crate) mod notes;
mod stream;
mod structs;
mod to_arrow;

pub(crate) use from_arrow::FromArrow;
pub use stream::Batches;
pub use structs::{struct_metadata, with_structs};
pub(crate) use to_arrow::{ToArrow, record_batch};

use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::{ArrowNativeType, Buffer, ScalarBuffer};
use arrow_schema::{ArrowError, Field};

use self::form::Form;
use super::shared_bytes::adopt;
use crate::error::err;
use crate::{Batch, Column, Element, Error, RefResourceView, Result};

/// The key in a field's metadata that keeps [`LogicalType::SparseIndices`](crate::LogicalType::SparseIndices).
const SPARSE_WIDTH_KEY: &str = "resview.sparse_width";

/// Shares the bytes. The view is never writable.
impl From<Buffer> for RefResourceView<u8> {
    fn from(buffer: Buffer) -> Self {
        // SAFETY: a `Buffer` points at immutable memory that it keeps alive.
        unsafe { adopt(buffer) }
    }
}

/// Shares the elements. The view is never writable.
impl<T: Element + ArrowNativeType> From<ScalarBuffer<T>> for RefResourceView<T> {
    fn from(buffer: ScalarBuffer<T>) -> Self {
        RefResourceView::<u8>::from(buffer.into_inner()).into_cast().expect("a ScalarBuffer is aligned")
    }
}

/// Shares the elements' bytes, keeping the view's resource alive.
impl<T: Element> From<RefResourceView<T>> for Buffer {
    fn from(view: RefResourceView<T>) -> Self {
        if view.is_empty() {
            // Arrow checks the alignment even of an empty buffer, and its own is aligned for every type.
            return Self::default();
        }
        let bytes = view.into_bytes();
        let (start, len) = (NonNull::from(&bytes[..]).cast(), bytes.len());
        // SAFETY: the owner is a view of exactly these bytes, so they stay allocated and nothing can write to them.
        unsafe { Self::from_custom_allocation(start, len, Arc::new(bytes)) }
    }
}

/// Shares the elements, keeping the view's resource alive.
impl<T: Element + ArrowNativeType> From<RefResourceView<T>> for ScalarBuffer<T> {
    fn from(view: RefResourceView<T>) -> Self {
        Buffer::from(view).into()
    }
}

/// Lists become ragged levels, fixed-size lists shapes, and structs dotted names. Dictionaries of strings become
/// categories, and decimals `i64` or `f64` if that changes no value. pandas' unnamed index of integers is left out. Maps,
/// unions and intervals are refused by column name. For the batches of one table, [`Batches`] is faster.
impl TryFrom<&RecordBatch> for Batch {
    type Error = Error;

    fn try_from(batch: &RecordBatch) -> Result<Self> {
        Batches::new(batch.schema_ref(), [Ok(batch.clone())].into_iter()).next().expect("one batch gives one")
    }
}

/// As for a [`RecordBatch`], but an array of structs is refused, since it makes several columns.
impl TryFrom<&ArrayRef> for Column {
    type Error = Error;

    fn try_from(array: &ArrayRef) -> Result<Self> {
        let field = Field::new("array", array.data_type().clone(), true);
        match <[_; 1]>::try_from(FromArrow::default().field(&field, array, &|_| Some(Form::Natural))?) {
            Ok([(name, column)]) if name == "array" => Ok(column),
            _ => Err(err!(TypeMismatch, "an array of structs is not one column; convert a record batch")),
        }
    }
}

/// Ragged levels become large lists and shapes become fixed-size lists, and categories dictionaries. Every field is
/// nullable, so batches of one dataset have one schema. `bf16` and 8-bit floats widen to `f32`, complex numbers become pairs, and structs bytes.
impl TryFrom<&Batch> for RecordBatch {
    type Error = Error;

    fn try_from(batch: &Batch) -> Result<Self> {
        record_batch(batch, |_| ToArrow::SHARING)
    }
}

/// As for a [`Batch`].
impl TryFrom<&Column> for ArrayRef {
    type Error = Error;

    fn try_from(column: &Column) -> Result<Self> {
        ToArrow::SHARING.array(column)
    }
}

pub(crate) fn from_arrow_error(error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, error) => error.into(),
        other => err!(Malformed, "{other}"),
    }
}
