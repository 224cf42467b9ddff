//! Cutting text into chunks that end where a record ends.

use std::io::Read;

use encoding_rs::Encoding;
use memchr::{memchr_iter, memchr2, memrchr2};

use super::decode;
use crate::error::err;
use crate::formats::ImportOptions;
use crate::formats::compressed::decompressed;
use crate::formats::limits::MAX_LINE_BYTES;
use crate::formats::source::{Source, Stream, from_io};
use crate::{Progress, Result};

/// A fuzzer's inputs are short, and must still be cut.
pub(super) const CHUNK_BYTES: usize = if cfg!(fuzzing) { 16 } else { 1 << 20 };

/// Each column costs something in each chunk, so a wide table has larger ones.
pub(super) fn chunk_bytes_for(columns: usize) -> usize {
    (columns * 512).clamp(CHUNK_BYTES, 8 * CHUNK_BYTES)
}

/// Whole records.
#[derive(Default)]
pub(super) struct Chunk {
    pub(super) bytes: Vec<u8>,
    pub(super) first_line: u64,
    pub(super) line_ends: u64,
    /// The end of the file has been seen, and nothing lies between.
    pub(super) is_last: bool,
}

impl Chunk {
    pub(super) fn check_utf8(&self) -> Result<()> {
        check_utf8(&self.bytes, self.first_line)
    }

    /// The lines that are not blank, without spaces at their ends, with their numbers.
    pub(super) fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut rest = &self.bytes[..];
        let lines = std::iter::from_fn(move || {
            let (line, after) = (!rest.is_empty()).then(|| split_line(rest))?;
            rest = after;
            Some(line.trim_ascii_end())
        });
        (self.first_line..).zip(lines).filter(|(_, line)| !line.is_empty())
    }
}

pub(super) fn check_utf8(bytes: &[u8], first_line: u64) -> Result<()> {
    let valid = Encoding::utf8_valid_up_to(bytes);
    if valid < bytes.len() {
        let cause = "the text cannot be decoded; if it is not UTF-8, name its encoding, as in --encoding windows-1252";
        return Err(err!(Malformed, "{cause}").at_line(first_line + count_line_ends(&bytes[..valid])));
    }
    Ok(())
}

/// The first line without its end, and the lines after it.
pub(super) fn split_line(bytes: &[u8]) -> (&[u8], &[u8]) {
    let end = memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
    (&bytes[..end], &bytes[end + line_end_len(&bytes[end..])..])
}

/// The length of the LF, CRLF or CR that starts `bytes`.
#[inline]
pub(super) fn line_end_len(bytes: &[u8]) -> usize {
    match bytes {
        [b'\r', b'\n', ..] => 2,
        [b'\r' | b'\n', ..] => 1,
        _ => 0,
    }
}

pub(super) fn count_line_ends(bytes: &[u8]) -> u64 {
    let lone_returns = memchr_iter(b'\r', bytes).filter(|&at| bytes.get(at + 1) != Some(&b'\n')).count();
    (memchr_iter(b'\n', bytes).count() + lone_returns) as u64
}

/// Where the last whole line ends.
pub(super) fn after_last_line(bytes: &[u8]) -> Option<usize> {
    memrchr2(b'\n', b'\r', bytes).map(|at| at + 1)
}

/// One file's text, from the top down.
pub(super) struct Chunks {
    text: Stream,
    pending: Vec<u8>,
    /// The line at the start of `pending`.
    line: u64,
    is_at_end: bool,
    footer_lines: usize,
    pub(super) chunk_bytes: usize,
    pub(super) long_record_advice: &'static str,
}

impl Chunks {
    /// Opens a file and passes the lines that the options skip.
    pub(super) fn open(source: &Source, options: &ImportOptions, progress: &Progress) -> Result<Self> {
        let text = decode(decompressed(source, progress)?, options.encoding.as_deref())?;
        let mut chunks = Self {
            text,
            pending: Vec::new(),
            line: 1,
            is_at_end: false,
            footer_lines: options.skip_footer.unwrap_or(0),
            chunk_bytes: CHUNK_BYTES,
            long_record_advice: "is the format right?",
        };
        while chunks.line <= options.skip_rows as u64 {
            let unskipped = options.skip_rows + 1 - chunks.line as usize;
            let lines = chunks.peek(after_last_line)?;
            if lines.is_empty() {
                break;
            }
            let rest = (0..unskipped.min(lines.len())).fold(lines, |rest, _| split_line(rest).1);
            let skipped = lines.len() - rest.len();
            chunks.take(skipped);
        }
        Ok(chunks)
    }

    pub(super) fn line(&self) -> u64 {
        self.line
    }

    /// The next chunk, left in place; empty at the end. `cut` finds where the last whole record of some text ends.
    pub(super) fn peek(&mut self, cut: impl Fn(&[u8]) -> Option<usize>) -> Result<&[u8]> {
        let mut wanted = self.chunk_bytes;
        loop {
            self.fill(wanted)?;
            let body = self.before_footer();
            if let Some(end) = if self.is_at_end { Some(body) } else { cut(&self.pending[..body]) } {
                return Ok(&self.pending[..end]);
            }
            if self.pending.len() >= MAX_LINE_BYTES {
                let cause = format!("a record is longer than the limit of {} MiB", MAX_LINE_BYTES >> 20);
                return Err(err!(Limit, "{cause}; {}", self.long_record_advice).at_line(self.line));
            }
            wanted = (2 * self.pending.len()).min(MAX_LINE_BYTES);
        }
    }

    /// Removes text that [`peek`](Self::peek) has shown.
    pub(super) fn take(&mut self, len: usize) -> Chunk {
        let mut rest = Vec::with_capacity(self.chunk_bytes);
        rest.extend_from_slice(&self.pending[len..]);
        self.pending.truncate(len);
        let line_ends = count_line_ends(&self.pending);
        let bytes = std::mem::replace(&mut self.pending, rest);
        let is_last = self.is_at_end && self.before_footer() == 0;
        let chunk = Chunk { bytes, first_line: self.line, line_ends, is_last };
        self.line += line_ends;
        chunk
    }

    /// All the remaining chunks. Stop at the first error.
    pub(super) fn rest(mut self, cut: impl Fn(&[u8]) -> Option<usize>) -> impl Iterator<Item = Result<Chunk>> {
        std::iter::from_fn(move || match self.peek(&cut).map(<[u8]>::len) {
            Ok(0) => None,
            Ok(len) => Some(Ok(self.take(len))),
            Err(error) => Some(Err(error)),
        })
    }

    fn fill(&mut self, len: usize) -> Result<()> {
        let missing = len.saturating_sub(self.pending.len());
        if !self.is_at_end {
            self.pending.reserve_exact(missing);
            let read = self.text.by_ref().take(missing as u64).read_to_end(&mut self.pending);
            self.is_at_end = read.map_err(from_io)? < missing;
        }
        Ok(())
    }

    /// How much of the pending text is certain not to be footer, or the first half of a CRLF.
    fn before_footer(&self) -> usize {
        let mut body = &self.pending[..];
        if !self.is_at_end {
            body = body.strip_suffix(b"\r").unwrap_or(body);
        }
        for _ in 0..self.footer_lines.min(body.len()) {
            let filled = body.iter().rposition(|byte| !b" \t\r\n,;|".contains(byte)).unwrap_or(0);
            body = &body[..after_last_line(&body[..filled]).unwrap_or(0)];
        }
        body.len()
    }
}
