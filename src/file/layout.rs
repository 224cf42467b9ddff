//! The fixed-size structures of the file. Each is stored as its little-endian bytes.

use std::fmt;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::batch::Field;
use crate::codec::{Compression, MOST_RATIO, Stripes};
use crate::error::{ensure, err};
use crate::stream::RECORD_ALIGNMENT;
use crate::sys::DIRECT_ALIGNMENT;
use crate::{Error, Result};

const MAGIC: [u8; 8] = *b"\x89RESV\r\n\x1a";
const END_MAGIC: [u8; 4] = *b"RESV";
const VERSION: u32 = 1;

/// The required-feature bit of a file whose segments may have a codec.
const COMPRESSION: u64 = 1;

pub(super) const MIN_ALIGNMENT: usize = 64;
pub(super) const MAX_ALIGNMENT: usize = 2 << 20;

/// Small enough that one row verifies little else, and the checksums take 0.02% of the file.
pub(super) const BLOCK_BYTES: usize = 16 << 10;
const MAX_BLOCK_BYTES: usize = 1 << 20;
pub(super) const INDEX_BLOCK_BYTES: usize = 4 << 10;

/// From this size a payload starts at a multiple of 4 KiB.
const LARGE_PAYLOAD_BYTES: u64 = 64 << 10;

/// Bounds what a page can claim without bytes to show for it: its rows, and items of zero size.
pub(crate) const MAX_PAGE_ITEMS: usize = 1 << 24;

/// The most bytes of schema, and of metadata.
const MAX_DESCRIPTION_BYTES: usize = 256 << 20;

pub(super) fn check_description(what: &str, len: usize) -> Result<()> {
    ensure!(len <= MAX_DESCRIPTION_BYTES, Limit, "{len} bytes of {what}; the limit is {MAX_DESCRIPTION_BYTES}");
    Ok(())
}

pub(super) fn checksum_mismatch(offset: u64) -> Error {
    err!(Checksum, "checksum mismatch; rebuild or copy the file again").at_byte(offset)
}

/// Checks a block that was read from `offset`.
#[inline]
pub(super) fn check_block(bytes: &[u8], expected: u32, offset: u64) -> Result<()> {
    if crc32fast::hash(bytes) == expected { Ok(()) } else { Err(checksum_mismatch(offset)) }
}

/// A column's segments in a page. Each level has a mask and then offsets, or at the last level values.
pub(crate) fn segments_of(field: &Field) -> usize {
    2 * (field.depth + 1)
}

/// Where a payload of `len` bytes may start.
pub(super) fn payload_alignment(len: u64, alignment: usize) -> u64 {
    (if len >= LARGE_PAYLOAD_BYTES { alignment.max(DIRECT_ALIGNMENT) } else { alignment }) as u64
}

/// A 128-bit fingerprint of a dataset's contents. It prints as 32 hexadecimal digits.
///
/// Equal contents, written with equal options, have equal ids. It guards against accidents, not forgery.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ContentId(pub(crate) [u8; 16]);

impl ContentId {
    /// The 16 bytes, in the order that they print.
    pub fn to_bytes(self) -> [u8; 16] {
        self.0
    }

    pub(crate) fn of(hasher: &xxhash_rust::xxh3::Xxh3) -> Self {
        Self(hasher.digest128().to_be_bytes())
    }
}

impl fmt::Display for ContentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for ContentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    magic: [u8; 8],
    version: u32,
    pub(super) alignment: u32,
    required_features: u64,
    pub(super) block_bytes: u32,
    checksum: u32,
}

impl Header {
    pub(super) const BYTES: usize = size_of::<Self>();

    pub(super) fn new(alignment: usize, block_bytes: usize, may_be_compressed: bool) -> Self {
        let alignment = alignment as u32;
        let block_bytes = block_bytes as u32;
        let required_features = if may_be_compressed { COMPRESSION } else { 0 };
        let header = Self { magic: MAGIC, version: VERSION, alignment, required_features, block_bytes, checksum: 0 };
        Self { checksum: header.own_checksum(), ..header }
    }

