//! Listing the objects that a URL stands for: itself, those below it, or those that match it as a pattern.

use std::io;
use std::path::{Path, PathBuf};

use super::candidate::Candidate;
use super::walk::{has_wildcards, is_hidden, natural_order, note_underscore};
use crate::Result;
use crate::error::{InFile, ensure, err};
use crate::formats::detect::is_media;
use crate::formats::notices::Notices;
use crate::formats::remote::RemoteSource;
use crate::formats::source::extension_of;
use crate::formats::{Format, ImportOptions};
use crate::parallel::for_each;
use crate::store::{Purpose, REQUESTS_AT_ONCE, Status, Store, store_at};

pub(super) enum Listed {
    Object(Box<Candidate>),
    /// A folder, and the candidates below it.
    Below(PathBuf, Vec<Candidate>),
}

pub(super) fn list(url: &Path, options: &ImportOptions, notices: &mut Notices) -> Result<Listed> {
    let store = &*store_at(url, &options.storage, Purpose::cancelled_by(&options.progress))?;
    let candidate = |path: PathBuf, status: Status| {
        Ok::<_, crate::Error>(Candidate {
            remote: Some(RemoteSource::new(store, &path, status)?),
            ..Candidate::at(path)
        })
    };
    if store.is_file(url)?
        && let Some(status) = store.status(url)?
    {
        return Ok(Listed::Object(Box::new(candidate(url.to_owned(), status)?)));
    }
    let base = url.ancestors().find(|above| !has_wildcards(above)).unwrap_or(url);
    let rest = url.strip_prefix(base).unwrap_or(url);
    let pattern = glob::Pattern::new(&rest.to_string_lossy());
    let pattern = pattern.map_err(|error| err!(InvalidArgument, "no such object, and no pattern: {}", error.msg))?;
    let by_folder = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let wants_hidden = rest.ancestors().any(is_hidden);

    let objects = store.list_below(base)?;
    refuse_tables(store, base, objects.iter().map(|(name, _)| Path::new(name)))?;
    let mut found = Vec::new();
    for (name, status) in objects {
        let below = Path::new(&name);
        let path = base.join(below);
        // A match that is a folder stands for all that is in it.
        if !below.ancestors().any(|above| pattern.matches_path_with(above, by_folder)) {
            continue;
        }
        if wants_hidden || !below.ancestors().any(is_hidden) {
            found.push(candidate(path, status)?);
        } else if below.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"_"))
            && Format::of_extension(&extension_of(below)).is_some()
        {
            note_underscore(&path, notices);
        }
    }
    if found.is_empty() {
        return Err(
            io::Error::new(io::ErrorKind::NotFound, "no object has this name, lies below it or matches it").into()
        );
    }
    found.sort_by(|left, right| natural_order(&left.path, &right.path));
    for_each(found.len(), REQUESTS_AT_ONCE, |position| match &found[position] {
        Candidate { remote: Some(remote), path, .. } if !is_media(path) => remote.head().map(drop).in_file(path),
        _ => Ok(()),
    })?;
    Ok(Listed::Below(base.to_owned(), found))
}

/// The files of such a table also hold deleted and replaced rows, and only its log tells which.
fn refuse_tables<'a>(store: &dyn Store, base: &Path, mut names: impl Iterator<Item = &'a Path>) -> Result<()> {
    const LOGS: [&str; 2] = ["_delta_log", ".hoodie"];
    let is_snapshot_list = |name: &str| name.trim_end_matches(".gz").ends_with(".metadata.json");
    let is_log = |name: &Path| {
        let in_metadata = name.parent().is_some_and(|folder| folder.ends_with("metadata"));
        name.iter().any(|part| LOGS.iter().any(|log| part == *log))
            || (in_metadata && is_snapshot_list(&name.to_string_lossy()))
    };
    let mut is_table = names.any(is_log);
    // The last two ancestors are the scheme and nothing.
    for above in base.ancestors().skip(1).take(base.ancestors().count().saturating_sub(3)) {
        for log in LOGS {
            is_table |= store.is_directory(&above.join(log))?;
        }
        if base.starts_with(above.join("data")) {
            is_table |=
                store.list(&above.join("metadata")).unwrap_or_default().iter().any(|name| is_snapshot_list(name));
        }
    }
    ensure!(
        !is_table,
        Unsupported,
        "this is part of a Delta, Iceberg or Hudi table, whose files also hold deleted and replaced rows; read it with \
         its own library, and write the rows with resview.Writer"
    );
    Ok(())
}

/// The other formats are read out of order, or a file at a time.
pub(super) fn check_format(format: Format) -> Result<()> {
    let is_streamed = format.is_text() || matches!(format, Format::Parquet | Format::Lines | Format::WebDataset);
    let advice = "copy the files to a disk first";
    ensure!(
        is_streamed && !format.has_a_row_for_each_file(),
        Unsupported,
        "{format} cannot be imported from a URL; {advice}"
    );
    Ok(())
}
