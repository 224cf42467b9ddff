//! From the records of a chunk to the rows of its table.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::super::chunks::Chunk;
use super::super::quote;
use super::layout::Layout;
use super::records::{Field, Records, advise_escape, merged_rows};
use super::words::{is_comment, is_integer};
use crate::error::{ensure, err};
use crate::formats::ImportOptions;
use crate::formats::limits::MAX_PADDING;
use crate::{Error, Result};

/// What any one row can reveal about the whole import, which then starts again.
#[derive(Default)]
pub(super) struct Lessons {
    known: u8,
    noted: AtomicU8,
}

impl Lessons {
    /// The files are TSV that was written without quoting.
    pub(super) const PLAIN_QUOTES: u8 = 1;
    /// A column that looked like an index of rows holds more than integers.
    pub(super) const INDEX_IS_DATA: u8 = 2;

    pub(super) fn has(&self, lesson: u8) -> bool {
        self.known & lesson != 0
    }

    pub(super) fn note(&self, lesson: u8) {
        self.noted.fetch_or(lesson, Relaxed);
    }

    /// Takes in what was noted, and returns whether any of it is new.
    pub(super) fn learn(&mut self) -> bool {
        let before = self.known;
        self.known |= *self.noted.get_mut();
        self.known != before
    }
}

/// A number of lines, and the first of them.
#[derive(Clone, Copy, Default)]
struct Tally {
    count: usize,
    first_line: u64,
}

impl Tally {
    fn of(line: u64) -> Self {
        Self { count: 1, first_line: line }
    }

    fn add(&mut self, later: Self) {
        if self.count == 0 {
            self.first_line = later.first_line;
        }
        self.count += later.count;
    }
}

/// The rows without values in some text.
#[derive(Default)]
pub(super) struct Blanks {
    /// Those after the last row that has a value, which have not been visited.
    trailing: Tally,
    /// One of them is only an empty line.
    ends_in_empty_line: bool,
    /// Some came before a row that has a value.
    has_inner: bool,
    skipped: Tally,
}

impl Blanks {
    /// The number of trailing rows, now that a row with a value follows them.
    pub(super) fn release(&mut self) -> usize {
        let count = std::mem::take(&mut self.trailing).count;
        self.has_inner |= count > 0;
        self.ends_in_empty_line = false;
        count
    }

    pub(super) fn extend(&mut self, later: Self) {
        self.trailing.add(later.trailing);
        self.skipped.add(later.skipped);
        self.ends_in_empty_line |= later.ends_in_empty_line;
        self.has_inner |= later.has_inner;
    }

    /// At the end of a file: how many of the trailing rows are data, and a notice of all that are not.
    ///
    /// Editors leave empty lines, and a spreadsheet leaves a run of bare separators where cells were once in use.
    pub(super) fn settle(mut self, options: &ImportOptions) -> (usize, Option<Error>) {
        let is_padding = self.ends_in_empty_line || (self.trailing.count > 1 && !self.has_inner);
        if is_padding && options.keeps_blank_rows.is_none() {
            self.skipped.add(std::mem::take(&mut self.trailing));
        }
        let Tally { count, first_line } = self.skipped;
        let cause = format!("skipped this row without values ({count} in all); --keep-blank-rows keeps them");
        (self.trailing.count, (count > 0).then(|| err!(Ambiguous, "{cause}").at_line(first_line)))
    }
}

pub(super) struct RowReader<'a> {
    pub(super) layout: &'a Layout,
    pub(super) options: &'a ImportOptions,
    pub(super) lessons: &'a Lessons,
}

