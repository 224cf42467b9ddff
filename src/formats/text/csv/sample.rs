//! The first rows of a file, and the delimiter that fits them best.

use std::collections::BTreeMap;

use super::records::{Dialect, Field, Records};
use super::words::{is_value, is_word};
use crate::error::err;
use crate::{Error, ErrorKind, Result};

const DELIMITERS: [u8; 4] = [b',', b'\t', b';', b'|'];

/// Rows that are enough to judge by.
const SAMPLE_ROWS: usize = 200;

/// A record that is not blank.
pub(super) struct Row<'a> {
    pub(super) line: u64,
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) fields: Vec<Field<'a>>,
    pub(super) follows_blank: bool,
}

impl Row<'_> {
    /// The width without blank fields at the end.
    pub(super) fn reach(&self) -> usize {
        self.fields.iter().rposition(|field| !field.is_blank()).map_or(0, |last| last + 1)
    }

    pub(super) fn cell(&self, column: usize) -> &[u8] {
        self.fields.get(column).map_or(&[], |field| field.raw.trim_ascii())
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.fields.len()).map(|column| self.cell(column)).filter(|cell| !cell.is_empty())
    }
}

/// The first rows under one dialect.
pub(super) struct Sample<'a> {
    pub(super) text: &'a [u8],
    pub(super) dialect: Dialect,
    pub(super) rows: Vec<Row<'a>>,
    /// What ended the sample early.
    pub(super) fault: Option<Error>,
    has_stray_quote: bool,
    /// The usual number of fields.
    pub(super) width: usize,
}

/// What is known of a file before it is sampled.
#[derive(Clone, Copy)]
pub(super) struct Hints {
    /// Its delimiter is the one that the extension suggests.
    pub(super) dialect: Dialect,
    pub(super) stated_delimiter: Option<u8>,
    /// No option says whether there is quoting.
    pub(super) doubts_quotes: bool,
    /// The extension is one for tables, such as `.csv`, and not `.txt` or `.data`.
    pub(super) is_named_as_table: bool,
}

impl<'a> Sample<'a> {
    pub(super) fn best(text: &'a [u8], first_line: u64, hints: Hints) -> Result<Self> {
        let sample = |delimiter| Self::new(text, first_line, delimiter, hints);
        if let Some(delimiter) = hints.stated_delimiter {
            return Ok(sample(delimiter));
        }
        let mut scored = Vec::new();
        let mut too_wide = None;
        for candidate in DELIMITERS.into_iter().filter(|delimiter| text.contains(delimiter)).map(sample) {
            match candidate.score() {
                Some(score) => scored.push((score, candidate)),
                None => too_wide = too_wide.or(candidate.too_wide()),
            }
        }
        scored.sort_by_key(|(score, sample)| (*score, sample.dialect.delimiter == b'\t'));
        let Some((best_score, best)) = scored.pop() else {
            too_wide.map_or(Ok(()), Err)?;
            let spaced = sample(b' ');
            return Ok(if spaced.is_spaced_table(hints)? { spaced } else { sample(hints.dialect.delimiter) });
        };
        if best.dialect.delimiter == b'\t' {
            let spaced = (!hints.is_named_as_table).then(|| sample(b' '));
            return Ok(spaced.filter(|spaced| spaced.is_aligned_by_tabs(&best)).unwrap_or(best));
        }
        match scored.last() {
            Some((score, rival)) if *score == best_score => {
                let [one, other] = [rival, &best].map(|sample| char::from(sample.dialect.delimiter));
                Err(err!(Ambiguous, "both {one:?} and {other:?} could part the fields; choose with --delimiter"))
            }
            _ => Ok(best),
        }
    }

    fn new(text: &'a [u8], first_line: u64, delimiter: u8, hints: Hints) -> Self {
        let dialect = Dialect { delimiter, is_padded: delimiter != b'\t', ..hints.dialect };
        let sample = Self::read(text, first_line, dialect);
        match delimiter {
            b'\t' if sample.has_stray_quote && hints.doubts_quotes => {
                Self::read(text, first_line, Dialect { has_quotes: false, ..dialect })
            }
            b'\t' | b' ' => sample,
            _ if sample.has_space_after_delimiters() => sample,
            _ => Self::read(text, first_line, Dialect { is_padded: false, ..dialect }),
        }
    }

