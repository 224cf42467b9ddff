//! `resview split`. Doc comments on the arguments are the help text.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use resview::dataset::SplitOptions;
use resview::{Dataset, Error, ErrorKind, Result};

use crate::compression::CompressionArgument;
use crate::terminal::{counted, printable, with_progress_bar};

#[derive(Args)]
pub(crate) struct SplitArguments {
    /// A dataset: a file, a directory or a URL
    pub(crate) source: PathBuf,
    /// The files to write, each with a fraction or a number of rows, as in train.resv=0.9
    #[arg(required = true, value_name = "OUT=SIZE", value_parser = part)]
    parts: Vec<(PathBuf, String)>,
    /// The same seed gives the same parts
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Give each part its share of each value of this column
    #[arg(long, value_name = "COLUMN")]
    stratify: Option<String>,
    /// Keep the rows with equal values of this column together
    #[arg(long, value_name = "COLUMN")]
    by: Option<String>,
    /// Make the parts runs of rows, one after another
    #[arg(long)]
    no_shuffle: bool,
    /// Replace files that are there
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    compression: CompressionArgument,
}

fn part(text: &str) -> Result<(PathBuf, String), &'static str> {
    let part = text.rsplit_once('=').filter(|(path, size)| !path.is_empty() && size.parse::<f64>().is_ok());
    part.map(|(path, size)| (path.into(), size.to_owned())).ok_or("give a file and a size, as in train.resv=0.9")
}

pub(crate) fn run(dataset: &Dataset, arguments: &SplitArguments, out: &mut impl Write) -> Result<()> {
    check_outputs(arguments)?;
    let sizes = || arguments.parts.iter().map(|(_, size)| size);
    let options = match sizes().map(|size| size.parse()).collect::<Result<Vec<u64>, _>>() {
        Ok(counts) => SplitOptions::counts(counts),
        Err(_) => SplitOptions::fractions(sizes().filter_map(|size| size.parse().ok())),
    };
    let options = options.seed(arguments.seed).shuffle(!arguments.no_shuffle);
    let options = arguments.stratify.as_deref().into_iter().fold(options, SplitOptions::stratify);
    let options = arguments.by.as_deref().into_iter().fold(options, SplitOptions::by);
    let parts = with_progress_bar("splitting", |progress| {
        let parts = dataset.with_progress(progress).split(&options)?;
        for (part, (path, _)) in parts.iter().zip(&arguments.parts) {
            part.with_progress(progress).save_with(path, &arguments.compression.options())?;
        }
        Ok::<_, Error>(parts)
    })?;
    for (part, (path, _)) in parts.iter().zip(&arguments.parts) {
        writeln!(out, "wrote {}: {}", printable(path.display()), counted(part.rows(), "row"))?;
    }
    Ok(())
}

fn check_outputs(arguments: &SplitArguments) -> Result<()> {
    let is_url = |path: &Path| path.to_string_lossy().contains("://");
    let source = if is_url(&arguments.source) { arguments.source.clone() } else { arguments.source.canonicalize()? };
    let mut places = HashSet::new();
    for (path, _) in &arguments.parts {
        let refuse = |cause: &str| Error::new(ErrorKind::InvalidArgument, format!("{}: {cause}", path.display()));
        let directory = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        let place = path
            .canonicalize()
            .or_else(|_| directory.canonicalize().map(|directory| directory.join(path.file_name().unwrap_or_default())))
            .or_else(|error| if is_url(path) { Ok(path.clone()) } else { Err(error) })
            .map_err(|error| refuse(&error.to_string()))?;
        if place.starts_with(&source) {
            return Err(refuse("a part cannot replace the dataset, or lie in it"));
        }
        if !places.insert(place) {
            return Err(refuse("two parts have this name"));
        }
        let is_missing = |error: Error| error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::NotFound);
        let exists = || match is_url(path).then(|| Dataset::open(path)) {
            Some(Err(error)) if error.kind() == ErrorKind::Io && !is_missing(error.clone()) => Err(error),
            Some(opened) => Ok(!opened.is_err_and(is_missing)),
            None => Ok(path.exists()),
        };
        if !arguments.force && exists()? {
            return Err(refuse("it exists; pass --force to replace it"));
        }
    }
    Ok(())
}
