//! Stored bytes that are at hand: some or all of one page, mapped or copied.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::dataset::Dataset;
use crate::error::err;
use crate::file::{Page, Segment};
use crate::{Error, RefResourceView, Result};

/// The chosen columns' buffers for a run of units in one page.
#[derive(Debug)]
pub(super) struct Part {
    /// The unit at which the page starts, and so the one that the buffers count from.
    pub(super) origin: u64,
    /// One past the last unit held.
    pub(super) end: u64,
    pub(super) buffers: Vec<Buffer>,
}

/// Some bytes of a segment.
#[derive(Debug)]
pub(super) struct Buffer {
    /// `None` where nothing is stored: no values, or a mask with nothing missing.
    bytes: Option<RefResourceView<u8>>,
    /// Where `bytes` start in the segment.
    first: usize,
    unverified: Option<Box<Unverified>>,
}

/// Which spans of a mapped segment have been verified.
///
/// The file keeps such a record too, but holding every file open to ask it would use up the descriptors.
#[derive(Debug)]
pub(super) struct Unverified {
    spans_left: AtomicUsize,
    span_bits: u32,
    verified: Box<[AtomicU64]>,
    dataset: Dataset,
    file: usize,
    page: u64,
    segment: Segment,
}

impl Buffer {
    pub(super) const EMPTY: Self = Self { bytes: None, first: 0, unverified: None };

    /// Verified bytes that start `first` bytes into their segment.
    pub(super) fn verified(bytes: RefResourceView<u8>, first: usize) -> Self {
        Self { bytes: Some(bytes), first, unverified: None }
    }

    /// A whole mapped segment, which is verified as it is used.
    pub(super) fn mapped(bytes: RefResourceView<u8>, unverified: Unverified) -> Self {
        Self { bytes: Some(bytes), first: 0, unverified: Some(Box::new(unverified)) }
    }

    #[inline]
    pub(super) fn is_stored(&self) -> bool {
        self.bytes.is_some()
    }

    /// Items `items` of the segment, of `item_bytes` each. The range may come from a file.
    #[inline(always)]
    pub(super) fn items(&self, items: Range<usize>, item_bytes: usize) -> Result<&[u8]> {
        let range = items.start.saturating_mul(item_bytes)..items.end.saturating_mul(item_bytes);
        let held = range.start.wrapping_sub(self.first)..range.end.wrapping_sub(self.first);
        let Some(bytes) = self.bytes.as_deref().unwrap_or(&[]).get(held) else {
            return if items.start == items.end { Ok(&[]) } else { Err(bad_offsets(items)) };
        };
        if let Some(unverified) = &self.unverified
            && unverified.spans_left.load(Relaxed) > 0
        {
            unverified.verify(range)?;
        }
        Ok(bytes)
    }

    /// Offsets `items.start..=items.end`.
    #[inline(always)]
    pub(super) fn offsets(&self, items: Range<usize>) -> Result<&[[u8; 8]]> {
        let bytes = self.items(items.start..items.end.saturating_add(1), 8)?;
        if bytes.is_empty() { Err(bad_offsets(items)) } else { Ok(bytes.as_chunks().0) }
    }
}

/// The items between the first and the last of some stored offsets.
#[inline(always)]
pub(super) fn span_of(offsets: &[[u8; 8]]) -> Result<Range<usize>> {
    let items = usize::from_le_bytes(offsets[0])..usize::from_le_bytes(offsets[offsets.len() - 1]);
    if items.start <= items.end { Ok(items) } else { Err(bad_offsets(items)) }
}

#[cold]
pub(super) fn bad_offsets(items: Range<usize>) -> Error {
    err!(Malformed, "stored offsets name the items {items:?}, which their page does not hold")
}

impl Unverified {
    /// `span_bytes` is a power of two.
    pub(super) fn new(dataset: &Dataset, file: usize, page: &Page, segment: &Segment, span_bytes: usize) -> Self {
        let spans = segment.len().div_ceil(span_bytes);
        Self {
            spans_left: spans.into(),
            span_bits: span_bytes.ilog2(),
            verified: (0..spans.div_ceil(64)).map(|_| AtomicU64::new(0)).collect(),
            dataset: dataset.clone(),
            file,
            page: page.number,
            segment: *segment,
        }
    }

    // The bits publish no data, since a mapping never changes, so they need no ordering.
    #[inline]
    fn verify(&self, range: Range<usize>) -> Result<()> {
        let spans = range.start >> self.span_bits..(range.end + (1 << self.span_bits) - 1) >> self.span_bits;
        let is_verified = |span: usize| self.verified[span / 64].load(Relaxed) >> (span % 64) & 1 == 1;
        if spans.clone().all(is_verified) { Ok(()) } else { self.verify_spans(spans) }
    }

    #[cold]
    fn verify_spans(&self, spans: Range<usize>) -> Result<()> {
        let range = spans.start << self.span_bits..self.segment.len().min(spans.end << self.span_bits);
        let file = self.dataset.files().get(self.file)?;
        file.mapped(&self.segment, range).map_err(|error| error.in_page(self.page))?;
        for span in spans {
            let bit = 1 << (span % 64);
            if self.verified[span / 64].fetch_or(bit, Relaxed) & bit == 0 {
                self.spans_left.fetch_sub(1, Relaxed);
            }
        }
        Ok(())
    }
}
