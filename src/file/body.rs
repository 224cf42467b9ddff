//! Writing segments: aligned records with block checksums.

use std::io::Write;

use super::index_writer::{BlockHasher, Table};
use super::layout::{BLOCK_BYTES, Header, Segment, payload_alignment};
use super::options::WriteOptions;
use super::output::Output;
use crate::error::ensure;
use crate::store::NewFile;
use crate::stream::{RECORD_ALIGNMENT, record_word};
use crate::{DType, Progress, Result};

/// The header and the segments of a file being written.
#[derive(Debug)]
pub(super) struct Body {
    pub(super) file: Output,
    pub(super) header: Header,
    pub(super) len: u64,
    pub(super) block_checksums: Table,
    progress: Progress,
}

impl Body {
    pub(super) fn new(file: NewFile, options: &WriteOptions) -> Self {
        Self {
            block_checksums: Table::new(&file.scratch_directory()),
            file: Output::new(file),
            header: Header::new(options.alignment, BLOCK_BYTES),
            len: 0,
            progress: options.progress.clone(),
        }
    }

    /// Writes the header, which must precede any segment. Only the first call counts.
    pub(super) fn start(&mut self, block_bytes: usize) -> Result<()> {
        if self.len == 0 {
            self.header = Header::new(self.header.alignment as usize, block_bytes);
            self.file.write_all(bytemuck::bytes_of(&self.header))?;
            self.len = Header::BYTES as u64;
        }
        Ok(())
    }

    pub(super) fn write_segment(&mut self, dtype: DType, payload: &[u8]) -> Result<Segment> {
        self.stream_segment(dtype, payload.len(), |sink| sink.write(payload))
    }

    /// Writes a segment of `len` bytes, which `fill` supplies.
    pub(super) fn stream_segment(
        &mut self,
        dtype: DType,
        len: usize,
        fill: impl FnOnce(&mut ArraySink<'_>) -> Result<()>,
    ) -> Result<Segment> {
        let (mut segment, mut frame) = (Segment::default(), Vec::new());
        if len > 0 {
            let word = record_word(len / dtype.size(), dtype.tag())?;
            let alignment = payload_alignment(len as u64, self.header.alignment as usize);
            segment.offset = (self.len + word.len() as u64).next_multiple_of(alignment);
            segment.lead_bytes = (segment.offset - self.len) as u32;
            (segment.stored_bytes, segment.decoded_bytes) = (len as u64, len as u64);
            segment.first_block = self.block_checksums.entries();
            frame.resize(segment.lead_bytes as usize - word.len(), 0);
            frame.extend_from_slice(&word);
            frame.resize(frame.len() + len.wrapping_neg() % RECORD_ALIGNMENT, 0);
            segment.frame_checksum = crc32fast::hash(&frame);
        }
        let (lead, padding) = frame.split_at(segment.lead_bytes as usize);
        self.file.write_all(lead)?;
        let blocks = BlockHasher::new(self.header.block_bytes as usize);
        let mut sink = ArraySink { body: self, blocks, remaining: len, failed: false };
        fill(&mut sink)?;
        ensure!(!sink.failed, InvalidArgument, "a write of the array failed");
        ensure!(
            sink.remaining == 0,
            InvalidArgument,
            "only {} of the array's {len} bytes were written",
            len - sink.remaining
        );
        if let Some(checksum) = sink.blocks.end_block() {
            self.block_checksums.push(checksum)?;
        }
        self.file.write_all(padding)?;
        self.len += (frame.len() + len) as u64;
        Ok(segment)
    }
}

/// Takes an array's bytes piece by piece; see [`Writer::write_array_with`](crate::Writer::write_array_with).
#[derive(Debug)]
pub struct ArraySink<'a> {
    body: &'a mut Body,
    blocks: BlockHasher,
    remaining: usize,
    failed: bool,
}

impl ArraySink<'_> {
    /// Appends little-endian, row-major bytes. A piece may end inside an element.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let (offered, remaining) = (bytes.len(), self.remaining);
        ensure!(
            offered <= remaining,
            InvalidArgument,
            "{offered} bytes were given where the array has {remaining} left"
        );
        self.remaining -= offered;
        let Body { file, block_checksums, progress, .. } = &mut *self.body;
        let mut rest = bytes;
        let mut write_pieces = || -> Result<()> {
            // Each piece is checksummed and then written while it is still in cache.
            while let Some(piece) = rest.split_off(..rest.len().min(file.room())).filter(|piece| !piece.is_empty()) {
                self.blocks.update(piece, |checksum| block_checksums.push(checksum))?;
                file.write_all(piece)?;
                progress.advance(piece.len() as u64)?;
            }
            Ok(())
        };
        let outcome = write_pieces();
        // Remembered in case the caller swallows the error.
        self.failed |= outcome.is_err();
        outcome.map_err(|error| error.in_file(file.file().target()))
    }
}
