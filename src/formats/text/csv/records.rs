//! Splitting CSV into records and fields.
//!
//! Unlike the `csv` crate, this refuses a quote that is left open, which would swallow rows silently, and finds where
//! records end without parsing them, which lets chunks be parsed in parallel.

use memchr::{memchr, memchr_iter, memchr2, memmem};

use super::super::chunks::{after_last_line, count_line_ends, line_end_len};
use super::super::find_any;
use crate::error::err;
use crate::formats::limits::MAX_COLUMNS;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Dialect {
    /// A space stands for any run of spaces and tabs.
    pub(super) delimiter: u8,
    pub(super) has_quotes: bool,
    /// What makes the next quote, or itself, plain text within quotes. A second quote always does.
    pub(super) escape: u8,
    /// Spaces at the start of a field are not part of it.
    pub(super) is_padded: bool,
}

impl Dialect {
    /// Where the last whole record of `text` ends.
    pub(super) fn after_last_record(self, text: &[u8]) -> Option<usize> {
        let (mut outside, mut searched, mut end) = (0, 0, None);
        loop {
            let quote = memchr(b'"', &text[searched..]).filter(|_| self.has_quotes).map(|at| searched + at);
            if let Some(quote) = quote.filter(|&quote| !self.starts_field(&text[..quote])) {
                searched = quote + 1;
                continue;
            }
            let unquoted = &text[outside..quote.unwrap_or(text.len())];
            end = after_last_line(unquoted).map(|at| outside + at).or(end);
            match quote.and_then(|quote| self.closing_quote(text, quote + 1)) {
                Some((closing, _)) => (outside, searched) = (closing + 1, closing + 1),
                None => return end,
            }
        }
    }

    fn starts_field(self, before: &[u8]) -> bool {
        let skips = |byte: u8| self.is_padded && byte == b' ' && byte != self.delimiter;
        let previous = before.iter().rev().find(|&&byte| !skips(byte));
        previous.is_none_or(|&byte| self.ends_field(byte))
    }

    #[inline]
    fn ends_field(self, byte: u8) -> bool {
        self.is_delimiter(byte) || byte == b'\n' || byte == b'\r'
    }

    #[inline]
    fn is_delimiter(self, byte: u8) -> bool {
        byte == self.delimiter || (byte == b'\t' && self.delimiter == b' ')
    }

    fn after_padding(self, text: &[u8], from: usize) -> usize {
        let is_padding = |byte: u8| byte == b' ' || (byte == b'\t' && self.delimiter == b' ');
        from + text[from..].iter().take_while(|&&byte| is_padding(byte)).count()
    }

    /// The quote that ends a field whose text starts at `from`, and whether escapes come before it.
    #[inline]
    fn closing_quote(self, text: &[u8], mut from: usize) -> Option<(usize, bool)> {
        let start = from;
        loop {
            let at = from + memchr2(b'"', self.escape, &text[from..])?;
            if is_escape(&text[at..]) {
                from = at + 2;
            } else if text[at] == b'"' {
                return Some((at, from > start));
            } else {
                from = at + 1;
            }
        }
    }

    /// Whether the lines of one record would each be a row of `width` fields, were its quotes plain text.
    ///
    /// Only TSV is often written without quoting, where two quotes that start fields would merge the rows between them.
    pub(super) fn may_merge_rows(self, record: &[u8], width: usize) -> bool {
        let lines = record.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty());
        let is_row = |line| memchr_iter(b'\t', line).count() + 1 == width;
        self.delimiter == b'\t' && lines.clone().nth(1).is_some() && { lines }.all(is_row)
    }
}

/// Whether the quote or the escape character that starts `text` makes the next byte plain text.
#[inline]
fn is_escape(text: &[u8]) -> bool {
    matches!(text, [first, next, ..] if *next == b'"' || next == first)
}

/// Adds the remedy for text in which a backslash may escape quotes.
pub(super) fn advise_escape(error: Error, text: &[u8], dialect: Dialect) -> Error {
    match dialect.escape == b'"' && has_escaped_quote(text) {
        true => error.with_advice("if a backslash escapes quotes, as Spark writes them, pass --escape '\\'"),
        false => error,
    }
}

fn has_escaped_quote(text: &[u8]) -> bool {
    memmem::find(text, b"\\\"").is_some()
}

pub(super) fn merged_rows(line: u64) -> Error {
    let cause = "a quote here would join lines that each look like a row";
    let remedy = "pass --no-quotes if quotes are ordinary text, or --quotes if a field does span lines";
    err!(Ambiguous, "{cause}; {remedy}").at_line(line)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Field<'a> {
    /// Without the quotes around it.
    pub(super) raw: &'a [u8],
    /// The dialect's, if the field has any escape.
    escape: Option<u8>,
}

