//! A run of bytes that a reader wants, wherever it is.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use crate::batch::Schema;
use crate::file::{DataFile, Owner, ReadContext, Segment};
use crate::parallel::for_each;
use crate::store::REQUESTS_AT_ONCE;
use crate::{RefResourceView, Result};

/// The files of one dataset, numbered in row order. Those that have rows store the same columns in the same order.
pub(crate) trait FileSet: Debug + Send + Sync {
    fn context(&self) -> &ReadContext;

    /// All the stored columns. A level is nullable if it is in any file.
    fn schema(&self) -> &Schema;

    /// The first row of each file, and then the number of rows.
    fn row_starts(&self) -> &[u64];

    /// File `number`, opened if need be. Hold it only while it is in use: descriptors are bounded.
    fn get(&self, number: usize) -> Result<Arc<DataFile>>;

    /// Opens files that will soon be wanted one after another, if it pays to open them all at once.
    fn open_ahead(&self, numbers: &[usize]) -> Result<()> {
        let count = if self.context().is_remote() { numbers.len() } else { 0 };
        for_each(count, REQUESTS_AT_ONCE, |position| self.get(numbers[position]).map(drop))
    }

    /// As [`get`](Self::get), for a caller that goes through all the files in order.
    fn get_in_turn(&self, number: usize) -> Result<Arc<DataFile>> {
        const AT_ONCE: usize = 8 * REQUESTS_AT_ONCE;
        if number.is_multiple_of(AT_ONCE) {
            self.open_ahead(&Vec::from_iter((number..self.row_starts().len() - 1).take(AT_ONCE)))?;
        }
        self.get(number)
    }
}

/// Never empty.
#[derive(Clone, Debug)]
pub(crate) enum Extent<'a> {
    /// Verified, in host memory.
    Held(&'a [u8]),
    /// Computed, in host memory.
    Owned(Box<RefResourceView<u8>>),
    /// Still in a file.
    Stored(Box<StoredExtent<'a>>),
    /// At these addresses on a loader's device.
    Device(Range<usize>),
}

/// A range within a segment.
#[derive(Clone, Debug)]
pub(crate) struct StoredExtent<'a> {
    pub(crate) files: &'a dyn FileSet,
    pub(crate) file: usize,
    pub(crate) owner: Owner<'a>,
    pub(crate) segment: Segment,
    pub(crate) range: Range<usize>,
}

impl StoredExtent<'_> {
    /// Where it starts in its file: exactly if the segment is plain, and else roughly.
    pub(crate) fn offset(&self) -> u64 {
        self.segment.offset_of(self.range.start)
    }
}

impl Extent<'_> {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Held(bytes) => bytes.len(),
            Self::Owned(bytes) => bytes.len(),
            Self::Stored(stored) => stored.range.len(),
            Self::Device(range) => range.len(),
        }
    }

    pub(crate) fn is_on_device(&self) -> bool {
        matches!(self, Self::Device(_))
    }

    /// Some of the bytes; at least one.
    #[inline]
    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        let within = |whole: &Range<usize>| whole.start + range.start..whole.start + range.end;
        match self {
            Self::Held(bytes) => Self::Held(&bytes[range]),
            Self::Owned(bytes) => Self::Owned(Box::new(bytes.slice(range))),
            Self::Stored(stored) => Self::Stored(Box::new(StoredExtent { range: within(&stored.range), ..**stored })),
            Self::Device(whole) => Self::Device(within(whole)),
        }
    }
}

pub(crate) fn bytes_in(extents: &[Extent<'_>]) -> usize {
    extents.iter().map(Extent::len).fold(0, usize::saturating_add)
}

/// A pattern, again and again, up to `len` bytes.
pub(crate) fn repeated<'a>(pattern: &Extent<'a>, len: usize) -> impl Iterator<Item = Extent<'a>> {
    (0..len).step_by(pattern.len()).map(move |done| pattern.slice(0..pattern.len().min(len - done)))
}

/// Extents end to end, of which any range of bytes is quickly found.
pub(crate) struct Extents<'a> {
    extents: Vec<Extent<'a>>,
    /// The first byte of each, then the number of bytes.
    starts: Vec<usize>,
}

impl<'a> Extents<'a> {
    pub(crate) fn new(extents: Vec<Extent<'a>>) -> Self {
        let mut starts = vec![0];
        extents.iter().for_each(|extent| starts.push(starts[starts.len() - 1] + extent.len()));
        Self { extents, starts }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.starts[self.extents.len()]
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn slice(&self, bytes: Range<usize>) -> Vec<Extent<'a>> {
        self.within(bytes).collect()
    }

    pub(crate) fn within(&self, bytes: Range<usize>) -> impl Iterator<Item = Extent<'a>> {
        let first = self.starts.partition_point(|&start| start <= bytes.start) - 1;
        let Range { start: from, end: to } = bytes;
        let from_first = self.extents[first..].iter().zip(&self.starts[first..]);
        let within = from_first.take_while(move |&(_, &start)| start < to && from < to);
        within.map(move |(extent, &start)| extent.slice(from.saturating_sub(start)..extent.len().min(to - start)))
    }
}

/// Where a buffer would start in the file if all of it lay around its longest extent.
pub(crate) fn offset_in_file(extents: &[Extent<'_>]) -> usize {
    let longest = (0..extents.len()).max_by_key(|&index| extents[index].len());
    match longest.map(|index| (&extents[index], bytes_in(&extents[..index]))) {
        Some((Extent::Stored(stored), before)) => (stored.offset() as usize).wrapping_sub(before),
        _ => 0,
    }
}
