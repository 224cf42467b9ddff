//! Verified bytes of a segment, from the mapping or read into a buffer.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use super::layout::{Segment, checksum_mismatch};
use super::open::{Access, DataFile};
use crate::error::{InFile, ensure, err};
use crate::parallel::{cores, for_each};
use crate::resource::Pool;
use crate::sys::DIRECT_ALIGNMENT;
use crate::{MallocResource, MmapResource, Progress, RefResourceView, RefResourceViewMut, Result};

/// What one thread takes at a time when a large range is split. A multiple of every block size.
pub(super) const THREAD_BYTES: usize = 8 << 20;

/// Copied and then verified while it is still in the core's own cache.
pub(super) const CACHED_PIECE_BYTES: usize = 256 << 10;

/// From this size, one call that maps the pages beats their faults.
const POPULATE_BYTES: usize = 128 << 10;

/// Enough reads in flight to keep a solid-state disk busy.
pub(crate) const IO_THREADS: usize = 8;

/// The whole file, mapped, and which of its blocks have been verified.
pub(super) struct Mapping {
    resource: Arc<MmapResource>,
    bytes: RefResourceView<u8>,
    /// A bit for each block. The bits publish no data, since the mapping never changes, so no ordering is needed.
    verified: Box<[AtomicU64]>,
}

impl Mapping {
    pub(super) fn new(resource: MmapResource, blocks: u64) -> Result<Self> {
        let resource = Arc::new(resource);
        // Zeroed pages come from the system untouched, so this costs the same for any size of file.
        let verified = bytemuck::allocation::try_zeroed_slice_box(blocks.div_ceil(64) as usize);
        let verified = verified.map_err(|()| err!(OutOfMemory, "cannot allocate a bit for each of {blocks} blocks"))?;
        Ok(Self { bytes: RefResourceView::new(resource.clone())?, resource, verified })
    }

    pub(super) fn is_cached(&self, span: Range<u64>) -> bool {
        self.resource.is_cached(span.start as usize..span.end as usize)
    }

    #[inline]
    fn is_verified(&self, block: u64) -> bool {
        self.verified[block as usize / 64].load(Relaxed) >> (block % 64) & 1 == 1
    }

    fn mark_verified(&self, block: u64) {
        self.verified[block as usize / 64].fetch_or(1 << (block % 64), Relaxed);
    }
}

impl DataFile {
    /// Bytes under one checksum: a power of two, and a multiple of 4 KiB.
    #[inline]
    pub(crate) fn block_bytes(&self) -> usize {
        self.index.header.block_bytes as usize
    }

    /// A verified range of a segment. Copies go into a buffer from `pool`.
    pub(crate) fn read(
        &self,
        segment: &Segment,
        range: Range<usize>,
        access: Access,
        pool: &Pool,
    ) -> Result<RefResourceView<u8>> {
        self.read_counting(segment, range, access, pool, None)
    }

