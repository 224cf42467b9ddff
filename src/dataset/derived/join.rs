//! Joining datasets end to end or side by side, and renaming columns.

use std::sync::Arc;

use crate::Result;
use crate::batch::dotted::{STRUCT_KEY, renamed_structs};
use crate::dataset::recipe::Recipe;
use crate::dataset::{Dataset, Field, Metadata};
use crate::error::{InFile, ensure, err};
use crate::table::derived::{Columns, Concat};

impl Dataset {
    /// The rows of several datasets, end to end. They must have the same columns, in any order, with the same types.
    pub fn concat<'a>(datasets: impl IntoIterator<Item = &'a Self>) -> Result<Self> {
        let datasets: Vec<&Self> = datasets.into_iter().collect();
        let table = Arc::new(end_to_end(&datasets)?);
        Self::derive(&datasets, Recipe::new("concat"), table, bytes_of(&datasets), None)
    }

    /// These columns and those of `other`, row for row. A name in both keeps its place and comes from `other`.
    pub fn with_columns(&self, other: &Self) -> Result<Self> {
        if self.rows() != other.rows() {
            let cause = err!(SchemaMismatch, "{} rows cannot go beside {} rows", other.rows(), self.rows());
            return Err(cause.in_file(other.path()));
        }
        let own = self.schema().fields().iter().enumerate();
        let mut columns: Vec<_> = own.map(|(position, field)| (0, position, field.clone())).collect();
        for (position, field) in other.schema().fields().iter().enumerate() {
            match self.schema().find(field.name()) {
                Some(replaced) => columns[replaced] = (1, position, field.clone()),
                None => columns.push((1, position, field.clone())),
            }
        }
        let table = Arc::new(Columns::new(&[Arc::clone(self.table()), Arc::clone(other.table())], columns));
        let joined = Self::derive(&[self, other], Recipe::new("with_columns"), table, bytes_of(&[self, other]), None)?;
        Ok(joined.with_metadata(other.metadata()?.into_iter().filter(|(key, _)| key.starts_with(STRUCT_KEY))))
    }

    /// The same rows, with new names for some columns or groups of columns. Each pair is an old name and a new one.
    pub fn rename(&self, names: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<Self> {
        let mut fields = self.schema().fields().to_vec();
        let metadata = self.metadata()?;
        let mut structs = Metadata::new();
        for (old, new) in names {
            for position in self.column_or_group(old.as_ref())? {
                let rest = &self.schema().fields()[position].name()[old.as_ref().len()..];
                fields[position].name = format!("{}{rest}", new.as_ref()).into();
            }
            structs.extend(renamed_structs(&metadata, old.as_ref(), new.as_ref()));
        }
        let columns = fields.into_iter().enumerate().map(|(position, field)| (0, position, field)).collect();
        let table = Arc::new(Columns::new(std::slice::from_ref(self.table()), columns));
        Ok(Self::derive(&[self], Recipe::new("rename"), table, self.stored_bytes(), None)?.with_metadata(structs))
    }
}

pub(super) fn bytes_of(datasets: &[&Dataset]) -> u64 {
    datasets.iter().map(|dataset| dataset.stored_bytes()).fold(0, u64::saturating_add)
}

pub(super) fn end_to_end(datasets: &[&Dataset]) -> Result<Concat> {
    let first = datasets.first().ok_or_else(|| err!(InvalidArgument, "there are no datasets to join"))?;
    let rows = datasets.iter().map(|dataset| dataset.rows()).fold(0, u64::saturating_add);
    ensure!(rows <= i64::MAX as u64, Limit, "the datasets have more than 2^63 rows");
    let mut fields = first.schema().fields().to_vec();
    let mut tables = Vec::with_capacity(datasets.len());
    for dataset in datasets {
        let schema = dataset.schema();
        let positions: Vec<usize> = fields.iter().filter_map(|field| schema.find(field.name())).collect();
        if positions.len() != fields.len() || positions.len() != schema.fields().len() {
            let cause = err!(
                SchemaMismatch,
                "the columns are {schema}, but the first dataset has {}; select or rename them so that they agree",
                first.schema()
            );
            return Err(cause.in_file(dataset.path()));
        }
        for (field, &position) in fields.iter_mut().zip(&positions) {
            widen(field, &schema.fields()[position])
                .map_err(|error| error.in_column(field.name()))
                .in_file(dataset.path())?;
        }
        tables.push(if positions.is_sorted() {
            Arc::clone(dataset.table())
        } else {
            dataset.table().select(&positions)
        });
    }
    Ok(Concat::new(tables, fields))
}

/// Makes `field` describe the stored bytes of `other` too.
fn widen(field: &mut Field, other: &Field) -> Result<()> {
    let form = |field: &Field| (field.dtype, field.struct_name.clone(), field.item_shape.clone(), field.depth);
    let meanings_agree = match (field.logical_type.categories(), other.logical_type.categories()) {
        (Some(own), Some(theirs)) if own.is_ordered() == theirs.is_ordered() => {
            ensure!(
                own.names().zip(theirs.names()).all(|(own, theirs)| own == theirs),
                SchemaMismatch,
                "the same codes name other categories in an earlier dataset; append the rows to one directory, which \
                 matches them by name"
            );
            if theirs.len() > own.len() {
                field.logical_type = other.logical_type.clone();
            }
            true
        }
        _ => field.logical_type == other.logical_type,
    };
    ensure!(
        meanings_agree && form(field) == form(other),
        SchemaMismatch,
        "the rows are {}, but an earlier dataset holds {}",
        other.type_name(),
        field.type_name()
    );
    field.nullable_levels |= other.nullable_levels;
    Ok(())
}
