//! Reading many ranges that lie close together straight into their targets, as the rows of a split do.
//!
//! One vectored read fills the targets, and scratch space with the gaps between them. A block is then verified across
//! all the buffers that it went to. That saves copying each range out of scratch space.

use std::io::IoSliceMut;
use std::ops::Range;

/// Shorter ranges cost more as buffers of a read than as copies, and a few gain nothing.
const LEAST_MEAN_BYTES: u64 = 2 << 10;
const FEWEST_RANGES: u64 = 4;

/// Whether these ranges of a file, in rising order of their starts, are best read so.
pub(super) fn suits(ranges: impl Iterator<Item = Range<u64>>) -> bool {
    let mut count = 0;
    let mut bytes = 0;
    let mut end = 0;
    for range in ranges {
        if range.start < end {
            return false;
        }
        count += 1;
        bytes += range.end - range.start;
        end = range.end;
    }
    // Elsewhere each buffer would be a call of its own.
    cfg!(target_os = "linux") && count >= FEWEST_RANGES && bytes >= count * LEAST_MEAN_BYTES
}

/// The buffers that a span of a file goes to.
pub(super) struct Scatter<'a> {
    /// In order, each with its offset in the file.
    buffers: Vec<(u64, &'a mut [u8])>,
    /// Those before this one end before the last span that was hashed.
    next: usize,
}

impl<'a> Scatter<'a> {
    /// `targets` lie within `span`, in order and apart. `scratch` has room for the rest.
    pub(super) fn new(
        span: Range<u64>,
        targets: impl Iterator<Item = (u64, &'a mut [u8])>,
        mut scratch: &'a mut [u8],
    ) -> Self {
        let mut buffers = Vec::with_capacity(2 * targets.size_hint().0 + 2);
        let mut end = span.start;
        for (start, target) in targets.chain([(span.end, Default::default())]) {
            let gap = scratch.split_off_mut(..(start - end) as usize).expect("the scratch space holds the gaps");
            let both = [(end, gap), (start, target)];
            end = start + both[1].1.len() as u64;
            buffers.extend(both.into_iter().filter(|(_, buffer)| !buffer.is_empty()));
        }
        Self { buffers, next: 0 }
    }

    pub(super) fn slices(&mut self) -> Vec<IoSliceMut<'_>> {
        self.buffers.iter_mut().map(|(_, buffer)| IoSliceMut::new(buffer)).collect()
    }

    /// The CRC-32 of a span that starts no earlier than the last one did.
    pub(super) fn checksum(&mut self, span: Range<u64>) -> u32 {
        while self.buffers.get(self.next + 1).is_some_and(|(start, _)| *start <= span.start) {
            self.next += 1;
        }
        let mut hasher = crc32fast::Hasher::new();
        for (start, buffer) in self.buffers[self.next..].iter().take_while(|(start, _)| *start < span.end) {
            let end = buffer.len().min((span.end - start) as usize);
            hasher.update(&buffer[span.start.saturating_sub(*start) as usize..end]);
        }
        hasher.finalize()
    }
}
