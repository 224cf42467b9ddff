//! Reading ranges of compressed segments: finding their frames, reading and verifying those, and decoding them.
//!
//! A stripe that is small or wanted whole is read in one go. For part of a larger one the head comes first, unless it is
//! [cached](super::heads), and then only the frames that are needed. Each of these steps reads for all stripes at once.

use std::ops::Range;
use std::sync::Arc;

use super::blocks::{BlockReader, Origin, Owner, Request, Tally};
use super::heads::{Stripe, StripeKey};
use super::layout::Segment;
use super::runs::SMALLEST_IN_PLACE;
use crate::codec::{Decoder, Head, STRIPE_BYTES, Vectors};
use crate::sys::DIRECT_ALIGNMENT;
use crate::{Error, RefResourceView, RefResourceViewMut, Result};

/// A second read costs as much as this many more bytes in the first.
const SMALL_STRIPE_BYTES: usize = if cfg!(fuzzing) { 256 } else { 16 << 10 };

/// The most stored bytes that wait to be decoded, unless one stripe is larger.
const WAITING_BYTES: usize = STRIPE_BYTES;

/// A stripe, and what is known of it so far.
struct Site<'a> {
    owner: Owner<'a>,
    segment: Segment,
    number: usize,
    /// Where it lies in the payload.
    stored: Range<usize>,
    /// Stays `None` if the stripe is read in one go.
    known: Option<Arc<Stripe>>,
    is_wanted_whole: bool,
}

/// Decoded bytes of one stripe.
struct Want<'a> {
    site: usize,
    start: usize,
    target: &'a mut [u8],
}

/// Stored bytes of one stripe, and the wants that they serve.
struct Load {
    site: usize,
    stored: Range<usize>,
    wants: usize,
}

impl<'a> Site<'a> {
    fn new(owner: Owner<'a>, segment: Segment, number: usize) -> Self {
        Self { owner, segment, number, stored: 0..0, known: None, is_wanted_whole: false }
    }

    fn key(&self, reader: &BlockReader<'_>) -> StripeKey {
        (reader.file.id(), self.segment, self.number)
    }

    fn decoded_bytes(&self) -> usize {
        self.segment.stripes().decoded(self.number).len()
    }

    /// The stripe's first bytes, as a range of the payload.
    fn start(&self, len: usize) -> Range<usize> {
        self.stored.start..self.stored.end.min(self.stored.start + len)
    }

    fn parse(&self, start: &[u8]) -> Result<Head> {
        Head::parse(self.segment.codec(), start, self.stored.len(), self.decoded_bytes())
            .map_err(|error| self.blame(error))
    }

    fn blame(&self, error: Error) -> Error {
        self.owner.name_in(error.at_byte(self.segment.offset + self.stored.start as u64))
    }
}

/// Serves the `compressed` requests, and the `plain` ones along with the first of their reads.
pub(super) fn read<'a>(
    reader: &BlockReader<'_>,
    mut compressed: Vec<Request<'a>>,
    mut plain: Vec<Request<'a>>,
) -> Result<Tally> {
    compressed.sort_unstable_by_key(|request| (request.segment.offset, request.start()));
    let (mut sites, mut wants) = cut_at_stripes(compressed);
    let mut tally = Tally::default();
    for site in sites.iter_mut().filter(|site| !site.is_wanted_whole) {
        site.known = reader.file.context.heads.get(&site.key(reader));
    }
    let mut unknown: Vec<_> = sites.iter_mut().filter(|site| site.known.is_none()).collect();
    find(reader, &mut unknown, &mut tally)?;
    unknown.retain(|site| !site.is_wanted_whole && site.stored.len() > SMALL_STRIPE_BYTES);
    read_heads(reader, &mut unknown, &mut tally)?;

    let loads = loads_for(&sites, &wants);
    let mut loads = &loads[..];
    let mut wants = &mut wants[..];
    while !loads.is_empty() {
        let mut waiting = 0;
        let fits = |load: &&Load| {
            waiting += load.stored.len();
            waiting <= WAITING_BYTES
        };
        let now = loads.split_off(..loads.iter().take_while(fits).count().max(1)).expect("there is a load");
        let ranges = now.iter().map(|load| (&sites[load.site], load.stored.clone()));
        let buffers = read_stored(reader, ranges, std::mem::take(&mut plain), &mut tally)?;
        let mut buffers = buffers.iter();
        for loads in now.chunk_by(|load, next| load.site == next.site) {
            let count = loads.iter().map(|load| load.wants).sum();
            let wants = wants.split_off_mut(..count).expect("each want has its load");
            decode(&sites[loads[0].site], loads.iter().zip(buffers.by_ref()).collect(), wants)?;
        }
    }
    if !plain.is_empty() {
        tally += reader.read(plain)?;
    }
    Ok(tally)
}

