//! Telling a folder's data from its notes and settings.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::candidate::Candidate;
use crate::error::{InFile, ensure};
use crate::formats::compressed::decompressed;
use crate::formats::detect::{detect, is_media};
use crate::formats::notices::Notices;
use crate::formats::source::{COMPRESSED_ENDINGS, extension_of, from_io};
use crate::formats::{Format, ImportOptions};
use crate::{Progress, Result};

/// Why a file is taken for data, best first. The best that any file has is what the others need too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    Extension,
    Header,
    /// Hugging Face keeps the results of `map` beside the rows that they came from.
    CachedResult,
    /// Any bytes can be tokens.
    Dtype,
    /// Text beside tar archives is their index or their statistics.
    Tar,
    Text,
    /// It may hold the very files beside it.
    Archive,
    /// Only `--format` says so.
    Format,
}

const NEVER_DATA: [&str; 8] = ["md", "resv", "lock", "crc", "py", "yaml", "yml", "pkl"];

/// Of copies and of unfinished downloads, which have the header of the file that they copy.
const SPARE_EXTENSIONS: [&str; 12] =
    ["bak", "backup", "old", "orig", "save", "swp", "tmp", "temp", "part", "partial", "crdownload", "incomplete"];

pub(super) fn data_files(
    candidates: Vec<Candidate>,
    base: &Path,
    options: &ImportOptions,
    notices: &mut Notices,
) -> Result<Vec<Candidate>> {
    if let Some(format @ (Format::Lines | Format::Files | Format::Media)) = options.format {
        return plain_files(candidates, format, base, options, notices);
    }
    let unprejudiced = ImportOptions { format: None, ..options.clone() };
    let wanted = options.format.map(Format::for_import);
    let paths: HashSet<&Path> = candidates.iter().map(|file| &*file.path).filter(|path| !is_media(path)).collect();
    let is_compressed_copy = |file: &Candidate| {
        let name = file.name().to_lowercase();
        COMPRESSED_ENDINGS.iter().any(|ending| name.ends_with(ending)) && paths.contains(&*file.path.with_extension(""))
    };
    let judge = |file: &Candidate| match file.position {
        Some(_) => Ok(None),
        None if is_media(&file.path) || is_compressed_copy(file) => Ok(None),
        None => evidence_for(file, wanted, &unprejudiced),
    };
    let judged: Vec<Option<(Evidence, Format)>> = candidates.iter().map(judge).collect::<Result<_>>()?;
    let has_listed = candidates.iter().any(|file| file.position.is_some());
    let best =
        judged.iter().flatten().map(|(evidence, _)| *evidence).chain(has_listed.then_some(Evidence::Extension)).min();
    let media = candidates.iter().filter(|file| is_media(&file.path)).count();
    let rivals = judged.iter().flatten().filter(|(evidence, _)| Some(*evidence) == best).count();
    if wanted.is_none() && media > 0 && media >= rivals + usize::from(has_listed) {
        // Pictures beside a table are its plots, or what it describes. Mere text beside them is their notes.
        if best.is_none_or(|best| best >= Evidence::Tar) && (media > 1 || rivals == 0) {
            return plain_files(candidates, Format::Media, base, options, notices);
        }
        notices.add(format!("{}: for its images or audio in place of the table, pass --format media", base.display()));
    }
    ensure!(best.is_some(), InvalidArgument, "the directory holds no files to import");
    let best_format = judged.iter().flatten().find(|(evidence, _)| Some(*evidence) == best).map(|(_, format)| *format);

    let mut kept = Vec::new();
    let mut skipped = Vec::new();
    for (file, judged) in candidates.into_iter().zip(judged) {
        let is_data = |(evidence, format): &(Evidence, Format)| {
            Some(*evidence) == best || (Some(*format) == best_format && is_unmarked_part(&file, *evidence))
        };
        match judged.filter(is_data) {
            Some((_, format)) => kept.push(Candidate { format: Some(format), ..file }),
            None if file.position.is_some() => kept.push(file),
            None => skipped.push(file.path.strip_prefix(base).unwrap_or(&file.path).to_owned()),
        }
    }
    note_skipped(&skipped, base, notices);
    Ok(kept)
}

fn note_skipped(skipped: &[PathBuf], base: &Path, notices: &mut Notices) {
    if !skipped.is_empty() {
        let (shown, more) = if skipped.len() > 5 { (&skipped[..5], " and more") } else { (skipped, "") };
        notices.add(format!("{}: left out {shown:?}{more}", base.display()));
    }
}

