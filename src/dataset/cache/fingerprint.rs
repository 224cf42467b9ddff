//! What a cache was built from.

use std::ffi::OsString;
use std::fs::Metadata;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::Stale;
use crate::dataset::{Files, IoMode, OpenOptions};
use crate::disk::{is_transient, open_regular};
use crate::error::{InFile, ensure};
use crate::file::encoding::{Decoder, Encoder};
use crate::parallel::{cores, for_each_with};
use crate::{Progress, Result};

const VERSION: u32 = 1;

/// Longer than the tick of the clock that local file systems stamp files with.
const CLOCK_TICK: Duration = Duration::from_millis(20);

const READ_BYTES: usize = 256 << 10;

/// The key and the sources, as hashes: a cache that is shared gives away no paths.
#[derive(Debug, PartialEq)]
pub(super) struct Fingerprint {
    key: u128,
    sources: Vec<Source>,
    /// One for each source, if they were read.
    contents: Option<Vec<u128>>,
}

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Source {
    /// Either place may match, so that the cache can move alone, or together with its sources.
    absolute_place: u128,
    place_from_cache: u128,
    /// Of the names, sizes and modification times of its files.
    stamp: u128,
}

/// The sources as they are now.
pub(super) struct Survey {
    pub(super) fingerprint: Fingerprint,
    /// For each source, its files.
    files: Vec<Vec<SourceFile>>,
}

struct SourceFile {
    path: PathBuf,
    /// Within a source that is a directory, with `/` between the components; empty for one that is a file.
    name: Vec<u8>,
    bytes: u64,
    modified: SystemTime,
}

impl Survey {
    /// Looks at sizes and times. `cache` is absolute.
    pub(super) fn take(cache: &Path, sources: &[PathBuf], key: &str, progress: &Progress) -> Result<Self> {
        let cache = resolved(cache);
        let mut survey = Self {
            fingerprint: Fingerprint { key: xxh3_128(key.as_bytes()), sources: Vec::new(), contents: None },
            files: Vec::new(),
        };
        for source in sources {
            survey.add(source, &cache, progress).in_file(source)?;
        }
        Ok(survey)
    }

    fn add(&mut self, source: &Path, cache: &Path, progress: &Progress) -> Result<()> {
        let metadata = std::fs::metadata(source)?;
        ensure!(metadata.is_file() || metadata.is_dir(), InvalidArgument, "a source must be a file or a directory");
        let place = std::fs::canonicalize(source)?;
        ensure!(place != cache, InvalidArgument, "the cache would overwrite its own source");
        let mut walk =
            Walk { cache, holds_cache: cache.starts_with(&place), progress, ancestors: Vec::new(), files: Vec::new() };
        walk.visit(place.clone(), Vec::new(), &metadata)?;
        let mut stamp = Xxh3::new();
        for file in &walk.files {
            let nanoseconds = match file.modified.duration_since(UNIX_EPOCH) {
                Ok(after) => after.as_nanos() as i128,
                Err(before) => -(before.duration().as_nanos() as i128),
            };
            file.hash_into(&mut stamp, nanoseconds.to_le_bytes());
        }
        let [absolute_place, place_from_cache] = places(&place, cache);
        self.fingerprint.sources.push(Source { absolute_place, place_from_cache, stamp: stamp.digest128() });
        self.files.push(walk.files);
        Ok(())
    }

    /// Adds the hashes of the sources' bytes.
    pub(super) fn read_contents(&mut self, progress: &Progress) -> Result<()> {
        let files: Vec<&SourceFile> = self.files.iter().flatten().collect();
        progress.add_total(files.iter().fold(0, |sum, file| file.bytes.saturating_add(sum)));
        let hash = |(buffer, hashes): &mut (Vec<u8>, Vec<_>), position: usize| {
            let path = &files[position].path;
            hashes.push((position, hash_file(path, buffer, progress).in_file(path)?));
            Ok(())
        };
        let found = for_each_with(files.len(), cores(), || Ok((vec![0; READ_BYTES], Vec::new())), hash)?;
        let mut hashes: Vec<(usize, u128)> = found.into_iter().flat_map(|(_, hashes)| hashes).collect();
        hashes.sort_unstable();
        let mut hashes = hashes.into_iter();
        let contents = self.files.iter().map(|files| {
            let mut all = Xxh3::new();
            files.iter().zip(&mut hashes).for_each(|(file, (_, hash))| file.hash_into(&mut all, hash.to_le_bytes()));
            all.digest128()
        });
        self.fingerprint.contents = Some(contents.collect());
        Ok(())
    }

    /// The position of the first source whose place, size or time differs in a later survey.
    pub(super) fn first_change(&self, later: &Self) -> Option<usize> {
        self.fingerprint.sources.iter().zip(&later.fingerprint.sources).position(|(before, after)| before != after)
    }

    /// Waits until another write to a source would change its time. Within one tick of the clock it might not.
    pub(super) fn let_clock_tick(&self) {
        let youngest = self.files.iter().flatten().filter_map(|file| file.modified.elapsed().ok()).min();
        std::thread::sleep(youngest.map_or(Duration::ZERO, |age| CLOCK_TICK.saturating_sub(age)));
    }
}

