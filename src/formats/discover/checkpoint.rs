//! Sharded checkpoints, whose index says which safetensors file holds each tensor.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use crate::disk::open_regular;
use crate::error::{InFile, ensure, err};
use crate::formats::ArrayFile;
use crate::{ErrorKind, Result};

/// As for the header of a safetensors file.
const MOST_BYTES: u64 = 100_000_000;

/// The shards of a checkpoint, given its index, such as `model.safetensors.index.json`, or the folder with that.
/// `None` if the path is neither.
///
/// Fails unless every shard is there and holds the tensors that the index gives it.
pub fn checkpoint_shards(path: impl AsRef<Path>) -> Result<Option<Vec<PathBuf>>> {
    let path = path.as_ref();
    if !path.is_dir() {
        return single_file_of(path).map(|_| listed_shards(path)).transpose();
    }
    let mut indexes = Vec::new();
    for entry in path.read_dir().in_file(path)? {
        let index = entry.in_file(path)?.path();
        indexes.extend(single_file_of(&index).map(|single| (index, single)));
    }
    indexes.sort();
    let (index, single) = match &indexes[..] {
        [] => return Ok(None),
        [only] => only,
        [(first, _), (second, _), ..] => {
            let error = err!(Ambiguous, "{first:?} and {second:?} are both indexes of checkpoints; name one");
            return Err(error.in_file(path));
        }
    };
    // A save in one file leaves the index of an earlier save behind, and a save in shards the earlier file.
    if single.exists() {
        let others: Vec<PathBuf> = tensors_by_shard(index).in_file(index)?.into_keys().collect();
        if !others.contains(single) {
            if others.iter().all(|shard| shard.symlink_metadata().is_err()) {
                return Ok(Some(vec![single.clone()]));
            }
            return Err(err!(Ambiguous, "{single:?} and {index:?} are different checkpoints; name one").in_file(path));
        }
    }
    listed_shards(index).map(Some)
}

/// For an index, the file that would hold its checkpoint unsharded. `model.safetensors.index.fp16.json` gives
/// `model.fp16.safetensors`.
fn single_file_of(index: &Path) -> Option<PathBuf> {
    let name = index.file_name()?.to_str().filter(|name| !name.starts_with('.'))?;
    let (stem, variant) = name.strip_suffix(".json")?.split_once(".safetensors.index")?;
    Some(index.with_file_name(format!("{stem}{variant}.safetensors")))
}

fn listed_shards(index: &Path) -> Result<Vec<PathBuf>> {
    let shards = tensors_by_shard(index).in_file(index)?;
    for (shard, tensors) in &shards {
        if shard.try_exists().is_ok_and(|exists| !exists) {
            let error = err!(Truncated, "this shard is missing, but {} lists it", index.display());
            return Err(error.in_file(shard));
        }
        let file = ArrayFile::open(shard)?;
        let is_absent = |name: &&String| file.describe(name).is_err_and(|error| error.kind() == ErrorKind::UnknownName);
        if let Some(name) = tensors.iter().find(is_absent) {
            return Err(err!(Malformed, "this shard lacks {name:?}, which {} gives it", index.display()).in_file(shard));
        }
    }
    Ok(shards.into_keys().collect())
}

fn tensors_by_shard(index: &Path) -> Result<BTreeMap<PathBuf, Vec<String>>> {
    let (file, _) = open_regular(index)?;
    ensure!(file.metadata()?.len() <= MOST_BYTES, Limit, "an index has at most {MOST_BYTES} bytes");
    let contents: Value = serde_json::from_reader(BufReader::new(file))
        .map_err(|error| err!(Malformed, "the checkpoint's index is damaged: {error}"))?;
    let mut shards: BTreeMap<PathBuf, Vec<String>> = BTreeMap::new();
    for (tensor, shard) in contents["weight_map"].as_object().into_iter().flatten() {
        let name = Path::new(shard.as_str().ok_or_else(|| err!(Malformed, "the shard of {tensor:?} is no name"))?);
        let is_inside = name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_inside && name.file_name().is_some(), Malformed, "the shard {name:?} lies outside the folder");
        shards.entry(index.parent().unwrap_or(Path::new("")).join(name)).or_default().push(tensor.clone());
    }
    ensure!(!shards.is_empty(), Malformed, "the checkpoint's index has no weight_map, or an empty one");
    Ok(shards)
}
