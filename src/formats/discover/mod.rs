//! From the paths that a user gives to the files of one import.
//!
//! A file that is named is data. A directory or a pattern is [walked](walk) for candidates, of which [`choose`] keeps
//! the data and [`splits`] one split. Where a writer keeps its own list of files, that [`catalog`] takes the place of
//! the walk. Where each file is a row, its folders give it a split and one of the [`classes`].

mod bucket;
mod candidate;
mod catalog;
#[cfg(feature = "safetensors")]
pub(super) mod checkpoint;
mod choose;
mod classes;
#[cfg(feature = "parquet")]
mod delta;
#[cfg(feature = "arrow-ipc")]
mod hugging_face;
mod shards;
mod splits;
mod walk;

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::bucket::Listed;
use self::candidate::Candidate;
pub(super) use self::classes::FileRows;
use self::walk::Walk;
use super::arrays::megatron;
use super::detect::{detect, is_media};
use super::notices::Notices;
use super::partitions::Partitions;
use super::source::{Source, Stream};
use super::{Format, ImportOptions};
use crate::dataset::{HashSlot, Hashing};
use crate::error::{InFile, ensure, err};
use crate::url::is_url;
use crate::{Progress, Result};

/// What one import reads.
pub(super) struct Discovered {
    pub(super) format: Format,
    /// In the order of their rows.
    pub(super) sources: Vec<Source>,
    pub(super) partitions: Partitions,
    /// Empty unless each file is a row.
    pub(super) file_rows: FileRows,
}

pub(super) fn discover(paths: &[PathBuf], options: &ImportOptions, notices: &mut Notices) -> Result<Discovered> {
    let mut found = Vec::new();
    let mut bases = Vec::new();
    let mut walk = Walk::new(options);
    for path in paths {
        #[cfg(feature = "safetensors")]
        if options.format.is_none_or(|format| format == Format::Safetensors)
            && !is_url(path)
            && let Some(shards) = checkpoint::checkpoint_shards(path)?
        {
            bases.push(shards[0].parent().unwrap_or(path).to_owned());
            found.extend(shards.into_iter().map(|shard| Candidate { is_named: true, ..Candidate::at(shard) }));
            continue;
        }
        let listed = if is_url(path) {
            bucket::list(path, options, notices).in_file(path)?
        } else if path.is_dir() {
            Listed::Below(path.clone(), walk.directory(path, notices).in_file(path)?)
        } else if walk::is_pattern(path) {
            Listed::Below(walk::base_of(path), walk.pattern(path, notices).in_file(path)?)
        } else {
            Listed::Object(Box::new(Candidate::at(path.clone())))
        };
        let (base, candidates) = match listed {
            Listed::Below(base, candidates) => (base, candidates),
            Listed::Object(file) => {
                bases.push(path.parent().unwrap_or(path).to_owned());
                let format = options.format.or(is_media(path).then_some(Format::Media)).map(Format::for_import);
                found.push(Candidate { is_named: true, format, ..*file });
                continue;
            }
        };
        let mut data = choose::data_files(candidates, &base, options, notices).in_file(path)?;
        if options.split.is_none() {
            if data.iter().all(Candidate::is_a_row) {
                classes::arrange(&mut data, &base);
            }
            splits::refuse_several(&data, &base).in_file(path)?;
            note_folders(&data, &base, notices);
        }
        if found.is_empty() {
            found = data
        } else {
            found.extend(data)
        }
        bases.push(base);
    }
    ensure!(!found.is_empty(), InvalidArgument, "there are no files to import");
    let base = shared_folder(&bases);
    let are_rows = found.iter().all(Candidate::is_a_row);
    let classes = if are_rows { classes::arrange(&mut found, &base) } else { Vec::new() };
    if are_rows || options.format == Some(Format::Lines) {
        walk.underscored.iter().for_each(|path| walk::note_underscore(path, notices));
    }
    if let Some(wanted) = &options.split {
        found = splits::choose(found, &base, wanted).in_file(&paths[0])?;
        note_folders(&found, &base, notices);
    }
    shards::check(&found, notices)?;
    if found[0].format == Some(Format::Files) {
        found.iter_mut().for_each(|file| file.class = None);
    }
    let file_rows = if are_rows { FileRows::new(&found, &base, &classes, notices)? } else { FileRows::default() };

    let is_partitioned = found.iter().any(|file| !file.cells(&base).is_ok_and(|cells| cells.is_empty()));
    let mut partitions = Partitions::default();
    let mut sources = Vec::with_capacity(found.len());
    let mut pairs = HashSet::new();
    let format = identify(found, options, |format, candidate, mut source| {
        // Both files of a Megatron pair may be named, and count once.
        if format == Format::Megatron && !pairs.insert(source.path.with_extension("")) {
            return Ok(());
        }
        if is_partitioned {
            partitions.add_file(&source.path, candidate.cells(&base).in_file(&source.path)?);
        }
        source.hash = (source.remote.is_none() && is_read_in_order(format)).then(HashSlot::default);
        sources.push(source);
        Ok(())
    })?;
    #[cfg(feature = "parquet")]
    if format == Format::Parquet {
        partitions.declare_as_pandas_did(&sources[0]);
    }
    Ok(Discovered { format, sources, partitions, file_rows })
}

