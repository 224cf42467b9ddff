//! A mapped file, and the record of which of its blocks are verified.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI64, AtomicU64};

use super::index::Index;
use super::layout::{Segment, check_block};
use crate::store::{Look, Mapping};
use crate::{MmapResource, RefResourceView, Result};

/// From this size, one call that maps the pages beats their faults.
const POPULATE_BYTES: u64 = 128 << 10;

/// It outlives the file's descriptor. The bits are for this very mapping, whatever became of the file's name.
#[derive(Debug)]
pub(crate) struct MappedFile {
    mapping: Arc<Mapping>,
    path: PathBuf,
    block_bits: u32,
    /// A bit for each block; `None` if the user turned checksums off. The bits publish no data, so need no ordering.
    verified: Option<Box<[AtomicU64]>>,
    /// The state of the file, and the pass, for which the bits hold.
    look: AtomicI64,
    pass: AtomicU64,
}

impl MappedFile {
    pub(super) fn of(index: &Index, path: &Path, checksums: bool, pass: u64) -> Option<Self> {
        let mapping = Arc::clone(index.object.mapping()?);
        // Zeroed pages come from the system untouched, so this costs the same for any size of file.
        let bits = || bytemuck::allocation::try_zeroed_slice_box(index.directory.blocks.div_ceil(64) as usize);
        Some(Self {
            path: path.to_owned(),
            block_bits: index.header.block_bytes.trailing_zeros(),
            verified: checksums.then(bits).transpose().ok()?,
            look: AtomicI64::new(mapping.look()?),
            pass: AtomicU64::new(pass),
            mapping,
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn resource(&self) -> &Arc<MmapResource> {
        self.mapping.resource()
    }

    /// Starts a job, and gives what to [`confirm`](Self::confirm) at its end. `None` if the mapping is of no more use.
    pub(crate) fn begin(&self, pass: u64) -> Option<Look> {
        if self.pass.load(SeqCst) < pass {
            self.forget();
            self.pass.fetch_max(pass, SeqCst);
        }
        (!self.mapping.was_edited()).then(|| self.look.load(SeqCst))
    }

    /// Whether the file has stayed the same since [`begin`](Self::begin). If not, what was read meanwhile is void.
    pub(crate) fn confirm(&self, begun: Look) -> bool {
        self.refresh() == Some(begun)
    }

    /// Looks at the file, and forgets what was verified if that may no longer hold.
    pub(crate) fn refresh(&self) -> Option<Look> {
        let look = self.mapping.look()?;
        if look != self.look.load(SeqCst) {
            self.forget();
            self.look.store(look, SeqCst);
        }
        Some(look)
    }

    fn forget(&self) {
        let words = self.verified.iter().flatten();
        words.filter(|word| word.load(Relaxed) != 0).for_each(|word| word.store(0, Relaxed));
    }

    /// A range that lies within a segment. `checksums` are those of all the segment's blocks.
    #[inline(always)]
    pub(crate) fn bytes(&self, segment: &Segment, checksums: &[u32], range: Range<usize>) -> Result<&[u8]> {
        let blocks = self.blocks_of(&range);
        if !self.are_verified(segment, blocks.clone()) {
            self.verify(segment, blocks.clone(), &checksums[blocks])?;
        }
        Ok(&self.mapping.bytes()[segment.offset as usize..][range])
    }

    /// As [`bytes`](Self::bytes), for blocks that are verified already.
    pub(super) fn view(&self, segment: &Segment, range: Range<usize>) -> RefResourceView<u8> {
        let start = segment.offset as usize;
        self.mapping.bytes().slice(start + range.start..start + range.end)
    }

    /// The segment's blocks that hold a range, which is not empty.
    #[inline(always)]
    pub(super) fn blocks_of(&self, range: &Range<usize>) -> Range<usize> {
        range.start >> self.block_bits..((range.end - 1) >> self.block_bits) + 1
    }

    #[inline(always)]
    pub(super) fn are_verified(&self, segment: &Segment, mut blocks: Range<usize>) -> bool {
        let Some(verified) = &self.verified else { return true };
        blocks.all(|block| {
            let bit = segment.first_block as usize + block;
            verified[bit / 64].load(Relaxed) >> (bit % 64) & 1 == 1
        })
    }

    /// Verifies those of some blocks of a segment that are not yet. `checksums` are theirs.
    #[cold]
    pub(super) fn verify(&self, segment: &Segment, blocks: Range<usize>, checksums: &[u32]) -> Result<()> {
        let Some(verified) = &self.verified else { return Ok(()) };
        let span = segment.span_of_blocks(blocks.clone(), self.block_bits);
        if span.end - span.start >= POPULATE_BYTES {
            self.resource().populate(span.start as usize..span.end as usize);
        }
        for (block, &expected) in blocks.zip(checksums) {
            if !self.are_verified(segment, block..block + 1) {
                let span = segment.span_of_blocks(block..block + 1, self.block_bits);
                check_block(&self.mapping.bytes()[span.start as usize..span.end as usize], expected, span.start)?;
                let bit = segment.first_block as usize + block;
                verified[bit / 64].fetch_or(1 << (bit % 64), Relaxed);
            }
        }
        Ok(())
    }
}
