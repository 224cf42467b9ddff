//! safetensors. Each named array is a tensor, and so is each buffer of a column, so no value or mask is lost.

use std::io::Write;

use serde_json::{Map, json};

use super::{Job, Output};
use crate::dataset::{ArrayInfo, Field};
use crate::error::{ensure, err};
use crate::formats::arrays::safetensors::DTYPES;
use crate::formats::limits::MAX_SAFETENSORS_HEADER_BYTES;
use crate::view::byte_len_of;
use crate::{Column, DType, LogicalType, Result};

const METADATA_KEY: &str = "__metadata__";

struct Tensor {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    contents: Contents,
}

enum Contents {
    Array(ArrayInfo),
    /// Of the column with this name.
    Buffer(String, Buffer),
}

#[derive(Clone, Copy)]
enum Buffer {
    Values,
    /// Each of these has its level.
    Offsets(usize),
    Validity(usize),
}

pub(super) fn write(job: &mut Job<'_>, file: &mut Output) -> Result<()> {
    let mut tensors = Vec::new();
    for array in job.arrays.clone() {
        let (name, dtype, shape) = (array.name().to_owned(), array.dtype(), array.shape().to_vec());
        tensors.push(Tensor { name, dtype, shape, contents: Contents::Array(array) });
    }
    for field in job.dataset.clone().schema().fields() {
        tensors.extend(tensors_of(job, field)?);
    }
    tensors.iter_mut().for_each(|tensor| tensor.make_storable(job));
    // Widest first, so that every tensor is aligned.
    tensors.sort_by_key(|tensor| std::cmp::Reverse(tensor.dtype.size()));
    file.write_all(&header(job, &tensors)?)?;
    tensors.iter().try_for_each(|tensor| tensor.write(job, file))
}

fn tensors_of(job: &mut Job<'_>, field: &Field) -> Result<Vec<Tensor>> {
    let (name, depth) = (field.name(), field.depth());
    let mut items = vec![0; depth + 1];
    if depth > 0 {
        job.pages(&job.dataset.select([name])?, 0, |page| {
            let column = page.column(name)?;
            (1..=depth).for_each(|level| items[level] += column.items_at(level));
            Ok(())
        })?;
    }
    items[0] = job.dataset.rows() as usize;
    let tensor = |suffix: &str, level: usize, dtype, shape: Vec<usize>, buffer| Tensor {
        name: if level == 0 { format!("{name}{suffix}") } else { format!("{name}{suffix}{level}") },
        dtype,
        shape,
        contents: Contents::Buffer(name.to_owned(), buffer),
    };
    let shape = [&[items[depth]], field.item_shape()].concat();
    let mut tensors = vec![tensor(if depth == 0 { "" } else { ".values" }, 0, field.dtype(), shape, Buffer::Values)];
    for (level, &count) in items.iter().enumerate() {
        if level < depth {
            tensors.push(tensor(".offsets", level, DType::I64, vec![count + 1], Buffer::Offsets(level)));
        }
        if field.is_nullable(level) {
            tensors.push(tensor(".valid", level, DType::Bool, vec![count], Buffer::Validity(level)));
        }
    }
    if tensors.len() > 1 || *field.logical_type() != LogicalType::Plain {
        let written: Vec<String> =
            tensors.iter().map(|tensor| format!("{:?} ({})", tensor.name, tensor.dtype)).collect();
        job.notice(name, format!("{} is written as {}", field.type_name(), written.join(", ")));
    }
    Ok(tensors)
}

/// The length, and JSON padded so that the tensors start at a multiple of 8.
fn header(job: &Job<'_>, tensors: &[Tensor]) -> Result<Vec<u8>> {
    let (mut entries, mut end) = (Map::new(), 0);
    for Tensor { name, dtype, shape, .. } in tensors {
        let known = DTYPES.iter().find(|(ours, _)| ours == dtype);
        let (_, theirs) =
            known.ok_or_else(|| err!(Unsupported, "safetensors has no type for {dtype}").in_array(name))?;
        let start = end;
        end += byte_len_of(*dtype, shape)?;
        let entry = json!({"dtype": theirs, "shape": shape, "data_offsets": [start, end]});
        let is_free = name != METADATA_KEY && entries.insert(name.clone(), entry).is_none();
        ensure!(is_free, Ambiguous, "the name {name:?} is taken; leave one of its users out with --columns");
    }
    let metadata = job.dataset.metadata()?;
    if !metadata.is_empty() {
        entries.insert(METADATA_KEY.to_owned(), json!(metadata));
    }
    let mut text = json!(entries).to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    let (len, limit) = (text.len(), MAX_SAFETENSORS_HEADER_BYTES);
    ensure!(len <= limit, Limit, "a header of {len} bytes; the limit for safetensors is {limit}");
    job.progress.add_total(end as u64);
    Ok([&(len as u64).to_le_bytes(), &text[..]].concat())
}

impl Tensor {
    /// Gives an element that safetensors lacks a dimension of its own, which leaves the bytes as they are.
    fn make_storable(&mut self, job: &mut Job<'_>) {
        let part = match self.dtype {
            DType::Complex128 => DType::F64,
            DType::Struct(_) => DType::U8,
            _ => return,
        };
        let count = self.dtype.size() / part.size();
        job.notice(&self.name, format!("each {} is written as {count} of {part}", self.dtype));
        self.shape.push(count);
        self.dtype = part;
    }

    fn write(&self, job: &Job<'_>, file: &mut Output) -> Result<()> {
        let (name, buffer) = match &self.contents {
            Contents::Array(array) => return job.pieces(array, |piece| Ok(file.write_all(piece.bytes())?)),
            Contents::Buffer(name, buffer) => (name, *buffer),
        };
        if let Buffer::Offsets(_) = buffer {
            file.write_all(&0i64.to_le_bytes())?;
        }
        let (weight, mut items_before) = (byte_len_of(self.dtype, &self.shape)? as u64, 0);
        job.pages(&job.dataset.select([name])?, weight, |page| {
            Ok(write_buffer(page.column(name)?, buffer, &mut items_before, file)?)
        })
    }
}

fn write_buffer(column: &Column, buffer: Buffer, items_before: &mut u64, file: &mut Output) -> std::io::Result<()> {
    match buffer {
        Buffer::Values => file.write_all(column.values().bytes()),
        Buffer::Offsets(level) => {
            let ends: Vec<u64> = column.offsets()[level][1..].iter().map(|end| *items_before + end).collect();
            *items_before += column.items_at(level + 1) as u64;
            file.write_all(bytemuck::cast_slice(&ends))
        }
        Buffer::Validity(level) => match column.validity(level) {
            Some(present) => file.write_all(bytemuck::cast_slice(present)),
            None => file.write_all(&vec![1; column.items_at(level)]),
        },
    }
}
