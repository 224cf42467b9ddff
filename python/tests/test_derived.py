import os
import pickle
from collections import Counter

import derived_spec
import numpy as np
import pyarrow.parquet as pq
import pytest
from support import checked_ids, damage, epoch_ids, numbered, rows_numbered, write

import resview


def stored(path, first, count, has_gaps):
    """A dataset, and its model: a list of rows."""
    rows = [
        {
            "id": n,
            "text": None if has_gaps and n % 7 == 0 else "é" * (n % 4),
            "deep": [[n] * (k % 3) for k in range(n % 4)],
            "x": None if has_gaps and n % 5 == 0 else n / 2,
        }
        for n in range(first, first + count)
    ]
    names = list(rows[0])[:: -1 if has_gaps else 1]
    return write(path, {name: [row[name] for row in rows] for name in names}, page_bytes=4096), rows


def as_rows(*batches):
    columns = [{name: column.tolist() for name, column in batch.items()} for batch in batches]
    return [dict(zip(batch, row, strict=True)) for batch in columns for row in zip(*batch.values(), strict=True)]


def composed(random, leaves, depth):
    if not depth:
        return leaves[random.integers(len(leaves))]
    dataset, rows = composed(random, leaves, depth - 1)
    match random.integers(8):
        case 0:
            indices = random.integers(-len(rows), len(rows), random.integers(400)) if rows else []
            return dataset.subset(indices), [rows[index] for index in indices]
        case 1:
            run = slice(random.integers(30), -random.integers(1, 30), random.choice([1, 1, 2]))
            return dataset.subset(run), rows[run]
        case 2:
            modulus = random.choice([1, 2, 9, 9])
            kept = dataset.filter(lambda batch: batch["id"] % modulus > 0, "id")
            return kept, [row for row in rows if row["id"] % modulus]
        case 3:
            mask = random.random(len(rows)) < 0.8
            return dataset.subset(mask), [row for row, flag in zip(rows, mask, strict=True) if flag]
        case 4:
            other, more = composed(random, leaves, depth - 1)
            return resview.concat([dataset, other, dataset]), rows + more + rows
        case 5:
            other = dataset.subset(slice(None, None, -1)).rename({"text": "x", "x": "text"})
            beside = dataset.with_columns(other.select("x").rename({"x": "text"}))
            return beside, [row | {"text": back["text"]} for row, back in zip(rows, rows[::-1], strict=True)]
        case 6 if len(rows) > 1:
            key = int(random.integers(99))
            side = derived_spec.split(range(len(rows)), [0.7, 0.3], key, None)[0]
            return dataset.split(0.7, 0.3, seed=key)[0], [rows[index] for index in side]
        case _:
            cut = len(rows) // 3
            return dataset.split(cut, len(rows) - cut, shuffle=False)[1], rows[cut:]


