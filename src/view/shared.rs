//! The shared, read-only view.

use std::fmt;
use std::ops::{Deref, RangeBounds};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Host, RefResourceViewMut, Space, resolve_range};
use crate::element::element_size;
use crate::error::ensure;
use crate::resource::VecResource;
use crate::{Element, Resource, Result};

/// A typed slice that keeps its [`Resource`] alive.
///
/// Cloning and slicing copy no elements. A view of [`Host`] memory dereferences to `[T]`; a view of device memory
/// does not. Bounds, alignment and location are checked once, when the view is made.
///
/// ```
/// use std::sync::Arc;
/// use resview::{MallocResource, RefResourceView, Resource};
///
/// let memory: Arc<dyn Resource> = Arc::new(MallocResource::zeroed(1024)?);
/// let all = RefResourceView::<f32>::new(memory.clone())?;
/// let part = all.slice(10..20);
/// assert_eq!((all.len(), part.len(), Arc::strong_count(&memory)), (256, 10, 3));
/// # Ok::<(), resview::Error>(())
/// ```
pub struct RefResourceView<T, S = Host> {
    // Invariant: `start` is aligned, and `len` elements from it lie in `resource`, which lives in `space`.
    pub(super) resource: Arc<dyn Resource>,
    pub(super) start: NonNull<T>,
    pub(super) len: usize,
    pub(super) space: S,
}

// SAFETY: a view acts as an `Arc<[T]>` of plain data, and a resource is `Send + Sync`.
unsafe impl<T: Element, S: Space> Send for RefResourceView<T, S> {}
// SAFETY: as for `Send`.
unsafe impl<T: Element, S: Space> Sync for RefResourceView<T, S> {}

impl<T, S> UnwindSafe for RefResourceView<T, S> {}
impl<T, S> RefUnwindSafe for RefResourceView<T, S> {}

impl<T: Element, S: Space> RefResourceView<T, S> {
    /// Views a whole resource, whose length must be a multiple of the element's size.
    pub fn new(resource: Arc<dyn Resource>) -> Result<Self> {
        RefResourceView::<u8, S>::bytes_of(resource)?.into_cast()
    }

    /// Views `len` elements that start `byte_offset` bytes into a resource.
    pub fn with_range(resource: Arc<dyn Resource>, byte_offset: usize, len: usize) -> Result<Self> {
        let end = len.saturating_mul(element_size::<T>()).saturating_add(byte_offset);
        let bytes = RefResourceView::<u8, S>::bytes_of(resource)?;
        let range = resolve_range(byte_offset..end, bytes.len)?;
        bytes.into_slice(range).into_cast()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first element; for device memory, a device address.
    #[inline]
    pub fn as_ptr(&self) -> *const T {
        self.start.as_ptr()
    }

    /// The owner of the memory.
    pub fn resource(&self) -> &Arc<dyn Resource> {
        &self.resource
    }

    /// A view of some of the elements.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds, as slicing does. [`with_range`](Self::with_range) returns an error instead.
    #[inline]
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        self.clone().into_slice(range)
    }

    #[inline]
    #[track_caller]
    pub(crate) fn into_slice(self, range: impl RangeBounds<usize>) -> Self {
        match resolve_range(range, self.len) {
            // SAFETY: the range lies within this view. The offset stays inside the allocation, or is zero; wrapping
            // arithmetic keeps device addresses, which are no Rust allocation, free of undefined behaviour.
            Ok(range) => unsafe {
                let start = NonNull::new_unchecked(self.start.as_ptr().wrapping_add(range.start));
                Self { start, len: range.len(), ..self }
            },
            Err(error) => panic!("{error}"),
        }
    }

    /// The same bytes as elements of another type. Fails unless their length and alignment suit it.
    pub fn cast<U: Element>(&self) -> Result<RefResourceView<U, S>> {
        self.clone().into_cast()
    }

    pub(crate) fn into_cast<U: Element>(self) -> Result<RefResourceView<U, S>> {
        let (byte_len, size) = (self.len * element_size::<T>(), element_size::<U>());
        ensure!(
            byte_len.is_multiple_of(size),
            InvalidArgument,
            "{byte_len} bytes are not a whole number of {size}-byte {} elements",
            U::NAME
        );
        let mut start = self.start.cast::<U>();
        if !start.is_aligned() {
            ensure!(
                byte_len == 0,
                Misaligned,
                "address {start:p} is not aligned to {} for {}",
                align_of::<U>(),
                U::NAME
            );
            start = NonNull::dangling();
        }
        Ok(RefResourceView { resource: self.resource, start, len: byte_len / size, space: self.space })
    }

