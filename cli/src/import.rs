//! `resview import`. Doc comments on the arguments are the help text.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use resview::formats::{Format, ImportOptions, TimeType, import};
use resview::{DType, Result};

use crate::compression::CompressionArgument;
use crate::info::summary;
use crate::names::names;
use crate::terminal::{report, with_progress_bar};

const PATTERNS: &str =
    "Columns may be named by pattern: `user` for user.id and user.name, `pixel*`, or `f0..f99` for a run.";

#[derive(Args)]
#[command(after_help = PATTERNS)]
pub(crate) struct ImportArguments {
    /// Files of one format, directories of them, or patterns; with --compression, also one dataset
    #[arg(required = true)]
    sources: Vec<PathBuf>,
    /// The dataset to write
    #[arg(short, long)]
    output: PathBuf,
    /// npy, npz, safetensors, idx, llmc, tokens, megatron, parquet, arrow, csv, jsonl, libsvm, media or webdataset; for
    /// plain text, lines or files [default: detected]
    #[arg(long)]
    format: Option<Format>,
    /// The split to import, such as train; `train+test` joins two, and `all` every one
    #[arg(long, value_name = "NAME")]
    split: Option<String>,
    /// Import even if the output was made from these very files with these options
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    compression: CompressionArgument,

    /// Keep only these columns or named arrays
    #[arg(long, value_name = "A,B", help_heading = "Columns")]
    columns: Vec<String>,
    /// Join numeric columns into one matrix column
    #[arg(long, value_name = "NAME=A,B", value_parser = assignment, help_heading = "Columns")]
    stack: Vec<(String, String)>,
    /// Store columns as another type, such as f32, u16, category, date or timestamp[ms]; a value that does not fit is an error
    #[arg(long, value_name = "A,B=TYPE", value_parser = casts, help_heading = "Columns")]
    cast: Vec<Casts>,
    /// How a column that is cast to times is written: codes as in %d/%m/%Y, or excel, unix or unix-ms [default: detected]
    #[arg(long, value_name = "COLUMN=FORMAT", value_parser = assignment, help_heading = "Columns")]
    time_format: Vec<(String, String)>,
    /// Store a column or named array under another name; other options use the old one
    #[arg(long, value_name = "OLD=NEW", value_parser = assignment, help_heading = "Columns")]
    rename: Vec<(String, String)>,
    /// Keep these columns of CSV, JSON Lines or key=value folders as text
    #[arg(long, value_name = "A,B", help_heading = "Columns")]
    text: Vec<String>,

    /// Make arrays the columns of one table, not named arrays or further rows
    #[arg(long, help_heading = "Arrays and tokens")]
    as_columns: bool,
    /// The type of bare tokens, such as u16
    #[arg(long, value_name = "TYPE", help_heading = "Arrays and tokens")]
    dtype: Option<DType>,

    /// The encoding, such as windows-1252 [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_name = "LABEL", help_heading = "Text files")]
    encoding: Option<String>,
    /// Skip this many lines at the top of each file
    #[arg(long, value_name = "N", help_heading = "Text files")]
    skip_rows: Option<usize>,
    /// Skip this many lines at the end of each file; 0 keeps a last row that looks like a total
    #[arg(long, value_name = "N", help_heading = "Text files")]
    skip_footer: Option<usize>,

    /// The character between fields, or `tab` or `space` [default: detected]
    #[arg(long, value_name = "CHAR", value_parser = delimiter, help_heading = "CSV")]
    delimiter: Option<char>,
    /// The first row names the columns
    #[arg(long, group = "header_choice", help_heading = "CSV")]
    header: bool,
    /// The first row is data
    #[arg(long, group = "header_choice", help_heading = "CSV")]
    no_header: bool,
    /// This many rows are header; the first of them names the columns
    #[arg(long, value_name = "N", group = "header_choice", help_heading = "CSV")]
    header_rows: Option<usize>,
    /// The decimal mark, `.` or `,` [default: detected]
    #[arg(long, value_name = "MARK", help_heading = "CSV")]
    decimal: Option<char>,
    /// A cell that stands for a missing value, such as `?` or `-999`; may be repeated
    #[arg(long, value_name = "CELL", allow_hyphen_values = true, help_heading = "CSV")]
    null: Vec<String>,
    /// Quotes are ordinary text
    #[arg(long, help_heading = "CSV")]
    no_quotes: bool,
    /// Quotes enclose fields, also in TSV that looks otherwise
    #[arg(long, conflicts_with = "no_quotes", help_heading = "CSV")]
    quotes: bool,
    /// The character that escapes a quote within a quoted field; Spark's is a backslash
    #[arg(long, value_name = "CHAR", help_heading = "CSV")]
    escape: Option<char>,
    /// Fill short rows with missing values
    #[arg(long, help_heading = "CSV")]
    pad_rows: bool,
    /// Keep rows without a single value, also those that end a file
    #[arg(long, help_heading = "CSV")]
    keep_blank_rows: bool,
    /// Skip all rows without a single value
    #[arg(long, conflicts_with = "keep_blank_rows", help_heading = "CSV")]
    skip_blank_rows: bool,

