//! What the values under one key look like.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use jiter::{Jiter, Peek};

use super::super::evidence::{Evidence, Place};
use super::syntax::{Parsed, scalar};
use crate::Error;
use crate::error::err;
use crate::formats::limits::{MAX_COLUMNS, MAX_NESTING};

#[derive(Debug, Default)]
pub(super) struct Shape {
    pub(super) kind: Kind,
    /// Where the first value of this kind is.
    line: u64,
}

#[derive(Debug, Default)]
pub(super) enum Kind {
    /// Only nulls so far.
    #[default]
    Unknown,
    Scalar(Box<Evidence>),
    List(Box<Shape>),
    Object(Fields),
    /// A column can hold the values only as JSON text. This is an error if the column is wanted as anything else.
    Unstorable(Error),
}

/// Keys in the order of their first appearance.
#[derive(Debug, Default)]
pub(super) struct Fields {
    pub(super) entries: Vec<(String, Shape)>,
    positions: HashMap<String, usize>,
}

impl Fields {
    /// Where a key is, if it is known. Most rows have their keys in one order, so `likely` is tried first.
    #[inline]
    pub(super) fn position(&self, key: &str, likely: usize) -> Option<usize> {
        let is_likely = self.entries.get(likely).is_some_and(|(candidate, _)| candidate == key);
        if is_likely { Some(likely) } else { self.positions.get(key).copied() }
    }

    /// As [`position`](Self::position), adding a new key unless there are too many.
    #[inline]
    fn admit(&mut self, key: &str, likely: usize, depth: usize, keys: &mut KeyCount) -> Option<usize> {
        self.position(key, likely).or_else(|| {
            let count = if depth == 0 { self.entries.len() } else { keys.nested };
            let position = (count < MAX_COLUMNS).then_some(self.entries.len())?;
            keys.nested += usize::from(depth > 0);
            self.positions.insert(key.to_owned(), position);
            self.entries.push((key.to_owned(), Shape::default()));
            Some(position)
        })
    }
}

/// The keys of nested objects share one limit. Those of the rows have their own, so that other columns can still be read.
#[derive(Default)]
pub(super) struct KeyCount {
    nested: usize,
}

impl Kind {
    /// Whether there has been no value but `NaN`, which pandas writes for a missing value of any kind.
    fn is_open(&self) -> bool {
        matches!(self, Self::Unknown) || matches!(self, Self::Scalar(seen) if seen.is_blank())
    }
}

impl Shape {
    pub(super) fn observe(
        &mut self,
        json: &mut Jiter<'_>,
        peek: Peek,
        place: Place<'_>,
        depth: usize,
        keys: &mut KeyCount,
    ) -> Parsed<()> {
        let located = |error: Error| Kind::Unstorable(error.in_file(place.path).at_line(place.line));
        if peek == Peek::Null {
            return Ok(json.known_null()?);
        }
        if self.kind.is_open() {
            self.line = place.line;
            match peek {
                _ if depth > MAX_NESTING => {
                    self.kind = located(err!(Limit, "values nest deeper than the limit of {MAX_NESTING}"));
                }
                Peek::Array => self.kind = Kind::List(Box::default()),
                Peek::Object => self.kind = Kind::Object(Fields::default()),
                _ if matches!(self.kind, Kind::Unknown) => self.kind = Kind::Scalar(Box::default()),
                _ => {}
            }
        }
        match (&mut self.kind, peek) {
            (Kind::List(item), Peek::Array) => {
                let mut next = json.known_array()?;
                while let Some(peek) = next {
                    item.observe(json, peek, place, depth + 1, keys)?;
                    next = json.array_step()?;
                }
            }
            (Kind::Object(fields), Peek::Object) => {
                let mut next = json.known_object()?.map(|key| fields.admit(key, 0, depth, keys));
                let mut is_full = false;
                while let Some(position) = next {
                    let peek = json.peek()?;
                    match position {
                        Some(position) => fields.entries[position].1.observe(json, peek, place, depth + 1, keys)?,
                        None => json.known_skip(peek).map(|()| is_full = true)?,
                    }
                    next = json
                        .next_key()?
                        .map(|key| fields.admit(key, position.map_or(0, |position| position + 1), depth, keys));
                }
                if is_full {
                    self.give_up(located(too_many_keys()), keys);
                }
            }
            (Kind::Scalar(seen), Peek::NaN) => json.known_skip(peek).map(|()| seen.observe_nan())?,
            (Kind::Scalar(seen), Peek::String) => seen.observe_text(json.known_str()?.as_bytes(), place),
            (Kind::Scalar(seen), _) if peek != Peek::Array && peek != Peek::Object => {
                seen.observe(scalar(json, peek)?, place);
            }
            (Kind::Unstorable(_), _) | (_, Peek::NaN) => json.known_skip(peek)?,
            _ => {
                json.known_skip(peek)?;
                self.give_up(located(mixed_kinds()), keys);
            }
        }
        Ok(())
    }

    /// Adds what a later chunk shows, which is from the file `path`.
    pub(super) fn merge(&mut self, later: Self, path: &Arc<Path>, depth: usize, keys: &mut KeyCount) {
        if self.kind.is_open() && !later.kind.is_open() {
            self.line = later.line;
            match &later.kind {
                Kind::List(_) => self.kind = Kind::List(Box::default()),
                Kind::Object(_) => self.kind = Kind::Object(Fields::default()),
                _ => {}
            }
        }
        match (&mut self.kind, later.kind) {
            (Kind::Unstorable(_), _) | (_, Kind::Unknown) => {}
            (Kind::Scalar(seen), Kind::Scalar(later)) => seen.merge(*later),
            (Kind::Unknown, kind) => self.kind = kind,
            (_, kind @ Kind::Unstorable(_)) => self.give_up(kind, keys),
            (_, kind) if kind.is_open() => {}
            (Kind::List(item), Kind::List(later)) => item.merge(*later, path, depth + 1, keys),
            (Kind::Object(fields), Kind::Object(later)) => {
                for (key, shape) in later.entries {
                    let Some(position) = fields.admit(&key, 0, depth, keys) else {
                        return self.give_up(Kind::Unstorable(too_many_keys().in_file(path)), keys);
                    };
                    fields.entries[position].1.merge(shape, path, depth + 1, keys);
                }
            }
            _ => self.give_up(Kind::Unstorable(mixed_kinds().in_file(path).at_line(later.line)), keys),
        }
    }

    fn give_up(&mut self, unstorable: Kind, keys: &mut KeyCount) {
        keys.nested = keys.nested.saturating_sub(self.key_count());
        self.kind = unstorable;
    }

    fn key_count(&self) -> usize {
        match &self.kind {
            Kind::List(item) => item.key_count(),
            Kind::Object(fields) => fields.entries.iter().map(|(_, shape)| 1 + shape.key_count()).sum(),
            _ => 0,
        }
    }

    /// The columns under this shape, which is named `name`.
    pub(super) fn leaves<'a>(&'a self, name: &str, found: &mut Vec<(String, &'a Kind)>) {
        match &self.kind {
            Kind::List(item) => item.leaves(name, found),
            Kind::Object(fields) => {
                fields.entries.iter().for_each(|(key, shape)| shape.leaves(&format!("{name}.{key}"), found));
            }
            kind => found.push((name.to_owned(), kind)),
        }
    }
}

pub(super) fn mixed_kinds() -> Error {
    err!(TypeMismatch, "a column cannot mix lists, objects and single values")
}

fn too_many_keys() -> Error {
    err!(Limit, "more keys than the limit of {MAX_COLUMNS} columns")
}
