//! Collecting the index while the body is written, and appending it.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, BufWriter, IntoInnerError, Seek, Write};
use std::path::Path;

use bytemuck::{Pod, bytes_of, cast_slice};
use tempfile::SpooledTempFile;
use xxhash_rust::xxh3::Xxh3;

use super::encoding::Encoder;
use super::layout::{ArrayEntry, ContentId, Directory, Header, INDEX_BLOCK_BYTES, Segment, Trailer, check_description};
use crate::Result;
use crate::batch::{Metadata, Schema};

/// A table larger than this moves to an unnamed file, so that memory stays bounded however much is written.
const TABLE_BYTES_IN_MEMORY: usize = 4 << 20;

/// A section of the index that grows with the data.
#[derive(Debug)]
pub(super) struct Table {
    bytes: BufWriter<SpooledTempFile>,
    entries: u64,
}

impl Table {
    pub(super) fn new(directory: &Path) -> Self {
        Self { bytes: BufWriter::new(SpooledTempFile::new_in(TABLE_BYTES_IN_MEMORY, directory)), entries: 0 }
    }

    pub(super) fn push<T: Pod>(&mut self, entry: T) -> Result<()> {
        self.entries += 1;
        Ok(self.bytes.write_all(bytes_of(&entry))?)
    }

    pub(super) fn entries(&self) -> u64 {
        self.entries
    }

    fn copy_to(self, out: &mut IndexOutput<'_>) -> Result<()> {
        let mut spooled = self.bytes.into_inner().map_err(IntoInnerError::into_error)?;
        spooled.rewind()?;
        let mut reader = BufReader::with_capacity(64 << 10, spooled);
        loop {
            let len = reader.fill_buf()?.len();
            if len == 0 {
                return Ok(());
            }
            out.write(reader.buffer())?;
            reader.consume(len);
        }
    }
}

/// Checksums a stream in blocks of one size, the last of which may be short.
#[derive(Debug)]
pub(super) struct BlockHasher {
    block_bytes: usize,
    filled: usize,
    hasher: crc32fast::Hasher,
}

impl BlockHasher {
    pub(super) fn new(block_bytes: usize) -> Self {
        Self { block_bytes, filled: 0, hasher: crc32fast::Hasher::new() }
    }

    pub(super) fn update(&mut self, mut bytes: &[u8], mut emit: impl FnMut(u32) -> Result<()>) -> Result<()> {
        while !bytes.is_empty() {
            let (part, rest) = bytes.split_at(bytes.len().min(self.block_bytes - self.filled));
            self.hasher.update(part);
            self.filled += part.len();
            if self.filled == self.block_bytes {
                self.end_block().map_or(Ok(()), &mut emit)?;
            }
            bytes = rest;
        }
        Ok(())
    }

    /// The checksum of the bytes since the last full block, if there are any.
    pub(super) fn end_block(&mut self) -> Option<u32> {
        (std::mem::take(&mut self.filled) > 0).then(|| std::mem::take(&mut self.hasher).finalize())
    }
}

#[derive(Debug)]
pub(super) struct IndexWriter {
    rows: u64,
    page_ends: Table,
    segments: Table,
    /// By name: the segment and the encoded type.
    arrays: BTreeMap<String, (Segment, Vec<u8>)>,
    pub(super) origin: Vec<u8>,
}

impl IndexWriter {
    pub(super) fn new(directory: &Path) -> Self {
        Self {
            rows: 0,
            page_ends: Table::new(directory),
            segments: Table::new(directory),
            arrays: BTreeMap::new(),
            origin: Vec::new(),
        }
    }

    pub(super) fn rows(&self) -> u64 {
        self.rows
    }

    pub(super) fn add_segment(&mut self, segment: Segment) -> Result<()> {
        self.segments.push(segment)
    }

    pub(super) fn end_page(&mut self, rows: usize) -> Result<()> {
        self.rows += rows as u64;
        self.page_ends.push(self.rows)
    }

    pub(super) fn has_array(&self, name: &str) -> bool {
        self.arrays.contains_key(name)
    }

    pub(super) fn array_names(&self) -> impl Iterator<Item = &str> {
        self.arrays.keys().map(String::as_str)
    }

    pub(super) fn add_array(&mut self, name: &str, segment: Segment, encoded_type: Vec<u8>) {
        self.arrays.insert(name.to_owned(), (segment, encoded_type));
    }

    /// Appends the index, its checksums and the trailer to a body of `offset` bytes.
    pub(super) fn finish(
        self,
        file: &mut dyn Write,
        (header, offset, block_checksums): (Header, u64, Table),
        schema: &Schema,
        metadata: &Metadata,
    ) -> Result<ContentId> {
        let (mut encoded_schema, mut encoded_metadata) = (Encoder::default(), Encoder::default());
        encoded_schema.schema(schema);
        encoded_metadata.metadata(metadata);
        check_description("origin note", self.origin.len())?;
        let directory = Directory {
            rows: self.rows,
            pages: self.page_ends.entries(),
            arrays: self.arrays.len() as u64,
            blocks: block_checksums.entries(),
            schema_bytes: encoded_schema.0.len() as u64,
            metadata_bytes: encoded_metadata.0.len() as u64,
            description_bytes: self.arrays.iter().map(|(name, (_, kind))| (name.len() + kind.len()) as u64).sum(),
            reserved: 0,
        };
        let mut out = IndexOutput::new(file, &header);
        [bytes_of(&directory), &encoded_schema.0, &encoded_metadata.0].iter().try_for_each(|part| out.write(part))?;
        self.page_ends.copy_to(&mut out)?;
        self.segments.copy_to(&mut out)?;
        let mut description_offset = 0;
        for (name, (segment, kind)) in &self.arrays {
            let (name_bytes, type_bytes) = (name.len() as u32, kind.len() as u32);
            out.write(bytes_of(&ArrayEntry { segment: *segment, description_offset, name_bytes, type_bytes }))?;
            description_offset += u64::from(name_bytes + type_bytes);
        }
        for (name, (_, kind)) in &self.arrays {
            out.write(name.as_bytes())?;
            out.write(kind)?;
        }
        block_checksums.copy_to(&mut out)?;
        let id = ContentId::of(&out.id);
        if !self.origin.is_empty() {
            out.write(bytes_of(&(self.origin.len() as u64)))?;
            out.write(&self.origin)?;
        }
        out.finish(offset, id).map(|()| id)
    }
}

/// Writes the index's bytes, checksumming them and hashing them into the content id.
struct IndexOutput<'a> {
    file: &'a mut dyn Write,
    len: u64,
    blocks: BlockHasher,
    checksums: Vec<u32>,
    id: Xxh3,
}

impl<'a> IndexOutput<'a> {
    fn new(file: &'a mut dyn Write, header: &Header) -> Self {
        let mut id = Xxh3::new();
        id.update(bytes_of(header));
        Self { file, len: 0, blocks: BlockHasher::new(INDEX_BLOCK_BYTES), checksums: Vec::new(), id }
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.len += bytes.len() as u64;
        self.id.update(bytes);
        self.blocks.update(bytes, |checksum| {
            self.checksums.push(checksum);
            Ok(())
        })?;
        Ok(self.file.write_all(bytes)?)
    }

    fn finish(mut self, offset: u64, id: ContentId) -> Result<()> {
        self.checksums.extend(self.blocks.end_block());
        self.file.write_all(cast_slice(&self.checksums))?;
        Ok(self.file.write_all(bytes_of(&Trailer::new(offset, self.len, id)))?)
    }
}
