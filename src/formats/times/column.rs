//! Casting one column to dates or times, a batch after another.
//!
//! A text such as `01/02/2024` is a date under several orders of day, month and year, and each text can only rule orders
//! out. The column is written under the first order that is left. If that one falls after it has made a difference, the
//! rows are written again. If at the end another is left that would have made a difference, the column is ambiguous.

use std::path::Path;

use chrono::{NaiveDate, NaiveTime, Timelike};

use super::TimeType;
use super::format::TimeFormat;
use super::spelling::{self, Dates, ORDERS, Order, Reading};
use crate::error::{ensure, err};
use crate::{Bool, Column, Error, LogicalType, Result, TimeUnit};

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;

const MISSING_WORDS: [&str; 10] = ["", "na", "n/a", "nan", "nat", "null", "none", "#n/a", "<na>", "\\n"];

/// A text to show in a message.
#[derive(Clone, Debug)]
struct Example {
    text: String,
    row: u64,
    path: Box<Path>,
}

#[derive(Debug)]
pub(super) struct TimeColumn {
    target: LogicalType,
    format: Option<TimeFormat>,
    /// For each order, the first text that is no date under it.
    ruled_out: [Option<Example>; 3],
    /// For each order, the first text on which the other two differ.
    others_differ: [Option<Example>; 3],
    has_offsets: Option<bool>,
    /// The rows of this pass so far.
    rows: u64,
}

impl TimeColumn {
    pub(super) fn new(time_type: &TimeType, format: Option<TimeFormat>) -> Self {
        Self {
            target: time_type.logical_type(),
            format,
            ruled_out: Default::default(),
            others_differ: Default::default(),
            has_offsets: None,
            rows: 0,
        }
    }

    /// Goes back to the first row, and keeps what the column has ruled out.
    pub(super) fn rewind(&mut self) {
        self.others_differ = Default::default();
        self.rows = 0;
    }

    /// The next rows as times, or `None` if they show that the rows before them were misread.
    pub(super) fn convert(&mut self, column: &Column, path: &Path) -> Result<Option<Column>> {
        let converted = match column.logical_type() {
            LogicalType::Text => loop {
                let order = self.order();
                let parsed = self.parse(column, path)?;
                match self.difference(order, self.order()) {
                    Some(example) if example.row < self.rows => return Ok(None),
                    _ if self.order() == order => break parsed,
                    _ => {}
                }
            },
            _ => self.rescale(column)?,
        };
        self.rows += column.rows() as u64;
        Ok(Some(converted))
    }

    /// Fails if the whole column can be read in two ways.
    pub(super) fn finish(&self, name: &str) -> Result<()> {
        let order = self.order();
        let mut rivals = ORDERS.into_iter().filter(|&rival| self.ruled_out[rival as usize].is_none());
        let Some((rival, example)) = rivals.find_map(|rival| Some((rival, self.difference(order, rival)?))) else {
            return Ok(());
        };
        let [one, other] = [order, rival].map(|order| format_like(&example.text, order));
        let cause = format!(
            "{:?} may start with the {} or the {}, and no row shows which",
            example.text,
            first_part(order),
            first_part(rival)
        );
        let remedy = format!("give a format, as in --time-format '{name}={one}' or '{name}={other}'");
        Err(err!(Ambiguous, "{cause}; {remedy}").in_file(&example.path))
    }

    fn order(&self) -> Order {
        ORDERS.into_iter().find(|&order| self.ruled_out[order as usize].is_none()).unwrap_or(Order::DayMonthYear)
    }

    fn difference(&self, one: Order, other: Order) -> Option<&Example> {
        let third = ORDERS.into_iter().position(|order| order != one && order != other)?;
        self.others_differ[third].as_ref().filter(|_| one != other)
    }

