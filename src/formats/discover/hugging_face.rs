//! The lists of shards that Hugging Face's `datasets` writes.

use std::io::BufReader;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::candidate::Candidate;
use crate::Result;
use crate::disk::open_regular;
use crate::error::{InFile, ensure, err};

/// Larger files of these names are someone's data.
const MOST_BYTES: u64 = 64 << 20;

/// `None` unless the folder is a saved `Dataset` or `DatasetDict`, or the cache of `load_dataset`.
pub(super) fn shards(root: &Path) -> Result<Option<Vec<Candidate>>> {
    if let Some(Value::Array(splits)) = read(&root.join("dataset_dict.json"))?.get("splits") {
        let mut shards = Vec::new();
        for split in splits.iter().filter_map(Value::as_str) {
            let folder = root.join(split);
            // A split that was removed to save room is an error only if it is chosen.
            let names = if folder.exists() { saved_shards(&folder)? } else { Some(vec!["state.json".into()]) };
            let names = names.ok_or_else(|| err!(Malformed, "the split has no list of shards").in_file(&folder))?;
            shards.extend(names.iter().map(|name| in_split(Path::new(split).join(name), split)));
        }
        return Ok(Some(shards));
    }
    if !root.join("dataset_info.json").is_file() {
        return Ok(None);
    }
    match saved_shards(root)? {
        Some(names) => Ok(Some(names.into_iter().map(Candidate::at).collect())),
        None => cached_shards(root),
    }
}

fn in_split(path: PathBuf, split: &str) -> Candidate {
    Candidate { stated_split: Some(split.into()), ..Candidate::at(path) }
}

/// What `save_to_disk` wrote last.
fn saved_shards(folder: &Path) -> Result<Option<Vec<PathBuf>>> {
    let path = folder.join("state.json");
    let state = read(&path)?;
    let names = |files: &Vec<Value>| {
        let is_reordered = state["_indices_data_files"].as_array().is_some_and(|files| !files.is_empty());
        ensure!(
            !is_reordered,
            Unsupported,
            "the rows are picked by a file of indices; load and save the dataset again"
        );
        let names: Option<_> = files.iter().map(|file| file["filename"].as_str().map(PathBuf::from)).collect();
        names.ok_or_else(|| err!(Malformed, "an entry of _data_files lacks its filename"))
    };
    state["_data_files"].as_array().map(names).transpose().in_file(&path)
}

/// `load_dataset` names a shard `DATASET-SPLIT.arrow` or `DATASET-SPLIT-00000-of-00002.arrow`.
fn cached_shards(root: &Path) -> Result<Option<Vec<Candidate>>> {
    let info = read(&root.join("dataset_info.json"))?;
    let Some(splits) = info["splits"].as_object() else { return Ok(None) };
    let mut endings = Vec::new();
    for (split, details) in splits {
        match details["shard_lengths"].as_array().map_or(1, Vec::len) {
            0 | 1 => endings.push((split, format!("-{split}.arrow"))),
            count => {
                endings.extend((0..count).map(|shard| (split, format!("-{split}-{shard:05}-of-{count:05}.arrow"))))
            }
        }
    }
    // The files spell the dataset's name in snake case.
    let letters = |name: &str| name.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
    let Some(dataset) = info["dataset_name"].as_str().or(info["builder_name"].as_str()).map(letters) else {
        return Ok(None);
    };
    let prefix = root.read_dir()?.flatten().find_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let mut prefixes = endings.iter().filter_map(|(_, ending)| name.strip_suffix(ending));
        prefixes.find(|prefix| letters(prefix) == dataset).map(str::to_owned)
    });
    Ok(prefix.map(|prefix| {
        endings.iter().map(|(split, ending)| in_split(format!("{prefix}{ending}").into(), split)).collect()
    }))
}

/// `Null` if there is no such file.
fn read(path: &Path) -> Result<Value> {
    if !path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MOST_BYTES) {
        return Ok(Value::Null);
    }
    let (file, _) = open_regular(path)?;
    serde_json::from_reader(BufReader::new(file))
        .map_err(|error| err!(Malformed, "the list of the dataset's shards is damaged: {error}").in_file(path))
}
