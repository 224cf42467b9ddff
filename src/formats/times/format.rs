//! Dates and times in a format that the user states.

use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, TimeDelta};

use super::spelling::Reading;
use crate::Result;
use crate::error::{ensure, err};

#[derive(Clone, Debug)]
pub(super) enum TimeFormat {
    Codes(Vec<Item<'static>>),
    /// A spreadsheet's count of days.
    Serial,
    /// A whole number of ticks, each this many nanoseconds, since the Unix epoch.
    Unix(i128),
}

impl TimeFormat {
    pub(super) fn new(format: &str) -> Result<Self> {
        match format {
            "excel" => return Ok(Self::Serial),
            "unix" => return Ok(Self::Unix(1_000_000_000)),
            "unix-ms" => return Ok(Self::Unix(1_000_000)),
            _ => {}
        }
        // Python's `%f` is a fraction. That of chrono counts nanoseconds, and its `%Z` passes over any zone.
        let codes = format.replace(".%f", "%.f");
        let is_usable = codes.contains('%') && !codes.contains("%f") && !codes.contains("%Z");
        let items = StrftimeItems::new(&codes).parse_to_owned().ok().filter(|_| is_usable);
        let choices = "codes as in %d/%m/%Y %H:%M:%S.%f%z, or excel, unix or unix-ms";
        items
            .map(Self::Codes)
            .ok_or_else(|| err!(InvalidArgument, "{format:?} is not a format of times; give {choices}"))
    }

    pub(super) fn read(&self, text: &str) -> Result<Reading> {
        let whole = |moment: Option<NaiveDateTime>, what: &str| {
            let moment = moment.ok_or_else(|| err!(TypeMismatch, "is not {what}"))?;
            Ok(Reading { dates: Some([Some(moment.date()); 3]), time: Some(moment.time()), offset: None })
        };
        match self {
            Self::Codes(items) => by_codes(text, items),
            Self::Serial => {
                whole(text.parse().ok().and_then(from_serial), "a spreadsheet's number of a day since March 1900")
            }
            Self::Unix(tick) => {
                let ticks = text.strip_suffix(".0").unwrap_or(text).parse().ok();
                whole(ticks.and_then(|ticks| from_unix(ticks, *tick)), "a whole number of ticks since 1970")
            }
        }
    }
}

fn by_codes(text: &str, items: &[Item<'_>]) -> Result<Reading> {
    let misfit = |error| err!(TypeMismatch, "does not fit the format: {error}");
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, items.iter()).map_err(misfit)?;
    let offset = parsed.offset();
    if parsed.timestamp().is_some() {
        let moment = parsed.to_naive_datetime_with_offset(offset.unwrap_or(0)).map_err(misfit)?;
        return Ok(Reading { dates: Some([Some(moment.date()); 3]), time: Some(moment.time()), offset });
    }
    // A format may stop at the year, the month or the hour.
    let has_year = parsed.year().or(parsed.year_mod_100()).or(parsed.isoyear()).is_some();
    let has_week = parsed.isoweek().or(parsed.week_from_mon()).or(parsed.week_from_sun()).is_some();
    if has_year && !has_week && parsed.day().or(parsed.ordinal()).is_none() {
        parsed.set_month(parsed.month().unwrap_or(1).into()).and_then(|()| parsed.set_day(1)).map_err(misfit)?;
    }
    let has_time = parsed.hour_mod_12().or(parsed.minute()).or(parsed.second()).is_some();
    if has_time && parsed.minute().is_none() {
        parsed.set_minute(0).map_err(misfit)?;
    }
    let date = has_year.then(|| parsed.to_naive_date()).transpose().map_err(misfit)?;
    ensure!(
        date.is_none_or(|date| date.year() >= 100),
        TypeMismatch,
        "has a year of two digits, for which the code is %y"
    );
    let time = has_time.then(|| parsed.to_naive_time()).transpose().map_err(misfit)?;
    Ok(Reading { dates: date.map(|date| [Some(date); 3]), time, offset })
}

fn from_serial(days: f64) -> Option<NaiveDateTime> {
    // Excel counts a 29 February 1900, so programs differ on the days before it. The last is 31 December 9999.
    const AGREED_DAYS: std::ops::Range<f64> = 61.0..2_958_466.0;
    const MILLISECONDS_A_DAY: f64 = 86_400_000.0;
    let milliseconds = AGREED_DAYS.contains(&days).then(|| (days * MILLISECONDS_A_DAY).round() as i64)?;
    NaiveDate::from_ymd_opt(1899, 12, 30)?
        .and_hms_opt(0, 0, 0)?
        .checked_add_signed(TimeDelta::milliseconds(milliseconds))
}

fn from_unix(ticks: i64, tick: i128) -> Option<NaiveDateTime> {
    const SECOND: i128 = 1_000_000_000;
    let nanoseconds = i128::from(ticks) * tick;
    let seconds = nanoseconds.div_euclid(SECOND).try_into().ok()?;
    Some(DateTime::from_timestamp(seconds, nanoseconds.rem_euclid(SECOND) as u32)?.naive_utc())
}
