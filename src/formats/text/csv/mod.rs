//! CSV and TSV.

mod layout;
mod records;

use std::collections::HashMap;
use std::sync::Arc;

use self::layout::Layout;
use self::records::{Dialect, Field, Records};
use super::cells::{CellColumn, CellType};
use super::chunks::{Chunk, Chunks, after_last_line, chunk_bytes_for, count_line_ends};
use super::evidence::{Evidence, Judge, Place, may_be_wrong_guess};
use super::quote;
use crate::error::{InFile, ensure, err};
use crate::formats::ImportOptions;
use crate::formats::import::Importer;
use crate::formats::limits::MAX_PADDING;
use crate::formats::pipeline::{flatten, map_in_order};
use crate::formats::plan::{Need, Plan};
use crate::formats::sink::Sink;
use crate::formats::source::Source;
use crate::{Batch, Error, Progress, Result};

/// Whether a cell in a column of numbers stands for a missing value.
#[inline]
fn is_missing_word(cell: &[u8]) -> bool {
    const WORDS: [&[u8]; 9] = [b"na", b"n/a", b"nan", b"null", b"none", b"#n/a", b"<na>", b"\\n", b"-nan"];
    cell.len() <= 4
        && cell
            .last()
            .is_none_or(|last| !last.is_ascii_digit() && WORDS.iter().any(|word| cell.eq_ignore_ascii_case(word)))
}

#[cold]
fn advise_null(error: Error) -> Error {
    match error.kind() {
        crate::ErrorKind::TypeMismatch => error.with_advice("if it marks a missing value, pass it to --null"),
        _ => error,
    }
}

pub(crate) struct CsvImporter<'a> {
    sources: &'a [Source],
    options: &'a ImportOptions,
    /// The types come from the first chunk alone.
    is_guessing: bool,
}

/// One file's layout, and where it keeps the columns that the plan needs.
struct Table<'a> {
    source: &'a Source,
    layout: Layout,
    positions: Vec<usize>,
}

/// The rows of a chunk, and what is worth a notice in it.
struct Converted {
    batch: Batch,
    bare_rows: Vec<u64>,
    total: Option<Error>,
}

impl<'a> Importer for CsvImporter<'a> {
    fn write(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        let (first, _) = self.open(&self.sources[0], &Progress::new())?;
        let plan = sink.plan(&first.names).in_file(&self.sources[0].path)?;
        let evidence = self.survey(&plan)?;
        let judge = Judge::new(&evidence, self.options.decimal, first.dialect.delimiter, self.is_guessing);
        let mut types = Vec::new();
        for ((name, need), seen) in plan.inputs().zip(&evidence) {
            let cell_type = judge.decide(name, seen, need, sink.notices())?;
            let is_unknown = self.is_guessing && seen.is_blank() && matches!(need, Need::Any | Need::Number);
            ensure!(!is_unknown, Ambiguous, "the first rows have no values");
            types.push(cell_type);
        }

        let (mut previous, mut bare_rows, mut last_total) = (None::<Arc<Table<'_>>>, None, None);
        let convert = |(table, chunk): (Arc<Table<'a>>, Chunk)| {
            let converted = self.convert(&table, &chunk, &plan, &types).in_file(&table.source.path)?;
            Ok((table, converted))
        };
        map_in_order(
            chunk_bytes_for(types.len()),
            self.chunks(&plan, &self.options.progress),
            convert,
            |(table, converted): (Arc<Table<'_>>, Converted)| {
                let path = &table.source.path;
                if !previous.as_ref().is_some_and(|previous| Arc::ptr_eq(previous, &table)) {
                    let notices = last_total.take().into_iter().chain(table.layout.notices.iter().cloned());
                    notices.for_each(|notice: Error| sink.notices().add(notice.in_file(path)));
                }
                if let Some(&line) = converted.bare_rows.first() {
                    bare_rows.get_or_insert((Arc::clone(path), line, 0)).2 += converted.bare_rows.len();
                }
                if converted.batch.rows() > 0 {
                    last_total = converted.total.map(|notice| notice.in_file(path));
                }
                sink.write_from(path, &converted.batch)?;
                previous = Some(table);
                Ok(())
            },
        )?;
        let skipped = bare_rows.map(|(path, line, count)| {
            let cause = format!("skipped this row without values ({count} in all); --keep-blank-rows keeps them");
            err!(Ambiguous, "{cause}").in_file(path).at_line(line)
        });
        last_total.into_iter().chain(skipped).for_each(|notice| sink.notices().add(notice));
        Ok(())
    }

    fn can_retry(&mut self, error: &Error) -> bool {
        std::mem::take(&mut self.is_guessing) && may_be_wrong_guess(error)
    }
}

impl<'a> CsvImporter<'a> {
    pub(crate) fn new(sources: &'a [Source], options: &'a ImportOptions) -> Self {
        Self { sources, options, is_guessing: true }
    }

