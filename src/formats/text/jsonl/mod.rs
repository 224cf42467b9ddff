//! JSON: a row for each object. Lists become ragged levels, and nested objects dotted names.

mod builder;
mod framing;
mod lone_object;
mod shape;
mod syntax;

use jiter::Peek;

use self::builder::{Builder, Types};
use self::framing::Framing;
use self::lone_object::LoneObject;
use self::shape::{Fields, KeyCount, Kind, Shape};
use self::syntax::mend_surrogates;
use super::chunks::{CHUNK_BYTES, Chunk, Chunks, count_line_ends};
use super::evidence::{Evidence, Judge, Place, may_be_wrong_guess};
use crate::batch::dotted::STRUCT_KEY;
use crate::dataset::Metadata;
use crate::error::{InFile, ensure, err};
use crate::formats::import::Importer;
use crate::formats::limits::MAX_PADDING;
use crate::formats::pipeline::{flatten, map_in_order};
use crate::formats::plan::Need;
use crate::formats::sink::Sink;
use crate::formats::source::Source;
use crate::formats::{Format, ImportOptions};
use crate::{Batch, Error, Progress, Result};

/// Whole objects of one file.
struct Objects<'a> {
    source: &'a Source,
    framing: Framing,
    chunk: Chunk,
}

type ChunkStream = Box<dyn Iterator<Item = Result<Chunk>> + Send>;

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

    fn objects(&self, progress: &Progress) -> impl Iterator<Item = Result<Objects<'a>>> + Send {
        let objects_of = move |source: &'a Source| {
            let (framing, chunks) = self.open(source, progress).in_file(&source.path)?;
            Ok(chunks.map(move |chunk| Ok(Objects { source, framing, chunk: chunk.in_file(&source.path)? })))
        };
        self.sources.iter().flat_map(move |source| flatten(objects_of(source)))
    }

    fn open(&self, source: &Source, progress: &Progress) -> Result<(Framing, ChunkStream)> {
        let mut chunks = Chunks::open(source, self.options, progress)?;
        chunks.long_record_advice = "write a row for each object, as orient=\"records\" does in pandas";
        let framing = Framing::of(chunks.peek(|text| Some(text.len()).filter(|_| text.trim_ascii().len() > 1))?);
        let mut chunks = chunks.rest(move |text| framing.cut(text)).peekable();
        let Some(mut first) = chunks.next().transpose()? else { return Ok((framing, Box::new(chunks))) };
        if framing == Framing::Array {
            first.bytes.iter_mut().filter(|byte| **byte == b'[').take(1).for_each(|bracket| *bracket = b',');
        } else if chunks.peek().is_none() {
            // pandas ends a file with a line end only if it writes JSON Lines.
            let is_named_as_lines = Format::of_extension(&source.extension()).is_some();
            let is_line = is_named_as_lines && framing == Framing::Lines && first.line_ends > 0;
            match LoneObject::parse(&first).filter(|_| !is_line) {
                Some(object) if object.is_by_column() => {
                    return Ok((Framing::Indented, Box::new(object.into_rows().map(Ok))));
                }
                Some(object) if !is_named_as_lines && self.options.format.is_none() => object.check_is_a_row()?,
                _ => {}
            }
        }
        Ok((framing, Box::new([Ok(first)].into_iter().chain(chunks))))
    }

    fn survey(&self) -> Result<Shape> {
        let examine = |Objects { source, framing, mut chunk }: Objects<'a>| {
            let path = &source.path;
            let mut shape = Shape::default();
            let keys = &mut KeyCount::default();
            mend_surrogates(&mut chunk.bytes);
            let observed = framing
                .for_each_object(&chunk, |json, line| shape.observe(json, Peek::Object, Place { path, line }, 0, keys));
            observed.in_file(path).map(|()| (shape, path))
        };
        let (progress, count) = self.options.survey_extent(self.sources, self.is_guessing);
        let mut shape = Shape::default();
        let mut keys = KeyCount::default();
        map_in_order(CHUNK_BYTES, self.objects(&progress).take(count), examine, |(later, path)| {
            shape.merge(later, path, 0, &mut keys);
            Ok(())
        })?;
        Ok(shape)
    }
}

