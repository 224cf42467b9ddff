"""pyarrow's files, in and out."""

import datetime as dt
import json
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import CORPUS, Command, needs_corpus

MOMENT = dt.datetime(2024, 2, 29, 12, 30, 15, tzinfo=dt.UTC)

# Types that come back exactly as they went in.
KEPT = pa.table(
    {
        "flag": [True, None, False],
        "small": pa.array([-128, None, 127], pa.int8()),
        "huge": pa.array([2**64 - 1, 0, None], pa.uint64()),
        "half": pa.array(np.array([1.5, -2, 0], "f2")),
        "real": [0.1, None, float("inf")],
        "text": ["añb", "", None],
        "large_text": pa.array([None, "x", "yz"], pa.large_string()),
        "raw": [b"\x00\xff", None, b""],
        "digest": pa.array([b"ab", None, b"cd"], pa.binary(2)),
        "tokens": pa.array([[1, None], None, []], pa.list_(pa.uint16())),
        "lines": [[["a"], None], [[]], [["b", None]]],
        "image": pa.array([[[1, 2]], [[3, 4]], [[5, 6]]], pa.list_(pa.list_(pa.uint8(), 2), 1)),
        "points": pa.array([[[1, 2]], [], None], pa.list_(pa.list_(pa.float32(), 2))),
        "at": pa.array([MOMENT, None, MOMENT], pa.timestamp("ns", "Europe/Paris")),
        "on": [dt.date(1969, 12, 31), None, dt.date(2024, 1, 1)],
        "clock": pa.array([dt.time(1, 2, 3), None, dt.time(0)], pa.time32("ms")),
        "span": pa.array([5, None, -1], pa.duration("s")),
    },
    metadata={"source": "test"},
)


def write_ipc(table: pa.Table, path: str, stream: bool = False, **options: object) -> None:
    new = pa.ipc.new_stream if stream else pa.ipc.new_file
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)


def exported(resview: Command) -> pa.Table:
    return pa.ipc.open_file(resview.export("out.arrow")).read_all()


