//! Another crate's immutable buffer as a resource.

use std::fmt;
use std::ops::Deref;
use std::panic::RefUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::{RefResourceView, Resource};

struct SharedBytes<B>(B);

/// # Safety
///
/// `buffer` always dereferences to the same bytes, which lie outside it and never change.
pub(super) unsafe fn adopt<B>(buffer: B) -> RefResourceView<u8>
where
    B: Deref<Target = [u8]> + Send + Sync + RefUnwindSafe + 'static,
{
    RefResourceView::new(Arc::new(SharedBytes(buffer))).expect("any host bytes can be viewed as u8")
}

// SAFETY: only `adopt` makes one, and its caller promises what the trait asks. It never claims to be exclusive.
unsafe impl<B> Resource for SharedBytes<B>
where
    B: Deref<Target = [u8]> + Send + Sync + RefUnwindSafe + 'static,
{
    fn as_ptr(&self) -> NonNull<u8> {
        NonNull::from(&*self.0).cast()
    }

    fn byte_len(&self) -> usize {
        self.0.len()
    }
}

impl<B: Deref<Target = [u8]>> fmt::Debug for SharedBytes<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({} bytes)", std::any::type_name::<B>(), self.0.len())
    }
}
