//! Bringing batches that store the same meaning in different ways to one schema.
//!
//! Shards of one table differ in how they number their categories, in their units of time, and in the type that they
//! give a column with no values. A [`Reconciler`] does two things about that:
//!
//! - [`fit`](Reconciler::fit) converts a batch to the schema, exactly or not at all.
//! - [`widened`](Reconciler::widened) finds a schema that suits a batch better, such as one with a finer unit. The rows
//!   that came before must then be converted again, which is up to the caller.

use std::sync::Arc;

use super::dotted::{holder, spread};
use super::vocabulary::{Vocabulary, as_text};
use super::{Batch, Column, Field, LogicalType, Schema, times};
use crate::error::err;
use crate::{Bool, DType, RefResourceView, Result};

/// What a column's rows have held so far. A later kind says more about its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Contents {
    NoRows,
    /// This level has no items, or only missing ones.
    Blank(usize),
    Values,
}

impl Contents {
    pub(crate) fn of(column: &Column) -> Self {
        let is_blank = |&level: &usize| match column.validity(level) {
            Some(mask) => !mask.iter().any(|flag| flag.get()),
            None => column.rows() > 0 && column.items_at(level) == 0,
        };
        let levels = levels(column.logical_type(), column.item_shape(), column.depth());
        match (0..levels).find(is_blank) {
            Some(level) => Self::Blank(level),
            None if column.rows() == 0 => Self::NoRows,
            None => Self::Values,
        }
    }

    /// The level of the missing items, if they may as well have the type of `field`.
    pub(crate) fn blank_within(self, field: &Field) -> Option<usize> {
        match self {
            Self::Blank(level) if level < levels(&field.logical_type, &field.item_shape, field.depth) => Some(level),
            _ => None,
        }
    }
}

/// The number of levels whose items can stand alone. An empty string or sparse row is a value, not a list of none.
fn levels(logical_type: &LogicalType, item_shape: &[usize], depth: usize) -> usize {
    use LogicalType::{Bytes, SparseIndices, Text};
    depth + usize::from(!(matches!(logical_type, Text | Bytes | SparseIndices(_)) && item_shape.is_empty()))
}

/// How a column can become one of a field's type.
#[derive(Clone, Copy, Debug)]
enum Conversion {
    Blank(usize),
    Rescale,
    Recode,
    Encode,
    Adopt,
    Decode,
}

impl Conversion {
    /// `None` if the column needs none, or if none would help.
    fn find(column: &Column, field: &Field) -> Option<Self> {
        use LogicalType::{Category, Plain, Text};
        if field.describes(column) && !matches!(field.logical_type, Category(_)) {
            return None;
        }
        let has_form = column.depth() == field.depth && column.item_shape() == field.item_shape;
        let blank = Contents::of(column).blank_within(field).map(Self::Blank);
        let conversion = match (column.logical_type(), &field.logical_type) {
            (Category(_), Category(_)) if has_form => Self::Recode,
            _ if blank.is_some() => return blank,
            (Text, Category(_)) if column.depth() == field.depth + 1 && field.item_shape.is_empty() => Self::Encode,
            (Plain, Category(_)) if has_form && column.values().dtype().is_integer() => Self::Adopt,
            (Category(_), Text) if column.depth() + 1 == field.depth && column.item_shape().is_empty() => Self::Decode,
            (theirs, ours) if has_form && times::units(theirs, ours).is_some() => Self::Rescale,
            _ => return None,
        };
        Some(conversion)
    }
}

/// When a finer unit of time takes the place of a coarser one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refine {
    #[cfg_attr(not(feature = "formats"), expect(dead_code))]
    Always,
    IfValuesNeedIt,
}

/// A schema, and what is known of the rows that were brought to it.
#[derive(Clone, Debug)]
pub(crate) struct Reconciler {
    /// Its categories are those of the start.
    schema: Schema,
    contents: Vec<Contents>,
    /// By column; made when one is first needed.
    vocabularies: Vec<Option<Box<Vocabulary>>>,
    leaves_categories: bool,
}

