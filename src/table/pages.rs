//! Finding the page that holds a row of some files, and that page's segments.

use std::ops::Range;
use std::sync::Arc;

use super::extent::{Extent, FileSet, StoredExtent};
use super::ruler::Ruler;
use super::walk::{ColumnLayout, Place, outside};
use crate::batch::Field;
use crate::file::{ColumnSegments, DataFile, Owner, Page, Segment, StoredColumn};
use crate::{Error, Progress, Result};

/// Some columns of some files, page by page.
#[derive(Debug)]
pub(super) struct Pages {
    pub(super) files: Arc<dyn FileSet>,
    pub(super) columns: Vec<StoredColumn>,
    pub(super) layouts: Vec<ColumnLayout>,
    /// If the rows are the innermost items of one ragged column: how many each file has, and each of its pages.
    items: Option<(Ruler, Vec<Ruler>)>,
}

/// A page, with the segments of the chosen columns.
#[derive(Debug)]
pub(super) struct OpenPage<'a> {
    files: &'a dyn FileSet,
    pub(super) file: usize,
    pub(super) number: u64,
    /// Counted over all the files.
    pub(super) rows: Range<u64>,
    /// One for each buffer.
    pub(super) segments: Vec<Segment>,
}

impl Pages {
    pub(super) fn new(files: Arc<dyn FileSet>, columns: Vec<StoredColumn>) -> Self {
        let layouts = ColumnLayout::all(columns.iter().map(|column| column.field.clone()));
        Self { files, columns, layouts, items: None }
    }

    /// The innermost items of the only column, which have some size, as rows with no mask.
    pub(super) fn of_items(&self, progress: &Progress) -> Result<Self> {
        let column = &self.columns[0];
        let count_pages = |number: usize| {
            let file = self.files.get_in_turn(number)?;
            let count = |page: u64| {
                progress.advance(0)?;
                let segments = file.segments(&file.page(page)?, &self.columns)?;
                let column = ColumnSegments { field: &column.field, segments: &segments };
                Ok(column.sized_items(column.field.depth).unwrap_or(0) as u64)
            };
            (0..file.page_count()).map(count).collect::<Result<Vec<_>>>().map(Ruler::new)
        };
        let count_files = || {
            let pages: Vec<Ruler> = (0..self.file_count()).map(count_pages).collect::<Result<_>>()?;
            Ok::<_, Error>((Ruler::new(pages.iter().map(Ruler::rows)), pages))
        };
        Ok(Self {
            files: Arc::clone(&self.files),
            columns: self.columns.clone(),
            layouts: ColumnLayout::all([Field { depth: 0, nullable_levels: 0, ..column.field.clone() }]),
            items: (column.field.depth > 0).then(count_files).transpose()?,
        })
    }

    pub(super) fn file_count(&self) -> usize {
        self.files.row_starts().len() - 1
    }

    pub(super) fn rows(&self) -> u64 {
        self.items.as_ref().map_or(self.files.row_starts()[self.file_count()], |(files, _)| files.rows())
    }

    pub(super) fn rows_of_file(&self, number: usize) -> Range<u64> {
        let starts = self.files.row_starts();
        self.items.as_ref().map_or(starts[number]..starts[number + 1], |(files, _)| files.rows_of(number))
    }

    /// The rows of one of a file's pages, counted from the file's first.
    pub(super) fn rows_of_page(&self, file: usize, page: &Page) -> Range<u64> {
        self.items.as_ref().map_or(page.rows.clone(), |(_, pages)| pages[file].rows_of(page.number as usize))
    }

    fn file_of(&self, row: u64) -> usize {
        match &self.items {
            Some((files, _)) => files.run_of(row),
            None => self.files.row_starts()[1..].partition_point(|&end| end <= row),
        }
    }

    /// See [`FileSet::open_ahead`].
    pub(super) fn open_files_of(&self, rows: &[Range<u64>]) -> Result<()> {
        if !self.files.context().is_remote() {
            return Ok(());
        }
        let files = rows.iter().flat_map(|rows| self.file_of(rows.start)..=self.file_of(rows.end - 1));
        let mut numbers: Vec<usize> = files.collect();
        numbers.sort_unstable();
        numbers.dedup();
        self.files.open_ahead(&numbers)
    }

    /// The page that holds a row, with its file and that file's number.
    pub(super) fn find(&self, row: u64) -> Result<(usize, Arc<DataFile>, Page)> {
        let number = self.file_of(row);
        let file = self.files.get(number)?;
        let in_file = row - self.rows_of_file(number).start;
        let page = match &self.items {
            Some((_, pages)) => file.page(pages[number].run_of(in_file) as u64)?,
            None => file.page_of(in_file)?,
        };
        Ok((number, file, page))
    }

    pub(super) fn open(&self, number: usize, file: &DataFile, page: &Page) -> Result<OpenPage<'_>> {
        let mut segments = file.segments(page, &self.columns)?;
        if self.items.is_some() {
            segments = vec![Segment::default(), segments[segments.len() - 1]];
        }
        let origin = self.rows_of_file(number).start;
        let rows = self.rows_of_page(number, page);
        let rows = origin + rows.start..origin + rows.end;
        Ok(OpenPage { files: &*self.files, file: number, number: page.number, rows, segments })
    }

    /// Visits every page in row order.
    pub(super) fn for_each(&self, mut visit: impl FnMut(OpenPage<'_>) -> Result<()>) -> Result<()> {
        (0..self.file_count()).try_for_each(|number| {
            let file = self.files.get_in_turn(number)?;
            (0..file.page_count()).try_for_each(|page| visit(self.open(number, &file, &file.page(page)?)?))
        })
    }
}

impl OpenPage<'_> {
    /// What its compressed segments decode to.
    pub(super) fn compressed_bytes(&self) -> usize {
        self.segments.iter().filter(|segment| segment.is_compressed()).map(Segment::len).fold(0, usize::saturating_add)
    }
}

impl<'a> Place<'a> for &OpenPage<'a> {
    fn has_mask(self, buffer: usize) -> bool {
        !self.segments[buffer].is_empty()
    }

    fn extent(self, column: &'a ColumnLayout, buffer: usize, range: Range<usize>) -> Result<Extent<'a>> {
        let segment = self.segments[buffer];
        if range.end > segment.len() {
            return Err(self.name_in(buffer, outside(&range)));
        }
        let owner = Owner::Column { name: column.field.name(), page: self.number };
        Ok(Extent::Stored(Box::new(StoredExtent { files: self.files, file: self.file, owner, segment, range })))
    }

    fn name_in(self, buffer: usize, error: Error) -> Error {
        let error = error.in_page(self.number).at_byte(self.segments[buffer].span().start);
        self.files.get(self.file).map_or_else(|lost| lost, |file| error.in_file(file.path()))
    }
}