impl RowReader<'_> {
    /// Visits each row, with at least as many fields as there are columns, up to the last that has a value.
    #[inline]
    pub(super) fn for_each<'c>(
        &self,
        chunk: &'c Chunk,
        mut visit: impl FnMut(&[Field<'c>], u64) -> Result<()>,
    ) -> Result<Blanks> {
        chunk.check_utf8()?;
        let Layout { dialect, has_comments, .. } = *self.layout;
        let width = self.layout.names.len();
        let doubts_quotes = self.options.has_quotes.is_none() && dialect.delimiter == b'\t';
        let mut records = Records::new(&chunk.bytes, chunk.first_line, dialect);
        let mut blanks = Blanks::default();
        let mut padding = 0;
        loop {
            let start = records.offset;
            match records.advance() {
                Ok(true) => {}
                Ok(false) => return Ok(blanks),
                Err(error) => {
                    if records.has_stray_quote && doubts_quotes {
                        self.lessons.note(Lessons::PLAIN_QUOTES);
                    }
                    return Err(error);
                }
            }
            let line = records.line;
            let record = &chunk.bytes[start..records.offset];
            if doubts_quotes && records.spans_lines() && dialect.may_merge_rows(record, width) {
                return Err(merged_rows(line));
            }
            let is_blank = records.fields.iter().all(|field| field.is_blank());
            if is_blank && self.sets_aside(&records, &mut blanks) {
                continue;
            }
            let fields = &mut records.fields;
            if has_comments && !records.has_quoted_field && is_comment(fields[0].raw) {
                continue;
            }
            if fields.len() != width {
                padding += width.saturating_sub(fields.len());
                self.fit(fields, width, padding)
                    .map_err(|error| advise_escape(error, record, dialect).at_line(line))?;
            }
            if !is_blank && self.layout.index_columns.iter().any(|&column| !is_integer(fields[column].raw.trim_ascii()))
            {
                self.lessons.note(Lessons::INDEX_IS_DATA);
                return Err(err!(Changed, "the file changed during the import").at_line(line));
            }
            if blanks.trailing.count > 0 {
                let first_line = blanks.trailing.first_line;
                let missing = vec![Field::EMPTY; width];
                (0..blanks.release()).try_for_each(|_| visit(&missing, first_line))?;
            }
            visit(fields, line)?;
        }
    }

    /// Counts a record without values, unless it is plainly a row: a writer puts `""` for a lone missing value.
    #[inline(never)]
    fn sets_aside(&self, records: &Records<'_>, blanks: &mut Blanks) -> bool {
        let width = self.layout.names.len();
        let count = records.fields.len();
        if width == 1 && count == 1 && records.has_quoted_field {
            return false;
        }
        let is_empty_line = count == 1 && !records.has_quoted_field;
        let is_row = match self.options.keeps_blank_rows {
            _ if is_empty_line && width > 1 => return true,
            Some(keeps) => keeps && (count >= width || self.options.pads_rows),
            None if is_empty_line => self.layout.has_empty_rows,
            None => count >= width,
        };
        // A short row is padded by the usual way, which counts it against the limit.
        if is_row && count < width {
            return false;
        }
        let tally = if is_row { &mut blanks.trailing } else { &mut blanks.skipped };
        tally.add(Tally::of(records.line));
        blanks.ends_in_empty_line |= is_row && is_empty_line;
        true
    }

    /// Pads a short row if that is allowed, and lets blank fields trail a long one.
    fn fit(&self, fields: &mut Vec<Field<'_>>, width: usize, padding: usize) -> Result<()> {
        let count = fields.len();
        ensure!(
            fields.iter().skip(width).all(|field| field.is_blank()),
            Malformed,
            "{count} fields where the table has {width}; quote any field that holds the separator, or check --delimiter"
        );
        ensure!(
            count > width || self.options.pads_rows,
            Malformed,
            "the row that starts with {} has only {count} of {width} fields; pass --pad-rows if the rest are missing \
             values, or --skip-footer if it is not data",
            quote(fields[0].raw)
        );
        ensure!(
            padding <= MAX_PADDING,
            Limit,
            "the rows here lack more than {MAX_PADDING} fields in one block of text"
        );
        fields.resize(count.max(width), Field::EMPTY);
        Ok(())
    }
}
