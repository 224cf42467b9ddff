//! The names and types of a dataset's columns.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use crate::batch::{MAX_RAGGED_DEPTH, unknown_column};
use crate::error::{ensure, err};
use crate::view::byte_len_of;
use crate::{Array, Batch, Column, DType, LogicalType, RefResourceView, Result, Space};

pub(crate) const MAX_COLUMNS: usize = 1 << 20;
pub(crate) const MAX_NAME_BYTES: usize = u16::MAX as usize;

/// Strings by key, sorted.
pub type Metadata = BTreeMap<String, String>;

/// One column's name and type. See [`Column`] for what levels are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub(crate) name: Arc<str>,
    pub(crate) dtype: DType,
    pub(crate) struct_name: Option<Arc<str>>,
    pub(crate) item_shape: Vec<usize>,
    pub(crate) depth: usize,
    /// Bit `n` is level `n`.
    pub(crate) nullable_levels: u32,
    pub(crate) logical_type: LogicalType,
    pub(crate) metadata: Metadata,
}

impl Field {
    /// A column of one value a row.
    pub fn new(name: &str, dtype: DType) -> Self {
        Self {
            name: name.into(),
            dtype,
            struct_name: None,
            item_shape: Vec::new(),
            depth: 0,
            nullable_levels: 0,
            logical_type: LogicalType::Plain,
            metadata: Metadata::new(),
        }
    }

    /// The field that describes `column`. A level is nullable if it has a mask.
    pub fn of<S: Space>(name: &str, column: &Column<S>) -> Self {
        Self {
            struct_name: column.values().struct_name().map(Arc::from),
            item_shape: column.item_shape().to_vec(),
            depth: column.depth(),
            nullable_levels: masked_levels(column),
            logical_type: column.logical_type().clone(),
            ..Self::new(name, column.values().dtype())
        }
    }

    /// Gives each innermost item this shape.
    #[must_use]
    pub fn with_item_shape(self, item_shape: &[usize]) -> Self {
        Self { item_shape: item_shape.to_vec(), ..self }
    }

    /// Sets the number of ragged levels.
    #[must_use]
    pub fn with_depth(self, depth: usize) -> Self {
        Self { depth, ..self }
    }

    /// Lets items of a level be missing; level 0 is the rows.
    #[must_use]
    pub fn with_nullable(self, level: usize) -> Self {
        Self { nullable_levels: self.nullable_levels | 1 << level.min(31), ..self }
    }

    /// Says what the values mean.
    #[must_use]
    pub fn with_logical_type(self, logical_type: LogicalType) -> Self {
        Self { logical_type, ..self }
    }

    /// Adds or replaces one metadata entry.
    #[must_use]
    pub fn with_metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// The column's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The [declared name](crate::Element::NAME) of a struct element type.
    pub fn struct_name(&self) -> Option<&str> {
        self.struct_name.as_deref()
    }

    /// The shape of one innermost item.
    pub fn item_shape(&self) -> &[usize] {
        &self.item_shape
    }

    /// The number of ragged levels.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// Whether items of a level may be missing; level 0 is the rows.
    pub fn is_nullable(&self, level: usize) -> bool {
        level <= self.depth.min(31) && self.nullable_levels >> level & 1 == 1
    }

    /// What the values mean.
    pub fn logical_type(&self) -> &LogicalType {
        &self.logical_type
    }

    /// The column's own metadata.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Bytes in one innermost item.
    pub(crate) fn item_bytes(&self) -> usize {
        self.item_shape.iter().product::<usize>() * self.dtype.size()
    }

    /// `items` innermost items of this field's type over `bytes`.
    pub(crate) fn values_over<S: Space>(&self, bytes: RefResourceView<u8, S>, items: usize) -> Result<Array<S>> {
        let shape: Vec<usize> = [items].into_iter().chain(self.item_shape.iter().copied()).collect();
        Ok(Array::from_bytes(bytes, self.dtype, &shape)?.with_struct_name(self.struct_name.clone()))
    }

    pub(crate) fn empty_column(&self) -> Result<Column> {
        let values = self.values_over(RefResourceView::default(), 0)?;
        Ok(Column::from_parts(
            values,
            vec![vec![0].into(); self.depth],
            vec![None; self.depth + 1],
            self.logical_type.clone(),
        ))
    }

    /// Whether `column` has this field's type. Masks are no part of that.
    pub(crate) fn describes<S: Space>(&self, column: &Column<S>) -> bool {
        let values = column.values();
        let theirs = (values.dtype(), values.struct_name(), column.item_shape(), column.depth(), column.logical_type());
        theirs == (self.dtype, self.struct_name(), self.item_shape(), self.depth, &self.logical_type)
    }

    /// Fails unless the field [describes](Self::describes) `column`.
    pub(crate) fn check_describes<S: Space>(&self, column: &Column<S>) -> Result<()> {
        if self.describes(column) {
            return Ok(());
        }
        let (found, expected) = (Self::of("", column).type_name(), self.type_name());
        Err(err!(SchemaMismatch, "the rows are {found}, but the dataset holds {expected}").in_column(&self.name))
    }

