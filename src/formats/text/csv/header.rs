//! Where a table starts, whether it has a header, and the names of its columns.

use std::collections::HashSet;

use super::super::{number, quote};
use super::records::Field;
use super::sample::{Hints, Row, Sample};
use super::words::{is_integer, is_missing_word, is_value, is_word};
use crate::error::err;
use crate::formats::ImportOptions;
use crate::{Error, Result};

const SENTENCE_WORDS: usize = 4;

/// Passes a title, or details of an export, above the table.
pub(super) fn first_table_row(sample: &Sample<'_>, options: &ImportOptions, notices: &mut Vec<Error>) -> Result<usize> {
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

pub(super) fn count_header_rows(
    sample: &Sample<'_>,
    first: usize,
    hints: Hints,
    options: &ImportOptions,
    notices: &mut Vec<Error>,
) -> Result<usize> {
    let (top, below) = (&sample.rows[first], &sample.rows[first + 1..]);
    let doubt = |cause: &str| {
        let remedy = "pass --header if it names the columns, or --no-header if it is data";
        Err(err!(Ambiguous, "{cause}; {remedy}").at_line(top.line))
    };
    let is_known_table = hints.is_named_as_table || hints.stated_delimiter.is_some() || options.format.is_some();
    let value_columns = sample.value_columns(first + 1);
    let has_word_above_values = value_columns.iter().any(|&column| is_word(top.cell(column)));
    if !top.cells().any(is_value) {
        let is_repeated =
            |column| is_word(top.cell(column)) && below.iter().any(|row| row.cell(column) == top.cell(column));
        if !has_word_above_values && (0..sample.width).any(is_repeated) {
            return doubt("this line looks like the rows below it");
        }
        if value_columns.is_empty() && !is_known_table && is_prose(sample, top) {
            return doubt("the lines read like sentences");
        }
        if sample.width == 1 && !has_word_above_values && !below.is_empty() {
            let is_mentioned = options.mentions(&String::from_utf8_lossy(top.cell(0)));
            if is_mentioned || (hints.is_named_as_table && is_name_of_lone_column(top.cell(0), below)) {
                return Ok(1);
            }
            return doubt(&format!("{} may be a name or the first text of the one column", quote(top.cell(0))));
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
    if is_numbered_header(top, below, sample.width) {
        return Ok(1);
    }
    if sample.width == 1 && hints.is_named_as_table && may_be_named_zero(top, below) {
        return doubt("0 may be a number or the name that pandas gives a column");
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

fn words(cell: &[u8]) -> usize {
    cell.split(|&byte| byte == b' ').count()
}

/// Whether the delimiter of a table without values may be punctuation.
fn is_prose(sample: &Sample<'_>, top: &Row<'_>) -> bool {
    let has_phrases = sample.rows.iter().flat_map(Row::cells).any(|cell| words(cell) > 1);
    (sample.dialect.is_padded && sample.dialect.delimiter != b' ' && has_phrases)
        || top.cells().any(|cell| words(cell) >= SENTENCE_WORDS)
}

/// Whether anything shows that the first line of a lone column of text is its name.
fn is_name_of_lone_column(top: &[u8], below: &[Row<'_>]) -> bool {
    const USUAL_NAMES: &str = "address answer body caption category class comment content date description document \
        email file filename id input label message name output path prompt query question response review sentence \
        tag target text time timestamp title token tweet url value word";
    let all_below = |has: &dyn Fn(&[u8]) -> bool| below.iter().all(|row| has(row.cell(0)));
    let last_word = top.rsplit(|&byte| byte == b'_').next().unwrap_or(top);
    let singular = last_word.strip_suffix(b"s").unwrap_or(last_word);
    let is_usual = |name: &str| [last_word, singular].iter().any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let is_identifier = top.iter().all(|&byte| byte.is_ascii_alphabetic() || byte == b'_');
    let is_unlike_rows = all_below(&|cell| cell.iter().any(u8::is_ascii_digit) && words(cell) <= 3)
        || (below.len() > 1 && all_below(&|cell| words(cell) >= SENTENCE_WORDS));
    is_identifier && (USUAL_NAMES.split(' ').any(is_usual) || is_unlike_rows)
}

/// Whether a row is `0,1,2`, as pandas names columns that have no names, and the rows below show that it is not data.
fn is_numbered_header(top: &Row<'_>, below: &[Row<'_>], width: usize) -> bool {
    let index_columns = (0..width).take_while(|&column| top.cell(column).is_empty()).count();
    let counts =
        (index_columns..width).zip(0..).all(|(column, count)| number::short_integer(top.cell(column)) == Some(count));
    let is_unlike_rows = |column| {
        let cells = || below.iter().map(move |row| row.cell(column)).filter(|cell| !is_missing_word(cell));
        // A writer that ends a whole number with `.0` would not have written a bare `0`.
        let shows_it = |cell: &[u8]| cell.ends_with(b".0") || !number::is_number(cell);
        !cells().any(is_integer) && cells().any(shows_it)
    };
    let has_index = index_columns > 0 && below.iter().all(|row| !row.cell(0).is_empty());
    counts && (has_index || (index_columns..width).any(is_unlike_rows))
}

/// Whether a lone column's first cell is 0, and could be pandas' name for it as well as one of its numbers.
fn may_be_named_zero(top: &Row<'_>, below: &[Row<'_>]) -> bool {
    let cells = || below.iter().map(|row| row.cell(0)).filter(|cell| !is_missing_word(cell));
    let is_float = |cell: &[u8]| number::is_number(cell) && number::short_integer(cell).is_none();
    // pandas gives every number in a column of floats a point.
    top.cell(0) == b"0" && !below.is_empty() && !(cells().any(is_integer) && cells().any(is_float))
}

/// Names for `width` columns: the header's where it has them, made distinct, and `column_N` from 1 elsewhere.
pub(super) fn column_names(header: &[Field<'_>], width: usize, notices: &mut Vec<Error>) -> Vec<String> {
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