    /// As [`read`](Self::read), with a counter that can cancel a long one.
    pub(crate) fn read_counting(
        &self,
        segment: &Segment,
        range: Range<usize>,
        access: Access,
        pool: &Pool,
        progress: Option<&Progress>,
    ) -> Result<RefResourceView<u8>> {
        self.check_range(segment, &range)?;
        if range.is_empty() {
            return Ok(RefResourceView::default());
        }
        let advance = |bytes: usize| progress.map_or(Ok(()), |progress| progress.advance(bytes as u64));
        let blocks = self.whole_blocks(segment, range.clone());
        let part = |number: usize| {
            blocks.start + number * THREAD_BYTES..blocks.end.min(blocks.start + (number + 1) * THREAD_BYTES)
        };
        let parts = blocks.len().div_ceil(THREAD_BYTES);
        if let (Access::Mapped, Some(mapping)) = (access, &self.mapping) {
            if parts > 1 && !self.is_verified(segment, range.clone()) {
                for_each(parts, cores(), |number| advance(self.mapped(segment, part(number))?.len()))?;
            } else {
                advance(self.mapped(segment, range.clone())?.len())?;
            }
            let start = segment.offset as usize;
            return Ok(mapping.bytes.slice(start + range.start..start + range.end));
        }
        let mut buffer = self.buffer(self.buffer_bytes(segment, range.clone(), access), pool)?;
        if parts == 1 {
            let wanted = self.read_into(segment, range, access, &mut buffer)?;
            advance(wanted.len())?;
            return Ok(buffer.freeze().into_slice(wanted));
        }
        // A segment this large starts at a multiple of 4 KiB, so its parts lie end to end in the buffer.
        let chunks: Vec<Mutex<&mut [u8]>> = buffer.chunks_mut(THREAD_BYTES).map(Mutex::new).collect();
        for_each(parts, cores().max(IO_THREADS), |number| {
            let mut chunk = chunks[number].lock().unwrap_or_else(PoisonError::into_inner);
            advance(self.read_into(segment, part(number), access, &mut chunk)?.len())
        })?;
        Ok(buffer.freeze().into_slice(range.start - blocks.start..range.end - blocks.start))
    }

    /// A verified range of a segment, borrowed from the mapping. Fails if the file is not mapped.
    #[inline]
    pub(crate) fn mapped(&self, segment: &Segment, range: Range<usize>) -> Result<&[u8]> {
        self.check_range(segment, &range)?;
        let mapping = self.mapping.as_ref().ok_or_else(|| err!(Unsupported, "the file is not mapped"))?;
        if !self.is_verified(segment, range.clone()) {
            self.verify_mapped(mapping, segment, range.clone())?;
        }
        Ok(&mapping.bytes[segment.offset as usize..][range])
    }

    /// Whether a mapped read of a range within the segment has nothing left to verify.
    #[inline]
    pub(crate) fn is_verified(&self, segment: &Segment, range: Range<usize>) -> bool {
        if range.is_empty() || !self.context.options.checksums {
            return true;
        }
        let shift = self.block_bytes().trailing_zeros();
        let block_of = |byte: usize| segment.first_block + (byte >> shift) as u64;
        let blocks = block_of(range.start)..block_of(range.end - 1) + 1;
        self.mapping.as_ref().is_some_and(|mapping| blocks.into_iter().all(|block| mapping.is_verified(block)))
    }

    /// Maps the pages of a span of the file ahead of their use.
    pub(crate) fn populate(&self, span: Range<u64>) {
        if let Some(mapping) = self.mapping.as_ref().filter(|_| span.end - span.start >= POPULATE_BYTES as u64) {
            mapping.resource.populate(span.start as usize..span.end as usize);
        }
    }

    /// The mapping, for giving its pages back later without keeping the file open.
    pub(crate) fn mapped_resource(&self) -> Option<&Arc<MmapResource>> {
        self.mapping.as_ref().map(|mapping| &mapping.resource)
    }

    /// The size of the buffer that [`read_into`](Self::read_into) needs: whole blocks, widened for direct I/O.
    pub(crate) fn buffer_bytes(&self, segment: &Segment, range: Range<usize>, access: Access) -> usize {
        let span = self.source(access).widen(span_of(segment, self.whole_blocks(segment, range)));
        (span.end - span.start) as usize
    }

