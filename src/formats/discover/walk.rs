//! Listing the files that a directory or a pattern stands for.

use std::cmp::Ordering;
use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use super::candidate::Candidate;
use super::catalog::Catalogs;
use crate::Result;
use crate::error::{InFile, ensure, err};
use crate::formats::detect::is_media;
use crate::formats::notices::Notices;
use crate::formats::partitions::cell_of;
use crate::formats::source::extension_of;
use crate::formats::{Format, ImportOptions};

pub(super) struct Walk<'a> {
    options: &'a ImportOptions,
    catalogs: Catalogs,
    /// The real paths of the folders entered for this source, so that no link brings rows in twice.
    entered: HashSet<PathBuf>,
    /// Linked folders wait until the real ones are done, which so keep their own names.
    links: VecDeque<PathBuf>,
    found: Vec<Candidate>,
    /// What was passed over for its `_`, and has had no notice.
    pub(super) underscored: Vec<PathBuf>,
}

/// A path that exists is never a pattern.
pub(super) fn is_pattern(path: &Path) -> bool {
    has_wildcards(path) && path.symlink_metadata().is_err()
}

pub(super) fn has_wildcards(path: &Path) -> bool {
    path.to_str().is_some_and(|text| text.contains(['*', '?', '[']))
}

/// The folder above a pattern's first wildcard.
pub(super) fn base_of(pattern: &Path) -> PathBuf {
    let base = pattern.ancestors().find(|above| !is_pattern(above));
    base.filter(|base| !base.as_os_str().is_empty()).unwrap_or(Path::new(".")).to_owned()
}

/// Names that start with `.` or `_` mark what is not data. A partition's key may start with `_`, though, and so does a
/// camera's `_DSC0001.JPG`.
pub(super) fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    match name.as_encoded_bytes() {
        [b'.', ..] => true,
        [b'_', ..] => cell_of(name).is_none() && !is_media(path),
        _ => false,
    }
}

impl<'a> Walk<'a> {
    pub(super) fn new(options: &'a ImportOptions) -> Self {
        let catalogs = Catalogs::new(options.format);
        Self {
            options,
            catalogs,
            entered: HashSet::new(),
            links: VecDeque::new(),
            found: Vec::new(),
            underscored: Vec::new(),
        }
    }

    pub(super) fn directory(&mut self, directory: &Path, notices: &mut Notices) -> Result<Vec<Candidate>> {
        self.enter(directory, notices)?;
        self.finish(notices)
    }

    pub(super) fn pattern(&mut self, pattern: &Path, notices: &mut Notices) -> Result<Vec<Candidate>> {
        let base = base_of(pattern);
        let rest = pattern.strip_prefix(&base).unwrap_or(pattern);
        let wants_hidden = rest.ancestors().any(is_hidden);
        let escaped = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(rest);
        let matches = glob::glob(&escaped.to_string_lossy());
        let mut has_matched = false;
        let mut links = Links::default();
        for path in matches.map_err(|error| err!(InvalidArgument, "no such file, and no pattern: {}", error.msg))? {
            let path = path.map_err(|error| {
                let folder = error.path().to_owned();
                crate::Error::from(std::io::Error::from(error)).in_file(folder)
            })?;
            self.options.progress.advance(0)?;
            // The library drops a leading `./`.
            let below =
                path.strip_prefix(&base).or_else(|_| path.strip_prefix(base.strip_prefix(".").unwrap_or(&base)));
            let below = below.unwrap_or(&path);
            if !wants_hidden && below.ancestors().any(is_hidden) {
                continue;
            }
            has_matched = true;
            if rest.iter().any(|name| name == "**") {
                links.check_above(&base, below)?;
            }
            let path = base.join(below);
            if path.is_dir() {
                self.links.push_back(path);
            } else {
                self.add_match(path)?;
            }
        }
        if !has_matched {
            return Err(std::io::Error::new(std::io::ErrorKind::NotFound, "no file matches this pattern").into());
        }
        let mut found = self.finish(notices)?;
        // `**` matches a folder, and the files in it too. Of a file's names, one without links stays.
        let real = |file: &Candidate| real_folder(&file.path).ok().map(|folder| folder.join(file.name()));
        let is_linked = |file: &Candidate| file.path.ancestors().any(|folder| links.found.contains(folder));
        let unlinked: HashSet<_> =
            found.iter().filter(|file| !links.found.is_empty() && !is_linked(file)).map(real).collect();
        let mut seen = HashSet::new();
        found.retain(|file| {
            let real = real(file);
            !(is_linked(file) && unlinked.contains(&real)) && seen.insert(real)
        });
        Ok(found)
    }

    fn add_match(&mut self, path: PathBuf) -> Result<()> {
        let real = real_folder(&path)?;
        match self.catalogs.around(&real)? {
            Some(catalog) => {
                let listed = catalog.get(&real.join(path.file_name().unwrap_or_default()));
                self.found.extend(listed.map(|listed| Candidate { path: path.into(), ..listed.clone() }));
            }
            None => self.found.push(Candidate::at(path)),
        }
        Ok(())
    }

