//! WebDataset: neighbouring members of a tar archive whose names agree up to the first dot are one row, and what
//! follows that dot names the column.
//!
//! The columns are guessed from the first members. If a later one proves the guess wrong, all the names are read, and
//! the import starts again.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64;

use super::strings::{Strings, masked};
use super::tar::for_each_member;
use super::{BATCH_BYTES, BATCH_ROWS};
use crate::error::{InFile, ensure, err};
use crate::formats::ImportOptions;
use crate::formats::import::Importer;
use crate::formats::limits::MAX_TAR_EXTENSIONS;
use crate::formats::pipeline::{Emit, run_in_order};
use crate::formats::plan::Plan;
use crate::formats::sink::Sink;
use crate::formats::source::Source;
use crate::{Batch, Bool, Column, Error, LogicalType, Result};

const KEY: &str = "__key__";

const MEMBERS_FOR_A_GUESS: usize = 64;

const THREADS: usize = 4;

const BATCHES_AHEAD: usize = 4;

pub(crate) struct WebDatasetImporter<'a> {
    sources: &'a [Source],
    options: &'a ImportOptions,
    is_guessing: bool,
    has_guessed_wrong: AtomicBool,
}

enum Output {
    Rows(Batch),
    Notice(Error),
}

impl Importer for WebDatasetImporter<'_> {
    fn write(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        // An option may name a column that the first members lack.
        self.has_guessed_wrong.store(true, Relaxed);
        let extensions = self.survey()?;
        let names: Vec<String> = [KEY.to_owned()].into_iter().chain(extensions.iter().cloned()).collect();
        let plan = sink.plan(&names)?;
        self.has_guessed_wrong.store(false, Relaxed);
        run_in_order(
            THREADS,
            BATCHES_AHEAD,
            self.sources.iter().map(Ok),
            |source, emit: Emit<'_, _>| {
                self.read(source, &extensions, &plan, &mut |output| emit((source, output))).in_file(&source.path)
            },
            |(source, output)| match output {
                Output::Rows(batch) => sink.write_from(&source.path, &batch),
                Output::Notice(notice) => {
                    sink.notices().add(notice.in_file(&source.path));
                    Ok(())
                }
            },
        )
    }

    fn can_retry(&mut self, _: &Error) -> bool {
        *self.has_guessed_wrong.get_mut() && std::mem::take(&mut self.is_guessing)
    }
}

impl<'a> WebDatasetImporter<'a> {
    pub(crate) fn new(sources: &'a [Source], options: &'a ImportOptions) -> Self {
        Self { sources, options, is_guessing: true, has_guessed_wrong: AtomicBool::new(false) }
    }

    /// The extensions of the first members or of all, sorted.
    fn survey(&self) -> Result<Vec<String>> {
        let (progress, _) = self.options.survey_extent(self.sources, self.is_guessing);
        let mut extensions = BTreeSet::new();
        let mut unseen = if self.is_guessing { MEMBERS_FOR_A_GUESS } else { usize::MAX };
        for source in self.sources {
            let surveyed = for_each_member(source, &progress, |member| {
                if let Some((_, extension)) = split_name(member.name).filter(|_| member.contents.is_some()) {
                    extensions.insert(extension);
                    unseen -= 1;
                }
                let cause = "the members have too many extensions, which start at a name's first dot";
                ensure!(extensions.len() <= MAX_TAR_EXTENSIONS, Limit, "{cause}; the limit is {MAX_TAR_EXTENSIONS}");
                Ok(if unseen == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            });
            surveyed.in_file(&source.path)?;
            if unseen == 0 {
                break;
            }
        }
        if extensions.is_empty() {
            let error = err!(Malformed, "there are no rows: no member is named as in key.extension");
            return Err(error.in_file(&self.sources[0].path));
        }
        Ok(extensions.into_iter().collect())
    }

    fn read(&self, source: &Source, extensions: &[String], plan: &Plan, emit: Emit<'_, Output>) -> Result<()> {
        let mut rows = Rows::new(extensions, plan);
        let mut left_out = 0;
        let mut first_left_out = None;
        for_each_member(source, &self.options.progress, |member| {
            let (Some((key, extension)), Some(contents)) = (split_name(member.name), member.contents) else {
                left_out += 1;
                first_left_out.get_or_insert_with(|| member.name.to_owned());
                return Ok(ControlFlow::Continue(()));
            };
            let Ok(column) = extensions.binary_search(&extension) else {
                self.has_guessed_wrong.store(true, Relaxed);
                return Err(err!(Changed, "the file changed during the import"));
            };
            if rows.keys.last().is_none_or(|last| last != key) {
                rows.end_row()?;
                if rows.is_full() {
                    emit(Output::Rows(rows.take()?))?;
                }
                rows.keys.push(key.to_owned());
            }
            rows.add(column, contents, member.len).map(ControlFlow::Continue)
        })?;
        rows.end_row()?;
        emit(Output::Rows(rows.take()?))?;
        first_left_out.map_or(Ok(()), |name| {
            let which = "links, and members not named as in key.extension";
            emit(Output::Notice(err!(Ambiguous, "left out {which}: {left_out}, of which the first is {name:?}")))
        })
    }
}

/// A member's key, and its extension in lower case. `None` for what is hidden, or is metadata such as `__index__`.
fn split_name(name: &str) -> Option<(&str, String)> {
    let top = name.split('/').next()?;
    let is_metadata = top.strip_prefix("__").is_some_and(|rest| rest.ends_with("__"));
    let (stem, extension) = name.rsplit('/').next()?.split_once('.')?;
    let is_sample = !is_metadata && !stem.is_empty() && !extension.is_empty();
    is_sample.then(|| (&name[..name.len() - extension.len() - 1], extension.to_lowercase()))
}

#[derive(Clone, Copy, PartialEq)]
enum ValueType {
    Integer,
    Text,
    Bytes,
}

impl ValueType {
    fn of(extension: &str) -> Self {
        match extension.rsplit('.').next() {
            Some("cls") => Self::Integer,
            Some("txt" | "json") => Self::Text,
            _ => Self::Bytes,
        }
    }
}

/// One archive's rows on their way into batches.
struct Rows<'a> {
    extensions: &'a [String],
    plan: &'a Plan,
    keys: Vec<String>,
    /// For each extension; `None` if it is not wanted.
    columns: Vec<Option<Strings>>,
    bytes: u64,
    /// The last row's columns, a bit for each. Beyond 64 they share bits.
    row_columns: u64,
    /// The same for each earlier row of the archive, by the hash of its key.
    earlier_columns: HashMap<u64, u64>,
}

