//! Reading a directory's manifests, while commits add them and vacuums remove them.

use std::sync::OnceLock;

use super::layout::{Directory, vanished};
use super::manifest::{Base, Entry, Manifest};
use crate::error::{InFile, err};
use crate::parallel::for_each;
use crate::store::REQUESTS_AT_ONCE;
use crate::{ErrorKind, Result};

impl Directory {
    pub(crate) fn read_manifest(&self, number: u64) -> Result<Manifest> {
        let path = self.manifest(number);
        Manifest::read(&*self.store, &path, number).map_err(vanished).in_file(path)
    }

    pub(super) fn read_base(&self, base: &Base) -> Result<Vec<Entry>> {
        let manifest = self.read_manifest(base.number)?;
        if manifest.as_base() != *base {
            let error = err!(Changed, "this is not the manifest that the current one builds on");
            return Err(error.in_file(self.manifest(base.number)));
        }
        Ok(manifest.entries)
    }

    /// The entries of the dataset's files from number `first` on. Bases that lie before it are not read.
    pub(crate) fn entries_from(&self, manifest: &Manifest, first: u64) -> Result<Vec<Entry>> {
        let mut skip = first as usize;
        let mut wanted = Vec::new();
        for base in &manifest.bases {
            if skip < base.files as usize {
                wanted.push((base, skip, OnceLock::new()));
            }
            skip = skip.saturating_sub(base.files as usize);
        }
        for_each(wanted.len(), if self.store.is_remote() { REQUESTS_AT_ONCE } else { 1 }, |position| {
            let (base, _, entries) = &wanted[position];
            self.read_base(base).map(|read| _ = entries.set(read))
        })?;
        let mut entries = Vec::new();
        for (_, skip, read) in wanted {
            entries.extend_from_slice(&read.into_inner().unwrap_or_default()[skip..]);
        }
        entries.extend(manifest.entries.iter().skip(skip));
        Ok(entries)
    }

    /// Runs `read` on the current manifest, if there is one, and again on a newer one if it fails: what an outdated
    /// manifest needs may be removed at any time.
    pub(crate) fn with_current<T>(&self, mut read: impl FnMut(Manifest) -> Result<T>) -> Result<Option<T>> {
        let mut number = self.newest()?;
        while number > 0 {
            match self.read_manifest(number).and_then(&mut read) {
                Ok(value) => return Ok(Some(value)),
                // A store that is out of reach would only be waited for again.
                Err(error) if self.store.is_remote() && error.kind() != ErrorKind::Changed => return Err(error),
                Err(error) => {
                    let tried = std::mem::replace(&mut number, self.newest()?);
                    if number <= tried {
                        return Err(error);
                    }
                }
            }
        }
        Ok(None)
    }
}