impl SourceFile {
    fn hash_into(&self, hasher: &mut Xxh3, version: [u8; 16]) {
        for piece in [&(self.name.len() as u64).to_le_bytes()[..], &self.name, &self.bytes.to_le_bytes(), &version] {
            hasher.update(piece);
        }
    }
}

fn hash_file(path: &Path, buffer: &mut [u8], progress: &Progress) -> Result<u128> {
    let (mut file, mut hasher) = (open_regular(path)?.0, Xxh3::new());
    loop {
        match file.read(buffer) {
            Ok(0) => return Ok(hasher.digest128()),
            Ok(count) => {
                hasher.update(&buffer[..count]);
                progress.advance(count as u64)?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// Collects a source's regular files in name order, following links and leaving out what builds change.
struct Walk<'a> {
    cache: &'a Path,
    holds_cache: bool,
    progress: &'a Progress,
    ancestors: Vec<PathBuf>,
    files: Vec<SourceFile>,
}

impl Walk<'_> {
    fn visit(&mut self, path: PathBuf, name: Vec<u8>, metadata: &Metadata) -> Result<()> {
        self.progress.advance(0)?;
        if metadata.is_dir() {
            return self.visit_directory(&path, &name).in_file(&path);
        }
        if metadata.is_file() && !(self.holds_cache && self.is_peer(&path)) {
            self.files.push(SourceFile { path, name, bytes: metadata.len(), modified: metadata.modified()? });
        }
        Ok(())
    }

    /// Whether a file is a cache of a directory that holds this cache. If each counted the other, neither would ever
    /// be fresh.
    fn is_peer(&self, path: &Path) -> bool {
        let origin = || Files::open(path, &OpenOptions::new().io(IoMode::Read))?.get(0)?.origin();
        let is_dataset = path.extension().is_some_and(|extension| extension == "resv");
        let Some(recorded) = is_dataset.then(origin).and_then(|origin| Fingerprint::decode(&origin.ok()?)) else {
            return false;
        };
        self.cache.ancestors().skip(1).map(|above| places(above, path)).any(|[absolute, from_cache]| {
            recorded
                .sources
                .iter()
                .any(|source| source.absolute_place == absolute || source.place_from_cache == from_cache)
        })
    }

    fn visit_directory(&mut self, path: &Path, name: &[u8]) -> Result<()> {
        let path = std::fs::canonicalize(path)?;
        if self.ancestors.contains(&path) {
            return Ok(());
        }
        let children = std::fs::read_dir(&path)?.map(|entry| Ok(entry?.file_name()));
        let mut children: Vec<OsString> = children.collect::<io::Result<_>>()?;
        children.sort_unstable();
        self.ancestors.push(path.clone());
        for child in children {
            let (child_path, child) = (path.join(&child), child.as_encoded_bytes());
            if child_path == self.cache || is_transient(child) {
                continue;
            }
            match std::fs::metadata(&child_path) {
                Ok(metadata) => self.visit(child_path, [name, b"/", child].concat(), &metadata)?,
                // A link that leads nowhere, or a file that has just gone.
                Err(error) if error.kind() == io::ErrorKind::NotFound || child_path.is_symlink() => {}
                Err(error) => return Err(error).in_file(child_path),
            }
        }
        self.ancestors.pop();
        Ok(())
    }
}

/// The hashes of a source's absolute path, and of the way to it from a cache's directory.
fn places(source: &Path, cache: &Path) -> [u128; 2] {
    [source, &relative(source, cache.parent().unwrap_or(cache))]
        .map(|path| xxh3_128(path.as_os_str().as_encoded_bytes()))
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

impl Fingerprint {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Encoder::default();
        out.value([VERSION, u32::from(self.contents.is_some())]);
        out.value(self.sources.len() as u64);
        out.value(self.key);
        self.sources.iter().for_each(|source| out.value(*source));
        self.contents.iter().flatten().for_each(|hash| out.value(*hash));
        out.0
    }

    /// `None` for bytes that this version did not write.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut input = Decoder(bytes);
        let [VERSION, has_contents] = input.value::<[u32; 2]>().ok()? else { return None };
        let (count, key) = (input.value::<u64>().ok()?, input.value().ok()?);
        let sources = (0..count).map(|_| input.value().ok()).collect::<Option<_>>()?;
        let contents = match has_contents {
            0 => None,
            _ => Some((0..count).map(|_| input.value().ok()).collect::<Option<_>>()?),
        };
        Some(Self { key, sources, contents })
    }

    /// Why a cache that was built from `recorded` will not do. `paths` are this fingerprint's sources.
    pub(super) fn difference(&self, recorded: &Self, paths: &[PathBuf]) -> Option<Stale> {
        if self.key != recorded.key {
            return Some(Stale::KeyChanged);
        }
        if self.sources.len() != recorded.sources.len() {
            return Some(Stale::SourceListChanged);
        }
        let changed = match (&self.contents, &recorded.contents) {
            (Some(now), Some(then)) => now.iter().zip(then).position(|(now, then)| now != then),
            (Some(now), None) => return (!now.is_empty()).then_some(Stale::Unrecorded),
            (None, _) => self.sources.iter().zip(&recorded.sources).position(|(now, then)| {
                let has_moved =
                    now.absolute_place != then.absolute_place && now.place_from_cache != then.place_from_cache;
                has_moved || now.stamp != then.stamp
            }),
        };
        changed.map(|position| Stale::SourceChanged(paths[position].clone()))
    }
}
