//! Writing segments: aligned records with block checksums.

use std::borrow::Cow;
use std::fmt;
use std::io::Write;

use super::index_writer::{BlockHasher, Table};
use super::layout::{BLOCK_BYTES, Header, Segment, payload_alignment};
use super::options::WriteOptions;
use super::output::Output;
use super::spool::Spool;
use crate::codec::{Compression, Plain, Stripes, encode_stripes, is_worth_it};
use crate::error::{InFile, ensure};
use crate::store::NewFile;
use crate::stream::{RECORD_ALIGNMENT, record_word};
use crate::{DType, Progress, Result};

/// Blocks are read whole, and those of a compressed file hold more rows.
const MOST_COMPRESSED_BLOCK_BYTES: usize = 8 << 10;

/// A buffer of a column in a page.
pub(super) struct Payload<'a> {
    pub(super) codec: Compression,
    pub(super) dtype: DType,
    pub(super) bytes: Cow<'a, [u8]>,
}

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
            header: Header::new(options.alignment, BLOCK_BYTES, options.codecs.compress_any()),
            len: 0,
            progress: options.progress.clone(),
        }
    }

    /// Writes the header, which must precede any segment. Only the first call counts.
    pub(super) fn start(&mut self, block_bytes: usize) -> Result<()> {
        if self.len == 0 {
            let is_compressed = self.header.may_be_compressed();
            let block_bytes = if is_compressed { block_bytes.min(MOST_COMPRESSED_BLOCK_BYTES) } else { block_bytes };
            self.header = Header::new(self.header.alignment as usize, block_bytes, is_compressed);
            self.file.write_all(bytemuck::bytes_of(&self.header))?;
            self.len = Header::BYTES as u64;
        }
        Ok(())
    }

    /// Writes a segment for each. They are compressed together, so that many small ones use many cores too.
    pub(super) fn write_segments(&mut self, payloads: &[Payload<'_>]) -> Result<Vec<Segment>> {
        fn stripes_of<'a>(payload: &'a Payload<'_>) -> impl ExactSizeIterator<Item = Plain<'a>> {
            let bytes: &[u8] = if payload.codec == Compression::None { &[] } else { &payload.bytes };
            Plain::stripes(payload.codec, payload.dtype, bytes)
        }
        let progress = self.progress.clone();
        let plain: Vec<_> = payloads.iter().flat_map(stripes_of).collect();
        let encoded = encode_stripes(&plain, &progress)?;
        let mut encoded = &encoded[..];
        let write = |payload: &Payload<'_>| {
            let Payload { codec, dtype, bytes } = payload;
            let stripes = encoded.split_off(..stripes_of(payload).len()).expect("each stripe has been encoded");
            let lens: Vec<usize> = stripes.iter().map(Vec::len).collect();
            let table = Stripes::table(&lens);
            let stored_bytes = table.len() + lens.iter().sum::<usize>();
            if stripes.is_empty() || !is_worth_it(stored_bytes, bytes.len()) {
                return self.write_record(*dtype, bytes.len(), true, |sink| sink.write(bytes));
            }
            let fill =
                |sink: &mut ArraySink<'_>| [&table].into_iter().chain(stripes).try_for_each(|part| sink.write(part));
            let segment = self.write_record(DType::U8, stored_bytes, false, fill)?;
            progress.advance(bytes.len() as u64)?;
            Ok(Segment { codec: codec.number(), decoded_bytes: bytes.len() as u64, ..segment })
        };
        payloads.iter().map(write).collect()
    }

    /// Writes a segment of `len` bytes, which `fill` supplies.
    pub(super) fn stream_segment(
        &mut self,
        codec: Compression,
        dtype: DType,
        len: usize,
        fill: impl FnOnce(&mut ArraySink<'_>) -> Result<()>,
    ) -> Result<Segment> {
        if codec == Compression::None || len == 0 {
            return self.write_record(dtype, len, true, fill);
        }
        let file = self.file.file();
        let target = file.target();
        let mut spool = Spool::new(codec, dtype, &file.scratch_directory(), &self.progress);
        ArraySink::fill(len, &mut |bytes| spool.write(bytes).in_file(target), fill)?;
        let stored_bytes = spool.finish()?;
        if !is_worth_it(stored_bytes, len) {
            return self.write_record(dtype, len, false, |sink| spool.drain_decoded(|bytes| sink.write(bytes)));
        }
        let segment =
            self.write_record(DType::U8, stored_bytes, false, |sink| spool.drain(|bytes| sink.write(bytes)))?;
        Ok(Segment { codec: codec.number(), decoded_bytes: len as u64, ..segment })
    }

    /// Stores the `len` bytes that `fill` supplies as they are. `counts` is false if progress has them by other means.
    fn write_record(
        &mut self,
        dtype: DType,
        len: usize,
        counts: bool,
        fill: impl FnOnce(&mut ArraySink<'_>) -> Result<()>,
    ) -> Result<Segment> {
        let mut segment = Segment::default();
        let mut margins = Vec::new();
        if len > 0 {
            let word = record_word(len / dtype.size(), dtype.tag())?;
            let alignment = payload_alignment(len as u64, self.header.alignment as usize);
            segment.offset = (self.len + word.len() as u64).next_multiple_of(alignment);
            segment.lead_bytes = (segment.offset - self.len) as u32;
            (segment.stored_bytes, segment.decoded_bytes) = (len as u64, len as u64);
            segment.first_block = self.block_checksums.entries();
            margins.resize(segment.lead_bytes as usize - word.len(), 0);
            margins.extend_from_slice(&word);
            margins.resize(margins.len() + len.wrapping_neg() % RECORD_ALIGNMENT, 0);
            segment.margin_checksum = crc32fast::hash(&margins);
        }
        let (lead, padding) = margins.split_at(segment.lead_bytes as usize);
        self.file.write_all(lead)?;
        let mut blocks = BlockHasher::new(self.header.block_bytes as usize);
        let Self { file, block_checksums, progress, .. } = self;
        let mut write_pieces = |mut rest: &[u8]| {
            let mut write = || -> Result<()> {
                // Each piece is checksummed and then written while it is still in cache.
                while let Some(piece) = rest.split_off(..rest.len().min(file.room())).filter(|piece| !piece.is_empty())
                {
                    blocks.update(piece, |checksum| block_checksums.push(checksum))?;
                    file.write_all(piece)?;
                    progress.advance(if counts { piece.len() as u64 } else { 0 })?;
                }
                Ok(())
            };
            write().in_file(file.file().target())
        };
        ArraySink::fill(len, &mut write_pieces, fill)?;
        if let Some(checksum) = blocks.end_block() {
            self.block_checksums.push(checksum)?;
        }
        self.file.write_all(padding)?;
        self.len += (margins.len() + len) as u64;
        Ok(segment)
    }
}

/// Takes an array's bytes piece by piece; see [`Writer::write_array_with`](crate::Writer::write_array_with).
pub struct ArraySink<'a> {
    destination: &'a mut Destination<'a>,
    remaining: usize,
    failed: bool,
}

type Destination<'a> = dyn FnMut(&[u8]) -> Result<()> + Send + Sync + 'a;

impl<'a> ArraySink<'a> {
    /// Has `fill` give exactly `len` bytes to `destination`.
    fn fill(
        len: usize,
        destination: &'a mut Destination<'a>,
        fill: impl FnOnce(&mut ArraySink<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut sink = Self { destination, remaining: len, failed: false };
        fill(&mut sink)?;
        ensure!(!sink.failed, InvalidArgument, "a write of the array failed");
        ensure!(
            sink.remaining == 0,
            InvalidArgument,
            "only {} of the array's {len} bytes were written",
            len - sink.remaining
        );
        Ok(())
    }

    /// Appends little-endian, row-major bytes. A piece may end inside an element.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let (offered, remaining) = (bytes.len(), self.remaining);
        ensure!(
            offered <= remaining,
            InvalidArgument,
            "{offered} bytes were given where the array has {remaining} left"
        );
        self.remaining -= offered;
        // Remembered in case the caller swallows the error.
        (self.destination)(bytes).inspect_err(|_| self.failed = true)
    }
}

impl fmt::Debug for ArraySink<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArraySink").field("remaining", &self.remaining).finish_non_exhaustive()
    }
}