impl Reconciler {
    pub(crate) fn new(schema: Schema) -> Self {
        let count = schema.fields().len();
        Self {
            schema,
            contents: vec![Contents::NoRows; count],
            vocabularies: vec![None; count],
            leaves_categories: false,
        }
    }

    /// For rows that go on to a writer, which matches their categories by name.
    #[cfg(feature = "formats")]
    pub(crate) fn leaving_categories(self) -> Self {
        Self { leaves_categories: true, ..self }
    }

    /// Converts the columns that can be, and gives the batch to `accept`. If either fails, nothing changes.
    ///
    /// Categories are labelled as in the schema of the start, so their codes may need [`schema`](Self::schema).
    pub(crate) fn fit<T>(&mut self, batch: &Batch, accept: impl FnOnce(&Batch) -> Result<T>) -> Result<T> {
        let mut names_before = Vec::new();
        let accepted =
            self.converted(batch, &mut names_before).and_then(|fitted| accept(fitted.as_ref().unwrap_or(batch)));
        if accepted.is_err() {
            for (position, count) in names_before {
                self.vocabulary(position).truncate(count);
            }
            return accepted;
        }
        for (place, (name, column)) in batch.columns().enumerate() {
            if let Some(position) = self.position(place, name) {
                self.contents[position] = self.contents[position].max(Contents::of(column));
            }
        }
        accepted
    }

    /// The schema with all the names that its categories have by now.
    pub(crate) fn schema(&self) -> Result<Schema> {
        let mut schema = self.schema.clone();
        for (name, logical_type) in self.grown() {
            schema.update(schema.position(name)?, |field| field.with_logical_type(logical_type))?;
        }
        Ok(schema)
    }

    /// The columns that have gained categories, with their types.
    pub(crate) fn grown(&self) -> impl Iterator<Item = (&str, LogicalType)> {
        self.schema.fields().iter().zip(&self.vocabularies).filter_map(|(field, vocabulary)| {
            let vocabulary = vocabulary.as_ref()?;
            let has_grown = vocabulary.names().len() > field.logical_type.categories()?.len();
            has_grown.then(|| (field.name(), LogicalType::Category(vocabulary.categories())))
        })
    }

    /// As [`may_widen`](Self::may_widen), for one column of the first batch.
    pub(crate) fn may_yield(column: &Column) -> bool {
        Contents::of(column) != Contents::Values || !times::is_finest(column.logical_type())
    }

    /// Whether some later batch could make [`widened`](Self::widened) find another schema.
    pub(crate) fn may_widen(&self) -> bool {
        let finest = |field: &Field| times::is_finest(&field.logical_type);
        self.contents.iter().any(|&contents| contents != Contents::Values) || !self.schema.fields().iter().all(finest)
    }

    /// A reconciler whose schema suits the rows so far and these too, if this one's does not.
    pub(crate) fn widened(&self, batch: &Batch, refine: Refine) -> Result<Option<Self>> {
        if let Some(spread) = self.with_members(batch)? {
            return Ok(Some(spread.widened(batch, refine)?.unwrap_or(spread)));
        }
        let wider = batch.columns().enumerate().filter_map(|(place, (name, column))| {
            let position = self.position(place, name)?;
            Some((position, wider(&self.schema.fields()[position], self.contents[position], column, refine)?))
        });
        let wider: Vec<(usize, Field)> = wider.collect();
        if wider.is_empty() {
            return Ok(None);
        }
        let mut schema = self.schema()?;
        for (position, field) in wider {
            schema.update(position, |_| field)?;
        }
        Ok(Some(Self {
            contents: self.contents.clone(),
            leaves_categories: self.leaves_categories,
            ..Self::new(schema)
        }))
    }

