//! The only way to a segment's bytes.

use std::ops::Range;
use std::sync::Arc;

use super::blocks::{BlockReader, Origin, Owner, Request, Tally};
use super::decoding;
use super::heads::Stripe;
use super::layout::Segment;
use super::open::DataFile;
use crate::error::InFile;
use crate::parallel::{cores, for_each};
use crate::resource::Pool;
use crate::store::Reuse;
use crate::{Progress, RefResourceView, Result};

/// What one thread takes at a time when a large range is split. A multiple of every block size, and of a stripe.
pub(crate) const THREAD_BYTES: usize = 8 << 20;

/// Enough reads in flight to keep a solid-state disk busy.
pub(crate) const IO_THREADS: usize = 8;

/// Turns ranges of one file's segments into verified, decoded bytes.
pub(crate) struct SegmentReader<'a>(BlockReader<'a>);

impl<'a> SegmentReader<'a> {
    pub(crate) fn new(file: &'a DataFile, reuse: Reuse, scratch: &'a Pool) -> Self {
        Self(BlockReader { file, reuse, scratch, verifies: file.context.options.checksums })
    }

    /// Verifies even if the user turned checksums off.
    pub(super) fn strict(self) -> Self {
        Self(BlockReader { verifies: true, ..self.0 })
    }

    /// Fills the requests' targets, in few reads. What is verified is the copy, so the file may change at any time.
    pub(crate) fn read(&self, mut requests: Vec<Request<'_>>) -> Result<Tally> {
        let needs_decoding =
            |request: &mut Request<'_>| request.segment.is_compressed() && matches!(request.from, Origin::Payload(_));
        let compressed: Vec<_> = requests.extract_if(.., needs_decoding).collect();
        if compressed.is_empty() {
            return self.0.read(requests);
        }
        decoding::read(&self.0, compressed, requests).in_file(self.0.file.path())
    }

    /// A stripe of a compressed segment, for whoever decodes its frames elsewhere.
    pub(crate) fn stripe(&self, owner: Owner<'_>, segment: &Segment, number: usize) -> Result<Arc<Stripe>> {
        decoding::stripe(&self.0, owner, segment, number).in_file(self.0.file.path())
    }

    /// A verified view of a range, not empty, within a segment. `None` unless the file lends views and is unchanged,
    /// and the segment is plain.
    pub(crate) fn borrow(
        &self,
        segment: &Segment,
        range: Range<usize>,
        progress: Option<&Progress>,
    ) -> Result<Option<RefResourceView<u8>>> {
        let file = self.0.file;
        let mapped = (file.context.lends_views() && !segment.is_compressed()).then(|| file.mapped()).flatten();
        let Some(mapped) = mapped.filter(|mapped| mapped.begin(0).is_some()) else { return Ok(None) };
        let blocks = mapped.blocks_of(&range);
        if !mapped.are_verified(segment, blocks.clone()) {
            let per_thread = THREAD_BYTES / file.block_bytes();
            for_each(blocks.len().div_ceil(per_thread), cores(), |part| {
                let start = blocks.start + part * per_thread;
                let blocks = start..blocks.end.min(start + per_thread);
                let mut checksums = vec![0; blocks.len()];
                file.index.block_checksums(segment.first_block + start as u64, &mut checksums)?;
                mapped.verify(segment, blocks, &checksums)?;
                progress.map_or(Ok(()), |progress| progress.advance(0))
            })
            .in_file(file.path())?;
        } else if self.0.reuse == Reuse::Once {
            mapped.resource().populate(segment.offset as usize + range.start..segment.offset as usize + range.end);
        }
        Ok(Some(mapped.view(segment, range)))
    }

    /// Appends the checksums of some whole blocks of a segment, for whoever verifies them later, where they are used.
    pub(crate) fn checksums(
        file: &DataFile,
        segment: &Segment,
        blocks: Range<usize>,
        checksums: &mut Vec<u32>,
    ) -> Result<()> {
        if blocks.is_empty() {
            return Ok(());
        }
        let start = checksums.len();
        checksums.resize(start + blocks.len().div_ceil(file.block_bytes()), 0);
        let first = segment.first_block + (blocks.start / file.block_bytes()) as u64;
        file.index.block_checksums(first, &mut checksums[start..]).in_file(file.path())
    }
}