@pytest.mark.parametrize("seed", range(24))
def test_compositions_equal_their_model(seed, tmp_path):
    random = np.random.default_rng(seed)
    leaves = [stored(tmp_path / "a.resv", 0, 700, False), stored(tmp_path / "b.resv", 700, 300, True)]
    dataset, rows = composed(random, leaves, 3 + seed % 2)
    assert len(dataset) == len(rows)
    assert as_rows(dataset[:]) == as_rows(*dataset.scan(memory_budget=32 << 10)) == rows
    assert as_rows(dataset[5:40]) == rows[5:40]
    assert as_rows(dataset.select(["x", "deep"])[:]) == [{"x": row["x"], "deep": row["deep"]} for row in rows]
    indices = random.integers(len(rows), size=50) if rows else []
    assert as_rows(dataset.take(indices)) == [rows[index] for index in indices]
    copy = pickle.loads(pickle.dumps(dataset))
    assert (copy.id, as_rows(copy[:])) == (dataset.id, rows)
    resview.export(dataset, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == rows
    assert as_rows(*dataset.loader(17, shuffle=None)) == rows
    for options in ({}, {"shuffle": "full"}, {"chunk_bytes": 512, "lanes": 4, "world_size": 2, "last": "keep"}):
        ranks = range(options.get("world_size", 1))
        loaders = [dataset.loader(17, row_numbers=True, rank=rank, **options) for rank in ranks]
        loaded = sorted(as_rows(*(batch for loader in loaders for batch in loader)), key=lambda row: row["_row"])
        assert loaded == [row | {"_row": number} for number, row in enumerate(rows)]
        assert as_rows(loaders[0].take(indices))[:9] == [rows[index] | {"_row": index} for index in indices[:9]]
    values = [value for row in rows for inner in row["deep"] for value in inner]
    windows = [row["deep"] for row in as_rows(*dataset.loader(9, columns="deep", seq_len=5, stride=3, shuffle=None))]
    assert windows == [values[start : start + 5] for start in range(0, len(values) - 4, 3)]


def test_parts_of_a_split_are_disjoint_and_follow_the_seed(path):
    dataset = numbered(path)
    parts = [checked_ids(part[:]) for part in dataset.split(0.7, 0.2, 0.1, seed=3)]
    assert [len(part) for part in parts] == [700, 200, 100]
    assert sorted(row for part in parts for row in part) == list(range(1000))
    assert parts[1] == sorted(parts[1]) == dataset.split(700, 200, seed=3)[1]["id"].tolist()
    assert parts[1] != dataset.split(700, 200, seed=4)[1]["id"].tolist()


def test_a_stratified_split_has_each_share(path):
    labels = np.repeat(["a", "b", "c"], [900, 90, 10])
    train, valid = write(path, {"label": labels.tolist()}).split(0.9, 0.1, stratify="label")
    assert (len(train), Counter(valid["label"].tolist())) == (900, {"a": 90, "b": 9, "c": 1})


def test_a_split_by_a_column_keeps_values_together_across_appends_and_types(tmp_path):
    users = np.random.default_rng(0).integers(-500, 500, 4000)
    before = write(tmp_path / "d", {"user": users[:2000].astype(np.int16)}, append=True).split(0.8, 0.2, by="user")
    resview.append(tmp_path / "d", {"user": users[2000:].astype(np.int16)})
    train, valid = resview.open(tmp_path / "d").split(0.8, 0.2, by="user")
    assert not set(train["user"]) & set(valid["user"])
    assert 600 < len(valid) < 1000
    assert valid["user"][: len(before[1])].tolist() == before[1]["user"].tolist()
    floats = write(tmp_path / "f.resv", {"user": users.astype(np.float32)})
    assert floats.split(0.8, 0.2, by="user")[1]["user"].tolist() == valid["user"].tolist()


def test_a_shuffle_takes_a_subset_in_stored_order(path):
    dataset = numbered(path)
    options = {"chunk_bytes": 1024, "lanes": 4}
    permuted = dataset.subset(np.random.default_rng(0).permutation(1000))
    loader = permuted.loader(32, **options)
    assert epoch_ids(loader) == epoch_ids(dataset.loader(32, **options))
    with pytest.raises(resview.ChangedError, match="must both shuffle"):
        permuted.loader(32, shuffle=None).load_state_dict(loader.state_dict())


def test_a_state_fits_one_recipe(path):
    dataset = numbered(path)
    state = dataset.split(0.5, 0.5)[0].loader().state_dict()
    resview.open(path).split(0.5, 0.5)[0].loader().load_state_dict(state)
    for other in (dataset.split(0.5, 0.5)[1], dataset.split(0.5, 0.5, seed=1)[0], dataset.subset(range(500))):
        with pytest.raises(resview.ChangedError):
            other.loader().load_state_dict(state)
    assert dataset.with_columns(dataset.select("x")).id != dataset.with_columns(dataset.select("id")).id


def test_every_source_is_verified_and_kept_from_an_export(tmp_path):
    first = numbered(tmp_path / "a.resv")
    write(tmp_path / "b.parquet.resv", rows_numbered(np.arange(5000, 5010)))
    damage(tmp_path / "b.parquet.resv", np.arange(5000, 5010))
    both = resview.concat([first, resview.open(tmp_path / "b.parquet.resv")])
    first.close()
    assert checked_ids(both[:1000]) == list(range(1000))
    for read in (both.verify, lambda: both[990:]):
        with pytest.raises(resview.ChecksumError, match=r"b\.parquet\.resv"):
            read()
    with pytest.raises(ValueError, match=r"b\.parquet\.resv"):
        resview.export(both, tmp_path / "b.parquet.resv", format="parquet")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda ds: ds.split(0.9, 0.2), ValueError, "more than 1"),
        (lambda ds: ds.split(0.9, 100), ValueError, "no fraction"),
        (lambda ds: ds.split(float("nan")), ValueError, "no fraction"),
        (lambda ds: ds.split(900, 101), ValueError, "more than the 1000 rows"),
        (lambda ds: ds.split(), ValueError, "parts"),
        (lambda ds: ds.split([0.9, 0.1]), TypeError, "split takes"),
        (lambda ds: ds.split(9, 1, by="id"), ValueError, "takes fractions"),
        (lambda ds: ds.split(0.5, by="id", stratify="id"), ValueError, "not both"),
        (lambda ds: ds.split(0.5, stratify="label"), KeyError, "label"),
        (lambda ds: ds.subset([1000]), IndexError, "row 1000"),
        (lambda ds: ds.subset(range(10**15)), IndexError, "out of bounds"),
        (lambda ds: ds.subset([True, False]), ValueError, "does not fit"),
        (lambda ds: ds.select(range(10)), TypeError, "subset"),
        (lambda ds: ds.select(np.arange(3)), TypeError, "subset"),
        (lambda ds: ds.filter(lambda batch: batch["id"]), TypeError, "boolean"),
        (lambda ds: ds.filter(lambda batch: True), ValueError, "does not fit"),
        (lambda ds: resview.concat([]), ValueError, "no datasets"),
        (lambda ds: resview.concat([ds, ds.select("id")]), resview.SchemaError, "columns are"),
        (lambda ds: resview.concat([ds, ds.rename({"id": "x", "x": "id"})]), resview.SchemaError, "earlier dataset"),
        (lambda ds: ds.with_columns(ds.subset([1])), resview.SchemaError, "1 rows cannot go beside 1000"),
        (lambda ds: ds.rename({"id": "x"}), ValueError, "used twice"),
        (lambda ds: ds.rename({"y": "z"}), KeyError, "y"),
    ],
)
def test_bad_input_is_named(path, call, error, words):
    with pytest.raises(error, match=words):
        call(numbered(path))


def test_the_longest_chain_of_steps_reads_and_pickles(path):
    dataset = numbered(path)
    for _ in range(128):
        dataset = dataset.subset(slice(1, None))
    assert epoch_ids(pickle.loads(pickle.dumps(dataset)).loader(shuffle=None)) == list(range(128, 1000))
    with pytest.raises(resview.LimitError, match="128 steps"):
        dataset.subset([0])


def test_damage_among_the_rows_of_a_split_is_found(path):
    values = np.random.default_rng(0).integers(256, size=(600, 1000), dtype=np.uint8)
    part = write(path, {"id": np.arange(600), "x": values}).split(0.9)[0]
    assert np.array_equal(part["x"], values[part["id"]])
    start = path.read_bytes().index(values[0].tobytes())
    for place in range(start, start + values.size, 14_999):
        with path.open("r+b") as file:
            byte = os.pread(file.fileno(), 1, place)
            os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), place)
            with pytest.raises(resview.ChecksumError, match='column "x"'):
                resview.open(path, io="read").split(0.9)[0][:]
            os.pwrite(file.fileno(), byte, place)