    /// Copies and verifies the blocks around a range of a segment, and returns where the range lies in `buffer`.
    ///
    /// `buffer` has at least [`buffer_bytes`](Self::buffer_bytes), and for direct I/O is aligned to 4 KiB.
    pub(crate) fn read_into(
        &self,
        segment: &Segment,
        range: Range<usize>,
        access: Access,
        buffer: &mut [u8],
    ) -> Result<Range<usize>> {
        self.check_range(segment, &range)?;
        let (source, blocks) = (self.source(access), self.whole_blocks(segment, range.clone()));
        let piece_bytes =
            if access == Access::Direct { usize::MAX } else { CACHED_PIECE_BYTES.max(self.block_bytes()) };
        let start = source.widen(span_of(segment, blocks.clone())).start;
        let place = |offset: u64| (offset - start) as usize;
        for first in blocks.clone().step_by(piece_bytes) {
            let span = span_of(segment, first..blocks.end.min(first.saturating_add(piece_bytes)));
            let wide = source.widen(span.clone());
            let needed = (span.end - wide.start) as usize;
            source
                .read_at_least(&mut buffer[place(wide.start)..place(wide.end)], wide.start, needed)
                .in_file(self.path())?;
            self.verify_copy(segment, first, &buffer[place(span.start)..place(span.end)])?;
        }
        let wanted = span_of(segment, range);
        Ok(place(wanted.start)..place(wanted.end))
    }

    /// A pooled buffer that is aligned as the file's payloads are.
    pub(super) fn buffer(&self, len: usize, pool: &Pool) -> Result<RefResourceViewMut<u8>> {
        let is_wide = self.index.header.alignment as usize > MallocResource::ALIGNMENT;
        RefResourceViewMut::new(pool.take(if is_wide { len.max(DIRECT_ALIGNMENT) } else { len })?)
    }

    /// Checks a copy of whole blocks that start `first` bytes into the segment, unless the user opted out.
    pub(super) fn verify_copy(&self, segment: &Segment, first: usize, bytes: &[u8]) -> Result<()> {
        if self.context.options.checksums { self.verify_blocks(segment, first, bytes, None) } else { Ok(()) }
    }

    /// As [`verify_copy`](Self::verify_copy), always. With `record`, skips verified blocks and marks the others.
    pub(super) fn verify_blocks(
        &self,
        segment: &Segment,
        first: usize,
        bytes: &[u8],
        record: Option<&Mapping>,
    ) -> Result<()> {
        const BATCH: usize = 64;
        let block_bytes = self.block_bytes();
        let mut number = (first / block_bytes) as u64;
        for batch in bytes.chunks(BATCH * block_bytes) {
            let expected = &mut [0; BATCH][..batch.len().div_ceil(block_bytes)];
            self.index.block_checksums(segment.first_block + number, expected).in_file(self.path())?;
            for (block, expected) in batch.chunks(block_bytes).zip(expected) {
                let file_block = segment.first_block + number;
                if !record.is_some_and(|mapping| mapping.is_verified(file_block)) {
                    if crc32fast::hash(block) != *expected {
                        return Err(
                            checksum_mismatch(segment.offset + number * block_bytes as u64).in_file(self.path())
                        );
                    }
                    record.inspect(|mapping| mapping.mark_verified(file_block));
                }
                number += 1;
            }
        }
        Ok(())
    }

    #[cold]
    fn verify_mapped(&self, mapping: &Mapping, segment: &Segment, range: Range<usize>) -> Result<()> {
        let blocks = self.whole_blocks(segment, range);
        self.populate(span_of(segment, blocks.clone()));
        self.verify_blocks(segment, blocks.start, &mapping.bytes[segment.offset as usize..][blocks], Some(mapping))
    }

    fn whole_blocks(&self, segment: &Segment, range: Range<usize>) -> Range<usize> {
        let mask = self.block_bytes() - 1;
        range.start & !mask..((range.end + mask) & !mask).min(segment.len())
    }

    #[inline]
    fn check_range(&self, segment: &Segment, range: &Range<usize>) -> Result<()> {
        let len = segment.len();
        let check = || {
            ensure!(
                range.start <= range.end && range.end <= len,
                Malformed,
                "bytes {range:?} lie outside a segment of {len}"
            );
            Ok(())
        };
        check().map_err(|error: crate::Error| error.at_byte(segment.offset).in_file(self.path()))
    }
}

/// Where a range of a segment lies in the file.
fn span_of(segment: &Segment, range: Range<usize>) -> Range<u64> {
    segment.offset + range.start as u64..segment.offset + range.end as u64
}