pub(super) fn stripe(
    reader: &BlockReader<'_>,
    owner: Owner<'_>,
    segment: &Segment,
    number: usize,
) -> Result<Arc<Stripe>> {
    let mut site = Site::new(owner, *segment, number);
    if let Some(known) = reader.file.context.heads.get(&site.key(reader)) {
        return Ok(known);
    }
    let tally = &mut Tally::default();
    find(reader, &mut [&mut site], tally)?;
    read_heads(reader, &mut [&mut site], tally)?;
    Ok(site.known.expect("the head has been read"))
}

/// The wants come stripe by stripe, and within one in the order of their starts.
fn cut_at_stripes(sorted: Vec<Request<'_>>) -> (Vec<Site<'_>>, Vec<Want<'_>>) {
    let mut sites: Vec<Site<'_>> = Vec::new();
    let mut wants = Vec::with_capacity(sorted.len());
    for request in sorted {
        let mut start = request.start();
        let Request { owner, segment, mut target, .. } = request;
        while !target.is_empty() {
            let number = start / STRIPE_BYTES;
            // Requests may overlap, so one can start in an earlier stripe than the last ended in.
            let mut own =
                sites.iter().enumerate().rev().take_while(|(_, site)| site.segment == segment && site.number >= number);
            let site = own.find(|(_, site)| site.number == number).map_or(sites.len(), |(index, _)| index);
            if site == sites.len() {
                sites.push(Site::new(owner, segment, number));
            }
            let len = target.len().min(STRIPE_BYTES - start % STRIPE_BYTES);
            sites[site].is_wanted_whole |= len == sites[site].decoded_bytes();
            let target = target.split_off_mut(..len).expect("the length is capped");
            wants.push(Want { site, start: start % STRIPE_BYTES, target });
            start += len;
        }
    }
    wants.sort_by_key(|want| (want.site, want.start));
    (sites, wants)
}

/// Looks up where stripes lie.
fn find(reader: &BlockReader<'_>, sites: &mut [&mut Site<'_>], tally: &mut Tally) -> Result<()> {
    let entries = sites.iter().map(|site| (&**site, site.segment.stripes().entries(site.number)));
    let entries = read_stored(reader, entries, Vec::new(), tally)?;
    for (site, entries) in sites.iter_mut().zip(entries) {
        site.stored = site.segment.stripes().stored(site.number, &entries).map_err(|error| site.blame(error))?;
    }
    Ok(())
}

fn read_heads(reader: &BlockReader<'_>, sites: &mut [&mut Site<'_>], tally: &mut Tally) -> Result<()> {
    /// A head takes about 10 KiB, and seldom more than 100, while it is read.
    const AT_ONCE: usize = 32;
    let block_bytes = reader.file.block_bytes();
    for sites in sites.chunks_mut(AT_ONCE) {
        // The rest of the block that has the head's length comes at no cost, and is most often all of the head.
        let guess =
            |site: &Site<'_>| (site.stored.start + size_of::<u32>()).next_multiple_of(block_bytes) - site.stored.start;
        let starts =
            read_stored(reader, sites.iter().map(|site| (&**site, site.start(guess(site)))), Vec::new(), tally)?;
        let mut missing = Vec::with_capacity(sites.len());
        for (site, start) in sites.iter().zip(&starts) {
            let head = site.start(Head::len_from(start, site.stored.len()).map_err(|error| site.blame(error))?);
            missing.push((&**site, head.end.min(head.start + start.len())..head.end));
        }
        let rests = read_stored(reader, missing.into_iter(), Vec::new(), tally)?;
        for ((site, start), rest) in sites.iter_mut().zip(starts).zip(rests) {
            let head =
                if rest.is_empty() { site.parse(&start) } else { site.parse(&[&start[..], &rest[..]].concat()) }?;
            let stripe = Arc::new(Stripe { stored: site.stored.clone(), head });
            reader.file.context.heads.keep(site.key(reader), &stripe);
            site.known = Some(stripe);
        }
    }
    Ok(())
}

