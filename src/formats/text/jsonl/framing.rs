//! How a file's objects are laid out, where chunks of them end, and the objects of one chunk.

use jiter::Jiter;

use super::super::chunks::{Chunk, after_last_line, count_line_ends, split_line};
use super::super::{find_any, quote};
use super::syntax::{Fault, Parsed, parser};
use crate::error::err;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    /// An object on each line.
    Lines,
    /// Objects one after another, each over several lines, as `jq` writes them.
    Indented,
    /// One array of objects. Each chunk starts with a comma, which in the first stands for the opening bracket.
    Array,
}

impl Framing {
    /// Judges by the start of a file.
    pub(super) fn of(text: &[u8]) -> Self {
        let text = text.trim_ascii_start();
        let (first, rest) = split_line(text);
        let goes_on = || {
            let is_open = after_last_object(first).is_none();
            is_open && rest.trim_ascii_start().first().is_some_and(|&byte| byte != b'{' || rest[0] != b'{')
        };
        match text.first() {
            Some(b'[') => Self::Array,
            Some(b'{') if goes_on() => Self::Indented,
            _ => Self::Lines,
        }
    }

    /// Where the last whole object of some text ends.
    pub(super) fn cut(self, text: &[u8]) -> Option<usize> {
        match self {
            Self::Lines => after_last_line(text),
            Self::Indented => after_last_object(text),
            Self::Array => {
                let start = text.len() - text.trim_ascii_start().len() + 1;
                // A byte is held back, so that there is a last chunk in which to miss the closing bracket.
                after_last_object(text.get(start..text.len().checked_sub(1)?)?).map(|end| start + end)
            }
        }
    }

    /// Hands each object of a chunk to `visit`, with its line. The parser has peeked at its brace.
    pub(super) fn for_each_object(
        self,
        chunk: &Chunk,
        mut visit: impl FnMut(&mut Jiter<'_>, u64) -> Parsed<()>,
    ) -> Result<()> {
        chunk.check_utf8()?;
        let mut cursor = Cursor { rest: &chunk.bytes, line: chunk.first_line };
        match self {
            Self::Lines => chunk.lines().try_for_each(|(line, text)| {
                // Files that were joined end to end keep their byte-order marks.
                let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii_start();
                visit_object(text, line, |json| visit(json, line).and_then(|()| Ok(json.finish()?))).map(drop)
            }),
            Self::Indented => {
                while cursor.peek().is_some() {
                    cursor.object(&mut visit)?;
                }
                Ok(())
            }
            Self::Array => cursor.elements(chunk.is_last, &mut visit),
        }
    }
}

/// The end of the last object that closes outside all brackets. The scan stops at a bracket that it did not see open.
fn after_last_object(text: &[u8]) -> Option<usize> {
    let mut depth = 0usize;
    let mut is_in_string = false;
    let mut end = None;
    let mut at = 0;
    while at < text.len() {
        if is_in_string {
            at = find_any(text, at, [b'"', b'\\']);
        } else {
            at = find_any(text, at, [b'"', b'{', b'}', b'[', b']']);
        }
        match text.get(at) {
            Some(b'"') => is_in_string = !is_in_string,
            Some(b'\\') => at += 1,
            Some(b'{' | b'[') => depth += 1,
            Some(_) if depth > 0 => {
                depth -= 1;
                end = if depth == 0 { Some(at + 1) } else { end };
            }
            _ => break,
        }
        at += 1;
    }
    end
}

/// Has `visit` parse the object that starts `text`, and returns how far it came.
#[inline]
fn visit_object(text: &[u8], line: u64, visit: impl FnOnce(&mut Jiter<'_>) -> Parsed<()>) -> Result<usize> {
    if !text.starts_with(b"{") {
        let advice =
            "each row must be one, on a line of its own or in one array, as orient=\"records\" writes in pandas";
        return Err(err!(Malformed, "{} is not an object; {advice}", quote(split_line(text).0)).at_line(line));
    }
    let mut json = parser(text);
    match visit(&mut json) {
        Ok(()) => Ok(json.current_index()),
        Err(fault) => Err(located(fault, text, line)),
    }
}

#[cold]
fn located(fault: Fault, text: &[u8], line: u64) -> Error {
    let error = match fault {
        Fault::Value(error) => return error.at_line(line),
        Fault::Syntax(error) => error,
    };
    let before = &text[..error.index.min(text.len())];
    let in_line = &before[after_last_line(before).unwrap_or(0)..];
    let character = String::from_utf8_lossy(in_line).chars().count() + 1;
    let within = if in_line.len() == before.len() { " of the object" } else { "" };
    let cause = format!("invalid JSON at character {character}{within}: {}", error.error_type);
    err!(Malformed, "{cause}").at_line(line + count_line_ends(before))
}

/// A place between objects.
struct Cursor<'a> {
    rest: &'a [u8],
    line: u64,
}

impl Cursor<'_> {
    /// The next byte that is not a space.
    fn peek(&mut self) -> Option<u8> {
        let spaces = self.rest.iter().take_while(|byte| b" \t\r\n".contains(byte)).count();
        self.advance(spaces);
        self.rest.first().copied()
    }

    fn advance(&mut self, len: usize) {
        let (passed, rest) = self.rest.split_at(len);
        if memchr::memchr2(b'\n', b'\r', passed).is_some() {
            self.line += count_line_ends(passed);
        }
        self.rest = rest;
    }

    fn object(&mut self, visit: &mut impl FnMut(&mut Jiter<'_>, u64) -> Parsed<()>) -> Result<()> {
        let len = visit_object(self.rest, self.line, |json| visit(json, self.line))?;
        self.advance(len);
        Ok(())
    }

    fn elements(&mut self, is_last: bool, visit: &mut impl FnMut(&mut Jiter<'_>, u64) -> Parsed<()>) -> Result<()> {
        loop {
            match self.peek() {
                Some(b',') => self.advance(1),
                Some(b']') => break,
                Some(_) => return Err(self.unexpected("follows an object, in place of a comma or a bracket")),
                None if is_last => return Err(err!(Truncated, "the file ends inside the array").at_line(self.line)),
                None => return Ok(()),
            }
            if self.peek().is_some_and(|byte| byte != b']') {
                self.object(visit)?;
            }
        }
        self.advance(1);
        self.peek().map_or(Ok(()), |_| Err(self.unexpected("follows the end of the array")))
    }

    fn unexpected(&self, cause: &str) -> Error {
        err!(Malformed, "{} {cause}", quote(split_line(self.rest).0)).at_line(self.line)
    }
}
