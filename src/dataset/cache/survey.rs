//! A cache's sources as they are now, without reading them.

use std::fs::{DirEntry, Metadata};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::note::{Note, Place, Stamp};
use crate::dataset::{Files, IoMode, OpenOptions, StorageOptions};
use crate::disk::{destination, is_transient};
use crate::error::{InFile, ensure};
use crate::store::{Purpose, Status, store_at};
use crate::sys::{self, Audience};
use crate::table::FileSet;
use crate::url::is_url;
use crate::{Progress, Result};

/// Longer than the tick of the clock that local file systems stamp files with. A fuzzer would spend its time waiting.
const CLOCK_TICK: Duration = Duration::from_millis(if cfg!(fuzzing) { 0 } else { 20 });

/// The tick of file systems that keep whole seconds; that of FAT is the longest.
const COARSE_CLOCK_TICK: Duration = Duration::from_secs(2);

pub(super) struct Survey {
    pub(super) sources: Vec<Source>,
    /// Those who can read all the sources.
    pub(super) audience: Audience,
    /// Without the lists, it takes no memory for each file, and no file can be hashed.
    pub(super) lists_files: bool,
}

pub(super) struct Source {
    pub(super) stamp: Stamp,
    /// The hash of its files' names and sizes.
    pub(super) listing: u128,
    /// The hash of its files' paths, sizes and times. Inodes play no part, since some network file systems number a
    /// file anew whenever they have forgotten it.
    times: u128,
    /// From when another write to any of its files would change that file's times.
    settled: Instant,
    pub(super) files: Vec<SourceFile>,
}

pub(super) struct SourceFile {
    pub(super) path: PathBuf,
    /// Within a source that is a directory, with `/` between the components; empty for one that is a file.
    name: Vec<u8>,
    pub(super) bytes: u64,
    /// In nanoseconds since 1970.
    modified: i128,
    changed: i128,
    inode: u64,
    /// The hash of all the above.
    pub(super) state: u128,
}

impl Survey {
    /// `cache` is absolute. The sources narrow `audience`.
    pub(super) fn take(
        cache: &Path,
        sources: &[PathBuf],
        audience: Audience,
        lists_files: bool,
        storage: &StorageOptions,
        progress: &Progress,
    ) -> Result<Self> {
        let cache = resolved(cache);
        let mut survey = Self { sources: Vec::new(), audience, lists_files };
        for source in sources {
            match is_url(source) {
                true => survey.add_url(source, storage, progress),
                false => survey.add(source, &cache, progress),
            }
            .in_file(source)?;
        }
        Ok(survey)
    }

    fn add(&mut self, source: &Path, cache: &Path, progress: &Progress) -> Result<()> {
        let metadata = std::fs::metadata(source)?;
        ensure!(metadata.is_file() || metadata.is_dir(), InvalidArgument, "a source must be a file or a directory");
        let path = std::fs::canonicalize(source)?;
        ensure!(path != cache, InvalidArgument, "the cache would overwrite its own source");
        let mut walk = Walk {
            cache,
            holds_cache: cache.starts_with(&path),
            progress,
            ancestors: Vec::new(),
            audience: &mut self.audience,
            status: Xxh3::new(),
            listing: Xxh3::new(),
            times: Xxh3::new(),
            unsettled: Duration::ZERO,
            files: self.lists_files.then(Vec::new),
        };
        walk.visit(path.clone(), Vec::new(), &metadata)?;
        self.sources.push(Source {
            stamp: Stamp { place: place(&path, cache), status: walk.status.digest128() },
            listing: walk.listing.digest128(),
            times: walk.times.digest128(),
            settled: Instant::now() + walk.unsettled,
            files: walk.files.unwrap_or_default(),
        });
        Ok(())
    }

