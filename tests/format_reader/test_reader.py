"""The pinned files, read by the Python reader, hold the values that the crate's own pinned tests expect."""

import shutil
import struct
import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
import xxhash
from reader import (
    Column,
    Dataset,
    FormatError,
    Item,
    Missing,
    ShapedType,
    block_checksums,
    read_cache_note,
    read_directory,
    read_file,
    read_index,
    read_records,
)
from row_order import FULL, WINDOW, State, epoch_order, rank_rows, read_state, row_sizes

TESTS = Path(__file__).parent.parent
FILES, DIRECTORY, LOADER = TESTS / "fixtures/format-1", TESTS / "store/format-1", TESTS / "loader/fixtures"

ROWS = 7
TYPE_NAMES = "u8 u16 u32 u64 i8 i16 i32 i64 f16 bf16 f32 f64 f8e4m3 f8e5m2 complex64 complex128 bool"
TAGS = {name: tag for tag, name in enumerate(TYPE_NAMES.split(), start=1)}
ENTRY_TAG = 0x8000 + 8
ENTRIES = [struct.pack("<If", index, index / 2) for index in range(ROWS)]
PLAIN, TEXT, BYTES = ("plain", 0, ""), ("text", 0, ""), ("bytes", 0, "")


def load(path: Path) -> Dataset:
    return read_file(path.read_bytes())


def typed(name: str, *shape: int) -> ShapedType:
    return ShapedType(TAGS[name], "", shape)


def counting(size: int) -> bytes:
    return bytes(i % 251 for i in range(size))


def items(count: int, size: int) -> list[Item]:
    return [counting(count * size)[i * size : (i + 1) * size] for i in range(count)]


def lists(inner: Sequence[Item], offsets: Sequence[int] = (0, 2, 2, 3, 7, 7, 8, 10)) -> list[Item]:
    return [list(inner[start:end]) for start, end in pairwise(offsets)]


def texts(words: Sequence[str]) -> list[Item]:
    return [[bytes([byte]) for byte in word.encode()] for word in words]


def without(level: list[Item], missing: Sequence[int], stored: Item) -> list[Item]:
    return [Missing(stored) if i in missing else item for i, item in enumerate(level)]


def column(
    name: str, item_type: ShapedType, depth: int = 0, nullable: int = 0, logical: tuple[str, int, str] = PLAIN
) -> Column:
    return Column(name, item_type, depth, nullable, logical, {"about": name})


def test_records() -> None:
    data = (FILES / "records.bin").read_bytes()
    expected = [(TAGS["f32"], struct.pack("<3f", 1.5, -2, 3.25)), (ENTRY_TAG, b"".join(ENTRIES)), (0, b"\7\0")]
    assert read_records(data, untyped_bytes=2) == expected
    assert read_records(data[:-6], untyped_bytes=2) == expected


def test_every_element_type() -> None:
    assert load(FILES / "dtypes.resv") == Dataset(
        id=bytes.fromhex("481839432da3f82fbf0eb94da623b757"),
        schema=[column(name, typed(name)) for name in TAGS] + [column("struct", ShapedType(ENTRY_TAG, "Entry", ()))],
        metadata={"name": "dtypes.resv"},
        row_count=ROWS,
        rows={name: items(ROWS, typed(name).size) for name in TAGS} | {"struct": list(ENTRIES)},
        arrays={name: (typed(name, 2, 3), counting(typed(name, 2, 3).size)) for name in TAGS}
        | {"struct": (ShapedType(ENTRY_TAG, "Entry", (ROWS,)), b"".join(ENTRIES))},
    )


def test_every_kind_of_column() -> None:
    words = texts(["", "a", "naïve", "日本語", "line\nbreak", "007", "🙂", "x", "y", "z"])
    inner_lists = lists(without(items(9, 2), [4], bytes(2)), [0, 1, 1, 3, 3, 4, 6, 6, 7, 8, 9])
    nested = without(lists(without(inner_lists, [1], [])), [4], [])
    nans, indices = bytes.fromhex("0000c07f") * 2, [struct.pack("<I", index) for index in range(10)]
    expected = [
        (column("matrix", typed("f32", 2, 3)), items(ROWS, 24)),
        (column("no size", typed("f64", 0)), items(ROWS, 0)),
        (column("nullable integer", typed("i32"), nullable=1), without(items(ROWS, 4), [1, 6], bytes(4))),
        (column("nullable float", typed("f32", 2), nullable=1), without(items(ROWS, 8), [0], nans)),
        (column("ragged", typed("u16"), 1), lists(items(10, 2))),
        (column("ragged pairs", typed("f16", 2), 1), lists(items(10, 4))),
        (column("nullable at each level", typed("i16"), 2, nullable=0b111), nested),
        (column("text", typed("u8"), 1, nullable=1, logical=TEXT), without(words[:ROWS], [1], [])),
        (column("lists of text", typed("u8"), 2, logical=TEXT), lists(words)),
        (column("bytes", typed("u8"), 1, logical=BYTES), lists(items(10, 1))),
        (column("fixed bytes", typed("u8", 4), logical=BYTES), items(ROWS, 4)),
        (column("instant", typed("i64"), logical=("timestamp", 4, "Europe/Oslo")), items(ROWS, 8)),
        (column("wall clock", typed("i64"), logical=("timestamp", 1, "")), items(ROWS, 8)),
        (column("date", typed("i32"), logical=("date", 0, "")), items(ROWS, 4)),
        (column("time", typed("i32"), logical=("time", 2, "")), items(ROWS, 4)),
        (column("duration", typed("i64"), logical=("duration", 3, "")), items(ROWS, 8)),
        (column("indices", typed("u32"), 1, logical=("sparse indices", 12, "")), lists(indices)),
    ]
    assert load(FILES / "columns.resv") == Dataset(
        id=bytes.fromhex("84a440eca644a827ba7551a23f136b4f"),
        schema=[field for field, _ in expected],
        metadata={"name": "columns.resv"},
        row_count=ROWS,
        rows={field.name: rows for field, rows in expected},
        arrays={},
    )


