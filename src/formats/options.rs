//! How to import.

use super::Format;
use super::source::Source;
use super::times::TimeType;
use crate::dataset::{StorageOptions, WriteOptions};
use crate::error::ensure;
use crate::{Categories, DType, Progress, Result};

/// Raised whenever the same files and options come to give another dataset, so that earlier imports are done again.
const RESULT_REVISION: u32 = 4;

/// How to [`import`](super::import). Messages name an option by its flag: `--skip-rows` is
/// [`skip_rows`](Self::skip_rows).
///
/// Wherever columns are named, a name that is not itself a column may be a pattern: `user` for all of `user.id` and
/// `user.name`, `pixel*` with `*` for any text, or `f0..f99` for a run of columns.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    pub(super) format: Option<Format>,
    pub(super) split: Option<String>,
    pub(super) columns: Option<Vec<String>>,
    pub(super) stacks: Vec<(String, Vec<String>)>,
    pub(super) casts: Vec<(String, DType)>,
    pub(super) categories: Vec<(String, Option<Categories>)>,
    pub(super) times: Vec<(String, TimeType)>,
    pub(super) time_formats: Vec<(String, String)>,
    pub(super) renames: Vec<(String, String)>,
    pub(super) texts: Vec<String>,
    pub(super) arrays_as_columns: bool,
    pub(super) dtype: Option<DType>,
    pub(super) encoding: Option<String>,
    pub(super) skip_rows: usize,
    pub(super) skip_footer: Option<usize>,
    pub(super) delimiter: Option<char>,
    pub(super) header_rows: Option<usize>,
    pub(super) decimal: Option<char>,
    pub(super) null_values: Vec<String>,
    pub(super) has_quotes: Option<bool>,
    pub(super) escape: Option<char>,
    pub(super) pads_rows: bool,
    pub(super) keeps_blank_rows: Option<bool>,
    pub(super) index_base: Option<u8>,
    pub(super) width: Option<u64>,
    pub(super) has_weights: Option<bool>,
    pub(super) force: bool,
    pub(super) write: WriteOptions,
    pub(super) storage: StorageOptions,
    pub(super) progress: Progress,
}

fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

impl ImportOptions {
    /// The defaults: everything is found from the files.
    pub fn new() -> Self {
        Self::default()
    }

    /// The format, in place of the one that the contents or the extension show.
    #[must_use]
    pub fn format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// The split to import, such as `train`, where the files are of several. `train+validation` joins two, and `all`
    /// every one.
    #[must_use]
    pub fn split(self, split: impl Into<String>) -> Self {
        Self { split: Some(split.into()), ..self }
    }

