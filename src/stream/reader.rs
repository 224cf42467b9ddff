//! Reading records.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{COUNT_BITS, RECORD_ALIGNMENT, UNTYPED, record_element_size};
use crate::disk::{ReadAt, open_regular};
use crate::error::{ensure, err};
use crate::{DType, Element, MmapResource, RefResourceView, RefResourceViewMut, Resource, Result};

/// Reads what an [`AlignedWriter`](crate::AlignedWriter) wrote.
///
/// Over memory, the views it returns share the resource and outlive the reader; elements are copied only where the
/// resource's start leaves them misaligned. A failed read leaves the position where it was. The last padding may be
/// missing.
///
/// ```
/// use resview::{AlignedReader, AlignedWriter, RefResourceView};
///
/// let mut out = AlignedWriter::new(Vec::new());
/// out.write_vec(&[1u32, 2, 3])?;
/// let mut input = AlignedReader::from(RefResourceView::from(out.finish()?));
///
/// assert!(input.read_vec::<i32>().is_err());
/// assert_eq!(&input.read_vec::<u32>()?[..], [1, 2, 3]);
/// # Ok::<(), resview::Error>(())
/// ```
#[derive(Debug)]
pub struct AlignedReader {
    source: Source,
    len: usize,
    position: usize,
    /// The file, and where in it position 0 lies; for errors.
    origin: Option<(PathBuf, u64)>,
}

#[derive(Debug)]
enum Source {
    Memory(RefResourceView<u8>),
    File(File),
}

impl From<RefResourceView<u8>> for AlignedReader {
    fn from(bytes: RefResourceView<u8>) -> Self {
        Self { len: bytes.len(), source: Source::Memory(bytes), position: 0, origin: None }
    }
}

impl AlignedReader {
    /// Reads from a host resource.
    pub fn new(resource: Arc<dyn Resource>) -> Result<Self> {
        RefResourceView::new(resource).map(Self::from)
    }

    /// Reads a file without mapping it: each record is copied to the heap.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (file, len) = open_regular(path)?;
        Ok(Self { source: Source::File(file), len: len as usize, position: 0, origin: Some((path.to_owned(), 0)) })
    }

    /// Maps `byte_len` bytes of a file from `offset`, and reads from the mapping.
    ///
    /// # Safety
    ///
    /// Nothing may change or truncate the file while the reader or any view from it lives.
    #[allow(unsafe_code)]
    pub unsafe fn mmap(path: impl AsRef<Path>, offset: u64, byte_len: usize) -> Result<Self> {
        // SAFETY: the caller's promise.
        let mapping = unsafe { MmapResource::open_range(&path, offset, byte_len) }?;
        Ok(Self { origin: Some((path.as_ref().to_owned(), offset)), ..Self::new(Arc::new(mapping))? })
    }

    /// Bytes consumed so far.
    pub fn position(&self) -> u64 {
        self.position as u64
    }

    /// Bytes left to read.
    pub fn remaining(&self) -> u64 {
        (self.len - self.position) as u64
    }

    /// Reads a record, which must carry `T`'s tag.
    pub fn read_vec<T: Element>(&mut self) -> Result<RefResourceView<T>> {
        self.read_record(T::DTYPE.tag())
    }

    /// Reads a record that has no type tag, as XGBoost writes them, taking `T` on trust.
    pub fn read_untyped_vec<T: Element>(&mut self) -> Result<RefResourceView<T>> {
        self.read_record(UNTYPED)
    }

    /// Reads `len` bytes that have no count or tag, and skips their padding.
    pub fn read_bytes(&mut self, len: usize) -> Result<RefResourceView<u8>> {
        let bytes = self.peek(0, len).map_err(|error| self.locate(error))?;
        self.advance(len);
        Ok(bytes)
    }

    /// Reads one value that has no count or tag, and skips its padding.
    pub fn read_value<T: Element>(&mut self) -> Result<T> {
        Ok(bytemuck::pod_read_unaligned(&self.read_bytes(crate::element::element_size::<T>())?))
    }

    fn read_record<T: Element>(&mut self, wanted_tag: u16) -> Result<RefResourceView<T>> {
        let elements = self.peek_record::<T>(wanted_tag).map_err(|error| self.locate(error))?;
        self.advance(RECORD_ALIGNMENT + size_of_val(&elements[..]));
        Ok(elements)
    }

    fn peek_record<T: Element>(&self, wanted_tag: u16) -> Result<RefResourceView<T>> {
        let word: u64 = bytemuck::pod_read_unaligned(&self.peek(0, RECORD_ALIGNMENT)?);
        let (tag, count) = ((word >> COUNT_BITS) as u16, word as usize & ((1 << COUNT_BITS) - 1));
        if tag != wanted_tag {
            return Err(err!(TypeMismatch, "the record holds {}, not {}", describe(tag), describe(wanted_tag)));
        }
        // Below 2^48 elements of below 2^15 bytes: no overflow.
        self.peek(RECORD_ALIGNMENT, count * record_element_size::<T>())?.cast_or_copy()
    }

    /// The `len` bytes that lie `skip` past the position, where `skip` bytes are known to exist.
    fn peek(&self, skip: usize, len: usize) -> Result<RefResourceView<u8>> {
        let start = self.position + skip;
        let left = self.len - start;
        ensure!(len <= left, Truncated, "{len} bytes are needed, and {left} are left");
        match &self.source {
            Source::Memory(bytes) => Ok(bytes.slice(start..start + len)),
            Source::File(file) => {
                let mut bytes = RefResourceViewMut::zeroed(len)?;
                file.read_into(&mut bytes, start as u64)?;
                Ok(bytes.freeze())
            }
        }
    }

    fn advance(&mut self, len: usize) {
        self.position = (self.position + len.next_multiple_of(RECORD_ALIGNMENT)).min(self.len);
    }

    fn locate(&self, error: crate::Error) -> crate::Error {
        match &self.origin {
            Some((path, start)) => error.at_byte(start + self.position()).in_file(path),
            None => error.at_byte(self.position()),
        }
    }
}

fn describe(tag: u16) -> String {
    match DType::from_tag(tag) {
        Some(dtype) => dtype.to_string(),
        None if tag == UNTYPED => "untyped elements".to_owned(),
        None => format!("elements with the unknown tag {tag:#06x}"),
    }
}
