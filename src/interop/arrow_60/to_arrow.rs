//! Columns as Arrow arrays.

use std::sync::Arc;

use arrow_array::{Array as _, ArrayRef, RecordBatch, RecordBatchOptions, StringArray, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::{ArrayData, ArrayDataBuilder};
use arrow_schema::{DataType, Field, Schema, TimeUnit as Unit};

use super::dictionaries::note_names;
use super::{SPARSE_WIDTH_KEY, from_arrow_error};
use crate::error::{ensure, err};
use crate::interop::widen::widen_to_f32;
use crate::{Array, Batch, Column, DType, LogicalType, Result, TimeUnit};

pub(super) static NUMBERS: [(DType, DataType); 11] = [
    (DType::U8, DataType::UInt8),
    (DType::U16, DataType::UInt16),
    (DType::U32, DataType::UInt32),
    (DType::U64, DataType::UInt64),
    (DType::I8, DataType::Int8),
    (DType::I16, DataType::Int16),
    (DType::I32, DataType::Int32),
    (DType::I64, DataType::Int64),
    (DType::F16, DataType::Float16),
    (DType::F32, DataType::Float32),
    (DType::F64, DataType::Float64),
];

/// Which of Arrow's forms a column takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ToArrow {
    /// 64-bit offsets, which are shared, in place of 32-bit ones.
    pub(crate) large: bool,
    /// Parquet has no times in seconds, and its dictionaries keep no order.
    pub(crate) is_parquet: bool,
    /// One fixed-size list for all the dimensions of a row.
    pub(crate) is_tensor: bool,
    /// Integers for categories, in place of a dictionary.
    pub(crate) bare_codes: bool,
}

pub(crate) fn record_batch(batch: &Batch, form_of: impl Fn(&str) -> ToArrow) -> Result<RecordBatch> {
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for (name, column) in batch.columns() {
        let form = form_of(name);
        let array = form.array(column).map_err(|error| error.in_column(name))?;
        let mut field = form.field(name, array.data_type(), column.logical_type());
        if let LogicalType::SparseIndices(width) = column.logical_type() {
            field.metadata_mut().insert(SPARSE_WIDTH_KEY.to_owned(), width.to_string());
        }
        fields.push(field);
        arrays.push(array);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.rows()));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options).map_err(from_arrow_error)
}

impl ToArrow {
    pub(super) const SHARING: Self = Self { large: true, is_parquet: false, is_tensor: false, bare_codes: false };

    pub(super) fn array(self, column: &Column) -> Result<ArrayRef> {
        let (values, logical_type) = (column.values(), column.logical_type());
        let mut level = column.depth();
        let mut inner = match (logical_type, values.shape()) {
            (LogicalType::Text | LogicalType::Bytes, [_]) => {
                level -= 1;
                let data_type = match (logical_type, self.large) {
                    (LogicalType::Text, false) => DataType::Utf8,
                    (LogicalType::Text, true) => DataType::LargeUtf8,
                    (_, false) => DataType::Binary,
                    (_, true) => DataType::LargeBinary,
                };
                self.ragged(data_type, column, level)?.add_buffer(values.bytes().clone().into())
            }
            (LogicalType::Bytes, [shape @ .., size]) => self.shaped(binary(values, *size)?, shape, logical_type)?,
            (_, &[rows, ref shape @ ..]) if self.is_tensor => {
                self.shaped(self.scalars(values, logical_type)?, &[rows, shape.iter().product()], logical_type)?
            }
            (_, shape) => self.shaped(self.scalars(values, logical_type)?, shape, logical_type)?,
        };
        loop {
            let mask = column.validity(level).map(|present| NullBuffer::new(bits(bytemuck::cast_slice(present))));
            let items = build(inner.nulls(mask))?;
            if level == 0 {
                return Ok(make_array(items));
            }
            level -= 1;
            let list = if self.large { DataType::LargeList } else { DataType::List };
            inner = self.ragged(list(self.item_field(&items, logical_type)), column, level)?.add_child_data(items);
        }
    }

    fn ragged(self, data_type: DataType, column: &Column, level: usize) -> Result<ArrayDataBuilder> {
        let offsets = &column.offsets()[level];
        let buffer = if self.large {
            offsets.clone().into()
        } else {
            size_in_i32(column.items_at(level + 1))?;
            offsets.iter().map(|&offset| offset as i32).collect()
        };
        Ok(ArrayData::builder(data_type).len(offsets.len() - 1).add_buffer(buffer))
    }

    /// Every element of `values`, flat.
    fn scalars(self, values: &Array, logical_type: &LogicalType) -> Result<ArrayDataBuilder> {
        let flat = |data_type, len, buffer| ArrayData::builder(data_type).len(len).add_buffer(buffer);
        let (len, shared) = (values.len(), || Buffer::from(values.bytes().clone()));
        if let Some((data_type, factor)) = self.temporal(logical_type) {
            let buffer = ticks(values, factor, data_type.primitive_width() == Some(4))?;
            return Ok(flat(data_type, len, buffer));
        }
        if let Some(categories) = logical_type.categories().filter(|_| !self.bare_codes) {
            size_in_i32(categories.names().map(str::len).sum())?;
            let keys = NUMBERS.iter().find(|(dtype, _)| *dtype == values.dtype()).expect("codes are integers");
            let data_type = DataType::Dictionary(Box::new(keys.1.clone()), Box::new(DataType::Utf8));
            let names = StringArray::from_iter_values(categories.names());
            return Ok(flat(data_type, len, shared()).add_child_data(names.into_data()));
        }
        let pairs = |data_type| self.shaped(flat(data_type, 2 * len, shared()), &[len, 2], logical_type);
        Ok(match values.dtype() {
            DType::Bool => flat(DataType::Boolean, len, bits(values.bytes()).into_inner()),
            DType::Complex64 => pairs(DataType::Float32)?,
            DType::Complex128 => pairs(DataType::Float64)?,
            DType::Struct(size) => flat(DataType::FixedSizeBinary(size.into()), len, shared()),
            dtype => match NUMBERS.iter().find(|(candidate, _)| *candidate == dtype) {
                Some((_, data_type)) => flat(data_type.clone(), len, shared()),
                None => flat(DataType::Float32, len, widen_to_f32(values)?.into_bytes().into()),
            },
        })
    }

