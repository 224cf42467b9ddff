//! What an import learns of its columns' types as it reads: units of time, categories, and the types of columns that
//! start without values.
//!
//! Mostly the first rows tell all. If later ones do not agree, the import reads on without writing, and then starts
//! again with what it has learnt. So it reads its sources at most twice, but for dates that it has misread.

use std::collections::HashMap;

use super::times::TimeColumns;
use crate::batch::integers::with_integer;
use crate::batch::reconcile::{Reconciler, Refine};
use crate::batch::vocabulary::{Vocabulary, as_text};
use crate::dataset::Schema;
use crate::error::{ensure, err};
use crate::{Batch, Bool, Categories, Column, DType, LogicalType, Result};

#[derive(Debug, Default)]
pub(super) struct Agreement {
    /// Of the source columns, before they are cast or stacked.
    sources: Option<Reconciler>,
    /// By column that is cast to categories: the names so far, and the type that is being written.
    names: HashMap<String, (Vocabulary, LogicalType)>,
    pub(super) times: TimeColumns,
    has_retyped: bool,
    state: State,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Writing,
    /// The rows written have the wrong types.
    Learning,
    Learnt,
}

impl Agreement {
    pub(super) fn is_writing(&self) -> bool {
        self.state == State::Writing
    }

    /// Whether a column has another type than in the first source.
    #[cfg(any(feature = "arrow-ipc", feature = "parquet"))]
    pub(super) fn has_retyped(&self) -> bool {
        self.has_retyped
    }

    /// The batch with the types that the sources agree on. Numbers stay as they are, for a cast to convert.
    pub(super) fn reconciled(&mut self, batch: &Batch) -> Result<Batch> {
        let sources = match &mut self.sources {
            Some(sources) => sources,
            None => self.sources.insert(Reconciler::new(Schema::of(batch)?).leaving_categories()),
        };
        if let Some(wider) = sources.widened(batch, Refine::Always)? {
            *sources = wider;
            self.has_retyped = true;
            self.state = State::Learning;
        }
        sources.fit(batch, |fitted| Ok(fitted.clone()))
    }

    /// A column as categories with the `given` names, or else with all that it holds, sorted.
    pub(super) fn categorised(&mut self, name: &str, column: &Column, given: Option<&Categories>) -> Result<Column> {
        let text = spelled(column)?;
        let is_first = !self.names.contains_key(name);
        let (vocabulary, label) = self.names.entry(name.to_owned()).or_insert_with(|| {
            let categories = given.cloned().unwrap_or_default();
            (Vocabulary::new(&categories.clone().ordered(false)), LogicalType::Category(categories))
        });
        let known = vocabulary.names().len();
        let codes = vocabulary.encode(&text, DType::I32, label.clone())?;
        let Some(new) = vocabulary.names().get(known) else { return Ok(codes) };
        ensure!(given.is_none(), ValueOutOfRange, "{new:?} is not among the {known} categories of the cast");
        if is_first {
            sort(vocabulary, label);
            return vocabulary.encode(&text, DType::I32, label.clone());
        }
        self.state = State::Learning;
        Ok(codes)
    }

    /// Ends a pass over the sources. Fails if another is needed.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.times.finish()?;
        if self.is_writing() {
            return Ok(());
        }
        self.state = State::Learnt;
        Err(err!(Changed, "the sources changed during the import"))
    }

    /// Prepares the next pass, after a failed one. Says whether the failure was only a call for it.
    pub(super) fn start_again(&mut self) -> bool {
        let has_misread_times = self.times.start_again();
        if self.state != State::Learnt {
            let times = if has_misread_times { std::mem::take(&mut self.times) } else { TimeColumns::default() };
            *self = Self { times, ..Self::default() };
            return has_misread_times;
        }
        for (vocabulary, label) in self.names.values_mut() {
            if label.categories().is_some_and(|written| written.len() < vocabulary.names().len()) {
                sort(vocabulary, label);
            }
        }
        self.state = State::Writing;
        true
    }
}

/// Numbers come first, in numeric order.
fn sort(vocabulary: &mut Vocabulary, label: &mut LogicalType) {
    let number = |name: &str| name.parse::<f64>().ok().filter(|number| number.is_finite()).unwrap_or(f64::INFINITY);
    let mut names: Vec<(f64, &str)> = vocabulary.names().iter().map(|name| (number(name), &**name)).collect();
    names.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(b.1)));
    let categories = Categories::of_distinct(names.into_iter().map(|(_, name)| name));
    *vocabulary = Vocabulary::new(&categories);
    *label = LogicalType::Category(categories);
}

/// The name of each value. NaN has none.
fn spelled(column: &Column) -> Result<Column> {
    match column.logical_type() {
        LogicalType::Text => return Ok(column.clone()),
        LogicalType::Category(_) => return as_text(column),
        LogicalType::Plain if column.item_shape().is_empty() => {}
        _ => return Err(err!(TypeMismatch, "only text and single numbers can be cast to categories")),
    }
    let values = column.values();
    // Adding zero takes the sign off a negative one.
    let names = match values.dtype() {
        DType::Bool => Column::text(values.view::<Bool>()?.iter().map(|flag| flag.get().to_string())),
        DType::F32 => Column::text(values.view::<f32>()?.iter().map(|number| (number + 0.0).to_string())),
        DType::F64 => Column::text(values.view::<f64>()?.iter().map(|number| (number + 0.0).to_string())),
        dtype => with_integer!(dtype, T => Ok(Column::text(values.view::<T>()?.iter().map(T::to_string))))?,
    };
    let mask = column.validity(column.depth());
    let is_present =
        |item: usize| mask.is_none_or(|mask| mask[item].get()) && !matches!(names.text_at(item), Ok(Some("NaN")));
    let present: Vec<Bool> = (0..names.rows()).map(|item| is_present(item).into()).collect();
    let mut text = if present.contains(&Bool::FALSE) { names.with_validity(present)? } else { names };
    for level in (0..column.depth()).rev() {
        text = text.nest(column.offsets()[level].clone())?;
        if let Some(present) = column.validity(level) {
            text = text.with_validity(present.clone())?;
        }
    }
    Ok(text)
}
