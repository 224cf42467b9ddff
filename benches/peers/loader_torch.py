"""Shuffled rows to the GPU through PyTorch's DataLoader. Arguments: file, row bytes, batch size, numpy or torch.

For each line of input it prints the seconds of an epoch, from a timed part of one.
"""

import sys
import time

import numpy as np
import torch
from torch.utils.data import DataLoader

SECONDS = 0.3
WARM_UP_BATCHES = 40


class Batches:
    """Fetches a whole batch in one call, which is far faster than collating rows."""

    def __init__(self, path: str, row_bytes: int, batch_size: int, library: str) -> None:
        flat = np.asarray(np.memmap(path, dtype=np.uint8, mode="c"))
        self.rows = flat[: len(flat) // row_bytes * row_bytes].reshape(-1, row_bytes)
        self.rows[:, 0].sum()  # Maps every page, as an earlier epoch would have.
        order = np.random.default_rng(0).permutation(len(self.rows))
        self.order = order[: len(order) // batch_size * batch_size].reshape(-1, batch_size)
        self.library = library

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, batch: int) -> torch.Tensor:
        if self.library == "torch":
            return torch.from_numpy(self.rows).index_select(0, torch.from_numpy(self.order[batch]))
        return torch.from_numpy(self.rows.take(self.order[batch], axis=0))


def epoch_seconds(batches: Batches, workers: int) -> float:
    loader = iter(DataLoader(batches, batch_size=None, num_workers=workers, pin_memory=True))
    for _ in range(WARM_UP_BATCHES):
        next(loader).cuda(non_blocking=True)
    torch.cuda.synchronize()
    done, start = 0, time.perf_counter()
    for batch in loader:
        batch.cuda(non_blocking=True)
        done += 1
        if time.perf_counter() - start > SECONDS:
            break
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * len(batches) / done


def main(path: str, row_bytes: int, batch_size: int, library: str) -> None:
    batches = Batches(path, row_bytes, batch_size, library)
    # Workers have one thread each, so only the main process gains from PyTorch's threaded gather.
    candidates = [0] if library == "torch" else [0, 4, 12]
    for _ in sys.stdin:
        seconds = {workers: epoch_seconds(batches, workers) for workers in candidates}
        if len(candidates) > 1:
            print(f"DataLoader, seconds an epoch by workers: {seconds}", file=sys.stderr)
        candidates = [min(seconds, key=seconds.__getitem__)]
        time.sleep(0.1)  # PyTorch's threads spin for a while, which would slow the next contender.
        print(seconds[candidates[0]], flush=True)


main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
