//! `bytes::Bytes`.

use bytes::Bytes;

use super::shared_bytes::adopt;
use crate::{Element, RefResourceView};

/// Shares the bytes. The view is never writable.
impl From<Bytes> for RefResourceView<u8> {
    fn from(bytes: Bytes) -> Self {
        // SAFETY: `Bytes` points at immutable memory that it keeps alive.
        unsafe { adopt(bytes) }
    }
}

/// Shares the elements' bytes, keeping the view's resource alive.
impl<T: Element> From<RefResourceView<T>> for Bytes {
    fn from(view: RefResourceView<T>) -> Self {
        Self::from_owner(view.into_bytes())
    }
}
