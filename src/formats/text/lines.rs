//! Plain text, a line a row.

use super::chunks::{CHUNK_BYTES, Chunk, Chunks, after_last_line, check_utf8, split_line};
use crate::error::{InFile, err};
use crate::formats::ImportOptions;
use crate::formats::import::Importer;
use crate::formats::pipeline::{flatten, map_in_order};
use crate::formats::sink::Sink;
use crate::formats::source::Source;
use crate::{Batch, Column, LogicalType, Result};

pub(crate) struct LinesImporter<'a> {
    pub(crate) sources: &'a [Source],
    pub(crate) options: &'a ImportOptions,
}

impl Importer for LinesImporter<'_> {
    fn write(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        let options = self.options;
        sink.plan(&["text".to_owned()])?;
        // Files without lines still give the column.
        sink.write_from(&self.sources[0].path, &rows_of(&Chunk::default(), options)?)?;
        let chunks = self.sources.iter().flat_map(|source| {
            let chunks = Chunks::open(source, options, &options.progress).map(|chunks| chunks.rest(after_last_line));
            flatten(chunks).map(move |chunk| Ok((source, chunk.in_file(&source.path)?)))
        });
        map_in_order(
            CHUNK_BYTES,
            chunks,
            |(source, chunk)| Ok((source, rows_of(&chunk, options).in_file(&source.path)?)),
            |(source, batch)| sink.write_from(&source.path, &batch),
        )
    }
}

fn rows_of(chunk: &Chunk, options: &ImportOptions) -> Result<Batch> {
    check_text(&chunk.bytes, chunk.first_line, options)?;
    let mut text = Vec::with_capacity(chunk.bytes.len());
    let mut offsets = Vec::with_capacity(chunk.line_ends as usize + 2);
    offsets.push(0);
    let mut rest = &chunk.bytes[..];
    while !rest.is_empty() {
        let (line, after) = split_line(rest);
        text.extend_from_slice(line);
        offsets.push(text.len() as u64);
        rest = after;
    }
    Batch::new([("text", Column::ragged(text, offsets)?.labelled(LogicalType::Text))])
}

/// Fails unless these lines are UTF-8. UTF-16 without a byte-order mark may pass for that, but for its NUL bytes.
pub(crate) fn check_text(text: &[u8], first_line: u64, options: &ImportOptions) -> Result<()> {
    const BYTES_JUDGED: usize = 256;
    if first_line == 1 && options.encoding.is_none() && text[..text.len().min(BYTES_JUDGED)].contains(&0) {
        let advice = "pass --encoding utf-16le if it is UTF-16 text, or --encoding utf-8 to keep them";
        return Err(err!(Malformed, "the text holds NUL bytes; {advice}"));
    }
    check_utf8(text, first_line)
}