    /// An object is never read: its version stands for its bytes.
    fn add_url(&mut self, url: &Path, storage: &StorageOptions, progress: &Progress) -> Result<()> {
        let store = store_at(url, storage, Purpose::cancelled_by(progress))?;
        let objects = match store.is_directory(url)? {
            true => store.list_below(url)?,
            false => vec![(String::new(), store.status(url)?.ok_or(io::Error::from(io::ErrorKind::NotFound))?)],
        };
        let mut versions = Xxh3::new();
        let mut listing = Xxh3::new();
        let mut files = Vec::new();
        for (name, Status { bytes, version, .. }) in objects {
            ensure!(version.is_some(), Unsupported, "the server gives no ETag, so a change would go unseen");
            let state = xxh3_128(format!("{name} {bytes} {version:?}").as_bytes());
            let file = SourceFile {
                path: url.join(&name),
                name: name.into(),
                bytes,
                modified: 0,
                changed: 0,
                inode: 0,
                state,
            };
            file.hash_into(&mut versions, &state.to_le_bytes());
            file.hash_into(&mut listing, &[]);
            files.push(file);
        }
        self.audience = Audience::OWNER;
        self.sources.push(Source {
            stamp: Stamp { place: place(url, url), status: versions.digest128() },
            listing: listing.digest128(),
            times: versions.digest128(),
            settled: Instant::now(),
            files,
        });
        Ok(())
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &SourceFile> {
        self.sources.iter().flat_map(|source| &source.files)
    }

    /// The position of the first source whose files have other paths, sizes or times in a later survey.
    pub(super) fn first_change(&self, later: &Self) -> Option<usize> {
        self.sources.iter().zip(&later.sources).position(|(before, after)| before.times != after.times)
    }
}

impl Source {
    /// Waits until another write to any of the files would change its times. Within one tick of the clock it might not.
    pub(super) fn let_clock_tick(&self) {
        std::thread::sleep(self.settled.saturating_duration_since(Instant::now()));
    }
}

fn nanoseconds(time: SystemTime) -> i128 {
    match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    }
}

impl SourceFile {
    /// Its `state` is still to be set.
    fn new(path: PathBuf, name: Vec<u8>, metadata: &Metadata) -> Result<Self> {
        Ok(Self {
            path,
            name,
            bytes: metadata.len(),
            modified: nanoseconds(metadata.modified()?),
            changed: sys::change_time(metadata),
            inode: sys::inode(metadata),
            state: 0,
        })
    }

    fn with_state(self) -> Self {
        let mut state = Xxh3::new();
        self.hash_status_into(&mut state);
        state.update(self.path.as_os_str().as_encoded_bytes());
        Self { state: state.digest128(), ..self }
    }

    fn rest_of_tick(&self) -> Duration {
        let tick = if self.changed % 1_000_000_000 == 0 { COARSE_CLOCK_TICK } else { CLOCK_TICK };
        // A time in the future is that of a server whose clock is ahead.
        let age = (nanoseconds(SystemTime::now()) - self.changed).clamp(0, u64::MAX.into());
        tick.saturating_sub(Duration::from_nanos(age as u64))
    }

    /// Adds its name and size, and then `more`.
    pub(super) fn hash_into(&self, hasher: &mut Xxh3, more: &[u8]) {
        for piece in [&(self.name.len() as u64).to_le_bytes()[..], &self.name, &self.bytes.to_le_bytes(), more] {
            hasher.update(piece);
        }
    }

    fn hash_status_into(&self, hasher: &mut Xxh3) {
        self.hash_into(hasher, bytemuck::bytes_of(&[self.modified, self.changed, self.inode.into()]));
    }
}

/// Collects a source's regular files in name order, following links and leaving out what builds change.
struct Walk<'a> {
    cache: &'a Path,
    holds_cache: bool,
    progress: &'a Progress,
    ancestors: Vec<PathBuf>,
    audience: &'a mut Audience,
    status: Xxh3,
    listing: Xxh3,
    times: Xxh3,
    unsettled: Duration,
    files: Option<Vec<SourceFile>>,
}

