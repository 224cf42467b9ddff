"""Chats and other rows that hold dicts."""

import datetime as dt
import json
import pickle

import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support import write

import resview


def message(role, content, calls=None):
    return {"role": role, "content": content, "calls": calls}


CALLS = [{"function": {"name": "f", "args": [1, 2]}}, {"function": {"name": "g", "args": []}}]
CHATS = [
    {
        "id": number,
        "messages": [[message("user", "é"), message("assistant", None, CALLS)], [], None][number % 3],
        "answers": {"text": ["a", "b"], "start": [number]},
        "Sepal.Length": 0.5,
    }
    for number in range(300)
]


def stored(way, path):
    if way == "records":
        return write(path, CHATS[:100], [], CHATS[100:], page_bytes=8192)
    if way == "columns":
        return write(path, {name: [chat[name] for chat in CHATS] for name in CHATS[0]})
    if way == "arrow":
        return write(path, pa.Table.from_pylist(CHATS))
    if way == "copy":
        return write(path, write(path.with_name("first.resv"), CHATS))
    if way == "append":
        resview.append(path, CHATS[:100])
        resview.append(path, CHATS[100:])
        return resview.open(path)
    source = path.with_suffix(f".{way}")
    if way == "jsonl":
        source.write_text("\n".join(map(json.dumps, CHATS)))
    else:
        pq.write_table(pa.Table.from_pylist(CHATS), source)
    return resview.import_files(source, path)


@pytest.mark.parametrize("way", ["records", "columns", "arrow", "copy", "append", "jsonl", "parquet"])
def test_rows_come_back_nested(path, way):
    dataset = stored(way, path)
    assert "messages.calls.function.name" in dataset.columns
    assert list(dataset.records()) == CHATS
    assert list(dataset.records(4, 200)) == CHATS[4:200]
    table = pa.table(dataset)
    table.validate(full=True)
    assert table.to_pylist() == CHATS
    assert pa.table(dataset.scan(4, 200)).to_pylist() == CHATS[4:200]
    assert pl.DataFrame(dataset).to_dicts() == CHATS
    for name in ("messages", "answers"):
        assert dataset[name] == [chat[name] for chat in CHATS]
    assert dataset["messages.calls"][:3] == [[None, CALLS], [], None]
    chosen = pickle.loads(pickle.dumps(dataset.select(["answers", "messages.role"])))
    assert chosen.columns == ["answers.text", "answers.start", "messages.role"]
    first = {"answers": CHATS[0]["answers"], "messages": [{"role": "user"}, {"role": "assistant"}]}
    assert next(chosen.records()) == pa.table(chosen).to_pylist()[0] == first
    with pytest.raises(KeyError, match="mess"):
        dataset["mess"]


def test_absent_keys_are_missing(path):
    first = [{"m": [{"a": 1}, {"b": "x"}], "user": {"id": 1}, "n": 1}]
    dataset = write(path, first, [{"m": [{"a": 2}]}], [{"m": [None], "user": {}}])
    assert list(dataset.records()) == [
        {"m": [{"a": 1, "b": None}, {"a": None, "b": "x"}], "user": {"id": 1}, "n": 1},
        {"m": [{"a": 2, "b": None}], "user": {"id": None}, "n": None},
        {"m": [{"a": None, "b": None}], "user": {"id": None}, "n": None},
    ]


def test_dicts_that_come_only_later(path):
    batches = [[{"m": [message("user", "a")]}], [{"m": [message("tool", "b", CALLS)]}], [{"m": [message("user", "c")]}]]
    dataset = write(path, *batches)
    assert list(dataset.records()) == pa.table(dataset).to_pylist() == [batch[0] for batch in batches]


def test_a_field_without_a_list_is_missing_and_one_of_another_length_is_refused(path):
    metadata = {"resview.struct.m": "1"}
    dataset = write(path, {"m.a": [[1, 2], [3], [4]], "m.b": [None, [5], [6, 7]]}, metadata=metadata)
    expected = [{"m": [{"a": 1, "b": None}, {"a": 2, "b": None}]}, {"m": [{"a": 3, "b": 5}]}]
    assert list(dataset.records(0, 2)) == pa.table(dataset.scan(0, 2)).to_pylist() == expected
    with pytest.raises(resview.SchemaError, match="1 items"):
        list(dataset.records())
    with pytest.raises(pa.ArrowException, match="1 items"):
        pa.table(dataset)


