import gc

import numpy as np
import pytest
import scipy.sparse
from support import DTYPES, assert_same, checked_ids, epoch_ids, numbered, random_array, write

import resview


def test_dense_columns_round_trip(path):
    columns = {f"{dtype} {shape}": random_array(dtype, (6, *shape)) for dtype in DTYPES for shape in [(), (2, 3), (0,)]}
    columns |= {"transposed": random_array(">i4", (3, 6)).T, "strided": np.arange(12.0)[::-2]}
    dataset = write(path, columns)
    assert dataset.columns == list(columns)
    for name, column in dataset[:].items():
        assert_same(column, columns[name])


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        ([1, None, 2**63 - 1], "i64?"),
        (["", "größe", None, "\0🙂"], "text?"),
        ([b"\xff", b""], "bytes"),
        ([[1.5], [], [2.0, 3.0]], "list<f64>"),
        ([[1, None], None, []], "list<i64?>?"),
        ([[["a"], []], [["b", "c"]]], "list<list<text>>"),
        ([True, False], "bool"),
    ],
)
def test_lists_round_trip(path, rows, kind):
    dataset = write(path, {"c": rows})
    assert dataset.schema["c"].type == kind
    assert dataset["c"].tolist() == rows
    assert write(path, dataset[:])["c"].tolist() == rows


def test_lists_of_arrays_and_numpy_strings(path):
    points = [np.ones((2, 3), np.float32), np.empty((0, 3), np.float32), np.zeros((1, 3), np.float32)]
    words = ["a", "bé", ""]
    batch = write(path, {"p": points, "u": np.array(words), "t": np.array(words, "T"), "o": np.array(words, object)})[:]
    for actual, expected in zip(batch["p"], points, strict=True):
        assert_same(actual, expected)
    assert [list(batch[name]) for name in "uto"] == [words] * 3
    assert batch["p"].lengths.tolist() == [2, 0, 1]
    assert batch["u"][1:].tolist() == words[1:]


def test_ragged_columns_index_like_arrays(path):
    rows = [["a", None], None, [], ["bc"]]
    dataset = write(path, {"nested": rows, "name": ["a", None, "b", "a"]})
    nested, name = dataset[:].values()
    assert nested[[3, -4, 1]].tolist() == [rows[3], rows[0], None]
    assert nested[::-1].tolist() == rows[::-1]
    assert (nested[name == "a"].tolist(), nested[name != "a"].tolist()) == (rows[::3], rows[1:3])
    assert nested[[]].tolist() == []
    assert "name" in dataset and "a" not in dataset


def test_times_keep_their_unit_and_gaps(path):
    columns = {"day": np.array(["2020-02-29", "NaT"], "M8[D]"), "span": np.array([1, -5], "m8[us]")}
    batch = write(path, columns)[:]
    assert_same(batch["day"].filled(np.datetime64("NaT")), columns["day"])
    assert_same(batch["span"], columns["span"])


def test_no_way_of_marking_a_gap_hides_another(path):
    time, grid = np.datetime64(5, "s"), np.ma.masked_greater([[1, 2], [8, 9]], 7)
    columns = {
        "time": [np.datetime64("NaT", "s"), None, time],
        "twice": resview.Masked(np.ma.array([1, 2, 3], mask=[1, 0, 0]), [True, False, True]),
        "listed": list(np.ma.array([1, 2, 3], mask=[1, 1, 0])),
    }
    assert [column.mask.tolist() for column in write(path, columns)[:].values()] == [[True, True, False]] * 3
    rows = [row["x"] is None for row in write(path, {"x": grid}, {"x": list(grid)}, {"x": [None, *grid]})]
    assert rows == [False, True, False, True, True, False, True]


def test_later_lists_take_the_columns_type(path):
    with resview.Writer(path) as writer:
        writer.write({"tokens": [np.array([1], np.uint16)]})
        writer.write({"tokens": [[2, 65535], []]})
        writer.write({"tokens": [None]})
        with pytest.raises(ValueError, match="65536 does not fit"):
            writer.write({"tokens": [[65536]]})
    assert resview.open(path)["tokens"].tolist() == [[1], [2, 65535], [], None]


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csr_matrix, scipy.sparse.coo_array])
def test_sparse_matrices_round_trip(path, kind):
    dense = np.array([[0, 2, 0, 0], [0, 0, 0, 0], [3, 0, 4, 0]], np.float32)
    batch = write(path, kind(dense), kind(dense[::-1]))[:]
    assert_same(batch["indices"].to_csr(batch["values"]).toarray(), np.vstack([dense, dense[::-1]]))
    assert write(path, {"m": kind(dense), "y": [1, 2, 3]}).columns == ["m.indices", "m.values", "y"]


def test_empty_datasets(path):
    assert (len(write(path)), write(path).columns, write(path)[:], list(write(path))) == (0, [], {}, [])
    dataset = write(path, {"x": np.empty((0, 3), np.float16)})
    assert_same(dataset[:]["x"], np.empty((0, 3), np.float16))
    assert_same(dataset.take([])["x"], np.empty((0, 3), np.float16))
    assert list(dataset.loader(4)) == []