impl Walk<'_> {
    fn visit(&mut self, path: PathBuf, name: Vec<u8>, metadata: &Metadata) -> Result<()> {
        self.progress.advance(0)?;
        if metadata.is_dir() {
            self.audience.narrow(&path, metadata);
            return self.visit_directory(&path, &name).in_file(&path);
        }
        if metadata.is_file() && !(self.holds_cache && self.is_peer(&path)) {
            self.audience.narrow(&path, metadata);
            self.add(SourceFile::new(path, name, metadata)?);
        }
        Ok(())
    }

    fn add(&mut self, file: SourceFile) {
        file.hash_status_into(&mut self.status);
        file.hash_into(&mut self.listing, &[]);
        file.hash_into(&mut self.times, bytemuck::bytes_of(&[file.modified, file.changed]));
        self.times.update(file.path.as_os_str().as_encoded_bytes());
        self.unsettled = self.unsettled.max(file.rest_of_tick());
        if let Some(files) = &mut self.files {
            files.push(file.with_state());
        }
    }

    /// Whether a file is a cache of a directory that holds this cache. If each counted the other, neither would ever
    /// be fresh.
    fn is_peer(&self, path: &Path) -> bool {
        let origin = || Files::open(path, &OpenOptions::new().io(IoMode::Read))?.get(0)?.origin();
        let is_dataset = path.extension().is_some_and(|extension| extension == "resv");
        let Some(recorded) = is_dataset.then(origin).and_then(|origin| Note::decode(&origin.ok()?)) else {
            return false;
        };
        let mut above = self.cache.ancestors().skip(1).map(|directory| place(directory, path));
        above.any(|directory| recorded.sources.iter().any(|source| source.place.matches(&directory)))
    }

    fn visit_directory(&mut self, path: &Path, name: &[u8]) -> Result<()> {
        let path = std::fs::canonicalize(path)?;
        if self.ancestors.contains(&path) {
            return Ok(());
        }
        let mut children: Vec<DirEntry> = std::fs::read_dir(&path)?.collect::<io::Result<_>>()?;
        children.sort_by_cached_key(DirEntry::file_name);
        self.ancestors.push(path.clone());
        for entry in children {
            let child_path = entry.path();
            let child = entry.file_name();
            let child = child.as_encoded_bytes();
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let links_to_cache = is_link && destination(&child_path).is_ok_and(|end| resolved(&end) == self.cache);
            if child_path == self.cache || links_to_cache || is_transient(child) {
                continue;
            }
            // On Unix an entry is looked up within its open directory, which is faster. Windows would give stale sizes.
            match if is_link || !cfg!(unix) { child_path.metadata() } else { entry.metadata() } {
                Ok(metadata) => self.visit(child_path, [name, b"/", child].concat(), &metadata)?,
                // A link that leads nowhere, or a file that has just gone.
                Err(error) if error.kind() == io::ErrorKind::NotFound || is_link => {}
                Err(error) => return Err(error).in_file(child_path),
            }
        }
        self.ancestors.pop();
        Ok(())
    }
}

/// The hashes of a source's absolute path, and of the way to it from a cache's directory.
fn place(source: &Path, cache: &Path) -> Place {
    let hash = |path: &Path| xxh3_128(path.as_os_str().as_encoded_bytes());
    Place { absolute: hash(source), from_cache: hash(&relative(source, cache.parent().unwrap_or(cache))) }
}

/// An absolute path with the links among its directories resolved, as far as those exist.
fn resolved(path: &Path) -> PathBuf {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return path.to_owned() };
    std::fs::canonicalize(parent).unwrap_or_else(|_| resolved(parent)).join(name)
}

/// The way from the directory `start` to `path`.
fn relative(path: &Path, start: &Path) -> PathBuf {
    let shared = path.components().zip(start.components()).take_while(|(a, b)| a == b).count();
    start.components().skip(shared).map(|_| Component::ParentDir).chain(path.components().skip(shared)).collect()
}
