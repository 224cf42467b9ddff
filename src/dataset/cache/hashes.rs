//! Hashing the bytes of sources, and remembering the hashes so that each state of a file is read once.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use xxhash_rust::xxh3::Xxh3;

use super::note::{FileHash, MOST_FILE_HASHES, Note};
use super::survey::{Source, SourceFile, Survey};
use super::tap::HashSlot;
use crate::disk::{MEMO_SUFFIX, StagedFile, hidden_prefix, open_regular};
use crate::error::{InFile, ensure};
use crate::parallel::{cores, for_each_with};
use crate::url::is_url;
use crate::{Error, Progress, Result};

const READ_BYTES: usize = 256 << 10;

/// Where the hashes of sources that were touched or copied are kept, since a published cache is never edited.
pub(crate) fn memo_path(cache: &Path) -> PathBuf {
    cache.with_file_name(hidden_prefix(cache) + MEMO_SUFFIX.trim_start_matches('.'))
}

/// How a build comes by the hashes of its sources.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "formats"), expect(dead_code))]
pub(crate) enum Hashing {
    /// Another thread reads them meanwhile.
    Beside,
    /// Each source is a file, and has a slot. Those that the build does not fill are read afterwards.
    Tapped(Vec<HashSlot>),
    /// For a build that costs little more than hashing would: a source that was touched or copied has changed.
    Never,
}

/// The hashes of files' bytes, by [`SourceFile::state`].
#[derive(Debug, Default)]
pub(super) struct Hashes {
    known: HashMap<u128, u128>,
    has_read: bool,
}

impl Hashes {
    /// Takes over what a cache's note and memo say.
    pub(super) fn recall(&mut self, note: &Note, cache: &Path) {
        let memo = read_memo(&memo_path(cache)).unwrap_or_default();
        self.known.extend(note.files.iter().chain(&memo).map(|file| (file.state, file.bytes)));
    }

    /// Saves the next process the reading that this one had to do. Where that fails, it reads too.
    pub(super) fn leave_memo(&self, survey: &Survey, cache: &Path) {
        let write = || {
            let hashes = self.of_files(survey);
            let bytes = bytemuck::cast_slice(&hashes);
            let mut file = StagedFile::create_own(&memo_path(cache), &survey.audience)?;
            file.write_all(bytes)?;
            file.write_all(&crc32fast::hash(bytes).to_le_bytes())?;
            file.publish()
        };
        if self.has_read {
            let _ = write();
        }
    }

    /// The hash of a source's names, sizes and bytes. Reads the files that are not known, and counts their bytes.
    pub(super) fn read(&mut self, source: &Source, progress: &Progress) -> Result<u128> {
        let unknown = self.unknown(&source.files);
        progress.add_total(unknown.iter().fold(0, |sum, file| file.bytes.saturating_add(sum)));
        source.let_clock_tick();
        self.has_read |= !unknown.is_empty();
        self.known.extend(hash_files(&unknown, &|bytes| progress.advance(bytes))?);
        Ok(self.of_source(source))
    }

    /// Runs `build`, and learns the hashes of the survey's files.
    pub(super) fn learn_during<T, E: From<Error>>(
        &mut self,
        survey: &Survey,
        hashing: &Hashing,
        progress: &Progress,
        build: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let Hashing::Tapped(slots) = hashing else { return self.read_during(survey, progress, build) };
        // What was read before the survey may be of an earlier state.
        for slot in slots {
            slot.take();
        }
        let built = build()?;
        self.known.extend(survey.files().zip(slots).filter_map(|(file, slot)| Some((file.state, slot.take()?))));
        self.known.extend(hash_files(&self.unknown(survey.files()), &|_| progress.advance(0))?);
        Ok(built)
    }

