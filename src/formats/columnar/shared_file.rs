//! A file whose ranges any thread can read, into recycled buffers.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use crate::disk::ReadAt;
use crate::error::err;
use crate::formats::source::Source;
use crate::resource::Pool;
use crate::{RefResourceView, RefResourceViewMut, Result};

#[derive(Clone)]
pub(super) struct SharedFile {
    pub(super) file: Arc<File>,
    pub(super) len: u64,
    pool: Pool,
}

impl SharedFile {
    pub(super) fn open(source: &Source) -> Result<Self> {
        Ok(Self { file: source.open_plain()?, len: source.len, pool: Pool::host(16 << 20) })
    }

    pub(super) fn read(&self, range: Range<u64>) -> Result<RefResourceView<u8>> {
        self.check(&range)?;
        let mut bytes = RefResourceViewMut::new(self.pool.take((range.end - range.start) as usize)?)?;
        self.file.read_into(&mut bytes, range.start)?;
        Ok(bytes.freeze())
    }

    /// Fails unless the file has these bytes.
    pub(super) fn check(&self, range: &Range<u64>) -> Result<()> {
        if range.start > range.end || range.end > self.len {
            return Err(err!(Truncated, "the file ends too early, after {} bytes", self.len).at_byte(range.start));
        }
        Ok(())
    }
}
