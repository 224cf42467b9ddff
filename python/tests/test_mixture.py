import pickle
import zlib
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from support import checked_ids, numbered, write

import resview

SMALL = {"chunk_bytes": 1024, "lanes": 8, "row_numbers": True}


@pytest.fixture
def sources(path):
    dataset = numbered(path)
    return {"a": dataset.subset(slice(600)), "b": dataset.subset(range(900, 600, -1)), "c": dataset.subset([950, 951])}


def steps(data, size, ranks, state=None, limit=None, **options):
    """The rest of an epoch's global batches, as lists of rows, and the state after each."""
    loaders = [data.loader(size // ranks, rank=rank, world_size=ranks, **SMALL | options) for rank in range(ranks)]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    for batches in islice(zip(*loaders, strict=True), limit):
        names = sorted(batches[0].keys() - {"_repeated"})
        rows = [row for batch in batches for row in zip(*(batch[name].tolist() for name in names), strict=True)]
        yield [dict(zip(names, row, strict=True)) for row in rows], loaders[-1].state_dict()


@pytest.mark.parametrize("shuffle", ["window", "full", None])
def test_by_default_each_epoch_has_each_row_once(sources, shuffle):
    loader = pickle.loads(pickle.dumps(resview.mix(sources))).loader(50, shuffle=shuffle, **SMALL)
    ids = [source["id"].tolist() for source in sources.values()]
    epochs = []
    for _ in range(2):
        epochs.append([])
        for batch in loader:
            epochs[-1] += checked_ids(batch)
            assert checked_ids(batch) == [ids[n][row] for n, row in zip(batch["_source"], batch["_row"], strict=True)]
        assert sorted(epochs[-1]) == sorted(row for source in ids for row in source)
    assert (epochs[0] == epochs[1]) == (shuffle is None)


def test_each_batch_has_each_share_and_sources_carry_on(sources):
    loader = resview.mix(sources, {"a": 5, "b": 3, "c": 2}, num_rows=400).loader(25, **SMALL)
    batches = [batch for _ in range(3) for batch in loader]
    assert all(abs(np.bincount(batch["_source"]) - [12.5, 7.5, 5]).max() < 2 for batch in batches)
    seen = Counter(row for batch in batches for row in checked_ids(batch))
    assert [seen[row] for row in range(600)] == [1] * 600
    assert Counter(seen[row] for row in range(601, 901)) == {1: 240, 2: 60}
    assert seen[950] == seen[951] == 120


def test_packed_filtered_sources_resume_from_every_step_on_other_world_sizes(path):
    dataset = numbered(path)
    filtered = [dataset.filter(lambda batch, n=n: batch["id"] % 3 == n) for n in range(2)]
    packed = {"a": filtered[0].pack("tokens", 8, overflow="split"), "b": filtered[1].pack("tokens", 8, overflow="drop")}
    mixture = resview.mix(packed, {"a": 0.7, "b": 0.3}, num_rows=240)
    whole = list(steps(mixture, 12, 1, chunk_bytes=256))
    for step, (_, state) in enumerate(whole[:-1]):
        resumed = steps(mixture, 12, 2 + step % 3, state, seed=9)
        assert list(resumed) == whole[step + 1 :]


def test_under_other_weights_and_sources_none_repeats_or_skips_a_row(sources):
    phases = [{"a": 1, "b": 1}, {"b": 1, "a": 5, "c": 1}, {"c": 1, "a": 1}, {"a": 1, "b": 9}]
    state = None
    given = {name: [] for name in sources}
    for number, weights in enumerate(phases):
        mixture = resview.mix({name: sources[name] for name in weights}, weights, num_rows=5000 + number)
        loader = mixture.loader(1, **SMALL)
        if state:
            loader.load_state_dict(state)
        for batch in islice(loader, 450):
            given[mixture.names[batch["_source"][0]]] += checked_ids(batch)
        state = loader.state_dict()
    for name, rows in given.items():
        size = len(sources[name])
        assert len(rows) > size
        assert all(len(set(rows[at : at + size])) == len(rows[at : at + size]) for at in range(0, len(rows), size))


def test_token_windows_cut_each_source_by_itself(tmp_path):
    sources = {
        name: write(tmp_path / name, {"t": np.arange(start, start + 10)}) for name, start in [("a", 0), ("b", 50)]
    }
    (batch,) = resview.mix(sources).loader(8, seq_len=4, shuffle=None)
    assert batch["t"].tolist() == [[0, 1, 2, 3], [4, 5, 6, 7], [50, 51, 52, 53], [54, 55, 56, 57]]
    with pytest.raises(ValueError, match='"a" has a weight, but is shorter'):
        resview.mix(sources, {"a": 1, "b": 1}).loader(seq_len=11)


def test_a_thousand_sources_load_far_into_a_run(path):
    dataset = numbered(path, 3000)
    loader = resview.mix({str(n): dataset.subset(slice(3 * n, 3 * n + 3)) for n in range(1000)}).loader(1000)
    loader.set_epoch(10**9)
    assert sorted(row for batch in loader for row in checked_ids(batch)) == list(range(3000))


def test_grouping_needs_little_padding_and_resumes(path):
    lengths = np.random.default_rng(0).lognormal(3, 0.8, 12_000).astype(int)
    tokens = resview.Ragged(np.ones(lengths.sum(), np.uint8), np.concatenate([[0], lengths.cumsum()]))
    dataset = write(path, {"id": np.arange(12_000), "t": tokens}).subset(slice(None, None, -1))
    batches = list(dataset.loader(16, group_by_length="t", pad={"t": None}))
    assert sorted(row for batch in batches for row in batch["id"]) == list(range(12_000))
    assert lengths.sum() > 0.9 * sum(batch["t"].size for batch in batches)

    options = {"group_by_length": "t", "columns": "id"}
    whole = list(steps(dataset, 12, 1, **options))
    assert list(steps(dataset, 12, 3, whole[499][1], 30, **options)) == whole[500:530]
    rest = [row["id"] for rows, _ in steps(dataset, 50, 2, whole[499][1], **options) for row in rows]
    assert sorted(rest) == sorted(row["id"] for rows, _ in whole[500:] for row in rows)
    with pytest.raises(resview.ChangedError, match="grouped"):
        dataset.loader().load_state_dict(whole[0][1])


def test_a_mixture_can_be_grouped(sources):
    batches = list(resview.mix(sources).loader(20, group_by_length="tokens", **SMALL))
    assert len({row for batch in batches for row in checked_ids(batch)}) == 902
    assert sum(len(set(batch["tokens"].lengths)) > 1 for batch in batches) <= 4


def test_a_repr_shows_the_shares_of_items(tmp_path):
    sources = {name: write(tmp_path / name, {"t": [[1] * length] * 50}) for name, length in [("a", 1), ("b", 9)]}
    assert "'b': 50.0% of rows and about 90% of the items of 't'" in repr(resview.mix(sources))


def test_states_of_other_data_are_refused(sources):
    state = resview.mix(sources).loader().state_dict()
    for other in (sources["a"], resview.mix({"a": sources["b"]}), resview.mix({"d": sources["a"]})):
        with pytest.raises(resview.ChangedError):
            other.loader().load_state_dict(state)


def test_any_change_to_a_state_is_an_error_or_an_order(sources):
    mixture = resview.mix(sources)
    body = bytes.fromhex(mixture.loader(**SMALL).state_dict()["resview"])[:-4]
    changed = [body[:at] + bytes([body[at] ^ 0x81]) + body[at + 1 :] for at in range(len(body))]
    refused = 0
    for data in changed + [body[:end] for end in range(len(body))]:
        loader = mixture.loader(8, threads=1, **SMALL)
        try:
            loader.load_state_dict({"resview": (data + zlib.crc32(data).to_bytes(4, "little")).hex()})
        except resview.Error:
            refused += 1
        else:
            assert all(checked_ids(batch) for batch in islice(loader, 2))
    assert len(body) < refused < 2 * len(body)


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ({"a": 1, "b": -1, "c": 0}, '"b" has the weight -1'),
        ({"a": 1, "b": 1, "c": 0, "d": 1}, '"d", but no source'),
        ({"a": 1, "b": 1}, '"c" has no weight'),
        ({"a": 1, "b": 1, "c": 1}, '"c" has a weight, but no rows'),
        ({"a": 0, "b": 0, "c": 0}, "add up to 0"),
    ],
)
def test_bad_weights_are_named(sources, weights, words):
    with pytest.raises(ValueError, match=words):
        resview.mix(sources | {"c": sources["c"].subset([])}, weights)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"memory_budget": 64 << 20, "lanes": 16}, {"resident": True}])
