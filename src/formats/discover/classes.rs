//! Where each file is a row: which of the folders on its path is its split, and which its class.
//!
//! A class may be called `train` or `test_tube`, so a word alone makes no split: all the folders at one depth are
//! judged together. The classes are those of all the splits, so that each split gets the same codes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::candidate::Candidate;
use super::splits::split_word_in;
use crate::error::{InFile, err};
use crate::formats::notices::Notices;
use crate::formats::partitions::cell_of;
use crate::{Categories, Column, LogicalType, Result};

/// What the rows of such an import have besides the files' contents.
pub(crate) struct FileRows {
    /// Text: each file's path below the sources' folder.
    pub(crate) paths: Column,
    /// Each file's class.
    pub(crate) codes: Vec<Option<i32>>,
    /// Empty if there is to be no label.
    pub(crate) classes: Categories,
}

impl Default for FileRows {
    fn default() -> Self {
        Self { paths: Column::text([""; 0]), codes: Vec::new(), classes: Categories::default() }
    }
}

impl FileRows {
    /// `classes` are sorted.
    pub(super) fn new(files: &[Candidate], base: &Path, classes: &[String], notices: &mut Notices) -> Result<Self> {
        let mut bytes = Vec::new();
        let mut offsets = vec![0];
        for file in files {
            let below = file.path.strip_prefix(base).unwrap_or(&file.path).to_str();
            let below = below.ok_or_else(|| err!(Malformed, "the path is not UTF-8; rename it")).in_file(&file.path)?;
            bytes.extend(below.replace(std::path::MAIN_SEPARATOR, "/").bytes());
            offsets.push(bytes.len() as u64);
        }
        let paths = Column::ragged(bytes, offsets)?.labelled(LogicalType::Text);
        let codes: Vec<Option<i32>> = files.iter().map(|file| file.class).collect();
        let has_labels = codes.iter().any(Option::is_some);
        if let Some(file) = files.iter().find(|file| has_labels && file.class.is_none()) {
            let count = codes.iter().filter(|code| code.is_none()).count();
            let cause = "this file is in no class's folder, so its label is missing";
            notices.add(format!("{}: {cause}; files like it: {count}", file.path.display()));
        }
        Ok(Self { paths, codes, classes: Categories::of_distinct(classes.iter().filter(|_| has_labels)) })
    }

    /// Changes whenever the columns would.
    pub(super) fn digest(&self) -> u128 {
        let mut digest = xxhash_rust::xxh3::Xxh3::new();
        digest.update(self.paths.values().bytes());
        self.codes.iter().for_each(|code| digest.update(&code.unwrap_or(-1).to_le_bytes()));
        self.classes.names().for_each(|name| digest.update(format!("{name}/").as_bytes()));
        digest.digest128()
    }
}

/// Files that follow each other in one folder.
struct Group<'a> {
    /// The folders on the way to them, but for partitions.
    folders: Vec<String>,
    files: &'a mut [Candidate],
}

/// Gives each file its split and its class, where it has one. Returns the classes, sorted.
pub(super) fn arrange(files: &mut [Candidate], base: &Path) -> Vec<String> {
    let group_of = |files| {
        let files: &mut [Candidate] = files;
        let plain = files[0].folders(base).filter(|folder| cell_of(folder).is_none());
        Group { folders: plain.map(|folder| folder.to_string_lossy().into_owned()).collect(), files }
    };
    let mut groups: Vec<Group<'_>> =
        files.chunk_by_mut(|left, right| left.path.parent() == right.path.parent()).map(group_of).collect();
    let deepest = groups.iter().map(|group| group.folders.len()).max().unwrap_or(0);
    match (0..deepest).find(|&depth| holds_splits(&groups, depth)) {
        Some(depth) => groups.iter_mut().for_each(|group| take_split(group, depth)),
        None => split_by_names(&mut groups),
    }
    forget_unlabelled_folders(&mut groups);
    drop_wrappers(&mut groups);

    // The classes are the first folders that differ, or else the innermost.
    let deepest = groups.iter().map(|group| group.folders.len()).max().unwrap_or(0);
    let depth = (0..deepest).find(|&depth| names_at(&groups, depth).len() > 1).unwrap_or(deepest.saturating_sub(1));
    let classes: Vec<String> = names_at(&groups, depth).into_iter().map(str::to_owned).collect();
    for group in groups {
        let code = group.folders.get(depth).and_then(|name| classes.binary_search(name).ok());
        group.files.iter_mut().for_each(|file| file.class = code.map(|code| code as i32));
    }
    classes
}

