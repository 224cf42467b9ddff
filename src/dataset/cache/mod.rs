//! A dataset that is built once from its sources, and again when they change.

mod fingerprint;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, io};

use self::fingerprint::{Fingerprint, Survey};
use super::{Dataset, OpenOptions, WriteOptions, Writer};
use crate::disk::{ABANDONED_AFTER, LOCK_SUFFIX, Leftover, Turn, create_directories, hidden_prefix};
use crate::error::{InFile, ensure, err};
use crate::{Error, ErrorKind, Progress, Result};

/// How much earlier than this process another machine may have started the same build, and written nothing since.
const HEAD_START: Duration = Duration::from_secs(60);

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

/// Why a cache has to be built. It prints as a phrase, such as `the key changed`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stale {
    /// There is no file.
    Missing,
    /// The file is cut short, or its header or index is damaged.
    Incomplete,
    /// The file does not say what it was built from, or lacks the hashes that [`Cache::by_content`] asks for.
    Unrecorded,
    /// The key differs.
    KeyChanged,
    /// There are more or fewer sources.
    SourceListChanged,
    /// This source differs from the one that had its place in the list.
    SourceChanged(PathBuf),
    /// [`Cache::force`] asked for it.
    Forced,
}

impl fmt::Display for Stale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str("it did not exist"),
            Self::Incomplete => f.write_str("it was incomplete or damaged"),
            Self::Unrecorded => f.write_str("it had no record of its sources to compare"),
            Self::KeyChanged => f.write_str("the key changed"),
            Self::SourceListChanged => f.write_str("the list of sources changed"),
            Self::SourceChanged(path) => write!(f, "the source {path:?} changed"),
            Self::Forced => f.write_str("a rebuild was asked for"),
        }
    }
}

/// A single-file dataset, and what it is built from.
///
/// Of many processes that find it stale at once, one builds and the others wait. Where file locks do nothing they all
/// build, and the result is still one valid cache. A fresh cache is opened without a write or a lock.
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
}

