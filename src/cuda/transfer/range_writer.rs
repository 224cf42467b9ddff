//! Writing a range of a file in pieces, from several threads, past the page cache where it can be.
#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use crate::error::ensure;
use crate::sys::{self, DIRECT_ALIGNMENT};
use crate::{Error, Result};

/// Smaller pieces are best gathered in the page cache.
const LARGE_PIECE_BYTES: usize = 256 << 10;

/// How a dataset file and a directory's manifest begin.
const DATASET_SIGNATURES: [&[u8; 8]; 2] = [b"\x89RESV\r\n\x1a", b"\x89RESM\r\n\x1a"];

pub(super) struct RangeWriter<'a> {
    path: &'a Path,
    file: File,
    direct: Option<File>,
    /// The last piece, if direct I/O cannot take its length. It waits, since the two ways of writing must not race.
    tail: OnceLock<(u64, Vec<u8>)>,
}

impl<'a> RangeWriter<'a> {
    /// For pieces of `piece_bytes` from the start of `range`, the last of which may be short.
    pub(super) fn open(path: &'a Path, range: Range<u64>, piece_bytes: usize) -> Result<Self> {
        let is_regular = std::fs::metadata(path).map_or(true, |existing| existing.is_file());
        ensure!(is_regular, InvalidArgument, "not a regular file");
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        refuse_dataset(&file)?;
        let is_aligned = (range.start as usize | piece_bytes).is_multiple_of(DIRECT_ALIGNMENT);
        let suits_direct = is_aligned && piece_bytes.min((range.end - range.start) as usize) >= LARGE_PIECE_BYTES;
        let direct = suits_direct.then(|| sys::reopen_direct(&file, File::options().write(true))).flatten();
        // Direct writes that must find blocks take turns.
        if direct.is_some() {
            sys::allocate_blocks(&file, range);
        }
        Ok(Self { path, file, direct, tail: OnceLock::new() })
    }

    /// Writes through the page cache take turns in the kernel, so more threads only queue.
    pub(super) fn useful_threads(&self) -> usize {
        if self.direct.is_some() { 8 } else { 4 }
    }

    pub(super) fn write(&self, offset: u64, piece: &[u8]) -> Result<()> {
        let Some(direct) = &self.direct else { return self.write_cached(offset, piece) };
        if !piece.len().is_multiple_of(DIRECT_ALIGNMENT) {
            self.tail.get_or_init(|| (offset, piece.to_vec()));
            return Ok(());
        }
        match sys::write_all_at(direct, piece, offset) {
            // Some file systems accept the flag and refuse only the writes.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => self.write_cached(offset, piece),
            written => written.map_err(|error| Error::from(error).at_byte(offset)),
        }
    }

    /// Makes the range, and the file's name, durable.
    pub(super) fn finish(self) -> Result<()> {
        self.tail.get().map_or(Ok(()), |(offset, piece)| self.write_cached(*offset, piece))?;
        self.file.sync_all()?;
        Ok(std::path::absolute(self.path)?.parent().map_or(Ok(()), sys::sync_directory)?)
    }

    fn write_cached(&self, offset: u64, piece: &[u8]) -> Result<()> {
        sys::write_all_at(&self.file, piece, offset).map_err(|error| Error::from(error).at_byte(offset))?;
        if piece.len() >= LARGE_PIECE_BYTES {
            sys::start_writeback(&self.file, offset..offset + piece.len() as u64);
        }
        Ok(())
    }
}

/// Safe code holds views of mapped datasets, on the ground that nothing edits one. The open file is asked, and not its
/// name, which may be a link or stand for another file by now.
fn refuse_dataset(file: &File) -> Result<()> {
    let mut start = Vec::new();
    file.take(DATASET_SIGNATURES[0].len() as u64).read_to_end(&mut start)?;
    let is_dataset = DATASET_SIGNATURES.iter().any(|signature| signature[..] == start);
    ensure!(!is_dataset, InvalidArgument, "a dataset is never edited in place; write a new one with a Writer");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MallocResource;
    use crate::parallel::for_each;

    #[test]
    fn no_file_of_a_dataset_is_opened_under_any_name() {
        let directory = tempfile::tempdir().unwrap();
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
        for name in ["fixtures/format-1/arrays.resv", "store/format-1/manifests/00000000000000000001.manifest"] {
            let path = directory.path().join("weights.bin");
            let bytes = std::fs::read(fixtures.join(name)).unwrap();
            std::fs::write(&path, &bytes).unwrap();
            let error = RangeWriter::open(&path, 4096..8 << 20, 1 << 20).err().unwrap();
            assert_eq!(error.kind(), crate::ErrorKind::InvalidArgument);
            assert!(std::fs::read(&path).unwrap() == bytes);
        }
    }

    #[test]
    fn pieces_land_in_place_and_leave_their_surroundings() {
        const PIECE: usize = LARGE_PIECE_BYTES;
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("out");
        let mut source = MallocResource::zeroed_aligned(6 * PIECE, DIRECT_ALIGNMENT).unwrap();
        fastrand::Rng::with_seed(1).fill(source.bytes_mut());
        for existing in [0, 10_000, 8 * PIECE] {
            for (start, len) in [(0, 6 * PIECE), (4096, 5 * PIECE + 77), (1024, 5 * PIECE), (8192, 100), (0, 0)] {
                let (mut expected, bytes) = (vec![9; existing], &source.bytes()[..len]);
                std::fs::write(&path, &expected).unwrap();
                let writer = RangeWriter::open(&path, start as u64..(start + len) as u64, PIECE).unwrap();
                let pieces: Vec<&[u8]> = bytes.chunks(PIECE).collect();
                for_each(pieces.len(), 4, |number| writer.write((start + number * PIECE) as u64, pieces[number]))
                    .unwrap();
                writer.finish().unwrap();
                expected.resize(existing.max(start + len), 0);
                expected[start..start + len].copy_from_slice(bytes);
                assert!(std::fs::read(&path).unwrap() == expected, "{len} bytes at {start} over {existing}");
            }
        }
    }
}
