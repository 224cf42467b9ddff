//! Telling a folder's data from its notes and settings.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::candidate::Candidate;
use crate::Result;
use crate::error::ensure;
use crate::formats::detect::detect;
use crate::formats::notices::Notices;
use crate::formats::source::{COMPRESSED_ENDINGS, Source, extension_of};
use crate::formats::{Format, ImportOptions};

/// Why a file is taken for data, best first. The best that any file has is what the others need too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    Extension,
    Header,
    /// Hugging Face keeps the results of `map` beside the rows that they came from.
    CachedResult,
    /// Any bytes can be tokens.
    Dtype,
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
    let unprejudiced = ImportOptions { format: None, ..options.clone() };
    let wanted = options.format.map(Format::for_import);
    let paths: HashSet<&PathBuf> = candidates.iter().map(|file| &file.path).collect();
    let is_compressed_copy = |file: &Candidate| {
        let name = file.name().to_lowercase();
        COMPRESSED_ENDINGS.iter().any(|ending| name.ends_with(ending)) && paths.contains(&file.path.with_extension(""))
    };
    let judge = |file: &Candidate| match file.position {
        Some(_) => Ok(None),
        None if is_compressed_copy(file) => Ok(None),
        None => evidence_for(file, wanted, &unprejudiced),
    };
    let judged: Vec<Option<(Evidence, Format)>> = candidates.iter().map(judge).collect::<Result<_>>()?;
    let has_listed = candidates.iter().any(|file| file.position.is_some());
    let best =
        judged.iter().flatten().map(|(evidence, _)| *evidence).chain(has_listed.then_some(Evidence::Extension)).min();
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
    if !skipped.is_empty() {
        let (shown, more) = if skipped.len() > 5 { (&skipped[..5], " and more") } else { (&skipped[..], "") };
        notices.add(format!("{}: left out {shown:?}{more}", base.display()));
    }
    Ok(kept)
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
    let by_contents = detect(&Source::new(&file.path)?, options).ok();
    let is_binary = by_contents.is_some_and(|format| !format.is_text() && format != Format::Tokens);
    if named.is_none() && !is_binary && is_note(&name) {
        return Ok(None);
    }
    let if_bin = |otherwise| if extension == "bin" { Evidence::Header } else { otherwise };
    let judged = match (named, by_contents) {
        (Some(Format::Arrow), _) if name.starts_with("cache-") => Some((Evidence::CachedResult, Format::Arrow)),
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
