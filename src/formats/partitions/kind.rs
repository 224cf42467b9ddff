//! The type of a partition's values, which its folders spell as text.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, NaiveDateTime};

use crate::compute::{Compute, Cpu, Scaling};
use crate::{Bool, Categories, Column, DType, Element, LogicalType, TimeUnit};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Text,
    /// The values are of some type that is not recorded. If it is text, they are the names of categories.
    Category,
    Bool,
    Number(DType),
    Date,
    Timestamp(TimeUnit, Option<Arc<str>>),
}

/// An `f64` is printed with no more digits than this.
const FLOAT_DIGITS: usize = 17;

/// The first type that all the values have. Unless numbers are asked for, those that no writer spells so stay text:
/// `007`, or the versions `1.1` and `1.10`.
pub(super) fn infer(values: &[Option<&str>], wants_numbers: bool) -> Option<Column> {
    let present = || values.iter().flatten().copied().filter(|value| !is_missing_word(value));
    let mut kinds = Vec::new();
    if present().next().is_some() {
        kinds.push(Kind::Bool);
        if wants_numbers || present().all(is_plain_number) {
            kinds.extend([DType::I64, DType::U64].map(Kind::Number));
            kinds.extend((wants_numbers || stay_apart_as_floats(present())).then_some(Kind::Number(DType::F64)));
        }
        kinds.push(Kind::Date);
        let has_offset = |value| instant(value).is_some_and(|(_, has_offset)| has_offset);
        if present().all(has_offset) || !present().any(has_offset) {
            let zone: Option<Arc<str>> = present().any(has_offset).then(|| "UTC".into());
            kinds.extend([TimeUnit::Microsecond, TimeUnit::Nanosecond].map(|unit| Kind::Timestamp(unit, zone.clone())));
        }
    }
    kinds.iter().chain([&Kind::Text]).find_map(|kind| kind.column(values))
}

/// Where the other values are not text. DuckDB has written `NULL`.
fn is_missing_word(value: &str) -> bool {
    matches!(value, "" | "NULL")
}

fn is_plain_number(value: &str) -> bool {
    let digits = value.strip_prefix('-').unwrap_or(value);
    match digits.as_bytes() {
        [b'0', b'0'..=b'9', ..] => false,
        // Without a point or a sign, `12e3` is more likely a piece of a hash.
        [b'0'..=b'9', ..] => !digits.contains(['e', 'E']) || digits.contains(['.', '-', '+']),
        _ => matches!(digits, "nan" | "NaN" | "inf" | "Infinity"),
    }
}

fn stay_apart_as_floats<'a>(mut values: impl Iterator<Item = &'a str>) -> bool {
    let mut spellings = HashMap::new();
    values.all(|value| {
        let Ok(float) = value.parse::<f64>() else { return false };
        let mantissa = value.split(['e', 'E']).next().unwrap_or(value).replace(['-', '.'], "");
        let is_exact = match value.parse::<i128>() {
            Ok(integer) => float as i128 == integer,
            Err(_) => mantissa.trim_matches('0').len() <= FLOAT_DIGITS,
        };
        // Writers differ in whether a whole float has `.0`.
        let spelling = value.strip_suffix(".0").unwrap_or(value);
        is_exact && *spellings.entry(float.to_bits()).or_insert(spelling) == spelling
    })
}

/// The time, which is in UTC if it came with an offset, and whether it did.
fn instant(value: &str) -> Option<(NaiveDateTime, bool)> {
    let spaced = value.replacen('T', " ", 1);
    let with_offset = DateTime::parse_from_str(&spaced, "%Y-%m-%d %H:%M:%S%.f%#z").map(|time| (time.naive_utc(), true));
    let local = || NaiveDateTime::parse_from_str(&spaced, "%Y-%m-%d %H:%M:%S%.f").map(|time| (time, false));
    with_offset.or_else(|_| local()).ok()
}

fn ticks(value: &str, unit: TimeUnit) -> Option<i64> {
    let time = instant(value)?.0.and_utc();
    let nanoseconds = i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos());
    let tick = match unit {
        TimeUnit::Nanosecond => 1,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Millisecond => 1_000_000,
        _ => 1_000_000_000,
    };
    (nanoseconds / tick).try_into().ok().filter(|_| nanoseconds % tick == 0)
}

fn days(value: &str) -> Option<i32> {
    let date = NaiveDate::parse_from_str(value, "%Y-%m-%d").ok().filter(|date| date.to_string() == value)?;
    (date - DateTime::UNIX_EPOCH.date_naive()).num_days().try_into().ok()
}

fn truth(value: &str) -> Option<Bool> {
    value.to_ascii_lowercase().parse::<bool>().ok().map(Bool::from)
}

impl Kind {
    /// `None` unless every value is of this type.
    pub(super) fn column(&self, values: &[Option<&str>]) -> Option<Column> {
        let narrow = |column: Column, dtype| Cpu::new().threads(1).convert_column(&column, dtype, Scaling::NONE).ok();
        match self {
            Self::Text => {
                let present: Vec<Bool> = values.iter().map(|value| value.is_some().into()).collect();
                Column::text(values.iter().map(|value| value.unwrap_or_default())).with_validity(present).ok()
            }
            Self::Category => match infer(values, false)? {
                text if *text.logical_type() == LogicalType::Text => categorised(values),
                other => Some(other),
            },
            Self::Bool => parsed(values, truth),
            Self::Number(DType::U64) => parsed(values, |value| value.parse::<u64>().ok()),
            Self::Number(DType::F32) => parsed(values, |value| value.parse::<f32>().ok()),
            Self::Number(DType::F64) => parsed(values, |value| value.parse::<f64>().ok()),
            Self::Number(dtype) => narrow(parsed(values, |value| value.parse::<i64>().ok())?, *dtype),
            Self::Date => parsed(values, days)?.with_logical_type(LogicalType::Date(TimeUnit::Day)).ok(),
            Self::Timestamp(unit, zone) => {
                let logical_type = LogicalType::Timestamp(*unit, zone.clone());
                parsed(values, |value| ticks(value, *unit))?.with_logical_type(logical_type).ok()
            }
        }
    }
}

fn categorised(values: &[Option<&str>]) -> Option<Column> {
    let mut names: Vec<&str> = values.iter().flatten().copied().collect();
    names.sort_unstable();
    names.dedup();
    let code = |value: &Option<&str>| value.and_then(|name| names.binary_search(&name).ok()).unwrap_or(0) as i32;
    let present: Vec<Bool> = values.iter().map(|value| value.is_some().into()).collect();
    let codes = Column::from(values.iter().map(code).collect::<Vec<_>>()).with_validity(present).ok()?;
    codes.with_logical_type(LogicalType::Category(Categories::new(names).ok()?)).ok()
}

fn parsed<T: Element>(values: &[Option<&str>], parse: impl Fn(&str) -> Option<T>) -> Option<Column> {
    let values = values.iter().map(|value| value.filter(|value| !is_missing_word(value)));
    let present: Vec<Bool> = values.clone().map(|value| value.is_some().into()).collect();
    let items: Vec<T> =
        values.map(|value| value.map_or(Some(bytemuck::Zeroable::zeroed()), &parse)).collect::<Option<_>>()?;
    Column::from(items).with_validity(present).ok()
}
