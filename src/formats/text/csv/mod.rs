//! CSV and TSV.

mod header;
mod layout;
mod records;
mod rows;
mod sample;
mod words;

use std::collections::HashMap;
use std::sync::Arc;

use self::layout::Layout;
use self::records::Dialect;
use self::rows::{Blanks, Lessons, RowReader};
use self::sample::Hints;
use self::words::{is_missing_word, total_label};
use super::cells::{CellColumn, CellType};
use super::chunks::{CHUNK_BYTES, Chunk, Chunks, after_last_line, chunk_bytes_for, count_line_ends};
use super::evidence::{Evidence, Judge, Place, may_be_wrong_guess, refuse_formatted};
use super::quote;
use crate::error::{InFile, ensure, err};
use crate::formats::import::Importer;
use crate::formats::pipeline::{flatten, map_in_order};
use crate::formats::plan::{Need, Plan};
use crate::formats::sink::Sink;
use crate::formats::source::Source;
use crate::formats::{Format, ImportOptions};
use crate::{Batch, Error, Progress, Result};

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
    lessons: Lessons,
}

/// One file's layout, and where it keeps the columns that the plan needs.
struct Table<'a> {
    source: &'a Source,
    layout: Layout,
    positions: Vec<usize>,
}

/// The rows of a chunk.
struct Converted {
    batch: Batch,
    blanks: Blanks,
    /// The error if these rows end their file.
    total: Option<Error>,
}

/// Writes one file's rows. Rows without values wait until it is known whether they only pad the file's end.
struct FileOutput<'a> {
    table: Arc<Table<'a>>,
    plan: &'a Plan,
    types: &'a [CellType],
    blanks: Blanks,
    total: Option<Error>,
}

impl<'a> FileOutput<'a> {
    fn new(table: Arc<Table<'a>>, plan: &'a Plan, types: &'a [CellType], sink: &mut Sink<'_>) -> Self {
        for notice in &table.layout.notices {
            sink.notices().add(notice.clone().in_file(&table.source.path));
        }
        Self { table, plan, types, blanks: Blanks::default(), total: None }
    }

    fn write(&mut self, converted: Converted, sink: &mut Sink<'_>) -> Result<()> {
        if converted.batch.rows() > 0 {
            let rows = self.blanks.release();
            self.write_missing(rows, sink)?;
            self.total = converted.total;
        }
        self.blanks.extend(converted.blanks);
        sink.write_from(&self.table.source.path, &converted.batch)
    }

    fn finish(&mut self, sink: &mut Sink<'_>, options: &ImportOptions) -> Result<()> {
        self.total.take().map_or(Ok(()), Err).in_file(&self.table.source.path)?;
        let (kept, skipped) = std::mem::take(&mut self.blanks).settle(options);
        if let Some(notice) = skipped {
            sink.notices().add(notice.in_file(&self.table.source.path));
        }
        self.write_missing(kept, sink)
    }

    fn write_missing(&self, rows: usize, sink: &mut Sink<'_>) -> Result<()> {
        let step = (CHUNK_BYTES / self.types.len().max(1)).max(1);
        (0..rows).step_by(step).try_for_each(|start| {
            let missing = |&cell_type| {
                let mut column = CellColumn::new(cell_type, 0);
                (start..rows.min(start + step)).for_each(|_| column.push_missing());
                column.finish()
            };
            let batch = Batch::new(self.plan.inputs().map(|(name, _)| name).zip(self.types.iter().map(missing)))?;
            sink.write_from(&self.table.source.path, &batch)
        })
    }
}

impl<'a> Importer for CsvImporter<'a> {
    fn write(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        let (first, _) = self.open(&self.sources[0], &Progress::new())?;
        let plan = sink.plan(&first.data_names()).in_file(&self.sources[0].path)?;
        let evidence = self.survey(&plan)?;
        let judge = Judge::new(&evidence, self.options.decimal, first.dialect.delimiter, self.is_guessing);
        let is_left_open = |name: &str, need| need == Need::Any && !plan.categories.contains_key(name);
        let open = plan.inputs().zip(&evidence).filter(|((name, need), _)| is_left_open(name, *need));
        refuse_formatted(open.map(|((name, _), seen)| (name, seen)))?;
        let mut types = Vec::new();
        for ((name, need), seen) in plan.inputs().zip(&evidence) {
            let cell_type = judge.decide(name, seen, need, sink.notices())?;
            let is_unknown = self.is_guessing && seen.is_blank() && matches!(need, Need::Any | Need::Number);
            ensure!(!is_unknown, Ambiguous, "the first rows have no values");
            types.push(cell_type);
        }
        if self.lessons.has(Lessons::PLAIN_QUOTES) {
            sink.notices().add("some quotes do not enclose a field, so all quotes are read as ordinary text");
        }

        let convert = |(table, chunk): (Arc<Table<'a>>, Chunk)| {
            let converted = self.convert(&table, &chunk, &plan, &types).in_file(&table.source.path)?;
            Ok((table, converted))
        };
        let mut current = None::<FileOutput<'_>>;
        let consume = |(table, converted): (Arc<Table<'a>>, Converted)| {
            if let Some(mut ended) = current.take_if(|output| !Arc::ptr_eq(&output.table, &table)) {
                ended.finish(sink, self.options)?;
            }
            current.get_or_insert_with(|| FileOutput::new(table, &plan, &types, sink)).write(converted, sink)
        };
        map_in_order(chunk_bytes_for(types.len()), self.chunks(&plan, &self.options.progress), convert, consume)?;
        current.map_or(Ok(()), |mut output| output.finish(sink, self.options))
    }