    /// A file's layout, and its chunks from the first row of data.
    fn open(&self, source: &Source, progress: &Progress) -> Result<(Layout, Chunks)> {
        let open = || -> Result<_> {
            let mut chunks = Chunks::open(source, self.options, progress)?;
            let line = chunks.line();
            let some_lines = |text: &[u8]| {
                after_last_line(text).filter(|_| text.len() > 32 << 20 || count_line_ends(text.trim_ascii()) > 4)
            };
            let usual_delimiter = if matches!(source.extension().as_str(), "tsv" | "tab") { b'\t' } else { b',' };
            let layout = Layout::find(chunks.peek(some_lines)?, line, usual_delimiter, self.options)?;
            chunks.take(layout.preamble);
            Ok((layout, chunks))
        };
        open().in_file(&source.path)
    }

    /// Every file's chunks. A file without rows gives one empty chunk.
    fn chunks(&self, plan: &Plan, progress: &Progress) -> impl Iterator<Item = Result<(Arc<Table<'a>>, Chunk)>> + Send {
        let chunks_of = move |source: &'a Source| -> Result<_> {
            let (layout, mut chunks) = self.open(source, progress)?;
            chunks.chunk_bytes = chunk_bytes_for(plan.inputs().len());
            plan.check_names(&layout.names).in_file(&source.path)?;
            let by_name: HashMap<&str, usize> = layout.names.iter().map(String::as_str).zip(0..).collect();
            let positions = plan.inputs().map(|(name, _)| by_name[name]).collect();
            let dialect: Dialect = layout.dialect;
            let table = Arc::new(Table { source, layout, positions });
            let mut chunks = chunks.rest(move |text| dialect.after_last_record(text));
            let first = chunks.next().unwrap_or(Ok(Chunk { bytes: Vec::new(), first_line: 1, line_ends: 0 }));
            Ok([first]
                .into_iter()
                .chain(chunks)
                .map(move |chunk| Ok((Arc::clone(&table), chunk.in_file(&source.path)?))))
        };
        self.sources.iter().flat_map(move |source| flatten(chunks_of(source)))
    }

    /// What the first chunk, or everything, shows of each needed column.
    fn survey(&self, plan: &Plan) -> Result<Vec<Evidence>> {
        let blank = || vec![Evidence::default(); plan.inputs().len()];
        let examine = |(table, chunk): (Arc<Table<'_>>, Chunk)| {
            let (mut columns, path) = (blank(), &table.source.path);
            let examined = self.for_each_row(&table, &chunk, |fields, line| {
                for (seen, &position) in columns.iter_mut().zip(&table.positions) {
                    match fields[position].raw.trim_ascii() {
                        cell if self.is_stated_null(cell) => {}
                        cell if is_missing_word(cell) => seen.observe_missing(cell),
                        cell => seen.observe(cell, Place { path, line }),
                    }
                }
                Ok(())
            });
            examined.in_file(path).map(|_| columns)
        };
        let (progress, count) = self.options.survey_extent(self.sources, self.is_guessing);
        let mut evidence = blank();
        map_in_order(chunk_bytes_for(evidence.len()), self.chunks(plan, &progress).take(count), examine, |later| {
            evidence.iter_mut().zip(later).for_each(|(seen, later)| seen.merge(later));
            Ok(())
        })?;
        Ok(evidence)
    }

