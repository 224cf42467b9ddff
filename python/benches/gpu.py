"""Batches and weights arriving as PyTorch CUDA tensors, against the stock ways. Arguments pick cases by name."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from timing import check_detects_damage, compare, drain, seconds, wanted
from torch.utils.data import DataLoader

import resview
import resview.torch

BATCH = 256
PEER_STEPS = 500

FIRST_CALL = """
import sys, time, torch, resview.torch, safetensors.torch
torch.zeros(1, device="cuda").item()
load = resview.torch.load if sys.argv[1].endswith(".resv") else safetensors.torch.load_file
start = time.perf_counter()
weights = load(sys.argv[1], "cuda")
torch.cuda.synchronize()
print(time.perf_counter() - start)
"""


def on_gpu(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    return seconds(lambda: (work(), torch.cuda.synchronize()))


class Batches(torch.utils.data.Dataset):
    """Fetches a whole batch in one call, which is far faster than collating rows."""

    def __init__(self, rows: NDArray[Any]) -> None:
        self.rows = rows
        self.order = np.random.default_rng(0).permutation(len(rows))[: PEER_STEPS * BATCH].reshape(-1, BATCH)

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, step: int) -> torch.Tensor:
        return torch.from_numpy(self.rows.take(self.order[step], axis=0))


def batches(count: int, width: int, case: str, directory: Path) -> None:
    path = directory / "x.resv"
    np.save(directory / "x.npy", torch.rand(count, width, device="cuda").cpu().numpy())
    rows = np.asarray(np.load(directory / "x.npy", mmap_mode="r"))
    with resview.Writer(path) as writer:
        writer.write({"x": rows})

    def epoch(number: int, **options: Any) -> float:
        loader = resview.torch.Loader(resview.open(path), BATCH, device="cuda", **options)
        for _ in range(number):
            drain(loader)
        return on_gpu(lambda: drain(loader))

    def stock_epoch(loader: Iterable[torch.Tensor]) -> float:
        """Runs part of an epoch, and scales its time."""
        return on_gpu(lambda: drain(batch.cuda(non_blocking=True) for batch in loader)) * count / (PEER_STEPS * BATCH)

    check_detects_damage(path, lambda: epoch(0))
    contenders = {"resview": partial(epoch, 1), "resview, first epoch": partial(epoch, 0)}
    contenders['resview, shuffle="full"'] = partial(epoch, 1, shuffle="full")
    for workers, pinned in [(0, False), (0, True), (4, True)]:
        loader = DataLoader(Batches(rows), None, num_workers=workers, pin_memory=pinned, persistent_workers=workers > 0)
        contenders[f"DataLoader, {workers} workers{', pinned' * pinned}"] = partial(stock_epoch, loader)
    compare(case, rows.nbytes / 1e9, "GB/s", 3, contenders)


def gpt2_weights() -> dict[str, torch.Tensor]:
    """Random values in the 148 tensors of GPT-2's smallest model."""
    width = 768
    shapes = {"wte.weight": (50257, width), "wpe.weight": (1024, width), "ln_f.weight": (width,), "ln_f.bias": (width,)}
    layers = {"ln_1": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
    layers |= {"ln_2": (width,), "mlp.c_fc": (width, 4 * width), "mlp.c_proj": (4 * width, width)}
    for block in range(12):
        for name, shape in layers.items():
            shapes |= {f"h.{block}.{name}.weight": shape, f"h.{block}.{name}.bias": shape[-1:]}
    return {name: torch.randn(shape, device="cuda") for name, shape in shapes.items()}


def saved_weights(directory: Path) -> tuple[Path, Path, float]:
    tensors, ours, theirs = gpt2_weights(), directory / "w.resv", directory / "w.safetensors"
    resview.save(ours, tensors)
    save_file(tensors, theirs)
    return ours, theirs, sum(tensor.nbytes for tensor in tensors.values()) / 1e9


def weights(case: str, directory: Path) -> None:
    ours, theirs, gigabytes = saved_weights(directory)
    check_detects_damage(ours, lambda: resview.torch.load(ours, "cuda"))
    contenders = {
        "resview": lambda: on_gpu(lambda: resview.torch.load(ours, "cuda")),
        "safetensors load_file": lambda: on_gpu(lambda: load_file(theirs, "cuda")),
        "resview, from the safetensors file": lambda: on_gpu(lambda: resview.torch.load(theirs, "cuda")),
    }
    compare(case, gigabytes, "GB/s", 7, contenders)


def first_call(case: str, directory: Path) -> None:
    ours, theirs, gigabytes = saved_weights(directory)
    print(case)
    for name, path in {"resview": ours, "safetensors load_file": theirs}.items():
        taken = float(subprocess.check_output([sys.executable, "-c", FIRST_CALL, path]))
        print(f"  {name:<52} {gigabytes / taken:>12.3f} GB/s   (one run)", flush=True)


CASES = {
    "weights: GPT-2, 498 MB of f32": weights,
    "wide batches: 256 shuffled rows of 4 KiB, from 1 GiB": partial(batches, 1 << 18, 1024),
    "narrow batches: 256 shuffled rows of 256 bytes, from 256 MiB": partial(batches, 1 << 20, 64),
    "first call: GPT-2 in a fresh process that has a CUDA context": first_call,
}

if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for case, run in CASES.items():
        if wanted(case):
            with tempfile.TemporaryDirectory() as directory:
                run(case, Path(directory))
