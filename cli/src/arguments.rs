//! The command line. Doc comments here are the help text.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use resview::formats::Format;

use crate::import::ImportArguments;
use crate::split::SplitArguments;

/// Checksummed datasets for out-of-core machine learning
#[derive(Parser)]
#[command(name = "resview", bin_name = "resview", version)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Convert files, or directories of them, into a dataset
    Import(Box<ImportArguments>),
    /// Write a dataset as .npy, safetensors, Arrow IPC or Parquet
    Export(ExportArguments),
    /// Copy a dataset's rows into parts, such as for training and validation
    Split(SplitArguments),
    /// Show a dataset's columns, named arrays and metadata
    Info {
        /// A dataset: a file, a directory or a URL
        path: PathBuf,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show a dataset's first rows
    Head(HeadArguments),
    /// Check every stored byte; exit with 1 and name the place if one is damaged
    Verify {
        /// A dataset: a file, a directory or a URL
        path: PathBuf,
    },
    /// Remove the files that the current version of a dataset does not need
    Vacuum(VacuumArguments),
}

#[derive(Args)]
pub(crate) struct ExportArguments {
    /// A dataset: a file, a directory or a URL
    pub(crate) source: PathBuf,
    /// The file to write
    #[arg(short, long)]
    pub(crate) output: PathBuf,
    /// npy, safetensors, arrow, arrow-stream or parquet [default: by the output's extension]
    #[arg(long)]
    pub(crate) format: Option<Format>,
    /// Write only these columns or named arrays
    #[arg(long, value_name = "A,B")]
    pub(crate) columns: Vec<String>,
}

#[derive(Args)]
pub(crate) struct HeadArguments {
    /// A dataset: a file, a directory or a URL
    pub(crate) path: PathBuf,
    /// How many rows
    #[arg(short = 'n', long, default_value_t = 10, value_name = "N")]
    pub(crate) rows: u64,
    /// Show only these columns
    #[arg(long, value_name = "A,B")]
    pub(crate) columns: Vec<String>,
    /// Print JSON Lines: an object for each row, with nothing shortened
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct VacuumArguments {
    /// A dataset: a file, a directory or a URL
    pub(crate) path: PathBuf,
    /// Spare what a running job may yet read or commit for this long, as in 0s, 30m, 12h [default: 7d]
    #[arg(long, value_parser = duration, value_name = "TIME")]
    pub(crate) grace: Option<Duration>,
    /// List what would be removed, and remove nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let in_unit = |(suffix, seconds)| text.strip_suffix(suffix)?.parse::<u64>().ok()?.checked_mul(seconds);
    let seconds = [("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)].into_iter().find_map(in_unit);
    seconds.or((text == "0").then_some(0)).map(Duration::from_secs).ok_or("give a whole number and s, m, h or d")
}