    fn parse(&mut self, column: &Column, path: &Path) -> Result<Column> {
        let level = column.depth() - 1;
        let bytes = column.values().bytes();
        let ends = &column.offsets()[level];
        let mask = column.validity(level);
        let mut ticks = Vec::with_capacity(ends.len());
        let mut present = Vec::with_capacity(ends.len());
        for (item, span) in ends.windows(2).enumerate() {
            let text = str::from_utf8(&bytes[span[0] as usize..span[1] as usize]).unwrap_or_default().trim();
            let is_missing = mask.is_some_and(|mask| !mask[item].get())
                || (text.len() <= 4 && MISSING_WORDS.iter().any(|word| word.eq_ignore_ascii_case(text)));
            let first_row = self.rows;
            let example = || {
                let text = text.chars().take(60).collect();
                Example { text, row: first_row + row_of(column, level, item), path: path.into() }
            };
            ticks.push(if is_missing {
                0
            } else {
                self.ticks(text, example).map_err(|error| explained(&error, &example()))?
            });
            present.push(Bool::from(!is_missing));
        }
        let logical_type = match &self.target {
            LogicalType::Timestamp(unit, None) if self.has_offsets == Some(true) => {
                LogicalType::Timestamp(*unit, Some("UTC".into()))
            }
            target => target.clone(),
        };
        let mut masks: Vec<_> = (0..level).map(|outer| column.validity(outer).cloned()).collect();
        masks.push(present.contains(&Bool::FALSE).then(|| present.into()));
        Ok(Column::from_parts(ticks.into(), column.offsets()[..level].to_vec(), masks, logical_type))
    }

    /// An error's cause follows the text in its message.
    fn ticks(&mut self, text: &str, example: impl Fn() -> Example) -> Result<i64> {
        let Reading { dates, time, offset } = match &self.format {
            Some(format) => format.read(text)?,
            None => spelling::read(text).ok_or_else(|| unreadable(text))?,
        };
        let since_midnight = time.map_or(Ok(0), nanoseconds_of)?;
        if let LogicalType::Time(_) = self.target {
            ensure!(dates.is_none() && offset.is_none(), TypeMismatch, "is more than a time of day; cast to timestamp");
            return in_ticks(since_midnight, &self.target);
        }
        let dates = dates.ok_or_else(|| err!(TypeMismatch, "has no date; cast a time of day to time"))?;
        let date = self.choose(dates, example)?;
        let wall_clock = i128::from(date.to_epoch_days()) * DAY + since_midnight;
        let LogicalType::Timestamp(_, zone) = &self.target else { return in_ticks(wall_clock, &self.target) };
        let is_like_others = *self.has_offsets.get_or_insert(offset.is_some()) == offset.is_some();
        let mixed =
            "is in a column where only some times have an offset; a cast to the zone UTC takes the others for UTC";
        ensure!(is_like_others || zone.is_some(), Ambiguous, "{mixed}");
        if let Some(zone) = zone.as_deref().filter(|&zone| offset.is_none() && zone != "UTC") {
            return Err(err!(
                Unsupported,
                "has no offset from UTC, so it cannot be placed in {zone}; cast without a zone"
            ));
        }
        in_ticks(wall_clock - i128::from(offset.unwrap_or(0)) * SECOND, &self.target)
    }

    /// Takes in what the dates rule out, and returns the one under the first order that is left.
    fn choose(&mut self, dates: Dates, example: impl Fn() -> Example) -> Result<NaiveDate> {
        let earlier = self.order();
        if dates[0] != dates[1] || dates[1] != dates[2] {
            for order in 0..ORDERS.len() {
                if dates[order].is_none() {
                    self.ruled_out[order].get_or_insert_with(&example);
                }
                if let (Some(one), Some(other)) = (dates[(order + 1) % 3], dates[(order + 2) % 3])
                    && one != other
                {
                    self.others_differ[order].get_or_insert_with(&example);
                }
            }
        }
        let order = self.order() as usize;
        dates[order].filter(|_| self.ruled_out[order].is_none()).ok_or_else(|| {
            let witness = (0..ORDERS.len())
                .find(|&order| dates[order].is_some())
                .and_then(|order| self.ruled_out[order].as_ref());
            let witness = witness.map_or("", |witness| &witness.text);
            err!(Ambiguous, "does not start with the {}, as {witness:?} does", first_part(earlier))
        })
    }