impl<'a> Field<'a> {
    pub(super) const EMPTY: Self = Self { raw: &[], escape: None };

    pub(super) fn is_blank(self) -> bool {
        self.raw.trim_ascii_start().is_empty()
    }

    #[inline]
    pub(super) fn text<'b>(self, scratch: &'b mut Vec<u8>) -> &'b [u8]
    where
        'a: 'b,
    {
        let Some(escape) = self.escape else { return self.raw };
        scratch.clear();
        let mut rest = self.raw;
        while let Some(at) = memchr2(b'"', escape, rest) {
            let literal = at + usize::from(is_escape(&rest[at..]));
            scratch.extend_from_slice(&rest[..at]);
            scratch.push(rest[literal]);
            rest = &rest[literal + 1..];
        }
        scratch.extend_from_slice(rest);
        scratch
    }
}

/// A cursor over records.
pub(super) struct Records<'a> {
    text: &'a [u8],
    dialect: Dialect,
    /// Where the next record starts.
    pub(super) offset: usize,
    next_line: u64,
    /// The first line of the current record.
    pub(super) line: u64,
    pub(super) fields: Vec<Field<'a>>,
    pub(super) has_quoted_field: bool,
    /// The last error was a quote that no writer who quotes would leave.
    pub(super) has_stray_quote: bool,
}

impl<'a> Records<'a> {
    pub(super) fn new(text: &'a [u8], line: u64, dialect: Dialect) -> Self {
        Self {
            text,
            dialect,
            offset: 0,
            next_line: line,
            line,
            fields: Vec::new(),
            has_quoted_field: false,
            has_stray_quote: false,
        }
    }

    /// Whether a quoted field of the current record holds a line end.
    pub(super) fn spans_lines(&self) -> bool {
        self.next_line > self.line + 1
    }

    /// Moves to the next record; false at the end.
    pub(super) fn advance(&mut self) -> Result<bool> {
        let text = self.text;
        let dialect @ Dialect { delimiter, has_quotes, is_padded, .. } = self.dialect;
        if self.offset == text.len() {
            return Ok(false);
        }
        self.fields.clear();
        (self.line, self.has_quoted_field) = (self.next_line, false);
        let mut at = self.offset;
        loop {
            if is_padded {
                at = dialect.after_padding(text, at);
            }
            if has_quotes && text.get(at) == Some(&b'"') {
                at = self.quoted_field(at)?;
            } else {
                let end = match delimiter {
                    b' ' => find_any(text, at, [b' ', b'\t', b'\n', b'\r']),
                    _ => find_any(text, at, [delimiter, b'\n', b'\r']),
                };
                self.fields.push(Field { raw: &text[at..end], escape: None });
                at = end;
            }
            if !text.get(at).is_some_and(|&byte| dialect.is_delimiter(byte)) {
                break;
            }
            if self.fields.len() > MAX_COLUMNS {
                return Err(err!(Limit, "more fields than the limit of {MAX_COLUMNS} columns").at_line(self.line));
            }
            at += 1;
        }
        self.next_line += 1 + if self.has_quoted_field { count_line_ends(&text[self.offset..at]) } else { 0 };
        self.offset = at + line_end_len(&text[at..]);
        Ok(true)
    }

    /// Adds the field whose opening quote is at `start`, and returns where it ends.
    fn quoted_field(&mut self, start: usize) -> Result<usize> {
        let text = self.text;
        let dialect = self.dialect;
        let Some((closing, has_escapes)) = dialect.closing_quote(text, start + 1) else {
            return Err(self.quote_fault("a quote opens here and is never closed", start..text.len()));
        };
        let end = if dialect.delimiter == b' ' { closing + 1 } else { dialect.after_padding(text, closing + 1) };
        if text.get(end).is_some_and(|&byte| !dialect.ends_field(byte)) {
            self.has_stray_quote = dialect.escape == b'"' && !has_escaped_quote(&text[start..end]);
            return Err(self.quote_fault("text follows the end of a quoted field that starts here", start..end));
        }
        self.fields.push(Field { raw: &text[start + 1..closing], escape: has_escapes.then_some(dialect.escape) });
        self.has_quoted_field = true;
        Ok(end)
    }

    #[cold]
    fn quote_fault(&self, cause: &str, field: std::ops::Range<usize>) -> Error {
        let line = self.line + count_line_ends(&self.text[self.offset..field.start]);
        let error = err!(Malformed, "{cause}; if quotes are ordinary text in this file, pass --no-quotes");
        advise_escape(error, &self.text[field], self.dialect).at_line(line)
    }
}
