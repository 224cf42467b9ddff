import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest
from support import assert_same, checked_ids, damage, epoch_ids, numbered, write

import resview

ALL = list(range(1000))
# Small enough that the window shuffle does not fall back to a full one.
SMALL_WINDOW = {"chunk_bytes": 512, "lanes": 8}


@pytest.fixture
def dataset(path):
    return numbered(path)


@pytest.mark.parametrize("options", [{}, SMALL_WINDOW, {"shuffle": "full"}])
def test_each_epoch_is_a_new_seeded_permutation(dataset, options):
    loader = dataset.loader(64, **options)
    first, second = epoch_ids(loader), epoch_ids(loader)
    assert sorted(first) == sorted(second) == ALL
    assert ALL != first != second
    assert (len(loader), loader.epoch, loader.stats().rows) == (16, 2, 2000)
    loader.set_epoch(0)
    assert epoch_ids(loader) == first
    assert epoch_ids(dataset.loader(64, seed=1, **options)) != first


def test_loops_that_stop_early(dataset):
    loader = dataset.loader(100)
    first, second = epoch_ids(loader), epoch_ids(loader)
    loader.set_epoch(0)
    assert epoch_ids(islice(loader, 3)) == first[:300]
    assert epoch_ids(islice(loader, 10)) == second
    assert len(third := epoch_ids(loader)) == 1000 and third not in (first, second)
    assert loader.epoch == 3


def test_a_nested_loop_is_an_error(dataset):
    loader = dataset.loader(100)
    with pytest.raises(RuntimeError, match="taken over"):
        for _ in loader:
            list(loader)


def test_a_first_look_counts_only_on_one_rank(dataset):
    for ranks, epoch_after in [({}, 1), ({"rank": 1, "world_size": 2}, 0)]:
        loader, other = dataset.loader(50, **ranks), dataset.loader(50, **ranks)
        next(iter(loader))
        other.set_epoch(epoch_after)
        assert epoch_ids(loader) == epoch_ids(other)
        next(iter(loader))
        other.set_epoch(epoch_after + 2)
        assert epoch_ids(loader) == epoch_ids(other)


def test_a_look_after_a_resume_keeps_the_saved_position(dataset):
    loader, resumed = (dataset.loader(50, rank=0, world_size=2) for _ in range(2))
    batches = iter(loader)
    list(islice(batches, 3))
    resumed.load_state_dict(loader.state_dict())
    next(iter(resumed))
    resumed.set_epoch(0)
    assert epoch_ids(resumed) == epoch_ids(batches)


@pytest.mark.parametrize("options", [{}, {"transform": lambda batch, rng: batch}])
def test_threads_that_share_an_iterator_get_one_epoch(path, options):
    dataset = write(path, {"id": np.arange(20_000), "x": np.zeros((20_000, 16), "f4")})
    for _ in range(20):
        loader = dataset.loader(500, **options)
        with ThreadPoolExecutor(4) as pool:
            ids = [batch["id"] for share in pool.map(list, [iter(loader)] * 4) for batch in share]
        assert_same(np.sort(np.concatenate(ids)), np.arange(20_000))
        assert loader.epoch == 1


def test_batches_are_writable_and_stay_valid(dataset):
    loader = dataset.loader(50, shuffle=None)
    kept = list(loader)
    for batch in loader:
        for array in (batch["x"], batch["tokens"].values, batch["tokens"].offsets):
            array[...] = 0
    del loader
    assert epoch_ids(kept) == epoch_ids(dataset.loader(50, shuffle=None)) == ALL


@pytest.mark.parametrize(
    ("last", "rows", "steps"), [("keep", 1000, 11), ("drop", 960, 10), ("pad", 1056, 11), (None, 1000, 11)]
)
def test_ranks_take_equal_steps(dataset, last, rows, steps):
    ranks = [list(dataset.loader(32, rank=rank, world_size=3, last=last)) for rank in range(3)]
    ids = [row for batches in ranks for row in epoch_ids(batches)]
    assert [len(batches) for batches in ranks] == [steps] * 3
    assert (len(ids), len(set(ids))) == (rows, min(rows, 1000))
    if last == "pad":
        assert sum(batch["_repeated"].sum() for batches in ranks for batch in batches) == 56