    /// Runs `build` while another thread reads the files that are not known, so that both share one pass over the disk.
    fn read_during<T, E: From<Error>>(
        &mut self,
        survey: &Survey,
        progress: &Progress,
        build: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        struct StopOnDrop<'a>(&'a AtomicBool);
        impl Drop for StopOnDrop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        let unknown = self.unknown(survey.files());
        if unknown.is_empty() {
            return build();
        }
        let is_stopped = AtomicBool::new(false);
        let go_on = |_| {
            ensure!(!is_stopped.load(Relaxed), Cancelled, "cancelled");
            progress.advance(0)
        };
        let read = || hash_files(&unknown, &go_on);
        thread::scope(|scope| {
            let _stop = StopOnDrop(&is_stopped);
            let reader = thread::Builder::new().name("resview-hash".into()).spawn_scoped(scope, read);
            let built = build()?;
            self.known.extend(match reader {
                Ok(reader) => reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
                Err(_) => read()?,
            });
            Ok(built)
        })
    }

    /// The note for a cache of these sources, all of which have been read.
    pub(super) fn note(&self, survey: &Survey, key: u128) -> Note {
        Note {
            key,
            sources: survey.sources.iter().map(|source| source.stamp).collect(),
            contents: survey.lists_files.then(|| survey.sources.iter().map(|source| self.of_source(source)).collect()),
            listings: survey.sources.iter().map(|source| source.listing).collect(),
            files: self.of_files(survey),
        }
    }

    fn unknown<'a>(&self, files: impl IntoIterator<Item = &'a SourceFile>) -> Vec<&'a SourceFile> {
        files.into_iter().filter(|file| !self.known.contains_key(&file.state)).collect()
    }

    fn of_source(&self, source: &Source) -> u128 {
        let mut all = Xxh3::new();
        source.files.iter().for_each(|file| file.hash_into(&mut all, &self.known[&file.state].to_le_bytes()));
        all.digest128()
    }

    fn of_files(&self, survey: &Survey) -> Vec<FileHash> {
        let hash = |file: &SourceFile| Some(FileHash { state: file.state, bytes: *self.known.get(&file.state)? });
        survey.files().filter_map(hash).take(MOST_FILE_HASHES).collect()
    }
}

/// Told of the bytes read, and fails to stop the reading.
type Advance<'a> = dyn Fn(u64) -> Result<()> + Sync + 'a;

/// The state and the hash of each file, in no order.
fn hash_files(files: &[&SourceFile], advance: &Advance<'_>) -> Result<Vec<(u128, u128)>> {
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let hash = |(buffer, hashes): &mut (Vec<u8>, Vec<_>), position: usize| {
        let file = files[position];
        hashes.push((file.state, hash_file(file, buffer, advance).in_file(&file.path)?));
        Ok(())
    };
    let found = for_each_with(files.len(), cores(), || Ok((vec![0; READ_BYTES], Vec::new())), hash)?;
    Ok(found.into_iter().flat_map(|(_, hashes)| hashes).collect())
}

fn hash_file(source: &SourceFile, buffer: &mut [u8], advance: &Advance<'_>) -> Result<u128> {
    if is_url(&source.path) {
        return Ok(source.state);
    }
    let mut file = match open_regular(&source.path) {
        // No build can read it either. Any change to it counts.
        Err(error) if error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied) => {
            return Ok(source.state);
        }
        opened => opened?.0,
    };
    let mut hasher = Xxh3::new();
    loop {
        match file.read(buffer) {
            Ok(0) => return Ok(hasher.digest128()),
            Ok(count) => {
                hasher.update(&buffer[..count]);
                advance(count as u64)?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
}

fn read_memo(path: &Path) -> Option<Vec<FileHash>> {
    let most_bytes = MOST_FILE_HASHES * size_of::<FileHash>() + size_of::<u32>();
    let mut bytes = Vec::new();
    open_regular(path).ok()?.0.take(most_bytes as u64).read_to_end(&mut bytes).ok()?;
    let (hashes, checksum) = bytes.split_last_chunk()?;
    let is_whole = crc32fast::hash(hashes) == u32::from_le_bytes(*checksum);
    is_whole.then(|| hashes.chunks_exact(size_of::<FileHash>()).map(bytemuck::pod_read_unaligned).collect())
}
