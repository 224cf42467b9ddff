//! Writing files again, so that all of a dataset's have the same types.
//!
//! Writers that do not know of each other number their categories differently, pick their own units of time, and guess
//! the type of a column in which they see no value. Reads convert nothing, so a commit has to.

use std::collections::HashSet;

use super::layout::{Directory, PartName};
use super::manifest::{Entry, Manifest, extended_id};
use super::merge::{has_same_type, merged};
use super::part::Part;
use super::snapshot::{entry_of, open_part};
use crate::batch::dotted::{holder, spread};
use crate::batch::reconcile::{Contents, keeps_names, retyped};
use crate::batch::times::refined;
use crate::dataset::typed_writer::{TypedWriter, contents_of, open_for_copying};
use crate::dataset::{ContentId, Dataset, Field, Schema, WriteOptions};
use crate::error::{InFile, err};
use crate::table::FileSet;
use crate::{DType, Progress, Result};

/// A copy's name differs from its original's only in this many bytes at the start. So a commit that is repeated knows
/// its parts again, even if they have been copied since.
const COPY_MARK_BYTES: usize = 4;

/// What a file's name shares with those of its copies.
pub(super) type Lineage = [u8; 16 - COPY_MARK_BYTES];

pub(super) fn lineage(name: PartName) -> Lineage {
    name.0[COPY_MARK_BYTES..].try_into().expect("the rest of the name")
}

/// Removes the parts for which a manifest names copies.
pub(super) fn discard_copied(directory: &Directory, parts: &[Part], manifest: &Manifest) {
    for part in parts.iter().filter(|part| manifest.entries.iter().all(|entry| entry.name != part.name)) {
        let _ = directory.store.remove(&directory.part(part.name));
    }
}

/// The copies that one attempt at a commit has made. They are removed unless it gets as far as its manifest.
pub(super) struct Retyping<'a> {
    directory: &'a Directory,
    progress: &'a Progress,
    copies: Vec<PartName>,
}

impl<'a> Retyping<'a> {
    /// Adds `parts`, or copies of them, to a manifest. Its own files are copied only if a column gets its first values.
    pub(super) fn run(
        directory: &'a Directory,
        progress: &'a Progress,
        manifest: Manifest,
        parts: &[&Part],
    ) -> Result<Manifest> {
        let parts: Vec<_> = parts.iter().map(|part| (part.name, part.id)).collect();
        let mut retyping = Self { directory, progress, copies: Vec::new() };
        let manifest = retyping.extend(manifest, &parts)?;
        directory.store.sync_directory(&directory.parts()).in_file(directory.parts())?;
        retyping.copies.clear();
        Ok(manifest)
    }

    fn extend(&mut self, mut manifest: Manifest, parts: &[(PartName, ContentId)]) -> Result<Manifest> {
        let old = self.directory.entries_from(&manifest, 0)?;
        let old: Vec<_> = old.iter().map(|entry| (entry.name, ContentId(entry.id))).collect();
        let schema = self.common_schema(&manifest.schema, &old, parts)?;
        let is_kept = |(old, new): (&Field, &Field)| old.name == new.name && has_same_type(old, new);
        let keeps_types = manifest.schema.fields().iter().zip(schema.fields()).all(is_kept);
        manifest.schema = schema;
        if !keeps_types {
            manifest = Manifest { id: [0; 16], bases: Vec::new(), entries: Vec::new(), ..manifest };
        }
        for &(name, id) in old.iter().filter(|_| !keeps_types).chain(parts) {
            self.add(&mut manifest, name, id).in_file(self.directory.part(name))?;
        }
        Ok(manifest)
    }

