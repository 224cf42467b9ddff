//! Reading stored bytes in whole blocks, and verifying them.

use std::io::IoSliceMut;
use std::ops::Range;

use super::layout::{Segment, check_block, checksum_mismatch};
use super::open::DataFile;
use super::runs::{self, Run, Step};
use super::scatter::{self, Scatter};
use crate::error::InFile;
use crate::resource::Pool;
use crate::store::{Fetched, Reuse, Route, healed};
use crate::{Error, RefResourceViewMut, Result};

/// Ranges closer together than this count as one when the route is chosen.
const NEAR_BYTES: u64 = 32 << 10;

/// What a segment belongs to, for errors to name.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Owner<'a> {
    Column { name: &'a str, page: u64 },
    Array(&'a str),
}

impl Owner<'_> {
    pub(crate) fn name_in(self, error: Error) -> Error {
        match self {
            Self::Column { name, page } => error.in_column(name).in_page(page),
            Self::Array(name) => error.in_array(name),
        }
    }
}

/// Bytes to read, as many as `target` holds.
pub(crate) struct Request<'a> {
    pub(crate) owner: Owner<'a>,
    pub(crate) segment: Segment,
    pub(crate) from: Origin,
    pub(crate) target: &'a mut [u8],
}

/// Where a request starts.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// At this byte of the decoded payload, which holds the whole request.
    Payload(usize),
    /// At this byte of the payload as it is stored, which holds the whole request.
    Stored(usize),
    /// At this offset of the file, in the lead or the padding. The caller checks those bytes itself.
    Margin(u64),
}

impl Request<'_> {
    /// In the payload, decoded or stored.
    pub(super) fn start(&self) -> usize {
        match self.from {
            Origin::Payload(start) | Origin::Stored(start) => start,
            Origin::Margin(_) => 0,
        }
    }

    fn span(&self) -> Range<u64> {
        let start = match self.from {
            Origin::Payload(start) | Origin::Stored(start) => self.segment.offset + start as u64,
            Origin::Margin(offset) => offset,
        };
        start..start + self.target.len() as u64
    }
}

/// What reading took.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    /// With the blocks and gaps that came along.
    pub(crate) bytes: u64,
    /// Those that were not known to be in memory.
    pub(crate) uncached_bytes: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.uncached_bytes += other.uncached_bytes;
    }
}

/// A step, and the part of a request's target that it fills.
struct Transfer<'a> {
    step: Step,
    owner: Owner<'a>,
    /// The number of the step's first checksum, unless it is not to be verified.
    first_block: Option<u64>,
    /// The bytes of the step that come before the wanted ones.
    skipped: usize,
    target: &'a mut [u8],
    /// See [`Run::add`].
    in_scratch: usize,
}

impl Transfer<'_> {
    /// What of the file goes to the target.
    fn wanted(&self) -> Range<u64> {
        let start = self.step.span.start + self.skipped as u64;
        start..start + self.target.len() as u64
    }
}

/// Turns ranges of one file's segments into verified bytes, as they are stored.
pub(super) struct BlockReader<'a> {
    pub(super) file: &'a DataFile,
    pub(super) reuse: Reuse,
    pub(super) scratch: &'a Pool,
    pub(super) verifies: bool,
}

