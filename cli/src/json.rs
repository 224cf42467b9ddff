//! Values as JSON that is exact, and safe to print on a terminal.

use std::fmt::{self, Debug, Display, Formatter, Write};
use std::ops::Range;

use chrono::{DateTime, NaiveTime, Timelike};
use resview::bytemuck::pod_read_unaligned as read;
use resview::half::{bf16, f16};
use resview::{Column, DType, F8E4M3, F8E5M2, LogicalType, TimeUnit};

use crate::terminal::is_active;

/// A JSON string. It escapes more than JSON asks for: every character that a terminal would obey.
pub(crate) struct Text<'a>(pub(crate) &'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for character in self.0.chars() {
            match character {
                '"' | '\\' | '\n' | '\r' | '\t' => write!(f, "{}", character.escape_default()),
                _ if is_active(character) => write!(f, "\\u{:04x}", u32::from(character)),
                _ => f.write_char(character),
            }?;
        }
        f.write_char('"')
    }
}

/// One row of a column. The alternate form, `{:#}`, is for people: it shows bytes as characters where it can.
pub(crate) struct Value<'a> {
    pub(crate) column: &'a Column,
    pub(crate) row: usize,
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_item(f, self.column, 0, self.row)
    }
}

fn write_item(f: &mut Formatter<'_>, column: &Column, level: usize, item: usize) -> fmt::Result {
    if column.validity(level).is_some_and(|present| !present[item].get()) {
        return f.write_str("null");
    }
    let (values, shape) = (column.values(), column.item_shape());
    let Some(offsets) = column.offsets().get(level) else {
        let len = shape.iter().product::<usize>() * values.dtype().size();
        return write_shaped(f, column, shape, &values.bytes()[item * len..][..len]);
    };
    let items = offsets[item] as usize..offsets[item + 1] as usize;
    let holds_elements = level + 1 == column.depth() && shape.is_empty();
    match column.logical_type() {
        LogicalType::Text if holds_elements => Text(&String::from_utf8_lossy(&values.bytes()[items])).fmt(f),
        LogicalType::Bytes if holds_elements => write_bytes(f, &values.bytes()[items]),
        _ => write_list(f, items, |f, item| write_item(f, column, level + 1, item)),
    }
}

fn write_shaped(f: &mut Formatter<'_>, column: &Column, shape: &[usize], bytes: &[u8]) -> fmt::Result {
    match shape {
        [] => write_element(f, column.values().dtype(), column.logical_type(), bytes),
        [_] if *column.logical_type() == LogicalType::Bytes => write_bytes(f, bytes),
        [count, inner @ ..] => write_list(f, 0..*count, |f, index| {
            let len = bytes.len() / count;
            write_shaped(f, column, inner, &bytes[index * len..][..len])
        }),
    }
}

fn write_list(
    f: &mut Formatter<'_>,
    items: Range<usize>,
    write: impl Fn(&mut Formatter<'_>, usize) -> fmt::Result,
) -> fmt::Result {
    f.write_char('[')?;
    for item in items.clone() {
        if item > items.start {
            f.write_str(if f.alternate() { ", " } else { "," })?;
        }
        write(f, item)?;
    }
    f.write_char(']')
}

fn write_bytes(f: &mut Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    if f.alternate() {
        return write!(f, "b\"{}\"", bytes.escape_ascii());
    }
    f.write_char('"')?;
    bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
    f.write_char('"')
}

fn write_element(f: &mut Formatter<'_>, dtype: DType, logical_type: &LogicalType, bytes: &[u8]) -> fmt::Result {
    let mut pair = |part: DType| {
        write_list(f, 0..2, |f, half| write_element(f, part, logical_type, &bytes[half * part.size()..][..part.size()]))
    };
    if let Some(name) = logical_type.categories().and_then(|categories| categories.name(code(bytes))) {
        return Text(name).fmt(f);
    }
    match dtype {
        DType::Complex64 => pair(DType::F32),
        DType::Complex128 => pair(DType::F64),
        DType::Bool => write!(f, "{}", bytes[0] != 0),
        DType::U8 => write!(f, "{}", bytes[0]),
        DType::U16 => write!(f, "{}", read::<u16>(bytes)),
        DType::U32 => write!(f, "{}", read::<u32>(bytes)),
        DType::U64 => write!(f, "{}", read::<u64>(bytes)),
        DType::I8 => write!(f, "{}", read::<i8>(bytes)),
        DType::I16 => write!(f, "{}", read::<i16>(bytes)),
        DType::I32 => write_ticks(f, read::<i32>(bytes).into(), logical_type),
        DType::I64 => write_ticks(f, read(bytes), logical_type),
        DType::F8E4M3 => write_float(f, f32::from(read::<F8E4M3>(bytes))),
        DType::F8E5M2 => write_float(f, f32::from(read::<F8E5M2>(bytes))),
        DType::F16 => write_float(f, read::<f16>(bytes).to_f32()),
        DType::BF16 => write_float(f, read::<bf16>(bytes).to_f32()),
        DType::F32 => write_float(f, read::<f32>(bytes)),
        DType::F64 => write_float(f, read::<f64>(bytes)),
        _ => write_bytes(f, bytes),
    }
}

/// A little-endian integer of any width, which is not negative.
fn code(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |code, &byte| code << 8 | usize::from(byte))
}

/// The shortest digits that read back as the same float. JSON has no number for the rest, so they are strings.
fn write_float(f: &mut Formatter<'_>, value: impl Into<f64> + Debug + Copy) -> fmt::Result {
    let name = match value.into() {
        wide if wide.is_finite() => return write!(f, "{value:?}"),
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    };
    if f.alternate() { f.write_str(name) } else { Text(name).fmt(f) }
}

fn write_ticks(f: &mut Formatter<'_>, ticks: i64, logical_type: &LogicalType) -> fmt::Result {
    match iso_8601(ticks, logical_type) {
        Some(text) if f.alternate() => f.write_str(&text),
        Some(text) => Text(&text).fmt(f),
        None => write!(f, "{ticks}"),
    }
}

/// `None` for a plain integer, a duration, or a time beyond the calendar.
fn iso_8601(ticks: i64, logical_type: &LogicalType) -> Option<String> {
    let instant = |unit: &TimeUnit| match unit {
        TimeUnit::Day => DateTime::from_timestamp(ticks.checked_mul(86_400)?, 0),
        TimeUnit::Second => DateTime::from_timestamp(ticks, 0),
        TimeUnit::Millisecond => DateTime::from_timestamp_millis(ticks),
        TimeUnit::Microsecond => DateTime::from_timestamp_micros(ticks),
        TimeUnit::Nanosecond => Some(DateTime::from_timestamp_nanos(ticks)),
        _ => None,
    };
    Some(match logical_type {
        LogicalType::Timestamp(unit, zone) => {
            format!("{:?}{}", instant(unit)?.naive_utc(), if zone.is_some() { "Z" } else { "" })
        }
        LogicalType::Date(unit) => instant(unit)?.date_naive().to_string(),
        LogicalType::Time(unit) => {
            let instant = instant(unit)?;
            NaiveTime::from_num_seconds_from_midnight_opt(instant.timestamp().try_into().ok()?, instant.nanosecond())?
                .to_string()
        }
        _ => return None,
    })
}