def test_a_device_gets_the_batches_of_the_host(path, options):
    lengths = np.random.default_rng(0).integers(2000, size=40_000)
    tokens = resview.Ragged(np.arange(lengths.sum(), dtype=np.int32), np.concatenate([[0], lengths.cumsum()]))
    parts = dict(zip("ab", write(path, {"t": tokens}).split(0.6, 0.3), strict=True))
    packed = {name: part.pack("t", 2048, overflow="truncate", fill={"t": -100}) for name, part in parts.items()}
    padding = {"t": resview.Pad(side="left", multiple=8, mask="m")}
    for data, form in [
        (resview.mix(packed, {"a": 1, "b": 3}), {}),
        (resview.mix(parts), {"seq_len": 1025, "stride": 1024}),
        (resview.concat(parts.values()), {"pad": padding, "group_by_length": "t"}),
    ]:
        on_host = data.loader(64, **form | options | {"resident": False})
        for expected, batch in zip(on_host, data.loader(64, device="cuda", **form | options), strict=True):
            assert list(batch) == list(expected)
            assert all(np.array_equal(batch[name].numpy(), expected[name]) for name in expected)


def test_a_grouped_mixture_changes_only_between_stretches(path):
    rows = write(path, {"id": np.arange(3000), "t": [[0] * (n % 17) for n in range(3000)]})
    halves = dict(zip("ab", rows.split(0.5, 0.5), strict=True))
    before, after = (resview.mix(halves, {"a": a, "b": 1}).loader(2, group_by_length="t") for a in (1, 3))
    loop = iter(before)
    seen = [next(loop)["id"]]
    with pytest.raises(resview.ChangedError, match="multiple of 512 steps"):
        after.load_state_dict(before.state_dict())
    seen += [batch["id"] for batch in islice(loop, 511)]
    after.load_state_dict(before.state_dict())
    seen += [batch["id"] for batch in islice(after, 512)]
    assert len(set(np.concatenate(seen))) == 2048


def test_a_packed_source_keeps_its_order_beside_one_that_is_stored(path, tmp_path):
    packed = write(path, {"t": [[n] * (n % 50) for n in range(3000)]}).pack("t", 100, overflow="split")
    stored = write(tmp_path / "stored.resv", packed[:])
    options = {"chunk_bytes": 8000, "lanes": 4, "row_numbers": True}
    alone = resview.mix({"a": packed}).loader(1, **options)
    beside = resview.mix({"a": packed, "b": stored}, {"a": 1, "b": 0}, num_rows=len(packed)).loader(1, **options)
    beside.load_state_dict(alone.state_dict())
    for ours, theirs in zip(alone, beside, strict=True):
        assert all(np.array_equal(ours[name], theirs[name]) for name in ours)