fn names_at<'a>(groups: impl IntoIterator<Item = &'a Group<'a>>, depth: usize) -> BTreeSet<&'a str> {
    groups.into_iter().filter_map(|group| group.folders.get(depth)).map(String::as_str).collect()
}

fn holds_splits(groups: &[Group<'_>], depth: usize) -> bool {
    let names = names_at(groups, depth);
    let words: Vec<&str> = names.iter().filter_map(|name| split_word_in(name)).collect();
    let is_bare_word = |name: &&str| split_word_in(name).is_some_and(|word| word.len() == name.len());
    let bare: Vec<&str> = names.iter().copied().filter(is_bare_word).collect();
    let holds_classes = |name: &&str| {
        let inside = groups.iter().filter(|group| group.folders.get(depth).is_some_and(|own| own == name));
        names_at(inside, depth + 1).len() > 1
    };
    // As `train_images`, `test_images` and `extra` are, and `bullet_train` and `freight_train` are not.
    let distinct = BTreeSet::from_iter(&words).len();
    let are_mostly_splits = distinct > 1 && (words.len() == names.len() || 2 * distinct > names.len());
    are_mostly_splits || bare.len() > 1 || bare.len() == names.len() || bare.iter().any(holds_classes)
}

fn take_split(group: &mut Group<'_>, depth: usize) {
    let folder = (depth < group.folders.len()).then(|| group.folders.remove(depth));
    let split = folder.as_deref().map_or("other", |folder| split_word_in(folder).unwrap_or(folder));
    let split = Arc::from(split);
    group.files.iter_mut().for_each(|file| file.stated_split = Some(Arc::clone(&split)));
}

/// Names such as `train_0001.png` show splits only if every file has one.
fn split_by_names(groups: &mut [Group<'_>]) {
    let word_of = |file: &Candidate| split_word_in(&file.name());
    let are_all_marked = groups.iter().flat_map(|group| &*group.files).all(|file| word_of(file).is_some());
    for file in groups.iter_mut().flat_map(|group| &mut *group.files) {
        file.stated_split = if are_all_marked { word_of(file).map(Arc::from) } else { None };
    }
}

/// `test/images/` beside `train/cat/` and `train/dog/` is no class: it is its split's one folder, and no other's.
fn forget_unlabelled_folders(groups: &mut [Group<'_>]) {
    let mut by_split: BTreeMap<Option<Arc<str>>, HashSet<Vec<String>>> = BTreeMap::new();
    for group in &*groups {
        by_split.entry(group.files[0].stated_split.clone()).or_default().insert(group.folders.clone());
    }
    let labelled: HashSet<&Vec<String>> = by_split.values().filter(|folders| folders.len() > 1).flatten().collect();
    for group in groups.iter_mut().filter(|group| !labelled.is_empty() && !labelled.contains(&group.folders)) {
        group.folders.clear();
    }
}

/// In `seg_train/seg_train/cat/`, the one folder that holds all the classes of a split is none of them.
fn drop_wrappers(groups: &mut [Group<'_>]) {
    let mut by_split: BTreeMap<Option<Arc<str>>, Vec<&mut Vec<String>>> = BTreeMap::new();
    for group in groups.iter_mut().filter(|group| !group.folders.is_empty()) {
        by_split.entry(group.files[0].stated_split.clone()).or_default().push(&mut group.folders);
    }
    for paths in by_split.values_mut() {
        let is_shared = |depth: &usize| paths.iter().all(|path| path.get(*depth) == paths[0].get(*depth));
        let shared = (0..paths[0].len()).take_while(is_shared).count();
        if paths.iter().any(|path| path.len() > shared) {
            paths.iter_mut().for_each(|path| drop(path.drain(..shared)));
        }
    }
}
