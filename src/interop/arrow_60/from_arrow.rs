//! Arrow arrays as columns.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    ByteArrayType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType, Int16Type, Int32Type,
    Int64Type, RunEndIndexType,
};
use arrow_array::{Array as _, ArrayRef, GenericByteArray, OffsetSizeTrait, RecordBatch, UInt64Array};
use arrow_buffer::{ArrowNativeType, Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field};

use super::{SPARSE_WIDTH_KEY, from_arrow_error};
use crate::error::err;
use crate::{Array, Batch, Bool, Column, DType, LogicalType, RefResourceView, RefResourceViewMut, Result, TimeUnit};

type Named = Vec<(String, Column)>;

/// Says whether the column of a dotted name is wanted.
type Wanted<'a> = &'a dyn Fn(&str) -> bool;

/// A conversion, and what it had to change.
#[derive(Clone, Debug, Default)]
pub(crate) struct FromArrow {
    /// Columns whose fixed-size lists become ragged, because a shape has no mask for the values within it.
    pub(crate) ragged: BTreeSet<String>,
    pub(crate) decimals: BTreeSet<String>,
}

impl FromArrow {
    pub(crate) fn batch(&mut self, batch: &RecordBatch, wanted: Wanted<'_>) -> Result<Batch> {
        let mut columns = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            columns.extend(self.field(field, array, wanted)?);
        }
        Batch::new(columns)
    }

    pub(crate) fn field(&mut self, field: &Field, array: &ArrayRef, wanted: Wanted<'_>) -> Result<Named> {
        let columns = self.convert(field.name(), array, None, wanted)?;
        match field.metadata().get(SPARSE_WIDTH_KEY).and_then(|width| width.parse().ok()) {
            Some(width) => map(columns, |column| column.with_logical_type(LogicalType::SparseIndices(width))),
            None => Ok(columns),
        }
    }

    /// `outer` is the mask of the structs around the array, whose missing rows are missing in each of their fields.
    fn convert(
        &mut self,
        name: &str,
        array: &ArrayRef,
        outer: Option<&NullBuffer>,
        wanted: Wanted<'_>,
    ) -> Result<Named> {
        let nulls = NullBuffer::union(outer, array.nulls());
        let nulls = nulls.as_ref().filter(|nulls| nulls.null_count() > 0);
        if let Some(plain) = decoded(array).map_err(|error| error.in_column(name))? {
            return self.convert(name, &plain, nulls, wanted);
        }
        let mut nest = |(items, offsets): (ArrayRef, RefResourceView<u64>)| {
            map(self.convert(name, &items, None, wanted)?, |column| column.nest(offsets.clone()))
        };
        let columns = match array.data_type() {
            DataType::Struct(fields) => {
                let mut columns = Vec::new();
                for (field, child) in fields.iter().zip(array.as_struct().columns()) {
                    columns.extend(self.convert(&format!("{name}.{}", field.name()), child, nulls, wanted)?);
                }
                return Ok(columns);
            }
            DataType::List(_) => nest(list_parts::<i32>(array))?,
            DataType::LargeList(_) => nest(list_parts::<i64>(array))?,
            DataType::ListView(_) => nest(list_view_parts::<i32>(array)?)?,
            DataType::LargeListView(_) => nest(list_view_parts::<i64>(array)?)?,
            DataType::FixedSizeList(_, size) => {
                let items = self.convert(name, array.as_fixed_size_list().values(), None, wanted)?;
                let shaped = items.into_iter().map(|(name, items)| {
                    let column = self.shape(&name, items, array.len(), *size as usize, nulls);
                    column.map_err(|error| error.in_column(&name)).map(|column| (name, column))
                });
                shaped.collect::<Result<_>>()?
            }
            _ if !wanted(name) => Vec::new(),
            _ => vec![(name.to_owned(), self.leaf(name, array).map_err(|error| error.in_column(name))?)],
        };
        let present: Option<RefResourceView<Bool>> = match array.data_type() {
            DataType::Null => Some(RefResourceView::filled(array.len(), Bool::FALSE)?),
            _ => nulls.map(|nulls| nulls.iter().map(Bool::from).collect()),
        };
        match present {
            Some(present) => map(columns, |column| column.with_validity(present.clone())),
            None => Ok(columns),
        }
    }

    /// Groups items into rows of `size`.
    fn shape(
        &mut self,
        name: &str,
        items: Column,
        rows: usize,
        size: usize,
        nulls: Option<&NullBuffer>,
    ) -> Result<Column> {
        let items = items.slice(..rows * size)?;
        let lacks_item_in_present_row = items.validity(0).is_some_and(|present| {
            let is_row_present = |item| nulls.is_none_or(|nulls| nulls.is_valid(item / size));
            present.iter().enumerate().any(|(item, flag)| !flag.get() && is_row_present(item))
        });
        if items.depth() == 0 && lacks_item_in_present_row {
            self.ragged.insert(name.to_owned());
        }
        if items.depth() > 0 || self.ragged.contains(name) {
            return items.nest((0..=rows).map(|row| (row * size) as u64).collect::<Vec<_>>());
        }
        let (shape, logical_type) = ([&[rows, size], items.item_shape()].concat(), items.logical_type().clone());
        Column::new(items.into_values().reshape(&shape)?)?.with_logical_type(logical_type)
    }

    fn leaf(&mut self, name: &str, array: &ArrayRef) -> Result<Column> {
        if array.data_type().is_decimal() {
            self.decimals.insert(name.to_owned());
        }
        match array.data_type() {
            DataType::Null => Ok(RefResourceViewMut::<f64>::zeroed(array.len())?.freeze().into()),
            DataType::Boolean => Ok(array.as_boolean().values().iter().map(Bool::from).collect::<Vec<_>>().into()),
            DataType::Utf8 => strings(array.as_string::<i32>(), LogicalType::Text),
            DataType::LargeUtf8 => strings(array.as_string::<i64>(), LogicalType::Text),
            DataType::Binary => strings(array.as_binary::<i32>(), LogicalType::Bytes),
            DataType::LargeBinary => strings(array.as_binary::<i64>(), LogicalType::Bytes),
            DataType::Utf8View => Ok(Column::text(array.as_string_view().iter().map(Option::unwrap_or_default))),
            DataType::BinaryView => {
                strings(&array.as_binary_view().iter().collect::<arrow_array::LargeBinaryArray>(), LogicalType::Bytes)
            }
            &DataType::FixedSizeBinary(size) => {
                let values = array.as_fixed_size_binary().values().clone();
                numbers(values, DType::U8, &[array.len(), size as usize])?.with_logical_type(LogicalType::Bytes)
            }
            &DataType::Decimal32(_, scale) => Ok(decimals::<Decimal32Type>(array, scale)),
            &DataType::Decimal64(_, scale) => Ok(decimals::<Decimal64Type>(array, scale)),
            &DataType::Decimal128(_, scale) => Ok(decimals::<Decimal128Type>(array, scale)),
            &DataType::Decimal256(_, scale) => Ok(decimals::<Decimal256Type>(array, scale)),
            other => {
                let (dtype, logical_type) = primitive(other)?;
                let data = array.to_data();
                let values = data.buffers()[0].slice(data.offset() * dtype.size());
                numbers(values, dtype, &[array.len()])?.with_logical_type(logical_type)
            }
        }
    }
}

