//! Finding the table in a file: its dialect, where its rows start, and what its columns are.

use super::super::chunks::{check_utf8, count_line_ends, split_line};
use super::header::{column_names, count_header_rows, first_table_row};
use super::records::{Dialect, Field, Records, merged_rows};
use super::sample::{Hints, Row, Sample};
use super::words::{is_comment, is_integer, is_value};
use crate::error::{ensure, err};
use crate::formats::ImportOptions;
use crate::formats::limits::MAX_COLUMNS;
use crate::{Error, Result};

pub(super) struct Layout {
    pub(super) dialect: Dialect,
    /// One for each field.
    pub(super) names: Vec<String>,
    /// The leading columns that have no name, and only integers in the first rows: pandas' index, or R's row numbers.
    pub(super) index_columns: Vec<usize>,
    /// Bytes before the first row of data.
    pub(super) preamble: usize,
    /// Lines among the rows may be comments.
    pub(super) has_comments: bool,
    /// An empty line is a missing value of the one column.
    pub(super) has_empty_rows: bool,
    pub(super) notices: Vec<Error>,
}

impl Layout {
    /// `text` is the first whole lines of a file.
    pub(super) fn find(text: &[u8], first_line: u64, mut hints: Hints, options: &ImportOptions) -> Result<Self> {
        check_utf8(text, first_line)?;
        let (top, below) = split_line(text);
        if top.contains(&0) {
            let cause = "holds NUL bytes; if it is UTF-16 text, pass --encoding utf-16le";
            return Err(err!(Malformed, "{cause}").at_line(first_line));
        }
        let body = match top.strip_prefix(b"\"").and_then(|top| top.strip_suffix(b"\"")).unwrap_or(top) {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter] => {
                hints.stated_delimiter.get_or_insert(*delimiter);
                below
            }
            _ => text,
        };
        let declaration = text.len() - body.len();
        let first_line = first_line + u64::from(declaration > 0);
        let mut layout = match Self::between_comments(body, first_line, hints, options) {
            Some(layout) => layout,
            None => Self::of_sample(&Sample::best(body, first_line, hints)?, None, hints, options)?,
        };
        layout.preamble += declaration;
        Ok(layout)
    }

    /// A table of numbers with comments above or below it, as `np.savetxt` writes. The last above may be its header.
    fn between_comments(text: &[u8], first_line: u64, hints: Hints, options: &ImportOptions) -> Option<Self> {
        let start = line_where(text, |line| !line.is_empty() && !is_comment(line));
        let (above, rest) = text.split_at(start);
        let rows = &rest[..line_where(rest, is_comment)];
        let heading = above.trim_ascii().rsplit(|byte| b"\r\n".contains(byte)).next().filter(|line| !line.is_empty());
        if (heading.is_none() && rows.len() == rest.len()) || options.header_rows > Some(1) {
            return None;
        }
        let sample = Sample::best(rows, first_line + count_line_ends(above), hints).ok()?;
        let top = sample.rows.first()?;
        let starts_with_data = top.cells().any(is_value);
        // Without a comment above, only a headless table of numbers has one below: elsewhere it may be data.
        let is_commented = match heading {
            Some(_) => starts_with_data || sample.is_clear_header(0),
            None => top.cells().all(is_value),
        };
        if !is_commented {
            return None;
        }
        let header = heading.filter(|_| starts_with_data && options.header_rows != Some(0));
        let header = header.and_then(|heading| names_in_comment(heading, &sample));
        let is_named = header.is_some();
        let mut layout = Self::of_sample(&sample, header, hints, options).ok()?;
        if heading.is_some() && !is_named {
            let line = top.line;
            layout.notices.push(err!(Ambiguous, "skipped the comments above line {line}, where the table starts"));
        }
        layout.preamble += start;
        layout.has_comments = sample.value_columns(usize::from(!starts_with_data)).first() == Some(&0);
        Some(layout)
    }

    /// `header` is one that lies above the sample.
    fn of_sample(
        sample: &Sample<'_>,
        header: Option<Vec<Field<'_>>>,
        hints: Hints,
        options: &ImportOptions,
    ) -> Result<Self> {
        if sample.rows.is_empty() {
            return Err(sample
                .fault
                .clone()
                .unwrap_or_else(|| err!(Truncated, "there is no table: the file is empty")));
        }
        let merges = |row: &&Row<'_>| sample.dialect.may_merge_rows(&sample.text[row.start..row.end], sample.width);
        if let Some(row) = sample.rows.iter().find(merges).filter(|_| hints.doubts_quotes) {
            return Err(merged_rows(row.line));
        }
        let mut notices = Vec::new();
        let is_at_top = options.skip_rows > 0 || header.is_some();
        let first = if is_at_top { 0 } else { first_table_row(sample, options, &mut notices)? };
        let header_rows = match options.header_rows {
            _ if header.is_some() => 0,
            Some(count) => count,
            None => count_header_rows(sample, first, hints, options, &mut notices)?,
        };
        let top = &sample.rows[first];
        let (above, data) = sample.rows.split_at(first.saturating_add(header_rows).min(sample.rows.len()));
        let header = header.unwrap_or_else(|| if header_rows > 0 { top.fields.clone() } else { Vec::new() });
        let width = sample.width.max(top.reach());
        ensure!(width <= MAX_COLUMNS, Limit, "{width} columns; the limit is {MAX_COLUMNS}");
        let width = if header.is_empty() { width } else { width.min(header.len()) };

        let unnamed = header.iter().take(width - 1).take_while(|field| field.is_blank()).count();
        let is_index = |&column: &usize| data.iter().all(|row| is_integer(row.cell(column)));
        let is_double_spaced = sample.rows.len() > 2 && sample.rows[1..].iter().all(|row| row.follows_blank);
        let preamble = match above.last() {
            Some(last) if header_rows > 0 => last.end,
            Some(_) => top.start,
            // Rows of missing values may come before the first value.
            None => line_where(sample.text, |line| !line.trim_ascii().is_empty()).min(top.start),
        };
        Ok(Self {
            dialect: sample.dialect,
            names: column_names(&header, width, &mut notices),
            index_columns: (0..unnamed).filter(is_index).collect(),
            preamble,
            has_comments: header.is_empty() && top.cells().all(is_value),
            has_empty_rows: width == 1 && hints.is_named_as_table && !is_double_spaced,
            notices,
        })
    }

    /// The names of the columns that hold data.
    pub(super) fn data_names(&self) -> Vec<String> {
        let kept =
            self.names.iter().enumerate().filter(|(column, _)| self.index_columns.binary_search(column).is_err());
        kept.map(|(_, name)| name.clone()).collect()
    }
}

/// Where the first line of a kind starts, or the end.
fn line_where(text: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> usize {
    let mut rest = text;
    while let (line, after) = split_line(rest)
        && !rest.is_empty()
        && !is_wanted(line)
    {
        rest = after;
    }
    text.len() - rest.len()
}

/// The fields of a comment, if they can name the sample's columns.
fn names_in_comment<'a>(comment: &'a [u8], sample: &Sample<'_>) -> Option<Vec<Field<'a>>> {
    let text = comment[1..].trim_ascii();
    let has_commas = sample.dialect.delimiter == b' ' && text.contains(&b',');
    let delimiter = if has_commas { b',' } else { sample.dialect.delimiter };
    let split = |text| {
        let mut records = Records::new(text, 0, Dialect { delimiter, ..sample.dialect });
        records.advance().ok().map(|_| records.fields)
    };
    let mut fields = split(text)?;
    // In `# of items,price` the sign is part of a name.
    if fields.first()?.raw.trim_ascii().contains(&b' ') {
        fields = split(comment)?;
    }
    let reach = fields.iter().rposition(|field| !field.is_blank())? + 1;
    (reach == sample.width && !fields.iter().all(|field| is_value(field.raw.trim_ascii()))).then_some(fields)
}
