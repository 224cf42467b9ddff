//! A file to import, and streams of its bytes.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;

use super::remote::{RemoteFile, RemoteSource};
use crate::dataset::HashSlot;
use crate::disk::open_regular;
use crate::error::{InFile, ensure, err};
use crate::{Error, Progress, Result};

pub(super) type Stream = Box<dyn Read + Send>;

pub(super) const COMPRESSED_ENDINGS: [&str; 6] = [".gz", ".zst", ".zstd", ".bz2", ".xz", ".zip"];

const GZIP_SIGNATURE: [u8; 3] = [0x1f, 0x8b, 8];

/// A file is open only while it is read, so that an import can have any number of them.
#[derive(Clone, Debug)]
pub(super) struct Source {
    pub(super) path: Arc<Path>,
    pub(super) len: u64,
    pub(super) is_gzipped: bool,
    /// Filled by reading the whole file in order.
    pub(super) hash: Option<HashSlot>,
    /// Set if the path is a URL.
    pub(super) remote: Option<Arc<RemoteSource>>,
}

impl Source {
    pub(super) fn new(path: &Path) -> Result<Self> {
        let (file, len) = open_regular(path)?;
        let mut start = Vec::new();
        file.take(3).read_to_end(&mut start).in_file(path)?;
        Ok(Self { path: path.into(), len, is_gzipped: start == GZIP_SIGNATURE, hash: None, remote: None })
    }

    pub(super) fn remote(url: &Path, remote: &Arc<RemoteSource>) -> Result<Self> {
        let is_gzipped = remote.head().in_file(url)?.starts_with(&GZIP_SIGNATURE);
        Ok(Self { path: url.into(), len: remote.len(), is_gzipped, hash: None, remote: Some(Arc::clone(remote)) })
    }

    /// For a file that is taken as it is stored, and need not be opened yet.
    pub(super) fn unopened(path: &Arc<Path>) -> Result<Self> {
        let metadata = path.metadata().in_file(path)?;
        if !metadata.is_file() {
            return Err(err!(InvalidArgument, "not a regular file").in_file(path));
        }
        Ok(Self { path: Arc::clone(path), len: metadata.len(), is_gzipped: false, hash: None, remote: None })
    }

    /// In lower case, and without that of a compression after it.
    pub(super) fn extension(&self) -> String {
        extension_of(&self.path)
    }

    pub(super) fn open(&self) -> Result<Arc<File>> {
        let (file, len) = open_regular(&self.path)?;
        ensure!(len == self.len, Changed, "the file changed while it was being read");
        Ok(Arc::new(file))
    }

    /// As [`open`](Self::open), wherever the file lies.
    pub(super) fn open_anywhere(&self) -> Result<SourceFile> {
        match &self.remote {
            Some(remote) => Ok(SourceFile::Remote(Arc::new(RemoteFile::new(remote)))),
            None => self.open().map(SourceFile::Local),
        }
    }

    /// For a format that is read out of order.
    pub(super) fn open_plain(&self) -> Result<Arc<File>> {
        self.check_plain().and_then(|()| self.open())
    }

    pub(super) fn check_plain(&self) -> Result<()> {
        ensure!(!self.is_gzipped, Unsupported, "this format cannot be read while gzipped; run gunzip first");
        Ok(())
    }

    /// The contents, without their gzip. Progress counts the bytes as stored.
    pub(super) fn stream(&self, progress: &Progress) -> Result<Stream> {
        let stored = Span::new(self.open_anywhere()?, 0..self.len, progress).tapped(self.hash.as_ref());
        Ok(if self.is_gzipped { gunzip(stored) } else { stored })
    }
}

pub(super) fn extension_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let unpacked = COMPRESSED_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending));
    unpacked.unwrap_or(&name).rsplit_once('.').map_or("", |(_, extension)| extension).to_owned()
}

pub(super) fn gunzip(stored: Stream) -> Stream {
    Box::new(MultiGzDecoder::new(BufReader::with_capacity(128 << 10, stored)))
}

#[derive(Clone, Debug)]
pub(super) enum SourceFile {
    Local(Arc<File>),
    Remote(Arc<RemoteFile>),
}

impl From<Arc<File>> for SourceFile {
    fn from(file: Arc<File>) -> Self {
        Self::Local(file)
    }
}

/// Part of a file, read in order. It shares no position with other readers of the file.
pub(super) struct Span {
    file: SourceFile,
    range: Range<u64>,
    progress: Progress,
}

impl Span {
    pub(super) fn new(file: impl Into<SourceFile>, range: Range<u64>, progress: &Progress) -> Self {
        Self { file: file.into(), range, progress: progress.clone() }
    }

    /// With a slot, the span is the whole file.
    pub(super) fn tapped(self, slot: Option<&HashSlot>) -> Stream {
        let len = self.range.end;
        match slot {
            Some(slot) => Box::new(slot.tap(self, len)),
            None => Box::new(self),
        }
    }
}

impl Read for Span {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Capped, so that a cancellation is seen soon.
        let len = buffer.len().min(self.range.end.saturating_sub(self.range.start) as usize).min(16 << 20);
        let count = match &self.file {
            SourceFile::Local(file) => crate::sys::read_at(file, &mut buffer[..len], self.range.start)?,
            SourceFile::Remote(_) if len == 0 => 0,
            SourceFile::Remote(file) => file.read_at(&mut buffer[..len], self.range.start).map_err(io::Error::other)?,
        };
        if count == 0 && len > 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.range.start += count as u64;
        self.progress.advance(count as u64).map_err(io::Error::other)?;
        Ok(count)
    }
}

/// The error behind a failed read of a [`Stream`].
pub(super) fn from_io(error: io::Error) -> Error {
    let is_bad_data = matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput);
    match error.downcast::<Error>() {
        Ok(own) => own,
        Err(error) if is_bad_data && error.raw_os_error().is_none() => err!(Malformed, "{error}"),
        Err(error) => error.into(),
    }
}

pub(super) fn read_array<const N: usize>(stream: &mut impl Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map_err(from_io)?;
    Ok(bytes)
}

/// The next `len` bytes. Memory grows only as they arrive, so a false length costs nothing.
pub(super) fn read_vec(stream: &mut impl Read, len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.take(len as u64).read_to_end(&mut bytes).map_err(from_io)?;
    ensure!(bytes.len() == len, Truncated, "the file ends {} bytes into a header of {len}", bytes.len());
    Ok(bytes)
}
