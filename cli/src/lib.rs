//! The `resview` command as a function, so that the Python package can offer it too.
#![forbid(unsafe_code)]

mod arguments;
mod compression;
mod head;
mod import;
mod info;
mod json;
mod names;
mod split;
mod terminal;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use clap::Parser;
use indicatif::HumanBytes;
use resview::dataset::{VacuumOptions, uncommitted_parts, vacuum};
use resview::formats::{ExportOptions, export};
use resview::{Dataset, ErrorKind, Result};

use crate::arguments::{Arguments, Command, ExportArguments, VacuumArguments};
use crate::terminal::{counted, printable, report, with_progress_bar};

const FAILED: u8 = 1;
const MISUSED: u8 = 2;
const PANICKED: u8 = 101;
const INTERRUPTED: u8 = 130;

/// Runs a command line, whose first word is the program's name, and returns the exit status.
///
/// It takes over the process's panic hook and its handling of Ctrl-C, so it is for a program that does nothing else.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    let command = match Arguments::try_parse_from(arguments.into_iter().map(Into::into)) {
        Ok(arguments) => arguments.command,
        Err(message) => return show_usage(&message),
    };
    // The library turns a decoder's panic over a damaged file into an error, so only one that escapes is shown.
    static LAST_PANIC: Mutex<String> = Mutex::new(String::new());
    let last_panic = || LAST_PANIC.lock().unwrap_or_else(PoisonError::into_inner);
    panic::set_hook(Box::new(move |details| *last_panic() = details.to_string()));
    match panic::catch_unwind(AssertUnwindSafe(|| execute(command))) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) if error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) => 0,
        Ok(Err(error)) => {
            report("error", &error);
            if error.kind() == ErrorKind::Cancelled { INTERRUPTED } else { FAILED }
        }
        Err(_) => {
            report("internal error", last_panic());
            PANICKED
        }
    }
}

fn show_usage(message: &clap::Error) -> u8 {
    // It may quote a file's name.
    let text: String = message.to_string().lines().map(|line| printable(line) + "\n").collect();
    let _ = if message.use_stderr() {
        io::stderr().write_all(text.as_bytes())
    } else {
        io::stdout().write_all(text.as_bytes())
    };
    if message.use_stderr() { MISUSED } else { 0 }
}

fn execute(command: Command) -> Result<()> {
    let out = &mut BufWriter::new(io::stdout().lock());
    match command {
        Command::Import(arguments) => import::run(&arguments, out),
        Command::Export(arguments) => run_export(&arguments, out),
        Command::Split(arguments) => split::run(&open(&arguments.source)?, &arguments, out),
        Command::Info { path, json } => info::run(&open(&path)?, json, out),
        Command::Head(arguments) => head::run(&arguments, out),
        Command::Verify { path } => run_verify(&path, out),
        Command::Vacuum(arguments) => run_vacuum(&arguments, out),
    }?;
    Ok(out.flush()?)
}

/// Opens a dataset, and points someone who named another tool's file to `import`.
fn open(path: &Path) -> Result<Dataset> {
    Dataset::open(path).inspect_err(|_| {
        let extension = path.extension().and_then(|extension| extension.to_str());
        if path.is_file() && extension.is_some_and(|extension| extension.parse::<resview::formats::Format>().is_ok()) {
            report("note", "this command reads datasets; `resview import` makes one from such a file");
        }
    })
}

fn run_export(arguments: &ExportArguments, out: &mut impl Write) -> Result<()> {
    let dataset = open(&arguments.source)?;
    let mut options = arguments.format.into_iter().fold(ExportOptions::new(), ExportOptions::format);
    if !arguments.columns.is_empty() {
        options = options.columns(names::names(&arguments.columns));
    }
    let exported =
        with_progress_bar("exporting", |progress| export(&dataset, &arguments.output, &options.progress(progress)))?;
    exported.notices().iter().for_each(|notice| report("note", notice));
    let size = HumanBytes(arguments.output.metadata()?.len());
    Ok(writeln!(out, "wrote {}: {size}", printable(arguments.output.display()))?)
}

fn run_verify(path: &Path, out: &mut impl Write) -> Result<()> {
    let dataset = open(path)?;
    let verified = with_progress_bar("verifying", |progress| dataset.with_progress(progress).verify());
    if verified.as_ref().is_err_and(|error| error.kind() == ErrorKind::Checksum) {
        report("note", "an import sees no damage in its output, so repeating one needs --force");
    }
    verified?;
    for part in uncommitted_parts(path)? {
        report("note", format!("no manifest holds {}; its rows are not in the dataset", part.display()));
    }
    Ok(writeln!(out, "ok {}", info::summary(&dataset)?)?)
}

fn run_vacuum(arguments: &VacuumArguments, out: &mut impl Write) -> Result<()> {
    let options = VacuumOptions::new().dry_run(arguments.dry_run);
    let options = arguments.grace.into_iter().fold(options, |options, grace: Duration| options.grace(grace));
    let vacuumed = with_progress_bar("removing", |progress| vacuum(&arguments.path, &options.progress(progress)))?;
    let verb = if arguments.dry_run { "would remove" } else { "removed" };
    for path in vacuumed.removed() {
        writeln!(out, "{verb} {}", printable(path.display()))?;
    }
    writeln!(out, "{verb} {}, {}", counted(vacuumed.removed().len() as u64, "file"), HumanBytes(vacuumed.bytes()))?;
    if vacuumed.spared() > 0 {
        let spared = counted(vacuumed.spared() as u64, "file");
        writeln!(out, "spared {spared} that a running job may still need; see --grace")?;
    }
    Ok(())
}