@pytest.mark.parametrize("io", ["auto", "mmap", "read", "direct"])
def test_indexing_matches_a_list(path, io):
    numbered(path)
    dataset, ids = resview.open(path, io=io), list(range(1000))
    for key in [slice(None), slice(3, 9), slice(-700, 5000), slice(9, 3), slice(None, None, -7)]:
        assert checked_ids(dataset[key]) == ids[key]
    assert checked_ids(dataset.take([999, 0, -1, 0])) == [999, 0, 999, 0]
    assert checked_ids(dataset[np.array([5, 3], np.uint8)]) == [5, 3]
    assert (dataset[-2]["id"], dataset[np.int8(3)]["tokens"].tolist()) == (998, [3, 3, 3])
    assert [row["id"] for row in dataset] == ids
    assert epoch_ids(dataset.scan(10, -10)) == ids[10:-10]
    assert list(dataset.select(["x", "id"])[:1]) == ["x", "id"]


def test_slices_are_views_that_outlive_the_dataset(path):
    with resview.open(numbered(path).path, io="mmap") as dataset:
        batch, taken = dataset[2:9], dataset.take([2, 3])
        assert np.shares_memory(batch["x"], dataset[3:4]["x"])
        assert np.shares_memory(batch["tokens"].values, dataset[3:4]["tokens"].values)
        assert not batch["x"].flags.writeable
        taken["x"] += 1
    with pytest.raises(ValueError, match="closed"):
        len(dataset)
    del dataset
    path.unlink()
    gc.collect()
    assert checked_ids(batch) == list(range(2, 9))


def test_input_is_copied_before_write_returns(path):
    buffer = np.zeros(10, np.int32)
    with resview.Writer(path) as writer:
        for value in range(3):
            buffer[:] = value
            writer.write({"x": buffer})
    assert resview.open(path)["x"].tolist() == [0] * 10 + [1] * 10 + [2] * 10


def test_a_write_larger_than_one_piece(path):
    ids = np.arange(300_000)
    assert_same(numbered(path, len(ids), page_bytes=None)["tokens"].values, np.repeat(ids, ids % 5).astype(np.uint16))


@pytest.mark.parametrize(
    ("rows", "error", "words"),
    [
        ({"x": [1, 2], "y": [1]}, ValueError, "number of rows"),
        ({"x": 3}, TypeError, "'x'"),
        ({"x": "abc"}, TypeError, "'x'"),
        ({"x": [1, "a"]}, TypeError, "mix"),
        ({"x": [{"a": 1}, 2]}, TypeError, "among dicts"),
        ({"x": [2**64]}, ValueError, "64 bits"),
        ({"x": [np.zeros(1, "i4"), np.zeros(1, "f4")]}, TypeError, "dtype"),
        ({"x": resview.Ragged([1, 2], [0, 2, 1])}, ValueError, "decrease"),
        ({"x": resview.Ragged([1, 2], [0, 3])}, ValueError, "outside"),
        ({"x": resview.Ragged([1, 2], [-1, 2])}, ValueError, "outside"),
        ({"x": resview.Text(np.array([255], np.uint8), [0, 1])}, ValueError, "UTF-8"),
        ({"x": resview.SparseIndices([4], [0, 1], width=4)}, ValueError, "width"),
        ({"x": [np.datetime64("2500-01-01"), np.datetime64(1, "ns")]}, ValueError, "units"),
        ({3: [1]}, TypeError, "name"),
        ([1, 2], TypeError, "dict of columns"),
    ],
)
def test_refused_rows_leave_the_writer_usable(path, rows, error, words):
    with resview.Writer(path) as writer:
        with pytest.raises(error, match=words):
            writer.write(rows)
        writer.write({"z": [7]})
    assert list(resview.open(path)) == [{"z": 7}]


def test_another_type_is_refused_not_cast(path):
    with resview.Writer(path) as writer:
        writer.write({"x": np.zeros(2, np.float32)})
        with pytest.raises(resview.SchemaError, match=r"f32.*i32|i32.*f32"):
            writer.write({"x": np.zeros(2, np.int32)})


def test_copy_if_matches_numpy(path):
    mask = random_array("?", (1000,))
    for values in [random_array(dtype, (1000,)) for dtype in DTYPES] + [random_array(">i2", (3, 1000)).T]:
        kept = resview.copy_if(values, mask)
        assert_same(kept, values[mask])
        assert kept.flags.writeable
    assert checked_ids(resview.copy_if(numbered(path)[:], mask)) == np.flatnonzero(mask).tolist()
    assert resview.copy_if(["a", None, "c"], [False, True, True]).tolist() == [None, "c"]
    assert_same(resview.copy_if(np.empty((0, 2)), []), np.empty((0, 2)))
    everything = np.arange(3)
    assert not np.shares_memory(resview.copy_if(everything, [True] * 3), everything)
    with pytest.raises(ValueError, match="2 flags"):
        resview.copy_if(everything, [True, False])
    with pytest.raises(TypeError, match="boolean"):
        resview.copy_if(everything, [0, 1, 2])


@pytest.mark.parametrize(
    "values",
    [
        np.arange(600, dtype=np.int32).reshape(300, 2),
        np.arange(600)[::2],
        np.arange(300).astype(">u2"),
        np.arange(300).astype("M8[s]"),
        np.empty((300, 0)),
        np.ma.masked_less(np.arange(300), 7),
        resview.Ragged(np.arange(600), np.arange(301) * 2),
    ],
    ids=["matrix", "strided", "big-endian", "times", "no size", "masked", "nested"],
)
def test_a_ragged_takes_rows_of_any_values(values):
    ragged = resview.Ragged(values, [2, 5, 5, 9, 290], np.array([True, False, True, True]))
    rows = ragged.tolist()
    for picks in [[3, 0, 0, 1, -2], []]:
        taken = ragged[np.array(picks, int)]
        assert taken.tolist() == [rows[pick] for pick in picks]
        assert type(taken.values) is type(values)
        assert getattr(taken.values, "dtype", None) == getattr(values, "dtype", None)