WRITERS: dict[str, Callable[[pa.Table, str], None]] = {
    "file": write_ipc,
    "file-lz4": lambda table, path: write_ipc(table, path, compression="lz4"),
    "stream": lambda table, path: write_ipc(table, path, stream=True),
    "stream-zstd": lambda table, path: write_ipc(table, path, stream=True, compression="zstd"),
    "stream-legacy": lambda table, path: write_ipc(table, path + ".arrow", stream=True, use_legacy_format=True),
    "parquet": lambda table, path: pq.write_table(table, path, row_group_size=2),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_values_nulls_and_types_survive(resview: Command, writer: str) -> None:
    WRITERS[writer](KEPT, "table")
    resview.load(*Path().glob("table*"))
    assert resview.rows()[0] == {
        "flag": True,
        "small": -128,
        "huge": 2**64 - 1,
        "half": 1.5,
        "real": 0.1,
        "text": "añb",
        "large_text": None,
        "raw": "00ff",
        "digest": "6162",
        "tokens": [1, None],
        "lines": [["a"], None],
        "image": [[1, 2]],
        "points": [[1, 2]],
        "at": "2024-02-29T12:30:15Z",
        "on": "1969-12-31",
        "clock": "01:02:03",
        "span": 5,
    }
    stream = pa.ipc.open_stream(resview.export("out.arrows")).read_all()
    for table in [exported(resview), stream, pq.read_table(resview.export("out.parquet"))]:
        assert table.schema.types == KEPT.schema.types
        assert table.equals(KEPT)
        assert table.schema.metadata[b"source"] == b"test"


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_parquet_codecs(resview: Command, codec: str) -> None:
    table = pa.table({"n": np.arange(5000), "word": [f"w{n % 7}" for n in range(5000)]})
    pq.write_table(table, "a.parquet", compression=codec, row_group_size=700)
    resview.load("a.parquet")
    assert exported(resview).equals(table)


def test_what_changes_on_the_way_in(resview: Command) -> None:
    table = pa.table(
        {
            "user": [{"id": 1, "tags": ["a"]}, None],
            "spans": [[{"start": 1, "word": "x"}], []],
            "kind": pa.array(["cat", None]).dictionary_encode(),
            "price": pa.array([Decimal("0.10"), None], pa.decimal128(9, 2)),
            "view": pa.array(["longer than twelve bytes", None], pa.string_view()),
            "gaps": pa.array([[1, 2], [None, 4]], pa.list_(pa.int8(), 2)),
            "nothing": pa.nulls(2),
        }
    )
    write_ipc(table, "a.arrow")
    resview.load("a.arrow")
    assert exported(resview).to_pydict() == {
        "user": [{"id": 1, "tags": ["a"]}, {"id": None, "tags": None}],
        "spans": [[{"start": 1, "word": "x"}], []],
        "kind": ["cat", None],
        "price": [0.1, None],
        "view": ["longer than twelve bytes", None],
        "gaps": [[1, 2], [None, 4]],
        "nothing": [None, None],
    }


def test_categories_are_shown_by_name(resview: Command) -> None:
    pq.write_table(
        pa.table({"kind": pa.array(["dog", None, "c\x1bt"]).dictionary_encode(), "n": [3, 1, 3]}), "a.parquet"
    )
    resview.load("a.parquet", "--cast", "n=category")
    assert resview.types() == {"kind": "i32 as category[2]?", "n": "i32 as category[2]"}
    assert [column["categories"] for column in resview.info()["columns"]] == [["dog", "c\x1bt"], ["1", "3"]]
    assert resview.rows() == [{"kind": "dog", "n": "3"}, {"kind": None, "n": "1"}, {"kind": "c\x1bt", "n": "3"}]
    assert '["dog","c\\u001bt"]' in resview.run("info", "out.resv")
    assert np.load(resview.export("out.npy", "--columns", "n")).tolist() == [1, 0, 1]
    assert "categories are written as their codes" in resview.notes
    resview.load("a.parquet", "--text", "kind")
    assert resview.types() == {"kind": "text?", "n": "i64"}


def test_a_decimal_that_no_number_holds_names_options_that_work(resview: Command) -> None:
    pq.write_table(pa.table({"id": pa.array([Decimal(10**30 + 1)], pa.decimal128(38, 0))}), "a.parquet")
    message = resview.refuses("a.parquet")
    assert 'a.parquet: column "id"' in message and "--cast and --text" in message
    for options, expected in [(["--cast", "id=f64"], 1e30), (["--text", "id"], str(10**30 + 1))]:
        resview.load("a.parquet", *options)
        assert resview.column("id") == [expected]


def test_a_permuted_tensor_is_exported_in_its_own_order(resview: Command) -> None:
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3], dim_names=["a", "b"], permutation=[1, 0])
    tensors = pa.ExtensionArray.from_storage(kind, pa.array([range(6), None], kind.storage_type))
    write_ipc(pa.table({"t": tensors}), "a.arrow")
    resview.load("a.arrow")
    assert resview.column("t") == [[[0, 3], [1, 4], [2, 5]], None]
    found = exported(resview)["t"]
    assert (found.type.shape, found.type.dim_names, found.to_pylist()) == (
        [3, 2],
        ["b", "a"],
        [[0, 3, 1, 4, 2, 5], None],
    )


def test_seconds_dates_and_tensors(resview: Command) -> None:
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8, dtype="f4").reshape(2, 2, 2))
    times = {"at": pa.array([1, None], pa.timestamp("s")), "on": pa.array([86_400_000, None], pa.date64())}
    table = pa.table({**times, "tensor": tensors})
    write_ipc(table, "a.arrow")
    resview.load("a.arrow")
    assert exported(resview).equals(table)
    assert pq.read_table(resview.export("out.parquet")).to_pydict() == table.to_pydict()
    assert "seconds are written as milliseconds" in resview.notes


def test_one_large_record_batch_is_read_in_slices(resview: Command) -> None:
    rows = 3001
    table = KEPT.take(np.random.default_rng(1).integers(0, 3, rows))
    wide = np.random.default_rng(2).integers(0, 2**62, rows * 800)
    table = table.append_column("wide", pa.FixedSizeListArray.from_arrays(wide, 800))
    nested = pa.StructArray.from_arrays([table["text"].combine_chunks().dictionary_encode()], ["word"])
    write_ipc(table.append_column("s", nested).combine_chunks(), "a.arrow")
    resview.load("a.arrow")
    found = exported(resview).flatten()
    assert found.drop_columns("s.word").equals(table)
    assert found["s.word"].to_pylist() == table["text"].to_pylist()


