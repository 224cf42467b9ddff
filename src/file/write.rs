//! Writing one file: batches become pages, and the index follows them.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use bytemuck::cast_slice;

use super::body::{ArraySink, Body, Payload};
use super::encoding::Encoder;
use super::index_writer::IndexWriter;
use super::layout::{ContentId, MAX_PAGE_ITEMS, check_description};
use super::options::{Codecs, WriteOptions};
use super::page_cutter::PageCutter;
use crate::batch::ColumnBuilder;
use crate::batch::schema::{check_name, masked_levels};
use crate::batch::{Field, Metadata, Schema};
use crate::codec::Compression;
use crate::error::{InFile, ensure, err};
use crate::store::NewFile;
use crate::view::byte_len_of;
use crate::{Batch, Bool, Column, DType, Result};

/// A call that is refused for its arguments changes nothing. After any other failure, every call fails.
#[derive(Debug)]
pub(crate) struct FileWriter {
    path: PathBuf,
    body: Body,
    index: IndexWriter,
    schema: Option<Schema>,
    metadata: Metadata,
    /// Of the metadata, once encoded.
    metadata_bytes: usize,
    codecs: Codecs,
    cutter: PageCutter,
    /// The rows of the open page; empty until some have to wait for the next batch.
    waiting: Vec<ColumnBuilder>,
    failed: bool,
}

/// What a finished file holds.
#[derive(Clone, Debug)]
pub(crate) struct FileSummary {
    pub(crate) id: ContentId,
    pub(crate) rows: u64,
}

impl FileWriter {
    pub(crate) fn new(file: NewFile, options: &WriteOptions) -> Result<Self> {
        options.check()?;
        let (path, index) = (file.target().to_owned(), IndexWriter::new(&file.scratch_directory()));
        Ok(Self {
            body: Body::new(file, options),
            path,
            index,
            schema: None,
            metadata: Metadata::new(),
            metadata_bytes: size_of::<u32>(),
            codecs: options.codecs.clone(),
            cutter: PageCutter::new(options.page_bytes),
            waiting: Vec::new(),
            failed: false,
        })
    }

    pub(crate) fn rows(&self) -> u64 {
        self.index.rows() + self.cutter.rows() as u64
    }

    pub(crate) fn schema(&self) -> Option<&Schema> {
        self.schema.as_ref()
    }

    pub(crate) fn set_schema(&mut self, schema: Schema) -> Result<()> {
        ensure!(self.rows() == 0, InvalidArgument, "the schema must be set before the first row");
        self.schema = Some(storable(schema).in_file(&self.path)?);
        Ok(())
    }

    pub(crate) fn set_metadata(&mut self, key: String, value: String) -> Result<()> {
        let entry_bytes = |value: &String| 2 * size_of::<u32>() + key.len() + value.len();
        let bytes = self.metadata_bytes + entry_bytes(&value) - self.metadata.get(&key).map_or(0, entry_bytes);
        check_description("metadata", bytes).in_file(&self.path)?;
        self.metadata_bytes = bytes;
        self.metadata.insert(key, value);
        Ok(())
    }

    /// Notes where the contents came from. The note is checksummed, but is no part of the content id.
    pub(crate) fn set_origin(&mut self, origin: Vec<u8>) {
        self.index.origin = origin;
    }

    pub(crate) fn set_logical_type(&mut self, column: &str, logical_type: crate::LogicalType) -> Result<()> {
        let schema = self.schema.as_mut().ok_or_else(|| err!(UnknownName, "no column is named {column:?} yet"))?;
        schema.update(schema.position(column)?, |field| field.with_logical_type(logical_type))
    }

    pub(crate) fn write(&mut self, batch: &Batch) -> Result<()> {
        let columns = self.admit(batch).in_file(&self.path)?;
        self.guarded(|writer| writer.write_rows(&columns, batch.rows()))
    }

