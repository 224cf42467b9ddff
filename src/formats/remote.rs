//! A file to import that lies in an object store.
//!
//! Parsers read a little at a time, and each read would be a round trip. So a file is read through *windows*: one for
//! each stretch that is read in order, such as all of a text or one column of a Parquet row group.

use std::io::IoSliceMut;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::Result;
use crate::parallel::get_or_try;
use crate::store::{Expected, Object, Route, Status, Store};

/// Kept of every file, for the many looks that tell its format.
const HEAD_BYTES: u64 = 4 << 10;

/// A lone window starts small, since most readers want only a file's start, and grows by this factor.
const FIRST_WINDOW_BYTES: u64 = 256 << 10;
const WINDOW_GROWTH: u64 = 4;

/// What the windows of one reader take together, unless they are so many that each would be below the first size.
const WINDOW_BYTES: u64 = 32 << 20;

/// One version of an object. Reading fails once the store has another.
#[derive(Debug)]
pub(super) struct RemoteSource {
    object: Box<dyn Object>,
    pub(super) version: Option<String>,
    head: OnceLock<Vec<u8>>,
}

impl RemoteSource {
    pub(super) fn new(store: &dyn Store, url: &Path, status: Status) -> Result<Arc<Self>> {
        let expected = Expected { id: None, bytes: Some(status.bytes), version: status.version.clone() };
        Ok(Arc::new(Self { object: store.open(url, &expected)?, version: status.version, head: OnceLock::new() }))
    }

    pub(super) fn len(&self) -> u64 {
        self.object.len()
    }

    pub(super) fn head(&self) -> Result<&[u8]> {
        get_or_try(&self.head, || self.read(0..HEAD_BYTES.min(self.len()), Vec::new())).map(Vec::as_slice)
    }

    fn read(&self, span: Range<u64>, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let len = (span.end - span.start) as usize;
        bytes.resize(len, 0);
        self.object.read(Route::BUFFERED, span.start, &mut [IoSliceMut::new(&mut bytes)], len).map(|()| bytes)
    }
}

#[derive(Debug)]
pub(super) struct RemoteFile {
    source: Arc<RemoteSource>,
    /// In the order of their starts. The first is the whole file, and serves what lies in no other.
    stretches: Vec<(Range<u64>, Mutex<Window>)>,
    most_window_bytes: u64,
}

#[derive(Debug, Default)]
struct Window {
    start: u64,
    bytes: Vec<u8>,
}

impl RemoteFile {
    pub(super) fn new(source: &Arc<RemoteSource>) -> Self {
        let stretches = vec![(0..source.len(), Mutex::default())];
        Self { source: Arc::clone(source), stretches, most_window_bytes: WINDOW_BYTES }
    }

    /// The same file, for reading these stretches side by side. Their first windows are fetched at once.
    #[cfg(feature = "parquet")]
    pub(super) fn for_stretches(&self, mut spans: Vec<Range<u64>>) -> Result<Self> {
        let mut file = Self::new(&self.source);
        spans.retain(|span| !span.is_empty() && span.end <= self.source.len());
        spans.sort_unstable_by_key(|span| span.start);
        // Only a damaged file has columns that overlap, and they must not multiply the memory.
        spans.dedup_by(|later, earlier| later.start < earlier.end);
        file.most_window_bytes = FIRST_WINDOW_BYTES.max(WINDOW_BYTES / spans.len().max(1) as u64);
        let most = file.most_window_bytes;
        let first_window = |span: &Range<u64>| span.start..span.end.min(span.start + most);
        let Some(fetched) = self.source.object.fetch(&mut spans.iter().map(first_window))? else { return Ok(file) };
        for span in spans {
            let len = (first_window(&span).end - span.start) as usize;
            let mut bytes = vec![0; len];
            fetched.read(span.start, &mut [IoSliceMut::new(&mut bytes)], len)?;
            file.stretches.push((span.clone(), Mutex::new(Window { start: span.start, bytes })));
        }
        Ok(file)
    }

    /// Reads some bytes, and none only at the end of the file.
    pub(super) fn read_at(&self, target: &mut [u8], offset: u64) -> Result<usize> {
        let mut copy = |bytes: &[u8]| {
            let len = bytes.len().min(target.len());
            target[..len].copy_from_slice(&bytes[..len]);
            len
        };
        if offset >= self.source.len() {
            return Ok(0);
        }
        let before = &self.stretches[..self.stretches.partition_point(|(span, _)| span.start <= offset)];
        let own = before.last().filter(|(span, _)| offset < span.end);
        if offset < HEAD_BYTES && before.len() == 1 {
            return Ok(copy(&self.source.head()?[offset as usize..]));
        }
        let (span, window) = own.unwrap_or(&self.stretches[0]);
        let mut window = window.lock().unwrap_or_else(PoisonError::into_inner);
        if !(window.start..window.start + window.bytes.len() as u64).contains(&offset) {
            let len = (WINDOW_GROWTH * window.bytes.len() as u64).clamp(FIRST_WINDOW_BYTES, self.most_window_bytes);
            // A footer is read from its end, so a window at the file's end reaches back.
            let start =
                if before.len() == 1 { offset.min(span.end.saturating_sub(FIRST_WINDOW_BYTES)) } else { offset };
            let bytes = self.source.read(start..span.end.min(start + len), std::mem::take(&mut window.bytes))?;
            *window = Window { start, bytes };
        }
        Ok(copy(&window.bytes[(offset - window.start) as usize..]))
    }
}
