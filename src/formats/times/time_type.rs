//! The types that text can be cast to as dates and times.

use std::str::FromStr;
use std::sync::Arc;

use crate::error::err;
use crate::{Error, LogicalType, Result, TimeUnit};

/// What [`cast_to_time`](crate::formats::ImportOptions::cast_to_time) makes of a column.
///
/// It parses from `date`, `timestamp[ms]`, `timestamp[s, UTC]`, `time[s]` and NumPy's `datetime64[D]`. The unit may be
/// left out, and is then the microsecond.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeType {
    /// Days since the Unix epoch.
    Date,
    /// Ticks since the Unix epoch, and the zone to show them in. Text with offsets from UTC gets UTC if none is named.
    Timestamp(TimeUnit, Option<Arc<str>>),
    /// Ticks since midnight.
    Time(TimeUnit),
}

impl TimeType {
    pub(super) fn logical_type(&self) -> LogicalType {
        match self {
            Self::Date | Self::Timestamp(TimeUnit::Day, _) => LogicalType::Date(TimeUnit::Day),
            Self::Timestamp(unit, zone) => LogicalType::Timestamp(*unit, zone.clone()),
            Self::Time(unit) => LogicalType::Time(*unit),
        }
    }
}

impl FromStr for TimeType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        use TimeUnit::{Day, Microsecond, Millisecond, Nanosecond, Second};
        let (name, details) = text.strip_suffix(']').and_then(|text| text.split_once('[')).unwrap_or((text, ""));
        let (unit_name, zone) =
            details.split_once(',').map_or((details, None), |(unit, zone)| (unit, Some(zone.trim())));
        let unit =
            [Day, Second, Millisecond, Microsecond, Nanosecond].into_iter().find(|unit| unit.to_string() == unit_name);
        match (name, unit.or(details.is_empty().then_some(Microsecond)), zone) {
            ("date", _, None) if details.is_empty() => Ok(Self::Date),
            ("date" | "datetime64", Some(Day), None) => Ok(Self::Date),
            ("timestamp" | "datetime" | "datetime64", Some(unit), _) if unit != Day && zone != Some("") => {
                Ok(Self::Timestamp(unit, zone.map(Arc::from)))
            }
            ("time", Some(unit), None) if unit != Day => Ok(Self::Time(unit)),
            _ => {
                let choices = "date, timestamp[UNIT] or time[UNIT], with the unit s, ms, us or ns";
                Err(err!(InvalidArgument, "unknown type of time {text:?}; choose {choices}"))
            }
        }
    }
}
