//! A poisoned output between canaries.

use std::ops::Range;
use std::sync::Arc;

use resview::{DType, Element, RefResourceView, RefResourceViewMut, Resource, Space};

use super::Backend;
use super::numbers::alignment;

pub const POISON: u8 = 0xa5;
pub const CANARY: u8 = 0xc3;

/// More than any store of any back end covers.
const CANARY_BYTES: usize = 512;

/// The output that a case gives its operation.
#[derive(Clone, Copy)]
pub struct Room {
    pub dtype: DType,
    pub len: usize,
    /// Steps of the type's alignment past a well aligned address.
    pub offset: usize,
}

impl Room {
    /// For an operation that makes its own output.
    pub const NONE: Self = Self { dtype: DType::U8, len: 0, offset: 0 };

    /// Where the output lies in the guarded buffer.
    pub fn bytes(self) -> Range<usize> {
        let start = CANARY_BYTES + self.offset * alignment(self.dtype);
        start..start + self.len * self.dtype.size()
    }
}

pub struct Guarded<S: Space> {
    /// `None` only while it is lent.
    buffer: Option<RefResourceView<u8, S>>,
    pub room: Room,
}

impl<S: Space> Guarded<S> {
    pub fn new(backend: &impl Backend<Space = S>, room: Room) -> Self {
        let (before, poison) = (vec![CANARY; room.bytes().start], vec![POISON; room.bytes().len()]);
        Self { buffer: Some(backend.put(&[&before[..], &poison, &[CANARY; CANARY_BYTES]].concat())), room }
    }

    /// Lends the output to `write`.
    pub fn with<T: Element, R>(&mut self, write: impl FnOnce(&mut RefResourceViewMut<T, S>) -> R) -> R {
        self.with_bytes_at(self.room.bytes(), write)
    }

    /// Lends any part of the buffer, canaries included.
    pub fn with_bytes_at<T: Element, R>(
        &mut self,
        bytes: Range<usize>,
        write: impl FnOnce(&mut RefResourceViewMut<T, S>) -> R,
    ) -> R {
        let resource: Arc<dyn Resource> = Arc::clone(self.buffer.take().unwrap().resource());
        let part = RefResourceView::with_range(resource, bytes.start, bytes.len() / size_of::<T>()).unwrap();
        let mut part = part.try_into_mut().unwrap();
        let result = write(&mut part);
        self.buffer = Some(RefResourceView::new(Arc::clone(part.freeze().resource())).unwrap());
        result
    }

    pub fn contents(&self, backend: &impl Backend<Space = S>) -> Vec<u8> {
        backend.get(self.buffer.as_ref().unwrap())
    }
}
