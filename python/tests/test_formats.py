import datetime
import json

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_same, checked_ids, damage, numbered, python, write

import resview

TABLE = pa.table(
    {
        "n": pa.array([1, None, 2**63 - 1, 4]),
        "flag": [True, False, None, True],
        "text": ["a", None, "", "é"],
        "list": [[1.5], [], None, [2.0, None]],
        "point": pa.array([[1, 2], [3, 4], [5, 6], [7, 8]], pa.list_(pa.int16(), 2)),
        "when": pa.array([0, 1, None, 3], pa.timestamp("ms", "UTC")),
        "day": [datetime.date(2020, 2, day) for day in range(26, 30)],
    }
)


def test_arrow_tables_round_trip(path):
    for table in [TABLE, TABLE.slice(1, 2), pa.concat_tables([TABLE, TABLE]), TABLE.slice(0, 0)]:
        back = pa.table(write(path, table))
        assert (back.column_names, back.to_pylist()) == (TABLE.column_names, table.to_pylist())
    assert pa.table(write(path, {name: TABLE[name] for name in TABLE.column_names})).to_pylist() == TABLE.to_pylist()


@pytest.mark.parametrize(
    "convert",
    [pl.DataFrame, pd.DataFrame, pa.record_batch, lambda rows: duckdb.from_arrow(pa.table(rows))],
    ids=["polars", "pandas", "record batch", "duckdb"],
)
def test_other_libraries_tables_are_written(path, convert):
    rows = {"id": [1, 2, 3], "name": ["a", None, "a longer string than fits inline"]}
    assert {name: column.tolist() for name, column in write(path, convert(rows))[:].items()} == rows


def test_a_frames_index_is_stored_only_if_it_has_a_name(path):
    frame = pd.DataFrame({"id": [1, 2, 3], "n": [4, 5, 6]})
    assert write(path, frame, frame.iloc[[0, 2, 1]])["id"].tolist() == [1, 2, 3, 1, 3, 2]
    assert write(path, frame.iloc[[0, 2, 1]].set_index("id")).columns == ["n", "id"]


def test_columns_of_other_libraries_are_written(path):
    columns = {"a": pd.Series([1, 2]), "b": pd.Series(["x", "y"], dtype="category"), "c": pl.Series([[1], None])}
    assert [column.tolist() for column in write(path, columns)[:].values()] == [[1, 2], [0, 1], [[1], None]]


def test_arrow_data_that_breaks_its_own_rules_is_refused(path):
    for bad in [pa.array([b"\xff"]).view(pa.string()), pa.DictionaryArray.from_arrays([0, 7], [1, 2], safe=False)]:
        for rows in [{"a": bad}, pa.table({"a": bad})]:
            with pytest.raises(ValueError, match="cannot read the Arrow data"):
                write(path, rows)


def test_a_stream_that_fails_publishes_nothing(path):
    def batches():
        yield from TABLE.to_batches()
        raise RuntimeError("the source broke")

    with pytest.raises(ValueError, match="the source broke"):
        write(path, pa.RecordBatchReader.from_batches(TABLE.schema, batches()))
    assert not path.exists()


def test_arrow_consumers_read_a_dataset(path, tmp_path):
    dataset = numbered(path)
    assert pa.table(dataset.scan(5, 900))["id"].to_pylist() == list(range(5, 900))
    assert pl.DataFrame(dataset)["tokens"].to_list() == dataset["tokens"].tolist()
    assert duckdb.sql("select sum(id), sum(len(tokens)), max(x[2]) from dataset").fetchall() == [(499500, 2000, 999.25)]
    assert checked_ids(write(tmp_path / "copy.resv", dataset)[:]) == list(range(1000))


def test_damage_reaches_an_arrow_consumer(path):
    numbered(path)
    damage(path, np.arange(900, 902))
    with pytest.raises(Exception, match="checksum mismatch"):
        pa.table(resview.open(path))


def test_a_name_that_arrow_cannot_carry_is_an_error(path):
    with pytest.raises(ValueError, match="Null byte"):
        pa.table(write(path, {"a\0b": [1]}))


