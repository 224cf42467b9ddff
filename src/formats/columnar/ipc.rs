//! Arrow IPC, in its file form and its stream form. Every length is compared with the file before it is used.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_ipc::reader::{read_dictionary, read_record_batch};
use arrow_ipc::{Message, MetadataVersion};
use arrow_schema::SchemaRef;

use super::ipc_slices::{Dictionaries, SlicedBatch};
use super::shared_file::SharedFile;
use super::{BATCH_BYTES, Table};
use crate::error::{ensure, err};
use crate::formats::limits::MAX_EMPTY_ROWS;
use crate::formats::pipeline::Emit;
use crate::formats::source::Source;
use crate::interop::arrow_60::from_arrow_error;
use crate::{Error, Progress, RefResourceView, Result};

const MAGIC: &[u8] = b"ARROW1";

/// A larger record batch is read a slice at a time, if its form allows that.
const WHOLE_BATCH_BYTES: u64 = 16 << 20;

impl SharedFile {
    fn word(&self, offset: u64) -> Result<u32> {
        Ok(bytemuck::pod_read_unaligned(&self.read(offset..offset.saturating_add(4))?))
    }

    /// The description of the message at `offset` and where its body starts, or `None` at the end of a stream.
    fn message(&self, offset: u64) -> Result<Option<(RefResourceView<u8>, u64)>> {
        if offset == self.len {
            return Ok(None);
        }
        // Writers before version 0.15 left out the marker.
        let (len, start) = match self.word(offset)? {
            u32::MAX => (self.word(offset + 4)?, offset + 8),
            len => (len, offset + 4),
        };
        let rest = self.len - start;
        ensure!(len > 0 || rest == 0, Malformed, "{rest} bytes follow the end of the stream; is it several, joined?");
        let end = start + u64::from(len);
        (len > 0).then(|| Ok((self.read(start..end)?, end))).transpose()
    }
}

/// Where the messages after the schema are.
enum Messages {
    Listed(Vec<u64>),
    From(u64),
}

struct IpcFile {
    bytes: SharedFile,
    schema: SchemaRef,
    messages: Messages,
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    err!(Malformed, "this is not valid Arrow IPC: {}", cause.to_string().lines().next().unwrap_or_default())
}

fn parse(description: &[u8]) -> Result<Message<'_>> {
    arrow_ipc::root_as_message(description).map_err(damaged)
}

fn schema_of(schema: Option<arrow_ipc::Schema<'_>>) -> Result<SchemaRef> {
    let schema = schema.ok_or_else(|| damaged("it has no schema"))?;
    ensure!(schema.endianness().equals_to_target_endianness(), Unsupported, "big-endian Arrow files cannot be read");
    Ok(Arc::new(arrow_ipc::convert::try_fb_to_schema(schema).map_err(from_arrow_error)?))
}

pub(crate) fn open(source: &Source) -> Result<Box<dyn Table>> {
    let bytes = SharedFile::open(source)?;
    if bytes.read(0..bytes.len.min(6))?[..] != *MAGIC {
        let (description, end) = bytes.message(0)?.ok_or_else(|| err!(Truncated, "the file is empty"))?;
        let schema = schema_of(parse(&description)?.header_as_schema())?;
        return Ok(Box::new(IpcFile { bytes, schema, messages: Messages::From(end) }));
    }
    let has_end = bytes.len >= 18 && bytes.read(bytes.len - 6..bytes.len)?[..] == *MAGIC;
    ensure!(has_end, Truncated, "no footer: the file was cut short or its end is damaged");
    let end = bytes.len - 10;
    let footer = bytes.read(end.wrapping_sub(bytes.word(end)?.into())..end)?;
    let footer = arrow_ipc::root_as_footer(&footer).map_err(damaged)?;
    let blocks = footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten();
    let messages = Messages::Listed(blocks.map(|block| block.offset() as u64).collect());
    Ok(Box::new(IpcFile { schema: schema_of(footer.schema())?, bytes, messages }))
}

impl Table for IpcFile {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// A stream may change its dictionaries as it goes, so the batches are read in order.
    fn parts(&self) -> usize {
        1
    }

    fn part_rows(&self) -> Result<Vec<u64>> {
        let mut rows = 0u64;
        self.walk(|offset| {
            let Some((description, start)) = self.bytes.message(offset)? else { return Ok(None) };
            let message = parse(&description)?;
            rows = rows.saturating_add(message.header_as_record_batch().map_or(0, |batch| batch.length() as u64));
            let body = start..start.saturating_add(message.bodyLength() as u64);
            self.bytes.check(&body).map(|()| Some(body.end))
        })?;
        Ok(vec![rows])
    }

