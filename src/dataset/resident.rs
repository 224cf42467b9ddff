//! Keeping the pages that a scan has mapped within its budget.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

use crate::{MmapResource, Resource};

/// The most recent spans that the scan has read. Mapped pages count as resident until they are given back.
pub(super) struct ResidentPages {
    limit: usize,
    /// Oldest first.
    spans: VecDeque<MappedSpan>,
    bytes: usize,
    has_overflowed: bool,
}

pub(super) struct MappedSpan {
    mapping: Weak<MmapResource>,
    extent: Range<usize>,
    /// Its share of the budget.
    held: usize,
}

impl MappedSpan {
    pub(super) fn release(self) {
        if let Some(mapping) = self.mapping.upgrade() {
            mapping.release_pages(self.extent);
        }
    }
}

impl ResidentPages {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, spans: VecDeque::new(), bytes: 0, has_overflowed: false }
    }

    /// Notes a page, and returns the older ones that must go when its job starts.
    pub(super) fn admit(&mut self, mapping: &Arc<MmapResource>, extent: Range<usize>) -> Vec<MappedSpan> {
        let span = MappedSpan { mapping: Arc::downgrade(mapping), held: extent.len(), extent };
        self.bytes += span.held;
        self.spans.push_back(span);
        let mut stale: Vec<MappedSpan> = Vec::new();
        // Each release interrupts the consumer's core to flush its TLB, so several pages go at once.
        if self.excess() <= self.limit / 4 {
            return stale;
        }
        while self.excess() > 0
            && let Some(oldest) = self.spans.pop_front()
        {
            self.bytes -= oldest.held;
            self.has_overflowed = true;
            match stale.last_mut() {
                Some(last) if last.mapping.ptr_eq(&oldest.mapping) && last.extent.end <= oldest.extent.start => {
                    last.extent.end = oldest.extent.end;
                }
                _ => stale.push(oldest),
            }
        }
        stale
    }

    /// The bytes beyond what can be in flight and two more pages: one that is given back while the consumer still reads
    /// it would be faulted in again, and stay.
    fn excess(&self) -> usize {
        let oldest: usize = self.spans.iter().take(2).map(|span| span.held).sum();
        (self.bytes - oldest).saturating_sub(self.limit)
    }
}

impl Drop for ResidentPages {
    fn drop(&mut self) {
        // Data that fits the budget stays mapped for the next scan.
        if self.has_overflowed {
            self.spans.drain(..).for_each(MappedSpan::release);
        }
    }
}