def test_parquet_in_and_out(path, tmp_path):
    pq.write_table(TABLE, tmp_path / "in.parquet")
    dataset = resview.import_files(tmp_path / "in.parquet", path)
    resview.export(dataset, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == TABLE.to_pylist()
    resview.export(path, tmp_path / "out", format="npy", columns="point")
    assert_same(np.load(tmp_path / "out"), dataset["point"])


def test_import_options_reach_the_parser(path, tmp_path):
    source = tmp_path / "table.txt"
    source.write_bytes("title\na|b|zip|name\n1,5|2|10|Zoë\n?|4|11\nend\n".encode("cp1252"))
    layout = {"format": "csv", "skip_rows": 1, "skip_footer": 1, "delimiter": "|", "decimal": ",", "pad_rows": True}
    types = {"encoding": "windows-1252", "null_values": "?", "text": "zip", "cast": {"b": np.uint8}}
    batch = resview.import_files([source], path, **layout, **types)[:]
    assert [column.tolist() for column in batch.values()] == [[1.5, None], [2, 4], ["10", "11"], ["Zoë", None]]
    assert batch["b"].dtype == np.uint8
    source.write_text("a,b\n1,2\n")
    stacked = resview.import_files(source, path, format="csv", stack={"x": ["b", "a"]}, cast={"x": "f32"})
    assert_same(stacked["x"], np.array([[2, 1]], np.float32))


def test_import_errors_name_the_line(path, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"a": 1}\n{"a": \n')
    with pytest.raises(resview.FormatError) as caught:
        resview.import_files(tmp_path / "rows.jsonl", path)
    assert (caught.value.line, path.exists()) == (2, False)
    with pytest.raises(FileNotFoundError):
        resview.import_files(tmp_path / "missing.csv", path)


def test_the_command(path, tmp_path):
    (tmp_path / "in.csv").write_text("id,name\n123456789,x\n")
    python("-m", "resview", "import", tmp_path / "in.csv", "-o", path)
    assert json.loads(python("-m", "resview", "head", path, "--json")) == {"id": 123456789, "name": "x"}
    damage(path, resview.open(path)["id"].copy())
    assert "checksum" in python("-m", "resview", "verify", path, status=1)
    assert "Usage: resview" in python("-m", "resview", "nonsense", status=2)


def test_a_wide_table_is_exported_in_several_passes(path, tmp_path):
    table = pa.table({f"{name}{copy}": TABLE[name] for copy in range(40) for name in TABLE.column_names})
    resview.export(write(path, table, table, page_bytes=8192), tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == table.to_pylist() * 2


def test_a_long_table_is_exported_in_several_row_groups(path, tmp_path):
    numbers = (np.arange(2**20 + 5) % 251).astype(np.uint8)
    resview.export(write(path, {"n": numbers}), tmp_path / "out.parquet")
    assert pq.read_metadata(tmp_path / "out.parquet").num_row_groups == 2
    assert_same(pq.read_table(tmp_path / "out.parquet")["n"].to_numpy(), numbers)


def test_long_rows_end_a_row_group(path, tmp_path):
    lengths = [20 << 20] * 6 + [1] * 1000
    resview.export(write(path, {"blob": [bytes(length) for length in lengths]}), tmp_path / "out.parquet")
    assert pq.read_metadata(tmp_path / "out.parquet").row_group(0).num_rows == 5
    assert list(map(len, pq.read_table(tmp_path / "out.parquet")["blob"].to_pylist())) == lengths


@pytest.mark.parametrize(
    ("to", "dtype"),
    [(datetime.date, "M8[D]"), (np.dtype("M8[ms]"), "M8[ms]"), ("M8[s]", "M8[s]"), ("timestamp", "M8[us]")],
)
def test_text_is_cast_to_times(path, tmp_path, to, dtype):
    (tmp_path / "a.csv").write_text("n,t\n1,02.11.2024\n")
    found = resview.import_files(tmp_path / "a.csv", path, cast={"t": to}, time_format="%d.%m.%Y")[:]["t"]
    assert (found.dtype, found[0]) == (np.dtype(dtype), np.datetime64("2024-11-02"))


def test_too_many_columns_are_refused_before_any_is_converted(path):
    with pytest.raises(resview.LimitError, match="at most 1048576 columns"):
        write(path, dict.fromkeys(map(str, range(2**20 + 1)), object()))
