//! Finding the table in a file: its delimiter, where it starts, and whether it has a header.

use std::collections::{BTreeMap, HashSet};

use super::super::chunks::{check_utf8, split_line};
use super::super::{number, quote};
use super::is_missing_word;
use super::records::{Dialect, Field, Records};
use crate::error::{ensure, err};
use crate::formats::ImportOptions;
use crate::formats::limits::MAX_COLUMNS;
use crate::{Error, Result};

const DELIMITERS: [u8; 4] = [b',', b'\t', b';', b'|'];

/// Rows that are enough to judge by.
const SAMPLE_ROWS: usize = 200;

pub(super) struct Layout {
    pub(super) dialect: Dialect,
    pub(super) names: Vec<String>,
    /// Bytes before the first row of data.
    pub(super) preamble: usize,
    pub(super) notices: Vec<Error>,
}

/// A record that is not blank.
struct Row<'a> {
    line: u64,
    start: usize,
    end: usize,
    fields: Vec<Field<'a>>,
    follows_blank: bool,
}

impl Row<'_> {
    /// The width without blank fields at the end.
    fn reach(&self) -> usize {
        self.fields.iter().rposition(|field| !field.is_blank()).map_or(0, |last| last + 1)
    }

    fn cell(&self, column: usize) -> &[u8] {
        self.fields.get(column).map_or(&[], |field| field.raw.trim_ascii())
    }

    fn cells(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.fields.len()).map(|column| self.cell(column)).filter(|cell| !cell.is_empty())
    }
}

/// Whether a cell is data rather than a name: a number or a truth value.
fn is_value(cell: &[u8]) -> bool {
    number::is_number(cell) || number::boolean(cell).is_some()
}

fn is_word(cell: &[u8]) -> bool {
    !cell.is_empty() && !is_missing_word(cell) && !is_value(cell)
}

/// The first rows under one dialect.
struct Sample<'a> {
    dialect: Dialect,
    rows: Vec<Row<'a>>,
    /// What ended the sample early.
    fault: Option<Error>,
    /// The usual number of fields.
    width: usize,
}

impl<'a> Sample<'a> {
    fn new(text: &'a [u8], first_line: u64, delimiter: u8, has_quotes: bool) -> Self {
        let padded = Self::read(text, first_line, Dialect { delimiter, has_quotes, is_padded: true });
        // Spaces are padding only if one follows every delimiter in the first row of the table.
        let is_padded = padded.rows.iter().find(|row| row.reach() >= padded.width).is_some_and(|row| {
            let line = text[row.start..row.end].trim_ascii_end();
            let spaced = line.windows(2).filter(|pair| *pair == [delimiter, b' ']).count();
            row.reach() > 1 && spaced + 1 >= row.reach() && delimiter != b'\t'
        });
        if is_padded || delimiter == b' ' {
            return padded;
        }
        Self::read(text, first_line, Dialect { is_padded: false, ..padded.dialect })
    }

    fn read(text: &'a [u8], first_line: u64, dialect: Dialect) -> Self {
        let mut records = Records::new(text, first_line, dialect);
        let (mut rows, mut follows_blank, mut fault) = (Vec::new(), false, None);
        while rows.len() < SAMPLE_ROWS {
            let start = records.offset;
            if !records.advance().map_err(|error| fault = Some(error)).unwrap_or(false) {
                break;
            }
            let is_blank = records.fields.iter().all(|field| field.is_blank());
            if !is_blank {
                let fields = records.fields.clone();
                rows.push(Row { line: records.line, start, end: records.offset, fields, follows_blank });
            }
            follows_blank = is_blank;
        }
        let mut fields_by_width = BTreeMap::new();
        rows.iter().for_each(|row| *fields_by_width.entry(row.fields.len()).or_insert(0) += row.fields.len());
        let usual = fields_by_width.into_iter().max_by_key(|&(_, fields)| fields).map_or(0, |(width, _)| width);
        let width = usual.min(rows.iter().map(Row::reach).max().unwrap_or(0));
        Self { dialect, rows, fault, width }
    }

    /// How well the delimiter fits: rows of the usual width, then thousandths of cells that are values.
    fn score(&self) -> Option<(usize, usize)> {
        let fits = |row: &&Row<'_>| row.fields.len() >= self.width.max(2) && row.reach() <= self.width;
        let regular = self.rows.iter().filter(fits).count();
        let cells = self.rows.iter().take(20).flat_map(Row::cells);
        let (values, all) = cells.fold((0, 0), |(values, all), cell| (values + usize::from(is_value(cell)), all + 1));
        let starts_table = self.rows.first().is_some_and(|row| row.fields.len() > 1);
        let is_plausible = starts_table || (regular > 1 && 3 * regular >= self.rows.len());
        is_plausible.then(|| (regular, 1000 * values / all.max(1)))
    }