    fn finish(&mut self, notices: &mut Notices) -> Result<Vec<Candidate>> {
        while let Some(link) = self.links.pop_front() {
            self.enter(&link, notices)?;
        }
        self.entered.clear();
        let mut found = std::mem::take(&mut self.found);
        found.sort_unstable_by(|left, right| natural_order(&left.path, &right.path));
        // Each list keeps its own order, as far as its files are neighbours.
        let same_list = |left: &Candidate, right: &Candidate| {
            let list_of = |file: &Candidate| file.position.map(|(catalog, _)| catalog);
            list_of(left) == list_of(right)
        };
        let lists = found.chunk_by_mut(same_list).filter(|files| files[0].position.is_some());
        lists.for_each(|files| files.sort_by_key(|file| file.position));
        Ok(found)
    }

    fn enter(&mut self, directory: &Path, notices: &mut Notices) -> Result<()> {
        let real = directory.canonicalize().in_file(directory)?;
        if !self.entered.insert(real.clone()) {
            if directory.is_symlink() {
                notices
                    .add(format!("{}: left out, since it links to files that are read already", directory.display()));
            }
            return Ok(());
        }
        if let Some(catalog) = self.catalogs.around(&real).in_file(directory)? {
            for (name, listed) in catalog.below(&real) {
                self.found.push(Candidate { path: directory.join(name).into(), ..listed.clone() });
            }
            return Ok(());
        }
        let entries = std::fs::read_dir(directory).in_file(directory)?;
        let mut entries: Vec<_> = entries.collect::<Result<_, _>>().in_file(directory)?;
        entries.sort_by_cached_key(std::fs::DirEntry::file_name);
        for entry in entries {
            self.options.progress.advance(0)?;
            let path = entry.path();
            let own_type = entry.file_type().in_file(&path)?;
            if is_hidden(&path) {
                let is_named_as_data = Format::of_extension(&extension_of(&path)).is_some();
                match entry.file_name().as_encoded_bytes() {
                    [b'_', ..] if is_named_as_data => note_underscore(&path, notices),
                    [b'_', ..] => self.underscored.push(path),
                    _ => {}
                }
                continue;
            }
            let file_type = if own_type.is_symlink() { path.metadata().in_file(&path)?.file_type() } else { own_type };
            if own_type.is_dir() {
                self.enter(&path, notices)?;
            } else if file_type.is_dir() {
                check_leads_elsewhere(&path, &real).in_file(&path)?;
                self.links.push_back(path);
            } else if file_type.is_file() {
                self.found.push(Candidate::at(path));
            } else {
                notices.add(format!("{}: left out, since it is neither a file nor a directory", path.display()));
            }
        }
        Ok(())
    }
}

/// The links that a pattern has led through.
#[derive(Default)]
struct Links {
    checked: HashSet<PathBuf>,
    found: HashSet<PathBuf>,
}

impl Links {
    /// Notes those on the way to a match, and fails at one that loops.
    fn check_above(&mut self, base: &Path, below: &Path) -> Result<()> {
        let mut folder = base.to_owned();
        for name in below.parent().into_iter().flatten() {
            folder.push(name);
            if self.checked.insert(folder.clone()) && folder.is_symlink() {
                check_leads_elsewhere(&folder, &real_folder(&folder)?).in_file(&folder)?;
                self.found.insert(folder.clone());
            }
        }
        Ok(())
    }
}

pub(super) fn note_underscore(path: &Path, notices: &mut Notices) {
    notices.add(format!("{}: left out, since its name starts with _", path.display()));
}

pub(super) fn real_folder(file: &Path) -> Result<PathBuf> {
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    folder.canonicalize().in_file(folder)
}

fn check_leads_elsewhere(link: &Path, real_folder: &Path) -> Result<()> {
    let loops = real_folder.starts_with(link.canonicalize()?);
    ensure!(!loops, Malformed, "the link loops back to a folder that holds it; remove it, or name the files");
    Ok(())
}

/// Sorts `part-2` before `part-10`.
pub(super) fn natural_order(left: &Path, right: &Path) -> Ordering {
    /// A run of digits is ordered by its length and then by its digits, and comes before any text.
    fn runs(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
        bytes.chunk_by(|left, right| left.is_ascii_digit() == right.is_ascii_digit()).map(|run| {
            let zeros = run.iter().take_while(|&&byte| byte == b'0').count();
            (if run[0].is_ascii_digit() { run.len() - zeros } else { usize::MAX }, &run[zeros..])
        })
    }
    let [left, right] = [left, right].map(|path| path.as_os_str().as_encoded_bytes());
    let shared = left.iter().zip(right).take_while(|(left, right)| left == right).count();
    let start = left[..shared].iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |last| last + 1);
    runs(&left[start..]).cmp(runs(&right[start..])).then_with(|| left.cmp(right))
}
