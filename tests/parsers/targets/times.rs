//! Text cast to times. A value has the numbers of its text, and ISO text gives what chrono reads.

use chrono::{DateTime, Datelike, NaiveDateTime, Timelike};
use resview::TimeUnit;
use resview::formats::{Format, ImportOptions, TimeType};

use super::imported::{rows_of, write};

const TIME_OF_DAY: u8 = 1;
/// The first line is the format.
const FORMATTED: u8 = 2;

pub fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        "2024-03-15\n2024-03-15T10:20:30.5\n20240229\n2024年3月15日 1:02\n",
        "1/2/2024 1:05 PM\nNaT\n3/4/24\n12/31/1999 23:59:59\n",
        "02.11.2024\n15.03.24 10:00\n",
        "Fri, 15 Mar 2024 10:00:00 GMT\n2024-03-15 10:00:00+05:30\nMarch 1st, 2024 at 9:00 am -0800\n",
    ];
    let formatted = ["%d/%m/%Y %H:%M:%S.%f\n01/02/2024 03:04:05.25\n", "excel\n45366.5\n", "unix-ms\n-1\n"];
    let seeds = [
        super::with_flags(&[0], &texts.map(Vec::from)),
        super::with_flags(&[TIME_OF_DAY], &[b"13:45\n1:02:03.004 a.m.\n".to_vec()]),
        super::with_flags(&[FORMATTED], &formatted.map(Vec::from)),
    ];
    seeds.concat()
}

pub fn check(input: &[u8]) -> bool {
    let Some((&flags, bytes)) = input.split_first() else { return false };
    let text = String::from_utf8_lossy(bytes).replace(['\t', '\r'], " ");
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let unit = TimeUnit::Microsecond;
    let time_type = if flags & TIME_OF_DAY == 0 { TimeType::Timestamp(unit, None) } else { TimeType::Time(unit) };
    let options = ImportOptions::new().format(Format::Csv).delimiter('\t').quotes(false).header_rows(1);
    let mut options = options.cast_to_time("t", time_type);
    if flags & FORMATTED != 0 {
        options = options.time_format("t", lines.next().unwrap_or_default());
    }
    let lines: Vec<&str> = lines.collect();
    let table: String = lines.iter().map(|line| format!("x\t{line}\n")).collect();
    let directory = tempfile::tempdir().unwrap();
    let Some(rows) = rows_of(&write(directory.path(), "a.tsv", 0, format!("n\tt\n{table}").as_bytes()), &options)
    else {
        return false;
    };
    assert_eq!(rows.rows(), lines.len());
    let ticks = rows.values::<i64>("t").unwrap();
    for (row, line) in lines.iter().map(|line| line.trim()).enumerate() {
        if flags & (TIME_OF_DAY | FORMATTED) == 0 && rows.column("t").unwrap().is_valid(row) {
            compare(line, DateTime::from_timestamp_micros(ticks[row]).unwrap().naive_utc());
        }
    }
    true
}

fn compare(text: &str, found: NaiveDateTime) {
    if let Ok(expected) = DateTime::parse_from_rfc3339(text) {
        assert_eq!(found, expected.naive_utc(), "{text}");
    }
    let numbers: Vec<&str> =
        text.split(|letter: char| !letter.is_ascii_digit()).filter(|run| !run.is_empty()).collect();
    let has_offset = text.split_once(':').is_some_and(|(_, clock)| clock.contains(['+', '-']));
    if has_offset || numbers[0].len() == 8 {
        return;
    }
    let has = |wanted: u32| numbers.iter().any(|number| number.parse::<u32>().unwrap() % 100 == wanted % 100);
    assert!(has(found.day()) && has(found.year() as u32), "{text} became {found}");
    assert!(!text.contains(':') || has(found.minute()), "{text} became {found}");
}