    /// The type in words, such as `f32[28, 28]`, `list<u16>` or `text?`, where `?` marks a nullable level.
    pub fn type_name(&self) -> String {
        let mark = |level| if self.is_nullable(level) { "?" } else { "" };
        let element = self.struct_name().map_or_else(|| self.dtype.to_string(), |name| name.escape_debug().to_string());
        let shape = if self.item_shape.is_empty() { String::new() } else { format!("{:?}", self.item_shape) };
        let is_string = matches!(self.logical_type, LogicalType::Text | LogicalType::Bytes) && shape.is_empty();
        let (innermost, name) = match &self.logical_type {
            LogicalType::Plain => (self.depth, format!("{element}{shape}")),
            logical if is_string => (self.depth.saturating_sub(1), logical.to_string()),
            logical => (self.depth, format!("{element}{shape} as {logical}")),
        };
        (0..innermost).rev().fold(name + mark(innermost), |inner, level| format!("list<{inner}>{}", mark(level)))
    }

    fn check(&self) -> Result<()> {
        check_name(&self.name)?;
        ensure!(self.depth <= MAX_RAGGED_DEPTH, Limit, "{} ragged levels; the limit is {MAX_RAGGED_DEPTH}", self.depth);
        ensure!(
            self.nullable_levels >> (self.depth + 1) == 0,
            InvalidArgument,
            "a nullable level lies below the values"
        );
        byte_len_of(self.dtype, &[&[1], &self.item_shape[..]].concat())?;
        self.logical_type.check_fits(self.dtype, &self.item_shape, self.depth)
    }
}

/// Bit `n` is set if level `n` has a mask.
pub(crate) fn masked_levels<S: Space>(column: &Column<S>) -> u32 {
    (0..=column.depth()).filter(|&level| column.validity(level).is_some()).map(|level| 1 << level).sum()
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    ensure!(name.len() <= MAX_NAME_BYTES, Limit, "a name of {} bytes; the limit is {MAX_NAME_BYTES}", name.len());
    Ok(())
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name.escape_debug(), self.type_name())
    }
}

/// A dataset's columns, in order.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Schema {
    fields: Vec<Field>,
    positions: HashMap<Arc<str>, usize>,
}

impl Schema {
    /// Fails if a name is used twice or a field contradicts itself.
    pub fn new(fields: impl IntoIterator<Item = Field>) -> Result<Self> {
        let mut schema = Self::default();
        for field in fields {
            ensure!(schema.fields.len() < MAX_COLUMNS, Limit, "a dataset has at most {MAX_COLUMNS} columns");
            check_name(&field.name)?;
            let is_new = schema.positions.insert(Arc::clone(&field.name), schema.fields.len()).is_none();
            let checked = if is_new { field.check() } else { Err(err!(InvalidArgument, "the name is used twice")) };
            checked.map_err(|error| error.in_column(&field.name))?;
            schema.fields.push(field);
        }
        Ok(schema)
    }

    /// The schema that describes `batch`.
    pub fn of<S: Space>(batch: &Batch<S>) -> Result<Self> {
        Self::new(batch.columns().map(|(name, column)| Field::of(name, column)))
    }

    /// The columns.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The column with this name.
    pub fn field(&self, name: &str) -> Result<&Field> {
        self.position(name).map(|position| &self.fields[position])
    }

    pub(crate) fn position(&self, name: &str) -> Result<usize> {
        self.find(name).ok_or_else(|| unknown_column(name, self.fields.iter().map(Field::name)))
    }

    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// Changes one field, keeping its name, unless the result contradicts itself.
    pub(crate) fn update(&mut self, position: usize, change: impl FnOnce(Field) -> Field) -> Result<()> {
        let name = Arc::clone(&self.fields[position].name);
        let changed = Field { name, ..change(self.fields[position].clone()) };
        changed.check().map_err(|error| error.in_column(&changed.name))?;
        self.fields[position] = changed;
        Ok(())
    }

    /// The batch's columns in this schema's order. Fails, naming the column, unless it has exactly these.
    pub(crate) fn columns_of<'a, S: Space>(&self, batch: &'a Batch<S>) -> Result<Vec<&'a Column<S>>> {
        let mut found = vec![None; self.fields.len()];
        for (name, column) in batch.columns() {
            let position = self.positions.get(name);
            let position =
                *position.ok_or_else(|| err!(SchemaMismatch, "the dataset has no such column").in_column(name))?;
            self.fields[position].check_describes(column)?;
            found[position] = Some(column);
        }
        let missing = |field: &Field| err!(SchemaMismatch, "the rows lack this column").in_column(&field.name);
        found.into_iter().zip(&self.fields).map(|(column, field)| column.ok_or_else(|| missing(field))).collect()
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.fields).finish()
    }
}

/// `{x: f32[784], label: u8}`
impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields: Vec<String> = self.fields.iter().map(Field::to_string).collect();
        write!(f, "{{{}}}", fields.join(", "))
    }
}
