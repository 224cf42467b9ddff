//! Text cast to dates and times.

use resview::formats::ImportOptions;
use resview::{Column, LogicalType, TimeUnit};

use super::{assert_refused, defaults, read, without};

/// 15 March and 2 November 2024.
const DAYS: [i64; 2] = [19_797, 20_029];

fn table(cells: &[&str]) -> String {
    format!("n\tt\n{}", cells.iter().map(|cell| format!("1\t{cell}\n")).collect::<String>())
}

fn to(time_type: &str) -> ImportOptions {
    defaults().cast_to_time("t", time_type.parse().unwrap())
}

fn cast(cells: &[&str], options: &ImportOptions) -> Column {
    read("a.tsv", table(cells), options).0.column("t").unwrap().clone()
}

fn ticks(cells: &[&str], options: &ImportOptions) -> Vec<i64> {
    cast(cells, options).values().view::<i64>().unwrap().to_vec()
}

#[test]
fn dates_as_spreadsheets_write_them() {
    for cells in [
        ["2024-03-15", "2024-11-02 00:00:00"],
        ["2024/3/15", "20241102"],
        ["15.03.2024", "02.11.24"],
        ["15/03/2024", "02/11/2024"],
        ["3/15/24", "11/2/24"],
        ["15-Mar-24", "2 November 2024"],
        ["Friday, March 15th, 2024", "Nov. 2, 2024"],
        ["2024年3月15日", " 2024-Nov-02 "],
    ] {
        assert_eq!(ticks(&cells, &to("date")), DAYS, "{cells:?}");
    }
    assert_eq!(ticks(&["31.12.29", "1.1.30"], &to("date")), [21_914, -14_610]);
    let expected = without(0, vec![0, DAYS[0]]).with_logical_type(LogicalType::Date(TimeUnit::Day)).unwrap();
    for missing in ["", "NaT", "N/A"] {
        assert_eq!(cast(&[missing, "2024-03-15"], &to("datetime64[D]")), expected);
    }
}

#[test]
fn times_of_day_and_offsets() {
    let noon = (DAYS[0] * 24 + 12) * 3_600_000;
    let local = ["2024-03-15T12:00:00.25", "3/15/2024 12:00 PM", "3/15/2024 12:00:01 am"];
    assert_eq!(ticks(&local, &to("timestamp[ms]")), [noon + 250, noon, noon - 43_199_000]);
    let zoned = ["2024-03-15T12:00Z", "2024-03-15 17:30:00+05:30", "Fri, 15 Mar 2024 04:00:00 -0800"];
    let in_utc = LogicalType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()));
    assert_eq!(cast(&zoned, &to("timestamp[ms]")), Column::from(vec![noon; 3]).with_logical_type(in_utc).unwrap());
    assert_eq!(ticks(&["0:01", "1:02:03 PM"], &to("time[s]")), [60, 46_923]);
}

#[test]
fn the_whole_column_decides_between_day_and_month() {
    let filler = format!("{}\t11/2/2024\n", "x".repeat(1000)).repeat(1200);
    let found = read("a.tsv", format!("n\tt\n{filler}x\t3/15/2024\n"), &to("date")).0;
    assert_eq!(found.values::<i64>("t").unwrap()[..], [vec![DAYS[1]; 1200], vec![DAYS[0]]].concat());

    let unclear = ["01/01/2024", "02/11/2024"];
    assert_refused("a.tsv", table(&unclear), &to("date"), &["\"02/11/2024\"", "--time-format 't=%d/%m/%Y'"]);
    assert_eq!(ticks(&unclear, &to("date").time_format("t", "%d/%m/%Y"))[1], DAYS[1]);
    assert_eq!(ticks(&unclear[..1], &to("date")), [19_723]);
    assert_refused("a.tsv", table(&["24/03/15"]), &to("date"), &["%y/%m/%d"]);
    assert_refused("a.tsv", table(&["15/3/2024", "3/15/2024"]), &to("date"), &["row 1", "\"15/3/2024\""]);
}

#[test]
fn stated_formats() {
    let noon = (DAYS[0] * 24 + 12) * 3_600_000;
    for (format, cell, expected) in [
        ("excel", "45366.5", noon),
        ("unix", "1710504000", noon),
        ("unix-ms", "-1", -1),
        ("%Y%m%d %H%M%S.%f", "20240315 120000.25", noon + 250),
        ("%b %Y", "Jan 1970", 0),
    ] {
        assert_eq!(ticks(&[cell], &to("timestamp[ms]").time_format("*", format)), [expected], "{format}");
    }
    assert_refused("a.tsv", table(&["1/2/24"]), &to("date").time_format("t", "%d/%m/%Y"), &["%y"]);
    assert_refused("a.tsv", table(&["1"]), &defaults().time_format("t", "excel"), &["not cast"]);
}

#[test]
fn nothing_is_rounded_or_guessed() {
    for (time_type, cell, cause) in [
        ("date", "2024-03-15 10:00", "rounded"),
        ("timestamp[s]", "2024-03-15 10:00:00.5", "rounded"),
        ("timestamp[ns]", "1500-01-01", "range"),
        ("date", "2023-02-29", "--time-format"),
        ("date", "45366", "excel"),
        ("timestamp", "2024-03-15 10:00 EST", "--time-format"),
        ("timestamp[s, Europe/Paris]", "2024-03-15 10:00", "no offset"),
        ("time", "2024-03-15 10:00", "more than a time"),
    ] {
        assert_refused("a.tsv", table(&["", cell]), &to(time_type), &["column \"t\"", "row 1", cell, cause]);
    }
    assert_refused("a.tsv", table(&["2024-03-15 10:00Z", "2024-03-15 10:00"]), &to("timestamp"), &["only some"]);
}
