"""Shuffled batches from np.memmap over a file larger than RAM. Arguments: file, row bytes, batch size, advice.

For each line of input it prints the seconds of an epoch, from a timed part of one.
"""

import mmap
import sys
import time

import numpy as np

SECONDS = 2.0


def main(path: str, row_bytes: int, batch_size: int, advice: str) -> None:
    flat = np.memmap(path, dtype=np.uint8, mode="r")
    assert isinstance(flat.base, mmap.mmap)
    flat.base.madvise(getattr(mmap, advice))
    rows = np.asarray(flat[: len(flat) // row_bytes * row_bytes]).reshape(-1, row_bytes)
    random = np.random.default_rng(list(advice.encode()))
    for _ in sys.stdin:
        done, start = 0, time.perf_counter()
        while time.perf_counter() - start < SECONDS:
            done += len(rows.take(random.integers(len(rows), size=batch_size), axis=0))
        print((time.perf_counter() - start) * len(rows) / done, flush=True)


main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