/// The files for a format that any text, or any bytes, can have.
fn plain_files(
    mut candidates: Vec<Candidate>,
    format: Format,
    base: &Path,
    options: &ImportOptions,
    notices: &mut Notices,
) -> Result<Vec<Candidate>> {
    let wants_media = format == Format::Media && candidates.iter().any(|file| is_media(&file.path));
    let wants_notes = candidates.iter().all(|file| is_note(&file.name()));
    let remote = candidates.iter().filter(|file| file.remote.is_some());
    let urls: HashSet<PathBuf> = remote.map(|file| file.path.to_path_buf()).collect();
    let is_there = |path: PathBuf| urls.contains(&path) || path.is_file();
    let is_data = |file: &Candidate| {
        if wants_media || is_media(&file.path) {
            return Ok(wants_media && is_media(&file.path));
        }
        let name = file.name();
        let extension = extension_of(&file.path);
        let is_spare = name.ends_with('~') || SPARE_EXTENSIONS.contains(&extension.as_str());
        let is_copy =
            COMPRESSED_ENDINGS.iter().any(|ending| name.ends_with(ending)) && is_there(file.path.with_extension(""));
        if is_spare || is_copy || ["resv", "lock", "crc"].contains(&&*extension) || (is_note(&name) && !wants_notes) {
            return Ok(false);
        }
        if format == Format::Media || extension == "txt" { Ok(true) } else { holds_text(file, options) }
    };
    let mut skipped = Vec::new();
    for file in &mut candidates {
        options.progress.advance(0)?;
        file.format = is_data(file).in_file(&file.path)?.then_some(format);
        if file.format.is_none() {
            skipped.push(file.path.strip_prefix(base).unwrap_or(&file.path).to_owned());
        }
    }
    candidates.retain(|file| file.format.is_some());
    ensure!(!candidates.is_empty(), InvalidArgument, "the directory holds no files to import as {format}");
    note_skipped(&skipped, base, notices);
    Ok(candidates)
}

fn holds_text(file: &Candidate, options: &ImportOptions) -> Result<bool> {
    const BYTES_JUDGED: u64 = 8 << 10;
    let bytes = decompressed(&file.source()?, &Progress::new())?;
    #[cfg(feature = "lines")]
    let bytes = crate::formats::text::decode(bytes, options.encoding.as_deref())?;
    let mut head = Vec::new();
    bytes.take(BYTES_JUDGED).read_to_end(&mut head).map_err(from_io)?;
    Ok(!head.contains(&0))
}

/// Whether an archive lies beside what was unpacked from it.
fn is_unpacked(archive: &Candidate) -> bool {
    let name = archive.name();
    let stem = name.rsplit_once(".tar").or(name.rsplit_once('.')).map_or(&*name, |(stem, _)| stem);
    [stem.to_owned(), format!("{stem}.txt")].iter().any(|name| archive.path.with_file_name(name).exists())
}

/// Whether a file of the data's format belongs to it without the extension, as Hive's `000000_0` does.
fn is_unmarked_part(file: &Candidate, evidence: Evidence) -> bool {
    let name = file.name().to_lowercase();
    let extension = extension_of(&file.path);
    match evidence {
        Evidence::Header => !name.ends_with('~') && !SPARE_EXTENSIONS.contains(&extension.as_str()),
        // Prose looks like CSV too, so only a part's name counts.
        Evidence::Text => {
            let number = name.strip_prefix("part").unwrap_or(&name).trim_start_matches(['-', '_', 'm', 'r']);
            extension.is_empty() && number.starts_with(|first: char| first.is_ascii_digit())
        }
        _ => false,
    }
}

fn evidence_for(
    file: &Candidate,
    wanted: Option<Format>,
    options: &ImportOptions,
) -> Result<Option<(Evidence, Format)>> {
    let name = file.name();
    let extension = extension_of(&file.path);
    if NEVER_DATA.contains(&extension.as_str()) {
        return Ok(None);
    }
    // Most `.json` files beside data are settings, so their extension is no evidence.
    let named = Format::of_extension(&extension).map(Format::for_import).filter(|_| extension != "json");
    let by_contents = detect(&file.source()?, options).ok();
    let is_binary = by_contents.is_some_and(|format| !format.is_text() && format != Format::Tokens);
    if named.is_none() && !is_binary && is_note(&name) {
        return Ok(None);
    }
    let if_bin = |otherwise| if extension == "bin" { Evidence::Header } else { otherwise };
    let judged = match (named, by_contents) {
        (Some(Format::Arrow), _) if name.starts_with("cache-") => Some((Evidence::CachedResult, Format::Arrow)),
        (Some(Format::WebDataset), _) | (None, Some(Format::WebDataset)) => {
            Some((if is_unpacked(file) { Evidence::Archive } else { Evidence::Tar }, Format::WebDataset))
        }
        (Some(named), _) => Some((Evidence::Extension, by_contents.filter(|_| wanted.is_none()).unwrap_or(named))),
        (None, Some(format)) if wanted.is_some_and(|wanted| wanted != format) => {
            wanted.map(|wanted| (Evidence::Format, wanted))
        }
        (None, Some(Format::Tokens)) => Some((if_bin(Evidence::Dtype), Format::Tokens)),
        (None, Some(format)) if format.is_text() && name.to_lowercase().ends_with(".zip") => {
            Some((Evidence::Archive, format))
        }
        (None, Some(format)) => Some((if format.is_text() { Evidence::Text } else { Evidence::Header }, format)),
        // Such a file may be a damaged shard, which must not be passed over.
        (None, None) if extension == "bin" && wanted.is_none() => Some((Evidence::Header, Format::Tokens)),
        (None, None) => wanted.map(|wanted| (if_bin(Evidence::Format), wanted)),
    };
    Ok(judged.filter(|(_, format)| wanted.is_none_or(|wanted| wanted == *format)))
}

/// `README_first.txt`, `LICENSE-MIT` and `license.txt` are notes, and `license_plates.txt` is not.
fn is_note(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name);
    let first_word = stem.split(|letter: char| !letter.is_alphabetic()).next().unwrap_or(stem);
    match first_word.to_lowercase().as_str() {
        "readme" => true,
        "license" | "licence" | "licenses" => first_word == stem || !first_word.contains(char::is_lowercase),
        _ => ["dataset_info.json", "dataset_infos.json", "dataset_dict.json"].contains(&name),
    }
}
