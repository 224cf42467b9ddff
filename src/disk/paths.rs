//! What a path stands for.

use std::io;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::{InFile, err};
use crate::url::is_url;

/// Linux follows no more.
const MOST_LINKS: usize = 40;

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
