//! Giving names codes, and turning text into codes and back.

use std::collections::HashMap;
use std::sync::Arc;

use super::integers::{map_integers, narrowed, widened};
use super::logical::unnamed_code;
use super::{Categories, Column, LogicalType};
use crate::error::{ensure, err};
use crate::{DType, Error, Result};

/// The names are part of the schema, which every file of a dataset repeats and every reader holds.
const MAX_BYTES: usize = 64 << 20;

/// What a name costs in a schema, beyond its own bytes.
const BYTES_PER_NAME: usize = 4;

/// The categories of a column that is being written. A name keeps its code, and a new name gets the next one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Vocabulary {
    names: Vec<Arc<str>>,
    codes: HashMap<Arc<str>, u32>,
    bytes: usize,
    is_ordered: bool,
    /// The categories met last, and our code for each of them: batches from one source repeat theirs.
    recent: Option<(Categories, Arc<[u32]>)>,
}

impl Vocabulary {
    pub(crate) fn new(categories: &Categories) -> Self {
        let mut vocabulary = Self { is_ordered: categories.is_ordered(), ..Self::default() };
        for name in categories.names() {
            vocabulary.push(name);
        }
        vocabulary
    }

    pub(crate) fn names(&self) -> &[Arc<str>] {
        &self.names
    }

    pub(crate) fn categories(&self) -> Categories {
        Categories::of_distinct(&self.names).ordered(self.is_ordered)
    }

    /// Forgets all but the first names.
    pub(crate) fn truncate(&mut self, len: usize) {
        for name in self.names.drain(len..) {
            self.bytes -= name.len() + BYTES_PER_NAME;
            self.codes.remove(&name);
        }
        self.recent = None;
    }

    /// The code of a name, which is added if it is new.
    pub(crate) fn code(&mut self, name: &str) -> Result<u32> {
        if let Some(&code) = self.codes.get(name) {
            return Ok(code);
        }
        ensure!(
            self.bytes + name.len() + BYTES_PER_NAME <= MAX_BYTES,
            Limit,
            "the names of the categories take more than {} MiB; store the column as text",
            MAX_BYTES >> 20
        );
        Ok(self.push(name))
    }

    fn push(&mut self, name: &str) -> u32 {
        let code = self.names.len() as u32;
        let name = Arc::<str>::from(name);
        self.bytes += name.len() + BYTES_PER_NAME;
        self.codes.insert(Arc::clone(&name), code);
        self.names.push(name);
        code
    }

    /// A column of categories with our codes. The result is labelled `label`, which may lack the newest names.
    pub(crate) fn recode(&mut self, column: &Column, dtype: DType, label: LogicalType) -> Result<Column> {
        let theirs = column.logical_type().categories().expect("the caller has seen that these are categories");
        let codes = match &self.recent {
            Some((recent, codes)) if recent == theirs => Arc::clone(codes),
            _ => self.add_all(theirs)?,
        };
        self.check_count(dtype)?;
        let keeps_codes = codes.iter().zip(0..).all(|(&ours, theirs)| ours == theirs);
        if keeps_codes && column.values().dtype() == dtype {
            // A padded batch keeps its categories, whatever it was padded with.
            return column.clone().with_logical_type(column.logical_type().clone()).map(|same| same.labelled(label));
        }
        map_integers(column, dtype, label, |code| {
            let ours = usize::try_from(code).ok().and_then(|code| codes.get(code));
            ours.map(|&ours| ours.into()).ok_or_else(|| unnamed_code(code, codes.len()))
        })
    }

    /// A column of text as our codes, labelled as by [`recode`](Self::recode).
    pub(crate) fn encode(&mut self, text: &Column, dtype: DType, label: LogicalType) -> Result<Column> {
        let level = text.depth() - 1;
        let present = text.validity(level);
        let joined = str::from_utf8(text.values().bytes()).map_err(|_| err!(Malformed, "the text is not UTF-8"))?;
        let known = self.names.len();
        let code = |item: usize| match present {
            Some(present) if !present[item].get() => Ok(0),
            _ => self.code(joined.get(text.items_under(level, item..item + 1)).unwrap_or_default()).map(i64::from),
        };
        let codes = (0..text.items_at(level)).map(code).collect::<Result<_>>()?;
        if let Some(name) = self.names.get(known).filter(|_| self.is_ordered) {
            return Err(unranked(name));
        }
        self.check_count(dtype)?;
        let masks = (0..=level).map(|level| text.validity(level).cloned()).collect();
        Ok(Column::from_parts(narrowed(codes, dtype)?, text.offsets()[..level].to_vec(), masks, label))
    }