    /// What to subtract from each index, 0 or 1 [default: 0]
    #[arg(long, value_name = "N", help_heading = "LIBSVM")]
    index_base: Option<u8>,
    /// The number of features [default: as many as the indices need]
    #[arg(long, value_name = "N", help_heading = "LIBSVM")]
    width: Option<u64>,
    /// A line that starts with A:B has the label A and the weight B
    #[arg(long, help_heading = "LIBSVM")]
    weights: bool,
    /// A line that starts with A:B has no label
    #[arg(long, conflicts_with = "weights", help_heading = "LIBSVM")]
    no_weights: bool,
}

type Casts = Vec<(String, CastType)>;

#[derive(Clone)]
enum CastType {
    Number(DType),
    Category,
    Time(TimeType),
}

impl CastType {
    fn named(name: &str) -> Result<Self> {
        match name {
            "category" => Ok(Self::Category),
            _ if name.starts_with("date") || name.starts_with("time") => name.parse().map(Self::Time),
            _ => name.parse().map(Self::Number),
        }
    }
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (left, right) = text.split_once('=').ok_or("it lacks an equals sign")?;
    Ok((left.to_owned(), right.to_owned()))
}

/// Reads `a,b=f32`, and `a=f32,b=u8` too.
fn casts(text: &str) -> Result<Casts, String> {
    let (mut casts, mut waiting) = (Vec::new(), Vec::new());
    for item in names(&[text]) {
        let Some((name, dtype)) = item.rsplit_once('=') else {
            waiting.push(item);
            continue;
        };
        if ["text", "str", "string"].contains(&dtype) {
            return Err("--text keeps a column as text".to_owned());
        }
        let dtype = CastType::named(dtype).map_err(|error| error.to_string())?;
        casts.extend(waiting.drain(..).chain([name.to_owned()]).map(|name| (name, dtype.clone())));
    }
    if waiting.is_empty() { Ok(casts) } else { Err("name the columns and their type, as in x=f32".to_owned()) }
}

fn delimiter(text: &str) -> Result<char, &'static str> {
    match text {
        "tab" | "\\t" => Ok('\t'),
        "space" => Ok(' '),
        _ => text.parse().map_err(|_| "give one character, `tab` or `space`"),
    }
}

impl ImportArguments {
    fn options(&self) -> ImportOptions {
        fn with<T>(
            options: ImportOptions,
            value: Option<T>,
            set: fn(ImportOptions, T) -> ImportOptions,
        ) -> ImportOptions {
            value.into_iter().fold(options, set)
        }
        let mut options = ImportOptions::new()
            .force(self.force)
            .write_options(&self.compression.options())
            .text(names(&self.text))
            .as_columns(self.as_columns)
            .null_values(&self.null)
            .pad_rows(self.pad_rows);
        let either = |yes: bool, no: bool| (yes || no).then_some(yes);
        options = with(options, either(self.quotes, self.no_quotes), ImportOptions::quotes);
        options = with(options, either(self.keep_blank_rows, self.skip_blank_rows), ImportOptions::keep_blank_rows);
        options = with(options, either(self.weights, self.no_weights), ImportOptions::weights);
        options = with(options, self.escape, ImportOptions::escape);
        let header_rows = (self.header || self.no_header).then_some(self.header.into()).or(self.header_rows);
        options = with(options, self.format, ImportOptions::format);
        options = with(options, (!self.columns.is_empty()).then(|| names(&self.columns)), ImportOptions::columns);
        options = with(options, self.split.clone(), ImportOptions::split);
        options = with(options, self.dtype, ImportOptions::dtype);
        options = with(options, self.encoding.clone(), ImportOptions::encoding);
        options = with(options, self.skip_rows, ImportOptions::skip_rows);
        options = with(options, self.skip_footer, ImportOptions::skip_footer);
        options = with(options, self.delimiter, ImportOptions::delimiter);
        options = with(options, header_rows, ImportOptions::header_rows);
        options = with(options, self.decimal, ImportOptions::decimal);
        options = with(options, self.index_base, ImportOptions::index_base);
        options = with(options, self.width, ImportOptions::width);
        options = self.stack.iter().fold(options, |options, (name, members)| options.stack(name, names(&[members])));
        options = self.rename.iter().fold(options, |options, (old, new)| options.rename(old, new));
        options = self.time_format.iter().fold(options, |options, (name, format)| options.time_format(name, format));
        self.cast.iter().flatten().fold(options, |options, (name, dtype)| match dtype {
            CastType::Number(dtype) => options.cast(name, *dtype),
            CastType::Category => options.cast_to_category(name, None),
            CastType::Time(time_type) => options.cast_to_time(name, time_type.clone()),
        })
    }
}

pub(crate) fn run(arguments: &ImportArguments, out: &mut impl Write) -> Result<()> {
    let imported = with_progress_bar("importing", |progress| {
        import(&arguments.sources, &arguments.output, &arguments.options().progress(progress))
    })?;
    imported.notices().iter().for_each(|notice| report("note", notice));
    let summary = summary(imported.dataset())?;
    match imported.was_skipped() {
        true => Ok(writeln!(out, "kept {summary}; it is up to date (--force imports again)")?),
        false => Ok(writeln!(out, "wrote {summary}")?),
    }
}