    fn read(&self, _: usize, fields: &[usize], progress: &Progress, emit: Emit<'_, RecordBatch>) -> Result<()> {
        let mut reader = Reader { file: self, fields, progress, emit, dictionaries: Dictionaries::new() };
        self.walk(|offset| reader.read_message(offset))
    }
}

impl IpcFile {
    /// Visits the messages after the schema. `visit` returns where one ends, or `None` if there is none.
    fn walk(&self, mut visit: impl FnMut(u64) -> Result<Option<u64>>) -> Result<()> {
        let mut read = |offset: u64| visit(offset).map_err(|error| error.at_byte(offset));
        match &self.messages {
            Messages::Listed(offsets) => offsets.iter().try_for_each(|&offset| {
                read(offset)?.map(drop).ok_or_else(|| damaged("the footer points at no message").at_byte(offset))
            }),
            &Messages::From(mut offset) => {
                while let Some(end) = read(offset)? {
                    offset = end;
                }
                Ok(())
            }
        }
    }
}

struct Reader<'a, 'e> {
    file: &'a IpcFile,
    fields: &'a [usize],
    progress: &'a Progress,
    emit: Emit<'e, RecordBatch>,
    dictionaries: Dictionaries,
}

impl Reader<'_, '_> {
    /// Returns where the message ends, or `None` if there is none.
    fn read_message(&mut self, offset: u64) -> Result<Option<u64>> {
        let IpcFile { bytes, schema, .. } = self.file;
        let Some((description, start)) = bytes.message(offset)? else { return Ok(None) };
        let message = parse(&description)?;
        let body = start..start.saturating_add(message.bodyLength() as u64);
        bytes.check(&body)?;
        if let Some(dictionary) = message.header_as_dictionary_batch() {
            read_dictionary(
                &bytes.read(body.clone())?.into(),
                dictionary,
                schema,
                &mut self.dictionaries,
                &message.version(),
            )
            .map_err(from_arrow_error)?;
            self.progress.advance(body.end - offset)?;
        } else {
            let batch = message.header_as_record_batch().ok_or_else(|| damaged("a message holds no rows"))?;
            self.read_batch(batch, body.clone(), message.version())?;
        }
        Ok(Some(body.end))
    }

    fn read_batch(
        &mut self,
        batch: arrow_ipc::RecordBatch<'_>,
        body: Range<u64>,
        version: MetadataVersion,
    ) -> Result<()> {
        let IpcFile { bytes, schema, .. } = self.file;
        let (rows, stored) = (batch.length() as usize, body.end - body.start);
        let most_rows = MAX_EMPTY_ROWS.max(stored as usize * 8);
        ensure!(rows <= most_rows, Limit, "a record batch claims {rows} rows in {stored} bytes");
        let sliced = (stored > WHOLE_BATCH_BYTES).then(|| SlicedBatch::new(batch, &body, schema, &self.dictionaries));
        if let Some(sliced) = sliced.flatten() {
            let read = |rows| sliced.read(bytes, self.fields, rows);
            return emit_slices(rows, stored, stored, read, self.progress, self.emit);
        }
        let whole = read_record_batch(
            &bytes.read(body)?.into(),
            batch,
            Arc::clone(schema),
            &self.dictionaries,
            Some(self.fields),
            &version,
        );
        let whole = whole.map_err(from_arrow_error)?;
        let decoded =
            whole.columns().iter().filter_map(|array| array.to_data().get_slice_memory_size().ok()).sum::<usize>();
        let read = |rows: Range<usize>| Ok(whole.slice(rows.start, rows.len()));
        emit_slices(rows, decoded as u64, stored, read, self.progress, self.emit)
    }
}

/// Cuts rows that take `decoded` bytes in memory and `stored` in the file into batches of the usual size.
fn emit_slices(
    rows: usize,
    decoded: u64,
    stored: u64,
    read: impl Fn(Range<usize>) -> Result<RecordBatch>,
    progress: &Progress,
    emit: Emit<'_, RecordBatch>,
) -> Result<()> {
    let step = (BATCH_BYTES as u64 / (decoded / rows.max(1) as u64).max(1)).clamp(1, 1 << 16) as usize;
    for start in (0..rows).step_by(step) {
        let slice = start..rows.min(start + step);
        progress.advance((u128::from(stored) * slice.len() as u128 / rows as u128) as u64)?;
        emit(read(slice)?)?;
    }
    Ok(())
}