def test_rows_that_do_not_fit(path):
    loop = {}
    loop["a"] = loop
    with resview.Writer(path) as writer:
        for rows, error, text in [
            ([{"a": 1}, 2], TypeError, "row 1"),
            ([{"a": {1: 2}}], TypeError, "string"),
            ([{"a": [{"b": 1}]}, {"a": {"b": 1}}], TypeError, "'a'"),
            ([{"a": {"b": 1}, "a.b": 2}], ValueError, "twice"),
            ([loop], ValueError, "too deeply"),
        ]:
            with pytest.raises(error, match=text):
                writer.write(rows)
        writer.write([{"a": {"b": [1]}}])
        with pytest.raises(resview.SchemaError, match="within 1 lists"):
            writer.write([{"a": [{"b": 1}]}])
        with pytest.raises(resview.SchemaError, match=r"a\.c"):
            writer.write([{"a": {"b": [1], "c": 2}}])
    assert list(resview.open(path).records()) == [{"a": {"b": [1]}}]


def test_renaming_keeps_the_nesting(path):
    dataset = write(path, CHATS)
    turns = [chat["messages"] for chat in CHATS]
    by_column = {name: name.replace("messages", "chat") for name in dataset.columns}
    for renamed in (dataset.rename({"messages": "chat"}), dataset.rename(by_column)):
        for derived in (renamed, pickle.loads(pickle.dumps(renamed.subset(slice(None))))):
            assert derived["chat"] == pa.table(derived)["chat"].to_pylist() == turns
    assert dataset.rename({"messages.calls": "calls"})["calls"][:3] == [[None, CALLS], [], None]
    swapped = next(dataset.rename({"messages": "answers", "answers": "messages"}).records())
    assert (swapped["answers"], swapped["messages"]) == (turns[0], CHATS[0]["answers"])
    assert next(dataset.rename({"messages.role": "messages.by"}).records())["messages"][0]["by"] == "user"
    with pytest.raises(KeyError, match="mess"):
        dataset.rename({"mess": "chat"})


def test_joined_and_mapped_columns_keep_the_nesting(path, tmp_path):
    dataset = write(path, CHATS)
    ids = write(tmp_path / "ids.resv", {"id": range(300)})
    assert list(ids.with_columns(dataset).records()) == CHATS
    mapped = dataset.map(lambda batch: batch | {"id": batch["id"] + 1}, tmp_path / "mapped", batch_size=100)
    assert list(mapped.records()) == [chat | {"id": chat["id"] + 1} for chat in CHATS]
    rendered = dataset.map(lambda batch: {"messages": ["text"] * len(batch["id"])}, tmp_path / "rendered")
    assert next(rendered.records()) == {"messages": "text"}


@pytest.mark.parametrize("way", ["records", "parquet"])
@pytest.mark.parametrize("name", ["out.parquet", "out.arrow"])
def test_an_export_has_the_structs(path, tmp_path, way, name):
    resview.export(stored(way, path), tmp_path / name)
    table = (pq.read_table if name.endswith("parquet") else pyarrow.feather.read_table)(tmp_path / name)
    table.validate(full=True)
    assert table.to_pylist() == CHATS
    assert table.schema.types == pa.Table.from_pylist(CHATS).schema.types
    assert list(resview.import_files(tmp_path / name, tmp_path / "again.resv").records()) == CHATS


def test_wide_structs_are_exported_in_several_passes(path, tmp_path):
    wide = {f"k{number}": number for number in range(200)}
    rows = [{"n": 1, "a": wide, "b": [wide, wide], "z": 2}, {"n": 3, "a": wide, "b": None, "z": 4}]
    dataset = write(path, rows)
    resview.export(dataset.select(["n", "a.k0", *dataset.columns[:1:-1]]), tmp_path / "wide.parquet")
    assert pq.read_table(tmp_path / "wide.parquet").to_pylist() == rows


@pytest.mark.parametrize("way", ["jsonl", "parquet"])
def test_an_import_renames_a_group(path, way):
    stored(way, path)
    renamed = resview.import_files(path.with_suffix(f".{way}"), path, rename={"messages": "chat"})
    assert renamed["chat"] == [chat["messages"] for chat in CHATS]


def test_rows_may_hold_dates_times_and_durations(path, tmp_path):
    at = dt.datetime(2024, 2, 29, 23, 59, 1, 5)
    zoned = at.replace(tzinfo=dt.timezone(dt.timedelta(hours=-5)))
    rows = [
        {"day": at.date(), "at": at, "took": dt.timedelta(-2, 3, 4), "turns": [{"sent": zoned}, {"sent": None}]},
        {"day": None, "at": dt.datetime(1, 1, 1), "took": None, "turns": []},
    ]
    assert list(write(path, rows).records()) == rows
    assert list(write(tmp_path / "again.resv", list(resview.open(path).records())).records()) == rows
    for other in zoned, at.date():
        with pytest.raises(TypeError, match="a mix of"):
            write(path, {"at": [at, other]})
