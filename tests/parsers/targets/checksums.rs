//! Making the checksums of changed bytes right again, as far as the bytes still have a structure.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_128;

const HEADER_BYTES: usize = 32;
const TRAILER_BYTES: usize = 40;
const INDEX_BLOCK_BYTES: usize = 4096;
const SEGMENT_BYTES: usize = 48;
const ARRAY_ENTRY_BYTES: usize = 64;

/// The little-endian number of `width` bytes at `position`, if it is small enough for sums and products of a few.
fn number(bytes: &[u8], position: usize, width: usize) -> Option<usize> {
    let value = bytes.get(position..position + width)?.iter().rev().fold(0, |value, &byte| value << 8 | byte as usize);
    (value < 1 << 24).then_some(value)
}

fn put(bytes: &mut [u8], position: usize, value: &[u8]) -> Option<()> {
    bytes.get_mut(position..position + value.len()).map(|place| place.copy_from_slice(value))
}

fn seal(bytes: &mut [u8], covered: Range<usize>, position: usize) -> Option<()> {
    let checksum = crc32fast::hash(bytes.get(covered)?);
    put(bytes, position, &checksum.to_le_bytes())
}

/// For bytes whose last four are the checksum of the rest.
pub fn repair_end(bytes: &mut [u8]) -> Option<()> {
    let end = bytes.len().checked_sub(4)?;
    seal(bytes, 0..end, end)
}

pub fn repair_manifest_id(bytes: &mut [u8], id_of_bases: [u8; 16]) -> Option<()> {
    let (bases, entries) = (number(bytes, 12, 4)?, number(bytes, 40, 8)?);
    let entries = bytes.get(64 + 16 * bases..)?.chunks_exact(56).take(entries);
    let start = if bases == 0 { [0; 16] } else { id_of_bases };
    let id = entries.fold(start, |id, entry| xxh3_128(&[&id, &entry[16..32]].concat()).to_be_bytes());
    put(bytes, 48, &id)
}

/// The index is taken to reach from its stated offset to the trailer, so that it may grow and shrink.
pub fn repair_file(bytes: &mut [u8]) -> Option<()> {
    seal(bytes, 0..HEADER_BYTES - 4, HEADER_BYTES - 4)?;
    let trailer = bytes.len().checked_sub(TRAILER_BYTES)?;
    repair_index(bytes, trailer);
    seal(bytes, trailer..trailer + 32, trailer + 32)
}

fn repair_index(bytes: &mut [u8], trailer: usize) -> Option<()> {
    let start = number(bytes, trailer, 8)?;
    let room = trailer.checked_sub(start)?;
    let end = trailer.checked_sub(4 * room.div_ceil(INDEX_BLOCK_BYTES + 4))?;
    put(bytes, trailer + 8, &end.checked_sub(start)?.to_le_bytes())?;
    if let Some(identified) = repair_segments(bytes, start).and_then(|end| bytes.get(start..end)) {
        let id = xxh3_128(&[&bytes[..HEADER_BYTES], identified].concat());
        put(bytes, trailer + 16, &id.to_be_bytes())?;
    }
    let mut blocks = (start..end).step_by(INDEX_BLOCK_BYTES).enumerate();
    blocks.try_for_each(|(block, first)| seal(bytes, first..end.min(first + INDEX_BLOCK_BYTES), end + 4 * block))
}

/// Returns the end of the table of block checksums.
fn repair_segments(bytes: &mut [u8], index: usize) -> Option<usize> {
    let [pages, arrays, blocks, schema, metadata, descriptions] =
        [1, 2, 3, 4, 5, 6].map(|word| number(bytes, index + 8 * word, 8));
    let count = pages? * segments_per_page(bytes, index + 64)?;
    let segments = index + 64 + schema? + metadata? + 8 * pages?;
    let array_entries = segments + count * SEGMENT_BYTES;
    let table = array_entries + arrays? * ARRAY_ENTRY_BYTES + descriptions?;
    let end = Some(table + 4 * blocks?).filter(|&end| end <= bytes.len())?;
    let of_arrays = (array_entries..).step_by(ARRAY_ENTRY_BYTES).take(arrays?);
    for segment in (segments..array_entries).step_by(SEGMENT_BYTES).chain(of_arrays) {
        repair_segment(bytes, segment, table);
    }
    Some(end)
}

fn repair_segment(bytes: &mut [u8], segment: usize, table: usize) -> Option<()> {
    let (start, first_block) = (number(bytes, segment, 8)?, number(bytes, segment + 24, 8)?);
    let end = start + number(bytes, segment + 8, 8).filter(|&len| len > 0)?;
    let lead = bytes.get(start.checked_sub(number(bytes, segment + 32, 4)?)?..start)?;
    let frame = crc32fast::hash(&[lead, bytes.get(end..end.next_multiple_of(8))?].concat());
    put(bytes, segment + 36, &frame.to_le_bytes())?;
    let block_bytes = number(bytes, 24, 4)?.max(4096);
    let mut blocks = (first_block..).zip((start..end).step_by(block_bytes));
    blocks.try_for_each(|(block, first)| seal(bytes, first..end.min(first + block_bytes), table + 4 * block))
}

/// Walks the schema that starts at `position`.
fn segments_per_page(bytes: &[u8], mut position: usize) -> Option<usize> {
    // Reads a count that lies `skip` ahead, and moves past it and past `each` bytes for each thing counted.
    let mut count = |skip, width, each| {
        let count = number(bytes, position + skip, width)?;
        position += skip + width + count * each;
        Some(count)
    };
    let mut segments = 0;
    for _column in 0..count(0, 4, 0)? {
        let (_name, _struct_name, _dimensions) = (count(0, 4, 1)?, count(2, 4, 1)?, count(0, 1, 8)?);
        segments += 2 * (count(0, 1, 0)? + 1);
        let _time_zone = count(4 + 2 + 8, 4, 1)?;
        (0..2 * count(0, 4, 0)?).try_for_each(|_key_or_value| count(0, 4, 1).map(drop))?;
    }
    Some(segments)
}
