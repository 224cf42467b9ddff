//! Picking, stacking and casting columns: the part of an import that is the same for every format.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::ImportOptions;
use super::times::{self, TimeCast};
use crate::batch::unknown_column;
use crate::error::{ensure, err};
use crate::{Categories, DType, Result};

/// What is asked of a source column, so that a text parser can report a bad cell by its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    Any,
    Text,
    Number,
    Cast(DType),
}

/// One column of the dataset.
#[derive(Debug)]
pub(super) struct Output {
    pub(super) name: String,
    /// The members of a stack; empty for the source column of this name.
    pub(super) members: Vec<String>,
    pub(super) dtype: Option<DType>,
}

/// The options, resolved against the names in the first file.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) outputs: Vec<Output>,
    /// In the source's order.
    inputs: Vec<String>,
    needs: HashMap<String, Need>,
    renames: HashMap<String, String>,
    /// The outputs that are cast to categories, with their names if those are given.
    pub(super) categories: HashMap<String, Option<Categories>>,
    /// The source columns that are cast to dates or times.
    pub(super) times: BTreeMap<String, TimeCast>,
    /// A file may have columns that the plan does not know.
    is_selective: bool,
}

/// Names to look patterns up in.
pub(super) struct Names<'a> {
    names: &'a [String],
    positions: HashMap<&'a str, usize>,
}

impl<'a> Names<'a> {
    pub(super) fn new(names: &'a [String]) -> Result<Self> {
        let mut positions = HashMap::new();
        match names.iter().enumerate().find(|(position, name)| positions.insert(name.as_str(), *position).is_some()) {
            Some((_, name)) => Err(err!(Ambiguous, "two columns or arrays are named {name:?}")),
            None => Ok(Self { names, positions }),
        }
    }

    /// The positions that a name or a pattern stands for: at least one.
    pub(super) fn find(&self, pattern: &str) -> Result<Vec<usize>> {
        let position = |name: &str| self.positions.get(name).copied();
        let run = || pattern.split_once("..").and_then(|(first, last)| Some(position(first)?..=position(last)?));
        let is_match =
            |name: &str| name.strip_prefix(pattern).is_some_and(|rest| rest.starts_with('.')) || fits(pattern, name);
        let found: Vec<usize> = match position(pattern).map(|at| at..=at).or_else(run) {
            Some(run) => run.collect(),
            None => (0..self.names.len()).filter(|&at| is_match(&self.names[at])).collect(),
        };
        if found.is_empty() { Err(unknown_column(pattern, self.names.iter().map(String::as_str))) } else { Ok(found) }
    }

    /// As [`find`](Self::find) for each pattern in turn, without repeats.
    pub(super) fn find_all(&self, patterns: &[String]) -> Result<Vec<usize>> {
        let (found, mut seen) = (patterns.iter().map(|pattern| self.find(pattern)), HashSet::new());
        Ok(found.collect::<Result<Vec<_>>>()?.into_iter().flatten().filter(|&position| seen.insert(position)).collect())
    }
}

