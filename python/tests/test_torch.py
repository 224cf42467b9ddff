import json
import os
import socket
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from support import assert_same, epoch_ids, numbered, python, write
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

import resview
import resview.torch

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")


def test_tensors_of_any_kind_round_trip(path, tmp_path):
    grid = torch.arange(12.0).reshape(3, 4)
    tensors = {
        "bf16": grid.bfloat16().T,
        "fp8": grid.to(torch.float8_e4m3fn),
        "bool": grid > 5,
        "parameter": torch.nn.Parameter(grid),
        "conjugate": (grid * 1j).conj(),
        "expanded": grid[1].expand(2, 4),
        "scalar": torch.tensor(7),
        "empty": grid[:0],
    }
    resview.save(path, tensors)
    loaded = resview.torch.load(path)
    for name, tensor in tensors.items():
        torch.testing.assert_close(loaded[name], tensor, rtol=0, atol=0)
    assert_same(resview.load(path)["bf16"], grid.numpy().T.astype(ml_dtypes.bfloat16))
    loaded["parameter"] += 1
    assert torch.equal(resview.torch.load(path)["parameter"], grid)

    safetensors.torch.save_file({"w": grid.bfloat16()}, tmp_path / "w.safetensors")
    for io in ["auto", "mmap"]:
        assert torch.equal(resview.torch.load(tmp_path / "w.safetensors", io=io)["w"].add_(1), grid.bfloat16() + 1)


def test_the_loader_yields_tensors_in_the_same_order(path):
    dataset = numbered(path)
    batches = list(resview.torch.Loader(dataset, 64, seed=3))
    assert all(isinstance(part, torch.Tensor) for part in (batches[0]["x"], batches[0]["tokens"].offsets))
    assert epoch_ids(batches) == epoch_ids(dataset.loader(64, seed=3))
    odd = batches[0]["id"] % 2 == 1
    assert epoch_ids([{name: column[odd] for name, column in batches[0].items()}]) == batches[0]["id"][odd].tolist()
    half = next(iter(resview.torch.Loader(dataset, 4, shuffle=None, convert={"x": torch.bfloat16})))["x"]
    assert torch.equal(half, torch.tensor(dataset[:4]["x"]).bfloat16())


def test_text_and_gaps_as_tensors(path):
    [batch] = resview.torch.Loader(write(path, {"s": ["é", None], "n": [None, 2]}), shuffle=None)
    assert batch["s"].tolist() == list(batch["s"]) == ["é", None]
    assert batch["n"].tolist() == list(batch["n"]) == [None, 2]
    assert (batch["n"].values.tolist(), batch["n"].valid.tolist()) == ([0, 2], [False, True])


@pytest.mark.parametrize("source", ["tensors", "numpy"])
def test_containers_move_as_tensors_do(path, source):
    rows = {"lists": [[1.5, None], None], "nested": [[[1], []], [[2, 3]]], "s": ["é", None], "n": [None, 2.0]}
    dataset = write(path, rows)
    batch = next(iter(resview.torch.Loader(dataset, shuffle=None))) if source == "tensors" else dataset[:]
    containers = {name: column for name, column in batch.items() if not isinstance(column, np.ndarray)}
    assert len(containers) >= 3
    for name, column in containers.items():
        assert column.to("cpu").tolist() == rows[name]
        level = column.to("meta", non_blocking=True)
        assert type(level) is type(column)
        while not isinstance(level, torch.Tensor):
            assert all(part is None or part.is_meta for part in (level.valid, getattr(level, "offsets", None)))
            level = level.values
        assert level.is_meta
    half = batch["lists"].to(torch.float16)
    assert (half.values.values.dtype, half.offsets.dtype, half.valid.dtype) == (torch.float16, torch.int64, torch.bool)
    brain = resview.Ragged(np.array([1, 2], ml_dtypes.bfloat16), [0, 2]).to("cpu")
    assert (brain.values.dtype, brain.tolist()) == (torch.bfloat16, [[1, 2]])


@pytest.mark.parametrize(("start", "workers"), [("fork", 2), ("spawn", 1)])
def test_a_dataset_in_a_stock_dataloader(path, start, workers):
    dataset = numbered(path).select(["id", "x"])
    batches = list(DataLoader(dataset, 64, shuffle=True, num_workers=workers, multiprocessing_context=start))
    ids, x = (torch.cat([batch[name] for batch in batches]) for name in ("id", "x"))
    assert ids.tolist() != sorted(ids.tolist()) == list(range(1000))
    assert_same(x.numpy(), dataset["x"][ids])


class Wrapper(IterableDataset):
    def __init__(self, make_loader):
        self.make_loader = make_loader

    def __iter__(self):
        return iter(self.make_loader())


@pytest.mark.parametrize("wrap", [DataLoader, StatefulDataLoader])
@pytest.mark.parametrize("options", [{}, {"batch_size": None}, {"batch_size": None, "num_workers": 2}])
def test_a_loader_inside_a_dataloader_says_what_to_write(path, wrap, options):
    with pytest.raises(TypeError, match="workers="):
        list(wrap(resview.torch.Loader(numbered(path), 64), **options))


def test_a_loader_in_a_dataloaders_worker_must_be_its_own(path):
    dataset = numbered(path)
    inherited = resview.torch.Loader(dataset, 64, rank=0, world_size=2)
    for make_loader in [lambda: inherited, lambda: resview.torch.Loader(dataset, 64)]:
        with pytest.raises(TypeError, match="workers="):
            list(DataLoader(Wrapper(make_loader), None, num_workers=2, multiprocessing_context="fork"))
    own = Wrapper(lambda: resview.torch.Loader(dataset, 64, rank=get_worker_info().id, world_size=2))
    assert sorted(epoch_ids(DataLoader(own, None, num_workers=2, multiprocessing_context="fork"))) == list(range(1000))


def test_tensors_cross_from_a_worker_as_they_are(path):
    def results(batch, rng):
        grid = torch.arange(3 * 200 * 100.0).reshape(3, 200, 100)
        return [
            grid.permute(2, 0, 1),
            grid.bfloat16(),
            grid[:, ::2, 5],
            grid[1, 1:2, 7],
            grid[0, 0].expand(2, 100),
            grid[:0],
            (grid[0] * 1j).conj(),
            grid > 5,
            torch.tensor(7),
            torch.ones(2, requires_grad=True),
            torch.eye(3).to_sparse(),
        ]

    [received] = resview.torch.Loader(numbered(path, 10), transform=results, workers=1)
    expected = results(None, None)
    torch.testing.assert_close(received, expected, rtol=0, atol=0)
    assert received[0].stride() == expected[0].stride() and received[-2].requires_grad


def torchrun(processes, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [f"--nproc-per-node={processes}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    script, environment = Path(__file__).with_name("torchrun_rank.py"), os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    return json.loads(python("-m", "torch.distributed.run", *launch, script, *arguments, env=environment))


def test_two_ranks_stop_and_three_resume(path):
    dataset = numbered(path)
    before = torchrun(2, path, 30, 7)
    after = torchrun(3, path, 20, 1000, before[0]["state"])
    assert before[0]["state"] == before[1]["state"]
    assert [len(rank["steps"]) for rank in before + after] == [7, 7, 10, 10, 10]
    # Both jobs have a global batch of 60, so each step holds the rows that one process would get.
    steps = [np.concatenate(step) for job in (before, after) for step in zip(*(r["steps"] for r in job), strict=True)]
    assert [sorted(step) for step in steps] == [sorted(batch["id"]) for batch in dataset.loader(60)]