    pub(crate) fn into_bytes(self) -> RefResourceView<u8, S> {
        let len = self.len * element_size::<T>();
        RefResourceView { resource: self.resource, start: self.start.cast(), len, space: self.space }
    }

    /// Makes the view writable, or hands it back if anything else can reach the memory or it is read-only.
    pub fn try_into_mut(mut self) -> Result<RefResourceViewMut<T, S>, Self> {
        if self.is_unique() { Ok(RefResourceViewMut { view: self }) } else { Err(self) }
    }

    /// `Arc::get_mut` also sees weak references, which a strong count misses.
    fn is_unique(&mut self) -> bool {
        Arc::get_mut(&mut self.resource).is_some_and(|resource| resource.is_exclusive())
    }

    /// Where the view starts in its resource. Means nothing for an empty view.
    pub(crate) fn byte_offset(&self) -> usize {
        self.start.addr().get().wrapping_sub(self.resource.as_ptr().addr().get())
    }

    pub(crate) fn space(&self) -> S {
        self.space
    }
}

impl<S: Space> RefResourceView<u8, S> {
    fn bytes_of(resource: Arc<dyn Resource>) -> Result<Self> {
        Ok(Self { space: S::at(resource.location())?, start: resource.as_ptr(), len: resource.byte_len(), resource })
    }
}

impl<T: Element> RefResourceView<T> {
    /// `len` copies of `value` on a new [`MallocResource`](crate::MallocResource).
    pub fn filled(len: usize, value: T) -> Result<Self> {
        let mut view = RefResourceViewMut::zeroed(len)?;
        view.fill(value);
        Ok(view.freeze())
    }

    /// A copy of `elements` on a new [`MallocResource`](crate::MallocResource).
    pub fn copy_of(elements: &[T]) -> Result<Self> {
        let mut view = RefResourceViewMut::zeroed(elements.len())?;
        view.copy_from_slice(elements);
        Ok(view.freeze())
    }

    /// The elements for writing. Fails if anything else can reach the memory or it is read-only.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        ensure!(self.is_unique(), NotUnique, "cannot write to memory that is shared or read-only");
        // SAFETY: the elements are valid by the invariant. This view holds the only reference to an exclusive
        // resource, and stays borrowed, so nothing else reaches them.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) })
    }

    /// Lets the operating system take back the pages under the view; see [`Resource::release_pages`].
    pub fn release_pages(&self) {
        if !self.is_empty() {
            let start = self.byte_offset();
            self.resource.release_pages(start..start + size_of_val(&self[..]));
        }
    }
}

impl RefResourceView<u8> {
    /// The bytes as `T`, copied only if they are misaligned for it.
    pub(crate) fn cast_or_copy<T: Element>(self) -> Result<RefResourceView<T>> {
        if self.start.cast::<T>().is_aligned() {
            return self.into_cast();
        }
        let mut aligned = crate::MallocResource::zeroed_aligned(self.len, align_of::<T>())?;
        aligned.bytes_mut().copy_from_slice(&self);
        RefResourceView::new(Arc::new(aligned))
    }
}

impl<T: Element> Deref for RefResourceView<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: by the invariant these are aligned, initialised host bytes, and any bytes are a valid `Pod`. Writing
        // needs the only reference to the resource, and this view holds one.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T: Element> AsRef<[T]> for RefResourceView<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<'a, T: Element> IntoIterator for &'a RefResourceView<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

/// Adopts the `Vec` without copying.
impl<T: Element> From<Vec<T>> for RefResourceView<T> {
    fn from(elements: Vec<T>) -> Self {
        element_size::<T>();
        let len = elements.len();
        let resource: Arc<dyn Resource> = Arc::new(VecResource::new(elements));
        Self { start: resource.as_ptr().cast(), len, resource, space: Host }
    }
}

impl<T: Element> FromIterator<T> for RefResourceView<T> {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        Vec::from_iter(elements).into()
    }
}

impl<T: Element> Default for RefResourceView<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<T: Element + PartialEq> PartialEq for RefResourceView<T> {
    fn eq(&self, other: &Self) -> bool {
        self[..] == other[..]
    }
}

impl<T, S: Copy> Clone for RefResourceView<T, S> {
    #[inline]
    fn clone(&self) -> Self {
        Self { resource: Arc::clone(&self.resource), ..*self }
    }
}

impl<T: Element, S: Space> fmt::Debug for RefResourceView<T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RefResourceView({} x {} on {})", self.len, T::NAME, self.resource.location())
    }
}
