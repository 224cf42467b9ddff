//! LIBSVM: `label[:weight] [qid:N] index:value ... [# comment]` on each line.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::cells::{CellColumn, CellType};
use super::chunks::{CHUNK_BYTES, Chunk, Chunks, after_last_line};
use super::number::{self, Spelling};
use super::quote;
use crate::error::{InFile, ensure, err};
use crate::formats::ImportOptions;
use crate::formats::import::Importer;
use crate::formats::pipeline::{flatten, map_in_order};
use crate::formats::plan::Need;
use crate::formats::sink::Sink;
use crate::formats::source::Source;
use crate::{Array, Batch, Column, DType, Error, LogicalType, RefResourceView, Result};

/// What any one line can reveal about the whole import. Finding one that was not assumed starts the import again.
const HAS_QID: u8 = 1;
const HAS_LABEL_LISTS: u8 = 2;
const HAS_WIDE_INDICES: u8 = 4;

pub(crate) struct LibsvmImporter<'a> {
    sources: &'a [Source],
    options: &'a ImportOptions,
    assumed: u8,
    found: AtomicU8,
}

/// The rows of one chunk.
struct Rows {
    labels: CellColumn,
    label_offsets: Vec<u64>,
    /// Only if the options say that there are any.
    weights: Option<CellColumn>,
    qids: CellColumn,
    /// As written.
    indices: Vec<u64>,
    values: CellColumn,
    offsets: Vec<u64>,
    traits: u8,
    /// What is subtracted from each index.
    base: u64,
}

impl Importer for LibsvmImporter<'_> {
    fn write(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        let base = self.options.index_base.map_or(0, u64::from);
        let weight = (self.options.has_weights == Some(true)).then_some("weight");
        let names: Vec<_> =
            ["label", "indices", "values"].into_iter().chain(weight).chain(["qid"]).map(String::from).collect();
        let plan = sink.plan(&names[..names.len() - usize::from(self.assumed & HAS_QID == 0)]).or_else(|error| {
            // An option may name `qid` before a line has shown one.
            self.assumed |= HAS_QID;
            sink.plan(&names).map_err(|_| error)
        })?;
        let cell_type = |name, dtype| match plan.need(name) {
            Some(Need::Cast(dtype)) => CellType::Cast(dtype, Spelling::Plain),
            _ => CellType::Inferred(dtype, Spelling::Plain),
        };
        let types = [
            cell_type("label", DType::F64),
            cell_type("weight", DType::F64),
            cell_type("qid", DType::I64),
            cell_type("values", DType::F64),
        ];
        let convert = |chunk: &Chunk| {
            let rows = self.parse(chunk, types, base)?;
            self.found.fetch_or(rows.traits, Relaxed);
            ensure!(rows.traits & !self.assumed == 0, Changed, "the file changed during the import");
            let width = rows.indices.iter().max().map_or(0, |largest| largest - base + 1);
            Ok((self.batch(rows)?, width))
        };

        let (mut width, mut rows) = (self.options.width.unwrap_or(0), 0);
        map_in_order(
            CHUNK_BYTES,
            self.chunks(),
            |(source, chunk)| Ok((source, convert(&chunk).in_file(&source.path)?)),
            |(source, (batch, needed_width))| {
                (width, rows) = (width.max(needed_width), rows + batch.rows());
                sink.write_from(&source.path, &batch)
            },
        )?;
        if rows == 0 {
            return Err(err!(Truncated, "there are no rows: the file is empty").in_file(&self.sources[0].path));
        }
        sink.set_logical_type("indices", LogicalType::SparseIndices(width))?;
        if self.assumed & HAS_LABEL_LISTS != 0 {
            sink.notices().add("some rows have several labels or none, so each row's label is a list");
        }
        sink.writer.set_metadata("libsvm.index_base", base.to_string())
    }

    fn can_retry(&mut self, _: &Error) -> bool {
        let before = self.assumed;
        self.assumed |= *self.found.get_mut();
        self.assumed != before
    }
}

impl<'a> LibsvmImporter<'a> {
    pub(crate) fn new(sources: &'a [Source], options: &'a ImportOptions) -> Self {
        Self { sources, options, assumed: 0, found: AtomicU8::new(0) }
    }

    fn chunks(&self) -> impl Iterator<Item = Result<(&'a Source, Chunk)>> + Send {
        let options = self.options;
        self.sources.iter().flat_map(move |source| {
            let chunks = Chunks::open(source, options, &options.progress).map(|chunks| chunks.rest(after_last_line));
            flatten(chunks).map(move |chunk| Ok((source, chunk.in_file(&source.path)?)))
        })
    }

    fn parse(&self, chunk: &Chunk, [label, weight, qid, value]: [CellType; 4], base: u64) -> Result<Rows> {
        let pairs = memchr::memchr_iter(b':', &chunk.bytes).count();
        let mut rows = Rows {
            labels: CellColumn::new(label, 0),
            label_offsets: vec![0],
            weights: (self.options.has_weights == Some(true)).then(|| CellColumn::new(weight, 0)),
            qids: CellColumn::new(qid, 0),
            indices: Vec::with_capacity(pairs),
            values: CellColumn::new(value, pairs),
            offsets: vec![0],
            traits: 0,
            base,
        };
        for (line, text) in chunk.lines() {
            let text = memchr::memchr(b'#', text).map_or(text, |comment| text[..comment].trim_ascii_end());
            if !text.is_empty() {
                rows.push(text, self.options).map_err(|error| error.at_line(line))?;
            }
        }
        Ok(rows)
    }

