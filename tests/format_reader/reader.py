"""A reader of resview's stored formats, written from docs/format.md and docs/format-directory.md.

It shares no code with the crate, so it shows that those pages are enough. It is meant for small files: it holds a
whole file in memory and checks all of it at once.
"""

import math
import re
import zlib
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import decoders
import xxhash

U8, U64, BOOL, STRUCT = 1, 4, 17, 0x8000
ELEMENT_BYTES = dict(enumerate([1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 1, 1, 8, 16, 1], start=1))
LOGICAL_TYPES = ["plain", "text", "bytes", "timestamp", "date", "time", "duration", "sparse indices", "category"]
HEADER_BYTES, TRAILER_BYTES, INDEX_BLOCK_BYTES = 32, 40, 4096


@dataclass
class Missing:
    """An item that its mask marks as missing, with what is stored in its place."""

    stored: "Item"


# The bytes of an innermost item, or a list of the next level's items.
Item = bytes | list["Item"] | Missing


class FormatError(Exception):
    """The bytes break a rule of the format."""


def require(holds: bool, rule: str) -> None:
    if not holds:
        raise FormatError(rule)


def element_bytes(tag: int) -> int:
    require(tag in ELEMENT_BYTES or tag > STRUCT, f"unknown type tag {tag}")
    return ELEMENT_BYTES.get(tag, tag - STRUCT)


@dataclass(frozen=True)
class ShapedType:
    tag: int
    struct_name: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return element_bytes(self.tag) * math.prod(self.shape)


@dataclass(frozen=True)
class Column:
    name: str
    type: ShapedType
    depth: int
    nullable_bits: int
    logical: tuple[str, int, str]
    metadata: dict[str, str]

    @property
    def categories(self) -> list[str]:
        """The name of each code; none unless the column is of categories."""
        kind, _, text = self.logical
        names, listed = [], Cursor(text.encode() if kind == "category" else b"")
        while listed.left():
            digits = listed.take(listed.data.index(b":", listed.position) + 1 - listed.position)
            names.append(listed.take(int(digits[:-1])).decode())
        require(len(set(names)) == len(names), "two categories have one name")
        return names


@dataclass
class Dataset:
    id: bytes
    schema: list[Column]
    metadata: dict[str, str]
    row_count: int
    rows: dict[str, list[Item]]
    arrays: dict[str, tuple[ShapedType, bytes]]
    origin_note: bytes | None = None