    /// Keeps only these columns or named arrays, in this order, and any [stacks](Self::stack).
    #[must_use]
    pub fn columns(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: Some(strings(columns)), ..self }
    }

    /// Joins numeric columns, side by side, into one matrix column that takes their place. A column of lists can join
    /// if all its lists have one length. The type is one that holds every member, unless it is [cast](Self::cast).
    #[must_use]
    pub fn stack(mut self, name: impl Into<String>, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.stacks.push((name.into(), strings(columns)));
        self
    }

    /// Stores a column, stack or named array as `dtype`. A value out of range, or a fraction for an integer type, is an
    /// error; a float type takes the nearest value.
    #[must_use]
    pub fn cast(mut self, column: impl Into<String>, dtype: DType) -> Self {
        self.casts.push((column.into(), dtype));
        self
    }

    /// Stores a column of text or numbers as [categories](crate::LogicalType::Category). Without `names` they are the
    /// column's values, sorted. With them, any other value is an error: so a test set gets a training set's codes.
    #[must_use]
    pub fn cast_to_category(mut self, column: impl Into<String>, names: Option<Categories>) -> Self {
        self.categories.push((column.into(), names));
        self
    }

    /// Stores a column of text, or of times in another unit, as dates or times. A value that would be rounded is an error.
    ///
    /// Whether `01/02/2024` starts with the day or the month is decided by the whole column. If no row shows it, that is
    /// an error which asks for a [format](Self::time_format).
    #[must_use]
    pub fn cast_to_time(mut self, column: impl Into<String>, time_type: TimeType) -> Self {
        self.times.push((column.into(), time_type));
        self
    }

    /// How a column that is [cast to times](Self::cast_to_time) is written: `strptime` codes as in `%d/%m/%Y`, `excel`
    /// for a spreadsheet's count of days, or `unix` or `unix-ms` for seconds or milliseconds since 1970.
    #[must_use]
    pub fn time_format(mut self, column: impl Into<String>, format: impl Into<String>) -> Self {
        self.time_formats.push((column.into(), format.into()));
        self
    }

    /// Stores a column or named array under another name. The other options still call it by the one that it had.
    #[must_use]
    pub fn rename(mut self, column: impl Into<String>, new_name: impl Into<String>) -> Self {
        self.renames.push((column.into(), new_name.into()));
        self
    }

    /// Keeps these columns of CSV, JSON Lines or `key=value` folders as text, whatever they look like.
    /// From Parquet and Arrow, it makes text of categories and decimals.
    #[must_use]
    pub fn text(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { texts: strings(columns), ..self }
    }

    /// Makes the arrays of an `.npz` or safetensors file columns of one table, not named arrays. Files of one array
    /// become columns side by side, each named after its file.
    #[must_use]
    pub fn as_columns(self, as_columns: bool) -> Self {
        Self { arrays_as_columns: as_columns, ..self }
    }

    /// The element type of bare token files.
    #[must_use]
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// The encoding of text without a byte-order mark, by its WHATWG label, such as `windows-1252`. Default: UTF-8.
    #[must_use]
    pub fn encoding(self, label: impl Into<String>) -> Self {
        Self { encoding: Some(label.into()), ..self }
    }

    /// Skips this many lines at the top of each text file.
    #[must_use]
    pub fn skip_rows(self, skip_rows: usize) -> Self {
        Self { skip_rows, ..self }
    }

    /// Skips this many lines at the end of each text file, not counting blank ones. Without this option, CSV whose last
    /// row looks like a total is refused.
    #[must_use]
    pub fn skip_footer(self, skip_footer: usize) -> Self {
        Self { skip_footer: Some(skip_footer), ..self }
    }

    /// The ASCII character between CSV fields. A space stands for any run of spaces.
    #[must_use]
    pub fn delimiter(self, delimiter: char) -> Self {
        Self { delimiter: Some(delimiter), ..self }
    }

    /// How many rows of CSV are header: 0 for none. The first names the columns, and the others are dropped.
    #[must_use]
    pub fn header_rows(self, header_rows: usize) -> Self {
        Self { header_rows: Some(header_rows), ..self }
    }

    /// The decimal mark in CSV, `.` or `,`. The other of the two may then group thousands.
    #[must_use]
    pub fn decimal(self, mark: char) -> Self {
        Self { decimal: Some(mark), ..self }
    }

    /// Cells of CSV that stand for a missing value in any column, such as `?` or `-999`.
    #[must_use]
    pub fn null_values(self, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { null_values: strings(values), ..self }
    }

    /// Whether `"` quotes a CSV field, or is ordinary text. By default it quotes, unless a TSV file shows otherwise.
    #[must_use]
    pub fn quotes(self, quotes: bool) -> Self {
        Self { has_quotes: Some(quotes), ..self }
    }

    /// The character that escapes a quote, or itself, within a quoted CSV field. Spark writes `\`.
    #[must_use]
    pub fn escape(self, escape: char) -> Self {
        Self { escape: Some(escape), ..self }
    }

    /// Fills short CSV rows with missing values. By default they are an error, since a cut file looks the same.
    #[must_use]
    pub fn pad_rows(self, pad_rows: bool) -> Self {
        Self { pads_rows: pad_rows, ..self }
    }

    /// Keeps every CSV row without a single value as a row of missing values, or skips them all. By default they are
    /// kept, but for those that pad the end of a spreadsheet.
    #[must_use]
    pub fn keep_blank_rows(self, keep_blank_rows: bool) -> Self {
        Self { keeps_blank_rows: Some(keep_blank_rows), ..self }
    }

    /// What to subtract from LIBSVM's indices, 0 or 1. By default they are stored as written.
    #[must_use]
    pub fn index_base(self, index_base: u8) -> Self {
        Self { index_base: Some(index_base), ..self }
    }

    /// The number of LIBSVM features, so that separate imports agree. Default: as many as the indices need.
    #[must_use]
    pub fn width(self, width: u64) -> Self {
        Self { width: Some(width), ..self }
    }

    /// Whether a LIBSVM line that starts with `a:b` has the label `a` and the weight `b`, or has no label. By default
    /// such a line is an error.
    #[must_use]
    pub fn weights(self, weights: bool) -> Self {
        Self { has_weights: Some(weights), ..self }
    }

    /// Imports even if the output was made from these very files with these options.
    #[must_use]
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// How to write the dataset.
    #[must_use]
    pub fn write_options(self, write: &WriteOptions) -> Self {
        Self { write: write.clone(), ..self }
    }

    /// How to reach the sources and the output that are URLs.
    #[must_use]
    pub fn storage(self, storage: &StorageOptions) -> Self {
        Self { storage: storage.without_cache(), ..self }
    }

    /// Counts the bytes of source read, and can cancel. The total grows if the sources must be read again.
    #[must_use]
    pub fn progress(self, progress: &Progress) -> Self {
        Self { progress: progress.clone(), ..self }
    }

    /// Fails if an option makes no sense, or none for this format.
    pub(super) fn check(&self, format: Format) -> Result<()> {
        use Format::{Csv, Idx, JsonLines, Libsvm, Lines, LlmC, Megatron, Npy, Npz, Safetensors, Tokens};
        const TEXT: &[Format] = &[Csv, JsonLines, Libsvm, Lines];
        let applies_to: [(&str, bool, &[Format]); _] = [
            ("--text", !self.texts.is_empty(), &[Format::Parquet, Format::Arrow, Csv, JsonLines]),
            ("--as-columns", self.arrays_as_columns, &[Npy, Npz, Safetensors, Idx, LlmC, Tokens]),
            ("--dtype, unlike --cast,", self.dtype.is_some(), &[Tokens, LlmC, Megatron]),
            ("--encoding", self.encoding.is_some(), &[Csv, JsonLines, Libsvm, Lines, Format::Files]),
            ("--skip-rows", self.skip_rows > 0, TEXT),
            ("--skip-footer", self.skip_footer > Some(0), TEXT),
            ("--delimiter", self.delimiter.is_some(), &[Csv]),
            ("a header option", self.header_rows.is_some(), &[Csv]),
            ("--decimal", self.decimal.is_some(), &[Csv]),
            ("--null", !self.null_values.is_empty(), &[Csv]),
            ("--no-quotes", self.has_quotes == Some(false), &[Csv]),
            ("--escape", self.escape.is_some(), &[Csv]),
            ("--pad-rows", self.pads_rows, &[Csv]),
            ("--keep-blank-rows", self.keeps_blank_rows == Some(true), &[Csv]),
            ("--index-base", self.index_base.is_some(), &[Libsvm]),
            ("--width", self.width.is_some(), &[Libsvm]),
            ("--weights", self.has_weights.is_some(), &[Libsvm]),
        ];
        for (flag, is_set, formats) in applies_to {
            ensure!(!is_set || formats.contains(&format), InvalidArgument, "{flag} does not apply to {format} files");
        }
        let is_delimiter = |delimiter: char| delimiter.is_ascii() && !"\"\r\n".contains(delimiter);
        ensure!(
            self.delimiter.is_none_or(is_delimiter),
            InvalidArgument,
            "--delimiter must be an ASCII character other than a quote or a line end"
        );
        ensure!(
            self.escape.is_none_or(|escape| escape.is_ascii_punctuation() && Some(escape) != self.delimiter),
            InvalidArgument,
            "--escape must be an ASCII sign other than the delimiter"
        );
        ensure!(matches!(self.decimal, None | Some('.' | ',')), InvalidArgument, "--decimal must be . or ,");
        ensure!(self.index_base.is_none_or(|base| base <= 1), InvalidArgument, "--index-base must be 0 or 1");
        self.write.check()
    }

    /// Whether the columns differ from those of the sources.
    #[cfg(any(feature = "arrow-ipc", feature = "parquet"))]
    pub(super) fn changes_columns(&self) -> bool {
        let changes =
            self.stacks.len() + self.casts.len() + self.categories.len() + self.renames.len() + self.texts.len();
        self.columns.is_some() || changes + self.times.len() > 0
    }

    /// Whether an option asks for a column by this very name.
    pub(super) fn mentions(&self, column: &str) -> bool {
        let listed = self.columns.iter().flatten().chain(&self.texts);
        let stacked = self.stacks.iter().flat_map(|(_, members)| members);
        let changed = self.casts.iter().map(|(name, _)| name).chain(self.renames.iter().map(|(name, _)| name));
        let retyped = self.categories.iter().map(|(name, _)| name).chain(self.times.iter().map(|(name, _)| name));
        listed.chain(stacked).chain(changed).chain(retyped).any(|name| name == column)
    }

    /// Everything that bears on the result, so that a finished import is recognised.
    pub(super) fn cache_key(&self, format: impl std::fmt::Display) -> String {
        let settings = self.for_reading();
        let (version, WriteOptions { page_bytes, alignment, codecs, .. }) = (env!("CARGO_PKG_VERSION"), &self.write);
        let codecs = if codecs.compress_any() { format!(" {codecs:?}") } else { String::new() };
        let digest = xxhash_rust::xxh3::xxh3_128(format!("{settings:?} {page_bytes:?} {alignment}{codecs}").as_bytes());
        format!("import {format} {version} {RESULT_REVISION} {digest:032x}")
    }

    /// Whether no option says how to read or change the sources.
    pub(super) fn leave_rows_alone(&self) -> bool {
        format!("{:?}", self.for_reading()) == format!("{:?}", Self::new())
    }

    fn for_reading(&self) -> Self {
        Self {
            force: false,
            write: WriteOptions::new(),
            storage: StorageOptions::new(),
            progress: Progress::new(),
            ..self.clone()
        }
    }

    /// What counts a survey of text, and how many chunks it reads: the first alone for a guess.
    pub(super) fn survey_extent(&self, sources: &[Source], is_guessing: bool) -> (Progress, usize) {
        if is_guessing {
            return (Progress::new(), 1);
        }
        self.progress.add_total(sources.iter().map(|source| source.len).sum());
        (self.progress.clone(), usize::MAX)
    }
}
