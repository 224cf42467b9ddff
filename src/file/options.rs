//! Choices for opening and for writing.

use std::collections::BTreeMap;

use super::layout::{MAX_ALIGNMENT, MIN_ALIGNMENT};
use crate::codec::Compression;
use crate::error::{ensure, err};
use crate::store::{IoMode, StorageOptions};
use crate::{Progress, Result};

/// How to open a dataset.
#[derive(Clone, Debug)]
pub struct OpenOptions {
    pub(crate) io: IoMode,
    pub(crate) checksums: bool,
    pub(crate) storage: StorageOptions,
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self { io: IoMode::Auto, checksums: true, storage: StorageOptions::new() }
    }
}

impl OpenOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How bytes reach memory. Default: [`IoMode::Auto`].
    #[must_use]
    pub fn io(self, io: IoMode) -> Self {
        Self { io, ..self }
    }

    /// With `false`, reads skip the checksums of rows and arrays, and damage shows as wrong values. The index is
    /// still checked, and [`verify`](crate::Dataset::verify) still checks everything.
    #[must_use]
    pub fn checksums(self, checksums: bool) -> Self {
        Self { checksums, ..self }
    }

    /// How to reach a URL. What comes from one is always verified, and the [mode](Self::io) plays no part.
    #[must_use]
    pub fn storage(self, storage: &StorageOptions) -> Self {
        Self { storage: storage.clone(), ..self }
    }
}

/// The codec of each column and named array.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Codecs {
    usual: Option<Compression>,
    by_name: BTreeMap<String, Compression>,
}

impl Codecs {
    pub(super) fn of(&self, name: &str) -> Compression {
        with_prefixes(name).find_map(|name| self.by_name.get(name).copied()).or(self.usual).unwrap_or_default()
    }

    /// Each with the name that it is for; the usual one with an empty name.
    pub(crate) fn choices(&self) -> impl Iterator<Item = (&str, Compression)> {
        self.by_name.iter().map(|(name, codec)| (name.as_str(), *codec)).chain(self.usual.map(|codec| ("", codec)))
    }

    fn all(&self) -> impl Iterator<Item = Compression> {
        self.choices().map(|(_, codec)| codec)
    }

    /// Whether any was asked for, even [`Compression::None`].
    pub(crate) fn are_chosen(&self) -> bool {
        self.all().next().is_some()
    }

    pub(crate) fn compress_any(&self) -> bool {
        self.all().any(|codec| codec != Compression::None)
    }

    /// Fails if a codec was chosen for a name that stands for none of these.
    pub(crate) fn check_used<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<()> {
        let mut unused = self.by_name.clone();
        names.flat_map(with_prefixes).for_each(|name| _ = unused.remove(name));
        unused.keys().try_for_each(|name| {
            Err(err!(UnknownName, "a compression is given for {name:?}, but no column or array has that name"))
        })
    }
}

/// `a.b.c`, `a.b` and `a`.
fn with_prefixes(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| name.rsplit_once('.').map(|(prefix, _)| prefix))
}

/// How to write a dataset.
#[derive(Clone, Debug)]
pub struct WriteOptions {
    /// `None` leaves it to the number of columns.
    pub(crate) page_bytes: Option<usize>,
    pub(crate) alignment: usize,
    pub(crate) codecs: Codecs,
    pub(crate) progress: Progress,
    pub(crate) storage: StorageOptions,
}

impl Default for WriteOptions {
    fn default() -> Self {
        Self {
            page_bytes: None,
            alignment: MIN_ALIGNMENT,
            codecs: Codecs::default(),
            progress: Progress::new(),
            storage: StorageOptions::new(),
        }
    }
}

impl WriteOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most bytes of values and offsets in a page, unless one row is larger. The writer holds about one page in
    /// memory.
    ///
    /// Default: 4 MiB for up to 48 columns. For more, 1 KiB for each, from 1 to 256 MiB.
    #[must_use]
    pub fn page_bytes(self, page_bytes: usize) -> Self {
        Self { page_bytes: Some(page_bytes), ..self }
    }

    /// Payloads start at multiples of this in the file, and in memory up to 4 KiB: a power of two from 64, the
    /// default, to 2 MiB.
    #[must_use]
    pub fn alignment(self, alignment: usize) -> Self {
        Self { alignment, ..self }
    }

    /// The codec of every column and named array. A buffer that would shrink by under 5% is stored plain. Default:
    /// [`Compression::None`].
    #[must_use]
    pub fn compression(mut self, compression: Compression) -> Self {
        self.codecs.usual = Some(compression);
        self
    }

    /// The codec of one column or named array, and of those whose names continue this one after a dot, such as a
    /// struct's fields. Finishing the file fails if there is none.
    #[must_use]
    pub fn compression_of(mut self, name: impl Into<String>, compression: Compression) -> Self {
        self.codecs.by_name.insert(name.into(), compression);
        self
    }

    /// Counts the payload bytes written, before any compression, and can cancel.
    #[must_use]
    pub fn progress(self, progress: &Progress) -> Self {
        Self { progress: progress.clone(), ..self }
    }

    /// How to reach a URL.
    #[must_use]
    pub fn storage(self, storage: &StorageOptions) -> Self {
        Self { storage: storage.clone(), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let alignment = self.alignment;
        ensure!(self.page_bytes != Some(0), InvalidArgument, "a page must have room for at least one byte");
        ensure!(
            alignment.is_power_of_two() && (MIN_ALIGNMENT..=MAX_ALIGNMENT).contains(&alignment),
            InvalidArgument,
            "alignment {alignment} is not a power of two from {MIN_ALIGNMENT} to {MAX_ALIGNMENT}"
        );
        self.codecs.all().try_for_each(Compression::check_built)
    }
}