    /// Wraps flat items in a fixed-size list for each dimension but the first.
    fn shaped(self, mut inner: ArrayDataBuilder, shape: &[usize], meaning: &LogicalType) -> Result<ArrayDataBuilder> {
        for dimension in (1..shape.len()).rev() {
            let items = build(inner)?;
            let data_type = DataType::FixedSizeList(self.item_field(&items, meaning), size_in_i32(shape[dimension])?);
            inner = ArrayData::builder(data_type).len(shape[..dimension].iter().product()).add_child_data(items);
        }
        Ok(inner)
    }

    fn item_field(self, items: &ArrayData, logical_type: &LogicalType) -> Arc<Field> {
        Arc::new(self.field(Field::LIST_FIELD_DEFAULT_NAME, items.data_type(), logical_type))
    }

    fn field(self, name: &str, data_type: &DataType, logical_type: &LogicalType) -> Field {
        let mut field = Field::new(name, data_type.clone(), true);
        match logical_type.categories().filter(|_| matches!(data_type, DataType::Dictionary(..))) {
            Some(categories) if self.is_parquet => note_names(&mut field, categories),
            Some(categories) => field = field.with_dict_is_ordered(categories.is_ordered()),
            None => {}
        }
        field
    }

    /// Arrow's type for a date or a time, and how many of its ticks make one of ours.
    fn temporal(self, logical_type: &LogicalType) -> Option<(DataType, i64)> {
        let nearest = |unit: &TimeUnit, has_seconds: bool| match unit {
            TimeUnit::Day if has_seconds => (Unit::Second, 86_400),
            TimeUnit::Day => (Unit::Millisecond, 86_400_000),
            TimeUnit::Second if has_seconds => (Unit::Second, 1),
            TimeUnit::Second => (Unit::Millisecond, 1000),
            TimeUnit::Millisecond => (Unit::Millisecond, 1),
            TimeUnit::Microsecond => (Unit::Microsecond, 1),
            TimeUnit::Nanosecond => (Unit::Nanosecond, 1),
        };
        let has_seconds = !self.is_parquet;
        let timestamp = |(unit, factor), zone| (DataType::Timestamp(unit, zone), factor);
        Some(match logical_type {
            LogicalType::Timestamp(unit, zone) => timestamp(nearest(unit, has_seconds), zone.clone()),
            LogicalType::Date(TimeUnit::Day) => (DataType::Date32, 1),
            LogicalType::Date(unit) => match nearest(unit, false) {
                (Unit::Millisecond, factor) => (DataType::Date64, factor),
                finer => timestamp(finer, None),
            },
            LogicalType::Time(unit) => match nearest(unit, has_seconds) {
                (unit @ (Unit::Second | Unit::Millisecond), factor) => (DataType::Time32(unit), factor),
                (unit, factor) => (DataType::Time64(unit), factor),
            },
            LogicalType::Duration(unit) => {
                let (unit, factor) = nearest(unit, true);
                (DataType::Duration(unit), factor)
            }
            _ => return None,
        })
    }
}

/// Ticks times `factor`, as `i32` if `narrow` and as `i64` if not.
fn ticks(values: &Array, factor: i64, narrow: bool) -> Result<Buffer> {
    let is_narrow = values.dtype() == DType::I32;
    if factor == 1 && is_narrow == narrow {
        return Ok(values.bytes().clone().into());
    }
    let wide =
        if is_narrow { values.view::<i32>()?.iter().map(|&tick| tick.into()).collect() } else { values.view()? };
    let scaled = wide.iter().map(|&tick: &i64| tick.checked_mul(factor));
    let buffer = if narrow {
        scaled.map(|tick| i32::try_from(tick?).ok()).collect::<Option<Vec<_>>>().map(Buffer::from_vec)
    } else {
        scaled.collect::<Option<Vec<_>>>().map(Buffer::from_vec)
    };
    buffer.ok_or_else(|| err!(ValueOutOfRange, "a date or time lies outside Arrow's range"))
}

fn binary(values: &Array, size: usize) -> Result<ArrayDataBuilder> {
    let len = values.shape().iter().rev().skip(1).product();
    let builder = ArrayData::builder(DataType::FixedSizeBinary(size_in_i32(size)?));
    Ok(builder.len(len).add_buffer(values.bytes().clone().into()))
}

fn build(builder: ArrayDataBuilder) -> Result<ArrayData> {
    builder.build().map_err(from_arrow_error)
}

fn bits(flags: &[u8]) -> BooleanBuffer {
    BooleanBuffer::collect_bool(flags.len(), |index| flags[index] != 0)
}

fn size_in_i32(size: usize) -> Result<i32> {
    ensure!(size <= i32::MAX as usize, Limit, "{size} items are more than Arrow's 32-bit sizes can count");
    Ok(size as i32)
}
