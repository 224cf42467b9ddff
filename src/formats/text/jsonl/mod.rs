//! JSON Lines: an object on each line. Lists become ragged levels, and nested objects dotted names.

mod builder;
mod shape;

use jiter::{Jiter, JiterError, Peek};

use self::builder::{Builder, Types};
use self::shape::Shape;
use super::chunks::{CHUNK_BYTES, Chunk, line_chunks};
use super::evidence::{Evidence, Judge, Place, may_be_wrong_guess};
use super::quote;
use crate::error::{InFile, ensure, err};
use crate::formats::ImportOptions;
use crate::formats::import::Importer;
use crate::formats::pipeline::map_in_order;
use crate::formats::plan::Need;
use crate::formats::sink::Sink;
use crate::formats::source::Source;
use crate::{Batch, Error, Result};

enum Fault {
    Syntax(Box<JiterError>),
    Value(Error),
}

type Parsed<T> = Result<T, Fault>;

impl From<JiterError> for Fault {
    #[cold]
    fn from(error: JiterError) -> Self {
        Self::Syntax(Box::new(error))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Value(error)
    }
}

/// A number or a truth value as it is written, so that an integer never passes through a float.
#[inline]
fn scalar<'a>(json: &'a mut Jiter<'_>, peek: Peek) -> Parsed<&'a [u8]> {
    Ok(match peek {
        Peek::True | Peek::False => json.known_bool(peek).map(|truth| if truth { &b"true"[..] } else { b"false" })?,
        _ => json.known_number_bytes(peek)?,
    })
}

/// Hands the object on each line to `visit`.
fn for_each_object(chunk: &Chunk, mut visit: impl FnMut(&mut Jiter<'_>, u64) -> Parsed<()>) -> Result<()> {
    chunk.check_utf8()?;
    for (line, text) in chunk.lines() {
        // Files that were joined end to end keep their byte-order marks.
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let advice = "JSON Lines has one whole object on each line (`jq -c '.[]'` writes an array that way)";
        if !text.starts_with(b"{") || text == b"{" {
            return Err(err!(Malformed, "{} is not an object; {advice}", quote(text)).at_line(line));
        }
        // Python's json module writes NaN and Infinity.
        let mut json = Jiter::new(text).with_allow_inf_nan();
        match visit(&mut json, line).and_then(|()| Ok(json.finish()?)) {
            Ok(()) => {}
            Err(Fault::Value(error)) => return Err(error.at_line(line)),
            Err(Fault::Syntax(error)) => {
                let character = String::from_utf8_lossy(&text[..error.index.min(text.len())]).chars().count() + 1;
                return Err(
                    err!(Malformed, "invalid JSON at character {character}: {}", error.error_type).at_line(line)
                );
            }
        }
    }
    Ok(())
}

pub(crate) struct JsonImporter<'a> {
    sources: &'a [Source],
    options: &'a ImportOptions,
    /// The keys and types come from the first chunk alone.
    is_guessing: bool,
}

impl<'a> JsonImporter<'a> {
    pub(crate) fn new(sources: &'a [Source], options: &'a ImportOptions) -> Self {
        Self { sources, options, is_guessing: true }
    }

    fn survey(&self) -> Result<Shape> {
        let examine = |(source, chunk): (&'a Source, Chunk)| {
            let (mut shape, path) = (Shape::Unknown, &source.path);
            for_each_object(&chunk, |json, line| shape.observe(json, Peek::Object, Place { path, line }, 0))
                .in_file(path)?;
            Ok((shape, Place { path, line: chunk.first_line }))
        };
        let (progress, count) = self.options.survey_extent(self.sources, self.is_guessing);
        let mut shape = Shape::Unknown;
        map_in_order(
            CHUNK_BYTES,
            line_chunks(self.sources, self.options, &progress).take(count),
            examine,
            |(later, place)| {
                shape.merge(later, place);
                Ok(())
            },
        )?;
        Ok(shape)
    }
}

impl Importer for JsonImporter<'_> {
    fn write(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        let first_path = &self.sources[0].path;
        let fields = match self.survey()? {
            Shape::Object(fields) => fields,
            Shape::Unstorable(error) => return Err(error),
            _ => return Err(err!(UnknownName, "there are no columns: the file is empty").in_file(first_path)),
        };
        let mut leaves = Vec::new();
        fields.entries.iter().for_each(|(key, shape)| shape.leaves(key, &mut leaves));
        let names: Vec<String> = leaves.iter().map(|(name, _)| name.clone()).collect();
        ensure!(!names.is_empty() || !self.is_guessing, UnknownName, "the first rows have no keys");
        let plan = sink.plan(&names).in_file(first_path)?;
        let mut types = Types::new();
        for (name, shape) in leaves {
            let Some(need) = plan.need(&name) else { continue };
            let mut decide = |seen| Judge::PLAIN.decide(&name, seen, need, sink.notices());
            let nothing = Evidence::default();
            let cell_type = match shape {
                Shape::Unstorable(error) => return Err(error.clone().in_column(&name)),
                Shape::Scalar(seen) => Some(decide(seen)?),
                _ if matches!(need, Need::Any | Need::Number) => None,
                _ => Some(decide(&nothing)?),
            };
            types.insert(name, cell_type);
        }

        let convert = |(source, chunk): (&Source, Chunk)| {
            let (mut root, mut padding) = (Builder::root(&fields, &types), 0);
            for_each_object(&chunk, |json, _| root.push(json, Peek::Object, &mut padding)).in_file(&source.path)?;
            root.finish().and_then(Batch::new).in_file(&source.path).map(|batch| (source.path.clone(), batch))
        };
        let chunks = line_chunks(self.sources, self.options, &self.options.progress);
        map_in_order(CHUNK_BYTES, chunks, convert, |(path, batch)| sink.write_from(&path, &batch))
    }

    fn can_retry(&mut self, error: &Error) -> bool {
        std::mem::take(&mut self.is_guessing) && may_be_wrong_guess(error)
    }
}