    /// A reconciler with the batch's `user.id` and `user.name` in place of a `user` that has had no values.
    fn with_members(&self, batch: &Batch) -> Result<Option<Self>> {
        if batch.columns().enumerate().all(|(place, (name, _))| self.position(place, name).is_some()) {
            return Ok(None);
        }
        let Some(schema) = spread(&self.schema()?, &Schema::of(batch)?)? else { return Ok(None) };
        let contents = schema.fields().iter().map(|field| {
            let outer = holder(&self.schema, field.name())?;
            let contents = self.contents[self.schema.find(outer.name())?];
            (outer.name == field.name || matches!(contents, Contents::Blank(_))).then_some(contents)
        });
        let contents: Option<Vec<Contents>> = contents.collect();
        Ok(contents.map(|contents| Self { contents, leaves_categories: self.leaves_categories, ..Self::new(schema) }))
    }

    /// The column's position in the schema. It is mostly its `place` in the batch.
    fn position(&self, place: usize, name: &str) -> Option<usize> {
        let is_in_place = self.schema.fields().get(place).is_some_and(|field| field.name() == name);
        if is_in_place { Some(place) } else { self.schema.find(name) }
    }

    fn vocabulary(&mut self, position: usize) -> &mut Vocabulary {
        let categories = self.schema.fields()[position].logical_type.categories();
        self.vocabularies[position].get_or_insert_with(|| Box::new(categories.map(Vocabulary::new).unwrap_or_default()))
    }

    /// `None` if no column changes. `names_before` gets the size of each vocabulary that may grow.
    fn converted(&mut self, batch: &Batch, names_before: &mut Vec<(usize, usize)>) -> Result<Option<Batch>> {
        let mut columns: Option<Vec<(Arc<str>, Column)>> = None;
        for (place, (name, column)) in batch.columns().enumerate() {
            let Some(position) = self.position(place, name) else { continue };
            let field = &self.schema.fields()[position];
            let Some(conversion) = Conversion::find(column, field) else {
                check_comparable(column, field)?;
                continue;
            };
            if self.leaves_categories && !matches!(conversion, Conversion::Blank(_) | Conversion::Rescale) {
                continue;
            }
            if field.logical_type.categories().is_some() {
                names_before.push((position, self.vocabulary(position).names().len()));
            }
            let converted = self.convert(column, position, conversion).map_err(|error| error.in_column(name))?;
            columns.get_or_insert_with(|| batch.clone().into_columns().collect())[place].1 = converted;
        }
        Ok(columns.map(|columns| Batch::from_parts(batch.rows(), columns)))
    }

    fn convert(&mut self, column: &Column, position: usize, conversion: Conversion) -> Result<Column> {
        let field = &self.schema.fields()[position];
        let dtype = field.dtype;
        let label = field.logical_type.clone();
        match conversion {
            Conversion::Blank(level) => blank(column, level, field),
            Conversion::Rescale => times::rescaled(column, dtype, &label),
            Conversion::Recode => self.vocabulary(position).recode(column, dtype, label),
            Conversion::Encode => self.vocabulary(position).encode(column, dtype, label),
            Conversion::Adopt => self.vocabulary(position).adopt(column, dtype, label),
            Conversion::Decode => as_text(column),
        }
    }
}

/// The batch with a `user` that has no values repeated as the schema's `user.id` and `user.name`, if it has such.
pub(crate) fn with_members(batch: &Batch, schema: &Schema) -> Result<Option<Batch>> {
    let is_in_place = |((name, _), field): ((&str, &Column), &Field)| name == field.name();
    if batch.columns().zip(schema.fields()).all(is_in_place) {
        return Ok(None);
    }
    let own = Schema::of(batch)?;
    let Some(spread) = spread(&own, schema)? else { return Ok(None) };
    let columns: Vec<&Column> = batch.columns().map(|(_, column)| column).collect();
    let members = spread.fields().iter().map(|field| {
        let outer = holder(&own, field.name())?;
        let column = columns[own.find(outer.name())?];
        let fits = outer.name == field.name || matches!(Contents::of(column), Contents::Blank(_));
        fits.then(|| (Arc::clone(&field.name), column.clone()))
    });
    Ok(members.collect::<Option<_>>().map(|columns| Batch::from_parts(batch.rows(), columns)))
}

