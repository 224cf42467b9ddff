//! The header of a safetensors file: its length, then JSON that places each tensor in the bytes after it.

use safetensors::tensor::{Dtype, Metadata};

use super::{Contents, Entry, Extent, Layout};
use crate::error::{ensure, err};
use crate::formats::limits::MAX_SAFETENSORS_HEADER_BYTES;
use crate::formats::source::{Source, Span, read_array, read_vec};
use crate::{DType, Progress, Result};

pub(crate) const DTYPES: [(DType, Dtype); 16] = [
    (DType::Bool, Dtype::BOOL),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::F8E4M3, Dtype::F8_E4M3),
    (DType::F8E5M2, Dtype::F8_E5M2),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::Complex64, Dtype::C64),
];

pub(super) fn contents(source: &Source) -> Result<Contents> {
    // A header length may happen to start like gzip, so the name decides here.
    let is_gzipped = source.is_gzipped && source.path.extension().is_some_and(|extension| extension == "gz");
    let file = Source { is_gzipped, ..source.clone() }.open_plain()?;
    let mut stream = Span::new(file, 0..source.len, &Progress::new());
    let len = u64::from_le_bytes(read_array(&mut stream)?) as usize;
    let limit = MAX_SAFETENSORS_HEADER_BYTES;
    ensure!(len <= limit, Limit, "a header of {len} bytes; the limit for safetensors is {limit}");
    // Reading it checks that the tensors fit their shapes and lie end to end.
    let header: Metadata = serde_json::from_slice(&read_vec(&mut stream, len)?)
        .map_err(|error| err!(Malformed, "the safetensors header is damaged: {error}"))?;
    let start = 8 + len as u64;
    let (needed, present) = (header.data_len() as u64, source.len - start);
    ensure!(needed <= present, Truncated, "the tensors take {needed} bytes, but the file ends after {present}");
    ensure!(needed == present, Malformed, "{} bytes follow the last tensor", present - needed);

    let entries = header.tensors().into_iter().map(|(name, tensor)| {
        let layout = match DTYPES.iter().find(|(_, theirs)| *theirs == tensor.dtype) {
            Some((dtype, _)) => Layout::plain(*dtype, tensor.shape.clone(), false),
            None => Err(err!(Unsupported, "the type {} cannot be stored", tensor.dtype)),
        };
        let (first, end) = tensor.data_offsets;
        Entry { name, layout, extent: Extent::plain(start + first as u64..start + end as u64) }
    });
    let mut entries: Vec<Entry> = entries.collect();
    entries
        .sort_by(|left, right| (left.extent.stored.start, &left.name).cmp(&(right.extent.stored.start, &right.name)));
    Ok(Contents { entries, metadata: header.metadata().clone().into_iter().flatten().collect() })
}