    pub(crate) fn write_array(
        &mut self,
        name: &str,
        (dtype, struct_name, shape): (DType, Option<&str>, &[usize]),
        fill: impl FnOnce(&mut ArraySink<'_>) -> Result<()>,
    ) -> Result<()> {
        check_name(name).and_then(|()| struct_name.map_or(Ok(()), check_name)).in_file(&self.path)?;
        let len = if self.index.has_array(name) {
            Err(err!(InvalidArgument, "the name is used twice"))
        } else {
            byte_len_of(dtype, shape)
        };
        let len = len.map_err(|error| error.in_array(name).in_file(&self.path))?;
        let mut encoded_type = Encoder::default();
        encoded_type.shaped_type(dtype, struct_name, shape);
        self.guarded(|writer| {
            writer.start_body()?;
            let codec = writer.codecs.of(name);
            let segment = writer.body.stream_segment(codec, dtype, len, fill).map_err(|error| error.in_array(name))?;
            writer.index.add_array(name, segment, encoded_type.0);
            Ok(())
        })
    }

    /// Fails if a codec was chosen for a column or an array that has not come.
    pub(crate) fn check_codecs_used(&self) -> Result<()> {
        let columns = self.schema.iter().flat_map(Schema::fields).map(Field::name);
        let mut names = columns.chain(self.index.array_names()).peekable();
        // One of many writers may get no rows, and so no columns.
        if names.peek().is_none() { Ok(()) } else { self.codecs.check_used(names).in_file(&self.path) }
    }

    /// Completes the file, which the caller then publishes.
    pub(crate) fn finish(mut self) -> Result<(NewFile, FileSummary)> {
        self.guarded(
            |writer| if writer.cutter.rows() > 0 { writer.write_waiting_page() } else { writer.start_body() },
        )?;
        let Self { path, body, index, schema, metadata, .. } = self;
        let Body { mut file, header, len, block_checksums, .. } = body;
        let (rows, schema) = (index.rows(), schema.unwrap_or_default());
        let id = index.finish(&mut file, (header, len, block_checksums), &schema, &metadata).in_file(&path)?;
        let file = file.into_file().in_file(&path)?;
        Ok((file, FileSummary { id, rows }))
    }

    /// Runs a step that touches the file. If it fails or panics, the file is beyond repair.
    fn guarded(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if std::mem::replace(&mut self.failed, true) {
            return Err(err!(InvalidArgument, "an earlier write failed, so the file is incomplete").in_file(&self.path));
        }
        step(self).in_file(&self.path)?;
        self.failed = false;
        Ok(())
    }

    /// Checks a batch against the schema, or takes the schema from it, and returns its columns in schema order.
    fn admit<'a>(&mut self, batch: &'a Batch) -> Result<Vec<&'a Column>> {
        let schema = match &mut self.schema {
            Some(schema) => schema,
            None => self.schema.insert(storable(Schema::of(batch)?)?),
        };
        let columns = schema.columns_of(batch)?;
        for (position, column) in columns.iter().enumerate() {
            let nullable_levels = schema.fields()[position].nullable_levels | masked_levels(column);
            if nullable_levels != schema.fields()[position].nullable_levels {
                schema.update(position, |field| Field { nullable_levels, ..field })?;
            }
        }
        Ok(columns)
    }

    fn write_rows(&mut self, columns: &[&Column], rows: usize) -> Result<()> {
        let mut next = 0;
        while next < rows && !columns.is_empty() {
            let cut = self.cutter.take(columns, next..rows);
            next = cut.rows.end;
            if cut.starts_page && cut.ends_page {
                let page: Vec<_> =
                    columns.iter().map(|column| column.slice(cut.rows.clone())).collect::<Result<_>>()?;
                self.write_page(&page, cut.rows.len(), add_column)?;
                continue;
            }
            if self.waiting.is_empty() {
                self.waiting = columns.iter().map(|column| ColumnBuilder::like(column)).collect::<Result<_>>()?;
            }
            for (builder, column) in self.waiting.iter_mut().zip(columns) {
                builder.append(column, cut.rows.clone())?;
            }
            if cut.ends_page {
                self.write_waiting_page()?;
            }
        }
        Ok(())
    }

    fn write_waiting_page(&mut self) -> Result<()> {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.iter_mut().for_each(ColumnBuilder::complete_masks);
        self.write_page(&waiting, waiting[0].items_at(0), add_builder)?;
        waiting.iter_mut().for_each(ColumnBuilder::clear);
        self.waiting = waiting;
        Ok(())
    }

    /// `columns` are in schema order, and `add` lists the buffers of each.
    fn write_page<'a, C>(
        &mut self,
        columns: &'a [C],
        rows: usize,
        add: impl Fn(&mut Buffers<'a>, &'a C) -> Result<()>,
    ) -> Result<()> {
        self.start_body()?;
        let mut buffers = Buffers { codec: Compression::None, payloads: Vec::new() };
        for (column, field) in columns.iter().zip(self.schema.iter().flat_map(Schema::fields)) {
            buffers.codec = self.codecs.of(field.name());
            add(&mut buffers, column)?;
        }
        let segments = self.body.write_segments(&buffers.payloads)?;
        segments.into_iter().try_for_each(|segment| self.index.add_segment(segment))?;
        self.index.end_page(rows)
    }

    /// The header waits for the first segment, so that the rows up to then can choose the block size.
    fn start_body(&mut self) -> Result<()> {
        self.body.start(self.cutter.block_bytes())
    }

    pub(crate) fn draft(&mut self) -> &mut NewFile {
        self.body.file.file()
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

/// The buffers of a page, as they are listed column by column.
struct Buffers<'a> {
    /// Of the present column.
    codec: Compression,
    payloads: Vec<Payload<'a>>,
}