/// Whether `name` fits a pattern in which `*` stands for any text.
fn fits(pattern: &str, name: &str) -> bool {
    let Some(((first, middle), last)) =
        pattern.rsplit_once('*').map(|(start, last)| (start.split_once('*').unwrap_or((start, "")), last))
    else {
        return false;
    };
    let between = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    between
        .and_then(|between| middle.split('*').try_fold(between, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

impl Plan {
    pub(super) fn new(source_names: &[String], options: &ImportOptions) -> Result<Self> {
        let sources = Names::new(source_names)?;
        let stacks = options.stacks.iter().map(|(name, patterns)| {
            ensure!(!patterns.is_empty(), InvalidArgument, "the stack {name:?} has no columns");
            Ok((name, sources.find_all(patterns)?))
        });
        let stacks: Vec<(&String, Vec<usize>)> = stacks.collect::<Result<_>>()?;
        let stack = |(name, members): &(&String, Vec<usize>)| Output {
            name: (*name).clone(),
            members: members.iter().map(|&member| source_names[member].clone()).collect(),
            dtype: None,
        };
        let single =
            |position: usize| Output { name: source_names[position].clone(), members: Vec::new(), dtype: None };

        let mut outputs = Vec::new();
        if let Some(patterns) = &options.columns {
            outputs.extend(stacks.iter().filter(|(name, _)| !patterns.contains(name)).map(stack));
            let mut seen = HashSet::new();
            for pattern in patterns {
                match stacks.iter().find(|(name, _)| *name == pattern) {
                    Some(named) => outputs.push(stack(named)),
                    None => {
                        outputs.extend(sources.find(pattern)?.into_iter().filter(|&at| seen.insert(at)).map(single))
                    }
                }
            }
            ensure!(!outputs.is_empty(), InvalidArgument, "--columns names no columns");
        } else {
            let stacked: HashSet<usize> = stacks.iter().flat_map(|(_, members)| members).copied().collect();
            for position in 0..source_names.len() {
                outputs.extend(stacks.iter().filter(|(_, members)| members[0] == position).map(stack));
                outputs.extend((!stacked.contains(&position)).then(|| single(position)));
            }
        }

        let output_names: Vec<String> = outputs.iter().map(|output| output.name.clone()).collect();
        let output_names = Names::new(&output_names)?;
        for (pattern, dtype) in &options.casts {
            let found = output_names.find(pattern).map_err(|error| match sources.find(pattern) {
                Ok(_) => err!(UnknownName, "{pattern:?} cannot be cast, since it is left out or part of a stack"),
                Err(_) => error,
            });
            found?.into_iter().for_each(|position| outputs[position].dtype = Some(*dtype));
        }
        let find =
            |pattern: &str| Ok(output_names.find(pattern)?.into_iter().map(|at| outputs[at].name.clone()).collect());
        let times = times::resolve(&options.times, &options.time_formats, find)?;
        let texts: Vec<String> = options.texts.iter().chain(times.keys()).cloned().collect();
        let needs = needs_of(&outputs, &output_names.find_all(&texts)?)?;
        let inputs = source_names.iter().filter(|name| needs.contains_key(*name)).cloned().collect();
        let renames = renames_of(&output_names, options)?;
        let categories = categories_of(&output_names, options)?;
        Ok(Self { outputs, inputs, needs, renames, categories, times, is_selective: options.columns.is_some() })
    }

    /// The name that an output has in the dataset.
    pub(super) fn stored_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.renames.get(name).map_or(name, String::as_str)
    }

    /// The source columns to read.
    pub(super) fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, Need)> {
        self.inputs.iter().map(|name| (name.as_str(), self.needs[name]))
    }

    pub(super) fn need(&self, name: &str) -> Option<Need> {
        self.needs.get(name).copied()
    }

    /// Makes a column one that the files do not have, and returns what is asked of it.
    pub(super) fn take_input(&mut self, name: &str) -> Option<Need> {
        self.inputs.retain(|input| input != name);
        self.needs.remove(name)
    }

    /// Fails unless a file with these columns can follow the first.
    pub(super) fn check_names(&self, names: &[String]) -> Result<()> {
        let present = Names::new(names)?;
        let lacking = self.inputs.iter().find(|name| !present.positions.contains_key(name.as_str()));
        let extra = names.iter().find(|name| !self.is_selective && !self.needs.contains_key(*name));
        let (name, fault) = match (lacking, extra) {
            (Some(name), _) => (name, "the first file has this column, but this file does not"),
            (_, Some(name)) => (name, "this file has this column, but the first file does not"),
            _ => return Ok(()),
        };
        Err(err!(SchemaMismatch, "{fault}; pick the columns that they share with --columns").in_column(name))
    }
}

fn categories_of(outputs: &Names<'_>, options: &ImportOptions) -> Result<HashMap<String, Option<Categories>>> {
    let mut categories = HashMap::new();
    for (pattern, names) in &options.categories {
        categories.extend(outputs.find(pattern)?.into_iter().map(|at| (outputs.names[at].clone(), names.clone())));
    }
    Ok(categories)
}

fn renames_of(outputs: &Names<'_>, options: &ImportOptions) -> Result<HashMap<String, String>> {
    let mut renames = HashMap::new();
    for (pattern, new_name) in &options.renames {
        let found = outputs.find(pattern)?;
        for name in found.iter().map(|&at| &outputs.names[at]) {
            // The members of a group keep their own part of the name.
            let member = name.strip_prefix(pattern).filter(|rest| found.len() > 1 && rest.starts_with('.'));
            renames.insert(name.clone(), format!("{new_name}{}", member.unwrap_or_default()));
        }
    }
    let stored: Vec<String> = outputs.names.iter().map(|name| renames.get(name).unwrap_or(name).clone()).collect();
    Names::new(&stored).map_err(|error| err!(InvalidArgument, "after --rename, {error}"))?;
    Ok(renames)
}

fn needs_of(outputs: &[Output], texts: &[usize]) -> Result<HashMap<String, Need>> {
    let mut needs = HashMap::new();
    for output in outputs {
        let inputs = if output.members.is_empty() { std::slice::from_ref(&output.name) } else { &output.members };
        let need = output.dtype.map_or(if output.members.is_empty() { Need::Any } else { Need::Number }, Need::Cast);
        for name in inputs {
            // A column that is used twice is read as it is, and cast afterwards.
            needs.entry(name.clone()).and_modify(|earlier| *earlier = Need::Number).or_insert(need);
        }
    }
    for name in texts.iter().map(|&position| &outputs[position].name) {
        let is_free = needs.insert(name.clone(), Need::Text) == Some(Need::Any);
        ensure!(is_free, InvalidArgument, "the column {name:?} cannot be text or a time and also be cast or stacked");
    }
    Ok(needs)
}
