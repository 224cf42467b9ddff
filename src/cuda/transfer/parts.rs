//! Many device buffers from few allocations, each of which costs as much as moving megabytes.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::cuda::{Device, DeviceResource};
use crate::error::err;
use crate::{Location, RefResourceViewMut, Resource, Result};

/// What `cuMemAlloc` gives, and so what other libraries' kernels expect.
const PART_ALIGNMENT: usize = 256;

/// Buffers share an allocation up to this size. It bounds what one small survivor can keep alive.
const SHARED_BYTES: usize = 256 << 20;

/// Buffers of these lengths, with arbitrary contents that the caller overwrites.
pub(crate) fn allocate_parts(device: Device, mut lens: &[usize]) -> Result<Vec<RefResourceViewMut<u8, Device>>> {
    let mut parts = Vec::with_capacity(lens.len());
    while !lens.is_empty() {
        let mut total = 0usize;
        let fits = |len: &&usize| {
            total = total.saturating_add(padded(**len));
            total <= SHARED_BYTES
        };
        let (group, rest) = lens.split_at(lens.iter().take_while(fits).count().max(1));
        parts.extend(carve(group, |len| Ok(Arc::new(DeviceResource::for_overwrite(device, len)?)))?);
        lens = rest;
    }
    Ok(parts)
}

/// Buffers of these lengths, cut from the one allocation that `allocate` makes.
pub(crate) fn carve(
    lens: &[usize],
    allocate: impl FnOnce(usize) -> Result<Arc<dyn Resource>>,
) -> Result<Vec<RefResourceViewMut<u8, Device>>> {
    let total = lens.iter().try_fold(0usize, |total, &len| total.checked_add(padded(len)));
    let total = total.ok_or_else(|| err!(OutOfMemory, "the buffers overflow the address space"))?;
    let whole = RefResourceViewMut::<u8, Device>::new(allocate(total)?)?.freeze();
    assert!(whole.len() >= total, "an allocation is smaller than was asked for");
    let mut end = 0;
    let cut = |&len: &usize| {
        let range = end..end + len;
        end += padded(len);
        RefResourceViewMut::new(Arc::new(Part { whole: Arc::clone(whole.resource()), range }))
    };
    lens.iter().map(cut).collect()
}

fn padded(len: usize) -> usize {
    len.checked_next_multiple_of(PART_ALIGNMENT).unwrap_or(usize::MAX)
}

#[derive(Debug)]
struct Part {
    whole: Arc<dyn Resource>,
    range: Range<usize>,
}

// SAFETY: `carve` took `whole` while it was unique and exclusive, and gave it only to parts, whose ranges lie inside it
// and do not overlap.
unsafe impl Resource for Part {
    fn as_ptr(&self) -> NonNull<u8> {
        self.whole.as_ptr().map_addr(|address| address.saturating_add(self.range.start))
    }

    fn byte_len(&self) -> usize {
        self.range.len()
    }

    fn location(&self) -> Location {
        self.whole.location()
    }

    fn is_exclusive(&self) -> bool {
        true
    }
}
