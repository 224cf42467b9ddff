//! Dates and times as programs and spreadsheets write them, read without a format.

use chrono::{NaiveDate, NaiveTime};

/// How the three numbers of a date such as `01/02/03` can be meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    DayMonthYear,
    MonthDayYear,
    YearMonthDay,
}

pub(super) const ORDERS: [Order; 3] = [Order::DayMonthYear, Order::MonthDayYear, Order::YearMonthDay];

/// A date under each of [`ORDERS`], where it is a real one.
pub(super) type Dates = [Option<NaiveDate>; 3];

/// What one text says.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    pub(super) dates: Option<Dates>,
    pub(super) time: Option<NaiveTime>,
    /// Seconds ahead of UTC.
    pub(super) offset: Option<i32>,
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Spreadsheets read a year of two digits as one of the hundred from here on.
const FIRST_SHORT_YEAR: u32 = 1930;

/// A date, a time of day, or the one and then the other.
pub(super) fn read(text: &str) -> Option<Reading> {
    let mut cursor = Cursor(text.as_bytes());
    let dates = cursor.attempt(Cursor::date);
    if dates.is_some() {
        if cursor.0.is_empty() {
            return Some(Reading { dates, ..Reading::default() });
        }
        cursor.eat_any(&["T", ", ", " at ", " "])?;
        cursor.skip_spaces();
    }
    let time = Some(cursor.time()?);
    let offset = if cursor.0.is_empty() { None } else { Some(cursor.offset()?) };
    cursor.0.is_empty().then_some(Reading { dates, time, offset })
}

#[derive(Clone, Copy)]
struct Digits {
    value: u32,
    count: usize,
}

impl Digits {
    fn as_year(self) -> Option<i32> {
        match self.count {
            2 => Some((FIRST_SHORT_YEAR + (self.value + 100 - FIRST_SHORT_YEAR % 100) % 100) as i32),
            4 => Some(self.value as i32),
            _ => None,
        }
    }

    fn short(self) -> Option<u32> {
        (self.count <= 2).then_some(self.value)
    }
}

#[derive(Clone, Copy)]
enum Part {
    Number(Digits),
    Month(u32),
}

fn date_of(year: Digits, month: Option<u32>, day: Digits) -> Option<NaiveDate> {
    NaiveDate::from_ymd_opt(year.as_year()?, month?, day.short()?)
}

#[derive(Clone, Copy)]
struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    /// Moves on only if `read` succeeds.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        read(&mut ahead).inspect(|_| *self = ahead)
    }

    /// Passes the first of the `choices` that comes next, in either case.
    #[inline]
    fn eat_any(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        let is_next =
            |choice: &&str| self.0.get(..choice.len()).is_some_and(|next| next.eq_ignore_ascii_case(choice.as_bytes()));
        let found = choices.iter().copied().find(is_next)?;
        self.0 = &self.0[found.len()..];
        Some(found)
    }

    fn skip_spaces(&mut self) {
        while self.eat_any(&[" ", "\u{a0}", "\u{202f}"]).is_some() {}
    }

    fn digits(&mut self) -> Option<Digits> {
        let count = self.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = (1..=9).contains(&count).then(|| self.0.split_at(count))?;
        self.0 = rest;
        Some(Digits { value: digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0')), count })
    }

    fn two_digits(&mut self) -> Option<u32> {
        self.digits().filter(|digits| digits.count == 2)?.short()
    }

    /// The position of a name that is written whole, or cut to three letters or more.
    fn name(&mut self, names: &[&str]) -> Option<usize> {
        let len = self.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let (word, rest) = (len >= 3).then(|| self.0.split_at(len))?;
        let position = names
            .iter()
            .position(|name| name.as_bytes().get(..len).is_some_and(|start| start.eq_ignore_ascii_case(word)))?;
        self.0 = rest;
        Some(position)
    }

    fn part(&mut self) -> Option<Part> {
        let Some(digits) = self.digits() else { return Some(Part::Month(self.name(&MONTHS)? as u32 + 1)) };
        self.eat_any(&["st", "nd", "rd", "th"]);
        Some(Part::Number(digits))
    }

    fn separator(&mut self) -> Option<&'static str> {
        let separator = self.eat_any(&["-", "/", ".", ",", " ", "年", "月"])?;
        self.skip_spaces();
        Some(separator)
    }

    fn date(&mut self) -> Option<Dates> {
        use Part::{Month, Number};
        if self.name(&WEEKDAYS).is_some() {
            self.separator()?;
        }
        let first = self.part()?;
        if let Number(Digits { value, count: 8 }) = first {
            return Some([Some(NaiveDate::from_ymd_opt(value as i32 / 10_000, value / 100 % 100, value % 100)?); 3]);
        }
        let separator = self.separator()?;
        let second = self.part()?;
        let is_alike = self.separator()? == separator;
        let third = self.part()?;
        self.eat_any(&["日"]);
        let dates = match (first, second, third) {
            (Number(year), Number(month), Number(day)) if separator == "年" || (year.count == 4 && is_alike) => {
                [date_of(year, month.short(), day); 3]
            }
            (Number(a), Number(b), Number(c)) if is_alike && "-/.".contains(separator) => {
                let year_first = date_of(a, b.short(), c).filter(|_| separator != "." && c.count == 2);
                [date_of(c, b.short(), a), date_of(c, a.short(), b), year_first]
            }
            (Number(year), Month(month), Number(day)) if year.count == 4 => [date_of(year, Some(month), day); 3],
            (Number(day), Month(month), Number(year)) | (Month(month), Number(day), Number(year)) => {
                [date_of(year, Some(month), day); 3]
            }
            _ => return None,
        };
        // In `Mar 15 10:30` the last number is an hour.
        (dates.iter().any(Option::is_some) && !self.0.starts_with(b":")).then_some(dates)
    }

    fn time(&mut self) -> Option<NaiveTime> {
        let hour = self.digits()?.short()?;
        self.eat_any(&[":"])?;
        let minute = self.two_digits()?;
        let mut second = 0;
        let mut nanosecond = 0;
        if self.eat_any(&[":"]).is_some() {
            second = self.two_digits()?;
            if self.eat_any(&[".", ","]).is_some() {
                let fraction = self.digits()?;
                nanosecond = fraction.value * 10u32.pow(9 - fraction.count as u32);
            }
        }
        self.skip_spaces();
        let hour = match self.eat_any(&["am", "pm", "a.m.", "p.m."]) {
            Some(half) => (1..=12).contains(&hour).then(|| hour % 12 + if half.starts_with('p') { 12 } else { 0 })?,
            None => hour,
        };
        self.skip_spaces();
        NaiveTime::from_hms_nano_opt(hour, minute, second, nanosecond)
    }

    fn offset(&mut self) -> Option<i32> {
        if self.eat_any(&["Z", "UTC", "GMT"]).is_some() && self.0.is_empty() {
            return Some(0);
        }
        let sign = if self.eat_any(&["+", "-"])? == "-" { -1 } else { 1 };
        let digits = self.digits()?;
        let (hours, minutes) = match digits.count {
            4 => (digits.value / 100, digits.value % 100),
            _ if self.eat_any(&[":"]).is_some() => (digits.short()?, self.two_digits()?),
            _ => (digits.short()?, 0),
        };
        (hours < 24 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60) as i32)
    }
}
