"""Indexes, decimals, times, tensors and columns without values mean the same through every way in."""

import datetime as dt
from decimal import Decimal
from itertools import pairwise, permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import part, write

import resview


def as_table(shard):
    return pa.Table.from_pandas(shard) if isinstance(shard, pd.DataFrame) else shard


def write_ipc(table, file, new=pa.ipc.new_file):
    with new(file, table.schema) as writer:
        writer.write_table(table, max_chunksize=3)


FILE_WRITERS = {
    "parquet": lambda table, file: pq.write_table(table, file, row_group_size=3),
    "arrow": lambda table, file: write_ipc(table.unify_dictionaries(), file),
    "arrows": lambda table, file: write_ipc(table, file, pa.ipc.new_stream),
}


def stored(way, directory, shards, **options):
    """The dataset that these frames or tables make."""
    path = directory / f"{len(list(directory.iterdir()))}.resv"
    if way == "write":
        return write(path, *shards)
    if way == "append":
        for shard in shards:
            resview.append(path, shard)
    elif way == "commit":
        resview.commit(path, [part(path, shard) for shard in shards])
    else:
        files = [path.with_suffix(f".{number}.{way}") for number in range(len(shards))]
        for file, shard in zip(files, shards, strict=True):
            FILE_WRITERS[way](as_table(shard), str(file))
        resview.import_files(files, path, **options)
    resview.verify(path)
    return resview.open(path)


@pytest.fixture(params=[*FILE_WRITERS, "write", "append", "commit"])
def way(request):
    return request.param


@pytest.fixture
def store(way, tmp_path):
    return lambda *shards: stored(way, tmp_path, shards)


def values(dataset):
    return pa.table(dataset).to_pydict()


def column(items, kind=None):
    return pa.table({"c": pa.array(items, kind)})


def test_only_unnamed_integer_indexes_are_dropped(store):
    frame = pd.DataFrame({"x": range(5)})
    rows = {"x": [0, 1, 2, 3, 4]}
    assert values(store(frame, frame.iloc[[4, 0, 1]])) == {"x": [0, 1, 2, 3, 4, 4, 0, 1]}
    days = pd.date_range("2024-01-01", periods=5)
    assert values(store(frame.set_axis(days))) == rows | {"__index_level_0__": list(days)}
    pairs = pd.MultiIndex.from_arrays([[9, 7, 8, 5, 6], list("abcde")])
    assert values(store(frame.set_axis(pairs))) == rows | {"__index_level_1__": list("abcde")}
    assert values(store(frame.set_axis(pd.Index([9, 7, 8, 5, 6], name="id")))) == rows | {"id": [9, 7, 8, 5, 6]}


def test_a_named_range_is_a_column(store):
    frame = pd.DataFrame({"x": range(7)}, pd.RangeIndex(20, 0, -3, name="id"))
    found = values(store(frame, frame.iloc[[2, 0, 1]], frame.iloc[:0]))
    assert found["id"] == [20, 17, 14, 11, 8, 5, 2, 14, 20, 17]
    # A slice of an Arrow table keeps the metadata of the whole, whose range is then wrong.
    assert values(store(as_table(frame).slice(5))) == {"x": [5, 6]}


def test_row_numbers_can_be_asked_for(tmp_path):
    shuffled = pd.DataFrame({"x": [5, 6, 7]}).iloc[[2, 0, 1]]
    assert values(stored("parquet", tmp_path, [shuffled], columns="__index_level_0__")) == {
        "__index_level_0__": [2, 0, 1]
    }


def decimals(kind, *digits):
    return column([None if text is None else Decimal(text) for text in digits], kind)


def test_decimals_keep_their_values_or_are_refused(store):
    ids = store(decimals(pa.decimal128(38, 0), "1234567890123456789", None, "-1234567890123456788"))
    assert (ids.schema["c"].type, ids["c"].tolist()) == ("i64?", [1234567890123456789, None, -1234567890123456788])
    prices = decimals(pa.decimal256(50, 18), "0.1", "-123456.789", "0.30000000000000004", "1e30", "1e-18")
    assert store(prices)["c"].tolist() == [0.1, -123456.789, 0.30000000000000004, 1e30, 1e-18]
    for scale, digits in [(0, str(2**63)), (2, "90071992547409.93"), (18, "0.100000000000000006")]:
        with pytest.raises(ValueError, match=f'column "c".*64 cannot hold the decimal {digits};'):
            store(decimals(pa.decimal128(38, scale), digits))