/// The rows of a chunk, and the line of the first half emoji in it.
fn convert(objects: &mut Objects<'_>, fields: &Fields, types: &Types) -> Result<(Batch, Option<u64>)> {
    let Objects { framing, chunk, .. } = objects;
    let mended = mend_surrogates(&mut chunk.bytes).map(|at| chunk.first_line + count_line_ends(&chunk.bytes[..at]));
    let mut root = Builder::root(fields, types);
    // Counting first is what lets sparse keys be refused before their missing values take any memory.
    if root.most_padding(&chunk.bytes) > MAX_PADDING {
        let mut padding = 0;
        framing.for_each_object(chunk, |json, _| {
            padding += root.padding_of(json, Peek::Object)?;
            if padding > MAX_PADDING {
                let cause = format!("the rows here lack more than {MAX_PADDING} keys in one block of text");
                return Err(err!(Limit, "{cause}; pick the columns you need with --columns").into());
            }
            Ok(())
        })?;
    }
    framing.for_each_object(chunk, |json, _| root.push(json, Peek::Object))?;
    Ok((Batch::new(root.finish()?)?, mended))
}

/// Records where the objects were, so that the columns of their keys can be nested again.
fn find_structs(name: &str, kind: &Kind, lists: usize, found: &mut Metadata) {
    match kind {
        Kind::List(item) => find_structs(name, &item.kind, lists + 1, found),
        Kind::Object(fields) => {
            found.insert(format!("{STRUCT_KEY}{name}"), lists.to_string());
            let inner =
                fields.entries.iter().filter(|(_, shape)| matches!(shape.kind, Kind::List(_) | Kind::Object(_)));
            inner.for_each(|(key, shape)| find_structs(&format!("{name}.{key}"), &shape.kind, 0, found));
        }
        _ => {}
    }
}

fn check_storable(name: &str, kind: &Kind) -> Result<()> {
    let Kind::Unstorable(error) = kind else { return Ok(()) };
    Err(error.clone().with_advice("keep it as JSON text with --text, or leave it out with --columns").in_column(name))
}

impl<'a> Importer for JsonImporter<'a> {
    fn write(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        let first_path = &self.sources[0].path;
        let fields = match self.survey()?.kind {
            Kind::Object(fields) => fields,
            Kind::Unstorable(error) => return Err(error),
            _ => return Err(err!(UnknownName, "there are no columns: the file is empty").in_file(first_path)),
        };
        let mut leaves = Vec::new();
        fields.entries.iter().for_each(|(key, shape)| shape.leaves(key, &mut leaves));
        let names: Vec<String> = leaves.iter().map(|(name, _)| name.clone()).collect();
        ensure!(!names.is_empty() || !self.is_guessing, UnknownName, "the first rows have no keys");
        // Planning many columns takes long, and is not needed to see that one of them is too wide.
        if self.options.columns.is_none() && self.options.texts.is_empty() {
            leaves.iter().try_for_each(|(name, kind)| check_storable(name, kind))?;
        }
        let plan = sink.plan(&names).in_file(first_path)?;
        let mut structs = Metadata::new();
        fields.entries.iter().for_each(|(key, shape)| find_structs(key, &shape.kind, 0, &mut structs));
        sink.note_structs(structs)?;
        let mut types = Types::new();
        for (name, kind) in leaves {
            let Some(need) = plan.need(&name) else { continue };
            let mut decide = |seen| Judge::PLAIN.decide(&name, seen, need, sink.notices());
            let nothing = Evidence::default();
            if need != Need::Text {
                check_storable(&name, kind)?;
            }
            let cell_type = match kind {
                Kind::Scalar(seen) => Some(decide(seen)?),
                _ if matches!(need, Need::Any | Need::Number) => None,
                _ => Some(decide(&nothing)?),
            };
            types.insert(name, cell_type);
        }

        let convert = |mut objects: Objects<'a>| {
            let path = &objects.source.path;
            Ok((path, convert(&mut objects, &fields, &types).in_file(path)?))
        };
        let mut has_told = false;
        map_in_order(CHUNK_BYTES, self.objects(&self.options.progress), convert, |(path, (batch, mended))| {
            if let Some(line) = mended.filter(|_| !std::mem::replace(&mut has_told, true)) {
                let cause =
                    "half of a surrogate pair, such as a cut emoji, becomes U+FFFD here and wherever else it occurs";
                sink.notices().add(err!(Ambiguous, "{cause}").in_file(path).at_line(line));
            }
            sink.write_from(path, &batch)
        })
    }

    fn can_retry(&mut self, error: &Error) -> bool {
        std::mem::take(&mut self.is_guessing) && may_be_wrong_guess(error)
    }
}