impl<'a> Rows<'a> {
    fn new(extensions: &'a [String], plan: &'a Plan) -> Self {
        let columns = extensions.iter().map(|name| plan.need(name).map(|_| Strings::with_capacity(0))).collect();
        Self { extensions, plan, keys: Vec::new(), columns, bytes: 0, row_columns: 0, earlier_columns: HashMap::new() }
    }

    fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES as u64 || self.keys.len() >= BATCH_ROWS
    }

    /// Gives the last row a value.
    fn add(&mut self, column: usize, contents: &mut dyn Read, len: u64) -> Result<()> {
        self.row_columns |= 1 << (column % 64);
        let Some(values) = &mut self.columns[column] else { return Ok(()) };
        ensure!(values.rows() < self.keys.len(), Malformed, "a key has two members with one extension");
        values.pad_to(self.keys.len() - 1);
        self.bytes += len;
        let value = values.read(contents, len)?;
        match ValueType::of(&self.extensions[column]) {
            ValueType::Integer => integer(value).map(drop),
            ValueType::Text => str::from_utf8(value).map(drop).map_err(|_| err!(Malformed, "the text is not UTF-8")),
            ValueType::Bytes => Ok(()),
        }
    }

    /// Fails if the last row is the rest of an earlier one. A key may well repeat with the same columns.
    fn end_row(&mut self) -> Result<()> {
        let Some(key) = self.keys.last() else { return Ok(()) };
        let columns = std::mem::take(&mut self.row_columns);
        let earlier = self.earlier_columns.insert(xxh3_64(key.as_bytes()), columns);
        ensure!(
            earlier.is_none_or(|earlier| earlier & columns != 0),
            Malformed,
            "the members of the key {key:?} are not next to each other; pack them with tar --sort=name"
        );
        Ok(())
    }

    fn take(&mut self) -> Result<Batch> {
        let keys = std::mem::take(&mut self.keys);
        self.bytes = 0;
        let mut columns = Vec::from_iter(self.plan.need(KEY).map(|_| (KEY, Column::text(&keys))));
        for (name, values) in self.extensions.iter().zip(&mut self.columns) {
            let Some(values) = values else { continue };
            let next = Strings::with_capacity(values.room_for_as_many());
            let mut values = std::mem::replace(values, next);
            values.pad_to(keys.len());
            let column = match ValueType::of(name) {
                ValueType::Integer => integers(&values.finish(LogicalType::Text)?)?,
                ValueType::Text => values.finish(LogicalType::Text)?,
                ValueType::Bytes => values.finish(LogicalType::Bytes)?,
            };
            columns.push((name, column));
        }
        Batch::new(columns)
    }
}

fn integer(value: &[u8]) -> Result<i64> {
    str::from_utf8(value.trim_ascii())
        .ok()
        .and_then(|text| text.parse().ok())
        .ok_or_else(|| err!(Malformed, "{:?} is no integer", String::from_utf8_lossy(&value[..value.len().min(60)])))
}

fn integers(text: &Column) -> Result<Column> {
    let parse = |row| text.text_at(row)?.map_or(Ok(0), |value| integer(value.as_bytes()));
    let values: Vec<i64> = (0..text.rows()).map(parse).collect::<Result<_>>()?;
    masked(Column::new(values)?, (0..text.rows()).map(|row| Bool::from(text.is_valid(row))).collect())
}