impl BlockReader<'_> {
    /// Fills the requests' targets, in few reads. What is verified is the copy, so the file may change at any time.
    pub(super) fn read(&self, mut requests: Vec<Request<'_>>) -> Result<Tally> {
        requests.retain(|request| !request.target.is_empty());
        requests.sort_unstable_by_key(|request| request.span().start);
        let route = self.route_for(&requests);
        let mut transfers = Vec::with_capacity(requests.len() + 2);
        requests.into_iter().for_each(|request| self.cut(request, route, &mut transfers));
        transfers.sort_by_key(|transfer| transfer.step.span.start);

        let object = &*self.file.index.object;
        let fetched = object.fetch(&mut transfers.iter().map(|transfer| transfer.step.span.clone()));
        let fetched = fetched.map_err(|error| transfers[0].owner.name_in(error)).in_file(self.file.path())?;
        let is_cached = fetched.as_ref().map_or(route.is_cached, |fetched| fetched.is_cached());

        let mut bytes = 0;
        let mut rest = &mut transfers[..];
        while let Some(first) = rest.first() {
            let mut run = Run::starting_at(first.step.span.start, route);
            let placed = |transfer: &mut Transfer<'_>| run.add(&transfer.step).map(|at| transfer.in_scratch = at);
            let count = rest.iter_mut().map_while(placed).count();
            let transfers = rest.split_off_mut(..count).expect("no more were counted than there are");
            let read =
                |is_repeat: bool| self.read_run(&run, route, fetched.as_deref().filter(|_| !is_repeat), transfers);
            healed(object, run.span.clone(), read).in_file(self.file.path())?;
            bytes += run.span.end - run.span.start;
        }
        Ok(Tally { bytes, uncached_bytes: if is_cached { 0 } else { bytes } })
    }

    /// The longest stretch of requests stands for them all.
    fn route_for(&self, requests: &[Request<'_>]) -> Route {
        let mut longest = 0..0;
        let mut stretch = 0..0;
        for span in requests.iter().map(Request::span) {
            let is_near = !stretch.is_empty() && span.start <= stretch.end + NEAR_BYTES;
            stretch = if is_near { stretch.start..span.end.max(stretch.end) } else { span };
            if stretch.end - stretch.start > longest.end - longest.start {
                longest = stretch.clone();
            }
        }
        let bytes = requests.iter().map(|request| request.target.len() as u64).sum();
        self.file.index.object.route(longest, bytes, self.reuse)
    }

    fn cut<'t>(&self, request: Request<'t>, route: Route, transfers: &mut Vec<Transfer<'t>>) {
        let wanted = request.span();
        let Request { owner, segment, from, mut target } = request;
        let is_payload = !matches!(from, Origin::Margin(_));
        let whole = if is_payload { segment.span() } else { wanted.clone() };
        let block_bytes = self.file.block_bytes() as u64;
        runs::cut(whole, wanted.clone(), block_bytes, target.as_ptr().addr(), route, |step| {
            let start = step.span.start.max(wanted.start);
            let len = (step.span.end.min(wanted.end) - start) as usize;
            let first_block = || segment.first_block + ((step.span.start - segment.offset) >> block_bytes.ilog2());
            transfers.push(Transfer {
                owner,
                first_block: (is_payload && self.verifies).then(first_block),
                skipped: (start - step.span.start) as usize,
                target: target.split_off_mut(..len).expect("the steps cover the request"),
                in_scratch: 0,
                step,
            });
        });
    }

    fn read_run(
        &self,
        run: &Run,
        route: Route,
        fetched: Option<&dyn Fetched>,
        transfers: &mut [Transfer<'_>],
    ) -> Result<()> {
        // Few sizes, so that the pool can reuse its buffers; and at least a page, which the pool aligns.
        let scratch =
            (run.scratch_bytes > 0).then(|| self.scratch.take(run.scratch_bytes.next_power_of_two().max(4096)));
        let mut scratch = scratch.map(|buffer| RefResourceViewMut::new(buffer?)).transpose()?;
        let scratch = &mut scratch.as_deref_mut().unwrap_or_default()[..run.scratch_bytes];

        if route.granule == 1 && scatter::suits(transfers.iter().map(Transfer::wanted)) {
            return self.read_scattered(run, route, fetched, transfers, scratch);
        }
        let end = transfers.iter().map(|transfer| transfer.step.span.end).max().unwrap_or(run.span.start);
        let mut buffers = Vec::new();
        let mut unused = &mut *scratch;
        for transfer in transfers.iter_mut().filter(|transfer| transfer.step.is_in_place) {
            let before = transfer.in_scratch - (run.scratch_bytes - unused.len());
            buffers.extend(unused.split_off_mut(..before).filter(|part| !part.is_empty()).map(IoSliceMut::new));
            buffers.push(IoSliceMut::new(transfer.target));
        }
        buffers.push(IoSliceMut::new(unused));
        let read = self.fill(&mut buffers, run.span.start..end, route, fetched);
        read.map_err(|error| transfers[0].owner.name_in(error))?;

        // Scattered rows often share a block, which is verified once.
        let mut verified = 0..0;
        for Transfer { step, owner, first_block, skipped, target, in_scratch } in transfers {
            let len = (step.span.end - step.span.start) as usize;
            let bytes = if step.is_in_place { &**target } else { &scratch[*in_scratch..][..len] };
            if let Some(first_block) = *first_block {
                let blocks = first_block..first_block + len.div_ceil(self.file.block_bytes()) as u64;
                let known = if verified.contains(&blocks.start) { verified.end.min(blocks.end) } else { blocks.start };
                let known_bytes = len.min((known - blocks.start) as usize * self.file.block_bytes());
                let checked = self.verify(known, step.span.start + known_bytes as u64, &bytes[known_bytes..]);
                checked.map_err(|error| owner.name_in(error))?;
                verified = blocks.start..blocks.end.max(known);
            }
            if !step.is_in_place {
                target.copy_from_slice(&scratch[*in_scratch + *skipped..][..target.len()]);
            }
        }
        Ok(())
    }

    fn read_scattered(
        &self,
        run: &Run,
        route: Route,
        fetched: Option<&dyn Fetched>,
        transfers: &mut [Transfer<'_>],
        scratch: &mut [u8],
    ) -> Result<()> {
        let steps: Vec<_> = transfers.iter().map(|own| (own.step.span.clone(), own.owner, own.first_block)).collect();
        let targets = transfers.iter_mut().map(|own| (own.wanted().start, &mut *own.target));
        let mut scatter = Scatter::new(run.span.clone(), targets, scratch);
        let read = self.fill(&mut scatter.slices(), run.span.clone(), route, fetched);
        read.map_err(|error| steps[0].1.name_in(error))?;

        let block_bytes = self.file.block_bytes();
        let mut verified_until = 0;
        for (span, owner, first_block) in steps {
            let Some(first_block) = first_block else { continue };
            for (start, block) in span.clone().step_by(block_bytes).zip(first_block..) {
                if start < verified_until {
                    continue;
                }
                verified_until = span.end.min(start + block_bytes as u64);
                let mut expected = [0];
                self.file.index.block_checksums(block, &mut expected).map_err(|error| owner.name_in(error))?;
                if scatter.checksum(start..verified_until) != expected[0] {
                    return Err(owner.name_in(checksum_mismatch(start)));
                }
            }
        }
        Ok(())
    }

    fn fill(
        &self,
        buffers: &mut [IoSliceMut<'_>],
        needed: Range<u64>,
        route: Route,
        fetched: Option<&dyn Fetched>,
    ) -> Result<()> {
        let len = (needed.end - needed.start) as usize;
        match fetched {
            Some(fetched) => fetched.read(needed.start, buffers, len),
            None => self.file.index.object.read(route, needed.start, buffers, len),
        }
    }

    /// Checks whole blocks that were read from `offset`.
    fn verify(&self, mut block: u64, mut offset: u64, bytes: &[u8]) -> Result<()> {
        const AT_ONCE: usize = 32;
        let block_bytes = self.file.block_bytes();
        for group in bytes.chunks(AT_ONCE * block_bytes) {
            let checksums = &mut [0; AT_ONCE][..group.len().div_ceil(block_bytes)];
            self.file.index.block_checksums(block, checksums)?;
            block += AT_ONCE as u64;
            for (bytes, &expected) in group.chunks(block_bytes).zip(&*checksums) {
                check_block(bytes, expected, offset)?;
                offset += block_bytes as u64;
            }
        }
        Ok(())
    }
}
