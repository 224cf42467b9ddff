//! What the values under one key look like.

use std::collections::HashMap;

use jiter::{Jiter, Peek};

use super::super::evidence::{Evidence, Place};
use super::{Parsed, scalar};
use crate::Error;
use crate::error::err;
use crate::formats::limits::{MAX_COLUMNS, MAX_NESTING};

#[derive(Debug, Default)]
pub(super) enum Shape {
    /// Only nulls so far.
    #[default]
    Unknown,
    Scalar(Box<Evidence>),
    List(Box<Shape>),
    Object(Fields),
    /// No column can hold the values. This is an error only if the column is wanted.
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
    fn admit(&mut self, key: &str, likely: usize) -> Option<usize> {
        self.position(key, likely).or_else(|| {
            let position = Some(self.entries.len()).filter(|&count| count < MAX_COLUMNS)?;
            self.positions.insert(key.to_owned(), position);
            self.entries.push((key.to_owned(), Shape::Unknown));
            Some(position)
        })
    }
}

impl Shape {
    pub(super) fn observe(&mut self, json: &mut Jiter<'_>, peek: Peek, place: Place<'_>, depth: usize) -> Parsed<()> {
        let located = |error: Error| Self::Unstorable(error.in_file(place.path).at_line(place.line));
        if peek == Peek::Null {
            return Ok(json.known_null()?);
        }
        if let Self::Unknown = self {
            *self = match peek {
                _ if depth > MAX_NESTING => located(err!(Limit, "values nest deeper than the limit of {MAX_NESTING}")),
                Peek::Array => Self::List(Box::default()),
                Peek::Object => Self::Object(Fields::default()),
                _ => Self::Scalar(Box::default()),
            };
        }
        match (&mut *self, peek) {
            (Self::List(item), Peek::Array) => {
                let mut next = json.known_array()?;
                while let Some(peek) = next {
                    item.observe(json, peek, place, depth + 1)?;
                    next = json.array_step()?;
                }
            }
            (Self::Object(fields), Peek::Object) => {
                let (mut next, mut is_full) = (json.known_object()?.map(|key| fields.admit(key, 0)), false);
                while let Some(position) = next {
                    let peek = json.peek()?;
                    match position {
                        Some(position) => fields.entries[position].1.observe(json, peek, place, depth + 1)?,
                        None => json.known_skip(peek).map(|()| is_full = true)?,
                    }
                    next = json.next_key()?.map(|key| fields.admit(key, position.map_or(0, |position| position + 1)));
                }
                if is_full {
                    *self = located(too_many_keys());
                }
            }
            (Self::Scalar(seen), Peek::String) => seen.observe_text(json.known_str()?.as_bytes(), place),
            (Self::Scalar(seen), _) if peek != Peek::Array && peek != Peek::Object => {
                seen.observe(scalar(json, peek)?, place);
            }
            (Self::Unstorable(_), _) => json.known_skip(peek)?,
            _ => {
                json.known_skip(peek)?;
                *self = located(mixed_shapes());
            }
        }
        Ok(())
    }

    /// Adds what a later chunk shows, which starts at `place`.
    pub(super) fn merge(&mut self, later: Self, place: Place<'_>) {
        match (&mut *self, later) {
            (Self::Unstorable(_), _) | (_, Self::Unknown) => {}
            (Self::Unknown, later) | (_, later @ Self::Unstorable(_)) => *self = later,
            (Self::Scalar(seen), Self::Scalar(later)) => seen.merge(*later),
            (Self::List(item), Self::List(later)) => item.merge(*later, place),
            (Self::Object(fields), Self::Object(later)) => {
                for (key, shape) in later.entries {
                    let Some(position) = fields.admit(&key, 0) else {
                        return *self = Self::Unstorable(too_many_keys().in_file(place.path));
                    };
                    fields.entries[position].1.merge(shape, place);
                }
            }
            // Converting finds the line, so the earlier shape can stand.
            _ => {}
        }
    }

    /// The columns under this shape, which is named `name`.
    pub(super) fn leaves<'a>(&'a self, name: &str, found: &mut Vec<(String, &'a Self)>) {
        match self {
            Self::List(item) => item.leaves(name, found),
            Self::Object(fields) => {
                fields.entries.iter().for_each(|(key, shape)| shape.leaves(&format!("{name}.{key}"), found));
            }
            _ => found.push((name.to_owned(), self)),
        }
    }
}

pub(super) fn mixed_shapes() -> Error {
    err!(TypeMismatch, "a column cannot mix lists, objects and single values; leave it out with --columns")
}

fn too_many_keys() -> Error {
    err!(Limit, "more keys than the limit of {MAX_COLUMNS} columns; leave the object out with --columns")
}
