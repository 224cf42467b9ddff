//! Opening a cache, and building it if it is stale.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_128;

use super::hashes::{Hashes, Hashing, memo_path};
use super::note::Note;
use super::stale::Stale;
use super::survey::{Source, Survey};
use crate::dataset::{Dataset, Files, OpenOptions, WriteOptions, Writer};
use crate::disk::{ABANDONED_AFTER, LOCK_SUFFIX, Leftover, Turn, create_directories, hidden_prefix};
use crate::error::{InFile, ensure, err};
use crate::store::fixed_path;
use crate::sys::Audience;
use crate::table::FileSet;
use crate::url::is_url;
use crate::{Error, ErrorKind, Progress, Result};

/// How much earlier than this process another machine may have started the same build, and written nothing since.
const HEAD_START: Duration = Duration::from_secs(60);

/// After a longer wait for another builder, the sources are looked at again.
const BRIEF_WAIT: Duration = Duration::from_millis(20);

/// Opens the cache at `path`, building it first if it is missing or incomplete, or if a source or the key has changed.
/// Returns it with the reason for the build, if this call made one. [`Cache`] has the details and the options.
///
/// ```
/// use resview::dataset::{Stale, open_or_build};
/// use resview::{Batch, Column, Writer};
///
/// # let directory = tempfile::tempdir()?;
/// # let (source, path) = (directory.path().join("lines.txt"), directory.path().join("lines.resv"));
/// # std::fs::write(&source, "one\ntwo\n")?;
/// let build = |writer: &mut Writer| {
///     let text = std::fs::read_to_string(&source)?;
///     writer.write(&Batch::new([("line", Column::text(text.lines()))])?)
/// };
/// let (dataset, built) = open_or_build(&path, [&source], "v1", build)?;
/// assert_eq!((dataset.rows(), built), (2, Some(Stale::Missing)));
///
/// assert_eq!(open_or_build(&path, [&source], "v1", build)?.1, None);
/// assert_eq!(open_or_build(&path, [&source], "v2", build)?.1, Some(Stale::KeyChanged));
/// # Ok::<(), resview::Error>(())
/// ```
pub fn open_or_build(
    path: impl AsRef<Path>,
    sources: impl IntoIterator<Item = impl AsRef<Path>>,
    key: &str,
    build: impl FnOnce(&mut Writer) -> Result<()>,
) -> Result<(Dataset, Option<Stale>)> {
    Cache::new(path).sources(sources).key(key).open_or_build(build)
}

/// A single-file dataset, and what it is built from.
///
/// Of many processes that find it stale at once, one builds and the others wait. Where file locks do nothing they all
/// build, and the result is still one valid cache. A fresh cache opens with no lock, in a read-only directory too.
///
/// A source has changed if its bytes have. They are read during the build, and again only once a file's path, size,
/// times or inode differ. A new cache is no more open to other users than its sources.
#[derive(Clone, Debug)]
pub struct Cache {
    path: PathBuf,
    sources: Vec<PathBuf>,
    key: String,
    by_content: bool,
    force: bool,
    open: OpenOptions,
    write: WriteOptions,
    progress: Progress,
    /// A limit beyond that of the sources.
    audience: Audience,
    hashing: Hashing,
}

/// The lock that the builders of a cache share.
pub(crate) fn lock_path(cache: &Path) -> PathBuf {
    cache.with_file_name(hidden_prefix(cache) + LOCK_SUFFIX.trim_start_matches('.'))
}

fn destination(path: &Path) -> Result<PathBuf> {
    if is_url(path) { Ok(path.to_owned()) } else { crate::disk::destination(path) }
}

/// The cache, or the reason to build it.
type Found = Result<Dataset, Stale>;

