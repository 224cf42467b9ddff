//! Checking every byte of a file, and that its structure holds together.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use xxhash_rust::xxh3::Xxh3;

use super::blocks::{IO_THREADS, THREAD_BYTES};
use super::index::{Index, StoredArray};
use super::layout::{ContentId, Header, INDEX_BLOCK_BYTES, Segment, checksum_mismatch};
use super::open::{Access, DataFile};
use super::rows::{ColumnSegments, StoredColumn};
use crate::batch::Field;
use crate::batch::check_offsets;
use crate::error::{InFile, ensure, err};
use crate::parallel::{cores, for_each};
use crate::resource::Pool;
use crate::stream::{RECORD_ALIGNMENT, record_word};
use crate::{DType, Progress, RefResourceView, Result};

impl DataFile {
    /// Reads the file afresh, whatever was verified before. Advances `progress` by the file's size.
    pub(crate) fn verify(&self, progress: &Progress) -> Result<()> {
        let threads = cores().clamp(IO_THREADS, 16);
        let check = Check {
            file: self,
            progress,
            threads,
            pool: Pool::host(threads * 2 * THREAD_BYTES),
            covered: AtomicU64::new(0),
            large_page: Mutex::new(()),
        };
        check.run().in_file(self.path())
    }
}

struct Check<'a> {
    file: &'a DataFile,
    progress: &'a Progress,
    threads: usize,
    pool: Pool,
    /// Bytes of the body that segments account for.
    covered: AtomicU64,
    /// Pages are checked whole, so large ones take turns.
    large_page: Mutex<()>,
}

/// Unverified bytes of the file, and the offset that they start at.
struct Copy(u64, RefResourceView<u8>);

impl Copy {
    fn bytes(&self, span: Range<u64>) -> RefResourceView<u8> {
        self.1.slice((span.start - self.0) as usize..(span.end - self.0) as usize)
    }
}

