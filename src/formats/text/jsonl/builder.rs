//! Filling columns from JSON values of a known shape.

use std::collections::HashMap;

use jiter::{Jiter, Peek};

use super::super::cells::{CellColumn, CellType, Missing};
use super::shape::{Fields, Shape, mixed_shapes};
use super::{Fault, Parsed, scalar};
use crate::error::err;
use crate::formats::limits::MAX_PADDING;
use crate::{Column, Error, Result};

/// The type of each wanted column, or `None` while only nulls have been seen in it.
pub(super) type Types = HashMap<String, Option<CellType>>;

pub(super) struct Builder<'a> {
    name: String,
    node: Node<'a>,
}

enum Node<'a> {
    Unwanted,
    Cells {
        cells: CellColumn,
        is_all_null: bool,
    },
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

impl<'a> Builder<'a> {
    pub(super) fn root(fields: &'a Fields, types: &Types) -> Self {
        Self::object(String::new(), fields, |key, shape| Self::new(key.to_owned(), shape, types))
    }

    fn new(name: String, shape: &'a Shape, types: &Types) -> Self {
        let node = match (shape, types.get(&name)) {
            (Shape::Object(fields), _) => {
                return Self::object(name.clone(), fields, |key, shape| {
                    Self::new(format!("{name}.{key}"), shape, types)
                });
            }
            (Shape::List(item), _) => match Self::new(name.clone(), item, types) {
                Self { node: Node::Unwanted, .. } => Node::Unwanted,
                item => Node::List { offsets: vec![0], missing: Missing::default(), item: Box::new(item) },
            },
            (_, Some(cell_type)) => {
                let cells = CellColumn::new(cell_type.unwrap_or(CellType::ALL_MISSING), 0);
                Node::Cells { cells, is_all_null: cell_type.is_none() }
            }
            (_, None) => Node::Unwanted,
        };
        Self { name, node }
    }

    fn object(name: String, fields: &'a Fields, child: impl Fn(&str, &'a Shape) -> Self) -> Self {
        let children = fields.entries.iter().map(|(key, shape)| (child(key, shape), 0)).collect();
        Self { name, node: Node::Object { fields, children, objects: 0 } }
    }

    /// Adds the next value, and counts in `padding` the missing values that this takes.
    pub(super) fn push(&mut self, json: &mut Jiter<'_>, peek: Peek, padding: &mut usize) -> Parsed<()> {
        let name = &self.name;
        let fault = |error: Error| Fault::Value(error.in_column(name));
        match (&mut self.node, peek) {
            (Node::Unwanted, _) => json.known_skip(peek)?,
            (_, Peek::Null) => {
                json.known_null()?;
                self.push_missing(padding);
            }
            (Node::List { offsets, item, .. }, Peek::Array) => {
                let (mut next, mut end) = (json.known_array()?, offsets[offsets.len() - 1]);
                while let Some(peek) = next {
                    item.push(json, peek, padding)?;
                    (next, end) = (json.array_step()?, end + 1);
                }
                offsets.push(end);
            }
            (Node::Object { .. }, Peek::Object) => self.push_object(json, padding)?,
            (Node::Cells { is_all_null: false, cells }, Peek::String) => {
                let text = json.known_str()?;
                if !cells.is_text() && !cells.is_cast() {
                    return Err(fault(err!(
                        TypeMismatch,
                        "{} is a string, not a number",
                        super::quote(text.as_bytes())
                    )));
                }
                cells.push(text.as_bytes()).map_err(fault)?;
            }
            (Node::Cells { is_all_null: false, cells }, _) if peek != Peek::Array && peek != Peek::Object => {
                cells.push(scalar(json, peek)?).map_err(fault)?;
            }
            _ => return Err(fault(mixed_shapes())),
        }
        Ok(())
    }

    fn push_object(&mut self, json: &mut Jiter<'_>, padding: &mut usize) -> Parsed<()> {
        let Node::Object { fields, children, objects } = &mut self.node else { return Ok(()) };
        *objects += 1;
        let (mut next, mut filled) = (json.known_object()?.map(|key| fields.position(key, 0)), 0);
        while let Some(position) = next {
            let Some(position) = position else {
                return Err(err!(UnknownName, "a key appeared during the import").into());
            };
            let (child, last_object) = &mut children[position];
            if std::mem::replace(last_object, *objects) == *objects {
                return Err(err!(Malformed, "the key appears twice in one object").in_column(&child.name).into());
            }
            let peek = json.peek()?;
            child.push(json, peek, padding)?;
            filled += 1;
            next = json.next_key()?.map(|key| fields.position(key, position + 1));
        }
        if filled < children.len() {
            let absent = children.iter_mut().filter(|(_, last_object)| last_object != objects);
            absent.for_each(|(child, _)| child.push_missing(padding));
        }
        if *padding > MAX_PADDING {
            let cause = format!("the rows here lack more than {MAX_PADDING} keys in one block of text");
            return Err(err!(Limit, "{cause}; pick the columns you need with --columns").into());
        }
        Ok(())
    }

    fn push_missing(&mut self, padding: &mut usize) {
        match &mut self.node {
            Node::Unwanted => return,
            Node::Cells { cells, .. } => cells.push_missing(),
            Node::List { offsets, missing, .. } => {
                missing.0.push(offsets.len() - 1);
                offsets.push(offsets[offsets.len() - 1]);
            }
            Node::Object { children, .. } => children.iter_mut().for_each(|(child, _)| child.push_missing(padding)),
        }
        *padding += 1;
    }

    pub(super) fn finish(self) -> Result<Vec<(String, Column)>> {
        match self.node {
            Node::Unwanted => Ok(Vec::new()),
            Node::Cells { cells, .. } => Ok(vec![(self.name, cells.finish())]),
            Node::List { offsets, missing, item } => {
                let (mask, offsets) = (missing.mask(offsets.len() - 1), crate::RefResourceView::from(offsets));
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