fn map(columns: Named, change: impl Fn(Column) -> Result<Column>) -> Result<Named> {
    let changed = columns.into_iter().map(|(name, column)| match change(column) {
        Ok(column) => Ok((name, column)),
        Err(error) => Err(error.in_column(&name)),
    });
    changed.collect()
}

fn primitive(data_type: &DataType) -> Result<(DType, LogicalType)> {
    use arrow_schema::TimeUnit as Unit;
    let unit = |unit: &Unit| match unit {
        Unit::Second => TimeUnit::Second,
        Unit::Millisecond => TimeUnit::Millisecond,
        Unit::Microsecond => TimeUnit::Microsecond,
        Unit::Nanosecond => TimeUnit::Nanosecond,
    };
    let plain = super::to_arrow::NUMBERS.iter().find(|(_, candidate)| candidate == data_type);
    Ok(match (plain, data_type) {
        (Some((dtype, _)), _) => (*dtype, LogicalType::Plain),
        (_, DataType::Timestamp(tick, zone)) => (DType::I64, LogicalType::Timestamp(unit(tick), zone.clone())),
        (_, DataType::Date32) => (DType::I32, LogicalType::Date(TimeUnit::Day)),
        (_, DataType::Date64) => (DType::I64, LogicalType::Date(TimeUnit::Millisecond)),
        (_, DataType::Time32(tick)) => (DType::I32, LogicalType::Time(unit(tick))),
        (_, DataType::Time64(tick)) => (DType::I64, LogicalType::Time(unit(tick))),
        (_, DataType::Duration(tick)) => (DType::I64, LogicalType::Duration(unit(tick))),
        (_, DataType::Map(..)) => return Err(err!(Unsupported, "a map cannot be stored as a column")),
        (_, DataType::Union(..)) => return Err(err!(Unsupported, "a union cannot be stored as a column")),
        (_, other) => return Err(err!(Unsupported, "{other} cannot be stored as a column")),
    })
}

