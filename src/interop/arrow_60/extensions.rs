//! Arrow's extension types whose stored values mean little without their metadata.

use arrow_array::types::Date32Type;
use arrow_schema::Field;
use serde_json::Value;

use crate::batch::integers::map_integers;
use crate::error::{ensure, err};
use crate::{Column, DType, LogicalType, RefResourceViewMut, Result, TimeUnit};

const NAME_KEY: &str = "ARROW:extension:name";
const METADATA_KEY: &str = "ARROW:extension:metadata";

const TENSOR: &str = "arrow.fixed_shape_tensor";
const PERIOD: &str = "pandas.period";

pub(super) fn is_period(field: &Field) -> bool {
    field.metadata().get(NAME_KEY).is_some_and(|name| name == PERIOD)
}

/// A field's metadata, as far as it describes the column that the field becomes.
#[cfg(any(feature = "arrow-ipc", feature = "parquet"))]
pub(crate) fn lasting_metadata(field: &Field) -> crate::dataset::Metadata {
    let mut metadata = crate::dataset::Metadata::from(field.metadata().clone());
    let tensor = parameters(field, TENSOR);
    if tensor.is_some() || is_period(field) {
        metadata.retain(|key, _| key != NAME_KEY && key != METADATA_KEY);
    }
    let holds_numbers =
        matches!(field.data_type(), arrow_schema::DataType::FixedSizeList(item, _) if !item.data_type().is_nested());
    if let Some(Value::Object(mut tensor)) = tensor.filter(|_| holds_numbers) {
        // The values are stored in the permuted order.
        let axes: Option<Vec<usize>> = tensor.remove("permutation").and_then(|axes| serde_json::from_value(axes).ok());
        for list in tensor.values_mut().filter(|list| list.is_array()) {
            *list = axes
                .as_ref()
                .map_or_else(|| list.clone(), |axes| axes.iter().map(|&axis| list[axis].clone()).collect());
        }
        metadata.insert(NAME_KEY.to_owned(), TENSOR.to_owned());
        metadata.insert(METADATA_KEY.to_owned(), Value::Object(tensor).to_string());
    }
    metadata
}

/// Whether a column's metadata makes it a tensor to Arrow, whose elements are in one list whatever its shape.
#[cfg(any(feature = "arrow-ipc", feature = "parquet"))]
pub(crate) fn is_tensor(metadata: &crate::dataset::Metadata) -> bool {
    metadata.get(NAME_KEY).is_some_and(|name| name == TENSOR)
}

fn parameters(field: &Field, extension: &str) -> Option<Value> {
    field.metadata().get(NAME_KEY).filter(|name| *name == extension)?;
    Some(field.metadata().get(METADATA_KEY).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default())
}

/// How the items of a fixed-size list form a row.
pub(super) struct Tensor {
    /// As users see it.
    pub(super) shape: Vec<usize>,
    /// For each dimension, how far apart its neighbours are stored; `None` for row-major order.
    strides: Option<Vec<usize>>,
}

impl Tensor {
    pub(super) fn of(field: &Field, size: usize) -> Result<Self> {
        let Some(parameters) = parameters(field, TENSOR) else { return Ok(Self { shape: vec![size], strides: None }) };
        let numbers = |key: &str| serde_json::from_value::<Vec<usize>>(parameters.get(key)?.clone()).ok();
        let stored = numbers("shape").ok_or_else(|| err!(Malformed, "the tensor type has no shape"))?;
        let count = stored.iter().try_fold(1usize, |count, &dimension| count.checked_mul(dimension));
        ensure!(count == Some(size), Malformed, "a tensor of shape {stored:?} cannot have {size} elements");
        let permutation = numbers("permutation").unwrap_or_else(|| (0..stored.len()).collect());
        let mut axes = permutation.clone();
        axes.sort_unstable();
        ensure!(
            axes.into_iter().eq(0..stored.len()),
            Malformed,
            "{permutation:?} is no permutation of a tensor's {} dimensions",
            stored.len()
        );
        let stride = |&axis: &usize| stored[axis + 1..].iter().product();
        Ok(Self {
            shape: permutation.iter().map(|&axis| stored[axis]).collect(),
            strides: (size > 0 && !permutation.is_sorted()).then(|| permutation.iter().map(stride).collect()),
        })
    }

