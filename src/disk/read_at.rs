//! Positional reads of files, through the page cache or past it.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::path::Path;

use crate::error::{InFile, ensure};
use crate::{Error, Result, sys};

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

/// Reading at any offset, from many threads at once.
pub(crate) trait ReadAt {
    /// Fills `buffers` in turn, until at least `needed` bytes are in; the rest may lie past the end of the file.
    fn read_at_least(&self, buffers: &mut [IoSliceMut<'_>], offset: u64, needed: usize) -> Result<()>;

    /// Fills all of `buffer`.
    fn read_into(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        let needed = buffer.len();
        self.read_at_least(&mut [IoSliceMut::new(buffer)], offset, needed)
    }
}

impl ReadAt for File {
    fn read_at_least(&self, mut buffers: &mut [IoSliceMut<'_>], offset: u64, needed: usize) -> Result<()> {
        let mut filled = 0;
        while filled < needed {
            let position = offset + filled as u64;
            match sys::read_vectored_at(self, buffers, position) {
                Ok(0) => return Err(Error::from(io::Error::from(io::ErrorKind::UnexpectedEof)).at_byte(position)),
                Ok(count) => {
                    filled += count;
                    IoSliceMut::advance_slices(&mut buffers, count);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(Error::from(error).at_byte(position)),
            }
        }
        Ok(())
    }
}

/// A file read without the page cache. Offsets, and the buffers' addresses and lengths, must be multiples of
/// [`sys::DIRECT_ALIGNMENT`].
#[derive(Debug)]
pub(crate) struct DirectFile(File);

impl DirectFile {
    /// `None` where the platform or the file system lacks direct I/O.
    pub(crate) fn reopen(file: &File) -> Option<Self> {
        #[repr(align(4096))]
        struct Probe([u8; sys::DIRECT_ALIGNMENT]);

        let direct = sys::reopen_direct(file, File::options().read(true))?;
        // Some file systems accept the flag and refuse only the reads.
        let probe = sys::between_forks(|| sys::read_at(&direct, &mut Probe([0; sys::DIRECT_ALIGNMENT]).0, 0));
        probe.is_ok().then_some(Self(direct))
    }
}

impl ReadAt for DirectFile {
    fn read_at_least(&self, buffers: &mut [IoSliceMut<'_>], offset: u64, needed: usize) -> Result<()> {
        sys::between_forks(|| self.0.read_at_least(buffers, offset, needed))
    }
}