    fn can_retry(&mut self, error: &Error) -> bool {
        self.lessons.learn() || (std::mem::take(&mut self.is_guessing) && may_be_wrong_guess(error))
    }
}

impl<'a> CsvImporter<'a> {
    pub(crate) fn new(sources: &'a [Source], options: &'a ImportOptions) -> Self {
        Self { sources, options, is_guessing: true, lessons: Lessons::default() }
    }

    /// A file's layout, and its chunks from the first row of data.
    fn open(&self, source: &Source, progress: &Progress) -> Result<(Layout, Chunks)> {
        let open = || -> Result<_> {
            let mut chunks = Chunks::open(source, self.options, progress)?;
            let line = chunks.line();
            let some_lines = |text: &[u8]| {
                after_last_line(text).filter(|_| text.len() > 32 << 20 || count_line_ends(text.trim_ascii()) > 4)
            };
            chunks.long_record_advice = "if a quote is left open, see --no-quotes";
            let hints = self.hints_for(source);
            let mut layout = Layout::find(chunks.peek(some_lines)?, line, hints, self.options)?;
            if layout.dialect.has_quotes != hints.dialect.has_quotes {
                self.lessons.note(Lessons::PLAIN_QUOTES);
                return Err(err!(Malformed, "the quotes here do not enclose fields; pass --no-quotes"));
            }
            let keeps_index = self.lessons.has(Lessons::INDEX_IS_DATA);
            layout.index_columns.retain(|&column| !keeps_index && !self.options.mentions(&layout.names[column]));
            if let Some(name) = layout.index_columns.first().map(|&column| &layout.names[column]) {
                let cause = "left out the unnamed column of integers at the left, which is an index of rows";
                layout.notices.push(err!(Ambiguous, "{cause}; --columns '{name},*' keeps it"));
            }
            chunks.take(layout.preamble);
            Ok((layout, chunks))
        };
        open().in_file(&source.path)
    }

    fn hints_for(&self, source: &Source) -> Hints {
        let extension = source.extension();
        let stated_quotes = self.options.has_quotes.or(self.lessons.has(Lessons::PLAIN_QUOTES).then_some(false));
        let dialect = Dialect {
            delimiter: if matches!(extension.as_str(), "tsv" | "tab") { b'\t' } else { b',' },
            has_quotes: stated_quotes.unwrap_or(true),
            escape: self.options.escape.unwrap_or('"') as u8,
            is_padded: false,
        };
        Hints {
            dialect,
            stated_delimiter: self.options.delimiter.map(|delimiter| delimiter as u8),
            doubts_quotes: stated_quotes.is_none(),
            is_named_as_table: Format::of_extension(&extension) == Some(Format::Csv),
        }
    }

    /// Every file's chunks. A file without rows gives one empty chunk.
    fn chunks(&self, plan: &Plan, progress: &Progress) -> impl Iterator<Item = Result<(Arc<Table<'a>>, Chunk)>> + Send {
        let chunks_of = move |source: &'a Source| -> Result<_> {
            let (layout, mut chunks) = self.open(source, progress)?;
            chunks.chunk_bytes = chunk_bytes_for(plan.inputs().len());
            plan.check_names(&layout.data_names()).in_file(&source.path)?;
            let by_name: HashMap<&str, usize> = layout.names.iter().map(String::as_str).zip(0..).collect();
            let positions = plan.inputs().map(|(name, _)| by_name[name]).collect();
            let dialect: Dialect = layout.dialect;
            let table = Arc::new(Table { source, layout, positions });
            let mut chunks = chunks.rest(move |text| dialect.after_last_record(text));
            let first = chunks.next().unwrap_or(Ok(Chunk::default()));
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
            let examined = self.rows_of(&table).for_each(&chunk, |fields, line| {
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
        let mut scratch = Vec::new();
        let mut total = None;
        let blanks = self.rows_of(table).for_each(chunk, |fields, line| {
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
            total = total_label(fields.iter().map(|field| field.raw.trim_ascii())).map(|label| (label, line));
            Ok(())
        })?;
        let total = total.filter(|_| self.options.skip_footer.is_none()).map(|(label, line)| {
            let remedy = "pass --skip-footer 1 to drop the last line of each file, or --skip-footer 0 if it is data";
            err!(Ambiguous, "the last row, {}, may sum up the others; {remedy}", quote(label)).at_line(line)
        });
        let batch = Batch::new(plan.inputs().map(|(name, _)| name).zip(columns.into_iter().map(CellColumn::finish)))?;
        Ok(Converted { batch, blanks, total })
    }

    fn rows_of<'t>(&'t self, table: &'t Table<'_>) -> RowReader<'t> {
        RowReader { layout: &table.layout, options: self.options, lessons: &self.lessons }
    }

    #[inline]
    fn is_stated_null(&self, cell: &[u8]) -> bool {
        self.options.null_values.iter().any(|null| null.as_bytes() == cell)
    }
}
