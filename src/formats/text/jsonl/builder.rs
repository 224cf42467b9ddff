//! Filling columns from JSON values of a known shape.

use std::collections::HashMap;

use jiter::{Jiter, Peek};

use super::super::cells::{CellColumn, CellType, Missing};
use super::super::quote;
use super::shape::{Fields, Kind, Shape, mixed_kinds};
use super::syntax::{Fault, Parsed, raw_value, scalar};
use crate::error::err;
use crate::{Column, Error, Result};

/// The type of each wanted column, or `None` while only nulls have been seen in it.
pub(super) type Types = HashMap<String, Option<CellType>>;

pub(super) struct Builder<'a> {
    name: String,
    node: Node<'a>,
    /// The columns that get a missing value when this value is missing.
    breadth: usize,
}

enum Node<'a> {
    Unwanted,
    Cells {
        cells: CellColumn,
        is_all_null: bool,
    },
    /// Strings as they are, and other values as their JSON.
    AnyAsText(CellColumn),
    List {
        offsets: Vec<u64>,
        missing: Missing,
        item: Box<Builder<'a>>,
    },
    /// Each child has the number of the last object that held its key.
    Object {
        fields: &'a Fields,
        children: Vec<(Builder<'a>, usize)>,
        objects: usize,
    },
}

#[cold]
fn new_key() -> Error {
    err!(UnknownName, "a key appeared during the import")
}

impl<'a> Builder<'a> {
    pub(super) fn root(fields: &'a Fields, types: &Types) -> Self {
        Self::object(String::new(), fields, |key, shape| Self::new(key.to_owned(), shape, types))
    }

    fn new(name: String, shape: &'a Shape, types: &Types) -> Self {
        let node = match (&shape.kind, types.get(&name)) {
            (Kind::Object(fields), _) => {
                return Self::object(name.clone(), fields, |key, shape| {
                    Self::new(format!("{name}.{key}"), shape, types)
                });
            }
            (Kind::List(item), _) => match Self::new(name.clone(), item, types) {
                Self { node: Node::Unwanted, .. } => Node::Unwanted,
                item => Node::List { offsets: vec![0], missing: Missing::default(), item: Box::new(item) },
            },
            (Kind::Unstorable(_), Some(_)) => Node::AnyAsText(CellColumn::new(CellType::Text, 0)),
            (_, Some(cell_type)) => {
                let cells = CellColumn::new(cell_type.unwrap_or(CellType::ALL_MISSING), 0);
                Node::Cells { cells, is_all_null: cell_type.is_none() }
            }
            (_, None) => Node::Unwanted,
        };
        let breadth = usize::from(!matches!(node, Node::Unwanted));
        Self { name, node, breadth }
    }