def test_a_decimal_is_cast_from_its_digits(tmp_path):
    def imported(digits, **options):
        return stored("parquet", tmp_path, [decimals(pa.decimal128(38, 18), digits, None)], **options)["c"].tolist()[0]

    assert imported(str(2**64 - 1), cast={"c": "uint64"}) == 2**64 - 1
    assert imported("-9007199254740993", cast={"c": "int64"}) == -9007199254740993
    assert imported("0.100000000000000006", cast={"c": "float64"}) == 0.1
    # As an f64 this lies halfway between two f32, and would round down.
    assert imported("16777217.000000000000000001", cast={"c": "float32"}) == 16777218
    assert imported("-0.05", text="c") == "-0.050000000000000000"
    for digits, dtype in [("1.000000000000000001", "int64"), ("256", "uint8"), ("-1", "uint64")]:
        with pytest.raises(ValueError, match='column "c"'):
            imported(digits, cast={"c": dtype})


DAY = dt.datetime(2020, 1, 2)
SOON = DAY + dt.timedelta(microseconds=1)


@pytest.mark.parametrize("units", list(permutations(["ms", "us", "ns"], 2)), ids="-".join)
def test_shards_in_different_units(store, units):
    assert values(store(*(column([DAY, None], pa.timestamp(unit)) for unit in units))) == {"c": [DAY, None] * 2}
    span = dt.timedelta(seconds=-90)
    assert values(store(*(column([span], pa.duration(unit)) for unit in units))) == {"c": [span] * 2}


def test_a_finer_time_is_never_rounded(store, way):
    shards = column([DAY], pa.timestamp("ms")), column([SOON], pa.timestamp("us"))
    if way == "append":
        with pytest.raises(ValueError, match=r"would be rounded as timestamp\[ms\]"):
            store(*shards)
    else:
        assert values(store(*shards)) == {"c": [DAY, SOON]}
    with pytest.raises(ValueError, match=r"beyond the range|would be rounded"):
        store(column([dt.datetime(9999, 1, 1)], pa.timestamp("us")), column([1], pa.timestamp("ns")))


@pytest.mark.parametrize("step", [1, -1])
def test_numpy_days_beside_seconds(tmp_path, path, step):
    arrays = [np.array(["1969-01-02"], "M8[D]"), np.array(["2020-01-02T03:04:05"], "M8[s]")][::step]
    files = [tmp_path / "0.npy", tmp_path / "1.npy"]
    for file, array in zip(files, arrays, strict=True):
        np.save(file, array)
    for dataset in [resview.import_files(files, path), write(tmp_path / "b", *({"data": array} for array in arrays))]:
        np.testing.assert_array_equal(dataset["data"], np.concatenate(arrays), strict=True)


def test_units_agree_before_a_cast_or_a_stack(tmp_path):
    shards = [column([DAY], pa.timestamp(unit)) for unit in ["ms", "us", "ms"]]
    ticks = int(DAY.replace(tzinfo=dt.UTC).timestamp()) * 10**6
    assert stored("parquet", tmp_path, shards, cast={"c": "float64"})["c"].tolist() == [ticks] * 3
    assert stored("parquet", tmp_path, shards, stack={"x": "c"})["x"].tolist() == [[ticks]] * 3
    with pytest.raises(resview.SchemaError, match="duration"):
        stored("parquet", tmp_path, [shards[0], column([1], pa.duration("ms"))], cast={"c": "float64"})


def test_zones(store, tmp_path):
    oslo, tokyo = (column([1000, None], pa.timestamp("ms", zone)) for zone in ["Europe/Oslo", "Asia/Tokyo"])
    dataset = store(oslo, tokyo)
    assert pa.table(dataset).equals(pa.concat_tables([oslo, oslo]))
    assert dataset.schema["c"].zone == dataset["c"].zone == "Europe/Oslo"
    assert pa.table(write(tmp_path / "back", dataset[:1], dataset.take([1]))).equals(oslo)
    with pytest.raises(resview.SchemaError, match="Europe/Oslo"):
        store(oslo, column([1000], pa.timestamp("ms")))


def test_a_period_is_its_start(store):
    frequencies = ["Y", "Y-JUN", "Q", "Q-FEB", "M", "2M", "W", "W-WED", "D", "h", "min", "s", "ms", "us", "ns"]
    days = ["1901-03-04 05:06:07", "1969-12-31 23:59:59", None, "2024-02-29 12:00:00"]
    frame = pd.DataFrame({name: pd.PeriodIndex(days, freq=name) for name in frequencies})
    found = pa.table(store(frame.set_axis(pd.PeriodIndex(days, freq="M")))).to_pandas()
    for name, periods in [*frame.items(), ("__index_level_0__", frame["M"])]:
        assert pd.to_datetime(found[name]).tolist() == periods.dt.start_time.tolist(), name


