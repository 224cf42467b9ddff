//! Arrow arrays as columns.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{ByteArrayType, Int16Type, Int32Type, Int64Type, RunEndIndexType};
use arrow_array::{Array as _, ArrayRef, GenericByteArray, OffsetSizeTrait, RecordBatch, UInt64Array};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field};

use super::decimals::decimals;
use super::dictionaries::{Dictionaries, class_labels, is_of_strings, is_undecoded_categories};
use super::extensions::{Tensor, is_period, period_starts};
use super::form::{Form, Wanted};
use super::media::check_holds_its_media;
use super::notes::TableNotes;
use super::{SPARSE_WIDTH_KEY, from_arrow_error};
use crate::batch::vocabulary::as_text;
use crate::error::err;
use crate::{Array, Batch, Bool, Column, DType, LogicalType, RefResourceView, RefResourceViewMut, Result, TimeUnit};

type Named = Vec<(String, Column)>;

/// Converts the batches of one table.
#[derive(Clone, Debug, Default)]
pub(crate) struct FromArrow {
    /// Columns whose fixed-size lists become ragged, because a shape has no mask for the values within it.
    pub(crate) ragged: BTreeSet<String>,
    notes: Arc<TableNotes>,
    dictionaries: Dictionaries,
}

impl FromArrow {
    pub(crate) fn new(notes: Arc<TableNotes>) -> Self {
        Self { notes, ..Self::default() }
    }

    pub(super) fn notes(&self) -> &Arc<TableNotes> {
        &self.notes
    }

