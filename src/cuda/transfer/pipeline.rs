//! The schedule of a staged transfer: which thread moves which chunk through which buffer, and when it waits.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Transferred;
use crate::parallel::{for_each, for_each_with};
use crate::{Progress, Result};

/// A range of one of a transfer's device buffers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Chunk {
    pub(crate) target: usize,
    pub(crate) range: Range<usize>,
}

/// Device buffers cut into chunks, numbered through.
#[derive(Debug)]
pub(super) struct Chunks {
    lens: Vec<usize>,
    /// The number after each buffer's last chunk.
    ends: Vec<usize>,
    chunk_bytes: usize,
}

impl Chunks {
    pub(super) fn new(lens: Vec<usize>, chunk_bytes: usize) -> Self {
        let ends = lens.iter().scan(0, |end, len| {
            *end += len.div_ceil(chunk_bytes);
            Some(*end)
        });
        Self { ends: ends.collect(), lens, chunk_bytes }
    }

    pub(super) fn largest(&self) -> usize {
        self.lens.iter().copied().max().unwrap_or(0).min(self.chunk_bytes)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.lens.iter().map(|&len| len as u64).sum()
    }

    fn count(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    fn get(&self, number: usize) -> Chunk {
        let target = self.ends.partition_point(|&end| end <= number);
        let first = target.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        let start = (number - first) * self.chunk_bytes;
        Chunk { target, range: start..self.lens[target].min(start.saturating_add(self.chunk_bytes)) }
    }
}

/// One thread's two staging buffers, 0 and 1, and its queue of copies. Dropping it waits for the queue.
pub(super) trait Lane: Send {
    /// A buffer, once the copy queued with it is done.
    fn buffer(&mut self, slot: usize) -> Result<&mut [u8]>;

    /// Queues a copy between a chunk and the start of the buffer, in the transfer's direction.
    fn queue(&mut self, slot: usize, chunk: &Chunk) -> Result<()>;

    /// Waits for the queue, and returns how many copies it has had.
    fn finish(self) -> Result<u64>;
}

/// Fills a staging buffer with a chunk's bytes.
pub(crate) type Fill<'a> = &'a (dyn Fn(&Chunk, &mut [u8]) -> Result<()> + Sync);

/// Each thread fills one buffer while the bus empties its other.
pub(super) fn upload<L: Lane>(
    chunks: &Chunks,
    (threads, progress): (usize, &Progress),
    make_lane: impl Fn() -> Result<L> + Sync,
    fill: Fill<'_>,
) -> Result<Transferred> {
    let make_state = || Ok((make_lane()?, 0));
    let lanes = for_each_with(chunks.count(), threads, make_state, |(lane, slot): &mut (L, usize), number| {
        let chunk = chunks.get(number);
        fill(&chunk, &mut lane.buffer(*slot)?[..chunk.range.len()])?;
        lane.queue(*slot, &chunk)?;
        *slot ^= 1;
        progress.advance(chunk.range.len() as u64)
    })?;
    let copies = lanes.into_iter().map(|(lane, _)| lane.finish()).sum::<Result<u64>>()?;
    Ok(Transferred { bytes: chunks.bytes(), copies })
}

/// Each thread empties one buffer while the bus fills its other. With one thread, the chunks arrive in order.
pub(super) fn download<L: Lane>(
    chunks: &Chunks,
    (threads, progress): (usize, &Progress),
    make_lane: impl Fn() -> Result<L> + Sync,
    empty: impl Fn(&Chunk, &[u8]) -> Result<()> + Sync,
) -> Result<Transferred> {
    let (threads, failed) = (threads.min(chunks.count()), AtomicBool::new(false));
    let copies = std::sync::atomic::AtomicU64::new(0);
    let run_lane = |first: usize| {
        let mut lane = make_lane()?;
        let own = (first..chunks.count()).step_by(threads).take_while(|_| !failed.load(Relaxed));
        let mut arriving: Option<Chunk> = None;
        for (turn, next) in own.map(|number| Some(chunks.get(number))).chain([None]).enumerate() {
            if let Some(next) = &next {
                lane.queue(turn % 2, next)?;
            }
            if let Some(chunk) = std::mem::replace(&mut arriving, next) {
                empty(&chunk, &lane.buffer((turn + 1) % 2)?[..chunk.range.len()])?;
                progress.advance(chunk.range.len() as u64)?;
            }
        }
        copies.fetch_add(lane.finish()?, Relaxed);
        Ok(())
    };
    for_each(threads, threads, |first| run_lane(first).inspect_err(|_| failed.store(true, Relaxed)))?;
    Ok(Transferred { bytes: chunks.bytes(), copies: copies.into_inner() })
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::ErrorKind;
    use crate::error::err;

    /// Performs each copy as late as the schedule allows, so that a missing wait shows as wrong bytes.
    struct LateLane<'a> {
        far_side: &'a Mutex<Vec<Vec<u8>>>,
        uploading: bool,
        buffers: [Vec<u8>; 2],
        queued: [Option<Chunk>; 2],
        copies: u64,
    }

