//! Printing text that came from files, and showing and interrupting long work.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use resview::Progress;
use unicode_width::UnicodeWidthStr;

/// Whether a terminal would obey a character, or reorder the text around it, rather than show it.
pub(crate) fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with active characters escaped.
pub(crate) fn printable(text: impl Display) -> String {
    let mut shown = String::new();
    for character in text.to_string().chars() {
        if is_active(character) { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    shown
}

pub(crate) fn report(kind: &str, message: impl Display) {
    // With nowhere to report to, the exit status has to do.
    let _ = writeln!(io::stderr(), "{kind}: {}", printable(message));
}

pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Writes rows of printable cells in aligned columns.
pub(crate) fn write_table(out: &mut impl Write, indent: &str, rows: &[Vec<String>]) -> io::Result<()> {
    /// A longer cell pushes only its own row out of line.
    const MOST_PADDING: usize = 64;
    let width_of = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0).min(MOST_PADDING);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width_of).collect();
    for row in rows {
        let padded =
            row.iter().zip(&widths).map(|(cell, width)| cell.clone() + &" ".repeat(width.saturating_sub(cell.width())));
        writeln!(out, "{indent}{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

/// Runs `work`, which Ctrl-C cancels. If it takes long and standard error is a terminal, a bar shows there.
pub(crate) fn with_progress_bar<T>(verb: &'static str, work: impl FnOnce(&Progress) -> T) -> T {
    let progress = &Progress::new();
    cancel_on_signal(progress);
    let (finished, has_finished) = mpsc::channel::<()>();
    thread::scope(|scope| {
        // The work can do without its bar.
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            let is_running_after = |pause| has_finished.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
            if !is_running_after(Duration::from_millis(300)) {
                return;
            }
            let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
            let bar = ProgressBar::no_length().with_style(style.expect("the template is valid")).with_message(verb);
            loop {
                bar.set_length(progress.total().max(progress.done()));
                bar.set_position(progress.done());
                if !is_running_after(Duration::from_millis(100)) {
                    return bar.finish_and_clear();
                }
            }
        });
        let _finished = finished;
        progress.watch(|| work(progress))
    })
}

/// The first signal lets the work clean up after itself, and a second ends the process.
fn cancel_on_signal(progress: &Progress) {
    static WATCHED: Mutex<Option<Progress>> = Mutex::new(None);
    let watched = || WATCHED.lock().unwrap_or_else(PoisonError::into_inner);
    *watched() = Some(progress.clone());
    // This fails if the handler is there already.
    let _ = ctrlc::set_handler(move || match watched().take() {
        Some(progress) => progress.cancel(),
        None => std::process::exit(crate::INTERRUPTED.into()),
    });
}
