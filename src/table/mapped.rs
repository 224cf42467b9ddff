//! Pages in mappings, kept at hand for rows that come from anywhere.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::extent::{Extent, FileSet, StoredExtent};
use super::fetch::Fetch;
use super::pages::Pages;
use super::ruler::Ruler;
use super::walk::{ColumnLayout, Place, Span, outside};
use crate::file::{MappedFile, Owner, Segment, SegmentReader};
use crate::parallel::get_or_try;
use crate::resource::list_for;
use crate::{Error, Result};

/// Well within the kernel's limit on mappings.
const MAX_MAPPED_FILES: usize = 8 << 10;

/// Each file and page is looked up when it is first needed, and then kept, with no descriptor.
#[derive(Debug)]
pub(super) struct MappedPages {
    ruler: Ruler,
    /// `None` for a file that cannot be mapped.
    files: Box<[OnceLock<Option<FilePages>>]>,
    has_failed: AtomicBool,
}

#[derive(Debug)]
struct FilePages {
    file: Arc<MappedFile>,
    ruler: Ruler,
    pages: Box<[OnceLock<MappedPage>]>,
}

#[derive(Debug)]
pub(super) struct MappedPage {
    file: Arc<MappedFile>,
    /// With the number of its file among them, for segments that have to be decoded.
    files: (Arc<dyn FileSet>, usize),
    number: u64,
    /// For each buffer, with where its checksums start.
    segments: Box<[(Segment, usize)]>,
    checksums: Box<[u32]>,
}

impl MappedPages {
    /// `None` if the files cannot all stay mapped at once.
    pub(super) fn new(pages: &Pages) -> Option<Self> {
        let files = (pages.file_count() <= MAX_MAPPED_FILES).then(|| 0..pages.file_count())?;
        Some(Self {
            ruler: Ruler::new(files.clone().map(|number| pages.rows_of_file(number)).map(|rows| rows.end - rows.start)),
            files: files.map(|_| OnceLock::new()).collect(),
            has_failed: AtomicBool::new(false),
        })
    }

    /// The spans of some ranges of rows. `None`, from then on, once a file has had no mapping that can be used.
    pub(super) fn spans<'a>(
        &'a self,
        pages: &Pages,
        rows: &[Range<u64>],
        fetch: &mut Fetch<'a>,
    ) -> Result<Option<Vec<Span<&'a MappedPage>>>> {
        let mut spans = list_for(rows.len() + rows.len() / 8)?;
        let mut present: Option<(usize, &FilePages)> = None;
        let mut file_rows = 0..0;
        for mut rows in rows.iter().cloned() {
            while !rows.is_empty() {
                if !file_rows.contains(&rows.start) {
                    let number = self.ruler.run_of(rows.start);
                    file_rows = self.ruler.rows_of(number);
                    present = self.begin(pages, number, fetch)?.map(|file| (number, file));
                }
                let Some((number, file)) = present else { return Ok(None) };
                let page = file.ruler.run_of(rows.start - file_rows.start);
                let page_rows = file.ruler.rows_of(page);
                let origin = file_rows.start + page_rows.start;
                let end = rows.end.min(file_rows.start + page_rows.end);
                let place = get_or_try(&file.pages[page], || MappedPage::load(pages, number, &file.file, page as u64))?;
                spans.push(Span { place, items: (rows.start - origin) as usize..(end - origin) as usize });
                rows.start = end;
            }
        }
        Ok(Some(spans))
    }

    fn begin<'a>(&'a self, pages: &Pages, number: usize, fetch: &mut Fetch<'a>) -> Result<Option<&'a FilePages>> {
        if self.has_failed.load(Relaxed) {
            return Ok(None);
        }
        let file = get_or_try(&self.files[number], || FilePages::load(pages, number))?.as_ref();
        let usable = file.filter(|file| fetch.begin(&file.file, pages.files.context()));
        if usable.is_none() {
            self.has_failed.store(true, Relaxed);
        }
        Ok(usable)
    }
}

impl FilePages {
    #[cold]
    fn load(pages: &Pages, number: usize) -> Result<Option<Self>> {
        let file = pages.files.get(number)?;
        let Some(mapped) = file.mapped() else { return Ok(None) };
        let count =
            |page| file.page(page).map(|page| pages.rows_of_page(number, &page)).map(|rows| rows.end - rows.start);
        let ruler = Ruler::new((0..file.page_count()).map(count).collect::<Result<Vec<_>>>()?);
        Ok(Some(Self { file: Arc::clone(mapped), pages: (0..ruler.runs()).map(|_| OnceLock::new()).collect(), ruler }))
    }
}

impl MappedPage {
    /// The index may come from a later opening of the file than the mapping does. Both have one id, and it is the
    /// mapping's own bytes that are verified.
    #[cold]
    fn load(pages: &Pages, file_number: usize, mapped: &Arc<MappedFile>, number: u64) -> Result<Self> {
        let file = pages.files.get(file_number)?;
        let mut checksums = Vec::new();
        let with_checksums = |segment: Segment| {
            let start = checksums.len();
            let mapped_bytes = if segment.is_compressed() { 0 } else { segment.len() };
            SegmentReader::checksums(&file, &segment, 0..mapped_bytes, &mut checksums).map(|()| (segment, start))
        };
        let segments = pages.open(file_number, &file, &file.page(number)?)?.segments;
        let segments = segments.into_iter().map(with_checksums).collect::<Result<_>>()?;
        let files = (Arc::clone(&pages.files), file_number);
        Ok(Self { file: Arc::clone(mapped), files, number, segments, checksums: checksums.into() })
    }

    #[cold]
    fn stored<'a>(&'a self, column: &'a ColumnLayout, segment: Segment, range: Range<usize>) -> Extent<'a> {
        let owner = Owner::Column { name: column.field.name(), page: self.number };
        Extent::Stored(Box::new(StoredExtent { files: &*self.files.0, file: self.files.1, owner, segment, range }))
    }
}

impl<'a> Place<'a> for &'a MappedPage {
    #[inline(always)]
    fn has_mask(self, buffer: usize) -> bool {
        !self.segments[buffer].0.is_empty()
    }

    #[inline(always)]
    fn extent(self, column: &'a ColumnLayout, buffer: usize, range: Range<usize>) -> Result<Extent<'a>> {
        let (segment, first_checksum) = &self.segments[buffer];
        if range.end > segment.len() {
            return Err(self.name_in(buffer, outside(&range)));
        }
        if segment.is_compressed() {
            return Ok(self.stored(column, *segment, range));
        }
        let bytes = self.file.bytes(segment, &self.checksums[*first_checksum..], range);
        bytes.map(Extent::Held).map_err(|error| self.name_in(buffer, error))
    }

    #[cold]
    fn name_in(self, buffer: usize, error: Error) -> Error {
        error.in_page(self.number).at_byte(self.segments[buffer].0.span().start).in_file(self.file.path())
    }
}