/// Opens the files, and hands all but the empty parts to `keep`. Returns the one format that those have.
fn identify(
    found: Vec<Candidate>,
    options: &ImportOptions,
    mut keep: impl FnMut(Format, &Candidate, Source) -> Result<()>,
) -> Result<Format> {
    let keeps_empty = |candidate: &Candidate| candidate.is_a_row() || candidate.format == Some(Format::Lines);
    let has_data = |file: &Candidate| !file.source().is_ok_and(|source| is_empty_part(&source, options));
    let drops_empty = found.len() > 1 && !found.iter().any(keeps_empty) && found.iter().any(has_data);
    let mut first = None;
    for candidate in found {
        options.progress.advance(0)?;
        let path = &candidate.path;
        let check_format =
            |format| if candidate.remote.is_some() { bucket::check_format(format).in_file(path) } else { Ok(()) };
        candidate.format.map_or(Ok(()), check_format)?;
        let source = if candidate.format == Some(Format::Media) { Source::unopened(path) } else { candidate.source() }?;
        if drops_empty && is_empty_part(&source, options) {
            continue;
        }
        let own = candidate.format.map_or_else(|| detect(&source, options), Ok)?;
        check_format(own)?;
        let (format, first) = first.get_or_insert_with(|| (own, Arc::clone(path)));
        if own != *format {
            let advice = "import one format at a time, or choose with --format";
            return Err(err!(Ambiguous, "this is {own}, but {} is {format}; {advice}", first.display()).in_file(path));
        }
        keep(own, &candidate, source)?;
    }
    first.map(|(format, _)| format).ok_or_else(|| err!(Changed, "the files changed during the import"))
}

fn is_read_in_order(format: Format) -> bool {
    use Format::{Csv, Idx, JsonLines, Libsvm, Lines, LlmC, Npy, Tokens, WebDataset};
    matches!(format, Csv | Idx | JsonLines | Libsvm | Lines | LlmC | Npy | Tokens | WebDataset)
}

/// Whether a file is what a task with no rows leaves. It may lack the columns or the types of the other parts.
///
/// An empty file that is named as a binary format is not: it has lost its contents.
fn is_empty_part(source: &Source, options: &ImportOptions) -> bool {
    const MOST_BYTES: u64 = 16 << 10;
    const MOST_TEXT_BYTES: u64 = 256;
    let mut head = Vec::new();
    let mut read_head = |stream: Stream| stream.take(MOST_TEXT_BYTES).read_to_end(&mut head).is_ok();
    if source.len > MOST_BYTES || !source.stream(&Progress::new()).is_ok_and(&mut read_head) {
        return false;
    }
    #[cfg(feature = "parquet")]
    if head.starts_with(b"PAR1") {
        return super::partitions::footer(source).is_some_and(|footer| footer.file_metadata().num_rows() == 0);
    }
    let extension = source.extension();
    if Format::of_extension(&extension).map_or(["bin", "idx"].contains(&&*extension), |format| !format.is_text()) {
        return false;
    }
    // As tokens, or under no header, blanks are values.
    if options.dtype.is_some() || options.header_rows == Some(0) {
        return head.is_empty();
    }
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head).trim_ascii();
    // pandas writes a frame without columns as `""`.
    (head.len() as u64) < MOST_TEXT_BYTES && matches!(text, b"" | b"\"\"" | b"[]")
}