/// Wants that share or touch frames share a load.
fn loads_for(sites: &[Site<'_>], wants: &[Want<'_>]) -> Vec<Load> {
    let mut loads: Vec<Load> = Vec::new();
    for &Want { site, start, ref target } in wants {
        let stored = match sites[site].known.as_deref() {
            Some(Stripe { stored, head }) => {
                let frames = head.stored(head.frames_of(&(start..start + target.len())));
                stored.start + frames.start..stored.start + frames.end
            }
            None => sites[site].stored.clone(),
        };
        match loads.last_mut() {
            Some(last) if last.site == site && stored.start <= last.stored.end => {
                last.stored.end = last.stored.end.max(stored.end);
                last.wants += 1;
            }
            _ => loads.push(Load { site, stored, wants: 1 }),
        }
    }
    loads
}

fn decode(site: &Site<'_>, loads: Vec<(&Load, &RefResourceView<u8>)>, mut wants: &mut [Want<'_>]) -> Result<()> {
    let parsed;
    let (origin, head) = match site.known.as_deref() {
        Some(stripe) => (stripe.stored.start, &stripe.head),
        None => {
            parsed = site.parse(loads[0].1)?;
            (site.stored.start, &parsed)
        }
    };
    let mut decoder = Decoder::new(head, Vectors::best());
    for (load, stored) in loads {
        let wants = wants.split_off_mut(..load.wants).expect("each want has its load");
        let decoded = decoder.decode(
            stored,
            load.stored.start - origin,
            wants.iter_mut().map(|want| (want.start, &mut *want.target)),
        );
        decoded.map_err(|error| site.blame(error.at_byte(site.segment.offset + load.stored.start as u64)))?;
    }
    Ok(())
}

/// Verified ranges of payloads as they are stored. `others` are read along with them.
fn read_stored<'s, 'a: 's>(
    reader: &BlockReader<'_>,
    ranges: impl Iterator<Item = (&'s Site<'a>, Range<usize>)>,
    others: Vec<Request<'_>>,
    tally: &mut Tally,
) -> Result<Vec<RefResourceView<u8>>> {
    let mut len = 0usize;
    let mut place = |(site, range): (&'s Site<'a>, Range<usize>)| {
        // Bytes that lie as they do in the file can be read directly into place.
        if range.len() >= SMALLEST_IN_PLACE {
            len += (site.segment.offset as usize + range.start).wrapping_sub(len) % DIRECT_ALIGNMENT;
        }
        len += range.len();
        (site, range.start, len - range.len()..len)
    };
    let places: Vec<_> = ranges.map(&mut place).collect();
    if len == 0 && others.is_empty() {
        return Ok(vec![RefResourceView::default(); places.len()]);
    }
    // Few sizes, so that the pool can reuse its buffers.
    let mut buffer = RefResourceViewMut::new(reader.scratch.take(len.next_power_of_two().max(DIRECT_ALIGNMENT))?)?;
    let mut requests = others;
    let mut rest = &mut buffer[..];
    let mut done = 0;
    for (site, start, place) in &places {
        let target =
            &mut rest.split_off_mut(..place.end - done).expect("each range has its place")[place.start - done..];
        requests.push(Request { owner: site.owner, segment: site.segment, from: Origin::Stored(*start), target });
        done = place.end;
    }
    *tally += reader.read(requests)?;
    let buffer = buffer.freeze();
    Ok(places.into_iter().map(|(_, _, place)| buffer.slice(place)).collect())
}
