//! A `Vec` adopted without copying.

use std::fmt;
use std::panic::{AssertUnwindSafe, RefUnwindSafe};
use std::ptr::NonNull;

use super::{Resource, dangling};
use crate::error::err;
use crate::{Element, Result};

pub(crate) struct VecResource<T> {
    elements: AssertUnwindSafe<Vec<T>>,
    /// Taken through `&mut`, so that it may be written through.
    start: NonNull<u8>,
    /// After a resize this may end inside the last element.
    byte_len: usize,
}

impl<T: Element> VecResource<T> {
    pub(crate) fn new(mut elements: Vec<T>) -> Self {
        let start = Self::start_of(&mut elements);
        Self { byte_len: size_of_val(&elements[..]), elements: AssertUnwindSafe(elements), start }
    }

    fn start_of(elements: &mut Vec<T>) -> NonNull<u8> {
        NonNull::new(elements.as_mut_ptr().cast()).filter(|_| elements.capacity() > 0).unwrap_or_else(dangling)
    }
}

impl<T> fmt::Debug for VecResource<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VecResource").field("byte_len", &self.byte_len).finish()
    }
}

impl<T> RefUnwindSafe for VecResource<T> {}

// SAFETY: `start` only points into the `Vec`, which is `Send` for an element type.
unsafe impl<T: Element> Send for VecResource<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Element> Sync for VecResource<T> {}

// SAFETY: `Pod` elements have no padding and take any bytes. The `Vec` is private, and is touched only in `resize`.
unsafe impl<T: Element> Resource for VecResource<T> {
    fn as_ptr(&self) -> NonNull<u8> {
        self.start
    }

    fn byte_len(&self) -> usize {
        self.byte_len
    }

    fn is_exclusive(&self) -> bool {
        true
    }

    fn resize(&mut self, byte_len: usize) -> Result<()> {
        let elements = &mut self.elements.0;
        let count = byte_len.div_ceil(size_of::<T>());
        let reserved = elements.try_reserve(count.saturating_sub(elements.len()));
        reserved.map_err(|_| err!(OutOfMemory, "cannot allocate {byte_len} bytes of host memory"))?;
        elements.resize(count, T::zeroed());
        bytemuck::cast_slice_mut::<T, u8>(elements)[byte_len..].fill(0);
        self.start = Self::start_of(elements);
        self.byte_len = byte_len;
        Ok(())
    }
}
