//! The variable-size structures of the index: strings, metadata, types and schemas.

use std::sync::Arc;

use bytemuck::Pod;

use crate::batch::schema::MAX_COLUMNS;
use crate::batch::{Field, Metadata, Schema};
use crate::error::{ensure, err};
use crate::view::MAX_DIMENSIONS;
use crate::{Categories, DType, LogicalType, Result, TimeUnit};

/// Stored as their positions.
const TIME_UNITS: [TimeUnit; 5] =
    [TimeUnit::Day, TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];

/// An element type, the declared name if it is a struct, and a shape.
pub(super) type ShapedType = (DType, Option<Arc<str>>, Vec<usize>);

/// Appends little-endian values with no padding. Lengths are 32 bits: callers bound the total far below that.
#[derive(Debug, Default)]
pub(crate) struct Encoder(pub(crate) Vec<u8>);

impl Encoder {
    pub(crate) fn value<T: Pod>(&mut self, value: T) {
        self.0.extend_from_slice(bytemuck::bytes_of(&value));
    }

    pub(crate) fn string(&mut self, text: &str) {
        self.value(text.len() as u32);
        self.0.extend_from_slice(text.as_bytes());
    }

    pub(crate) fn metadata(&mut self, metadata: &Metadata) {
        self.value(metadata.len() as u32);
        for (key, value) in metadata {
            self.string(key);
            self.string(value);
        }
    }

    pub(super) fn shaped_type(&mut self, dtype: DType, struct_name: Option<&str>, shape: &[usize]) {
        self.value(dtype.tag());
        self.string(struct_name.unwrap_or_default());
        self.value(shape.len() as u8);
        shape.iter().for_each(|&dimension| self.value(dimension as u64));
    }

    pub(crate) fn schema(&mut self, schema: &Schema) {
        self.value(schema.fields().len() as u32);
        for field in schema.fields() {
            self.string(field.name());
            self.shaped_type(field.dtype, field.struct_name(), &field.item_shape);
            self.value(field.depth as u8);
            self.value(field.nullable_levels);
            self.logical_type(&field.logical_type);
            self.metadata(&field.metadata);
        }
    }

    fn logical_type(&mut self, logical_type: &LogicalType) {
        let unit_code = |unit: &TimeUnit| TIME_UNITS.iter().take_while(|known| *known != unit).count() as u64;
        let listed = logical_type.categories().map(listed_names).unwrap_or_default();
        let (code, number, text): (u16, u64, &str) = match logical_type {
            LogicalType::Plain => (0, 0, ""),
            LogicalType::Text => (1, 0, ""),
            LogicalType::Bytes => (2, 0, ""),
            LogicalType::Timestamp(unit, zone) => (3, unit_code(unit), zone.as_deref().unwrap_or_default()),
            LogicalType::Date(unit) => (4, unit_code(unit), ""),
            LogicalType::Time(unit) => (5, unit_code(unit), ""),
            LogicalType::Duration(unit) => (6, unit_code(unit), ""),
            LogicalType::SparseIndices(width) => (7, *width, ""),
            LogicalType::Category(categories) => (8, categories.is_ordered().into(), &listed),
        };
        self.value(code);
        self.value(number);
        self.string(text);
    }
}

/// Reads what an [`Encoder`] wrote. It allocates only for bytes that are present.
#[derive(Debug)]
pub(crate) struct Decoder<'a>(pub(crate) &'a [u8]);