    /// Spaces are padding only if one follows every delimiter in the first row of the table.
    fn has_space_after_delimiters(&self) -> bool {
        self.rows.iter().find(|row| row.reach() >= self.width).is_some_and(|row| {
            let line = self.text[row.start..row.end].trim_ascii_end();
            let spaced = line.windows(2).filter(|pair| *pair == [self.dialect.delimiter, b' ']).count();
            row.reach() > 1 && spaced + 1 >= row.reach()
        })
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
        Self { text, dialect, rows, fault, has_stray_quote: records.has_stray_quote, width }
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
    pub(super) fn value_columns(&self, first: usize) -> Vec<usize> {
        let below = &self.rows[first.min(self.rows.len())..];
        let count = |column, is: fn(&[u8]) -> bool| below.iter().take(20).filter(|row| is(row.cell(column))).count();
        (0..self.width).filter(|&column| count(column, is_value) > count(column, is_word)).collect()
    }

    /// Whether a row has no values, and words above the values of the rows below it.
    pub(super) fn is_clear_header(&self, index: usize) -> bool {
        let row = &self.rows[index];
        !row.cells().any(is_value) && self.value_columns(index + 1).iter().any(|&column| is_word(row.cell(column)))
    }

    /// The error for a first row of more fields than a table may have.
    fn too_wide(&self) -> Option<Error> {
        self.fault.clone().filter(|fault| self.rows.is_empty() && fault.kind() == ErrorKind::Limit)
    }

    fn is_regular(&self) -> bool {
        self.rows.iter().all(|row| row.reach() == self.width)
    }

    /// Whether spaces part fields here, and not the words of one column of text.
    fn is_spaced_table(&self, hints: Hints) -> Result<bool> {
        if let Some(error) =
            self.too_wide().filter(|_| self.text.first().is_some_and(|&byte| !byte.is_ascii_alphabetic()))
        {
            return Err(error);
        }
        if self.width < 2 {
            return Ok(false);
        }
        let value_columns = self.value_columns(self.rows.len().min(2) - 1).len();
        let odd_rows = self.rows.iter().filter(|row| row.reach() != self.width).count();
        // A cut row is a fault to report. But a short first line may be the name of a lone column of dates or addresses.
        let is_nearly_regular = !hints.is_named_as_table && self.rows[0].reach() > 1 && 4 * odd_rows <= self.rows.len();
        let is_mostly_values = 2 * value_columns > self.width && (odd_rows == 0 || is_nearly_regular);
        if value_columns == self.width || is_mostly_values {
            return Ok(true);
        }
        if odd_rows > 0 || self.rows.len() < 2 {
            return Ok(false);
        }
        if hints.is_named_as_table || value_columns > 0 {
            return Ok(!hints.is_named_as_table || self.is_clear_header(0));
        }
        if self.rows.len() < 3 {
            return Ok(false);
        }
        let remedy = "pass --delimiter space if they are columns, or --delimiter tab if a line is one text";
        Err(err!(Ambiguous, "each line has {} words; {remedy}", self.width))
    }

    /// Whether the tabs that `tabbed` splits at only line up the columns of this table of spaces.
    fn is_aligned_by_tabs(&self, tabbed: &Self) -> bool {
        let has_run_of_spaces = |row: &Row<'_>| self.text[row.start..row.end].windows(2).any(|pair| pair == b"  ");
        let is_aligned =
            !tabbed.is_regular() || (self.width > tabbed.width && self.rows.iter().skip(1).all(has_run_of_spaces));
        self.fault.is_none()
            && self.is_regular()
            && is_aligned
            && (0..2).any(|first| 2 * self.value_columns(first).len() > self.width)
            && tabbed.rows.iter().any(|row| row.reach() != self.width)
    }
}