    /// A column that is not text: times in another unit, or one without values.
    fn rescale(&self, column: &Column) -> Result<Column> {
        let source = column.logical_type();
        let depth = column.depth();
        let is_present = |item: usize| column.validity(depth).is_none_or(|mask| mask[item].get());
        let items = column.items_at(depth);
        let target = match (source, &self.target) {
            (LogicalType::Timestamp(_, zone @ Some(_)), LogicalType::Timestamp(unit, None)) => {
                LogicalType::Timestamp(*unit, zone.clone())
            }
            _ => self.target.clone(),
        };
        let is_alike = match (source, &target) {
            (LogicalType::Timestamp(_, Some(_)), target) => matches!(target, LogicalType::Timestamp(..)),
            (LogicalType::Timestamp(..) | LogicalType::Date(_), target) => {
                matches!(target, LogicalType::Timestamp(_, None) | LogicalType::Date(_))
            }
            (LogicalType::Time(_), target) => matches!(target, LogicalType::Time(_)),
            _ => false,
        };
        let ticks: Vec<i64> = if is_alike && column.item_shape().is_empty() {
            let convert = |(item, &ticks): (usize, &i64)| {
                let converted =
                    if is_present(item) { in_ticks(i128::from(ticks) * tick_of(source), &target) } else { Ok(0) };
                let row = || self.rows + row_of(column, depth, item);
                converted.map_err(|error| {
                    Error::new(error.kind(), format!("the time in row {} of the import {error}", row()))
                })
            };
            crate::batch::integers::widened(column.values())?.iter().enumerate().map(convert).collect::<Result<_>>()?
        } else {
            let dtype = column.values().dtype();
            ensure!(!(0..items).any(is_present), TypeMismatch, "{source} values of {dtype} cannot be cast to {target}");
            vec![0; items]
        };
        let masks = (0..=depth).map(|level| column.validity(level).cloned()).collect();
        Ok(Column::from_parts(ticks.into(), column.offsets().to_vec(), masks, target))
    }
}

/// The row that holds an item of a level.
fn row_of(column: &Column, level: usize, item: usize) -> u64 {
    let holder = |item: u64, ends: &crate::RefResourceView<u64>| ends.partition_point(|&end| end <= item) as u64 - 1;
    column.offsets()[..level].iter().rev().fold(item as u64, holder)
}

fn nanoseconds_of(time: NaiveTime) -> Result<i128> {
    let fraction = i128::from(time.nanosecond());
    ensure!(fraction < SECOND, ValueOutOfRange, "is a leap second, which cannot be stored");
    Ok(i128::from(time.num_seconds_from_midnight()) * SECOND + fraction)
}

/// In nanoseconds.
fn tick_of(logical_type: &LogicalType) -> i128 {
    let (LogicalType::Timestamp(unit, _) | LogicalType::Date(unit) | LogicalType::Time(unit)) = logical_type else {
        return 1;
    };
    match unit {
        TimeUnit::Day => DAY,
        TimeUnit::Second => SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    }
}

fn in_ticks(nanoseconds: i128, target: &LogicalType) -> Result<i64> {
    let tick = tick_of(target);
    let ticks = nanoseconds / tick;
    ensure!(ticks * tick == nanoseconds, ValueOutOfRange, "would be rounded as {target}; cast to a finer unit");
    ticks.try_into().map_err(|_| err!(ValueOutOfRange, "lies beyond the range of {target}; cast to a coarser unit"))
}

fn first_part(order: Order) -> &'static str {
    ["day", "month", "year"][order as usize]
}

/// The format that reads a text of three numbers, and perhaps a time, under an order.
fn format_like(text: &str, order: Order) -> String {
    let (date, time) = text.split_at(text.find([' ', ',', 'T']).unwrap_or(text.len()));
    let separator = date.matches(['-', '/', '.']).next().unwrap_or("/");
    let year = if date.split(separator).any(|part| part.len() == 4) { "%Y" } else { "%y" };
    let parts = [["%d", "%m", year], ["%m", "%d", year], [year, "%m", "%d"]][order as usize];
    let gap = &time[..time.find(|character: char| character.is_ascii_digit()).unwrap_or(0)];
    let has_half = time.to_ascii_lowercase().ends_with('m');
    let clock = match time.matches(':').count() {
        0 => "",
        1 if has_half => "%I:%M %p",
        1 => "%H:%M",
        _ if has_half => "%I:%M:%S %p",
        _ if time.contains('.') => "%H:%M:%S.%f",
        _ => "%H:%M:%S",
    };
    format!("{}{gap}{clock}", parts.join(separator))
}

#[cold]
fn unreadable(text: &str) -> Error {
    match text.parse::<f64>() {
        Ok(_) => err!(Ambiguous, "is a number; say what it counts with --time-format and excel, unix or unix-ms"),
        Err(_) => err!(TypeMismatch, "is not a date or a time that is known; give its format with --time-format"),
    }
}

#[cold]
fn explained(error: &Error, example: &Example) -> Error {
    let Example { text, row, .. } = example;
    Error::new(error.kind(), format!("{text:?} in row {row} of the import, counted from 0, {error}"))
}
