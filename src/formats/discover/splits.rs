//! Splits such as train and test, which must not be joined by accident.

use std::collections::HashSet;
use std::path::Path;

use super::candidate::Candidate;
use super::shards::Shard;
use crate::Result;
use crate::error::{ensure, err};
use crate::formats::partitions::cell_of;

/// The words that mark a split, with their synonyms.
const WORDS: [&[&str]; 3] = [
    &["train", "training", "trainset"],
    &["validation", "valid", "val", "dev", "validset", "valset", "devset"],
    &["test", "testing", "eval", "evaluation", "testset", "holdout", "t10k"],
];

const MOST_SHOWN: usize = 12;

pub(super) fn refuse_several(files: &[Candidate], base: &Path) -> Result<()> {
    let splits = splits_of(files, base).unwrap_or_default();
    let names = distinct(&splits);
    let advice = "choose one with --split NAME (in Python, split=), or join them with --split all";
    ensure!(names.len() < 2, Ambiguous, "the files are the splits {}; {advice}", listing(&names));
    Ok(())
}

fn distinct(splits: &[String]) -> Vec<&str> {
    let mut seen = HashSet::new();
    splits.iter().map(String::as_str).filter(|name| seen.insert(*name)).collect()
}

fn listing(names: &[&str]) -> String {
    let more = if names.len() > MOST_SHOWN { " and more" } else { "" };
    format!("{:?}{more}", &names[..names.len().min(MOST_SHOWN)])
}

/// The files of the wanted splits, which are joined by `+`.
pub(super) fn choose(files: Vec<Candidate>, base: &Path, wanted: &str) -> Result<Vec<Candidate>> {
    if wanted == "all" {
        return Ok(files);
    }
    let splits = splits_of(&files, base).or_else(|| split_column(&files, base));
    let splits =
        splits.ok_or_else(|| err!(InvalidArgument, "the names of the files show no splits; leave out --split"))?;
    let names = distinct(&splits);
    let listing = listing(&names);
    let mut chosen = Vec::new();
    for word in if names.contains(&wanted) { vec![wanted] } else { wanted.split('+').collect() } {
        let name = resolve(word, &names);
        let name = name.ok_or_else(|| err!(InvalidArgument, "no split is named {word:?}; the splits are {listing}"))?;
        let members = files.iter().zip(&splits).filter(|(_, split)| *split == name);
        chosen.extend(members.map(|(file, _)| file.clone()));
    }
    Ok(chosen)
}

/// The split of this name, or else the only one that is its synonym.
fn resolve<'a>(word: &str, names: &[&'a str]) -> Option<&'a str> {
    let lower = word.to_lowercase();
    let synonyms = WORDS.into_iter().find(|synonyms| synonyms.contains(&lower.as_str())).unwrap_or_default();
    let similar: Vec<&str> = names.iter().copied().filter(|name| synonyms.contains(name)).collect();
    names.iter().copied().find(|name| *name == word).or(if similar.len() == 1 { Some(similar[0]) } else { None })
}

/// Each file's split, if any has one.
fn splits_of(files: &[Candidate], base: &Path) -> Option<Vec<String>> {
    if files.iter().all(Candidate::is_a_row) {
        return files.iter().map(|file| file.stated_split.as_deref().map(str::to_owned)).collect();
    }
    let names: Vec<Vec<String>> = files.iter().map(|file| names_on_path(file, base)).collect();
    let marks: Vec<Vec<Mark>> = files.iter().zip(&names).map(|(file, names)| marks_of(file, names)).collect();
    let Some(marked) = marks.iter().find(|marks| !marks.is_empty()) else {
        // The Hub's layout allows any name for a split.
        let prefixes: Vec<&str> =
            names.iter().map(|names| Some(Shard::of(names.last()?)?.prefix)).collect::<Option<_>>()?;
        let differ = prefixes.iter().any(|prefix| *prefix != prefixes[0]);
        return differ.then(|| prefixes.into_iter().map(str::to_owned).collect());
    };
    // A word that all share, as in `ab_test/train.csv` and `ab_test/test.csv`, tells nothing apart.
    let is_shared =
        |at: &usize| marks.iter().all(|own| own.get(*at).is_some_and(|mark| mark.split == marked[*at].split));
    let shared = (0..marked.len()).take_while(is_shared).count();
    let split_of = |(own, names): (&Vec<Mark>, &Vec<String>)| match own.get(shared).or(own.last()) {
        Some(mark) => mark.split.clone(),
        // It is named by what stands where the others have their word: `unsupervised/` beside `train/`.
        None => stem_of(&names[marked[0].depth.min(names.len() - 1)]).to_owned(),
    };
    Some(marks.iter().zip(&names).map(split_of).collect())
}

/// Folders such as `split=train` become a column, so they may be joined. They can be chosen from all the same.
fn split_column(files: &[Candidate], base: &Path) -> Option<Vec<String>> {
    let value_of = |file: &Candidate| file.cells(base).ok()?.into_iter().find(|cell| cell.key == "split")?.value;
    files.iter().map(value_of).collect()
}

/// The file's folders, other than partitions, and then its own name.
fn names_on_path(file: &Candidate, base: &Path) -> Vec<String> {
    let folders = file.folders(base).filter(|folder| cell_of(folder).is_none());
    folders.map(|folder| folder.to_string_lossy().into_owned()).chain([file.name()]).collect()
}

fn stem_of(name: &str) -> &str {
    Shard::of(name).map_or_else(|| name.split('.').next().unwrap_or(name), |shard| shard.prefix)
}

/// The first word in a name that marks a split.
pub(super) fn split_word_in(name: &str) -> Option<&'static str> {
    let words = name.split(|letter: char| !letter.is_alphanumeric());
    let mut words = words.map(|word| word.trim_end_matches(|letter: char| letter.is_ascii_digit()));
    words.find_map(|word| WORDS.into_iter().flatten().copied().find(|known| known.eq_ignore_ascii_case(word)))
}

/// A word on a file's path that names a split.
struct Mark {
    split: String,
    /// Which name on the path has it.
    depth: usize,
}

fn marks_of(file: &Candidate, names: &[String]) -> Vec<Mark> {
    if let Some(split) = &file.stated_split {
        return vec![Mark { split: split.to_string(), depth: 0 }];
    }
    let mut marks = Vec::new();
    for (depth, name) in names.iter().enumerate() {
        let lower = name.to_lowercase();
        let words = lower.split(|letter: char| !letter.is_alphanumeric());
        let words = words.map(|word| word.trim_end_matches(|letter: char| letter.is_ascii_digit()));
        let mut words = words.filter(|word| WORDS.iter().any(|synonyms| synonyms.contains(word))).peekable();
        // On the Hub, `test_matched-00000-of-00001` and `test_mismatched-00000-of-00001` are two splits.
        let whole = Shard::of(name).and_then(|shard| shard.prefix.rsplit('-').next());
        match whole.filter(|whole| words.peek().is_some_and(|word| whole.starts_with(word))) {
            Some(whole) => marks.push(Mark { split: whole.to_owned(), depth }),
            None => marks.extend(words.map(|word| Mark { split: word.to_owned(), depth })),
        }
    }
    marks
}