    fn batch(&self, rows: Rows) -> Result<Batch> {
        let mut labels = rows.labels.finish();
        if self.assumed & HAS_LABEL_LISTS != 0 {
            labels = labels.nest(rows.label_offsets)?;
        }
        let from_zero = rows.indices.iter().map(|index| index - rows.base);
        let indices = match self.assumed & HAS_WIDE_INDICES {
            0 => Array::from(from_zero.map(|index| index as u32).collect::<Vec<_>>()),
            _ => Array::from(from_zero.collect::<Vec<_>>()),
        };
        let offsets = RefResourceView::from(rows.offsets);
        let qids = (self.assumed & HAS_QID != 0).then(|| ("qid", rows.qids.finish()));
        let columns = [
            ("label", labels),
            ("indices", Column::ragged(indices, offsets.clone())?),
            ("values", rows.values.finish().nest(offsets)?),
        ];
        Batch::new(columns.into_iter().chain(rows.weights.map(|weights| ("weight", weights.finish()))).chain(qids))
    }
}

/// The first word, and the text from the next one.
#[inline]
fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    let end = super::find_any(text, 0, [b' ', b'\t']);
    (&text[..end], text[end..].trim_ascii_start())
}

/// Here a zero in front marks no code.
#[inline]
fn without_leading_zeros(mut text: &[u8]) -> &[u8] {
    while let [b'0', rest @ ..] = text
        && rest.first().is_some_and(u8::is_ascii_digit)
    {
        text = rest;
    }
    text
}

/// What a line has before its features.
struct Start<'a> {
    labels: &'a [u8],
    weight: Option<&'a [u8]>,
    rest: &'a [u8],
}

impl<'a> Start<'a> {
    #[inline]
    fn of(line: &'a [u8], has_weights: Option<bool>) -> Result<Self> {
        let trimmed = line.trim_ascii_start();
        let (word, rest) = split_word(trimmed);
        let Some(colon) = word.iter().position(|&byte| byte == b':') else {
            return Ok(Self { labels: word, weight: None, rest });
        };
        // scikit-learn starts a row without labels with a space.
        let is_indented = trimmed.len() < line.len();
        match has_weights {
            Some(true) => Ok(Self { labels: &word[..colon], weight: Some(&word[colon + 1..]), rest }),
            None if !is_indented && !word.starts_with(b"qid:") => {
                let remedy = "pass --weights if it is label:weight, or --no-weights if it is a feature";
                Err(err!(Ambiguous, "the line starts with {} in place of a label; {remedy}", quote(word)))
            }
            _ => Ok(Self { labels: b"", weight: None, rest: trimmed }),
        }
    }
}

impl Rows {
    fn push(&mut self, line: &[u8], options: &ImportOptions) -> Result<()> {
        let Start { labels, weight, mut rest } = Start::of(line, options.has_weights)?;
        if let Some(weights) = &mut self.weights {
            // XGBoost gives a row without a weight this one.
            weights.push(without_leading_zeros(weight.unwrap_or(b"1"))).map_err(|error| error.in_column("weight"))?;
        }
        for label in labels.split(|&byte| byte == b',').filter(|label| !label.is_empty()) {
            self.labels.push(without_leading_zeros(label)).map_err(|error| error.in_column("label"))?;
        }
        if self.label_offsets[self.label_offsets.len() - 1] + 1 != self.labels.len() as u64 {
            self.traits |= HAS_LABEL_LISTS;
        }
        self.label_offsets.push(self.labels.len() as u64);

        if let Some((qid, pairs)) = rest.strip_prefix(b"qid:").map(split_word) {
            self.qids.push(without_leading_zeros(qid)).map_err(|error| error.in_column("qid"))?;
            (self.traits, rest) = (self.traits | HAS_QID, pairs);
        } else {
            self.qids.push_missing();
        }

        let first = self.indices.len();
        while !rest.is_empty() {
            let (pair, after) = split_word(rest);
            let digits = pair.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let (Some(index), Some(value)) =
                (number::short_integer(&pair[..digits]), pair[digits..].strip_prefix(b":"))
            else {
                return Err(err!(Malformed, "{} is not of the form index:value", quote(pair)));
            };
            self.indices.push(index as u64);
            self.values.push(without_leading_zeros(value)).map_err(|error| error.in_column("values"))?;
            rest = after;
        }
        self.offsets.push(self.indices.len() as u64);
        self.check_indices(first, options).map_err(|error| error.in_column("indices"))
    }

    /// Checks the last row's indices, which start at `first`. They may come in any order.
    fn check_indices(&mut self, first: usize, options: &ImportOptions) -> Result<()> {
        let (written, mut sorted) = (&self.indices[first..], Vec::new());
        let indices = if written.is_sorted_by(|left, right| left < right) {
            written
        } else {
            sorted.extend_from_slice(written);
            sorted.sort_unstable();
            if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
                return Err(err!(Malformed, "index {} appears twice", pair[0]));
            }
            &sorted
        };
        let (Some(&lowest), Some(&highest)) = (indices.first(), indices.last()) else { return Ok(()) };
        ensure!(lowest > 0 || options.index_base != Some(1), ValueOutOfRange, "index 0, but --index-base is 1");
        if highest > u32::MAX.into() {
            self.traits |= HAS_WIDE_INDICES;
        }
        if let Some(width) = options.width {
            let is_within = highest - self.base.min(highest) < width;
            let advice =
                if highest == width && self.base == 0 { "; if indices count from 1, pass --index-base 1" } else { "" };
            ensure!(is_within, ValueOutOfRange, "index {highest} lies outside --width {width}{advice}");
        }
        Ok(())
    }
}