/// The field in which to store `column` beside those of a dataset's `field`: of its type, if it can be converted.
pub(crate) fn adopted(own: &Field, column: &Column, field: &Field) -> Result<Field> {
    match Conversion::find(column, field) {
        Some(_) => Ok(retyped(own, field)),
        None => check_names_match(column, field).map(|()| own.clone()),
    }
}

/// Categories keep their codes, even those that no row has used yet.
pub(crate) fn keeps_names(ours: &Field, theirs: &Field) -> bool {
    ours.logical_type().categories().is_some() && theirs.logical_type().categories().is_some()
}

/// `field` with the type of `like`.
pub(crate) fn retyped(field: &Field, like: &Field) -> Field {
    let levels = (2 << like.depth) - 1;
    Field {
        name: Arc::clone(&field.name),
        metadata: field.metadata.clone(),
        nullable_levels: field.nullable_levels & levels,
        ..like.clone()
    }
}

/// What takes the place of `field`, whose rows so far hold `contents`, now that `column` follows them.
fn wider(field: &Field, contents: Contents, column: &Column, refine: Refine) -> Option<Field> {
    if field.describes(column) {
        return None;
    }
    let theirs = || Field::of(field.name(), column);
    if contents != Contents::Values && contents.blank_within(&theirs()).is_some() {
        // A column of no type at all is stored as `f64`, so any other type says more.
        let is_untyped = field.dtype == DType::F64 && field.logical_type == LogicalType::Plain;
        let says_more = match Contents::of(column) {
            Contents::Values => !keeps_names(field, &theirs()),
            blank => blank > contents || (is_untyped && column.values().dtype() != DType::F64),
        };
        if says_more {
            return Some(retyped(field, &theirs()));
        }
    }
    let finer = times::refined(&field.logical_type, column.logical_type())?;
    let is_wanted =
        refine != Refine::IfValuesNeedIt || times::rescaled(column, field.dtype, &field.logical_type).is_err();
    is_wanted.then(|| Field { dtype: DType::I64, logical_type: finer, ..field.clone() })
}

/// Fails for categories that would join bare integers.
fn check_names_match(column: &Column, field: &Field) -> Result<()> {
    let is_bare = field.logical_type == LogicalType::Plain && field.dtype.is_integer();
    if is_bare && column.logical_type().categories().is_some() {
        let error = err!(
            SchemaMismatch,
            "the rows are categories, but the dataset holds {}, which has no names to match theirs to; \
             if the codes agree, write them as plain integers, without the table's metadata",
            field.type_name()
        );
        return Err(error.in_column(field.name()));
    }
    Ok(())
}

/// Fails for a column that cannot be converted, and whose numbers would mean something else than the field's.
fn check_comparable(column: &Column, field: &Field) -> Result<()> {
    check_names_match(column, field)?;
    let ours = &field.logical_type;
    let theirs = column.logical_type();
    let is_time = |logical_type| times::units(logical_type, logical_type).is_some();
    let must_match = ours.categories().or(theirs.categories()).is_some() || (is_time(ours) && is_time(theirs));
    if must_match { field.check_describes(column) } else { Ok(()) }
}

/// The rows of `column`, whose items at `level` are all missing, with the type of `field`.
pub(crate) fn blank(column: &Column, level: usize, field: &Field) -> Result<Column> {
    let items = column.items_at(level);
    let mut offsets = column.offsets()[..level].to_vec();
    let mut masks: Vec<Option<RefResourceView<Bool>>> = (0..=level).map(|at| column.validity(at).cloned()).collect();
    for inner in level..field.depth {
        offsets.push(RefResourceView::filled(if inner == level { items + 1 } else { 1 }, 0)?);
        masks.push(None);
    }
    let values = if level == field.depth { items } else { 0 };
    let mut bytes = RefResourceView::<u8>::filled(values.saturating_mul(field.item_bytes()), 0)?;
    let missing = field.dtype.missing_value();
    bytes.as_mut_slice()?.chunks_exact_mut(missing.len()).for_each(|element| element.copy_from_slice(&missing));
    Ok(Column::from_parts(field.values_over(bytes, values)?, offsets, masks, field.logical_type.clone()))
}
