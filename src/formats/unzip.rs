//! The bytes of one member of a zip archive. The `zip` crate's own reader borrows its archive, so it cannot be a stream.

use std::io::{self, BufReader, Read};

use flate2::bufread::DeflateDecoder;

use super::source::{Span, Stream};
use crate::error::err;

/// Unpacks a member, and fails at its end unless the bytes had this CRC-32.
pub(super) fn unzip(stored: Span, is_deflated: bool, crc: u32) -> Stream {
    let inner: Stream =
        if is_deflated { Box::new(DeflateDecoder::new(BufReader::new(stored))) } else { Box::new(stored) };
    Box::new(Checked { inner, hasher: crc32fast::Hasher::new(), expected: crc })
}

struct Checked {
    inner: Stream,
    hasher: crc32fast::Hasher,
    expected: u32,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        if count == 0 && !buffer.is_empty() && self.hasher.clone().finalize() != self.expected {
            return Err(io::Error::other(err!(Checksum, "the archive's checksum does not match")));
        }
        Ok(count)
    }
}
