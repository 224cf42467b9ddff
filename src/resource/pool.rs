//! Recycling buffers, since fresh pages cost more than the copy that fills them.

use std::collections::VecDeque;
use std::fmt;
use std::panic::RefUnwindSafe;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use super::{Location, MallocResource, Resource};
use crate::parallel::CacheLock;
use crate::{Result, sys};

type Allocate = dyn Fn(usize) -> Result<Box<dyn Resource>> + Send + Sync + RefUnwindSafe;

/// Hands out buffers that come back when their last view drops. A buffer may outlive its pool.
#[derive(Clone)]
pub(crate) struct Pool(Arc<Shared>);

struct Shared {
    allocate: Box<Allocate>,
    idle_limit: usize,
    idle: CacheLock<Idle>,
}

/// Oldest first.
#[derive(Default)]
struct Idle {
    buffers: VecDeque<Box<dyn Resource>>,
    bytes: usize,
}

impl Pool {
    /// A pool that keeps at most `idle_limit` bytes of unused buffers.
    pub(crate) fn new(
        idle_limit: usize,
        allocate: impl Fn(usize) -> Result<Box<dyn Resource>> + Send + Sync + RefUnwindSafe + 'static,
    ) -> Self {
        Self(Arc::new(Shared { allocate: Box::new(allocate), idle_limit, idle: CacheLock::new(Idle::default()) }))
    }

    /// A pool of heap buffers. Those of 4 KiB or more are aligned for direct I/O.
    pub(crate) fn host(idle_limit: usize) -> Self {
        Self::new(idle_limit, |len| {
            let alignment =
                if len >= sys::DIRECT_ALIGNMENT { sys::DIRECT_ALIGNMENT } else { MallocResource::ALIGNMENT };
            Ok(Box::new(MallocResource::zeroed_aligned(len, alignment)?))
        })
    }

    /// The bytes really held by a buffer of `len` bytes: at most an eighth more, so that similar sizes share buffers.
    pub(crate) fn capacity_for(len: usize) -> usize {
        let step = (1usize << len.max(1).ilog2().saturating_sub(3)).max(MallocResource::ALIGNMENT);
        len.checked_next_multiple_of(step).unwrap_or(len)
    }

    /// A buffer of exactly `len` bytes, holding whatever its last user left.
    pub(crate) fn take(&self, len: usize) -> Result<Arc<dyn Resource>> {
        let capacity = Self::capacity_for(len);
        let buffer = match self.0.take_idle(capacity) {
            Some(buffer) => buffer,
            None => (self.0.allocate)(capacity)?,
        };
        assert!(buffer.byte_len() >= len, "a pool's allocator returned too little");
        Ok(Arc::new(Borrowed { buffer: Some(buffer), len, home: Arc::downgrade(&self.0) }))
    }
}

impl Shared {
    fn take_idle(&self, capacity: usize) -> Option<Box<dyn Resource>> {
        let mut idle = self.idle.lock()?;
        // The newest is the likeliest to be in cache.
        let position = idle.buffers.iter().rposition(|buffer| buffer.byte_len() == capacity)?;
        idle.bytes -= capacity;
        idle.buffers.remove(position)
    }

    fn put_back(&self, buffer: Box<dyn Resource>) {
        // Declared first so that it is freed last, outside the lock: freeing device memory can block.
        let mut surplus = Vec::new();
        let Some(mut idle) = self.idle.lock() else { return };
        idle.bytes += buffer.byte_len();
        idle.buffers.push_back(buffer);
        while idle.bytes > self.idle_limit
            && let Some(oldest) = idle.buffers.pop_front()
        {
            idle.bytes -= oldest.byte_len();
            surplus.push(oldest);
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("idle_limit", &self.0.idle_limit).finish_non_exhaustive()
    }
}

#[derive(Debug)]
struct Borrowed {
    /// `None` only during the drop.
    buffer: Option<Box<dyn Resource>>,
    len: usize,
    home: Weak<Shared>,
}

impl Borrowed {
    fn buffer(&self) -> &dyn Resource {
        self.buffer.as_deref().expect("the buffer leaves only in the drop")
    }
}

// SAFETY: this is a prefix of a resource that it alone owns until the drop.
unsafe impl Resource for Borrowed {
    fn as_ptr(&self) -> NonNull<u8> {
        self.buffer().as_ptr()
    }

    fn byte_len(&self) -> usize {
        self.len
    }

    fn location(&self) -> Location {
        self.buffer().location()
    }

    fn is_exclusive(&self) -> bool {
        self.buffer().is_exclusive()
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        if let (Some(buffer), Some(home)) = (self.buffer.take().filter(|_| self.len > 0), self.home.upgrade()) {
            home.put_back(buffer);
        }
    }
}
