//! Finding the store that a path or a URL leads to.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::interface::{Purpose, Store};
use super::local::LocalStore;
use super::options::StorageOptions;
use crate::Result;
use crate::disk::absolute;
use crate::url::is_url;

/// Contacts nothing.
pub(crate) fn store_at(path: &Path, options: &StorageOptions, purpose: Purpose) -> Result<Arc<dyn Store>> {
    if is_url(path) {
        return remote_store(path, options, purpose);
    }
    Ok(Arc::new(LocalStore::new(&purpose)))
}

/// A path that a later change of working directory cannot redirect.
pub(crate) fn fixed_path(path: &Path) -> Result<PathBuf> {
    if is_url(path) { Ok(path.to_owned()) } else { absolute(path) }
}

#[cfg(feature = "object-store")]
fn remote_store(path: &Path, options: &StorageOptions, purpose: Purpose) -> Result<Arc<dyn Store>> {
    Ok(Arc::new(super::remote::RemoteStore::new(path, options, purpose)?))
}

#[cfg(not(feature = "object-store"))]
fn remote_store(path: &Path, _: &StorageOptions, _: Purpose) -> Result<Arc<dyn Store>> {
    let advice = "turn on the feature object-store, or start the path with ./ if it is local";
    Err(crate::error::err!(Unsupported, "this is a URL, and this build reads only local paths; {advice}").in_file(path))
}
