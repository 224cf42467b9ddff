//! The user's settings for an object store.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

/// How to reach the object store behind a URL, and where to keep copies of what is read from it. Local paths ignore it.
///
/// URLs need the feature `object-store`; docs/object-stores.md lists the settings. Their values may be secrets, so
/// `Debug` shows only their names.
///
/// ```no_run
/// use resview::Dataset;
/// use resview::dataset::{OpenOptions, StorageOptions};
///
/// let storage = StorageOptions::new().set("region", "eu-west-1").cache("/nvme/cache").cache_limit(200 << 30);
/// let dataset = Dataset::open_with("s3://bucket/train", &OpenOptions::new().storage(&storage))?;
/// # Ok::<(), resview::Error>(())
/// ```
#[derive(Clone)]
pub struct StorageOptions {
    pub(super) settings: BTreeMap<String, String>,
    pub(super) cache: Option<PathBuf>,
    pub(super) cache_limit: u64,
}

impl Default for StorageOptions {
    fn default() -> Self {
        Self { settings: BTreeMap::new(), cache: None, cache_limit: 100 << 30 }
    }
}

impl StorageOptions {
    /// The defaults: settings from the environment, and no cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// One setting, such as `endpoint`, `region` or `access_key_id`. It wins over the environment.
    #[must_use]
    pub fn set(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.insert(name.into().to_ascii_lowercase(), value.into());
        self
    }

    /// Keeps what is read in this directory, for later epochs and for this user's other processes.
    #[must_use]
    pub fn cache(self, directory: impl AsRef<Path>) -> Self {
        Self { cache: Some(directory.as_ref().to_owned()), ..self }
    }

    /// The most bytes in the cache, over all its datasets. Default: 100 GiB.
    #[must_use]
    pub fn cache_limit(self, cache_limit: u64) -> Self {
        Self { cache_limit, ..self }
    }

    pub(crate) fn has_cache(&self) -> bool {
        self.cache.is_some()
    }

    pub(crate) fn without_cache(&self) -> Self {
        Self { cache: None, ..self.clone() }
    }
}

impl fmt::Debug for StorageOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StorageOptions")
            .field("settings", &self.settings.keys())
            .field("cache", &self.cache)
            .field("cache_limit", &self.cache_limit)
            .finish()
    }
}
