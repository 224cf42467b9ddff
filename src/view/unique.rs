//! The unique, writable view.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::{Host, RefResourceView, Space, bytes_for};
use crate::error::{ensure, err};
use crate::{Element, MallocResource, Resource, Result};

/// A typed slice that is the only way to its memory, and so may write to it.
///
/// It cannot be cloned, its parts are plain borrows, and it becomes shareable only as a whole, through
/// [`freeze`](Self::freeze).
///
/// ```
/// use resview::RefResourceViewMut;
///
/// let mut squares = RefResourceViewMut::<u32>::zeroed(4)?;
/// for (index, square) in (0..).zip(squares.iter_mut()) {
///     *square = index * index;
/// }
/// let shared = squares.freeze();
/// assert_eq!(&shared[..], [0, 1, 4, 9]);
/// # Ok::<(), resview::Error>(())
/// ```
pub struct RefResourceViewMut<T, S = Host> {
    // Invariant: the resource is exclusive and this is the only reference to it, so `view` is never lent out.
    pub(super) view: RefResourceView<T, S>,
}

impl<T: Element, S: Space> RefResourceViewMut<T, S> {
    /// Views a whole resource. Fails if the resource is read-only or another reference to it exists.
    pub fn new(resource: Arc<dyn Resource>) -> Result<Self> {
        RefResourceView::new(resource)?
            .try_into_mut()
            .map_err(|_| err!(NotUnique, "cannot write to memory that is shared or read-only"))
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.view.len
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.view.len == 0
    }

    /// The address of the first element; for device memory, a device address.
    #[inline]
    pub fn as_ptr(&self) -> *const T {
        self.view.as_ptr()
    }

    /// As [`as_ptr`](Self::as_ptr), for writing.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.view.start.as_ptr()
    }

    /// Gives up writing, so that the view can be shared.
    #[inline]
    pub fn freeze(self) -> RefResourceView<T, S> {
        self.view
    }

    /// Keeps the first `len` elements, or all if there are fewer. The resource keeps its size.
    pub fn truncate(&mut self, len: usize) {
        self.view.len = self.view.len.min(len);
    }

    /// Changes the length, keeping the elements that remain and zeroing new ones.
    ///
    /// Fails, changing nothing, if the resource cannot be [resized](Resource::resize). If the resource moves to an
    /// address that is misaligned for `T`, the call fails and leaves the view empty.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        let view = &mut self.view;
        let offset = if view.is_empty() { 0 } else { view.byte_offset() };
        let (old_end, new_end) = (offset + bytes_for::<T>(view.len)?, bytes_for::<T>(len)?.saturating_add(offset));
        let resource = Arc::get_mut(&mut view.resource).expect("a mutable view is unique");
        // The view is empty while the bytes move, in case a foreign resource panics halfway.
        let old_len = std::mem::take(&mut view.len);
        // Cutting first makes the resource zero what lay beyond the view.
        let cut = if new_end > old_end && resource.byte_len() > old_end { resource.resize(old_end) } else { Ok(()) };
        let outcome = cut.and_then(|()| resource.resize(new_end));
        let len = if outcome.is_ok() { len } else { old_len };
        let moved = RefResourceView::with_range(Arc::clone(&view.resource), offset, len)?;
        ensure!(moved.resource.is_exclusive(), NotUnique, "the resource became read-only when it was resized");
        *view = moved;
        outcome
    }

    /// The same bytes as elements of another type. Fails unless their length and alignment suit it.
    pub fn cast<U: Element>(self) -> Result<RefResourceViewMut<U, S>> {
        Ok(RefResourceViewMut { view: self.view.into_cast()? })
    }

    pub(crate) fn space(&self) -> S {
        self.view.space
    }
}

impl<T: Element> RefResourceViewMut<T> {
    /// `len` zeroed elements on a new [`MallocResource`].
    pub fn zeroed(len: usize) -> Result<Self> {
        Self::new(Arc::new(MallocResource::zeroed_aligned(bytes_for::<T>(len)?, align_of::<T>())?))
    }
}

impl<T: Element> Deref for RefResourceViewMut<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.view
    }
}

impl<T: Element> DerefMut for RefResourceViewMut<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the elements are valid by the inner view's invariant, and by this type's nothing else reaches them.
        unsafe { std::slice::from_raw_parts_mut(self.view.start.as_ptr(), self.view.len) }
    }
}

/// Adopts the `Vec` without copying.
impl<T: Element> From<Vec<T>> for RefResourceViewMut<T> {
    fn from(elements: Vec<T>) -> Self {
        Self { view: elements.into() }
    }
}

impl<T: Element, S: Space> From<RefResourceViewMut<T, S>> for RefResourceView<T, S> {
    fn from(view: RefResourceViewMut<T, S>) -> Self {
        view.freeze()
    }
}

impl<T: Element, S: Space> fmt::Debug for RefResourceViewMut<T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RefResourceViewMut({} x {} on {})", self.len(), T::NAME, self.view.resource.location())
    }
}