    /// `start` is the file's first bytes, as many as it has up to [`BYTES`](Self::BYTES).
    pub(super) fn parse(start: &[u8]) -> Result<Self> {
        let is_ours = start.iter().zip(&MAGIC).all(|(found, expected)| found == expected);
        ensure!(is_ours, Malformed, "not a resview dataset, or its first bytes are damaged");
        ensure!(start.len() == Self::BYTES, Truncated, "the file ends inside its header, after {} bytes", start.len());
        let header: Self = bytemuck::pod_read_unaligned(start);
        if header.checksum != header.own_checksum() {
            return Err(checksum_mismatch(0));
        }
        let Self { version, required_features, alignment, block_bytes, .. } = header;
        ensure!(
            version == VERSION,
            Unsupported,
            "format version {version} needs a newer resview; this one reads {VERSION}"
        );
        let unknown = required_features & !COMPRESSION;
        ensure!(unknown == 0, Unsupported, "required feature bit {} needs a newer resview", unknown.trailing_zeros());
        let within = |value: u32, low, high| value.is_power_of_two() && (low..=high).contains(&(value as usize));
        ensure!(within(alignment, MIN_ALIGNMENT, MAX_ALIGNMENT), Malformed, "invalid alignment {alignment}");
        ensure!(within(block_bytes, DIRECT_ALIGNMENT, MAX_BLOCK_BYTES), Malformed, "invalid block size {block_bytes}");
        Ok(header)
    }

    pub(super) fn may_be_compressed(&self) -> bool {
        self.required_features & COMPRESSION != 0
    }

    fn own_checksum(&self) -> u32 {
        crc32fast::hash(&bytemuck::bytes_of(self)[..Self::BYTES - 4])
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Trailer {
    pub(super) index_offset: u64,
    pub(super) index_bytes: u64,
    pub(super) content_id: [u8; 16],
    checksum: u32,
    magic: [u8; 4],
}

impl Trailer {
    pub(super) const BYTES: usize = size_of::<Self>();

    pub(super) fn new(index_offset: u64, index_bytes: u64, id: ContentId) -> Self {
        let trailer = Self { index_offset, index_bytes, content_id: id.0, checksum: 0, magic: END_MAGIC };
        Self { checksum: trailer.own_checksum(), ..trailer }
    }

    /// Checks a trailer that was read at `offset`, the end of its file.
    pub(super) fn check(&self, offset: u64) -> Result<()> {
        ensure!(self.magic == END_MAGIC, Truncated, "no trailer: the file was cut short or its end is damaged");
        if self.checksum != self.own_checksum() {
            return Err(checksum_mismatch(offset));
        }
        let checksum_bytes = self.index_bytes.div_ceil(INDEX_BLOCK_BYTES as u64) * 4;
        let end = self.index_offset.checked_add(self.index_bytes).and_then(|end| end.checked_add(checksum_bytes));
        ensure!(
            end == Some(offset) && self.index_offset >= Header::BYTES as u64,
            Malformed,
            "an index of {} bytes at {} does not end at the trailer; bytes were lost or added",
            self.index_bytes,
            self.index_offset
        );
        Ok(())
    }

    fn own_checksum(&self) -> u32 {
        crc32fast::hash(&bytemuck::bytes_of(self)[..Self::BYTES - 8])
    }
}

/// The start of the index: the counts from which the places of its sections follow.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Directory {
    pub(super) rows: u64,
    pub(super) pages: u64,
    pub(super) arrays: u64,
    pub(super) blocks: u64,
    pub(super) schema_bytes: u64,
    pub(super) metadata_bytes: u64,
    pub(super) description_bytes: u64,
    pub(super) reserved: u64,
}

/// One buffer of a column in a page, or of a named array. All zeros if it has no bytes.
///
/// Offsets in the file are `u64`, and are called spans; offsets in the decoded payload are `usize`. Only this module
/// turns one into the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Segment {
    /// Of the payload, in the file.
    pub(super) offset: u64,
    pub(super) stored_bytes: u64,
    pub(super) decoded_bytes: u64,
    /// The number of its first block among the file's.
    pub(super) first_block: u64,
    /// The zeros and the record word before the payload.
    pub(super) lead_bytes: u32,
    /// Of the lead and of the padding after the payload.
    pub(super) margin_checksum: u32,
    pub(super) codec: u32,
    pub(super) reserved: u32,
}