impl<'a> Decoder<'a> {
    pub(crate) fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        let left = self.0.len();
        self.0.split_off(..len).ok_or_else(|| err!(Malformed, "a description needs {len} bytes where {left} are left"))
    }

    pub(crate) fn value<T: Pod>(&mut self) -> Result<T> {
        self.bytes(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    pub(crate) fn string(&mut self) -> Result<&'a str> {
        let len = self.value::<u32>()?;
        self.text(len as usize)
    }

    pub(super) fn text(&mut self, len: usize) -> Result<&'a str> {
        str::from_utf8(self.bytes(len)?).map_err(|_| err!(Malformed, "a name or a metadata string is not UTF-8"))
    }

    pub(crate) fn metadata(&mut self) -> Result<Metadata> {
        (0..self.value::<u32>()?).map(|_| Ok((self.string()?.to_owned(), self.string()?.to_owned()))).collect()
    }

    pub(super) fn shaped_type(&mut self) -> Result<ShapedType> {
        let tag = self.value::<u16>()?;
        let dtype = DType::from_tag(tag).ok_or_else(|| err!(Unsupported, "type tag {tag} needs a newer resview"))?;
        let struct_name = self.optional_string()?.filter(|_| matches!(dtype, DType::Struct(_)));
        let dimensions = self.value::<u8>()?;
        ensure!(
            usize::from(dimensions) <= MAX_DIMENSIONS,
            Limit,
            "{dimensions} dimensions; the limit is {MAX_DIMENSIONS}"
        );
        Ok((dtype, struct_name, (0..dimensions).map(|_| self.value::<usize>()).collect::<Result<_>>()?))
    }

    pub(crate) fn schema(&mut self) -> Result<Schema> {
        let count = self.value::<u32>()? as usize;
        ensure!(count <= MAX_COLUMNS, Limit, "{count} columns; the limit is {MAX_COLUMNS}");
        let fields = (0..count).map(|_| {
            let name = self.string()?;
            self.field(name).map_err(|error| error.in_column(name))
        });
        Schema::new(fields.collect::<Result<Vec<_>>>()?).map_err(|error| err!(Malformed, "invalid schema: {error}"))
    }

    fn field(&mut self, name: &str) -> Result<Field> {
        let (dtype, struct_name, item_shape) = self.shaped_type()?;
        Ok(Field {
            name: name.into(),
            dtype,
            struct_name,
            item_shape,
            depth: self.value::<u8>()?.into(),
            nullable_levels: self.value()?,
            logical_type: self.logical_type()?,
            metadata: self.metadata()?,
        })
    }

    fn logical_type(&mut self) -> Result<LogicalType> {
        let (code, number, text) = (self.value::<u16>()?, self.value::<u64>()?, self.optional_string()?);
        let unit = || {
            TIME_UNITS
                .get(number as usize)
                .copied()
                .ok_or_else(|| err!(Unsupported, "time unit {number} needs a newer resview"))
        };
        Ok(match code {
            0 => LogicalType::Plain,
            1 => LogicalType::Text,
            2 => LogicalType::Bytes,
            3 => LogicalType::Timestamp(unit()?, text),
            4 => LogicalType::Date(unit()?),
            5 => LogicalType::Time(unit()?),
            6 => LogicalType::Duration(unit()?),
            7 => LogicalType::SparseIndices(number),
            8 => {
                ensure!(number <= 1, Unsupported, "categories of kind {number} need a newer resview");
                LogicalType::Category(parse_names(text.as_deref().unwrap_or_default())?.ordered(number == 1))
            }
            _ => return Err(err!(Unsupported, "logical type {code} needs a newer resview")),
        })
    }

    fn optional_string(&mut self) -> Result<Option<Arc<str>>> {
        Ok(Some(self.string()?).filter(|text| !text.is_empty()).map(Arc::from))
    }
}

/// Each name after its length, as in `3:cat5:horse`. Being UTF-8, the list can stand where any reader expects a string.
pub(crate) fn listed_names(categories: &Categories) -> String {
    categories.names().fold(String::new(), |list, name| list + &name.len().to_string() + ":" + name)
}

/// Reads what [`listed_names`] wrote.
pub(crate) fn parse_names(mut list: &str) -> Result<Categories> {
    let mut names = Vec::new();
    while !list.is_empty() {
        let split = list.split_once(':').and_then(|(len, rest)| rest.split_at_checked(len.parse().ok()?));
        let (name, rest) = split.ok_or_else(|| err!(Malformed, "the name of category {} is damaged", names.len()))?;
        names.push(name);
        list = rest;
    }
    Categories::new(names).map_err(|error| err!(Malformed, "{error}"))
}
