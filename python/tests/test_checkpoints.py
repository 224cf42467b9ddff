"""Sharded checkpoints, and nested state."""

import json
import os
import pickle
import shutil
from collections import Counter

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from support import python

import resview
import resview.torch

INDEX = "model.safetensors.index.json"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    config = transformers.GPT2Config(n_layer=2, n_embd=16, n_head=2, vocab_size=64, tie_word_embeddings=False)
    model = transformers.GPT2LMHeadModel(config)
    folder = tmp_path_factory.mktemp("model")
    model.save_pretrained(folder, max_shard_size="10KB")
    assert len(shards(folder)) > 2
    return folder, model.state_dict()


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved[0], tmp_path / "model")


def shards(folder):
    return sorted(folder.glob("model-*.safetensors"))


def assert_equal(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_equal(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        for left, right in zip(actual, expected, strict=True):
            assert_equal(left, right)
    elif isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    else:
        assert repr(actual) == repr(expected)


@pytest.mark.parametrize("name", ["", INDEX])
def test_load_and_import_follow_the_index(saved, folder, path, name):
    safetensors.torch.save_file({"stale": torch.ones(1)}, folder / "adapter.safetensors")
    resview.import_files(folder / name, path)
    for source in (folder / name, path):
        torch.testing.assert_close(resview.torch.load(source), dict(saved[1]), rtol=0, atol=0)
    arrays = pickle.loads(pickle.dumps(resview.load(folder / name)))
    assert arrays.metadata["format"] == "pt" and "stale" not in arrays
    np.testing.assert_array_equal(arrays["lm_head.weight"], saved[1]["lm_head.weight"])
    with pytest.raises(KeyError, match="stale"):
        arrays["stale"]


def test_a_missing_shard_is_named(folder, path):
    lost = shards(folder)[1]
    lost.unlink()
    for source in (folder, folder / INDEX):
        with pytest.raises(resview.FormatError, match=f"{lost.name}: this shard is missing"):
            resview.load(source)
        with pytest.raises(resview.FormatError, match=f"{lost.name}: this shard is missing"):
            resview.import_files(source, path)
    assert lost.name in python("-m", "resview", "import", folder, "-o", path, status=1)
    (folder / INDEX).unlink()
    for source in (folder, folder / "*.safetensors"):
        with pytest.raises(resview.FormatError, match="shard 2 of these"):
            resview.import_files(source, path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("entries", "message"),
    [({"extra": None}, 'lacks "extra"'), ({"w": "../x.safetensors"}, "outside"), ({"w": 3}, "no name")],
)
def test_an_index_that_is_wrong(folder, entries, message):
    index = json.loads((folder / INDEX).read_text())
    index["weight_map"] |= {name: shard or shards(folder)[0].name for name, shard in entries.items()}
    (folder / INDEX).write_text(json.dumps(index))
    with pytest.raises(resview.FormatError, match=message):
        resview.load(folder)


def test_what_an_earlier_save_left_behind(folder):
    safetensors.torch.save_file({"w": torch.ones(1)}, folder / "model.safetensors")
    with pytest.raises(resview.FormatError, match="different checkpoints"):
        resview.load(folder)
    for shard in shards(folder):
        shard.unlink()
    assert list(resview.load(folder)) == ["w"]
    (folder / INDEX).unlink()
    assert list(resview.load(folder)) == ["w"]


def test_a_pickle_notices_a_replaced_shard(folder):
    pickled = pickle.dumps(resview.load(folder))
    os.utime(shards(folder)[1], (0, 0))
    with pytest.raises(resview.ChangedError):
        pickle.loads(pickled)


def test_training_resumes_exactly(path):
    def start():
        model = torch.nn.Linear(4, 2)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
        return {
            "model": model,
            "optimizer": optimizer,
            "schedule": torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 4]),
        }

    def train(run):
        for _ in range(3):
            run["optimizer"].zero_grad()
            run["model"](torch.ones(4)).square().sum().backward()
            run["optimizer"].step()
            run["schedule"].step()
        return {name: part.state_dict() for name, part in run.items()}

    first = start()
    state = train(first)
    resview.torch.save(path, state, metadata={"run": "a"})
    loaded = resview.torch.load(path)
    assert_equal(loaded, state)
    assert resview.load(path).metadata["run"] == "a"
    assert list(resview.torch.load(path, names="optimizer.state.0.exp_avg")) == ["optimizer.state.0.exp_avg"]
    second = start()
    for name, part in second.items():
        part.load_state_dict(loaded[name])
    assert_equal(train(second), train(first))


def test_every_kind_of_value_comes_back(path):
    state = {
        "a.b": torch.ones(2, dtype=torch.bfloat16),
        "a": {"b": torch.zeros(0, 3), 1: torch.tensor(1), "1": torch.tensor(2), (1, None): [True, 2**70, -0.0]},
        "numpy": [np.arange(3), np.float64(0.1), np.bool_(True)],
        "other": (float("inf"), float("nan"), b"\xff", {3}, Counter("aa"), {}, ["tensor", "a.b"]),
        "torch": [torch.float16, torch.device("cuda:1"), torch.Size([2])],
    }
    resview.torch.save(path, state)
    assert_equal(resview.torch.load(path), state)


def test_state_that_needs_pickle_or_is_damaged(path):
    with pytest.raises(TypeError, match=r"state\['a'\]\[0\] is a Linear"):
        resview.torch.save(path, {"a": [torch.nn.Linear(1, 1)]})
    assert not path.exists()
    for outline in ["[", '["dtype","load"]', '["tensor","absent"]', '["eval","1"]', "[" * 100_000]:
        resview.save(path, {}, metadata={"resview.torch.state": outline})
        with pytest.raises(resview.FormatError, match="outline"):
            resview.torch.load(path)