/// The lock that the builders of a cache share.
pub(super) fn lock_path(cache: &Path) -> PathBuf {
    cache.with_file_name(hidden_prefix(cache) + LOCK_SUFFIX.trim_start_matches('.'))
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

    /// With `true`, every call reads the sources and compares their bytes. Default: their places, sizes and
    /// modification times.
    #[must_use]
    pub fn by_content(self, by_content: bool) -> Self {
        Self { by_content, ..self }
    }

    /// With `true`, builds even if the cache is fresh, and replaces a file that is no dataset or needs a newer
    /// release.
    #[must_use]
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// How the cache is opened.
    #[must_use]
    pub fn open_options(self, options: &OpenOptions) -> Self {
        Self { open: options.clone(), ..self }
    }

    /// How the cache is written. Changing these does not make it stale.
    #[must_use]
    pub fn write_options(self, options: &WriteOptions) -> Self {
        Self { write: options.clone(), ..self }
    }

    /// Counts the bytes read for [`by_content`](Self::by_content). It can cancel that, the wait for another builder,
    /// and the publishing of a build.
    #[must_use]
    pub fn progress(self, progress: &Progress) -> Self {
        Self { progress: progress.clone(), ..self }
    }

    /// Why the cache would be built now, or `None` if it is fresh. Writes nothing.
    pub fn stale(&self) -> Result<Option<Stale>> {
        Ok(self.look(&self.full_survey()?)?.err())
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
        let mut survey = self.full_survey()?;
        let stale = match self.look(&survey)? {
            Ok(dataset) => return Ok((dataset, None)),
            Err(stale) => stale,
        };
        let _turn = fixed.wait_for_turn().map_err(|error| self.cannot_build(&stale, error))?;
        if survey.first_change(&self.quick_survey()?).is_some() {
            survey = self.full_survey()?;
        }
        let stale = match self.look(&survey)? {
            Ok(dataset) => return Ok((dataset, None)),
            Err(stale) => stale,
        };
        // First, since the build may need their room.
        fixed.remove_leftovers(|_| ABANDONED_AFTER);
        let started = Instant::now();
        let writer = Writer::create_with(&self.path, &self.write).map_err(|error| self.cannot_build(&stale, error))?;
        survey.let_clock_tick();
        let writer = build(writer, &stale)?;
        let opener = if std::path::absolute(&self.path).is_ok_and(|path| path == fixed.path) { self } else { &fixed };
        fixed.check_unchanged(&survey)?;
        Ok((opener.publish(writer, &survey, started)?, Some(stale)))
    }

    fn with_absolute_paths(&self) -> Result<Self> {
        let absolute = |path: &PathBuf| std::path::absolute(path).in_file(path);
        let sources = self.sources.iter().map(absolute).collect::<Result<_>>()?;
        Ok(Self { path: absolute(&self.path)?, sources, ..self.clone() })
    }

    fn quick_survey(&self) -> Result<Survey> {
        let path = std::path::absolute(&self.path).in_file(&self.path)?;
        Survey::take(&path, &self.sources, &self.key, &self.progress)
    }

    fn full_survey(&self) -> Result<Survey> {
        let mut survey = self.quick_survey()?;
        if self.by_content {
            survey.read_contents(&self.progress)?;
        }
        Ok(survey)
    }

    fn look(&self, survey: &Survey) -> Result<Found> {
        match self.open_matching(&survey.fingerprint) {
            Ok(Ok(_)) if self.force => Ok(Err(Stale::Forced)),
            Err(error) if self.force && (error.kind() == ErrorKind::Unsupported || is_foreign(&error)) => {
                Ok(Err(Stale::Forced))
            }
            Err(error) if is_foreign(&error) => {
                let cause =
                    "exists and is not a resview dataset; check the path, or remove the file or force the build";
                Err(Error::new(ErrorKind::InvalidArgument, cause).in_file(&self.path))
            }
            found => found,
        }
    }

    fn open_matching(&self, wanted: &Fingerprint) -> Result<Found> {
        let open = || {
            ensure!(!self.path.is_dir(), InvalidArgument, "is a directory, and a cache is a single file");
            let dataset = Dataset::open_with(&self.path, &self.open)?;
            Ok((dataset.files().get(0)?.origin()?, dataset))
        };
        match open().in_file(&self.path) {
            Ok((origin, dataset)) => Ok(match Fingerprint::decode(&origin) {
                Some(recorded) => wanted.difference(&recorded, &self.sources).map_or(Ok(dataset), Err),
                None => Err(Stale::Unrecorded),
            }),
            Err(error) if is_not_found(&error) => Ok(Err(Stale::Missing)),
            Err(error) if is_foreign(&error) => Err(error),
            Err(error) => match error.kind() {
                ErrorKind::Truncated | ErrorKind::Checksum | ErrorKind::Malformed => Ok(Err(Stale::Incomplete)),
                _ => Err(error),
            },
        }
    }

    fn wait_for_turn(&self) -> Result<Turn> {
        self.path.parent().map_or(Ok(()), create_directories)?;
        Turn::wait(&lock_path(&self.path), &self.progress)
    }

    fn cannot_build(&self, stale: &Stale, error: Error) -> Error {
        let explained = error.io_error().map(|cause| {
            io::Error::new(cause.kind(), format!("the cache must be built, since {stale}, but cannot be: {cause}"))
        });
        explained.map_or(error, Error::from).in_file(&self.path)
    }

    /// A leftover that cannot be removed harms nothing.
    fn remove_leftovers(&self, patience: impl Fn(&Leftover) -> Duration) {
        for leftover in std::path::absolute(&self.path).and_then(|path| Leftover::of(&path)).unwrap_or_default() {
            if let Some(_claim) = leftover.claim(patience(&leftover)) {
                let _ = std::fs::remove_file(&leftover.path);
            }
        }
    }

    fn check_unchanged(&self, survey: &Survey) -> Result<()> {
        match survey.first_change(&self.quick_survey()?) {
            Some(position) => {
                let error = err!(Changed, "this source changed while the cache was being built; nothing was published");
                Err(error.in_file(&self.sources[position]))
            }
            None => Ok(()),
        }
    }

    fn publish(&self, writer: Writer, survey: &Survey, started: Instant) -> Result<Dataset> {
        let lost = match writer.finish_cache(survey.fingerprint.encode(), &self.progress) {
            Ok(()) => {
                // A builder here that no lock protects loses its file, and takes this one. On another machine its
                // writes would fail, so that one must have been silent for longer than a whole build.
                let silence = ABANDONED_AFTER.min(started.elapsed() + HEAD_START);
                self.remove_leftovers(|leftover| if leftover.is_foreign() { silence } else { Duration::ZERO });
                None
            }
            Err(error) if is_not_found(&error) && !self.force => Some(error),
            Err(error) => return Err(error),
        };
        self.open_matching(&survey.fingerprint)?.map_err(|stale| {
            let replaced = || err!(Changed, "another process replaced the new cache at once: {stale}");
            lost.unwrap_or_else(replaced).in_file(&self.path)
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
