//! Casting the columns of any source to dates and times.

mod column;
mod format;
mod spelling;
mod time_type;

use std::collections::BTreeMap;
use std::path::Path;

pub use self::time_type::TimeType;

use self::column::TimeColumn;
use self::format::TimeFormat;
use crate::error::err;
use crate::{Batch, Result};

/// What is asked of one column.
#[derive(Debug)]
pub(super) struct TimeCast {
    time_type: TimeType,
    format: Option<TimeFormat>,
}

/// The casts by column. `find` gives the columns that a pattern stands for.
pub(super) fn resolve(
    casts: &[(String, TimeType)],
    formats: &[(String, String)],
    find: impl Fn(&str) -> Result<Vec<String>>,
) -> Result<BTreeMap<String, TimeCast>> {
    let mut resolved = BTreeMap::new();
    for (pattern, time_type) in casts {
        resolved.extend(
            find(pattern)?.into_iter().map(|name| (name, TimeCast { time_type: time_type.clone(), format: None })),
        );
    }
    for (pattern, format) in formats {
        let format = TimeFormat::new(format)?;
        let names: Vec<String> = find(pattern)?.into_iter().filter(|name| resolved.contains_key(name)).collect();
        if names.is_empty() {
            return Err(err!(InvalidArgument, "{pattern:?} has a --time-format, but is not cast to a date or a time"));
        }
        for name in names {
            resolved.entry(name).and_modify(|cast| cast.format = Some(format.clone()));
        }
    }
    Ok(resolved)
}

/// What an import has learnt of the columns that it casts.
#[derive(Debug, Default)]
pub(super) struct TimeColumns {
    columns: BTreeMap<String, TimeColumn>,
    has_misread: bool,
}

impl TimeColumns {
    /// The next rows, which are from the file `path`, with the `casts` made.
    pub(super) fn convert(&mut self, batch: &Batch, casts: &BTreeMap<String, TimeCast>, path: &Path) -> Result<Batch> {
        if casts.is_empty() {
            return Ok(batch.clone());
        }
        let columns = batch.columns().map(|(name, column)| {
            let Some(TimeCast { time_type, format }) = casts.get(name) else { return Ok((name, column.clone())) };
            let known =
                self.columns.entry(name.to_owned()).or_insert_with(|| TimeColumn::new(time_type, format.clone()));
            let converted = known.convert(column, path).map_err(|error| error.in_column(name))?;
            self.has_misread |= converted.is_none();
            converted.map(|column| (name, column)).ok_or_else(|| err!(Changed, "the sources changed during the import"))
        });
        Batch::new(columns.collect::<Result<Vec<_>>>()?)
    }

    /// Ends a pass over the sources. Fails if a column can be read in two ways.
    pub(super) fn finish(&self) -> Result<()> {
        self.columns.iter().try_for_each(|(name, column)| column.finish(name).map_err(|error| error.in_column(name)))
    }

    /// Prepares the next pass, after a failed one. Says whether the failure was only a call for it.
    pub(super) fn start_again(&mut self) -> bool {
        self.columns.values_mut().for_each(TimeColumn::rewind);
        std::mem::take(&mut self.has_misread)
    }
}