impl Cache {
    /// The cache at `path`, with no sources and an empty key.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self {
            path: path.as_ref().to_owned(),
            sources: Vec::new(),
            key: String::new(),
            by_content: false,
            force: false,
            open: OpenOptions::new(),
            write: WriteOptions::new(),
            progress: Progress::new(),
            audience: Audience::EVERYONE,
            hashing: Hashing::Beside,
        }
    }

    /// The files that the build reads, in order. All must exist.
    ///
    /// A directory stands for every file below it. It leaves out this cache, and any `.resv` cache that is built from a
    /// directory that holds this one; name such a cache if the build reads it.
    #[must_use]
    pub fn sources(self, sources: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        Self { sources: sources.into_iter().map(|source| source.as_ref().to_owned()).collect(), ..self }
    }

    /// Stands for all else that the result depends on: the version of the build's code, and its settings.
    #[must_use]
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: key.into(), ..self }
    }

    /// With `true`, every call reads the sources: for file systems that keep no true change time. Default: only files
    /// whose path, size, times or inode differ are read.
    #[must_use]
    pub fn by_content(self, by_content: bool) -> Self {
        Self { by_content, ..self }
    }

    /// With `true`, builds even if the cache is fresh, and replaces a file that is no cache or needs a newer
    /// release.
    #[must_use]
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// How the cache is opened, and how sources that are URLs are reached.
    #[must_use]
    pub fn open_options(self, options: &OpenOptions) -> Self {
        Self { open: options.clone(), ..self }
    }

    /// How the cache is written. Changing these does not make it stale.
    #[must_use]
    pub fn write_options(self, options: &WriteOptions) -> Self {
        Self { write: options.clone(), ..self }
    }

    /// Counts the bytes that are read to compare sources. It can cancel that, the wait for another builder,
    /// and the publishing of a build.
    #[must_use]
    pub fn progress(self, progress: &Progress) -> Self {
        Self { progress: progress.clone(), ..self }
    }

    /// Makes a new cache no more open than these directories either, in which its sources were found.
    #[cfg(feature = "formats")]
    pub(crate) fn found_in(mut self, directories: &[PathBuf]) -> Self {
        for (path, metadata) in directories.iter().filter_map(|path| Some((path, path.metadata().ok()?))) {
            self.audience.narrow(path, &metadata);
        }
        if directories.iter().any(|path| is_url(path)) {
            self.audience = Audience::OWNER;
        }
        self
    }

    #[cfg(feature = "formats")]
    pub(crate) fn hashing(self, hashing: Hashing) -> Self {
        Self { hashing, ..self }
    }

    /// Why the cache would be built now, or `None` if it is fresh. Writes nothing.
    pub fn stale(&self) -> Result<Option<Stale>> {
        Ok(self.look(&self.survey()?, &mut Hashes::default())?.err())
    }

    /// Opens the cache, calling `build` first if it is stale. Returns it with the reason, if this call built it.
    ///
    /// If `build` fails, or a source changes while it runs, the old file stays as it is.
    pub fn open_or_build(&self, build: impl FnOnce(&mut Writer) -> Result<()>) -> Result<(Dataset, Option<Stale>)> {
        self.open_or_build_with(|mut writer, _| build(&mut writer).map(|()| writer))
    }

    /// As [`open_or_build`](Self::open_or_build), for a build that wants the reason first, has its own error type, or
    /// must own the writer. It hands the writer back unfinished.
    pub fn open_or_build_with<E: From<Error>>(
        &self,
        build: impl FnOnce(Writer, &Stale) -> Result<Writer, E>,
    ) -> Result<(Dataset, Option<Stale>), E> {
        // Fixed now, since the build may change the working directory.
        let fixed = self.with_absolute_paths()?;
        let mut hashes = Hashes::default();
        let survey = self.survey()?;
        let stale = match self.look(&survey, &mut hashes)? {
            Ok(dataset) => {
                if !self.by_content {
                    hashes.leave_memo(&survey, &fixed.path);
                }
                return Ok((dataset, None));
            }
            Err(stale) => stale,
        };
        let asked = Instant::now();
        let _turn = fixed.wait_for_turn().map_err(|error| self.cannot_build(&stale, error))?;
        let survey = if asked.elapsed() < BRIEF_WAIT { survey } else { self.survey()? };
        let stale = match self.look(&survey, &mut hashes)? {
            Ok(dataset) => return Ok((dataset, None)),
            Err(stale) => stale,
        };
        // First, since the build may need their room.
        fixed.remove_leftovers(|_| ABANDONED_AFTER);
        let started = Instant::now();
        let writer = Writer::create_for(&self.path, &self.write, &survey.audience);
        let writer = writer.map_err(|error| self.cannot_build(&stale, error))?;
        survey.sources.iter().for_each(Source::let_clock_tick);
        let writer = hashes.learn_during(&survey, &self.hashing, &self.progress, || build(writer, &stale))?;
        let opener = if destination(&self.path).is_ok_and(|path| path == fixed.path) { self } else { &fixed };
        fixed.check_unchanged(&survey)?;
        Ok((fixed.publish(opener, writer, &survey, &mut hashes, started)?, Some(stale)))
    }

    fn with_absolute_paths(&self) -> Result<Self> {
        let sources = self.sources.iter().map(|source| fixed_path(source)).collect::<Result<_>>()?;
        Ok(Self { path: destination(&self.path)?, sources, ..self.clone() })
    }

    fn survey(&self) -> Result<Survey> {
        let lists_files = !matches!(self.hashing, Hashing::Never);
        Survey::take(
            &destination(&self.path)?,
            &self.sources,
            self.audience,
            lists_files,
            &self.open.storage,
            &self.progress,
        )
    }

    fn look(&self, survey: &Survey, hashes: &mut Hashes) -> Result<Found> {
        match self.open_existing()? {
            Ok(_) if self.force => Ok(Err(Stale::Forced)),
            Ok((dataset, note)) => Ok(self.difference(&note, survey, hashes)?.map_or(Ok(dataset), Err)),
            Err(stale) => Ok(Err(stale)),
        }
    }

    /// The cache that is there, with its note. Fails on a file that a build must not replace.
    fn open_existing(&self) -> Result<Result<(Dataset, Note), Stale>> {
        let open = || {
            ensure!(!self.path.is_dir(), InvalidArgument, "is a directory, and a cache is a single file");
            let dataset = Dataset::open_with(&self.path, &self.open)?;
            ensure!(
                matches!(dataset.files(), Files::One { .. }),
                InvalidArgument,
                "is a directory, and a cache is a single file"
            );
            Ok((dataset.files().get(0)?.origin()?, dataset))
        };
        let refusal = match open().in_file(&self.path) {
            Ok((origin, _)) if origin.is_empty() => {
                let cause = "holds a dataset that is no cache; check the path, or force the build to replace it";
                io::Error::new(io::ErrorKind::AlreadyExists, cause).into()
            }
            Ok((origin, dataset)) => {
                return Ok(Note::decode(&origin).map(|note| (dataset, note)).ok_or(Stale::Unrecorded));
            }
            Err(error) if is_not_found(&error) => return Ok(Err(Stale::Missing)),
            Err(error) if is_foreign(&error) => {
                let advice = "check the path, or remove the file or force the build";
                err!(InvalidArgument, "exists and is not a resview dataset; {advice}")
            }
            Err(error) => match error.kind() {
                ErrorKind::Truncated | ErrorKind::Checksum | ErrorKind::Malformed => return Ok(Err(Stale::Incomplete)),
                ErrorKind::Unsupported => error,
                _ => return Err(error),
            },
        };
        if self.force { Ok(Err(Stale::Forced)) } else { Err(refusal.in_file(&self.path)) }
    }

    /// Why the cache with this note will not do. Sources are read only if nothing cheaper tells.
    fn difference(&self, note: &Note, survey: &Survey, hashes: &mut Hashes) -> Result<Option<Stale>> {
        let changed = |position: usize| Some(Stale::SourceChanged(self.sources[position].clone()));
        let stale = if note.key != xxh3_128(self.key.as_bytes()) {
            Some(Stale::KeyChanged)
        } else if note.sources.len() != survey.sources.len() {
            Some(Stale::SourceListChanged)
        } else {
            let mut listings = survey.sources.iter().zip(&note.listings);
            listings.position(|(source, listing)| source.listing != *listing).and_then(changed)
        };
        let is_trusted =
            |position: usize| !self.by_content && survey.sources[position].stamp.matches(&note.sources[position]);
        if !self.by_content && (stale.is_some() || !(0..note.sources.len()).all(is_trusted)) {
            hashes.recall(note, &destination(&self.path)?);
        }
        if stale.is_some() {
            return Ok(stale);
        }
        for position in (0..note.sources.len()).filter(|&position| !is_trusted(position)) {
            let Some(contents) = &note.contents else { return Ok(Some(Stale::Unrecorded)) };
            if hashes.read(&survey.sources[position], &self.progress)? != contents[position] {
                return Ok(changed(position));
            }
        }
        Ok(None)
    }

    fn wait_for_turn(&self) -> Result<Option<Turn>> {
        if is_url(&self.path) {
            return Ok(None);
        }
        self.path.parent().map_or(Ok(()), create_directories)?;
        Turn::wait(&lock_path(&self.path), &self.progress).map(Some)
    }

    fn cannot_build(&self, stale: &Stale, error: Error) -> Error {
        let explained = error.io_error().map(|cause| {
            io::Error::new(cause.kind(), format!("the cache must be built, since {stale}, but cannot be: {cause}"))
        });
        explained.map_or(error, Error::from).in_file(&self.path)
    }

    /// The path is absolute. A leftover that cannot be removed harms nothing.
    fn remove_leftovers(&self, patience: impl Fn(&Leftover) -> Duration) {
        for leftover in Leftover::of(&self.path).unwrap_or_default() {
            if let Some(_claim) = leftover.claim(patience(&leftover)) {
                let _ = std::fs::remove_file(&leftover.path);
            }
        }
    }

    fn check_unchanged(&self, survey: &Survey) -> Result<()> {
        match survey.first_change(&self.survey()?) {
            Some(position) => {
                let error = err!(Changed, "this source changed while the cache was being built; nothing was published");
                Err(error.in_file(&self.sources[position]))
            }
            None => Ok(()),
        }
    }

    /// The paths are absolute, and `opener` has them as the caller gave them.
    fn publish(
        &self,
        opener: &Self,
        writer: Writer,
        survey: &Survey,
        hashes: &mut Hashes,
        started: Instant,
    ) -> Result<Dataset> {
        // Other data may have been saved there during the build.
        drop(opener.open_existing()?);
        let note = hashes.note(survey, xxh3_128(self.key.as_bytes()));
        let lost = match writer.finish_cache(note.encode(), &self.progress) {
            Ok(()) => {
                let _ = std::fs::remove_file(memo_path(&self.path));
                // A builder here that no lock protects loses its file, and takes this one. On another machine its
                // writes would fail, so that one must have been silent for longer than a whole build.
                let silence = ABANDONED_AFTER.min(started.elapsed() + HEAD_START);
                self.remove_leftovers(|leftover| if leftover.is_foreign() { silence } else { Duration::ZERO });
                None
            }
            Err(error) if is_not_found(&error) && !self.force => Some(error),
            Err(error) => return Err(error),
        };
        Self { force: false, ..opener.clone() }.look(survey, hashes)?.map_err(|stale| {
            let replaced = || err!(Changed, "another process replaced the new cache at once: {stale}");
            lost.unwrap_or_else(replaced).in_file(&opener.path)
        })
    }
}

/// Whether a file failed to open for its very first bytes. It may be someone's only copy of other data.
fn is_foreign(error: &Error) -> bool {
    (error.kind(), error.offset()) == (ErrorKind::Malformed, Some(0))
}

fn is_not_found(error: &Error) -> bool {
    error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::NotFound)
}