def test_categories() -> None:
    dataset = load(FILES / "categories.resv")
    assert dataset.id.hex() == "97985cc39438637efba3f6a29de5186c"
    assert [(field.logical[:2], field.categories) for field in dataset.schema] == [
        (("category", 0), ["cat", "", "12:a", "日本語 and more"]),
        (("category", 1), ["low", "high"]),
        (("category", 0), ["a", "b"]),
        (("category", 0), []),
    ]
    assert dataset.rows == {
        "names": [struct.pack("<i", code) for code in (3, 0, 1)],
        "ranks": [b"\1", Missing(b"\0"), b"\0"],
        "lists": lists([struct.pack("<q", code) for code in (1, 0, 1)], [0, 2, 2, 3]),
        "no names": [Missing(bytes(4))] * 3,
    }


def test_array_shapes() -> None:
    shapes = {"empty": [0], "five blocks": [33_000], "no columns": [2, 0], "scalar": [], "größe": [1, 2, 3]}
    types = {name: typed("u16", *shape) for name, shape in shapes.items()}
    assert load(FILES / "arrays.resv") == Dataset(
        id=bytes.fromhex("cbb3e7b16fba25d155258732d6c8cd73"),
        schema=[],
        metadata={"name": "arrays.resv"},
        row_count=0,
        rows={},
        arrays={name: (array_type, counting(array_type.size)) for name, array_type in types.items()},
    )


def mixed(index: int) -> int:
    return (index * 0x9E3779B97F4A7C15 % 2**64) ** 2 % 2**64 >> 32


@pytest.mark.parametrize(
    ("codec", "content_id"), [("ans", "13cfcc8e0b5530b3191d1f662e129d9f"), ("zstd", "9775d60c3ed819582bd32b899c471e86")]
)
def test_compressed(codec: str, content_id: str) -> None:
    def array(name: str, elements: list[int]) -> tuple[ShapedType, bytes]:
        return typed(name, len(elements)), b"".join(
            element.to_bytes(typed(name).size, "little") for element in elements
        )

    stripes = bytes([9]) * (4 << 20) + bytes(index % 3 for index in range(1000))
    dataset = load(FILES / f"{codec}.resv")
    assert dataset.id.hex() == content_id
    assert dataset.arrays == {
        "differences": array("i64", [10**12 + 5 * index - mixed(index) % 8 for index in range(9000)]),
        "planes": array("u32", [mixed(index) & 0x01FF_0003 | 0x5A00 for index in range(1501)]),
        "ranks": array("u64", [mixed(mixed(index) % 300) for index in range(3000)]),
        "rotated": array(
            "bf16", [mixed(index) & 0x807F | (125 + (mixed(index) >> 16) % 3) << 7 for index in range(3001)]
        ),
        "stripes": (typed("u8", len(stripes)), stripes),
    }
    words = texts(["to be", "or not", "", "été"])
    assert dataset.rows == {"text": without([words[mixed(row) % 4] for row in range(2000)], range(7, 2000, 100), [])}


def store_rows() -> dict[str, list[Item]]:
    labels = without([struct.pack("<i", label) for label in range(10, 15)], [3], bytes(4))
    return {"label": labels, "text": texts(["a", "", "été", "d", "e"])}


def test_directory() -> None:
    assert read_directory(DIRECTORY) == Dataset(
        id=bytes.fromhex("33ef23208042370122d7c8dc728e2098"),
        schema=[
            Column("label", typed("i32"), 0, 1, PLAIN, {"unit": "class"}),
            Column("text", typed("u8"), 1, 0, TEXT, {}),
        ],
        metadata={"part": "3", "source": "pinned"},
        row_count=5,
        rows=store_rows(),
        arrays={"mean": (typed("f32", 2), struct.pack("<2f", 2, 0.5))},
    )


