//! Filling many device buffers in one launch, from ranges of device memory and from a few host bytes.

use std::ops::Range;
use std::sync::Arc;

use super::context::{Context, Kernel, Module};
use super::list::PinnedList;
use crate::cuda::{Device, Stream, check, sys};
use crate::error::ensure;
use crate::{Location, RefResourceView, RefResourceViewMut, Resource, Result};

/// A warp takes at most this much at a time, so that long and short ranges balance.
const MOVE_BYTES: usize = 16 << 10;

/// Larger host buffers are left to the copy engine, which needs no gap between the caller's kernels.
const LARGEST_IN_LIST: usize = 64 << 10;

/// Enough blocks to fill a large device. A block takes at least a move for each warp, and at most one for each thread.
const WISHED_BLOCKS: usize = 1024;
const MOVES_PER_BLOCK: Range<usize> = 8..256;

/// `Move` in `kernels/lists.cu`.
type Move = [u64; 2];

/// Moves that are noted one by one and then [run](Self::run) together. It holds all that they touch.
pub(crate) struct Moves {
    stream: Stream,
    moves: Vec<Move>,
    /// Host bytes that travel with the list, and their moves, whose sources count from the first of them.
    bytes: Vec<u8>,
    moves_of_bytes: Vec<Move>,
    copies: Vec<(RefResourceView<u8>, usize)>,
    /// Sorted by address.
    sources: Vec<(Range<usize>, Arc<dyn Resource>)>,
    /// The one that the last range lay in.
    last_source: Range<usize>,
    targets: Vec<RefResourceView<u8, Device>>,
    /// What is still to be filled of the last target.
    unfilled: Range<usize>,
    list: PinnedList,
}

impl Moves {
    pub(crate) fn new(stream: &Stream) -> Self {
        Self {
            stream: stream.clone(),
            moves: Vec::new(),
            bytes: Vec::new(),
            moves_of_bytes: Vec::new(),
            copies: Vec::new(),
            sources: Vec::new(),
            last_source: 0..0,
            targets: Vec::new(),
            unfilled: 0..0,
            list: PinnedList::default(),
        }
    }

    /// Lets ranges of this memory be sources from now on. They must hold their final bytes when the moves run.
    pub(crate) fn allow(&mut self, source: &Arc<dyn Resource>) -> Result<()> {
        let is_here = source.location() == Location::Cuda(self.stream.device().ordinal());
        ensure!(is_here, Device, "memory on {} cannot be gathered on another device", source.location());
        let start = source.as_ptr().addr().get();
        if let Err(position) = self.sources.binary_search_by_key(&start, |(range, _)| range.start) {
            self.sources.insert(position, (start..start + source.byte_len(), Arc::clone(source)));
        }
        Ok(())
    }

    /// Starts the next target, which the following calls fill from its front. Read it only after the run.
    pub(crate) fn start(&mut self, target: RefResourceViewMut<u8, Device>) -> Result<RefResourceView<u8, Device>> {
        self.stream.device().check_same(target.device())?;
        let target = target.freeze();
        self.unfilled = target.as_ptr().addr()..target.as_ptr().addr() + target.len();
        self.targets.push(target.clone());
        Ok(target)
    }

    /// # Panics
    ///
    /// Unless the addresses lie in an allowed source, and the target has room.
    #[inline(always)]
    pub(crate) fn push_range(&mut self, from: Range<usize>) {
        if from.start < self.last_source.start || from.end > self.last_source.end {
            self.find_source(&from);
        }
        let to = self.claim(from.len());
        push(&mut self.moves, from, to);
    }

    fn push_bytes(&mut self, bytes: &[u8]) {
        let to = self.claim(bytes.len());
        // Aligned as the target is, so that the widest loads serve.
        let start = self.bytes.len() + to.wrapping_sub(self.bytes.len()) % size_of::<u128>();
        self.bytes.resize(start, 0);
        self.bytes.extend_from_slice(bytes);
        push(&mut self.moves_of_bytes, start..self.bytes.len(), to);
    }

    /// Host bytes, which are best pinned if they are many.
    pub(crate) fn push_buffer(&mut self, buffer: RefResourceView<u8>) {
        if buffer.len() <= LARGEST_IN_LIST {
            return self.push_bytes(&buffer);
        }
        let to = self.claim(buffer.len());
        self.copies.push((buffer, to));
    }