    fn convert(&self, table: &Table<'_>, chunk: &Chunk, plan: &Plan, types: &[CellType]) -> Result<Converted> {
        let capacity = (chunk.line_ends as usize + 1).min(chunk.bytes.len() / types.len().max(1));
        let mut columns: Vec<_> = types.iter().map(|&cell_type| CellColumn::new(cell_type, capacity)).collect();
        let (mut scratch, mut last_row) = (Vec::new(), (Field::EMPTY, 0));
        let bare_rows = self.for_each_row(table, chunk, |fields, line| {
            for (column, &position) in columns.iter_mut().zip(&table.positions) {
                let (field, is_text) = (fields[position], column.is_text());
                let cell = if is_text { field.text(&mut scratch) } else { field.raw.trim_ascii() };
                if cell.is_empty() || self.is_stated_null(cell) || (!is_text && is_missing_word(cell)) {
                    column.push_missing();
                } else {
                    column
                        .push(cell)
                        .map_err(|error| advise_null(error).at_line(line).in_column(&table.layout.names[position]))?;
                }
            }
            last_row = (fields[0], line);
            Ok(())
        })?;
        let (label, line) = (last_row.0.raw.trim_ascii(), last_row.1);
        let is_total = ["total", "totals", "total:", "grand total", "sum"]
            .iter()
            .any(|word| label.eq_ignore_ascii_case(word.as_bytes()));
        let total = is_total.then(|| {
            err!(Ambiguous, "the last row, {}, is stored as data; --skip-footer 1 drops it", quote(label)).at_line(line)
        });
        let batch = Batch::new(plan.inputs().map(|(name, _)| name).zip(columns.into_iter().map(CellColumn::finish)))?;
        Ok(Converted { batch, bare_rows, total })
    }

    /// Visits each row with at least as many fields as there are columns. Returns the lines of rows without values.
    #[inline]
    fn for_each_row<'c>(
        &self,
        table: &Table<'_>,
        chunk: &'c Chunk,
        mut visit: impl FnMut(&[Field<'c>], u64) -> Result<()>,
    ) -> Result<Vec<u64>> {
        chunk.check_utf8()?;
        let (width, mut bare_rows) = (table.layout.names.len(), Vec::new());
        let mut records = Records::new(&chunk.bytes, chunk.first_line, table.layout.dialect);
        let mut padding = 0;
        while records.advance()? {
            let (fields, line) = (&mut records.fields, records.line);
            if fields.iter().all(|field| field.is_blank()) {
                let is_empty_line = fields.len() == 1 && !records.has_quoted_field;
                let is_row = width == 1 && fields.len() == 1 && !is_empty_line;
                if !is_row && !(self.options.keeps_blank_rows && (width == 1 || !is_empty_line)) {
                    // Under a single column, an empty line may be a missing value.
                    bare_rows.extend((!is_empty_line || width == 1).then_some(line));
                    continue;
                }
            }
            if fields.len() != width {
                padding += width.saturating_sub(fields.len());
                self.fit(fields, width, padding).map_err(|error| error.at_line(line))?;
            }
            visit(fields, line)?;
        }
        Ok(bare_rows)
    }

    /// Pads a short row if that is allowed, and lets blank fields trail a long one.
    fn fit(&self, fields: &mut Vec<Field<'_>>, width: usize, padding: usize) -> Result<()> {
        let (count, first) = (fields.len(), fields[0].raw);
        ensure!(
            fields.iter().skip(width).all(|field| field.is_blank()),
            Malformed,
            "{count} fields where the table has {width}; quote any field that holds the separator, or check --delimiter"
        );
        ensure!(
            count > width || self.options.pads_rows,
            Malformed,
            "the row that starts with {} has only {count} of {width} fields; pass --pad-rows if the rest are missing \
             values, or --skip-footer if it is not data",
            quote(first)
        );
        ensure!(
            padding <= MAX_PADDING,
            Limit,
            "the rows here lack more than {MAX_PADDING} fields in one block of text"
        );
        fields.resize(count.max(width), Field::EMPTY);
        Ok(())
    }

    #[inline]
    fn is_stated_null(&self, cell: &[u8]) -> bool {
        self.options.null_values.iter().any(|null| null.as_bytes() == cell)
    }
}
