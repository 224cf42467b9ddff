//! Casting a column, and stacking columns into a matrix.

use crate::batch::Field;
use crate::batch::reconcile::{Contents, blank};
use crate::compute::{Compute, Cpu, Scaling};
use crate::error::{ensure, err};
use crate::{Array, Bool, Column, DType, ErrorKind, LogicalType, RefResourceViewMut, Result};

/// `first_row` is the column's place in the dataset, for messages.
pub(super) fn cast(column: &Column, dtype: DType, first_row: u64) -> Result<Column> {
    if column.logical_type() == &LogicalType::Text {
        // Some writers call any column text that has no values.
        let numbers = Field::new("", dtype).with_depth(column.depth() - 1);
        let level = Contents::of(column).blank_within(&numbers);
        return blank(column, level.ok_or_else(|| err!(TypeMismatch, "text cannot be cast to {dtype}"))?, &numbers);
    }
    let convert = |column: &Column| Cpu::new().threads(1).convert_column(column, dtype, Scaling::NONE);
    let error = match convert(column) {
        Err(error) if error.kind() == ErrorKind::ValueOutOfRange => error,
        converted => return converted,
    };
    let (mut fitting, mut failing) = (0, column.rows());
    while fitting + 1 < failing {
        let middle = fitting.midpoint(failing);
        if convert(&column.slice(fitting..middle)?).is_ok() { fitting = middle } else { failing = middle }
    }
    let error = convert(&column.slice(fitting..failing)?).err().unwrap_or(error);
    Err(error.with_advice(&format!("it is in row {} of the import, counted from 0", first_row + fitting as u64)))
}

/// The members' values side by side, a row of the matrix for each of their rows.
pub(super) fn stack(name: &str, members: &[(&str, &Column)], dtype: Option<DType>, first_row: u64) -> Result<Column> {
    let rows = members[0].1.rows();
    let stacked_dtype = dtype.unwrap_or_else(|| common_type(members.iter().map(|(_, column)| column.values().dtype())));
    let flatten = |column: &Column| {
        let width = width_of(column, first_row)?;
        let converted = cast(column, stacked_dtype, first_row)?;
        if dtype.is_none() && matches!(column.values().dtype(), DType::I64 | DType::U64) && stacked_dtype == DType::F64
        {
            let is_exact =
                cast(&converted, column.values().dtype(), 0).is_ok_and(|back| back.values() == column.values());
            ensure!(
                is_exact,
                ValueOutOfRange,
                "an integer would be rounded in a stack of f64; --cast {name}=f64 allows that"
            );
        }
        let has_gaps = column.validity(column.depth()).is_some_and(|present| present.contains(&Bool::FALSE));
        ensure!(
            !has_gaps || matches!(stacked_dtype, DType::F16 | DType::BF16 | DType::F32 | DType::F64),
            ValueOutOfRange,
            "a stack of {stacked_dtype} cannot mark a missing value; with --cast {name}=f32 or f64 it becomes NaN"
        );
        Ok((converted.into_values().into_bytes(), width * stacked_dtype.size()))
    };
    let parts =
        members.iter().map(|(member, column)| flatten(column).map_err(|error: crate::Error| error.in_column(member)));
    let parts: Vec<_> = parts.collect::<Result<_>>()?;

    // Rows are filled a tile at a time, so that the part of the matrix being written stays in the cache.
    const TILE_ROWS: usize = 64;
    let row_bytes: usize = parts.iter().map(|(_, bytes)| bytes).sum();
    let mut matrix = RefResourceViewMut::<u8>::zeroed(rows * row_bytes)?;
    for (tile, target) in matrix.chunks_mut((TILE_ROWS * row_bytes).max(1)).enumerate() {
        let mut offset = 0;
        for (values, bytes) in parts.iter().filter(|(_, bytes)| *bytes > 0) {
            scatter(&values[tile * TILE_ROWS * bytes..], *bytes, &mut target[offset..], row_bytes);
            offset += bytes;
        }
    }
    Column::new(Array::from_bytes(matrix.freeze(), stacked_dtype, &[rows, row_bytes / stacked_dtype.size()])?)
}

/// Copies packed items to every `stride` bytes of `target`, until either ends.
pub(super) fn scatter(items: &[u8], item_bytes: usize, target: &mut [u8], stride: usize) {
    #[inline(always)]
    fn copy(items: &[u8], item_bytes: usize, target: &mut [u8], stride: usize) {
        for (item, slot) in items.chunks_exact(item_bytes).zip(target.chunks_mut(stride)) {
            slot[..item_bytes].copy_from_slice(item);
        }
    }
    // A constant size makes each copy one move.
    match item_bytes {
        1 => copy(items, 1, target, stride),
        2 => copy(items, 2, target, stride),
        4 => copy(items, 4, target, stride),
        8 => copy(items, 8, target, stride),
        _ => copy(items, item_bytes, target, stride),
    }
}

/// The values in each row, which must be the same for all.
fn width_of(column: &Column, first_row: u64) -> Result<usize> {
    let mut width: usize = column.item_shape().iter().product();
    for (level, offsets) in column.offsets().iter().enumerate() {
        let len = offsets.get(1).copied().unwrap_or(0);
        if let Some(odd) = offsets.windows(2).position(|pair| pair[1] - pair[0] != len) {
            let place =
                if level == 0 { format!(" (row {} has another)", first_row + odd as u64) } else { String::new() };
            return Err(err!(SchemaMismatch, "lists can be stacked only if all have one length{place}"));
        }
        width *= len as usize;
    }
    Ok(width)
}

/// A type that holds the values of all these. Only a 64-bit integer may not fit it.
fn common_type(dtypes: impl Iterator<Item = DType>) -> DType {
    use DType::{BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    let join = |left, right| match (left, right) {
        _ if left == right => left,
        (Bool, other) | (other, Bool) => other,
        (U8 | U16 | U32 | U64, U64) | (U64, U8 | U16 | U32) => U64,
        (U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64, U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64) => I64,
        (U8 | U16 | I8 | I16 | F16 | BF16 | F32, U8 | U16 | I8 | I16 | F16 | BF16 | F32) => F32,
        _ => F64,
    };
    dtypes.reduce(join).unwrap_or(F64)
}
