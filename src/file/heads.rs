//! The heads of stripes that were read lately, so that the next rows of a stripe take one read and not two.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::layout::{ContentId, Segment};
use crate::codec::Head;
use crate::parallel::CacheLock;

/// Enough for 4 GiB of tokens with their dictionaries, or 50 GiB of pixels.
const MOST_BYTES: usize = 32 << 20;

/// What an entry takes beside its head.
const ENTRY_BYTES: usize = 256;

/// A stripe whose head is verified and parsed.
#[derive(Debug)]
pub(crate) struct Stripe {
    /// Where it lies in the payload.
    pub(crate) stored: Range<usize>,
    pub(crate) head: Head,
}

/// A stripe, by its file, its segment and its number.
pub(super) type StripeKey = (ContentId, Segment, usize);

pub(super) struct HeadCache(CacheLock<Kept>);

#[derive(Default)]
struct Kept {
    stripes: HashMap<StripeKey, Arc<Stripe>>,
    /// Oldest first.
    order: VecDeque<StripeKey>,
    bytes: usize,
}

impl HeadCache {
    pub(super) fn new() -> Self {
        Self(CacheLock::new(Kept::default()))
    }

    pub(super) fn get(&self, key: &StripeKey) -> Option<Arc<Stripe>> {
        self.0.lock()?.stripes.get(key).cloned()
    }

    pub(super) fn keep(&self, key: StripeKey, stripe: &Arc<Stripe>) {
        let Some(mut kept) = self.0.lock().filter(|kept| !kept.stripes.contains_key(&key)) else { return };
        kept.stripes.insert(key, Arc::clone(stripe));
        kept.order.push_back(key);
        kept.bytes += ENTRY_BYTES + stripe.head.held_bytes();
        while kept.bytes > MOST_BYTES
            && let Some(oldest) = kept.order.pop_front()
        {
            kept.bytes -= kept.stripes.remove(&oldest).map_or(0, |gone| ENTRY_BYTES + gone.head.held_bytes());
        }
    }
}

impl fmt::Debug for HeadCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HeadCache").finish_non_exhaustive()
    }
}