    /// The columns where the rows from `first` on hold mostly values.
    fn value_columns(&self, first: usize) -> Vec<usize> {
        let below = &self.rows[first.min(self.rows.len())..];
        let count = |column, is: fn(&[u8]) -> bool| below.iter().take(20).filter(|row| is(row.cell(column))).count();
        (0..self.width).filter(|&column| count(column, is_value) > count(column, is_word)).collect()
    }

    /// Whether a row has no values, and words above the values of the rows below it.
    fn is_clear_header(&self, index: usize) -> bool {
        let row = &self.rows[index];
        !row.cells().any(is_value) && self.value_columns(index + 1).iter().any(|&column| is_word(row.cell(column)))
    }
}

impl Layout {
    /// `text` is the first whole lines of a file, and `usual_delimiter` the one that its extension suggests.
    pub(super) fn find(text: &[u8], first_line: u64, usual_delimiter: u8, options: &ImportOptions) -> Result<Self> {
        check_utf8(text, first_line)?;
        let (top, below) = split_line(text);
        if top.contains(&0) {
            let cause = "holds NUL bytes; if it is UTF-16 text, pass --encoding utf-16le";
            return Err(err!(Malformed, "{cause}").at_line(first_line));
        }
        let (declared, body, first_line) =
            match top.strip_prefix(b"\"").and_then(|top| top.strip_suffix(b"\"")).unwrap_or(top) {
                [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter] => (Some(*delimiter), below, first_line + 1),
                _ => (None, text, first_line),
            };
        let sample = match options.delimiter.map(|delimiter| delimiter as u8).or(declared) {
            Some(delimiter) => Sample::new(body, first_line, delimiter, !options.ignores_quotes),
            None => best_sample(body, first_line, usual_delimiter, !options.ignores_quotes)?,
        };
        if sample.rows.is_empty() {
            return Err(sample.fault.unwrap_or_else(|| err!(Truncated, "there is no table: the file is empty")));
        }
        let mut notices = Vec::new();
        let first = if options.skip_rows > 0 { 0 } else { first_table_row(&sample, options, &mut notices)? };
        let header_rows = match options.header_rows {
            Some(count) => count,
            None => count_header_rows(&sample, first, &mut notices)?,
        };
        let (top, width) = (&sample.rows[first], sample.width.max(sample.rows[first].reach()));
        ensure!(width <= MAX_COLUMNS, Limit, "{width} columns; the limit is {MAX_COLUMNS}");
        let (header, start) = match header_rows {
            0 => (&[][..], top.start),
            count => (&top.fields[..], sample.rows[first.saturating_add(count).min(sample.rows.len()) - 1].end),
        };
        let names = column_names(header, if header_rows > 0 { width.min(header.len()) } else { width }, &mut notices);
        Ok(Self { dialect: sample.dialect, names, preamble: text.len() - body.len() + start, notices })
    }
}

fn best_sample(text: &[u8], first_line: u64, usual_delimiter: u8, has_quotes: bool) -> Result<Sample<'_>> {
    let sample = |delimiter| Sample::new(text, first_line, delimiter, has_quotes);
    let present = DELIMITERS.into_iter().filter(|delimiter| text.contains(delimiter)).map(sample);
    let mut scored: Vec<_> = present.filter_map(|sample| Some((sample.score()?, sample))).collect();
    scored.sort_by_key(|(score, sample)| (*score, sample.dialect.delimiter == b'\t'));
    let Some((best_score, best)) = scored.pop() else {
        // Spaces part the fields only of a table of numbers; otherwise they belong to one column of text.
        let spaced = sample(b' ');
        let is_numeric = spaced.width > 1 && spaced.value_columns(spaced.rows.len().min(2) - 1).len() == spaced.width;
        return Ok(if is_numeric { spaced } else { sample(usual_delimiter) });
    };
    match scored.last() {
        Some((score, rival)) if *score == best_score && best.dialect.delimiter != b'\t' => {
            let [one, other] = [rival, &best].map(|sample| char::from(sample.dialect.delimiter));
            Err(err!(Ambiguous, "both {one:?} and {other:?} could part the fields; choose with --delimiter"))
        }
        _ => Ok(best),
    }
}

/// Passes a title, or details of an export, above the table.
fn first_table_row(sample: &Sample<'_>, options: &ImportOptions, notices: &mut Vec<Error>) -> Result<usize> {
    const MAX_TITLE_ROWS: usize = 30;
    let rows = &sample.rows;
    let is_full = |index: usize| rows[index].reach() >= sample.width;
    let is_comment = |row: &Row<'_>| row.cell(0).starts_with(b"#");
    let after_gap = (1..rows.len().min(MAX_TITLE_ROWS)).find(|&index| rows[index].follows_blank);
    let first = match after_gap {
        Some(index) if is_full(index) && sample.is_clear_header(index) && !sample.is_clear_header(0) => index,
        Some(1) if is_full(1) && sample.is_clear_header(1) => 1,
        _ => {
            let index = (0..rows.len()).find(|&index| is_full(index)).unwrap_or(0);
            let is_set_apart = rows[index].follows_blank && !rows[index].cells().any(is_value);
            let is_part_of_table = rows[0].fields.len() >= sample.width && rows[0].cells().count() > 1;
            if index == 0 || is_set_apart || sample.is_clear_header(index) || rows[..index].iter().all(is_comment) {
                index
            } else if is_part_of_table || options.header_rows.is_some() {
                0
            } else {
                let (narrow, wide, line) = (rows[0].reach(), rows[index].reach(), rows[index].line);
                let cause = format!("this line has {narrow} of the {wide} fields of line {line}");
                let remedy = format!("if it is a title, pass --skip-rows {}; if not, check --delimiter", line - 1);
                return Err(err!(Ambiguous, "{cause}; {remedy}").at_line(rows[0].line));
            }
        }
    };
    if first > 0 {
        let (title, line) = (quote(rows[0].cell(0)), rows[first].line);
        notices.push(err!(Ambiguous, "skipped the title {title}; the table starts at line {line} (see --skip-rows)"));
    }
    Ok(first)
}