/// The plain form of a dictionary or a run-length array.
fn decoded(array: &ArrayRef) -> Result<Option<ArrayRef>> {
    fn runs<R: RunEndIndexType>(array: &ArrayRef) -> Option<(&ArrayRef, UInt64Array)> {
        let runs = array.as_run_opt::<R>()?;
        Some((runs.values(), (0..runs.len()).map(|row| runs.get_physical_index(row) as u64).collect()))
    }
    if let Some(dictionary) = array.as_any_dictionary_opt() {
        return take(dictionary.values(), dictionary.keys()).map(Some);
    }
    let runs = runs::<Int16Type>(array).or_else(|| runs::<Int32Type>(array)).or_else(|| runs::<Int64Type>(array));
    runs.map(|(values, indices)| take(values, &indices)).transpose()
}

fn take(values: &ArrayRef, indices: &dyn arrow_array::Array) -> Result<ArrayRef> {
    arrow_select::take::take(values, indices, None).map_err(from_arrow_error)
}

fn numbers(values: Buffer, dtype: DType, shape: &[usize]) -> Result<Column> {
    let bytes = values.slice_with_length(0, shape.iter().product::<usize>() * dtype.size());
    Column::new(Array::from_bytes(bytes.into(), dtype, shape)?)
}

/// The items that offsets span, and the offsets counted from the first of them.
fn rebased<O: OffsetSizeTrait>(offsets: &OffsetBuffer<O>) -> (Range<usize>, RefResourceView<u64>) {
    let items = offsets[0].as_usize()..offsets[offsets.len() - 1].as_usize();
    let shared =
        (O::IS_LARGE && items.start == 0).then(|| RefResourceView::<u8>::from(offsets.inner().inner().clone()));
    let copy = || offsets.iter().map(|offset| (offset.as_usize() - items.start) as u64).collect();
    let offsets = shared.and_then(|bytes| bytes.into_cast().ok()).unwrap_or_else(copy);
    (items, offsets)
}

fn strings<T: ByteArrayType>(array: &GenericByteArray<T>, logical_type: LogicalType) -> Result<Column> {
    let (span, offsets) = rebased(array.offsets());
    let bytes = RefResourceView::<u8>::from(array.values().slice_with_length(span.start, span.len()));
    // Arrow has checked the offsets and the UTF-8.
    Ok(Column::from_parts(bytes.into(), vec![offsets], vec![None, None], logical_type))
}

fn list_parts<O: OffsetSizeTrait>(array: &ArrayRef) -> (ArrayRef, RefResourceView<u64>) {
    let lists = array.as_list::<O>();
    let (items, offsets) = rebased(lists.offsets());
    (lists.values().slice(items.start, items.len()), offsets)
}

fn list_view_parts<O: OffsetSizeTrait>(array: &ArrayRef) -> Result<(ArrayRef, RefResourceView<u64>)> {
    let lists = array.as_list_view::<O>();
    let (mut items, mut offsets) = (Vec::new(), vec![0]);
    for (start, size) in lists.offsets().iter().zip(lists.sizes()) {
        items.extend((start.as_usize() as u64..).take(size.as_usize()));
        offsets.push(items.len() as u64);
    }
    Ok((take(lists.values(), &UInt64Array::from(items))?, offsets.into()))
}

/// The nearest `f64` to each decimal.
fn decimals<T: DecimalType<Native: Display>>(array: &ArrayRef, scale: i8) -> Column {
    // Up to here digits and power are both exact, so that one division rounds correctly.
    let divisor = (0..=22).contains(&scale).then(|| 10u128.pow(scale as u32) as f64);
    let nearest = |digits: &T::Native| match (digits.to_i64(), divisor) {
        (Some(digits), Some(divisor)) if digits.unsigned_abs() <= 1 << 53 => digits as f64 / divisor,
        _ => format!("{digits}e{}", -i32::from(scale)).parse().unwrap_or(f64::NAN),
    };
    array.as_primitive::<T>().values().iter().map(nearest).collect::<Vec<f64>>().into()
}
