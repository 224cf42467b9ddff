//! Making and listing directories.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::sys;

/// Makes an absolute path a directory, durably, with any ancestors that are missing.
pub(crate) fn create_directories(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), create_directories)?;
    match std::fs::create_dir(path) {
        Err(error) if !path.is_dir() => Err(error),
        _ => sync_parent(path),
    }
}

/// Makes the entry of an absolute path durable, unless its directory is closed to this user.
pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    match path.parent().map_or(Ok(()), sys::sync_directory) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        result => result,
    }
}

/// What `recognise` makes of the names in a directory, in no order. A missing directory is empty.
pub(crate) fn list<T>(directory: &Path, mut recognise: impl FnMut(&str) -> Option<T>) -> io::Result<Vec<T>> {
    let entries = match std::fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    entries.filter_map(|entry| entry.map(|entry| recognise(entry.file_name().to_str()?)).transpose()).collect()
}