    /// The items of whole tensors, in row-major order.
    pub(super) fn in_order(&self, items: Column) -> Result<Column> {
        let Some(strides) = self.strides.as_ref().filter(|_| items.rows() > 0) else { return Ok(items) };
        ensure!(items.depth() == 0, Unsupported, "a permuted tensor must hold numbers");
        let mut sources = vec![0];
        for (&len, &stride) in self.shape.iter().zip(strides) {
            sources = sources.iter().flat_map(|start| (0..len).map(move |index| start + index * stride)).collect();
        }
        let values = permuted(items.values().bytes(), items.values().row_bytes(), &sources)?.freeze();
        let column = Column::new(items.values().with_bytes(values)?)?.labelled(items.logical_type().clone());
        match items.validity(0) {
            Some(present) => {
                column.with_validity(permuted(bytemuck::cast_slice(present), 1, &sources)?.freeze().into_cast()?)
            }
            None => Ok(column),
        }
    }
}

/// In each run of as many items as there are `sources`, item `i` becomes what item `sources[i]` was.
fn permuted(items: &[u8], item_bytes: usize, sources: &[usize]) -> Result<RefResourceViewMut<u8>> {
    let mut output = RefResourceViewMut::<u8>::zeroed(items.len())?;
    let run_bytes = (sources.len() * item_bytes).max(1);
    for (run, target) in items.chunks(run_bytes).zip(output.chunks_mut(run_bytes)) {
        for (slot, source) in target.chunks_exact_mut(item_bytes).zip(sources) {
            slot.copy_from_slice(&run[source * item_bytes..][..item_bytes]);
        }
    }
    Ok(output)
}

/// pandas' periods, which are counts from 1970 in their own frequency, as the dates or times at which they start.
pub(super) fn period_starts(field: &Field, counts: &Column) -> Result<Column> {
    const MONTHS: [&str; 12] = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
    const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];
    let parameters = parameters(field, PERIOD).unwrap_or_default();
    let frequency = parameters["freq"].as_str().unwrap_or_default();
    let unknown =
        || err!(Unsupported, "periods of frequency {frequency:?} are unknown; store `to_timestamp()` of them");

    // A multiple such as "2M" is still counted in months. What follows a dash is the month or day that ends a period.
    let base = frequency.trim_start_matches(|character: char| character.is_ascii_digit());
    let (base, end) = base.split_once('-').unwrap_or((base, ""));
    let end_among = |names: &[&str]| names.iter().position(|name| *name == end).map(|at| at as i64).ok_or_else(unknown);
    let starts = |dtype, logical_type, start: &dyn Fn(i64) -> Option<i64>| {
        map_integers(counts, dtype, logical_type, |count| {
            start(count)
                .ok_or_else(|| err!(ValueOutOfRange, "period {count} of {frequency:?} lies beyond the calendar"))
        })
    };
    let dates = |start: &dyn Fn(i64) -> Option<i64>| starts(DType::I32, LogicalType::Date(TimeUnit::Day), start);
    let times =
        |unit, ticks: i64| starts(DType::I64, LogicalType::Timestamp(unit, None), &|count| count.checked_mul(ticks));
    let months = |length: i64, shift: i64| {
        dates(&|count| {
            let months = count.checked_mul(length)?.checked_add(shift)?;
            Date32Type::add_year_months_opt(0, months.try_into().ok()?).map(i64::from)
        })
    };
    match base {
        "Y" | "A" => months(12, end_among(&MONTHS)? - 11),
        "Q" => months(3, end_among(&MONTHS)? - 11),
        "M" => months(1, 0),
        "W" => {
            // Week 0 of those that end on a Sunday starts on Monday, 22 December 1969.
            let shift = end_among(&WEEKDAYS)? - 10;
            dates(&|count| count.checked_mul(7)?.checked_add(shift))
        }
        // Business day 0 is a Thursday.
        "B" => dates(&|count| {
            let since_monday = count.checked_add(3)?;
            since_monday.div_euclid(5).checked_mul(7)?.checked_add(since_monday.rem_euclid(5) - 3)
        }),
        "D" => dates(&Some),
        "h" | "H" => times(TimeUnit::Second, 3600),
        "min" | "T" => times(TimeUnit::Second, 60),
        "s" | "S" => times(TimeUnit::Second, 1),
        "ms" | "L" => times(TimeUnit::Millisecond, 1),
        "us" | "U" => times(TimeUnit::Microsecond, 1),
        "ns" | "N" => times(TimeUnit::Nanosecond, 1),
        _ => Err(unknown()),
    }
}