TYPED = {
    "text": pa.array(["x", ""]),
    "integers": pa.array([2**60 + 1, 0]),
    "lists": pa.array([["a"], []]),
    "shape": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
    "category": pa.array(["b", "a"]).dictionary_encode(),
    "time": pa.array([DAY, SOON]),
}


@pytest.mark.parametrize("blank", [pa.null(), pa.float64(), pa.string()], ids=str)
def test_a_column_without_values_takes_the_type_of_the_others(store, blank):
    typed = pa.table(TYPED)
    nulls = pa.table({name: pa.nulls(2, blank) for name in TYPED})
    dataset = store(nulls, nulls, typed, nulls)
    assert values(dataset) == {name: [None] * 4 + items.to_pylist() + [None] * 2 for name, items in TYPED.items()}
    assert pa.table(dataset).schema.types == pa.table(store(typed)).schema.types


def test_lists_without_items_take_the_type_of_the_others(store):
    rows = [[[], None], [[None]], [["a", None]], [None], [[]]]
    assert values(store(*map(column, rows))) == {"c": [row for some in rows for row in some]}


def test_python_lists_without_values(path):
    with resview.Writer(path, metadata={"key": "value"}) as writer:
        writer.write({"n": [None], "words": [[]], "text": [None]})
        writer.write_array("mean", np.arange(3))
        writer.write({"n": [2**60 + 1], "words": [["a"]], "text": [None]})
        writer.write({"n": [None], "words": [None], "text": ["b"]})
    dataset = resview.open(path)
    assert values(dataset) == {"n": [None, 2**60 + 1, None], "words": [[], ["a"], None], "text": [None, None, "b"]}
    assert (dataset.metadata, dataset.arrays["mean"].tolist()) == ({"key": "value"}, [0, 1, 2])
    assert list(path.parent.iterdir()) == [path]


def test_files_that_are_written_again_are_no_more_open(tmp_path):
    shards = column([None]), column(["a"])
    write(tmp_path / "file", shards[0])
    (tmp_path / "file").chmod(0o600)
    write(tmp_path / "file", *shards)
    resview.append(tmp_path / "directory", shards[0])
    for file in (tmp_path / "directory").glob("*/*"):
        file.chmod(0o600)
    write(tmp_path / "directory", *shards, append=True)
    files = [tmp_path / "file", *(tmp_path / "directory" / "parts").iterdir()]
    assert [file.stat().st_mode & 0o777 for file in files] == [0o600] * 4


def test_appended_lists_take_no_type_from_a_column_without_values(path):
    for number, real in [(None, None), (None, 0.5), (2**60 + 1, 2)]:
        resview.append(path, {"n": [number], "real": [real]})
    assert values(resview.open(path)) == {"n": [None, None, 2**60 + 1], "real": [None, 0.5, 2]}


def test_a_column_with_values_keeps_its_type(store):
    with pytest.raises(resview.SchemaError, match='column "c"'):
        store(column([None], pa.float64()), column([0.5]), column(["a"]))


def test_structs_that_a_shard_knows_nothing_of(store):
    blank = pa.table({"c": [None], "spans": [[]], "user": [{"id": 1, "home": None}], "last": [0]})
    user = {"id": 2, "home": {"city": "Oslo"}}
    full = pa.table({"c": [{"a": 0.5, "b": "x"}], "spans": [[{"at": 3, "tag": "y"}]], "user": [user], "last": [1]})
    assert {name: column.tolist() for name, column in store(blank, full, blank)[:].items()} == {
        "c.a": [None, 0.5, None],
        "c.b": [None, "x", None],
        "spans.at": [[], [3], []],
        "spans.tag": [[], ["y"], []],
        "user.id": [1, 2, 1],
        "user.home.city": [None, "Oslo", None],
        "last": [0, 1, 0],
    }
    for shards in permutations([column([0.5, None]), column([{"a": 0.5}])]):
        with pytest.raises(resview.SchemaError, match='column "c'):
            store(*shards)


def test_rows_larger_than_a_copy_reads_ahead(path):
    large = np.zeros((1, 80 << 20), "u1")
    assert write(path, {"x": large, "c": [None]}, {"x": large, "c": ["a"]})["c"].tolist() == [None, "a"]


