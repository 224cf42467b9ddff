//! Writing records.

use std::fs::File;
use std::io::{BufWriter, IntoInnerError, Write};
use std::path::Path;

use super::{RECORD_ALIGNMENT, UNTYPED, record_element_size, record_word};
use crate::disk::StagedFile;
use crate::error::{InFile, ensure};
use crate::{Element, Error, Result};

/// Writes records and raw values, each padded with zeros to a multiple of 8 bytes.
///
/// Every `write_*` call returns the bytes it wrote, padding included. After a failed write, later calls fail too.
///
/// ```
/// use resview::{AlignedReader, AlignedWriter};
///
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("records");
/// let mut out = AlignedWriter::create(&path)?;
/// assert_eq!(out.write_vec(&[1.0f32; 123])?, 504); // 8 + 492 + 4 of padding
/// out.finish()?;
///
/// assert_eq!(AlignedReader::open(&path)?.read_vec::<f32>()?.len(), 123);
/// # Ok::<(), resview::Error>(())
/// ```
#[derive(Debug)]
pub struct AlignedWriter<W = File> {
    sink: Sink<W>,
    position: u64,
    failed: bool,
}

#[derive(Debug)]
enum Sink<W> {
    Callers(W),
    /// `publish` exists because only `create` knows that `W` is `File`.
    Staged {
        file: BufWriter<StagedFile>,
        publish: fn(StagedFile) -> Result<W>,
    },
}

impl AlignedWriter {
    /// Writes to a temporary file that [`finish`](Self::finish) publishes at `path`. Dropping the writer removes it.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let file = BufWriter::with_capacity(64 << 10, StagedFile::create(path.as_ref())?);
        Ok(Self { sink: Sink::Staged { file, publish: StagedFile::publish }, position: 0, failed: false })
    }
}

impl<W: Write> AlignedWriter<W> {
    /// Writes to any sink, unbuffered.
    pub fn new(sink: W) -> Self {
        Self { sink: Sink::Callers(sink), position: 0, failed: false }
    }

    /// Bytes written so far.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Writes a record: the count and `T`'s tag, then the elements. Takes a slice, a `Vec` or a view by reference.
    pub fn write_vec<T: Element>(&mut self, elements: &[T]) -> Result<usize> {
        self.write_record(elements, T::DTYPE.tag())
    }

    /// Writes a record without a type tag, as XGBoost does.
    pub fn write_untyped_vec<T: Element>(&mut self, elements: &[T]) -> Result<usize> {
        self.write_record(elements, UNTYPED)
    }

    /// Writes bytes with no count or tag.
    pub fn write_bytes(&mut self, bytes: &[u8]) -> Result<usize> {
        self.write_padded(&[], bytes)
    }

    /// Writes one value with no count or tag.
    pub fn write_value<T: Element>(&mut self, value: T) -> Result<usize> {
        self.write_bytes(bytemuck::bytes_of(&value))
    }

    /// Flushes and returns the sink. A file from [`create`](Self::create) is synced and renamed into place.
    pub fn finish(self) -> Result<W> {
        self.check_usable()?;
        match self.sink {
            Sink::Callers(mut sink) => Ok(sink.flush().map(|()| sink)?),
            Sink::Staged { file, publish } => {
                let path = file.get_ref().target().to_owned();
                publish(file.into_inner().map_err(IntoInnerError::into_error).in_file(path)?)
            }
        }
    }

    fn write_record<T: Element>(&mut self, elements: &[T], tag: u16) -> Result<usize> {
        record_element_size::<T>();
        self.write_padded(&record_word(elements.len(), tag)?, bytemuck::cast_slice(elements))
    }

    fn write_padded(&mut self, word: &[u8], payload: &[u8]) -> Result<usize> {
        self.check_usable()?;
        let padding = &[0; RECORD_ALIGNMENT][..payload.len().wrapping_neg() % RECORD_ALIGNMENT];
        let sink: &mut dyn Write = match &mut self.sink {
            Sink::Callers(sink) => sink,
            Sink::Staged { file, .. } => file,
        };
        if let Err(error) = [word, payload, padding].iter().try_for_each(|part| sink.write_all(part)) {
            self.failed = true;
            let error = Error::from(error).at_byte(self.position);
            return Err(match &self.sink {
                Sink::Callers(_) => error,
                Sink::Staged { file, .. } => error.in_file(file.get_ref().target()),
            });
        }
        let written = word.len() + payload.len() + padding.len();
        self.position += written as u64;
        Ok(written)
    }

    fn check_usable(&self) -> Result<()> {
        ensure!(!self.failed, InvalidArgument, "an earlier write failed, so the output is incomplete");
        Ok(())
    }
}