    impl<'a> LateLane<'a> {
        fn new(far_side: &'a Mutex<Vec<Vec<u8>>>, uploading: bool, buffer_bytes: usize) -> Result<Self> {
            let buffers = [vec![0xee; buffer_bytes], vec![0xee; buffer_bytes]];
            Ok(Self { far_side, uploading, buffers, queued: [None, None], copies: 0 })
        }
    }

    impl Lane for LateLane<'_> {
        fn buffer(&mut self, slot: usize) -> Result<&mut [u8]> {
            if let Some(chunk) = self.queued[slot].take() {
                let near = &mut self.buffers[slot][..chunk.range.len()];
                let far = &mut self.far_side.lock().unwrap()[chunk.target][chunk.range];
                if self.uploading { far.copy_from_slice(near) } else { near.copy_from_slice(far) }
            }
            Ok(&mut self.buffers[slot])
        }

        fn queue(&mut self, slot: usize, chunk: &Chunk) -> Result<()> {
            assert!(self.queued[slot].replace(chunk.clone()).is_none(), "a busy buffer was queued again");
            self.copies += 1;
            Ok(())
        }

        fn finish(mut self) -> Result<u64> {
            self.buffer(0)?;
            self.buffer(1)?;
            Ok(self.copies)
        }
    }

    fn zeros(lens: &[usize]) -> Mutex<Vec<Vec<u8>>> {
        Mutex::new(lens.iter().map(|&len| vec![0; len]).collect())
    }

    #[test]
    fn every_byte_arrives_in_as_many_copies_as_the_staging_size_implies() {
        let cases: [(&[usize], usize, u64); 7] = [
            (&[4100], 10_000, 1),
            (&[4100], 1024, 5),
            (&[4100], 513, 8),
            (&[2000], 2000, 1),
            (&[500_000], 10_000, 50),
            (&[0], 64, 0),
            (&[0, 7, 0, 0, 64, 65, 0], 64, 4),
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for ((lens, staging, copies), threads) in cases.into_iter().flat_map(|case| [(case, 1), (case, 5)]) {
            let original: Vec<Vec<u8>> = lens.iter().map(|&len| (0..len).map(|_| rng.u8(..)).collect()).collect();
            let (chunks, far, back) = (Chunks::new(lens.to_vec(), staging), zeros(lens), zeros(lens));
            let (progress, expected) = (Progress::new(), Transferred { bytes: chunks.bytes(), copies });
            let fill: Fill<'_> = &|chunk, buffer| {
                buffer.copy_from_slice(&original[chunk.target][chunk.range.clone()]);
                Ok(())
            };
            let sent = upload(&chunks, (threads, &progress), || LateLane::new(&far, true, chunks.largest()), fill);
            let make_lane = || LateLane::new(&far, false, chunks.largest());
            let received = download(&chunks, (threads, &progress), make_lane, |chunk, bytes| {
                back.lock().unwrap()[chunk.target][chunk.range.clone()].copy_from_slice(bytes);
                Ok(())
            });
            assert_eq!((sent.unwrap(), received.unwrap(), progress.done()), (expected, expected, 2 * expected.bytes));
            assert!(back.into_inner().unwrap() == original, "{lens:?} by {staging} on {threads} threads");
        }
    }

    #[test]
    fn a_failure_on_any_thread_or_a_cancellation_fails_the_transfer() {
        let (chunks, far, progress) = (Chunks::new(vec![1000], 10), zeros(&[1000]), Progress::new());
        let fail = |chunk: &Chunk| if chunk.range.start == 570 { Err(err!(Io, "planted")) } else { Ok(()) };
        let sent = upload(&chunks, (4, &progress), || LateLane::new(&far, true, 10), &|chunk, _| fail(chunk));
        let received = download(&chunks, (4, &progress), || LateLane::new(&far, false, 10), |chunk, _| fail(chunk));
        assert_eq!([sent.unwrap_err().kind(), received.unwrap_err().kind()], [ErrorKind::Io; 2]);
        progress.cancel();
        let cancelled = upload(&chunks, (4, &progress), || LateLane::new(&far, true, 10), &|_, _| Ok(()));
        assert_eq!(cancelled.unwrap_err().kind(), ErrorKind::Cancelled);
    }

    #[test]
    fn chunks_reach_past_4_gib() {
        let chunks = Chunks::new(vec![(4 << 30) + 5], 1 << 20);
        assert_eq!(chunks.get(chunks.count() - 1), Chunk { target: 0, range: 4 << 30..(4 << 30) + 5 });
    }
}
