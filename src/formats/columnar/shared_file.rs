//! A file whose ranges any thread can read, into recycled buffers.

use std::io::Read;
use std::ops::Range;

use crate::disk::ReadAt;
use crate::error::err;
use crate::formats::source::{Source, SourceFile, Span};
use crate::resource::Pool;
use crate::{Progress, RefResourceView, RefResourceViewMut, Result};

#[derive(Clone)]
pub(in crate::formats) struct SharedFile {
    pub(super) file: SourceFile,
    pub(super) len: u64,
    pool: Pool,
}

impl SharedFile {
    pub(in crate::formats) fn open(source: &Source) -> Result<Self> {
        source.check_plain()?;
        Ok(Self { file: source.open_anywhere()?, len: source.len, pool: Pool::host(16 << 20) })
    }

    pub(super) fn read(&self, range: Range<u64>) -> Result<RefResourceView<u8>> {
        self.check(&range)?;
        let mut bytes = RefResourceViewMut::new(self.pool.take((range.end - range.start) as usize)?)?;
        match &self.file {
            SourceFile::Local(file) => file.read_into(&mut bytes, range.start)?,
            remote => Span::new(remote.clone(), range, &Progress::new()).read_exact(&mut bytes)?,
        }
        Ok(bytes.freeze())
    }

    /// The same file, for reading these stretches side by side, each in order.
    #[cfg(feature = "parquet")]
    pub(super) fn for_stretches(&self, spans: impl Iterator<Item = Range<u64>>) -> Result<Self> {
        let SourceFile::Remote(remote) = &self.file else { return Ok(self.clone()) };
        Ok(Self { file: SourceFile::Remote(remote.for_stretches(spans.collect())?.into()), ..self.clone() })
    }

    /// Fails unless the file has these bytes.
    pub(super) fn check(&self, range: &Range<u64>) -> Result<()> {
        if range.start > range.end || range.end > self.len {
            return Err(err!(Truncated, "the file ends too early, after {} bytes", self.len).at_byte(range.start));
        }
        Ok(())
    }
}
