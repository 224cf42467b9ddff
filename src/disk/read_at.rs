//! The one interface behind every read that maps nothing.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use crate::error::{InFile, ensure};
use crate::{Result, sys};

/// Opens a file to read and gives its length. Refuses a pipe or a device, where opening could block for ever.
pub(crate) fn open_regular(path: &Path) -> Result<(File, u64)> {
    super::check_local(path)?;
    let open = || {
        ensure!(std::fs::metadata(path)?.is_file(), InvalidArgument, "not a regular file");
        let file = File::open(path)?;
        let len = file.metadata()?.len();
        Ok((file, len))
    };
    open().in_file(path)
}

/// Bytes that can be read at any offset from many threads at once.
pub(crate) trait ReadAt: Send + Sync {
    /// Offsets, buffer addresses and buffer lengths must be multiples of this.
    fn granule(&self) -> usize;

    /// Reads some bytes; none only at the end.
    fn read_some(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// The smallest readable range around `range`.
    fn widen(&self, range: Range<u64>) -> Range<u64> {
        let granule = self.granule() as u64;
        range.start / granule * granule..range.end.next_multiple_of(granule)
    }

    /// Fills at least the first `needed` bytes of `buffer`; the rest may lie past the end of the source.
    fn read_at_least(&self, buffer: &mut [u8], offset: u64, needed: usize) -> Result<()> {
        let mut filled = 0;
        while filled < needed {
            let position = offset + filled as u64;
            match self.read_some(&mut buffer[filled..], position) {
                Ok(0) => {
                    return Err(crate::Error::from(io::Error::from(io::ErrorKind::UnexpectedEof)).at_byte(position));
                }
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(crate::Error::from(error).at_byte(position)),
            }
        }
        Ok(())
    }

    /// Fills all of `buffer`.
    fn read_into(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.read_at_least(buffer, offset, buffer.len())
    }
}

impl ReadAt for File {
    fn granule(&self) -> usize {
        1
    }

    fn read_some(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        sys::read_at(self, buffer, offset)
    }
}

/// A file read without the page cache.
#[derive(Debug)]
pub(crate) struct DirectFile(File);

impl DirectFile {
    /// `None` where the platform or the file system lacks direct I/O.
    pub(crate) fn reopen(file: &File) -> Option<Self> {
        #[repr(align(4096))]
        struct Probe([u8; sys::DIRECT_ALIGNMENT]);

        let direct = Self(sys::reopen_direct(file, File::options().read(true))?);
        // Some file systems accept the flag and refuse only the reads.
        direct.read_some(&mut Probe([0; sys::DIRECT_ALIGNMENT]).0, 0).is_ok().then_some(direct)
    }
}

impl ReadAt for DirectFile {
    fn granule(&self) -> usize {
        sys::DIRECT_ALIGNMENT
    }

    fn read_some(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        sys::read_at(&self.0, buffer, offset)
    }
}
