//! Buffering a file's bytes into writes that start and end at multiples of 2 MiB.
//!
//! Linux caches such writes as whole huge pages, which are faster to write, to copy from and to map.

use std::io::{self, Write};

use crate::store::NewFile;
use crate::sys::HUGE_PAGE_BYTES;

#[derive(Debug)]
pub(super) struct Output {
    file: NewFile,
    /// The bytes after the last boundary.
    tail: Vec<u8>,
}

impl Output {
    pub(super) fn new(file: NewFile) -> Self {
        Self { file, tail: Vec::new() }
    }

    pub(super) fn file(&mut self) -> &mut NewFile {
        &mut self.file
    }

    /// Bytes up to the next boundary. A write of exactly 2 MiB from a boundary is not copied.
    pub(super) fn room(&self) -> usize {
        HUGE_PAGE_BYTES - self.tail.len()
    }

    pub(super) fn into_file(mut self) -> io::Result<NewFile> {
        self.flush().map(|()| self.file)
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = &bytes[..bytes.len().min(self.room())];
        if taken.len() == HUGE_PAGE_BYTES {
            self.file.write_all(taken)?;
        } else {
            self.tail.extend_from_slice(taken);
            if self.room() == 0 {
                self.flush()?;
            }
        }
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(&self.tail)?;
        self.tail.clear();
        Ok(())
    }
}
