"""A category's name keeps one code, whoever writes it."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import part, write

import resview

LEVELS = ["low", "medium", "high"]


def frame(*values, **options):
    return pd.DataFrame({"c": pd.Categorical(values, **options)})


def names_in(dataset, column="c"):
    """By way of the codes that NumPy gets, and checked against what Arrow gets."""
    names = dataset.schema[column].categories
    found = [None if code is None else names[code] for code in dataset[column].tolist()]
    assert found == pa.table(dataset).flatten()[column].to_pylist()
    dataset.verify()
    return found


def stored_parts(path):
    return sorted((path / "parts").iterdir())


def test_numpy_gets_codes_and_pandas_categories(path):
    source = frame("high", None, "low", categories=LEVELS, ordered=True)
    dataset = write(path, source)
    field = dataset.schema["c"]
    assert (field.type, field.categories, field.ordered) == ("i32 as ordered category[3]?", tuple(LEVELS), True)
    assert dataset["c"].tolist() == [2, None, 0]
    assert next(iter(dataset.loader(3, shuffle=False)))["c"].tolist() == [2, None, 0]
    pd.testing.assert_frame_equal(pa.table(dataset).to_pandas(), source)


def test_every_form_of_names_meets_in_one_column(path):
    twice_and_null = pa.DictionaryArray.from_arrays(pa.array([0, 1, 2], pa.uint8()), ["owl", None, "owl"])
    chunks = pa.chunked_array([pa.array([name]).dictionary_encode() for name in ["", "cat"]])
    columns = [pd.Categorical(["dog", "cat"]), pd.CategoricalIndex(["dog"]), twice_and_null, chunks, ["é:1", None], [1]]
    dataset = write(path, *({"c": column} for column in columns))
    assert names_in(dataset) == ["dog", "cat", "dog", "owl", None, "owl", "", "cat", "é:1", None, "dog"]
    assert dataset.schema["c"].categories == ("cat", "dog", "owl", "", "é:1")


def test_lists_of_categories(path):
    kind = pa.list_(pa.dictionary(pa.int8(), pa.string()))
    rows = [[["b", None], None, []], [["a", "b"]]]
    dataset = write(path, *(pa.table({"c": pa.array(some, kind)}) for some in rows))
    assert dataset["c"].tolist() == [[0, None], None, [], [1, 0]]
    assert pa.table(write(path, dataset[:]))["c"].to_pylist() == rows[0] + rows[1]


def test_categories_of_numbers_stay_numbers(path):
    assert write(path, frame(20, 10))["c"].tolist() == [20, 10]


def test_a_refused_batch_adds_no_name(path):
    with resview.Writer(path) as writer:
        writer.write(frame("a").assign(n=1))
        with pytest.raises(resview.SchemaError, match='column "n"'):
            writer.write(frame("b").assign(n="one"))
        with pytest.raises(ValueError, match="code 1 has no name"):
            writer.write({"c": [1], "n": [1]})
        writer.write(frame("c").assign(n=2))
    assert resview.open(path).schema["c"].categories == ("a", "c")


def test_integers_are_not_taken_for_codes_where_they_may_be_names(path):
    with pytest.raises(resview.Error, match="write the names"):
        write(path, frame("1", "2"), {"c": [1]})


def test_ordered_categories_grow_only_at_the_top(path):
    ranked = {"categories": LEVELS[:2], "ordered": True}
    dataset = write(path, frame("low", **ranked), frame("high", categories=LEVELS, ordered=True), frame("medium"))
    assert (names_in(dataset), dataset.schema["c"].ordered) == (["low", "high", "medium"], True)
    for names, cause in [(["low", "fair", "medium"], '"fair" is new'), (["medium", "low"], 'rank "medium" below')]:
        with pytest.raises(resview.SchemaError, match=cause):
            write(path, frame("low", **ranked), frame("low", categories=names, ordered=True))


@pytest.mark.parametrize("last", ["dog", None])
def test_codes_that_were_read_keep_their_names(tmp_path, last):
    codes = write(tmp_path / "a", frame("cat", "dog", last))["c"]
    for kept in [codes, codes[:], codes[[0, 1, 2]], copy.deepcopy(codes), pickle.loads(pickle.dumps(codes))]:
        assert kept.categories == ("cat", "dog")
        assert names_in(write(tmp_path / "b", frame("dog"), {"c": kept})) == ["dog", "cat", "dog", last]
    for computed in [codes + 1, codes.argsort(), codes.astype("f4"), codes == 1]:
        assert write(tmp_path / "b", {"c": computed}).schema["c"].categories is None


def test_appends_match_names(path):
    for values in [("dog", "cat"), ("owl", "dog"), ("ant",)]:
        resview.append(path, frame(*values))
    assert names_in(resview.open(path)) == ["dog", "cat", "owl", "dog", "ant"]
    assert resview.open(path)["c"].tolist() == [1, 0, 2, 1, 3]


def test_appends_that_overlap_match_names(path):
    resview.append(path, frame("cat"))
    writers = {name: resview.Writer(path, append=True, metadata={name: "x"}) for name in ["dog", "owl", "cat"]}
    for name, writer in writers.items():
        writer.write(frame(name))
        writer.write_array(name, np.arange(3))
    for writer in writers.values():
        writer.finish()
    dataset = resview.open(path)
    assert names_in(dataset) == ["cat", "dog", "owl", "cat"]
    assert (dataset.arrays["owl"].tolist(), dataset.metadata["owl"]) == ([0, 1, 2], "x")
    assert len(stored_parts(path)) == 4


def test_racing_appends_match_names(path):
    def append(number):
        names = [f"own {number}", "shared", f"pair {number // 2}"]
        resview.append(path, frame(*names).assign(text=names))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(append, range(40)))
    dataset = resview.open(path)
    assert (len(dataset), len(dataset.schema["c"].categories)) == (120, 61)
    assert names_in(dataset) == dataset["text"].tolist()


def test_a_commit_recodes_only_the_parts_that_disagree_and_can_be_repeated(path):
    rows = [frame("cat", "dog"), frame("cat"), frame("owl", "dog"), {"c": ["ant"]}, {"c": [None]}]
    receipts = [part(path, some, alignment=4096) for some in rows]
    before = stored_parts(path)
    dataset_id = resview.commit(path, receipts)
    assert resview.commit(path, receipts) == dataset_id
    assert names_in(resview.open(path)) == ["cat", "dog", "cat", "owl", "dog", "ant", None]
    copies = set(stored_parts(path)) - set(before)
    assert [int.from_bytes(file.read_bytes()[12:16], "little") for file in copies] == [4096] * 3
    resview.vacuum(path, grace=timedelta(0))
    assert resview.commit(path, receipts) == dataset_id
    assert (len(stored_parts(path)), len(resview.open(path)["c"])) == (5, 7)


def test_a_refused_commit_leaves_no_copies(path):
    receipts = [part(path, rows) for rows in [frame("cat"), frame("dog"), {"c": [0.5]}]]
    before = stored_parts(path)
    with pytest.raises(resview.SchemaError, match='column "c"'):
        resview.commit(path, receipts)
    assert stored_parts(path) == before


def test_categories_join_a_dataset_of_text_as_text(path):
    resview.append(path, {"c": ["cat"]})
    resview.append(path, frame("dog", None))
    resview.commit(path, [part(path, frame("owl"))])
    assert resview.open(path)["c"].tolist() == ["cat", "dog", None, "owl"]


def labelled(names, labels):
    datasets = pytest.importorskip("datasets")
    label = datasets.ClassLabel(names=names)
    features = datasets.Features({"c": label, "tags": datasets.Sequence(label), "s": {"c": label}})
    rows = {"c": labels, "tags": [[code] for code in labels], "s": [{"c": code} for code in labels]}
    return datasets.Dataset.from_dict(rows, features)


def test_class_labels_are_matched_by_name(tmp_path, path):
    shards = [labelled(["cat", "dog"], [0, 1, -1]), labelled(["dog", "owl", "cat"], [2, 1])]
    files = [tmp_path / f"{number}.parquet" for number in range(2)]
    for shard, file in zip(shards, files, strict=True):
        shard.to_parquet(file)
    for dataset in [resview.import_files(files, path), write(tmp_path / "b", *(shard.data.table for shard in shards))]:
        assert names_in(dataset) == names_in(dataset, "s.c") == ["cat", "dog", None, "cat", "owl"]
        assert (dataset["c"].dtype, dataset["tags"].tolist()) == (np.int64, [[0], [1], [None], [0], [2]])
    assert resview.import_files(files, path, text="c")["c"].tolist() == ["cat", "dog", None, "cat", "owl"]
    assert resview.import_files(files[0], path, cast={"c": "int8"})["c"].tolist() == [0, 1, -1]
    with pytest.raises(resview.SchemaError, match=r"1\.parquet.*numbers its labels unlike"):
        resview.import_files(files, path, cast={"c": "int8"})


def test_class_labels_go_back_to_hugging_face(tmp_path, path):
    source = labelled(["cat", "dog"], [1, 0])
    source.select_columns(["c", "tags"]).to_parquet(tmp_path / "a.parquet")
    resview.export(resview.import_files(tmp_path / "a.parquet", path), tmp_path / "b.parquet")
    back = type(source)(pq.read_table(tmp_path / "b.parquet"))
    assert (back.features["c"], back[0]) == (source.features["c"], {"c": 1, "tags": [1]})


def test_class_labels_without_a_name_can_stay_numbers(tmp_path, path):
    table = labelled(["cat"], [0]).data.table
    pq.write_table(table.set_column(0, "c", [[-100]]), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=r"code -100 has no name.*cast the column to i64"):
        resview.import_files(tmp_path / "a.parquet", path)
    assert resview.import_files(tmp_path / "a.parquet", path, cast={"c": "int64"})["c"].tolist() == [-100]


def test_class_labels_do_not_join_bare_integers_unasked(path):
    table = labelled(["cat", "dog"], [1]).data.table.select(["c"])
    resview.append(path, {"c": [0]})
    with pytest.raises(resview.SchemaError, match="write them as plain integers"):
        resview.append(path, table)
    resview.append(path, {"c": table["c"]})
    assert resview.open(path)["c"].tolist() == [0, 1]


def test_a_cast_sorts_the_names_of_all_files(tmp_path, path):
    files = [tmp_path / "1.csv", tmp_path / "2.csv"]
    files[0].write_text("c,n\nowl,10\n,9\ndog,\n")
    files[1].write_text("c,n\nant,-1\n")
    dataset = resview.import_files(files, path, cast={"c": "category", "n": "category"})
    assert [field.categories for field in dataset.schema.values()] == [("ant", "dog", "owl"), ("-1", "9", "10")]
    assert (names_in(dataset), names_in(dataset, "n")) == (["owl", None, "dog", "ant"], ["10", "9", None, "-1"])

    names = pd.CategoricalDtype(["owl", "dog"], ordered=True)
    dataset = resview.import_files(files[0], path, cast={"c": names})
    assert (dataset["c"].tolist(), dataset.schema["c"].ordered) == ([0, None, 1], True)
    with pytest.raises(ValueError, match=r'2\.csv: column "c": "ant" is not among'):
        resview.import_files(files, path, cast={"c": ["owl", "dog"]})


def test_shards_that_rank_their_names_differently_can_be_cast(tmp_path, path):
    files = [tmp_path / "1.parquet", tmp_path / "2.parquet"]
    for file, names in zip(files, [["b", "a"], ["a", "b"]], strict=True):
        frame("a", "b", categories=names, ordered=True).to_parquet(file)
    with pytest.raises(resview.SchemaError, match=r"2\.parquet.*--cast"):
        resview.import_files(files, path)
    assert names_in(resview.import_files(files, path, cast={"c": "category"})) == ["a", "b"] * 2


def test_parquet_dictionaries_of_every_kind(tmp_path, path):
    def imported(table, **options):
        pq.write_table(table, tmp_path / "a.parquet", **options)
        return resview.import_files(tmp_path / "a.parquet", path, force=True)

    # Without a dictionary page the file has lost the order.
    dataset = imported(pa.table(frame(None, "high", "low", categories=LEVELS, ordered=True)), use_dictionary=False)
    assert (dataset.schema["c"].categories, dataset.schema["c"].ordered) == (("high", "low"), False)
    assert names_in(dataset) == [None, "high", "low"]
    names = [str(number) for number in range(300)]
    chunks = [pa.array(names[start : start + 100], pa.dictionary(pa.int8(), pa.string())) for start in (0, 100, 200)]
    assert names_in(imported(pa.table({"c": pa.chunked_array(chunks)}))) == names
    for values in [[True, False], [None, None], [2.5, 1.5]]:
        assert imported(pa.table(frame(*values)))["c"].tolist() == values


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "arrows"])
def test_an_export_keeps_codes_and_order(tmp_path, path, suffix):
    dataset = write(path, frame("high", None, "low", categories=LEVELS, ordered=True), page_bytes=4)
    resview.export(dataset, tmp_path / f"out.{suffix}")
    again = resview.import_files(tmp_path / f"out.{suffix}", tmp_path / "again.resv")
    assert (again.schema["c"].type, again["c"].tolist()) == (dataset.schema["c"].type, [2, None, 0])
    if suffix == "parquet":
        column = pd.read_parquet(tmp_path / "out.parquet")["c"]
        assert column.tolist()[::2] == ["high", "low"]
        assert not column.cat.ordered or column.cat.categories.tolist() == LEVELS
