//! How a dataset was made of others.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use super::files::Files;
use super::{ContentId, Metadata, Schema};

/// What a derived dataset has in place of files of its own. A selection of its columns shares it.
pub(super) struct Derivation {
    pub(super) id: ContentId,
    /// The steps from the stored dataset that is furthest away.
    pub(super) depth: usize,
    pub(super) schema: Schema,
    /// The rows' share of their files.
    pub(super) bytes: u64,
    /// The stored datasets that it reads.
    pub(super) stored: Vec<(PathBuf, Arc<Files>)>,
    pub(super) mixture: Option<Mixture>,
    /// Entries that are laid over the metadata of the first source's files.
    pub(super) metadata: Metadata,
}

impl Derivation {
    pub(super) fn distinct(stored: impl Iterator<Item = (PathBuf, Arc<Files>)>) -> Vec<(PathBuf, Arc<Files>)> {
        let mut seen = HashSet::new();
        stored.filter(|(_, files)| seen.insert(Arc::as_ptr(files))).collect()
    }
}

/// How loaders draw from the sources of a dataset's table.
pub(crate) struct Mixture {
    pub(crate) sources: Vec<(String, ContentId)>,
    /// Without them, each source weighs its number of rows.
    pub(crate) weights: Option<Vec<u64>>,
    /// Without a number, an epoch is as long as all the sources.
    pub(crate) epoch_rows: Option<u64>,
}

/// The hash that becomes a derived dataset's id. Saved loader states hold those, so what goes in may never change.
pub(crate) struct Recipe(Xxh3);

impl Recipe {
    pub(crate) fn new(kind: &str) -> Self {
        Self(Xxh3::new()).bytes(kind)
    }

    pub(crate) fn number(mut self, number: u64) -> Self {
        self.0.update(&number.to_le_bytes());
        self
    }

    pub(crate) fn numbers(mut self, numbers: impl IntoIterator<Item = u64>) -> Self {
        numbers.into_iter().for_each(|number| self.0.update(&number.to_le_bytes()));
        self
    }

    pub(crate) fn bytes(self, bytes: impl AsRef<[u8]>) -> Self {
        let mut recipe = self.number(bytes.as_ref().len() as u64);
        recipe.0.update(bytes.as_ref());
        recipe
    }

    pub(super) fn names(self, schema: &Schema) -> Self {
        let fields = schema.fields();
        fields.iter().fold(self.number(fields.len() as u64), |recipe, field| recipe.bytes(field.name()))
    }

    pub(crate) fn id(&self) -> ContentId {
        ContentId::of(&self.0)
    }
}
