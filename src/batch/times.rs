//! Dates, times and durations in another unit.

use super::integers::map_integers;
use super::{Column, LogicalType, TimeUnit};
use crate::error::{ensure, err};
use crate::{DType, Result};

fn nanoseconds(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Day => 86_400_000_000_000,
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    }
}

/// The units of two types that measure the same thing. Instants do so in any zone, but not beside wall-clock times.
pub(crate) fn units(a: &LogicalType, b: &LogicalType) -> Option<(TimeUnit, TimeUnit)> {
    use LogicalType::{Date, Duration, Time, Timestamp};
    match (a, b) {
        (Timestamp(a, a_zone), Timestamp(b, b_zone)) if a_zone.is_some() == b_zone.is_some() => Some((*a, *b)),
        (Date(a), Date(b)) | (Time(a), Time(b)) | (Duration(a), Duration(b)) => Some((*a, *b)),
        // NumPy's `datetime64[D]` is a date, and in any finer unit a timestamp.
        (Date(a @ TimeUnit::Day), Timestamp(b, None)) | (Timestamp(a, None), Date(b @ TimeUnit::Day)) => Some((*a, *b)),
        _ => None,
    }
}

/// `ours` in the unit of `theirs`, if that is finer.
pub(crate) fn refined(ours: &LogicalType, theirs: &LogicalType) -> Option<LogicalType> {
    let (_, finer) = units(ours, theirs).filter(|&(ours, theirs)| nanoseconds(theirs) < nanoseconds(ours))?;
    Some(match ours {
        LogicalType::Timestamp(_, zone) => LogicalType::Timestamp(finer, zone.clone()),
        _ => theirs.clone(),
    })
}

/// Whether no type could be [`refined`] into this one's place.
pub(crate) fn is_finest(logical_type: &LogicalType) -> bool {
    units(logical_type, logical_type).is_none_or(|(unit, _)| unit == TimeUnit::Nanosecond)
}

/// The same times as another type that has [`units`] in common with theirs. Fails if one would change.
pub(crate) fn rescaled(column: &Column, dtype: DType, target: &LogicalType) -> Result<Column> {
    let source = column.logical_type();
    let (from, to) = units(source, target).ok_or_else(|| err!(TypeMismatch, "{source} cannot become {target}"))?;
    if from == to && column.values().dtype() == dtype {
        return Ok(column.clone().labelled(target.clone()));
    }
    let factor = nanoseconds(from) / nanoseconds(to);
    let divisor = nanoseconds(to) / nanoseconds(from);
    map_integers(column, dtype, target.clone(), |ticks| {
        if factor > 0 {
            let beyond = || err!(ValueOutOfRange, "{ticks} as {source} lies beyond the range of {target}");
            return ticks.checked_mul(factor).ok_or_else(beyond);
        }
        ensure!(
            ticks % divisor == 0,
            ValueOutOfRange,
            "{ticks} as {source} would be rounded as {target}; round the times, \
             or write the earlier rows and these with one writer, which takes the finer unit"
        );
        Ok(ticks / divisor)
    })
}