def test_text_without_values_can_be_cast(tmp_path):
    shards = [column([None], pa.string()), column([3])]
    assert stored("parquet", tmp_path, shards, cast={"c": "float32"})["c"].tolist() == [None, 3]


@pytest.mark.parametrize("axes", list(permutations(range(3))), ids=str)
def test_a_tensor_keeps_its_shape_and_permutation(store, tmp_path, axes):
    physical = np.arange(48, dtype="f4").reshape(2, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.float32(), [2, 3, 4], permutation=list(axes))
    tensors = pa.ExtensionArray.from_storage(kind, pa.FixedSizeListArray.from_arrays(physical.ravel(), 24))
    expected = physical.transpose(0, *(axis + 1 for axis in axes))
    np.testing.assert_array_equal(store(pa.table({"c": tensors}))["c"], expected, strict=True)
    np.testing.assert_array_equal(write(tmp_path / "one", {"c": tensors[1:]})["c"], expected[1:], strict=True)


def random_columns(random, rows):
    """Python values and their type, by name. Missing values come in runs, so that some shards have no others."""

    def gaps(items):
        start, stop = sorted(random.integers(0, rows + 1, 2))
        return [None if start <= row < stop or random.random() < 0.1 else item for row, item in enumerate(items)]

    def words(count):
        return [["", "cat", "dog", "größe", "a:b", "007", "🙂"][pick] for pick in random.integers(0, 7, count)]

    integers = random.integers(-(2**62), 2**62, rows).tolist()
    times = [DAY + dt.timedelta(seconds=int(seconds)) for seconds in random.integers(-(10**9), 10**9, rows)]
    return {
        "integer": (gaps(integers), pa.int64()),
        "real": (gaps(random.normal(size=rows).tolist()), pa.float64()),
        "flag": (gaps((random.random(rows) < 0.5).tolist()), pa.bool_()),
        "text": (gaps(words(rows)), pa.string()),
        "category": (gaps(words(rows)), pa.dictionary(pa.int8(), pa.string())),
        "words": (gaps([words(length) for length in random.integers(0, 3, rows)]), pa.list_(pa.string())),
        "decimal id": (gaps(map(Decimal, integers)), pa.decimal128(38, 0)),
        "date": (gaps([time.date() for time in times]), pa.date32()),
        "time": (gaps(times), pa.timestamp("us")),
        "instant": (gaps([time.replace(tzinfo=dt.UTC) for time in times]), pa.timestamp("us", "UTC")),
    }


def random_cuts(random, rows):
    return pairwise([0, *sorted(random.integers(0, rows + 1, random.integers(0, 6))), rows])


@pytest.mark.parametrize("seed", range(6))
def test_random_tables_in_random_shards(store, tmp_path, seed):
    random = np.random.default_rng(seed)
    columns = random_columns(random, 40)

    def array(items, kind):
        """As another writer might type them."""
        if all(item is None for item in items) and random.random() < 0.7:
            return pa.nulls(len(items))
        if pa.types.is_timestamp(kind):
            return pa.array(items, pa.timestamp(random.choice(["s", "ms", "us", "ns"]), kind.tz))
        return pa.array(items, kind)

    cuts = list(random_cuts(random, 40))
    dataset = store(
        *(pa.table({name: array(items[a:b], kind) for name, (items, kind) in columns.items()}) for a, b in cuts)
    )
    expected = {name: items for name, (items, _) in columns.items()}
    assert values(dataset) == expected
    for suffix in FILE_WRITERS:
        resview.export(dataset, tmp_path / f"out.{suffix}")
        assert values(resview.import_files(tmp_path / f"out.{suffix}", tmp_path / "again.resv")) == expected


@pytest.mark.parametrize("seed", range(6))
def test_random_frames_in_random_shards(store, seed):
    random = np.random.default_rng(100 + seed)
    columns = {name: items for name, (items, _) in random_columns(random, 40).items()}
    index = [pd.RangeIndex(40), pd.Index(random.permutation(40)), pd.RangeIndex(5, 85, 2, name="id")][seed % 3]
    frame = pd.DataFrame({name: pd.Series(items, index, object) for name, items in columns.items()})

    def shard(start, stop):
        rows = frame.iloc[start:stop]
        typed = {"category": rows["category"].astype("category"), "time": pd.to_datetime(rows["time"])}
        return rows.assign(**typed)

    dataset = store(*(shard(*cut) for cut in random_cuts(random, 40)))
    assert values(dataset) == columns | ({"id": list(index)} if index.name else {})
    assert set(dataset.schema["category"].categories) == set(columns["category"]) - {None}
