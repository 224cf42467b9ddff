//! Using another tool's array file as it is.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::blocks::{Blocks, Reading};
use super::layout::Scalar;
use super::watched::WatchedFile;
use super::{Contents, Entry, Layout, megatron};
use crate::dataset::Metadata;
use crate::disk::ReadAt;
use crate::error::{InFile, ensure, err};
use crate::formats::detect::detect;
use crate::formats::source::Source;
use crate::formats::{Format, ImportOptions};
use crate::parallel::{cores, for_each};
use crate::{Array, Column, DType, MmapResource, Progress, RefResourceView, RefResourceViewMut, Result};

/// A `.npy`, `.npz`, safetensors, IDX or token file, open in place. The one array of a file that has no names for
/// them is called `data`.
///
/// These formats have no checksums, so damage to the elements goes unseen; [`import`](crate::formats::import) them to
/// be safe from it. A file that is overwritten while it is open is told by its size and times: later reads fail with
/// [`Changed`](crate::ErrorKind::Changed). One that is deleted, or replaced by a rename, goes on giving its values.
///
/// ```
/// use resview::{DType, formats::ArrayFile};
///
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("train.bin");
/// std::fs::write(&path, [1, 0, 2, 0, 3, 0])?;
/// // SAFETY: nothing changes the file while it is in use.
/// let file = unsafe { ArrayFile::open_tokens(&path, DType::U16)?.mapped()? };
/// assert_eq!(&file.array("data")?.view::<u16>()?[..], [1, 2, 3]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct ArrayFile {
    source: Source,
    format: Format,
    watched: WatchedFile,
    /// A Megatron file's `.idx`.
    index: Option<WatchedFile>,
    contents: Arc<Contents>,
    positions: Arc<HashMap<String, usize>>,
    mapping: Option<RefResourceView<u8>>,
    progress: Progress,
}

impl ArrayFile {
    /// Reads a file's header. Until the file is [`mapped`](Self::mapped), its arrays are read into new memory.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path.as_ref(), &ImportOptions::new())
    }

    /// As [`open`](Self::open), for tokens that may have no header to give their type.
    pub fn open_tokens(path: impl AsRef<Path>, dtype: DType) -> Result<Self> {
        Self::open_with(path.as_ref(), &ImportOptions::new().dtype(dtype))
    }

    fn open_with(path: &Path, options: &ImportOptions) -> Result<Self> {
        let [index_path, tokens_path] = megatron::pair_of(path);
        let is_megatron = megatron::index_beside(path).is_some();
        let index = is_megatron.then(|| WatchedFile::open(&index_path)).transpose()?;
        let watched = WatchedFile::open(if is_megatron { &tokens_path } else { path })?;
        // The headers are read by path, after both files are watched.
        let header = watched.unless_replaced(read_header(path, options).in_file(path));
        let (format, source, contents) = match &index {
            Some(index) => index.unless_replaced(header)?,
            None => header?,
        };
        let positions = Arc::new(contents.entries.iter().map(|entry| entry.name.clone()).zip(0..).collect());
        let contents = Arc::new(contents);
        Ok(Self { source, format, watched, index, contents, positions, mapping: None, progress: Progress::new() })
    }

    /// Maps the file, so that its arrays are views of it. An array is still copied if it is compressed, archived,
    /// misaligned, big-endian or in Fortran order.
    ///
    /// # Safety
    ///
    /// Nothing may change or truncate the file while this value or any array from it lives.
    #[allow(unsafe_code)]
    pub unsafe fn mapped(self) -> Result<Self> {
        // SAFETY: the caller's promise is the one that the mapping needs.
        let mapping = unsafe { MmapResource::from_file(&self.watched.file, 0, self.source.len as usize) };
        let mapping = self.watched.unless_changed(mapping).in_file(&self.source.path)?;
        Ok(Self { mapping: Some(RefResourceView::new(Arc::new(mapping))?), ..self })
    }

    /// The same file, whose [`array`](Self::array) and [`documents`](Self::documents) count the bytes that they read in
    /// `progress` and stop when it is cancelled.
    #[must_use]
    pub fn with_progress(&self, progress: &Progress) -> Self {
        Self { progress: progress.clone(), ..self.clone() }
    }

    /// The file's format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The arrays' names, in the order of the file.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.contents.entries.iter().map(|entry| entry.name.as_str())
    }

    /// The strings that a safetensors header holds.
    pub fn metadata(&self) -> &Metadata {
        &self.contents.metadata
    }

    /// An array's element type and shape, without reading it.
    pub fn describe(&self, name: &str) -> Result<(DType, &[usize])> {
        self.find(name).map(|(_, layout, scalar)| (scalar.dtype, &layout.shape[..]))
    }

    /// An array, row-major and little-endian. Dates and times are their `i64` ticks.
    pub fn array(&self, name: &str) -> Result<Array> {
        let (entry, layout, scalar) = self.find(name)?;
        let bytes = match (start_as_stored(entry, layout, scalar), &self.mapping) {
            (Some(start), Some(mapping)) if (start as usize).is_multiple_of(scalar.dtype.alignment()) => {
                Ok(mapping.slice(start as usize..start as usize + layout.byte_len()))
            }
            (Some(start), _) => self.read(start, layout.byte_len()),
            (None, _) => self.unpack(entry, layout, scalar),
        };
        self.watched
            .unless_changed(bytes)
            .and_then(|bytes| Array::from_bytes(bytes, scalar.dtype, &layout.shape))
            .map_err(|error| self.locate(name, error))
    }

    /// A Megatron file's documents, as a ragged column over its tokens. Reads the whole index.
    pub fn documents(&self) -> Result<Column> {
        let Some(index) = &self.index else {
            return Err(err!(Unsupported, "a {} file marks no documents", self.format).in_file(&self.source.path));
        };
        let cursor = megatron::Index::open(&self.source.path, None, &self.progress);
        let documents = index.unless_replaced(cursor.and_then(|mut cursor| cursor.next_documents(usize::MAX)));
        let offsets = self.watched.unless_replaced(documents)?.token_offsets;
        Column::ragged(self.array(super::LONE_NAME)?, offsets)
    }

    fn find(&self, name: &str) -> Result<(&Entry, &Layout, &Scalar)> {
        let position = self.positions.get(name);
        let position =
            position.ok_or_else(|| err!(UnknownName, "no array is named {name:?}").in_file(&self.source.path))?;
        let entry = &self.contents.entries[*position];
        let layout = entry.layout.as_ref().map_err(Clone::clone);
        layout.and_then(|layout| Ok((entry, layout, layout.number()?))).map_err(|error| self.locate(name, error))
    }

    fn locate(&self, name: &str, error: crate::Error) -> crate::Error {
        error.in_array(name).in_file(&self.source.path)
    }

    fn read(&self, start: u64, len: usize) -> Result<RefResourceView<u8>> {
        const PIECE_BYTES: usize = 8 << 20;
        self.progress.add_total(len as u64);
        let mut bytes = RefResourceViewMut::zeroed(len)?;
        let pieces: Vec<_> = bytes.chunks_mut(PIECE_BYTES).map(std::sync::Mutex::new).collect();
        for_each(pieces.len(), cores(), |number| {
            let mut piece = pieces[number].lock().unwrap_or_else(std::sync::PoisonError::into_inner);
            self.watched.file.read_into(&mut piece, start + (number * PIECE_BYTES) as u64)?;
            self.progress.advance(piece.len() as u64)
        })?;
        Ok(bytes.freeze())
    }

    fn unpack(&self, entry: &Entry, layout: &Layout, scalar: &Scalar) -> Result<RefResourceView<u8>> {
        self.progress.add_total(entry.extent.stored.end - entry.extent.stored.start);
        let (flat, scratch) = (layout.flattened(), std::env::temp_dir());
        let reading = Reading::new(&self.progress, &scratch);
        let mut bytes =
            Blocks::open(&self.watched.file, &entry.extent, &flat, &reading)?.read(flat.shape[0], &reading)?;
        scalar.swap(bytes.as_mut_slice()?);
        Ok(bytes)
    }
}