    #[inline(always)]
    fn claim(&mut self, len: usize) -> usize {
        assert!(len <= self.unfilled.len(), "a move passes the end of its target");
        self.unfilled.start += len;
        self.unfilled.start - len
    }

    #[cold]
    fn find_source(&mut self, from: &Range<usize>) {
        let after = self.sources.partition_point(|(source, _)| source.start <= from.start);
        let source = after.checked_sub(1).map(|index| &self.sources[index].0).filter(|source| from.end <= source.end);
        self.last_source = source.expect("a move starts outside the allowed sources").clone();
    }

    /// Makes the moves noted so far, waits without using a core, and lets go of their targets.
    pub(crate) fn run(&mut self) -> Result<()> {
        let outcome = if self.targets.is_empty() { Ok(()) } else { self.queue() };
        let outcome = self.stream.finish(outcome.and_then(|()| self.stream.sleep_until_done()));
        self.moves.clear();
        self.moves_of_bytes.clear();
        self.bytes.clear();
        self.copies.clear();
        self.targets.clear();
        self.unfilled = 0..0;
        outcome
    }

    fn queue(&mut self) -> Result<()> {
        let device = self.stream.device();
        let _current = device.enter()?;
        for (from, to) in &self.copies {
            // SAFETY: `claim` found room for the bytes in a target, and `run` holds both until the stream is drained.
            let status = unsafe {
                sys::cuMemcpyHtoDAsync_v2(*to as u64, from.as_ptr().cast(), from.len(), self.stream.handle())
            };
            check(status, "copying to the device")?;
        }
        let count = self.moves.len() + self.moves_of_bytes.len();
        if count == 0 {
            return Ok(());
        }
        let list_bytes = count * size_of::<Move>();
        let (room, address) = self.list.room(device, list_bytes + self.bytes.len())?;
        self.moves.extend(self.moves_of_bytes.iter().map(|[from, to]| [from + address + list_bytes as u64, *to]));
        room[..list_bytes].copy_from_slice(bytemuck::cast_slice(&self.moves));
        room[list_bytes..][..self.bytes.len()].copy_from_slice(&self.bytes);
        let per_block = (count / WISHED_BLOCKS).clamp(MOVES_PER_BLOCK.start, MOVES_PER_BLOCK.end);
        let kernel = Kernel(Module::Lists, "move_ranges", None);
        let arguments = arguments![address, count, per_block as u32];
        // SAFETY: each move was checked to lie in a source or the list, and in a part of an exclusive target that no
        // other move has. `run` holds them all until the stream is drained.
        unsafe { Context::of(device)?.launch(&self.stream, kernel, count.div_ceil(per_block), arguments) }
    }
}

/// No address of a process has more than 56 bits, which leaves a byte of each for the length.
#[inline(always)]
fn push(moves: &mut Vec<Move>, mut from: Range<usize>, mut to: usize) {
    while !from.is_empty() {
        let len = from.len().min(MOVE_BYTES);
        moves.push([(from.start | len << 56) as u64, (to | len >> 8 << 56) as u64]);
        from.start += len;
        to += len;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs a CUDA device"]
    fn ranges_of_any_length_and_alignment_arrive_and_touch_nothing_else() {
        let stream = Stream::new(Device::new(0).unwrap()).unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        let mut bytes = vec![0; 1 << 20];
        rng.fill(&mut bytes);
        let source = stream.upload(&bytes).unwrap().freeze();
        let mut moves = Moves::new(&stream);
        moves.allow(source.resource()).unwrap();
        for (ranges, longest) in [(1, 5), (300, 40), (300, 40_000), (3, 600_000), (30_000, 100)] {
            let starts_and_lens = (0..ranges).map(|_| (rng.usize(..bytes.len() - longest), rng.usize(..longest)));
            let ranges: Vec<_> = starts_and_lens.map(|(start, len)| start..start + len).collect();
            let mut expected: Vec<u8> = ranges.iter().flat_map(|range| &bytes[range.clone()]).copied().collect();
            expected.extend([0xee; 64]);
            let target = moves.start(stream.upload(&vec![0xee; expected.len()]).unwrap()).unwrap();
            for range in ranges {
                match rng.u8(..4) {
                    0 => moves.push_buffer(RefResourceView::copy_of(&bytes[range]).unwrap()),
                    _ => moves.push_range(source.as_ptr().addr() + range.start..source.as_ptr().addr() + range.end),
                }
            }
            moves.run().unwrap();
            assert!(stream.download(&target).unwrap()[..] == expected, "ranges of up to {longest} bytes");
        }
    }
}