    /// Each column has the type of the first file with values in it. A new dataset gets the finest unit of time.
    fn common_schema(
        &self,
        dataset: &Schema,
        old: &[(PartName, ContentId)],
        parts: &[(PartName, ContentId)],
    ) -> Result<Schema> {
        let mut schema = dataset.clone();
        let mut disputed = HashSet::new();
        for &(name, id) in parts {
            let part = self.open(name, id)?;
            if schema.fields().is_empty() {
                schema = part.schema().clone();
            }
            schema = spread(&schema, part.schema())?.unwrap_or(schema);
            let differs =
                |theirs: &&Field| holder(&schema, theirs.name()).is_some_and(|ours| !has_same_type(ours, theirs));
            disputed.extend(part.schema().fields().iter().filter(differs).map(|theirs| theirs.name.clone()));
        }
        let disputed: Vec<usize> = disputed.iter().filter_map(|name| schema.find(name)).collect();
        let mut contents = vec![Contents::NoRows; schema.fields().len()];
        for (number, &(name, id)) in old.iter().chain(parts).enumerate() {
            let is_settled = |position: &usize| contents[*position] == Contents::Values && !dataset.fields().is_empty();
            if disputed.iter().all(is_settled) {
                break;
            }
            let file = self.open(name, id)?;
            for &position in &disputed {
                let ours = &schema.fields()[position];
                let Some(theirs) = holder(file.schema(), ours.name()) else { continue };
                let found = contents_of(&file, ours.name())?;
                // A dataset without rows has its types by choice.
                let may_change =
                    dataset.fields().is_empty() || (number >= old.len() && contents[position] != Contents::NoRows);
                let says_more = found > contents[position] && !has_same_type(ours, theirs);
                let finer = refined(ours.logical_type(), theirs.logical_type()).filter(|_| dataset.fields().is_empty());
                if may_change && says_more && !keeps_names(ours, theirs) {
                    schema.update(position, |ours| retyped(&ours, theirs))?;
                } else if let Some(logical_type) = finer.filter(|_| found == Contents::Values) {
                    schema.update(position, |ours| Field { dtype: DType::I64, logical_type, ..ours })?;
                }
                contents[position] = contents[position].max(found);
            }
        }
        Ok(schema)
    }

    fn add(&mut self, manifest: &mut Manifest, name: PartName, id: ContentId) -> Result<()> {
        let file = self.open(name, id)?;
        let retype = |theirs: &Field| match manifest.schema.field(theirs.name()) {
            Ok(ours) if !has_same_type(ours, theirs) => retyped(theirs, ours),
            _ => theirs.clone(),
        };
        let spread = spread(file.schema(), &manifest.schema)?;
        let schema = Schema::new(spread.as_ref().unwrap_or(file.schema()).fields().iter().map(retype))?;
        // Other columns than the dataset's are refused before anything is copied.
        merged(&manifest.schema, &schema)?;
        let (name, id) = if schema == *file.schema() { (name, id) } else { self.copy(name, &file, schema)? };
        let (entry, schema) = self.describe(name, id)?;
        manifest.schema = merged(&manifest.schema, &schema)?;
        manifest.metadata.extend(file.metadata()?);
        manifest.id = extended_id(manifest.id, &entry);
        manifest.entries.push(entry);
        Ok(())
    }

    fn copy(&mut self, original: PartName, source: &Dataset, schema: Schema) -> Result<(PartName, ContentId)> {
        let mut name = PartName::random();
        name.0[COPY_MARK_BYTES..].copy_from_slice(&lineage(original));
        let mut audience = self.directory.audience()?;
        if !source.is_remote() {
            audience.narrow(source.path(), &source.path().metadata()?);
        }
        let file = self.directory.store.create(&self.directory.part(name), source.path(), &audience)?;
        let options = WriteOptions::new().alignment(source.files().get(0)?.alignment()).progress(self.progress);
        let mut writer = TypedWriter::new(file, &source.with_own_codecs(options)?)?;
        writer.set_schema(schema)?;
        writer.copy(source)?;
        let (mut file, summary) = writer.finish()?;
        if !file.claim_name()? {
            return Err(err!(Changed, "another writer has taken this name").in_file(self.directory.part(name)));
        }
        self.copies.push(name);
        Ok((name, summary.id))
    }

    fn describe(&self, name: PartName, id: ContentId) -> Result<(Entry, Schema)> {
        let file = open_part(self.directory, name, id, None, &self.directory.read_context()?)?;
        Ok((entry_of(name, &file), file.schema().clone()))
    }

    fn open(&self, name: PartName, id: ContentId) -> Result<Dataset> {
        self.progress.advance(0).in_file(self.directory.root())?;
        self.describe(name, id)?;
        open_for_copying(&self.directory.part(name), &self.directory.storage)
    }
}

impl Drop for Retyping<'_> {
    fn drop(&mut self) {
        for &name in &self.copies {
            let _ = self.directory.store.remove(&self.directory.part(name));
        }
    }
}
