//! Splitting CSV into records and fields.
//!
//! Unlike the `csv` crate, this refuses a quote that is left open, which would swallow rows silently, and finds where
//! records end without parsing them, which lets chunks be parsed in parallel.

use memchr::memchr;

use super::super::chunks::{after_last_line, count_line_ends, line_end_len};
use super::super::find_any;
use crate::Result;
use crate::error::err;
use crate::formats::limits::MAX_COLUMNS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Dialect {
    /// A space stands for any run of spaces.
    pub(super) delimiter: u8,
    pub(super) has_quotes: bool,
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
            match quote.and_then(|quote| closing_quote(text, quote + 1)) {
                Some((closing, _)) => (outside, searched) = (closing + 1, closing + 1),
                None => return end,
            }
        }
    }

    fn starts_field(self, before: &[u8]) -> bool {
        let skips = |byte: u8| self.is_padded && byte == b' ' && byte != self.delimiter;
        let previous = before.iter().rev().find(|&&byte| !skips(byte));
        previous.is_none_or(|&byte| byte == self.delimiter || byte == b'\n' || byte == b'\r')
    }
}

/// The quote that ends a field whose text starts at `from`, and whether doubled quotes come before it.
fn closing_quote(text: &[u8], mut from: usize) -> Option<(usize, bool)> {
    let start = from;
    loop {
        let quote = from + memchr(b'"', &text[from..])?;
        if text.get(quote + 1) != Some(&b'"') {
            return Some((quote, from > start));
        }
        from = quote + 2;
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Field<'a> {
    /// Without the quotes around it.
    pub(super) raw: &'a [u8],
    has_doubled_quotes: bool,
}

impl<'a> Field<'a> {
    pub(super) const EMPTY: Self = Self { raw: &[], has_doubled_quotes: false };

    pub(super) fn is_blank(self) -> bool {
        self.raw.trim_ascii_start().is_empty()
    }

    #[inline]
    pub(super) fn text<'b>(self, scratch: &'b mut Vec<u8>) -> &'b [u8]
    where
        'a: 'b,
    {
        if !self.has_doubled_quotes {
            return self.raw;
        }
        scratch.clear();
        let mut rest = self.raw;
        while let Some(quote) = memchr(b'"', rest) {
            scratch.extend_from_slice(&rest[..=quote]);
            rest = &rest[quote + 2..];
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
}

impl<'a> Records<'a> {
    pub(super) fn new(text: &'a [u8], line: u64, dialect: Dialect) -> Self {
        Self { text, dialect, offset: 0, next_line: line, line, fields: Vec::new(), has_quoted_field: false }
    }

    /// Moves to the next record; false at the end.
    pub(super) fn advance(&mut self) -> Result<bool> {
        let (text, Dialect { delimiter, has_quotes, is_padded }) = (self.text, self.dialect);
        if self.offset == text.len() {
            return Ok(false);
        }
        self.fields.clear();
        (self.line, self.has_quoted_field) = (self.next_line, false);
        let mut at = self.offset;
        loop {
            if is_padded {
                at = after_spaces(text, at);
            }
            if has_quotes && text.get(at) == Some(&b'"') {
                at = self.quoted_field(at)?;
            } else {
                let end = find_any(text, at, [delimiter, b'\n', b'\r']);
                self.fields.push(Field { raw: &text[at..end], has_doubled_quotes: false });
                at = end;
            }
            if text.get(at) != Some(&delimiter) {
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
        let (text, delimiter) = (self.text, self.dialect.delimiter);
        let fault = |cause: &str| {
            let line = self.line + count_line_ends(&text[self.offset..start]);
            err!(Malformed, "{cause}; if quotes are ordinary text in this file, pass --no-quotes").at_line(line)
        };
        let closing = closing_quote(text, start + 1);
        let (closing, has_doubled_quotes) = closing.ok_or_else(|| fault("a quote opens here and is never closed"))?;
        let end = if delimiter == b' ' { closing + 1 } else { after_spaces(text, closing + 1) };
        if text.get(end).is_some_and(|byte| ![delimiter, b'\n', b'\r'].contains(byte)) {
            return Err(fault("text follows the end of a quoted field that starts here"));
        }
        self.fields.push(Field { raw: &text[start + 1..closing], has_doubled_quotes });
        self.has_quoted_field = true;
        Ok(end)
    }
}

fn after_spaces(text: &[u8], from: usize) -> usize {
    from + text[from..].iter().take_while(|&&byte| byte == b' ').count()
}