    pub(crate) fn batch(&mut self, batch: &RecordBatch, wanted: Wanted<'_>) -> Result<Batch> {
        let mut columns = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            columns.extend(self.field(field, array, wanted)?);
        }
        Batch::new(columns)
    }

    pub(crate) fn field(&mut self, field: &Field, array: &ArrayRef, wanted: Wanted<'_>) -> Result<Named> {
        let columns = self.convert(field.name(), field, array, None, wanted)?;
        match field.metadata().get(SPARSE_WIDTH_KEY).and_then(|width| width.parse().ok()) {
            Some(width) => map(columns, |column| column.with_logical_type(LogicalType::SparseIndices(width))),
            None => Ok(columns),
        }
    }

    /// `outer` is the mask of the structs around the array, whose missing rows are missing in each of their fields.
    fn convert(
        &mut self,
        name: &str,
        field: &Field,
        array: &ArrayRef,
        outer: Option<&NullBuffer>,
        wanted: Wanted<'_>,
    ) -> Result<Named> {
        let nulls = NullBuffer::union(outer, array.nulls());
        let nulls = nulls.as_ref().filter(|nulls| nulls.null_count() > 0);
        if !is_of_strings(array.data_type())
            && let Some(plain) = decoded(array).map_err(|error| error.in_column(name))?
        {
            return self.convert(name, field, &plain, nulls, wanted);
        }
        let mut nest = |item: &Field, (items, offsets): (ArrayRef, RefResourceView<u64>)| {
            map(self.convert(name, item, &items, None, wanted)?, |column| column.nest(offsets.clone()))
        };
        let columns = match array.data_type() {
            DataType::Struct(fields) => {
                if self.notes.media.contains(name) && wanted(&format!("{name}.bytes")).is_some() {
                    check_holds_its_media(array.as_struct(), nulls).map_err(|error| error.in_column(name))?;
                }
                let mut columns = Vec::new();
                for (field, child) in fields.iter().zip(array.as_struct().columns()) {
                    columns.extend(self.convert(&format!("{name}.{}", field.name()), field, child, nulls, wanted)?);
                }
                return Ok(columns);
            }
            DataType::List(item) => nest(item, list_parts::<i32>(array))?,
            DataType::LargeList(item) => nest(item, list_parts::<i64>(array))?,
            DataType::ListView(item) => nest(item, list_view_parts::<i32>(array)?)?,
            DataType::LargeListView(item) => nest(item, list_view_parts::<i64>(array)?)?,
            DataType::FixedSizeList(item, size) => {
                let items = self.convert(name, item, array.as_fixed_size_list().values(), None, wanted)?;
                let shaped = items.into_iter().map(|(name, items)| {
                    let tensor = Tensor::of(field, *size as usize);
                    let column = tensor.and_then(|tensor| self.shape(&name, items, array.len(), &tensor, nulls));
                    column.map_err(|error| error.in_column(&name)).map(|column| (name, column))
                });
                shaped.collect::<Result<_>>()?
            }
            _ => {
                let Some(form) = wanted(name) else { return Ok(Vec::new()) };
                let column = self.leaf(name, field, array, nulls, form).map_err(|error| error.in_column(name))?;
                return Ok(vec![(name.to_owned(), column)]);
            }
        };
        map(columns, |column| masked(column, nulls))
    }

    /// Groups items into rows of a shape.
    fn shape(
        &mut self,
        name: &str,
        items: Column,
        rows: usize,
        tensor: &Tensor,
        nulls: Option<&NullBuffer>,
    ) -> Result<Column> {
        let size: usize = tensor.shape.iter().product();
        let mut items = tensor.in_order(items.slice(..rows * size)?)?;
        let lacks_item_in_present_row = items.validity(0).is_some_and(|present| {
            let is_row_present = |item| nulls.is_none_or(|nulls| nulls.is_valid(item / size));
            present.iter().enumerate().any(|(item, flag)| !flag.get() && is_row_present(item))
        });
        if items.depth() == 0 && lacks_item_in_present_row {
            self.ragged.insert(name.to_owned());
        }
        if items.depth() > 0 || self.ragged.contains(name) {
            for (dimension, len) in tensor.shape.iter().enumerate().rev() {
                let lists = rows * tensor.shape[..dimension].iter().product::<usize>();
                items = items.nest((0..=lists).map(|list| (list * len) as u64).collect::<Vec<_>>())?;
            }
            return Ok(items);
        }
        let shape = [&[rows], &tensor.shape[..], items.item_shape()].concat();
        let logical_type = items.logical_type().clone();
        Ok(Column::new(items.into_values().reshape(&shape)?)?.labelled(logical_type))
    }

    /// An array without children, with its mask and its meaning.
    fn leaf(
        &mut self,
        name: &str,
        field: &Field,
        array: &ArrayRef,
        nulls: Option<&NullBuffer>,
        form: Form,
    ) -> Result<Column> {
        if let Some(dictionary) = array.as_any_dictionary_opt() {
            if form != Form::Natural {
                let text = take(dictionary.values(), dictionary.keys())?;
                return masked(stored(&text)?, NullBuffer::union(nulls, text.nulls()).as_ref());
            }
            let keys = masked(stored(dictionary.keys())?, nulls)?;
            let values = dictionary.values();
            return self.dictionaries.categories(name, field, &keys, values, || stored(values));
        }
        if form == Form::Natural && is_undecoded_categories(field) {
            let keys = masked((0..array.len() as i64).collect::<Vec<_>>().into(), nulls)?;
            return self.dictionaries.categories(name, field, &keys, array, || stored(array));
        }
        if array.data_type().is_decimal() {
            return masked(decimals(array, nulls, form)?, nulls);
        }
        let column = masked(stored(array)?, nulls)?;
        if !array.data_type().is_integer() {
            return Ok(column);
        }
        match (self.notes.class_labels.get(name), form) {
            (Some(names), Form::Natural) => class_labels(column, names),
            (Some(names), Form::Text) => as_text(&class_labels(column, names)?),
            _ if is_period(field) => period_starts(field, &column),
            _ => Ok(column),
        }
    }
}

fn masked(column: Column, nulls: Option<&NullBuffer>) -> Result<Column> {
    match nulls.filter(|_| column.validity(0).is_none()) {
        Some(nulls) => column.with_validity(nulls.iter().map(Bool::from).collect::<RefResourceView<Bool>>()),
        None => Ok(column),
    }
}

/// The values of an array without children. Only one of the null type gets a mask.
fn stored(array: &dyn arrow_array::Array) -> Result<Column> {
    match array.data_type() {
        DataType::Null => Column::from(RefResourceViewMut::<f64>::zeroed(array.len())?.freeze())
            .with_validity(RefResourceView::filled(array.len(), Bool::FALSE)?),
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
        other => {
            let (dtype, logical_type) = primitive(other)?;
            let data = array.to_data();
            let values = data.buffers()[0].slice(data.offset() * dtype.size());
            numbers(values, dtype, &[array.len()])?.with_logical_type(logical_type)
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
