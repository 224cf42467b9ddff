"""Which files of a folder are its data, on folders from the real writers."""

import datetime
import gzip
import json
import os
from pathlib import Path

import datasets
import deltalake
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets.packaged_modules.csv.csv import Csv
from support import python

import resview


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(source, **options):
    return pa.table(resview.import_files(source, "out.resv", **options))


def imported(source, **options):
    return table(source, **options).to_pydict()


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


def parquet(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def numbered(*paths):
    for x, path in enumerate(paths):
        parquet(path, x=[x])


@pytest.mark.parametrize(
    "layout",
    [
        "d/{}/0.parquet",
        "d/data/{}-00000-of-00001.parquet",
        "d/mnist_{}.parquet",
        "d/ab_test/{}.parquet",
        "d/en/{}/year=2020/0.parquet",
        "d/c4-{}.00000-of-00001.parquet",
    ],
)
def test_splits_are_listed_and_chosen(layout):
    numbered(*map(layout.format, ["train", "val", "test"]))
    with pytest.raises(resview.Error, match=r'splits \["test", "train", "val"\].*--split'):
        imported("d")
    for split, rows in {"train": [0], "validation": [1], "train+test": [0, 2], "all": [2, 0, 1]}.items():
        assert imported("d", split=split)["x"] == rows
    with pytest.raises(ValueError, match=r'no split is named "tran".*"train"'):
        imported("d", split="tran")


@pytest.mark.parametrize(
    ("layout", "first", "second"),
    [
        ("d/{}-00000-of-00001.parquet", "test_matched", "test_mismatched"),
        ("d/{}-00000-of-00001.parquet", "train", "unsupervised"),
        ("d/{}-00000-of-00001.parquet", "easy", "hard"),
        ("d/{}/0.parquet", "train", "extra"),
        ("d/{}.parquet", "test", "rows"),
    ],
)
def test_a_split_may_have_any_name(layout, first, second):
    numbered(layout.format(first), layout.format(second))
    with pytest.raises(resview.Error, match="splits"):
        imported("d")
    assert [imported("d", split=split)["x"] for split in (first, second)] == [[0], [1]]


def test_what_is_no_choice_of_splits_is_joined():
    numbered("one/train-1.parquet", "one/train-2.parquet", "words/latest.parquet", "words/trainers.parquet")
    numbered("two/train.parquet", "two/test.parquet")
    assert imported("one") == imported("one", split="train") == {"x": [0, 1]}
    assert imported("words") == {"x": [2, 3]}
    with pytest.raises(ValueError, match="no splits"):
        imported("words", split="train")
    named = ["two/train.parquet", "two/test.parquet"]
    assert (imported(named), imported(named, split="test")) == ({"x": [0, 1]}, {"x": [1]})


def test_a_split_is_chosen_among_all_the_sources():
    numbered("en/train/0.parquet", "en/test/0.parquet", "de/train/0.parquet", "de/test/0.parquet")
    assert imported(["en", "de"], split="test") == {"x": [1, 3]}
    assert imported(["en/train", "en/test"], split="test") == {"x": [1]}


def test_a_split_that_is_a_partition_is_a_column():
    pd.DataFrame({"x": [1, 2], "split": ["train", "test"]}).to_parquet("d", partition_cols=["split"])
    assert imported("d") == {"x": [2, 1], "split": ["test", "train"]}
    assert imported("d", split="train") == {"x": [1], "split": ["train"]}


def test_the_command_takes_a_split():
    numbered("d/train/0.parquet", "d/test/0.parquet")
    assert '["test", "train"]' in python("-m", "resview", "import", "d", "-o", "out.resv", status=1)
    python("-m", "resview", "import", "d", "-o", "out.resv", "--split", "test")
    assert resview.open("out.resv")["x"].tolist() == [1]


def rows(*values):
    return datasets.Dataset.from_dict({"x": list(values)})


def test_a_saved_dataset_is_its_listed_shards():
    rows(1, 2, 3, 4).save_to_disk("d", num_shards=2)
    first_state = Path("d/state.json").read_text()
    rows(10, 20).save_to_disk("d")
    datasets.load_from_disk("d").map(lambda row: {"x": 0})
    assert imported("d") == imported("d/*.arrow") == {"x": [10, 20]}
    # No shard changes, only the list.
    put("d/state.json", first_state)
    assert imported("d") == {"x": [1, 2, 3, 4]}
    state = json.loads(first_state)
    put("d/state.json", json.dumps(state | {"_data_files": state["_data_files"][::-1]}))
    assert imported("d") == {"x": [3, 4, 1, 2]}
    os.remove("d/data-00001-of-00002.arrow")
    with pytest.raises(FileNotFoundError, match="data-00001-of-00002"):
        imported("d")
    put("d/state.json", first_state[:40])
    with pytest.raises(resview.FormatError, match=r"state\.json"):
        imported("d")
    put("d/state.json", json.dumps({"_data_files": [{"filename": "../other.arrow"}]}))
    with pytest.raises(resview.Error, match="outside the folder"):
        imported("d")


def test_a_saved_dictionary_is_its_listed_splits():
    datasets.DatasetDict(train=rows(1, 2), stale=rows(9)).save_to_disk("d", num_shards={"train": 2, "stale": 1})
    datasets.DatasetDict(train=rows(3), hard=rows(4)).save_to_disk("d")
    with pytest.raises(resview.Error, match=r'\["train", "hard"\]'):
        imported("d")
    assert [imported("d", split=split)["x"] for split in ("train", "hard", "all")] == [[3], [4], [3, 4]]
    assert imported("d/train") == {"x": [3]}


def test_the_cache_of_load_dataset():
    put("train.csv", "x\n" + "".join(f"{x}\n" for x in range(6)))
    put("extra.csv", "x\n9\n")
    files = {"train": "train.csv", "extra": "extra.csv"}
    builder = Csv(data_files=files, cache_dir="cache", chunksize=2)
    builder.download_and_prepare(max_shard_size=16)
    assert len(builder.as_dataset()["train"].cache_files) > 1
    builder.as_dataset().map(lambda row: {"x": -1})
    with pytest.raises(resview.Error, match=r'\["extra", "train"\]'):
        imported(builder.cache_dir)
    assert [imported(builder.cache_dir, split=split)["x"] for split in files] == [list(range(6)), [9]]


def test_shards_of_two_writes_without_a_list_are_refused(caplog):
    numbered("d/train-00000-of-00002.parquet", "d/train-00000-of-00001.parquet")
    with pytest.raises(resview.Error, match="different writes"):
        imported("d")
    assert imported("d/*-of-00002.parquet") == {"x": [0]}
    assert "only 1 of these 2 shards" in caplog.text
    assert imported(sorted(Path("d").iterdir())) == {"x": [1, 0]}
    numbered(*(f"hub/train-00000-of-00001-{digit * 16}.parquet" for digit in "0f"))
    with pytest.raises(resview.Error, match="different writes"):
        imported("hub")


def assert_as_deltalake_reads(source="t"):
    expected = pa.table(deltalake.QueryBuilder().register("t", deltalake.DeltaTable("t")).execute("select * from t"))
    assert table(source).sort_by("x").to_pylist() == sorted(expected.to_pylist(), key=lambda row: row["x"])


@pytest.mark.parametrize("partition_by", [None, ["group"]])
def test_a_delta_table_is_its_newest_version(partition_by):
    def write(start, mode):
        batch = pa.table({"x": range(start, start + 6), "group": ["a b/c", "07", None] * 2})
        deltalake.write_deltalake("t", batch, mode=mode, partition_by=partition_by)

    def checkpoint_and_drop_the_commits():
        deltalake.DeltaTable("t").create_checkpoint()
        for commit in sorted(Path("t/_delta_log").glob("*.json"))[:-1]:
            commit.unlink()

    steps = [
        lambda: write(100, "error"),
        lambda: write(0, "overwrite"),
        lambda: write(6, "append"),
        lambda: deltalake.DeltaTable("t").delete("x % 4 = 1"),
        lambda: deltalake.DeltaTable("t").restore(2),
        lambda: deltalake.DeltaTable("t").update({"x": "x + 50"}, predicate="x < 3"),
        checkpoint_and_drop_the_commits,
        lambda: deltalake.DeltaTable("t").delete("x = 7"),
        lambda: deltalake.DeltaTable("t").optimize.compact(),
    ]
    for step in steps:
        step()
        assert_as_deltalake_reads()
    assert_as_deltalake_reads("t/**/*.parquet")
    if partition_by:
        assert sorted(imported("t/group=07")["x"]) == [4, 10, 51]


def test_a_delta_table_keeps_the_order_of_its_appends():
    for x in range(8):
        deltalake.write_deltalake("d/train", pa.table({"x": [x]}), mode="append")
    deltalake.write_deltalake("d/test", pa.table({"x": [9]}))
    assert imported("d", split="train") == {"x": list(range(8))}


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ({"add": {"path": "a.parquet", "deletionVector": {"pathOrInlineDv": "x"}}}, "deletion vectors"),
        ({"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "column mapping"),
        ({"protocol": {"minReaderVersion": 3, "readerFeatures": ["catalogManaged"]}}, "catalogManaged"),
        ({"add": {"path": "s3://bucket/a.parquet"}}, "outside its folder"),
        ({"add": {"path": "../a.parquet"}}, "outside the folder"),
        ({"add": {"path": "gone.parquet"}}, "gone.parquet"),
        ([], "not an object"),
    ],
)
def test_a_delta_table_that_cannot_be_followed_is_refused(action, cause):
    deltalake.write_deltalake("t", pa.table({"x": [1]}))
    put(f"t/_delta_log/{1:020}.json", json.dumps(action))
    with pytest.raises((resview.Error, FileNotFoundError), match=cause):
        imported("t")


def test_a_delta_log_with_a_gap_is_refused():
    for x in range(3):
        deltalake.write_deltalake("t", pa.table({"x": [x]}), mode="overwrite")
    os.remove(f"t/_delta_log/{1:020}.json")
    with pytest.raises(resview.Error, match="lacks the commit 1"):
        imported("t")


@pytest.mark.parametrize(
    ("marker", "name"),
    [("metadata/00001-5f0c.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")],
)
def test_iceberg_and_hudi_tables_are_refused(marker, name):
    parquet("lake/t/data/day=1/a.parquet", x=[1])
    put(f"lake/t/{marker}", "{}")
    for source in ["lake", "lake/t", "lake/t/data", "lake/t/data/day=1", "lake/t/**/*.parquet"]:
        with pytest.raises(resview.Error, match=name):
            imported(source)


MOMENT = datetime.datetime(2020, 1, 2, 3, 4, 5, 600)
PARTITIONED = pa.table(
    {
        "x": [1, 2],
        "text": ["007", "a/b c+%é="],
        "count": [-1, None],
        "rate": [1.0, 2.5e-10],
        "flag": [True, False],
        "day": [MOMENT.date(), None],
        "local": [MOMENT, MOMENT.replace(microsecond=0)],
        "instant": pa.array([MOMENT, None], pa.timestamp("us", "UTC")),
    }
)


def write_with_duckdb(rows, keys, format="parquet"):
    duckdb.from_arrow(rows).query("rows", f"copy rows to 'd' (format {format}, partition_by ({', '.join(keys)}))")


WRITERS = {
    "pyarrow": lambda rows, keys: pq.write_to_dataset(rows, "d", partition_cols=keys),
    "pandas": lambda rows, keys: rows.to_pandas(types_mapper=pd.ArrowDtype).to_parquet("d", partition_cols=keys),
    "polars": lambda rows, keys: pl.DataFrame(rows).write_parquet("d", partition_by=keys),
    "duckdb": write_with_duckdb,
    "duckdb csv": lambda rows, keys: write_with_duckdb(rows, keys, "csv"),
    "duckdb json": lambda rows, keys: write_with_duckdb(rows, keys, "json"),
    "deltalake": lambda rows, keys: deltalake.write_deltalake("d", rows, partition_by=keys),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_partitions_come_back(writer):
    WRITERS[writer](PARTITIONED, PARTITIONED.column_names[1:])
    back = table("d").sort_by("x")
    assert back.to_pylist() == PARTITIONED.to_pylist()
    assert back.schema.types[2:] == PARTITIONED.schema.types[2:]


@pytest.mark.parametrize("writer", ["pandas", "polars", "deltalake"])
def test_recorded_types_decide(writer):
    rows = pa.table({"x": [1, 2], "zip": ["10", "20"], "small": pa.array([1, 2], pa.int8()), "whole": [1.0, 2.0]})
    WRITERS[writer](rows, rows.column_names[1:])
    back = table("d").sort_by("x")
    assert (back.to_pylist(), back.schema.types[2:]) == (rows.to_pylist(), rows.schema.types[2:])


def test_the_types_of_a_plain_frame_decide():
    frame = pd.DataFrame({"x": [1], "zip": ["10"], "whole": [2.0], "at": [pd.Timestamp(MOMENT, tz="Europe/Paris")]})
    frame.to_parquet("d", partition_cols=["zip", "whole", "at"])
    back = table("d")
    assert back.to_pylist() == frame.to_dict("records")
    assert back.schema.types[2:] == [pa.float64(), pa.timestamp("us", "Europe/Paris")]


def test_partitions_of_a_frame_with_a_named_index():
    pd.DataFrame({"x": [5, 6, 7], "key": [1, 0, 1]}).rename_axis("id").to_parquet("d", partition_cols=["key"])
    back = table("d").sort_by("x").to_pydict()
    # pandas records the whole frame's range in each file, which does not say which rows the file has.
    assert back.pop("id", [0, 1, 2]) == [0, 1, 2]
    assert back == {"x": [5, 6, 7], "key": [1, 0, 1]}


def test_a_categorical_partition():
    pd.DataFrame({"x": [1, 2, 3], "pet": pd.Categorical(["dog", "cat", None])}).to_parquet("d", partition_cols=["pet"])
    back = table("d").sort_by("x")["pet"].combine_chunks()
    assert (back.dictionary.to_pylist(), back.indices.to_pylist()) == (["cat", "dog"], [1, 0, None])


@pytest.mark.parametrize(
    ("folders", "values"),
    [
        (["01", "12"], ["01", "12"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["12e3", "15"], ["12e3", "15"]),
        (["0.5", "9007199254740993"], ["0.5", "9007199254740993"]),
        (["1", str(2**64 - 1)], [1, 2**64 - 1]),
        (["1", "NULL"], [1, None]),
        (["NULL", "a"], ["NULL", "a"]),
        (["100%", "a%FF"], ["100%", "a%FF"]),
    ],
)
def test_no_value_changes_by_a_guess(folders, values):
    numbered(*(f"d/key={folder}/a.parquet" for folder in folders))
    assert table("d").sort_by("x")["key"].to_pylist() == values


def test_options_apply_to_partitions():
    numbered("d/_year=2020/month=01/a.parquet", "d/_year=2021/month=12/a.parquet")
    options = {"cast": {"month": "uint8"}, "text": "_year", "rename": {"_year": "year"}}
    assert imported("d", **options) == {"x": [0, 1], "year": ["2020", "2021"], "month": [1, 12]}
    assert imported("d", stack={"all": ["*"]}) == {"all": [[0, 2020, 1], [1, 2021, 12]]}
    parquet("days/day=15.03.2024/a.parquet", x=[1])
    assert imported("days", cast={"day": "datetime64[D]"})["day"] == [datetime.date(2024, 3, 15)]
    assert imported("d", columns="x") == {"x": [0, 1]}
    assert resview.import_files("d", "out.resv", cast={"month": "category"}).schema["month"].categories == ("01", "12")
    with pytest.raises(ValueError, match="a column of the files"):
        imported("d", columns="month")


def test_only_the_folders_below_the_sources_count():
    numbered("run=7/a=1/0.parquet", "run=7/a=2/0.parquet", "run=7/loose.parquet")
    assert imported("run=7") == {"x": [0, 1, 2], "a": [1, 2, None]}
    assert imported(["run=7/a=1", "run=7/a=2"]) == {"x": [0, 1], "a": [1, 2]}
    assert imported(["run=7/a=1/0.parquet", "run=7/a=2/0.parquet"]) == {"x": [0, 1], "a": [1, 2]}
    assert imported("run=7/*1/0.parquet") == {"x": [0], "a": [1]}
    assert imported("run=7/a=1") == imported("run=7/a=1/0.parquet") == {"x": [0]}


def test_a_partition_of_arrays_and_of_long_files():
    os.makedirs("arrays/label=3")
    np.save("arrays/label=3/a.npy", np.arange(2))
    assert imported("arrays") == {"data": [0, 1], "label": [3, 3]}
    for name in ["one", "three"]:
        parquet(f"d/name={name}/a.parquet", x=np.full(200_000, len(name)))
    back = table("d")
    assert pa.compute.utf8_length(back["name"]).to_pylist() == back["x"].to_pylist()


def test_a_renamed_partition_of_links_is_imported_again():
    parquet("a.parquet", x=[1])
    os.makedirs("d/label=0")
    os.symlink("../../a.parquet", "d/label=0/a.parquet")
    assert imported("d")["label"] == [0]
    written = os.stat("out.resv").st_ino
    assert (imported("d")["label"], os.stat("out.resv").st_ino) == ([0], written)
    os.rename("d/label=0", "d/label=1")
    assert imported("d")["label"] == [1]


def test_data_is_told_from_notes_and_copies(caplog):
    numbered("d/000000_0", "d/a.parquet.gzip", "d/license.parquet", "d/license_plates.parquet", "d/readme")
    parquet("d/license.parquet.bak", x=[9])
    parquet("d/_private.parquet", x=[9])
    for name in ["LICENSE", "LICENSE-MIT", "README.txt", "notes.txt", "config.json", "_SUCCESS"]:
        put(f"d/{name}", "words\n")
    assert imported("d") == {"x": [0, 1, 2, 3, 4]}
    assert "_private.parquet" in caplog.text
    for name, content in {"license_plates.txt": "x\n1\n", "LICENSE.txt": "words\n", "readme_first.txt": "a\n"}.items():
        put(f"text/{name}", content)
    assert imported("text") == {"x": [1]}
    for name, content in {"part-0.csv": "x\n1\n", "part-1": "x\n2\n", "TODO": "words\n"}.items():
        put(f"csv/{name}", content)
    assert imported("csv") == {"x": [1, 2]}


def test_linked_folders_count_once():
    numbered("d/v3/a.parquet", "elsewhere/a.parquet")
    os.symlink("v3", "d/latest")
    os.symlink("../elsewhere", "d/w")
    assert imported("d") == {"x": [0, 1]}
    os.symlink("..", "d/v3/up")
    with pytest.raises(resview.Error, match=r"up.*loops"):
        imported("d")


@pytest.mark.parametrize("empty", [b"", b"\n", b"\xef\xbb\xbf", b'""\n', gzip.compress(b""), b"a,b\n"])
def test_empty_parts_of_text(empty):
    for number, content in enumerate([empty, "a,b\n1,2\n", empty]):
        put(f"d/part-{number}.csv", content)
    assert imported("d") == imported(sorted(Path("d").iterdir())) == {"a": [1], "b": [2]}


def test_tokens_that_look_blank_are_no_empty_part():
    put("d/0.tok", "  ")
    put("d/1.tok", "ab")
    assert imported("d", dtype="uint8") == {"data": [32, 32, 97, 98]}


def test_empty_parts_of_parquet():
    parquet("d/1.parquet", x=["a"])
    pd.DataFrame().to_parquet("d/0.parquet")
    pd.DataFrame({"x": []}).to_parquet("d/2.parquet")
    put("d/000000_0", "")
    assert imported("d") == imported("d", format="parquet") == {"x": ["a"]}
    assert imported("d/2.parquet") == {"x": []}
    # No Parquet file is ever this short, so its rows are lost.
    put("d/3.parquet", "")
    with pytest.raises(resview.Error, match=r"3\.parquet"):
        imported("d")


def test_patterns():
    numbered("d/2.parquet", "d/10.parquet", "d/deep/er/1.parquet", "d/_tmp/1.parquet", "d/[x].parquet")
    put("d/README.md", "words")
    assert imported("d/[0-9]*.parquet") == imported("./d/[0-9]*.parquet") == {"x": [0, 1]}
    everything = {"x": [0, 1, 4, 2]}
    assert imported("d/**/*.parquet") == imported("d/*") == imported(Path.cwd() / "d/**/*") == everything
    assert imported("d/[x].parquet") == {"x": [4]}
    assert imported("d/_*/?.parquet") == {"x": [3]}
    assert imported("*/2.parquet") == {"x": [0]}
    parquet("d/3.parquet", x=[5])
    assert imported("d/[0-9]*.parquet") == {"x": [0, 5, 1]}
    with pytest.raises(FileNotFoundError, match="no file matches"):
        imported("d/*.csv")
    numbered("s/train.parquet", "s/test.parquet")
    with pytest.raises(resview.Error, match="splits"):
        imported("s/*.parquet")