impl Segment {
    /// Bytes in the payload, once it is decoded.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.decoded_bytes as usize
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.decoded_bytes == 0
    }

    #[inline]
    pub(crate) fn is_compressed(&self) -> bool {
        self.codec != 0
    }

    pub(crate) fn codec(&self) -> Compression {
        Compression::from_number(self.codec).expect("the segment has been checked")
    }

    /// Bytes in the payload, as it is stored.
    pub(crate) fn stored_len(&self) -> usize {
        self.stored_bytes as usize
    }

    pub(crate) fn stripes(&self) -> Stripes {
        Stripes { stored_bytes: self.stored_len(), decoded_bytes: self.len() }
    }

    /// Where a byte of the payload lies in the file: exactly if the segment is plain, and else roughly.
    #[inline]
    pub(crate) fn offset_of(&self, byte: usize) -> u64 {
        let share = || self.stored_bytes as f64 / self.decoded_bytes as f64;
        self.offset + if self.is_compressed() { (byte as f64 * share()) as u64 } else { byte as u64 }
    }

    /// Where the payload lies in the file.
    #[inline]
    pub(crate) fn span(&self) -> Range<u64> {
        self.offset..self.offset + self.stored_bytes
    }

    /// Where some of its blocks, of `2^block_bits` bytes, lie in the file.
    #[inline]
    pub(crate) fn span_of_blocks(&self, blocks: Range<usize>, block_bits: u32) -> Range<u64> {
        let start_of = |block: usize| self.offset + self.stored_bytes.min((block as u64) << block_bits);
        start_of(blocks.start)..start_of(blocks.end)
    }

    /// The payload with its lead and padding.
    pub(super) fn with_margins(&self) -> Range<u64> {
        self.offset - u64::from(self.lead_bytes)..self.span().end.next_multiple_of(RECORD_ALIGNMENT as u64)
    }

    /// Fails unless the segment lies in a body that ends at `body_end` and has `blocks` blocks.
    pub(super) fn check(&self, header: &Header, body_end: u64, blocks: u64) -> Result<()> {
        let Self { offset, stored_bytes, decoded_bytes, codec, .. } = *self;
        match Compression::from_number(codec).ok_or_else(|| err!(Unsupported, "codec {codec} needs a newer resview"))? {
            Compression::None => {
                ensure!(
                    stored_bytes == decoded_bytes,
                    Malformed,
                    "{stored_bytes} bytes cannot decode to {decoded_bytes} with no codec"
                );
            }
            codec => {
                ensure!(header.may_be_compressed(), Malformed, "a segment has a codec, and the header allows none");
                ensure!(
                    stored_bytes < decoded_bytes && decoded_bytes <= stored_bytes.saturating_mul(MOST_RATIO),
                    Malformed,
                    "{stored_bytes} bytes of {codec} cannot decode to {decoded_bytes}"
                );
            }
        }
        if stored_bytes == 0 {
            ensure!(offset == 0 && self.lead_bytes == 0, Malformed, "an empty segment claims a place in the file");
            return Ok(());
        }
        let lead = u64::from(self.lead_bytes);
        let alignment = payload_alignment(stored_bytes, header.alignment as usize);
        let inside = offset >= Header::BYTES as u64 + lead && offset.saturating_add(stored_bytes) <= body_end;
        ensure!(inside, Malformed, "a segment of {stored_bytes} bytes at {offset} lies outside the file's body");
        let aligned = offset & (alignment - 1) == 0 && (8..alignment + 8).contains(&lead);
        ensure!(aligned, Malformed, "a segment at {offset} after {lead} bytes of lead is misaligned");
        let own_blocks = ((stored_bytes - 1) >> header.block_bytes.trailing_zeros()) + 1;
        let has_checksums = self.first_block.saturating_add(own_blocks) <= blocks;
        ensure!(has_checksums, Malformed, "the checksums of the segment at {offset} lie outside their table");
        Ok(())
    }
}

/// A named array's row in the index.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ArrayEntry {
    pub(super) segment: Segment,
    /// In the description section, where the name is followed by the type.
    pub(super) description_offset: u64,
    pub(super) name_bytes: u32,
    pub(super) type_bytes: u32,
}
