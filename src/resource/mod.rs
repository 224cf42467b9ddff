//! Owners of memory: the trait, and its host implementations.

mod arena;
mod malloc;
mod mmap;
mod pool;
mod vec;

pub(crate) use arena::Arena;
pub use malloc::MallocResource;
pub use mmap::MmapResource;
pub(crate) use pool::Pool;
pub(crate) use vec::VecResource;

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::panic::RefUnwindSafe;
use std::ptr::NonNull;

use crate::Result;
use crate::error::err;

/// Where a resource's bytes live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Location {
    /// Memory that the CPU can read.
    Host,
    /// Memory in the primary context of the CUDA device with this ordinal.
    Cuda(u32),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("the host"),
            Self::Cuda(ordinal) => write!(f, "CUDA device {ordinal}"),
        }
    }
}

/// An owner of bytes that [views](crate::RefResourceView) share through an `Arc<dyn Resource>`.
///
/// ```
/// use std::{ptr::NonNull, sync::Arc};
/// use resview::{RefResourceView, Resource};
///
/// #[derive(Debug)]
/// struct Static(&'static [u8]);
///
/// // SAFETY: a static slice is initialised, never moves and never changes.
/// unsafe impl Resource for Static {
///     fn as_ptr(&self) -> NonNull<u8> {
///         NonNull::from(self.0).cast()
///     }
///     fn byte_len(&self) -> usize {
///         self.0.len()
///     }
/// }
///
/// let view = RefResourceView::<u8>::new(Arc::new(Static(b"abc")))?;
/// assert_eq!(&view[..], b"abc");
/// # Ok::<(), resview::Error>(())
/// ```
///
/// # Safety
///
/// Views cache the pointer and read through it without asking again, so:
///
/// - `as_ptr` points at `byte_len` initialised bytes, at most `isize::MAX`, that live where `location` says and
///   outside the value of `Self`.
/// - Those three answers stay the same, and the bytes stay allocated, until a call that takes `&mut self`, or the
///   drop.
/// - Meanwhile nothing changes the bytes, except a view that holds the only reference to an exclusive resource.
/// - `is_exclusive` is true only if the bytes are writable through `as_ptr` and nothing but this value reaches them.
pub unsafe trait Resource: Any + fmt::Debug + Send + Sync + RefUnwindSafe {
    /// The first byte. For device memory this is a device address, which the CPU must not follow.
    fn as_ptr(&self) -> NonNull<u8>;

    /// The number of bytes.
    fn byte_len(&self) -> usize;

    /// Where the bytes live.
    fn location(&self) -> Location {
        Location::Host
    }

    /// Whether the only holder of this resource may write to its bytes.
    fn is_exclusive(&self) -> bool {
        false
    }

    /// Changes the length, keeping the bytes that remain and zeroing new ones. The bytes may move.
    ///
    /// On failure nothing changes. By default a resource cannot be resized.
    fn resize(&mut self, byte_len: usize) -> Result<()> {
        Err(err!(Unsupported, "this resource of {} bytes cannot be resized to {byte_len}", self.byte_len()))
    }

    /// Lets the operating system take back the pages of a byte range. The bytes read the same afterwards.
    ///
    /// Does nothing by default: only a read-only file mapping can get its pages back.
    fn release_pages(&self, bytes: Range<usize>) {
        let _ = bytes;
    }
}

/// Where an empty resource points: not allocated, but aligned for any element type.
pub(crate) fn dangling() -> NonNull<u8> {
    const ADDRESS: std::num::NonZeroUsize = std::num::NonZeroUsize::new(1 << 15).unwrap();
    NonNull::without_provenance(ADDRESS)
}

/// An empty list with room for `len` entries, or an error where `Vec::with_capacity` would abort.
#[inline]
pub(crate) fn list_for<T>(len: usize) -> Result<Vec<T>> {
    let mut list = Vec::new();
    let refused = |_| err!(OutOfMemory, "cannot allocate {} bytes of host memory", len.saturating_mul(size_of::<T>()));
    list.try_reserve_exact(len).map_err(refused)?;
    Ok(list)
}
