//! Reusing page-locked buffers in stream order.

use std::ptr::NonNull;
use std::sync::Arc;

use super::{PinnedResource, Stream, release_after};
use crate::resource::Pool;
use crate::view::bytes_for;
use crate::{Element, RefResourceViewMut, Resource, Result};

/// Page-locked host buffers for work on one stream, reused because pinning is slow.
///
/// A dropped buffer is handed out again only once the stream has finished what was queued on it up to the drop, which
/// does not block. Clones are the same pool, and it lives until they and all its buffers have dropped.
///
/// ```no_run
/// use resview::cuda::{Device, PinnedPool, Stream};
///
/// let device = Device::new(0)?;
/// let stream = Stream::new(device)?;
/// let pool = PinnedPool::new(&stream, 64 << 20);
/// let mut staging = pool.take::<f32>(1024)?;
/// staging.fill(1.0);
/// let on_device = stream.copy_to_device_async(staging.freeze(), device.zeroed(1024)?)?.wait()?;
/// # Ok::<(), resview::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PinnedPool {
    buffers: Pool,
    stream: Stream,
}

impl PinnedPool {
    /// An empty pool that keeps at most `idle_bytes` of unused buffers.
    pub fn new(stream: &Stream, idle_bytes: usize) -> Self {
        let device = stream.device();
        let buffers = Pool::new(idle_bytes, move |len| Ok(Box::new(PinnedResource::zeroed(device, len)?)));
        Self { buffers, stream: stream.clone() }
    }

    /// A buffer of `len` elements, which hold zeros or whatever its last user left.
    pub fn take<T: Element>(&self, len: usize) -> Result<RefResourceViewMut<T>> {
        let buffer = Some(self.buffers.take(bytes_for::<T>(len)?)?);
        RefResourceViewMut::new(Arc::new(Pooled { buffer, pool: self.clone() }))
    }
}

#[derive(Debug)]
struct Pooled {
    /// `None` only during the drop.
    buffer: Option<Arc<dyn Resource>>,
    pool: PinnedPool,
}

impl Pooled {
    fn buffer(&self) -> &dyn Resource {
        self.buffer.as_deref().expect("the buffer leaves only in the drop")
    }
}

// SAFETY: it answers for a pinned buffer to which it holds the only reference.
unsafe impl Resource for Pooled {
    fn as_ptr(&self) -> NonNull<u8> {
        self.buffer().as_ptr()
    }

    fn byte_len(&self) -> usize {
        self.buffer().byte_len()
    }

    fn is_exclusive(&self) -> bool {
        true
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        // The pool goes along, since freeing its idle buffers here would wait for the device.
        release_after(&self.pool.stream, (self.buffer.take(), self.pool.buffers.clone()));
    }
}
