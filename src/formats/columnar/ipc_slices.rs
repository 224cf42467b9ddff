//! Reading some rows of an uncompressed Arrow record batch, which may be larger than memory.
//!
//! pyarrow writes a table that it holds in one piece as one record batch, and the Arrow crate decodes only whole ones.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, SchemaRef};

use super::shared_file::SharedFile;
use crate::Result;
use crate::error::err;
use crate::interop::arrow_60::from_arrow_error;

/// Dictionaries by their ids.
pub(super) type Dictionaries = HashMap<i64, ArrayRef>;

pub(super) struct SlicedBatch<'a> {
    schema: &'a SchemaRef,
    columns: Vec<Node>,
}

/// Where one array's buffers are in the file.
struct Node {
    data_type: DataType,
    /// `None` if nothing is missing.
    validity: Option<Range<u64>>,
    buffers: Vec<Range<u64>>,
    children: Vec<Node>,
    dictionary: Option<ArrayData>,
}

impl<'a> SlicedBatch<'a> {
    /// `None` for a batch that only the whole decoder can read, or can say what is wrong with.
    pub(super) fn new(
        batch: arrow_ipc::RecordBatch<'_>,
        body: &Range<u64>,
        schema: &'a SchemaRef,
        dictionaries: &Dictionaries,
    ) -> Option<Self> {
        if batch.compression().is_some() {
            return None;
        }
        let place = |buffer: &arrow_ipc::Buffer| {
            let start = body.start.checked_add(buffer.offset().try_into().ok()?)?;
            Some(start..start.checked_add(buffer.length().try_into().ok()?).filter(|&end| end <= body.end)?)
        };
        let mut buffers = batch.buffers()?.iter().map_while(place);
        let mut has_nulls = batch.nodes()?.iter().map(|node| node.null_count() > 0);
        let columns = schema.fields().iter().map(|field| Node::new(field, &mut has_nulls, &mut buffers, dictionaries));
        Some(Self { schema, columns: columns.collect::<Option<_>>()? })
    }

    pub(super) fn read(&self, bytes: &SharedFile, fields: &[usize], rows: Range<usize>) -> Result<RecordBatch> {
        let arrays = fields.iter().map(|&field| self.columns[field].read(bytes, rows.clone()).map(make_array));
        let schema = Arc::new(self.schema.project(fields).map_err(from_arrow_error)?);
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        RecordBatch::try_new_with_options(schema, arrays.collect::<Result<_>>()?, &options).map_err(from_arrow_error)
    }
}

impl Node {
    fn new(
        field: &Field,
        has_nulls: &mut impl Iterator<Item = bool>,
        buffers: &mut impl Iterator<Item = Range<u64>>,
        dictionaries: &Dictionaries,
    ) -> Option<Self> {
        use DataType::*;
        let data_type = field.data_type().clone();
        let children: &[_] = match &data_type {
            List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => std::slice::from_ref(item),
            Struct(fields) => fields,
            Utf8View | BinaryView | ListView(_) | LargeListView(_) | Union(..) | RunEndEncoded(..) => return None,
            _ => &[],
        };
        let is_masked = has_nulls.next()?;
        let validity = if data_type == Null { None } else { Some(buffers.next()?).filter(|_| is_masked) };
        let own = arrow_data::layout(&data_type).buffers.iter().map(|_| buffers.next()).collect::<Option<_>>()?;
        let children = children.iter().map(|child| Self::new(child, has_nulls, buffers, dictionaries));
        let children = children.collect::<Option<_>>()?;
        #[allow(deprecated, reason = "the Arrow crate's own decoder finds dictionaries by this id")]
        let dictionary = match field.dict_id() {
            Some(id) => Some(dictionaries.get(&id)?.to_data()),
            None => None,
        };
        Some(Self { data_type, validity, buffers: own, children, dictionary })
    }

    fn read(&self, bytes: &SharedFile, rows: Range<usize>) -> Result<ArrayData> {
        use DataType::*;
        let part =
            |buffer: usize, items: Range<usize>, size: usize| read_part(bytes, &self.buffers[buffer], items, size);
        let bits = |buffer: &Range<u64>| read_part(bytes, buffer, rows.start / 8..rows.end.div_ceil(8), 1);
        let children = |items: Range<usize>| -> Result<Vec<_>> {
            self.children.iter().map(|child| child.read(bytes, items.clone())).collect()
        };
        let builder = ArrayData::builder(self.data_type.clone()).len(rows.len());
        let builder = match &self.data_type {
            Null => builder,
            Boolean => builder.add_buffer(bits(&self.buffers[0])?).offset(rows.start % 8),
            Struct(_) => builder.child_data(children(rows.clone())?),
            &FixedSizeList(_, size) => builder.child_data(children(scaled(&rows, size as usize))?),
            &FixedSizeBinary(size) => builder.add_buffer(part(0, rows.clone(), size as usize)?),
            Utf8 | Binary | List(_) | Map(..) | LargeUtf8 | LargeBinary | LargeList(_) => {
                let (offsets, items) = match self.data_type {
                    LargeUtf8 | LargeBinary | LargeList(_) => rebased::<i64>(&part(0, rows.start..rows.end + 1, 8)?),
                    _ => rebased::<i32>(&part(0, rows.start..rows.end + 1, 4)?),
                }
                .ok_or_else(|| err!(Malformed, "the offsets of a column decrease"))?;
                let values = (self.buffers.len() > 1).then(|| part(1, items.clone(), 1)).transpose()?;
                builder.add_buffer(offsets).add_buffers(values).child_data(children(items)?)
            }
            other => {
                let stored = if let Dictionary(key, _) = other { key } else { other };
                let values = part(0, rows.clone(), stored.primitive_width().unwrap_or(0))?;
                builder.add_buffer(values).child_data(self.dictionary.iter().cloned().collect())
            }
        };
        let mask = self.validity.as_ref().map(bits).transpose()?;
        let mask = mask.map(|mask| NullBuffer::new(BooleanBuffer::new(mask, rows.start % 8, rows.len())));
        builder.nulls(mask).build().map_err(from_arrow_error)
    }
}

fn scaled(items: &Range<usize>, size: usize) -> Range<usize> {
    items.start.saturating_mul(size)..items.end.saturating_mul(size)
}

fn read_part(bytes: &SharedFile, buffer: &Range<u64>, items: Range<usize>, size: usize) -> Result<Buffer> {
    let part = scaled(&items, size);
    if part.end as u64 > buffer.end - buffer.start {
        return Err(err!(Malformed, "a buffer is shorter than its column").at_byte(buffer.start));
    }
    bytes.read(buffer.start + part.start as u64..buffer.start + part.end as u64).map(Buffer::from)
}

/// The offsets counted from the first, and the items that they span.
fn rebased<O: ArrowNativeType>(offsets: &Buffer) -> Option<(Buffer, Range<usize>)> {
    let offsets: &[O] = offsets.typed_data();
    let items = offsets.first()?.to_usize()?..offsets.last()?.to_usize()?;
    let from_zero = offsets.iter().map(|offset| O::from_usize(offset.to_usize()?.checked_sub(items.start)?));
    Some((Buffer::from_vec(from_zero.collect::<Option<Vec<O>>>()?), items))
}