fn count_header_rows(sample: &Sample<'_>, first: usize, notices: &mut Vec<Error>) -> Result<usize> {
    let (top, below) = (&sample.rows[first], &sample.rows[first + 1..]);
    let doubt = |cause: &str| {
        let remedy = "pass --header if it names the columns, or --no-header if it is data";
        Err(err!(Ambiguous, "{cause}; {remedy}").at_line(top.line))
    };
    let value_columns = sample.value_columns(first + 1);
    let has_word_above_values = value_columns.iter().any(|&column| is_word(top.cell(column)));
    if !top.cells().any(is_value) {
        let is_repeated =
            |column| is_word(top.cell(column)) && below.iter().any(|row| row.cell(column) == top.cell(column));
        if !has_word_above_values && (0..sample.width).any(is_repeated) {
            return doubt("this line looks like the rows below it");
        }
        let value_columns = sample.value_columns(first + 2);
        let second = below.first().filter(|row| !row.cells().any(is_value) && value_columns.len() > 1);
        if let Some(second) = second.filter(|row| value_columns.iter().filter(|&&at| is_word(row.cell(at))).count() > 1)
        {
            let remedy =
                format!("pass --skip-rows {} if it names the columns, --header-rows 2 to drop it", second.line - 1);
            let cause = "this looks like a second header line, such as units";
            return Err(err!(Ambiguous, "{cause}; {remedy}, or --header to keep it as data").at_line(second.line));
        }
        return Ok(1);
    }
    // Tables name their columns by counting from 0, or by years.
    let counted: Option<Vec<i64>> = top.cells().filter(|cell| is_value(cell)).map(number::short_integer).collect();
    let counts_up = counted.is_some_and(|counted| {
        let can_start = (counted[0] == 0 && counted.len() > 1) || (1800..2200).contains(&counted[0]);
        can_start && counted.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1]))
    });
    let is_like_rows_below = |column| {
        let is_integer = |row: &Row<'_>| number::short_integer(row.cell(column)).is_some();
        let starts_count = sample.width > 1 && top.cell(0).is_empty();
        !starts_count && top.cells().filter(|cell| is_value(cell)).count() == 1 && below.iter().all(is_integer)
    };
    let is_lone_year = (0..sample.width).any(|column| is_value(top.cell(column)) && is_like_rows_below(column));
    match (has_word_above_values, counts_up) {
        (true, true) => Ok(1),
        (true, false) => doubt("this line mixes names with numbers"),
        (false, true) if !is_lone_year => doubt("this line counts up, as numbered columns do"),
        (false, _) => {
            let cause = "this line holds values, so it is read as data and the columns are numbered (see --header)";
            notices.push(err!(Ambiguous, "{cause}").at_line(top.line));
            Ok(0)
        }
    }
}

/// Names for `width` columns: the header's where it has them, made distinct, and `column_N` from 1 elsewhere.
fn column_names(header: &[Field<'_>], width: usize, notices: &mut Vec<Error>) -> Vec<String> {
    let mut scratch = Vec::new();
    let written = |column: usize| {
        let field = header.get(column).unwrap_or(&Field::EMPTY);
        let name = String::from_utf8_lossy(field.text(&mut scratch));
        // NumPy writes its header as a comment.
        name.strip_prefix("# ").filter(|name| column == 0 && !name.contains(' ')).unwrap_or(&name).trim().to_owned()
    };
    let written: Vec<String> = (0..width).map(written).collect();
    let (mut taken, mut seen) = (written.iter().cloned().collect::<HashSet<_>>(), HashSet::new());
    let distinct = written.iter().zip(1..).map(|(name, position): (_, usize)| {
        if !name.is_empty() && seen.insert(name) {
            return name.clone();
        }
        let mut made = format!("{}_{position}", if name.is_empty() { "column" } else { name });
        while !taken.insert(made.clone()) {
            made.push('_');
        }
        if !name.is_empty() {
            notices.push(err!(Ambiguous, "the header repeats {name:?}, so column {position} is named {made:?}"));
        }
        made
    });
    distinct.collect()
}