def test_a_stream_may_replace_its_dictionary(resview: Command) -> None:
    write_ipc(pa.table({"k": pa.chunked_array([pa.array([word]).dictionary_encode() for word in "ab"])}), "a", True)
    resview.load("a")
    assert resview.column("k") == ["a", "b"]


def test_joined_streams_are_refused(resview: Command) -> None:
    write_ipc(KEPT, "a.arrows", stream=True)
    Path("a.arrows").write_bytes(Path("a.arrows").read_bytes() * 2)
    assert "follow the end of the stream" in resview.refuses("a.arrows")


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_times_reach_the_ends_of_the_calendar(resview: Command, store_schema: bool) -> None:
    ends = [dt.datetime(1, 1, 1), dt.datetime(9999, 12, 31, 0, 0, 0, 1)]
    table = pa.table({"n": [{"x": 1}, {"x": 2}], "at": ends, "all": [ends, []]})
    pq.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True, store_schema=store_schema)
    resview.load("a.parquet")
    assert exported(resview).to_pydict() == table.to_pydict()


def test_a_hugging_face_cache_directory(resview: Command) -> None:
    Path("cache").mkdir()
    for shard in [10, 2, 1]:
        write_ipc(pa.table({"shard": [shard]}), f"cache/data-{shard}-of-10.arrow", stream=True)
    write_ipc(pa.table({"mapped": [0]}), "cache/cache-0f3a.arrow", stream=True)
    Path("cache/dataset_info.json").write_text(json.dumps({"features": {}}, indent=2))
    Path("cache/state.json").write_text("{}")
    resview.load("cache")
    assert resview.column("shard") == [1, 2, 10]
    assert "cache-0f3a.arrow" in resview.notes


def test_files_that_disagree_are_named(resview: Command) -> None:
    pq.write_table(pa.table({"a": [1], "b": [1]}), "1.parquet")
    pq.write_table(pa.table({"b": [2], "a": [2.5]}), "2.parquet")
    assert '2.parquet: column "a"' in resview.refuses("1.parquet", "2.parquet")
    resview.load("1.parquet", "2.parquet", "--cast", "a=f32")
    assert resview.rows() == [{"a": 1, "b": 1}, {"a": 2.5, "b": 2}]


def test_stacking_columns_and_lists(resview: Command) -> None:
    pq.write_table(pa.table({"y": [0, 1], "f0": [1, None], "f1": [0.5, 1.5], "e": [[7, 8], [9, 10]]}), "a.parquet")
    resview.load("a.parquet", "--stack", "x=f*,e", "--cast", "x=f32")
    assert resview.types() == {"y": "i64", "x": "f32[4]"}
    assert resview.column("x") == [[1, 0.5, 7, 8], ["NaN", 1.5, 9, 10]]


def test_a_table_without_rows(resview: Command) -> None:
    pq.write_table(KEPT.slice(0, 0), "a.parquet")
    resview.load("a.parquet")
    assert pq.read_table(resview.export("out.parquet")).equals(KEPT.slice(0, 0))


def comparable(column: pa.ChunkedArray) -> str:
    """As text, so that NaN equals itself and the two zeros differ."""
    is_decimal = pa.types.is_decimal(column.type)
    return repr([float(value) if is_decimal else value for value in column.to_pylist()])


@needs_corpus
@pytest.mark.parametrize("path", sorted(CORPUS.glob("parquet/*.parquet")), ids=lambda path: path.stem)
def test_the_public_parquet_files(resview: Command, path: Path) -> None:
    expected, options = pq.read_table(path, coerce_int96_timestamp_unit="us").flatten(), []
    if path.name.startswith("nested_maps"):
        message = resview.refuses(path)
        assert 'column "a"' in message and "--columns" in message
        expected, options = expected.drop_columns("a"), ["--columns", "b,c"]
    resview.load(path, *options)
    for found in [exported(resview).flatten(), pq.read_table(resview.export("out.parquet")).flatten()]:
        assert found.column_names == expected.column_names
        assert [comparable(column) for column in found.columns] == [comparable(column) for column in expected.columns]