    fn object(name: String, fields: &'a Fields, child: impl Fn(&str, &'a Shape) -> Self) -> Self {
        let children: Vec<_> = fields.entries.iter().map(|(key, shape)| (child(key, shape), 0)).collect();
        let breadth = children.iter().map(|(child, _)| child.breadth).sum();
        Self { name, node: Node::Object { fields, children, objects: 0 }, breadth }
    }

    /// A quick bound on the missing values that some text can imply.
    pub(super) fn most_padding(&self, text: &[u8]) -> usize {
        let Node::Object { children, .. } = &self.node else { return 0 };
        let widest_child = children.iter().map(|(child, _)| child.widest()).max().unwrap_or(0);
        // Each object starts with a brace, and each missing object with `null` or `NaN`.
        let objects = memchr::memchr_iter(b'{', text).count().saturating_mul(self.widest());
        let is_flat = widest_child <= 1;
        let nulls = if is_flat {
            0
        } else {
            memchr::memmem::find_iter(text, b"null").chain(memchr::memmem::find_iter(text, b"NaN")).count()
        };
        objects.saturating_add(nulls.saturating_mul(widest_child))
    }

    fn widest(&self) -> usize {
        match &self.node {
            Node::List { item, .. } => item.widest(),
            Node::Object { children, .. } => {
                children.iter().map(|(child, _)| child.widest()).fold(self.breadth, usize::max)
            }
            _ => self.breadth,
        }
    }

    /// Passes the next value, and returns how many missing values it implies without spelling them out.
    pub(super) fn padding_of(&self, json: &mut Jiter<'_>, peek: Peek) -> Parsed<usize> {
        let mut padding = 0;
        match (&self.node, peek) {
            (Node::List { item, .. }, Peek::Array) => {
                let mut next = json.known_array()?;
                while let Some(peek) = next {
                    padding += item.padding_of(json, peek)?;
                    next = json.array_step()?;
                }
            }
            (Node::Object { fields, children, .. }, Peek::Object) => {
                let mut absent = self.breadth;
                let mut next = json.known_object()?.map(|key| fields.position(key, 0));
                while let Some(position) = next {
                    let position = position.ok_or_else(new_key)?;
                    let child = &children[position].0;
                    let peek = json.peek()?;
                    padding += child.padding_of(json, peek)?;
                    absent = absent.saturating_sub(child.breadth);
                    next = json.next_key()?.map(|key| fields.position(key, position + 1));
                }
                padding += absent;
            }
            (node, _) => {
                json.known_skip(peek)?;
                padding = if matches!(node, Node::Object { .. }) { self.breadth } else { 0 };
            }
        }
        Ok(padding)
    }

    /// Adds the next value.
    pub(super) fn push(&mut self, json: &mut Jiter<'_>, peek: Peek) -> Parsed<()> {
        let name = &self.name;
        let fault = |error: Error| Fault::Value(error.in_column(name));
        match (&mut self.node, peek) {
            (Node::Unwanted, _) => json.known_skip(peek)?,
            (_, Peek::Null) => {
                json.known_null()?;
                self.push_missing();
            }
            (Node::Cells { is_all_null, cells }, Peek::NaN) if *is_all_null || cells.is_guessed_integer() => {
                return Err(fault(err!(TypeMismatch, "NaN appeared during the import")));
            }
            (Node::Cells { cells, .. }, Peek::NaN) if cells.is_float() => {
                cells.push(scalar(json, peek)?).map_err(fault)?
            }
            (_, Peek::NaN) => {
                json.known_skip(peek)?;
                self.push_missing();
            }
            (Node::AnyAsText(cells), Peek::String) => cells.push(json.known_str()?.as_bytes())?,
            (Node::AnyAsText(cells), _) => cells.push(raw_value(json, peek)?)?,
            (Node::List { offsets, item, .. }, Peek::Array) => {
                let (mut next, mut end) = (json.known_array()?, offsets[offsets.len() - 1]);
                while let Some(peek) = next {
                    item.push(json, peek)?;
                    (next, end) = (json.array_step()?, end + 1);
                }
                offsets.push(end);
            }
            (Node::Object { .. }, Peek::Object) => self.push_object(json)?,
            (Node::Cells { is_all_null: false, cells }, Peek::String) => {
                let text = json.known_str()?;
                if !cells.is_text() && !cells.is_cast() {
                    return Err(fault(err!(TypeMismatch, "{} is a string, not a number", quote(text.as_bytes()))));
                }
                cells.push(text.as_bytes()).map_err(fault)?;
            }
            (Node::Cells { is_all_null: false, cells }, _) if peek != Peek::Array && peek != Peek::Object => {
                cells.push(scalar(json, peek)?).map_err(fault)?;
            }
            _ => return Err(fault(mixed_kinds())),
        }
        Ok(())
    }

    fn push_object(&mut self, json: &mut Jiter<'_>) -> Parsed<()> {
        let Node::Object { fields, children, objects } = &mut self.node else { return Ok(()) };
        *objects += 1;
        let (mut next, mut filled) = (json.known_object()?.map(|key| fields.position(key, 0)), 0);
        while let Some(position) = next {
            let position = position.ok_or_else(new_key)?;
            let (child, last_object) = &mut children[position];
            if std::mem::replace(last_object, *objects) == *objects {
                return Err(err!(Malformed, "the key appears twice in one object").in_column(&child.name).into());
            }
            let peek = json.peek()?;
            child.push(json, peek)?;
            filled += 1;
            next = json.next_key()?.map(|key| fields.position(key, position + 1));
        }
        if filled < children.len() {
            let absent = children.iter_mut().filter(|(_, last_object)| last_object != objects);
            absent.for_each(|(child, _)| child.push_missing());
        }
        Ok(())
    }

    fn push_missing(&mut self) {
        match &mut self.node {
            Node::Unwanted => {}
            Node::Cells { cells, .. } | Node::AnyAsText(cells) => cells.push_missing(),
            Node::List { offsets, missing, .. } => {
                missing.mark(offsets.len() - 1);
                offsets.push(offsets[offsets.len() - 1]);
            }
            Node::Object { children, .. } => children.iter_mut().for_each(|(child, _)| child.push_missing()),
        }
    }

    pub(super) fn finish(self) -> Result<Vec<(String, Column)>> {
        match self.node {
            Node::Unwanted => Ok(Vec::new()),
            Node::Cells { cells, .. } | Node::AnyAsText(cells) => Ok(vec![(self.name, cells.finish())]),
            Node::List { offsets, missing, item } => {
                let (mask, offsets) = (missing.into_mask(offsets.len() - 1), crate::RefResourceView::from(offsets));
                let nest = |items: Column| {
                    let lists = items.nest(offsets.clone())?;
                    mask.iter().try_fold(lists, |lists, mask| lists.with_validity(mask.clone()))
                };
                item.finish()?.into_iter().map(|(name, items)| Ok((name, nest(items)?))).collect()
            }
            Node::Object { children, .. } => {
                let columns: Result<Vec<_>> = children.into_iter().map(|(child, _)| child.finish()).collect();
                Ok(columns?.into_iter().flatten().collect())
            }
        }
    }
}
