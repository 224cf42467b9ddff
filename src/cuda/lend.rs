//! Keeping memory alive for work that other code queues on a stream.

use std::ptr::NonNull;
use std::sync::Arc;

use super::release::{ReturnAddress, release_after};
use super::{Device, Stream};
use crate::{Element, Location, RefResourceView, Resource, Result, Space};

impl<T: Element, S: Space> RefResourceView<T, S> {
    /// A view of the same elements for use by work on `stream`, such as your own kernels or PyTorch's.
    ///
    /// When the new view and its clones have dropped, the memory is kept, neither freed nor reused, until the stream
    /// has finished what was queued on it up to that moment. That drop does not wait for the stream.
    pub fn lend_to(&self, stream: &Stream) -> Result<Self> {
        self.lend(Borrower::Stream(stream.clone()))
    }

    fn lend(&self, borrower: Borrower) -> Result<Self> {
        if self.is_empty() {
            return Ok(self.clone());
        }
        let lent = Lent { resource: Arc::clone(self.resource()), borrower };
        Self::with_range(Arc::new(lent), self.byte_offset(), self.len())
    }
}

impl<T: Element> RefResourceView<T, Device> {
    /// As [`lend_to`](Self::lend_to), where you cannot know the stream, or it may be destroyed before the view drops. The
    /// memory is kept until every stream of the device has finished what was queued on it up to the drop.
    pub fn lend_to_all(&self, address: &ReturnAddress) -> Result<Self> {
        let bytes = self.len() * size_of::<T>();
        self.lend(Borrower::AllStreams { device: self.device(), address: address.clone(), bytes })
    }
}

#[derive(Debug)]
struct Lent {
    resource: Arc<dyn Resource>,
    borrower: Borrower,
}

#[derive(Debug)]
enum Borrower {
    Stream(Stream),
    AllStreams { device: Device, address: ReturnAddress, bytes: usize },
}

// SAFETY: it answers for a resource that it keeps alive and shared, and never claims to be exclusive.
unsafe impl Resource for Lent {
    fn as_ptr(&self) -> NonNull<u8> {
        self.resource.as_ptr()
    }

    fn byte_len(&self) -> usize {
        self.resource.byte_len()
    }

    fn location(&self) -> Location {
        self.resource.location()
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let resource = Arc::clone(&self.resource);
        match &self.borrower {
            Borrower::Stream(stream) => release_after(stream, resource),
            Borrower::AllStreams { device, address, bytes } => address.send(*device, resource, *bytes),
        }
    }
}
