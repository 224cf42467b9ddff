//! Token files: llm.c's shards, and bare tokens as nanoGPT writes them.

use std::io::Read;

use super::{Contents, Extent, Layout};
use crate::error::{ensure, err};
use crate::formats::source::{Source, Stream, read_array};
use crate::{DType, Progress, Result};

const LLMC_HEADER_BYTES: usize = 1024;

/// Magic number, version and the type of the tokens.
const LLMC_KINDS: [(u32, u32, DType); 2] = [(20_240_520, 1, DType::U16), (20_240_801, 7, DType::U32)];

pub(crate) fn has_llmc_header(start: &[u8]) -> bool {
    LLMC_KINDS.iter().any(|(magic, ..)| start.starts_with(&magic.to_le_bytes()))
}

pub(super) fn read_llmc_header(stream: &mut Stream, stated: Option<DType>) -> Result<(Layout, u64)> {
    let header: [u8; LLMC_HEADER_BYTES] = read_array(stream)?;
    let [magic, version, count] = [0, 1, 2].map(|word| u32::from_le_bytes(header.as_chunks().0[word]));
    let kind = LLMC_KINDS.into_iter().find(|kind| (kind.0, kind.1) == (magic, version));
    let (.., dtype) =
        kind.ok_or_else(|| err!(Unsupported, "magic {magic} and version {version} are no llm.c token shard"))?;
    check_stated(dtype, stated)?;
    Ok((Layout::plain(dtype, vec![count as usize], false)?, LLMC_HEADER_BYTES as u64))
}

pub(super) fn check_stated(declared: DType, stated: Option<DType>) -> Result<()> {
    let stated = stated.unwrap_or(declared);
    ensure!(
        stated == declared,
        TypeMismatch,
        "the header says that the tokens are {declared}, not {stated}; see --cast"
    );
    Ok(())
}

pub(super) fn bare(source: &Source, dtype: Option<DType>) -> Result<Contents> {
    let unknown =
        || err!(Ambiguous, "the file has no header to give the type of its tokens; pass one, as in --dtype u16");
    let (dtype, len) = (dtype.ok_or_else(unknown)?, source.len as usize);
    // Tokens may happen to start as gzip does, but they do not go on to unpack.
    let unpacks =
        || source.stream(&Progress::new()).is_ok_and(|bytes| bytes.take(1 << 16).read_to_end(&mut Vec::new()).is_ok());
    let is_gzipped =
        source.is_gzipped && (source.path.extension().is_some_and(|extension| extension == "gz") || unpacks());
    ensure!(!is_gzipped, Unsupported, "bare tokens cannot be read while gzipped; run gunzip first");
    crate::view::byte_len_of(dtype, &[])?;
    ensure!(len.is_multiple_of(dtype.size()), Malformed, "{len} bytes are not a whole number of {dtype} tokens");
    let extent = Extent { hash: source.hash.clone(), ..Extent::plain(0..source.len) };
    Contents::lone(Layout::plain(dtype, vec![len / dtype.size()], false)?, extent)
}