impl<'a> Buffers<'a> {
    fn add(&mut self, dtype: DType, bytes: impl Into<Cow<'a, [u8]>>) {
        self.payloads.push(Payload { codec: self.codec, dtype, bytes: bytes.into() });
    }

    /// Stores only 0 and 1, and nothing if no item is missing, so that equal masks give equal files.
    fn add_mask(&mut self, present: Option<&[Bool]>) {
        let present = present.filter(|present| present.contains(&Bool::FALSE)).unwrap_or_default();
        self.add(DType::Bool, present.iter().map(|flag| u8::from(flag.get())).collect::<Vec<u8>>());
    }

    fn add_values(&mut self, dtype: DType, bytes: &'a [u8], items: usize) -> Result<()> {
        ensure!(
            !bytes.is_empty() || items <= MAX_PAGE_ITEMS,
            Limit,
            "a page holds at most {MAX_PAGE_ITEMS} items of no size"
        );
        self.add(dtype, bytes);
        Ok(())
    }
}

fn add_column<'a>(buffers: &mut Buffers<'a>, column: &'a Column) -> Result<()> {
    for level in 0..=column.depth() {
        buffers.add_mask(column.validity(level).map(|present| &present[..]));
        if let Some(offsets) = column.offsets().get(level) {
            buffers.add(DType::U64, cast_slice::<u64, u8>(offsets));
        }
    }
    buffers.add_values(column.values().dtype(), column.values().bytes(), column.items_at(column.depth()))
}

fn add_builder<'a>(buffers: &mut Buffers<'a>, builder: &'a ColumnBuilder) -> Result<()> {
    let depth = builder.depth();
    for level in 0..=depth {
        buffers.add_mask(builder.complete_mask(level));
        if level < depth {
            buffers.add(DType::U64, cast_slice::<u64, u8>(builder.offsets(level)));
        }
    }
    buffers.add_values(builder.dtype(), builder.value_bytes(), builder.items_at(depth))
}

/// Refuses a schema that the index cannot hold before its rows are written, not after.
fn storable(schema: Schema) -> Result<Schema> {
    let mut encoded = Encoder::default();
    encoded.schema(&schema);
    check_description("schema", encoded.0.len()).map(|()| schema)
}
