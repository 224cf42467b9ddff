//! What a path stands for.

use std::io;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::{InFile, err};

/// Linux follows no more.
const MOST_LINKS: usize = 40;

/// Recognised with one slash too, which is what Python's `pathlib` leaves of a URL's two.
const COMMON_SCHEMES: [&str; 13] =
    ["abfs", "abfss", "az", "file", "ftp", "gcs", "gs", "hdfs", "hf", "http", "https", "s3", "s3a"];

/// The system would take a URL for a path below a folder such as `s3:`.
pub(crate) fn is_url(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let Some((scheme, rest)) = text.split_once(":/") else { return false };
    // One letter is a drive.
    let is_scheme = scheme.len() > 1
        && scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter));
    is_scheme && (rest.starts_with('/') || COMMON_SCHEMES.contains(&scheme))
}

pub(crate) fn check_local(path: &Path) -> Result<()> {
    if is_url(path) {
        let advice = "copy or mount the data, or start the path with ./ if it is local";
        return Err(err!(Unsupported, "this is a URL, and only a local path will do here; {advice}").in_file(path));
    }
    Ok(())
}

/// A local path that a later change of working directory cannot redirect.
pub(crate) fn absolute(path: &Path) -> Result<PathBuf> {
    check_local(path)?;
    std::path::absolute(path).in_file(path)
}

/// The absolute path of the file that a write to `path` reaches: itself, or where it links to. That need not exist.
pub(crate) fn destination(path: &Path) -> Result<PathBuf> {
    let mut place = absolute(path)?;
    for _ in 0..MOST_LINKS {
        let Ok(target) = std::fs::read_link(&place) else { break };
        // The system refuses a loop, and may refuse a stranger's link in a shared directory.
        match std::fs::metadata(&place) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error).in_file(path),
            _ => place.pop(),
        };
        place.push(target);
    }
    Ok(place)
}
