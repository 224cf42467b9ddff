//! Reading a directory's manifests, while commits add them and vacuums remove them.

use super::layout::{Directory, vanished};
use super::manifest::{Base, Entry, Manifest};
use crate::Result;
use crate::error::{InFile, err};

impl Directory {
    pub(crate) fn read_manifest(&self, number: u64) -> Result<Manifest> {
        let path = self.manifest(number);
        Manifest::read(&path, number).map_err(vanished).in_file(path)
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
        let (mut entries, mut skip) = (Vec::new(), first as usize);
        for base in &manifest.bases {
            if skip < base.files as usize {
                entries.extend_from_slice(&self.read_base(base)?[skip..]);
            }
            skip = skip.saturating_sub(base.files as usize);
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