fn note_folders(files: &[Candidate], base: &Path, notices: &mut Notices) {
    let plain_folders = |file: &Candidate| -> PathBuf {
        file.folders(base).filter(|folder| super::partitions::cell_of(folder).is_none()).collect()
    };
    let mut folders = files
        .iter()
        .filter(|file| !file.is_named && !file.is_a_row() && file.stated_cells.is_none())
        .map(plain_folders);
    let first = folders.next().unwrap_or_default();
    if let Some(other) = folders.find(|folder| *folder != first) {
        let shown = if other.as_os_str().is_empty() { first } else { other };
        notices.add(format!(
            "{}: the files in folders such as {shown:?} are joined; only key=value folders become columns",
            base.display()
        ));
    }
}

/// The deepest folder that holds all these, as far as their spelling shows.
fn shared_folder(folders: &[PathBuf]) -> PathBuf {
    let holds_all = |above: &&Path| folders.iter().all(|folder| folder.starts_with(above));
    folders[0].ancestors().find(holds_all).unwrap_or(Path::new("")).to_owned()
}

impl Discovered {
    /// What the result owes to names, which a cache does not see: it follows links to the files themselves.
    pub(super) fn cache_key(&self) -> String {
        let mut names = xxhash_rust::xxh3::Xxh3::new();
        for source in &self.sources {
            names.update(source.path.file_name().unwrap_or_default().as_encoded_bytes());
            names.update(b"/");
            if let Some(remote) = &source.remote {
                // An object is not watched as a file is. Without a version it is never the same as before.
                let version = remote.version.clone().unwrap_or_else(|| format!("{:?}", std::time::SystemTime::now()));
                names.update(format!("{} {version}/", source.len).as_bytes());
            }
        }
        if self.format.has_a_row_for_each_file() {
            names.update(&self.file_rows.digest().to_le_bytes());
        }
        format!("{:032x} {:032x}", names.digest128(), self.partitions.digest())
    }

    /// With a row for each file, hashes would take memory for each, and a second pass would cost as much as the import.
    pub(super) fn hashing(&self) -> Hashing {
        let watched = self.sources.iter().filter(|source| source.remote.is_none());
        match watched.map(|source| source.hash.clone()).collect() {
            Some(slots) => Hashing::Tapped(slots),
            None if self.format.has_a_row_for_each_file() => Hashing::Never,
            None => Hashing::Beside,
        }
    }

    /// What the cache watches. A folder that holds nothing but rows stands for them, which costs far less for each.
    pub(super) fn watched(&self, output: &Path) -> Vec<PathBuf> {
        if !self.format.has_a_row_for_each_file() {
            return self.files().into_iter().filter(|path| !is_url(path)).collect();
        }
        let output_folder = walk::real_folder(output).ok();
        let is_whole = |folder: &&Path, sources: &[Source]| {
            let names: HashSet<_> = sources.iter().filter_map(|source| source.path.file_name()).collect();
            folder.read_dir().is_ok_and(|entries| entries.take(names.len() + 1).count() == names.len())
                && folder.canonicalize().ok() != output_folder
        };
        let mut watched = Vec::new();
        for sources in self.sources.chunk_by(|left, right| left.path.parent() == right.path.parent()) {
            match sources[0].path.parent().filter(|folder| sources.len() > 1 && is_whole(folder, sources)) {
                Some(folder) => watched.push(folder.to_owned()),
                None => watched.extend(sources.iter().map(|source| source.path.to_path_buf())),
            }
        }
        watched
    }

    pub(super) fn bytes(&self) -> u64 {
        match self.format {
            Format::Megatron => self.files().iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum(),
            _ => self.sources.iter().map(|source| source.len).sum(),
        }
    }

    /// Every file that the import reads.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        let files = |source: &Source| match self.format {
            Format::Megatron => megatron::pair_of(&source.path).to_vec(),
            _ => vec![source.path.to_path_buf()],
        };
        self.sources.iter().flat_map(files).collect()
    }
}