def test_resume_from_json_or_a_pickle(dataset):
    loader = dataset.loader(64, seed=5, **SMALL_WINDOW)
    loader.set_epoch(3)
    batches = iter(loader)
    checked_ids(next(batches))
    state = json.loads(json.dumps(loader.state_dict()))
    rest = epoch_ids(batches)
    resumed = dataset.loader(64)
    resumed.load_state_dict(state)
    resumed.set_epoch(3)
    copy = pickle.loads(pickle.dumps(resumed))
    assert epoch_ids(resumed) == epoch_ids(copy) == rest
    assert epoch_ids(resumed) == epoch_ids(loader)


def test_foreign_state_is_refused(dataset, tmp_path):
    loader = dataset.loader(8)
    with pytest.raises(resview.ChangedError):
        loader.load_state_dict(numbered(tmp_path / "other.resv", 999).loader(8).state_dict())
    for state in [{}, {"resview": "zz"}, {"resview": "00"}, None]:
        with pytest.raises(resview.FormatError):
            loader.load_state_dict(state)


def test_token_windows_cross_rows(path):
    tokens = np.arange(5000, dtype=np.uint16)
    dataset = write(path, {"t": resview.Ragged(tokens, [0, 7, 7, 3000, 5000])})
    windows = np.concatenate([batch["t"] for batch in dataset.loader(16, seq_len=33, stride=32)])
    assert_same(windows[np.argsort(windows[:, 0])], np.lib.stride_tricks.sliding_window_view(tokens, 33)[::32])
    assert_same(dataset.loader(seq_len=50).take([1, -1])["t"], [tokens[50:100], tokens[-50:]])


def test_pad_convert_and_row_numbers(dataset):
    convert = {"x": resview.Convert("f64", scale=2, bias=1), "tokens": np.int64}
    pad = {"tokens": resview.Pad(3, fill=-9, truncate=True)}
    batch = next(iter(dataset.loader(5, shuffle=None, pad=pad, convert=convert, row_numbers=True)))
    assert_same(batch["tokens"], [[-9, -9, -9], [1, -9, -9], [2, 2, -9], [3, 3, 3], [4, 4, 4]])
    assert batch["tokens_length"].tolist() == [0, 1, 2, 3, 3]
    assert_same(batch["x"], dataset[:5]["x"].astype(np.float64) * 2 + 1)
    assert batch["_row"].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError, match="id"):
        list(dataset.loader(5, convert={"id": np.uint8}))


def test_damage_stops_an_epoch(dataset, path):
    damage(path, np.arange(500, 502))
    with pytest.raises(resview.ChecksumError) as caught:
        epoch_ids(resview.open(path).loader(64))
    assert caught.value.column == "id"


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"batch_size": 0}, ValueError),
        ({"batch_size": -1}, ValueError),
        ({"batch_size": 1.5}, TypeError),
        ({"batch_size": 2**63}, resview.LimitError),
        ({"rank": 2, "world_size": 2}, ValueError),
        ({"shuffle": "random"}, ValueError),
        ({"last": "wrap"}, ValueError),
        ({"columns": ["nope"]}, KeyError),
        ({"memory_budget": 10}, resview.LimitError),
        ({"seq_len": 4}, ValueError),
        ({"seq_len": 0, "columns": "tokens"}, ValueError),
        ({"pad": {"tokens": resview.Pad(fill=-1)}}, ValueError),
        ({"device": "tpu"}, ValueError),
        ({"device": "cuda:999"}, resview.DeviceError),
        ({"seed": None}, TypeError),
        ({"pad": ["tokens"]}, TypeError),
        ({"convert": {"id": "i8"}}, ValueError),
        ({"drop_last": True}, TypeError),
        ({"transform": "decode"}, TypeError),
        ({"transform": print, "workers": -1}, ValueError),
        ({"transform": print, "workers": 10**6}, ValueError),
        ({"transform": print, "device": "cuda:999"}, resview.DeviceError),
        ({"transform": print, "device": "cuda", "resident": True}, ValueError),
    ],
)
def test_bad_options(dataset, options, error):
    with pytest.raises(error):
        dataset.loader(**options)