class Cursor:
    """Reads fields one after another."""

    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data, self.position = data, position

    def left(self) -> int:
        return len(self.data) - self.position

    def take(self, size: int) -> bytes:
        require(size <= self.left(), "a field runs past the end")
        self.position += size
        return self.data[self.position - size : self.position]

    def uint(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def uints(self, *sizes: int) -> list[int]:
        return [self.uint(size) for size in sizes]

    def string(self) -> str:
        return self.take(self.uint(4)).decode()

    def map(self) -> dict[str, str]:
        pairs = [(self.string(), self.string()) for _ in range(self.uint(4))]
        require(all(a[0] < b[0] for a, b in pairwise(pairs)), "a map's keys are out of order")
        return dict(pairs)

    def shaped_type(self) -> ShapedType:
        return ShapedType(self.uint(2), self.string(), tuple(self.uint(8) for _ in range(self.uint(1))))

    def column(self) -> Column:
        name, item_type, depth, nullable_bits = self.string(), self.shaped_type(), self.uint(1), self.uint(4)
        code, number, text = self.uint(2), self.uint(8), self.string()
        require(code < len(LOGICAL_TYPES), f"unknown logical type {code}")
        return Column(name, item_type, depth, nullable_bits, (LOGICAL_TYPES[code], number, text), self.map())

    def schema(self) -> list[Column]:
        return [self.column() for _ in range(self.uint(4))]


def split_uints(data: bytes, size: int) -> list[int]:
    return [int.from_bytes(data[start : start + size], "little") for start in range(0, len(data), size)]


def block_checksums(data: bytes, block_bytes: int) -> list[int]:
    return [zlib.crc32(data[start : start + block_bytes]) for start in range(0, len(data), block_bytes)]


def without_checksum(data: bytes, what: str) -> Cursor:
    """Checks the CRC-32 that ends `data`, and gives what comes before it."""
    require(zlib.crc32(data[:-4]).to_bytes(4, "little") == data[-4:], f"{what} checksum")
    return Cursor(data[:-4])


def read_records(data: bytes, untyped_bytes: int | None = None) -> list[tuple[int, bytes]]:
    """The type tag and payload of each record. Only the caller knows the element size of untyped ones."""
    cursor, records = Cursor(data), []
    while cursor.left():
        count, tag = cursor.uints(6, 2)
        size = untyped_bytes if tag == 0 and untyped_bytes else element_bytes(tag)
        records.append((tag, cursor.take(count * size)))
        cursor.take(min(-cursor.position % 8, cursor.left()))
    return records


class Body:
    """Checks segments, and keeps track of the bytes and checksums that they use."""

    def __init__(self, data: bytes, alignment: int, block_bytes: int, checksums: list[int]) -> None:
        self.data, self.alignment, self.block_bytes, self.checksums = data, alignment, block_bytes, checksums
        self.spans: list[tuple[int, int]] = []
        self.blocks: list[int] = []

    def segment(self, entry: bytes, tag: int) -> bytes:
        offset, stored, decoded, first_block, lead_bytes, frame_crc, codec = Cursor(entry).uints(8, 8, 8, 8, 4, 4, 4)
        require(codec == 0 or self.data[16] & 1 == 1, "a codec that the header does not allow")
        if stored == 0:
            require(not any(entry[:44]), "an empty segment's entry is not zeros")
            return b""
        require(decoded > stored if codec else decoded == stored, "bad decoded size")
        require(offset % max(self.alignment, 4096 if stored >= 65536 else 0) == 0, "a payload is misaligned")
        require(8 <= lead_bytes <= offset, "a lead is out of range")

        cursor = Cursor(self.data, offset - lead_bytes)
        lead, payload, padding = cursor.take(lead_bytes), cursor.take(stored), cursor.take(-stored % 8)
        require(zlib.crc32(lead + padding) == frame_crc, "lead and padding checksum")
        require(not any(lead[:-8] + padding), "lead or padding is not zeros")
        require(read_records(lead[-8:] + payload) == [(U8 if codec else tag, payload)], "a record word is wrong")
        found = block_checksums(payload, self.block_bytes)
        require(found == self.checksums[first_block : first_block + len(found)], "block checksum")

        self.spans.append((offset - lead_bytes, cursor.position))
        self.blocks += range(first_block, first_block + len(found))
        return decoders.decode(codec, payload, decoded) if codec else payload

    def check_coverage(self) -> None:
        position = HEADER_BYTES
        for start, end in sorted(self.spans):
            require(start == position, "segments overlap or leave a gap")
            position = end
        require(position == len(self.data), "segments stop short of the index")
        require(sorted(self.blocks) == list(range(len(self.checksums))), "a checksum is unused or used twice")


def read_level(body: Body, entries: Cursor, column: Column, level: int, count: int) -> list[Item]:
    """The `count` items that one level of a column has in one page."""
    mask = body.segment(entries.take(48), BOOL)
    require(not mask or (len(mask) == count and column.nullable_bits >> level & 1 == 1), "an unexpected mask")
    items: list[Item]
    if level < column.depth:
        offsets = split_uints(body.segment(entries.take(48), U64), 8)
        require(len(offsets) == count + 1 and offsets[0] == 0 and offsets == sorted(offsets), "bad offsets")
        inner = read_level(body, entries, column, level + 1, offsets[-1])
        items = [inner[start:end] for start, end in pairwise(offsets)]
    else:
        values, size = body.segment(entries.take(48), column.type.tag), column.type.size
        require(len(values) == count * size, "values of the wrong size")
        items = [values[i * size : (i + 1) * size] for i in range(count)]
    return [item if not mask or mask[i] else Missing(item) for i, item in enumerate(items)]


def read_header(data: bytes) -> tuple[int, int]:
    """The alignment and the block size."""
    require(data[:8] == b"\x89RESV\r\n\x1a", "not a dataset file")
    _, version, alignment, features, block_bytes = without_checksum(data[:HEADER_BYTES], "header").uints(8, 4, 4, 8, 4)
    require(version == 1 and features <= 1, f"unknown version {version} or features {features:#x}")
    require(alignment.bit_count() == 1 and 64 <= alignment <= 2 << 20, "bad alignment")
    require(block_bytes.bit_count() == 1 and 4096 <= block_bytes <= 1 << 20, "bad block size")
    return alignment, block_bytes


def read_index(data: bytes) -> tuple[int, bytes, bytes]:
    """The index's offset, its bytes and the content id."""
    require(len(data) >= HEADER_BYTES + TRAILER_BYTES and data[-4:] == b"RESV", "no trailer")
    trailer = without_checksum(data[-TRAILER_BYTES:-4], "trailer")
    index_offset, index_bytes = trailer.uints(8, 8)
    tail = Cursor(data[:-TRAILER_BYTES], index_offset)
    index = tail.take(index_bytes)
    checksums = block_checksums(index, INDEX_BLOCK_BYTES)
    require(split_uints(tail.take(4 * len(checksums)), 4) == checksums and tail.left() == 0, "index checksum")
    return index_offset, index, trailer.take(16)


def read_file(data: bytes) -> Dataset:
    alignment, block_bytes = read_header(data)
    index_offset, index_data, content_id = read_index(data)

    index = Cursor(index_data)
    row_count, pages, array_count, blocks, schema_bytes, metadata_bytes, description_bytes, _ = index.uints(*[8] * 8)
    schema = Cursor(index.take(schema_bytes)).schema()
    metadata = Cursor(index.take(metadata_bytes)).map()
    page_bounds = [0, *split_uints(index.take(8 * pages), 8)]
    page_entries = Cursor(index.take(48 * pages * sum(2 * (column.depth + 1) for column in schema)))
    array_entries = Cursor(index.take(64 * array_count))
    descriptions = index.take(description_bytes)
    body = Body(data[:index_offset], alignment, block_bytes, split_uints(index.take(4 * blocks), 4))
    require(xxhash.xxh3_128_digest(data[:HEADER_BYTES] + index_data[: index.position]) == content_id, "content id")
    origin_note = index.take(index.uint(8)) if index.left() else None

    require(page_bounds == sorted(set(page_bounds)) and page_bounds[-1] == row_count, "bad page ends")
    rows: dict[str, list[Item]] = {column.name: [] for column in schema}
    for start, end in pairwise(page_bounds):
        for column in schema:
            rows[column.name] += read_level(body, page_entries, column, 0, end - start)

    arrays = {}
    for _ in range(array_count):
        entry, description = array_entries.take(48), Cursor(descriptions, array_entries.uint(8))
        name = description.take(array_entries.uint(4)).decode()
        array_type = Cursor(description.take(array_entries.uint(4))).shaped_type()
        arrays[name] = (array_type, body.segment(entry, array_type.tag))
        require(len(arrays[name][1]) == array_type.size, "an array of the wrong size")
    require(len(arrays) == array_count and list(arrays) == sorted(arrays), "array names are out of order")

    body.check_coverage()
    return Dataset(content_id, schema, metadata, row_count, rows, arrays, origin_note)


@dataclass
class Manifest:
    id: bytes
    checksum: int
    replaced_at: int
    bases: list[list[int]]
    entries: list[bytes]
    schema: list[Column]
    metadata: dict[str, str]


def read_manifest(root: Path, number: int) -> Manifest:
    data = (root / "manifests" / f"{number:020}.manifest").read_bytes()
    require(data[:8] == b"\x89RESM\r\n\x1a", "not a manifest")
    fields = without_checksum(data, "manifest")
    _, version, base_count, features, own_number, replaced_at, entry_count = fields.uints(8, 4, 4, 8, 8, 8, 8)
    require((version, features) == (1, 0), f"unknown version {version} or features {features:#x}")
    require(own_number == number, "a manifest under another's name")
    dataset_id = fields.take(16)
    bases = [fields.uints(8, 4, 4) for _ in range(base_count)]
    entries = [fields.take(56) for _ in range(entry_count)]
    return Manifest(dataset_id, zlib.crc32(data[:-4]), replaced_at, bases, entries, fields.schema(), fields.map())


def read_part(root: Path, entry: bytes) -> Dataset:
    fields = Cursor(entry)
    data = (root / "parts" / f"{fields.take(16).hex()}.resv").read_bytes()
    part = read_file(data)
    listed = [fields.take(16), *fields.uints(8, 8, 8)]
    require(listed == [part.id, part.row_count, len(data), len(part.arrays)], "a part is not the one listed")
    return part


def read_directory(root: Path) -> Dataset:
    names = [path.name for path in (root / "manifests").iterdir()]
    numbers = [int(name[:20]) for name in names if re.fullmatch(r"[0-9]{20}\.manifest", name)]
    require(bool(numbers), "no manifest")
    current = read_manifest(root, max(numbers))

    order = [current.replaced_at - 1, *(base[0] for base in current.bases), max(numbers)]
    require(order == sorted(set(order)), "bases are out of order")
    entries = []
    for number, entry_count, checksum in current.bases:
        base = read_manifest(root, number)
        require((len(base.entries), base.checksum) == (entry_count, checksum), "a base is not the one listed")
        entries += base.entries

    whole = Dataset(bytes(16), current.schema, current.metadata, 0, {column.name: [] for column in current.schema}, {})
    layout = [(column.name, column.type, column.depth) for column in current.schema]
    for entry in entries + current.entries:
        part = read_part(root, entry)
        found = [(column.name, column.type, column.depth) for column in part.schema]
        require(found == layout or (not found and part.row_count == 0), "a part has other columns")
        for ours, theirs in zip(current.schema, part.schema, strict=False):
            require(ours.categories[: len(theirs.categories)] == theirs.categories, "a part has other categories")
        whole.id = xxhash.xxh3_128_digest(whole.id + part.id)
        whole.row_count += part.row_count
        whole.arrays |= part.arrays
        for name, rows in part.rows.items():
            whole.rows[name] += rows
    require(whole.id == current.id, "dataset id")
    return whole


@dataclass
class CacheNote:
    key: int
    sources: list[list[int]]
    contents: list[int]


def read_cache_note(note: bytes) -> CacheNote:
    fields = Cursor(note)
    version, hashed, count, key = fields.uints(4, 4, 8, 16)
    require(version == 1, f"unknown note version {version}")
    sources = [fields.uints(16, 16, 16) for _ in range(count)]
    contents = [fields.uint(16) for _ in range(count if hashed else 0)]
    require(fields.left() == 0, "a note is too long")
    return CacheNote(key, sources, contents)
