//! Shards that are numbered, as in `train-00002-of-00008.parquet`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::candidate::Candidate;
use crate::Result;
use crate::error::err;
use crate::formats::notices::Notices;

/// The Hub once put a hash of this many digits after the count.
const HASH_DIGITS: usize = 16;

pub(super) struct Shard<'a> {
    pub(super) prefix: &'a str,
    number: usize,
    count: usize,
    has_hash: bool,
}

impl<'a> Shard<'a> {
    pub(super) fn of(name: &'a str) -> Option<Self> {
        let is_digit = |letter: char| letter.is_ascii_digit();
        let (before, after) = name.rsplit_once("-of-")?;
        let unnumbered = before.trim_end_matches(is_digit);
        let rest = after.trim_start_matches(is_digit);
        let hash = rest.strip_prefix('-').and_then(|rest| rest.split('.').next()).unwrap_or_default();
        Some(Self {
            prefix: unnumbered.strip_suffix(['-', '.', '_'])?,
            number: before[unnumbered.len()..].parse().ok()?,
            count: after[..after.len() - rest.len()].parse().ok()?,
            has_hash: hash.len() == HASH_DIGITS && hash.chars().all(|digit| digit.is_ascii_hexdigit()),
        })
    }
}

/// The shards of one folder that have one prefix.
struct Series<'a> {
    first: &'a Candidate,
    count: usize,
    by_number: BTreeMap<usize, &'a Candidate>,
}

/// Refuses the shards of different writes. Without a list, nothing says which are new.
pub(super) fn check(files: &[Candidate], notices: &mut Notices) -> Result<()> {
    let mut all: BTreeMap<PathBuf, Series<'_>> = BTreeMap::new();
    for file in files.iter().filter(|file| !file.is_named && file.position.is_none()) {
        let name = file.name();
        let Some(shard) = Shard::of(&name) else { continue };
        let new = Series { first: file, count: shard.count, by_number: BTreeMap::new() };
        let series = all.entry(file.path.with_file_name(format!("{}-", shard.prefix))).or_insert(new);
        let twin = series.by_number.insert(shard.number, file).filter(|twin| shard.has_hash && twin.path != file.path);
        if let Some(other) = twin.or((shard.count != series.count).then_some(series.first)) {
            let advice = "remove the stale ones, or name the files";
            let error = err!(Ambiguous, "this shard and {:?} come from different writes; {advice}", other.name());
            return Err(error.in_file(&file.path));
        }
    }
    for Series { first, count, by_number } in all.into_values().filter(|series| series.by_number.len() < series.count) {
        // Some of the rows are still rows, but some of the tensors are no model.
        if first.name().ends_with(".safetensors") {
            let start = usize::from(!by_number.contains_key(&0));
            let missing = (start..).find(|number| !by_number.contains_key(number)).unwrap_or(count);
            let error = err!(Truncated, "shard {missing} of these {count} is missing; to do without, name the files");
            return Err(error.in_file(&first.path));
        }
        notices.add(format!("{}: only {} of these {count} shards are imported", first.path.display(), by_number.len()));
    }
    Ok(())
}
