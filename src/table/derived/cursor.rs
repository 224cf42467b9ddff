//! Cutting ranges of bytes out of a list of extents, from front to back.

use std::ops::Range;

use crate::error::err;
use crate::table::Extent;
use crate::{Error, Result};

pub(super) struct Cursor<'c, 'a> {
    rest: &'c [Extent<'a>],
    /// The bytes before `rest`.
    passed: usize,
}

impl<'c, 'a> Cursor<'c, 'a> {
    pub(super) fn new(extents: &'c [Extent<'a>]) -> Self {
        Self { rest: extents, passed: 0 }
    }

    /// Appends the extents of some bytes, which start no earlier than the last ones ended.
    pub(super) fn cut(&mut self, mut bytes: Range<usize>, out: &mut Vec<Extent<'a>>) -> Result<()> {
        while !bytes.is_empty() {
            let extent = self.rest.first().filter(|_| self.passed <= bytes.start).ok_or_else(lengths_changed)?;
            let end = self.passed + extent.len();
            if bytes.start < end {
                out.push(extent.slice(bytes.start - self.passed..bytes.end.min(end) - self.passed));
                bytes.start = bytes.end.min(end);
            }
            if bytes.start >= end {
                self.rest = &self.rest[1..];
                self.passed = end;
            }
        }
        Ok(())
    }
}

#[cold]
pub(super) fn lengths_changed() -> Error {
    err!(Changed, "the lengths of the rows are no longer those that were read at first")
}