def test_cache() -> None:
    cache = load(TESTS / "store/format-1-cache.resv")
    assert cache.rows == store_rows()
    assert cache.origin_note is not None
    note = read_cache_note(cache.origin_note)
    assert (note.key, len(note.sources), len(note.contents)) == (xxhash.xxh3_128_intdigest(b"v1"), 1, 1)


def flipped(data: bytes, position: int) -> bytes:
    return data[:position] + bytes([data[position] ^ 1 << position % 8]) + data[position + 1 :]


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("store/format-1-cache.resv", 1),
        ("fixtures/format-1/columns.resv", 13),
        ("fixtures/format-1/arrays.resv", 61),
    ],
)
def test_a_flipped_bit_in_a_file_is_caught(name: str, step: int) -> None:
    data = (TESTS / name).read_bytes()
    for position in range(0, len(data), step):
        with pytest.raises(FormatError):
            read_file(flipped(data, position))


def test_a_flipped_bit_in_a_manifest_or_its_base_is_caught(tmp_path: Path) -> None:
    root = shutil.copytree(DIRECTORY, tmp_path / "dataset")
    for number in (2, 3):
        path = root / "manifests" / f"{number:020}.manifest"
        data = path.read_bytes()
        for position in range(len(data)):
            path.write_bytes(flipped(data, position))
            with pytest.raises(FormatError):
                read_directory(root)
        path.write_bytes(data)


def test_a_wrong_id_or_a_gap_is_caught_under_right_checksums() -> None:
    data = (FILES / "arrays.resv").read_bytes()
    index_offset, index, content_id = read_index(data)

    def sealed(body: bytes, stated_id: bytes) -> bytes:
        checksums = b"".join(struct.pack("<I", checksum) for checksum in block_checksums(index, 4096))
        trailer = struct.pack("<2Q", len(body), len(index)) + stated_id
        return body + index + checksums + trailer + struct.pack("<I", zlib.crc32(trailer)) + b"RESV"

    assert sealed(data[:index_offset], content_id) == data
    with pytest.raises(FormatError, match="content id"):
        read_file(sealed(data[:index_offset], flipped(content_id, 0)))
    with pytest.raises(FormatError, match="stop short"):
        read_file(sealed(data[:index_offset] + bytes(8), content_id))


def loader_state(name: str) -> State:
    return read_state((LOADER / name).read_bytes())


def test_loader_states() -> None:
    dataset = load(LOADER / "rows.resv")
    of_rows = State(WINDOW, 3, 0, dataset.id, dataset.row_count, 0, 0, seed=42, chunk_bytes=100, epoch=3, position=70)
    tokens = sum(len(row) for row in dataset.rows["tokens"] if isinstance(row, list))
    of_tokens = replace(of_rows, token_column=1, token_length=5, token_stride=4, positions=(tokens - 5) // 4 + 1)
    assert (loader_state("rows.state"), loader_state("tokens.state")) == (of_rows, of_tokens)


@pytest.mark.parametrize(
    ("name", "state_file", "shuffle", "rank", "ranks"),
    [
        ("full", "rows.state", FULL, 0, 1),
        ("window", "rows.state", WINDOW, 0, 1),
        ("window, rank 1 of 3", "rows.state", WINDOW, 1, 3),
        ("token windows", "tokens.state", WINDOW, 0, 1),
    ],
)
def test_row_orders(name: str, state_file: str, shuffle: int, rank: int, ranks: int) -> None:
    pinned = dict(line.split(":") for line in (LOADER / "orders.txt").read_text().splitlines() if line[0] != "#")
    state = replace(loader_state(state_file), shuffle=shuffle)
    order = epoch_order(row_sizes(load(LOADER / "rows.resv"), state), state)
    assert rank_rows(order, 10, rank, ranks, "pad" if ranks > 1 else "keep") == [
        int(row) for row in pinned[name].split()
    ]


@pytest.mark.parametrize(
    ("shuffle", "rank", "ranks", "checksum"),
    [(FULL, 0, 1, 2600909853), (WINDOW, 0, 1, 3776506083), (WINDOW, 2, 3, 898028845)],
)
def test_longer_row_orders(shuffle: int, rank: int, ranks: int, checksum: int) -> None:
    state = replace(loader_state("rows.state"), shuffle=shuffle, lane_bits=8, chunk_bytes=256)
    rows = rank_rows(epoch_order([12] * 10_000, state), 100, rank, ranks, "pad" if ranks > 1 else "keep")
    assert zlib.crc32(struct.pack(f"<{len(rows)}Q", *rows)) == checksum


def test_even_steps_share_their_rows() -> None:
    state = replace(loader_state("rows.state"), lane_bits=8, chunk_bytes=256)
    rows = rank_rows(epoch_order([12] * 10_000, state), 101, 2, 3, "even")
    assert zlib.crc32(struct.pack(f"<{len(rows)}Q", *rows)) == 480570658
