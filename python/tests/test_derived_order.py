"""Derived datasets beside their specification, and beside what earlier releases gave."""

import json
from itertools import islice

import derived_spec
import pytest
from support import ROOT

import resview

FIXTURES = ROOT / "tests" / "loader" / "fixtures"
ORDER = {"seed": 42, "chunk_bytes": 100, "lanes": 8, "row_numbers": True}
# The window shuffle of those options, in epoch 3.
STATE = derived_spec.State(2, 3, 0, b"", 0, 0, 0, 42, 100, 3, 0)
WEIGHTS = {"web": 0.6, "code": 0.3, "é": 0.1}


@pytest.fixture
def rows():
    return resview.open(FIXTURES / "rows.resv")


def sizes_of(dataset):
    return (10 + 2 * dataset["tokens"].lengths).tolist()


def sources_of(rows):
    return dict(zip(WEIGHTS, rows.split(100, 60, 43, shuffle=False), strict=True))


def in_epoch_3(data, batch_size, **options):
    loader = data.loader(batch_size, **ORDER | options)
    loader.set_epoch(3)
    return loader


@pytest.mark.parametrize("how", [None, "stratify", "by"])
def test_splits(tmp_path, how):
    values = [n * n % 23 - 5 for n in range(3000)]
    with resview.Writer(tmp_path / "d.resv") as writer:
        writer.write({"id": list(range(3000)), "v": values})
    parts = resview.open(tmp_path / "d.resv").split(0.5, 0.2, 0.21, seed=7, **{how: "v"} if how else {})
    assert [part["id"].tolist() for part in parts] == derived_spec.split(values, [0.5, 0.2, 0.21], 7, how)


def test_mixtures(rows):
    sources = sources_of(rows)
    order = list(
        derived_spec.mixture({name: sizes_of(source) for name, source in sources.items()}, WEIGHTS, STATE, 500)
    )
    steps = [sorted(order[start : start + 30], key=lambda entry: entry[:3]) for start in range(0, 500, 30)]
    loader = in_epoch_3(resview.mix(sources, WEIGHTS, num_rows=500), 30)
    loaded = [list(zip(batch["_source"], batch["_row"], strict=True)) for batch in loader]
    assert loaded == [[(source, row) for source, _, _, row in step] for step in steps]


def test_grouping(rows):
    dataset = resview.concat([rows] * 8)
    expected = derived_spec.grouped(sizes_of(dataset), dataset["tokens"].lengths.tolist(), STATE, 3)
    assert [batch["_row"].tolist() for batch in in_epoch_3(dataset, 3, group_by_length="tokens")] == list(expected)


def datasets_of(rows):
    return {
        "split": rows.split(0.9, 0.1, seed=1)[1],
        "stratified": rows.split(0.9, 0.1, seed=1, stratify="label")[1],
        "by": rows.split(0.9, 0.1, seed=1, by="tokens")[1],
        "joined": resview.concat([rows.subset([9, 2, 2]), rows.subset(slice(3))]).rename({"label": "y"}),
        "beside": rows.subset([1, 2]).with_columns(rows.subset([3, 4]).select("tokens")),
        "run on": rows.subset(slice(12)).pack("tokens", 16, overflow="split"),
        "whole": rows.subset(slice(12)).pack("tokens", 16, overflow="truncate", fill={"tokens": 9}),
    }


def loaders_of(rows):
    mixture = resview.mix(sources_of(rows), WEIGHTS, num_rows=90)
    return {
        "mixture": in_epoch_3(mixture, 10),
        "mixed windows": in_epoch_3(mixture, 10, columns="tokens", seq_len=5),
        "grouped": in_epoch_3(rows, 10, group_by_length="tokens"),
    }


def test_ids_rows_and_states_are_those_of_the_fixture(rows):
    pinned = json.loads((FIXTURES / "derived.json").read_text())
    for name, dataset in datasets_of(rows).items():
        assert pinned[name] == {"id": dataset.id, "tokens": dataset["tokens"].tolist()}
    for name, loader in loaders_of(rows).items():
        assert len(list(islice(loader, 4))) == 4
        assert loader.state_dict() == pinned[name]["state"]
        loader.set_epoch(0)
        loader.load_state_dict(pinned[name]["state"])
        assert [row for batch in loader for row in batch["_row"].tolist()] == pinned[name]["rest"]