    /// Bare integers as our codes, labelled as by [`recode`](Self::recode).
    pub(crate) fn adopt(&self, codes: &Column, dtype: DType, label: LogicalType) -> Result<Column> {
        map_integers(codes, dtype, label, |code| {
            let name = usize::try_from(code).ok().and_then(|code| self.names.get(code));
            let name = name.ok_or_else(|| unnamed_code(code, self.names.len()))?;
            ensure!(
                name.parse::<i64>().ok().is_none_or(|number| number == code),
                Ambiguous,
                "{code} may be a category's name, or the code of the one named {name:?}; write the names, as text"
            );
            Ok(code)
        })
    }

    fn add_all(&mut self, theirs: &Categories) -> Result<Arc<[u32]>> {
        let known = self.names.len() as u32;
        let codes: Arc<[u32]> = theirs.names().map(|name| self.code(name)).collect::<Result<_>>()?;
        if self.is_ordered {
            // New names can go only at the top, so they must be ranked above the highest that we have.
            let follows_highest = known == 0 || codes.contains(&(known - 1));
            let is_ranked = theirs.is_ordered() && follows_highest && codes.is_sorted();
            if let Some(name) = self.names.get(known as usize).filter(|_| !is_ranked) {
                return Err(unranked(name));
            }
            if let Some(pair) = codes.windows(2).find(|pair| theirs.is_ordered() && pair[0] > pair[1]) {
                let lower = &self.names[pair[0] as usize];
                let higher = &self.names[pair[1] as usize];
                return Err(err!(SchemaMismatch, "these rows rank {lower:?} below {higher:?}, and earlier ones above"));
            }
        }
        self.recent = Some((theirs.clone(), Arc::clone(&codes)));
        Ok(codes)
    }

    fn check_count(&self, dtype: DType) -> Result<()> {
        let count = self.names.len();
        let fits = narrowed(vec![count.saturating_sub(1) as i64], dtype).is_ok();
        ensure!(fits, ValueOutOfRange, "{dtype} has too few codes for {count} categories");
        Ok(())
    }
}

/// Columns of categories with one list of names, or `None` if they have that already or are of another type.
pub(super) fn with_shared_names(columns: &[Column]) -> Result<Option<Vec<Column>>> {
    let names: Option<Vec<&Categories>> = columns.iter().map(|column| column.logical_type().categories()).collect();
    let Some(names) = names.filter(|names| names.windows(2).any(|pair| pair[0] != pair[1])) else { return Ok(None) };
    let mut vocabulary = Vocabulary::new(names[0]);
    let dtype = columns[0].values().dtype();
    let recoded = columns.iter().map(|column| vocabulary.recode(column, dtype, LogicalType::Plain));
    let recoded: Vec<Column> = recoded.collect::<Result<_>>()?;
    let shared = LogicalType::Category(vocabulary.categories());
    Ok(Some(recoded.into_iter().map(|column| column.labelled(shared.clone())).collect()))
}

/// A column of categories as the text of their names.
pub(crate) fn as_text(column: &Column) -> Result<Column> {
    let categories = column.logical_type().categories().expect("the caller has seen that these are categories");
    ensure!(column.item_shape().is_empty(), TypeMismatch, "categories in a fixed shape cannot be text");
    let present = column.validity(column.depth());
    let mut bytes = Vec::new();
    let mut ends = vec![0];
    for (item, &code) in widened(column.values())?.iter().enumerate() {
        if present.is_none_or(|present| present[item].get()) {
            let name = usize::try_from(code).ok().and_then(|code| categories.name(code));
            bytes.extend_from_slice(name.ok_or_else(|| unnamed_code(code, categories.len()))?.as_bytes());
        }
        ends.push(bytes.len() as u64);
    }
    let offsets = column.offsets().iter().cloned().chain([ends.into()]).collect();
    let masks = (0..=column.depth() + 1).map(|level| column.validity(level).cloned()).collect();
    Ok(Column::from_parts(bytes.into(), offsets, masks, LogicalType::Text))
}

fn unranked(name: &str) -> Error {
    err!(
        SchemaMismatch,
        "the categories are ordered, and {name:?} is new and not ranked above the others; \
         give the first rows all the categories, or make them unordered"
    )
}