impl Check<'_> {
    fn run(&self) -> Result<()> {
        let file = self.file;
        self.check_index()?;
        file.metadata()?;
        file.origin()?;
        let columns = StoredColumn::all(file.schema());
        for_each(file.page_count() as usize, self.threads, |page| self.check_page(page as u64, &columns))?;
        let mut previous = None;
        for array in file.arrays() {
            let array = array?;
            let name = array.info.name();
            let checked = match previous.as_deref() < Some(name) {
                true => self.check_array(&array),
                false => {
                    Err(err!(Malformed, "the arrays are not sorted by name").at_byte(file.index.trailer.index_offset))
                }
            };
            checked.map_err(|error| error.in_array(name))?;
            previous = Some(name.to_owned());
        }
        let (covered, body) = (self.covered.load(Relaxed), file.index.trailer.index_offset - Header::BYTES as u64);
        if covered != body {
            return Err(
                err!(Malformed, "segments cover {covered} of the body's {body} bytes").at_byte(Header::BYTES as u64)
            );
        }
        self.progress.advance(file.bytes() - body)
    }

    fn check_index(&self) -> Result<()> {
        let index = Index::open(self.file.index.source(), self.file.bytes())?;
        let mut id = Xxh3::new();
        id.update(bytemuck::bytes_of(&index.header));
        for block in 0..index.trailer.index_bytes.div_ceil(INDEX_BLOCK_BYTES as u64) {
            let bytes = index.load_block(block)?;
            let identified = index.identified_bytes().saturating_sub(block * INDEX_BLOCK_BYTES as u64);
            id.update(&bytes[..bytes.len().min(identified as usize)]);
            self.progress.advance(0)?;
        }
        if ContentId::of(&id) != self.file.id() {
            return Err(err!(Checksum, "the content id does not match the index").at_byte(index.trailer.index_offset));
        }
        Ok(())
    }

    fn check_page(&self, number: u64, columns: &[StoredColumn]) -> Result<()> {
        let plan = self.file.plan_page(self.file.page(number)?, columns)?;
        let frames = || plan.segments.iter().flat_map(ColumnSegments::stored).map(Segment::frame);
        let span =
            frames().map(|frame| frame.start).min().unwrap_or(0)..frames().map(|frame| frame.end).max().unwrap_or(0);
        let (bytes, spread) = (frames().map(|frame| frame.end - frame.start).sum::<u64>(), span.end - span.start);
        if bytes != spread {
            return Err(err!(Malformed, "the page's segments are not contiguous").in_page(number).at_byte(span.start));
        }
        let _turn = (bytes > 2 * THREAD_BYTES as u64).then(|| self.large_page.lock());
        self.count(bytes)?;
        let copy = self.copy(span)?;
        for (column, segments) in columns.iter().zip(&plan.segments) {
            self.check_column(&column.field, segments, &copy)
                .map_err(|error| self.file.locate(error, &plan.page, column))?;
        }
        Ok(())
    }

    fn check_column(&self, field: &Field, segments: &ColumnSegments, copy: &Copy) -> Result<()> {
        let payload = |segment: &Segment, dtype| -> Result<RefResourceView<u8>> {
            if segment.is_empty() {
                return Ok(RefResourceView::default());
            }
            let (frame, span) = (segment.frame(), segment.span());
            check_frame(segment, dtype, &copy.bytes(frame.start..span.start), &copy.bytes(span.end..frame.end))?;
            let bytes = copy.bytes(span);
            self.file.verify_blocks(segment, 0, &bytes, None).map(|()| bytes)
        };
        let mut innermost = RefResourceView::default();
        for level in 0..=field.depth {
            payload(segments.mask(level), DType::Bool)?;
            if level < field.depth {
                let segment = segments.offsets(level);
                innermost = payload(segment, DType::U64)?.cast_or_copy::<u64>()?;
                let items = segments.items_at(level + 1, field);
                let any_count =
                    level + 1 == field.depth && field.item_bytes() == 0 && segments.mask(level + 1).is_empty();
                let is_whole = |spanned: Range<usize>| spanned.start == 0 && (spanned.end == items || any_count);
                if !check_offsets(&innermost, items).is_ok_and(is_whole) {
                    return Err(err!(Malformed, "the offsets do not rise from 0 to {items}").at_byte(segment.offset));
                }
            }
        }
        let values = payload(segments.values(), field.dtype)?;
        let meant = field.logical_type.check_values(field.dtype, &values, &innermost);
        meant.map_err(|error| err!(Malformed, "{error}").at_byte(segments.values().offset))
    }

    fn check_array(&self, array: &StoredArray) -> Result<()> {
        let segment = &array.segment;
        if segment.is_empty() {
            return Ok(());
        }
        let (frame, span) = (segment.frame(), segment.span());
        let bytes_in = |span: Range<u64>| self.copy(span.clone()).map(|copy| copy.bytes(span));
        let (lead, padding) = (bytes_in(frame.start..span.start)?, bytes_in(span.end..frame.end)?);
        check_frame(segment, array.info.dtype(), &lead, &padding)?;
        self.count((lead.len() + padding.len()) as u64)?;
        for_each(segment.len().div_ceil(THREAD_BYTES), self.threads, |part| {
            let start = span.start + (part * THREAD_BYTES) as u64;
            let bytes = bytes_in(start..span.end.min(start + THREAD_BYTES as u64))?;
            self.file.verify_blocks(segment, part * THREAD_BYTES, &bytes, None)?;
            self.count(bytes.len() as u64)
        })
    }

    /// Copied even where the file is mapped: that keeps the resident set small, and an I/O error an error.
    fn copy(&self, span: Range<u64>) -> Result<Copy> {
        let access = match self.file.bulk_access(span.clone()) {
            Access::Direct if !span.is_empty() => Access::Direct,
            _ => Access::Buffered,
        };
        self.file.copy_span(span, access, &self.pool).map(|(start, bytes)| Copy(start, bytes))
    }

    fn count(&self, bytes: u64) -> Result<()> {
        let covered = self.covered.fetch_add(bytes, Relaxed) + bytes;
        // Stops a file whose entries all point at the same bytes from taking for ever.
        if covered > self.file.bytes() {
            return Err(err!(Malformed, "segments overlap").at_byte(self.file.index.trailer.index_offset));
        }
        self.progress.advance(bytes)
    }
}

fn check_frame(segment: &Segment, dtype: DType, lead: &[u8], padding: &[u8]) -> Result<()> {
    let start = segment.frame().start;
    if crc32fast::hash(&[lead, padding].concat()) != segment.frame_checksum {
        let in_padding = padding.iter().any(|&byte| byte != 0);
        return Err(checksum_mismatch(if in_padding { segment.span().end } else { start }));
    }
    let matches = || {
        let word = record_word(segment.len() / dtype.size(), dtype.tag())?;
        ensure!(
            lead[lead.len() - RECORD_ALIGNMENT..] == word,
            Malformed,
            "the record's count or tag differs from the index"
        );
        Ok(())
    };
    matches().map_err(|error: crate::Error| error.at_byte(start))
}