/// The format, the file that holds the arrays, and where they lie in it.
fn read_header(path: &Path, options: &ImportOptions) -> Result<(Format, Source, Contents)> {
    let source = Source::new(path)?;
    let format = detect(&source, options)?;
    options.check(format)?;
    let is_table = format.is_text() || matches!(format, Format::Parquet | Format::Arrow | Format::WebDataset);
    ensure!(!is_table, Unsupported, "a {format} file cannot be used in place; import it");
    if format == Format::Megatron {
        let index = megatron::Index::open(path, options.dtype, &Progress::new())?;
        let contents = index.contents()?;
        return Ok((format, index.tokens, contents));
    }
    let contents = Contents::read(format, &source, options.dtype)?;
    Ok((format, source, contents))
}

/// Where the array starts, if its bytes in the file are those that it has in memory.
fn start_as_stored(entry: &Entry, layout: &Layout, scalar: &Scalar) -> Option<u64> {
    entry.extent.start_in_file().filter(|_| !layout.is_fortran && !scalar.is_big_endian)
}

#[cfg(feature = "cuda")]
mod to_device {
    use super::{ArrayFile, start_as_stored};
    use crate::cuda::{Device, TransferOptions, ranges_to_device};
    use crate::error::InFile;
    use crate::{Array, Result};

    impl ArrayFile {
        /// These arrays on a device, in the order of their names. One transfer carries them from the file through
        /// pinned buffers on several threads, so ask for all that you need at once.
        pub fn arrays_to_device(
            &self,
            names: impl IntoIterator<Item = impl AsRef<str>>,
            device: Device,
            options: &TransferOptions,
        ) -> Result<Vec<Array<Device>>> {
            let found: Vec<_> = names.into_iter().map(|name| self.find(name.as_ref())).collect::<Result<_>>()?;
            let ranges = found.iter().filter_map(|(entry, layout, scalar)| {
                Some((start_as_stored(entry, layout, scalar)?, layout.byte_len()))
            });
            let moved = ranges_to_device(&self.watched.file, &ranges.collect::<Vec<_>>(), device, options);
            let mut moved = self.watched.unless_changed(moved).in_file(&self.source.path)?.into_iter();
            let arrays = found.into_iter().map(|(entry, layout, scalar)| {
                match start_as_stored(entry, layout, scalar).and_then(|_| moved.next()) {
                    Some(bytes) => Array::from_bytes(bytes, scalar.dtype, &layout.shape),
                    None => self.array(&entry.name)?.to_device(device, options),
                }
            });
            arrays.collect()
        }
    }
}
