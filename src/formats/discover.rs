//! From the paths that a user gives to the files of one import.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::arrays::megatron;
use super::detect::detect;
use super::notices::Notices;
use super::source::{Source, extension_of};
use super::{Format, ImportOptions};
use crate::Result;
use crate::error::{InFile, ensure, err};

/// The files in the order of their rows, and the one format that they all have.
pub(super) fn discover(
    paths: &[PathBuf],
    options: &ImportOptions,
    notices: &mut Notices,
) -> Result<(Format, Vec<Source>)> {
    let mut found = Vec::new();
    for path in paths {
        if path.is_dir() {
            found.extend(data_files(path, options, notices).in_file(path)?);
        } else {
            let source = Source::new(path)?;
            found.push((detect(&source, options)?, source));
        }
    }
    let (format, first) =
        found.first().cloned().ok_or_else(|| err!(InvalidArgument, "there are no files to import"))?;
    if let Some((other, source)) = found.iter().find(|(other, _)| *other != format) {
        let (cause, first) = ("import one format at a time, or choose with --format", first.path.display());
        return Err(err!(Ambiguous, "this is {other}, but {first} is {format}; {cause}").in_file(&source.path));
    }
    let mut sources: Vec<Source> = found.into_iter().map(|(_, source)| source).collect();
    if format == Format::Megatron {
        // Both files of a pair may be named, and count once.
        let mut seen = HashSet::new();
        sources.retain(|source| seen.insert(source.path.with_extension("")));
    }
    Ok((format, sources))
}

/// The files of a directory that hold its data, as opposed to its notes and settings.
fn data_files(directory: &Path, options: &ImportOptions, notices: &mut Notices) -> Result<Vec<(Format, Source)>> {
    let mut paths = Vec::new();
    walk(directory, &mut paths, notices)?;
    paths.sort_by_cached_key(|path| natural_order(path));
    let wanted = options.format.map(Format::for_import);
    // The best evidence that any file has decides: an extension, then a header, then looking like text.
    let rank = |path: &Path| -> Result<Option<(u8, Format, Source)>> {
        let (extension, source) = (extension_of(path), Source::new(path)?);
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_note = ["readme", "license", "licence"].iter().any(|start| name.starts_with(start));
        if is_note || ["md", "resv", "lock", "crc", "py", "yaml", "yml", "pkl"].contains(&extension.as_str()) {
            return Ok(None);
        }
        let by_contents = detect(&source, &ImportOptions { format: None, ..options.clone() }).ok();
        let ranked = match (Format::of_extension(&extension).map(Format::for_import), by_contents) {
            // Hugging Face keeps the results of `map` beside the rows that they came from.
            (Some(Format::Arrow), _) if name.starts_with("cache-") => Some((1, Format::Arrow)),
            (Some(named), _) => Some((0, by_contents.filter(|_| wanted.is_none()).unwrap_or(named))),
            (None, Some(format)) if wanted.is_some_and(|wanted| wanted != format) => wanted.map(|wanted| (4, wanted)),
            (None, Some(Format::Tokens)) => Some((if extension == "bin" { 1 } else { 2 }, Format::Tokens)),
            (None, Some(format)) => Some((if format.is_text() { 3 } else { 1 }, format)),
            // Such a file may be a damaged shard, which must not be passed over.
            (None, None) if extension == "bin" && wanted.is_none() => Some((1, Format::Tokens)),
            (None, None) => wanted.map(|wanted| (if extension == "bin" { 1 } else { 4 }, wanted)),
        };
        Ok(ranked
            .filter(|(_, format)| wanted.is_none_or(|wanted| wanted == *format))
            .map(|(rank, format)| (rank, format, source)))
    };
    let ranked: Vec<_> = paths.iter().map(|path| rank(path)).collect::<Result<_>>()?;
    let best = ranked.iter().flatten().map(|(rank, ..)| *rank).min();
    ensure!(best.is_some(), InvalidArgument, "the directory holds no files to import");

    let (mut kept, mut skipped) = (Vec::new(), Vec::new());
    for (path, ranked) in paths.iter().zip(ranked) {
        match ranked.filter(|(rank, ..)| Some(*rank) == best) {
            Some((_, format, source)) => kept.push((format, source)),
            None => skipped.push(path.strip_prefix(directory).unwrap_or(path)),
        }
    }
    if !skipped.is_empty() {
        let (shown, more) = if skipped.len() > 5 { (&skipped[..5], " and more") } else { (&skipped[..], "") };
        notices.add(format!("{}: left out {shown:?}{more}", directory.display()));
    }
    let folders = |source: &Source| {
        source.path.parent().and_then(|parent| parent.strip_prefix(directory).ok()).map(Path::to_owned)
    };
    if let Some(folder) =
        kept.iter().filter_map(|(_, source)| folders(source)).find(|folder| !folder.as_os_str().is_empty())
    {
        notices.add(format!(
            "{}: the files in folders such as {folder:?} are joined; folder names do not become columns",
            directory.display()
        ));
    }
    Ok(kept)
}

/// Passes over names that start with `.` or `_`, which mark what is not data, and links to directories.
fn walk(directory: &Path, paths: &mut Vec<PathBuf>, notices: &mut Notices) -> Result<()> {
    for entry in std::fs::read_dir(directory).in_file(directory)? {
        let entry = entry.in_file(directory)?;
        let path = entry.path();
        if matches!(entry.file_name().as_encoded_bytes(), [b'.' | b'_', ..]) {
            continue;
        }
        if entry.file_type().in_file(&path)?.is_dir() {
            walk(&path, paths, notices)?;
        } else if std::fs::metadata(&path).in_file(&path)?.is_file() {
            paths.push(path);
        } else {
            notices.add(format!("{}: left out, since it is not a file or a real directory", path.display()));
        }
    }
    Ok(())
}

/// Sorts `part-2` before `part-10`.
fn natural_order(path: &Path) -> Vec<(usize, Vec<u8>)> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let runs = bytes.chunk_by(|left, right| left.is_ascii_digit() == right.is_ascii_digit()).map(|run| {
        let zeros = run.iter().take_while(|&&byte| byte == b'0').count();
        (if run[0].is_ascii_digit() { run.len() - zeros } else { usize::MAX }, run[zeros..].to_vec())
    });
    runs.chain([(0, bytes.to_vec())]).collect()
}

/// Every file that the import reads.
pub(super) fn files_read(format: Format, sources: &[Source]) -> Vec<PathBuf> {
    let files = |source: &Source| match format {
        Format::Megatron => megatron::pair_of(&source.path).to_vec(),
        _ => vec![source.path.to_path_buf()],
    };
    sources.iter().flat_map(files).collect()
}
