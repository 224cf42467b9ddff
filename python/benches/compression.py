"""The codecs on real data (see real_data.py), beside Parquet and the bare zstd library. Arguments pick cases."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard
from real_data import ALL, Columns
from timing import check_detects_damage, compare, drain, seconds, wanted

import resview

CODECS = ("ans", "zstd")
FRAME_BYTES = 64 << 10
SLOW_DISK = Path(__file__).with_name("slow_disk.c")
TIMED_EPOCH = """
import sys, time, resview
start = time.perf_counter()
for _ in resview.open(sys.argv[1]).loader(256):
    pass
print(time.perf_counter() - start)
"""


def gigabytes(columns: Columns) -> float:
    return sum(values.nbytes for values in columns.values()) / 1e9


def write(path: Path, columns: Columns, codec: Any, copies: int = 1) -> Path:
    with resview.Writer(path, compression=codec) as writer:
        for _ in range(copies):
            writer.write(columns)
    return path


def as_table(columns: Columns) -> pa.Table:
    """Flat columns, which Parquet stores smaller and faster than lists. It has no bf16."""
    flat = {name: values.ravel() for name, values in columns.items()}
    return pa.table({name: one.view(np.uint16) if one.dtype.name == "bfloat16" else one for name, one in flat.items()})


def write_parquet(path: Path, table: pa.Table) -> Path:
    pq.write_table(table, path, compression="zstd")
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return path


def size(case: str, columns: Columns, at: Path) -> None:
    files = {codec: write(at / f"{codec}.resv", columns, codec) for codec in CODECS}
    files["Parquet with zstd"] = write_parquet(at / "peer.parquet", as_table(columns))
    ratios = (f"{name} {gigabytes(columns) * 1e9 / path.stat().st_size:.2f}" for name, path in files.items())
    print(f"{case}\n  {', '.join(ratios)}", flush=True)


def writing(case: str, columns: Columns, at: Path) -> None:
    table = as_table(columns)
    contenders = {"Parquet with zstd": partial(seconds, lambda: write_parquet(at / "peer.parquet", table))}
    contenders |= {codec: partial(seconds, partial(write, at / f"{codec}.resv", columns, codec)) for codec in CODECS}
    compare(case, gigabytes(columns), "GB/s", 3, contenders)


def bare_frames(columns: Columns) -> list[bytes]:
    """The frames that the library makes of the same blocks, plain or as byte planes, whichever is smaller."""
    compress = zstandard.ZstdCompressor(level=3).compress
    frames: list[bytes] = []
    for values in columns.values():
        stored = values.ravel().view(np.uint8)
        blocks = [stored[start : start + FRAME_BYTES] for start in range(0, len(stored), FRAME_BYTES)]
        forms = ([compress(block.reshape(-1, width).T.tobytes()) for block in blocks] for width in {1, values.itemsize})
        frames += min(forms, key=lambda form: sum(map(len, form)))
    return frames


def decoding(case: str, columns: Columns, at: Path) -> None:
    """A warm scan on one core, which also reads and verifies. The library only decodes, and joins no planes."""
    copies = int(0.1 / gigabytes(columns)) + 1
    frames = bare_frames(columns) * copies
    decompress = zstandard.ZstdDecompressor().decompress

    def scan(path: Path) -> None:
        drain(resview.open(path).scan(memory_budget=16 << 20))

    paths = {codec: write(at / f"{codec}.resv", columns, codec, copies) for codec in reversed(CODECS)}
    for path in paths.values():
        check_detects_damage(path, partial(scan, path))
    contenders = {codec: partial(seconds, partial(scan, path)) for codec, path in paths.items()}
    contenders["the bare library"] = lambda: seconds(lambda: drain(map(decompress, frames)))
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    compare(case, gigabytes(columns) * copies, "GB/s", 3, contenders)
    os.sched_setaffinity(0, cores)


def one_row(case: str, columns: Columns, at: Path) -> None:
    def microseconds(codec: str | None) -> float:
        dataset = resview.open(write(at / "rows.resv", columns, codec))
        rows = np.random.default_rng(0).integers(0, len(dataset), 500).tolist()
        return median(seconds(partial(dataset.__getitem__, row)) for row in rows) * 1e6

    print(f"{case}\n  {', '.join(f'{codec} {microseconds(codec):.0f} µs' for codec in (*CODECS, None))}", flush=True)


def cold(case: str, columns: Columns, at: Path) -> None:
    """A shuffled epoch in a process whose reads are held to 500 MB/s. The ideal reads each stored byte once."""
    subprocess.run(["cc", "-shared", "-fPIC", "-O2", SLOW_DISK, "-o", at / "slow_disk.so"], check=True)
    print(case)
    for codec in CODECS:
        stored = write(at / "cold.resv", columns, codec).stat().st_size
        copies = round(400e6 / stored)
        path = write(at / "cold.resv", columns, codec, copies)

        def epoch(path: Path = path) -> float:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            held = os.environ | {"LD_PRELOAD": str(at / "slow_disk.so")}
            return float(subprocess.check_output([sys.executable, "-c", TIMED_EPOCH, path], env=held))

        taken = median(epoch() for _ in range(3))
        share = path.stat().st_size / 500e6 / taken
        print(f"  {codec}: {gigabytes(columns) * copies / taken:.2f} GB/s, {share:.2f} of the ideal", flush=True)


KINDS: dict[str, Callable[[str, Columns, Path], None]] = {
    "size": size,
    "write": writing,
    "decode": decoding,
    "row": one_row,
    "cold": cold,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for kind, run in KINDS.items():
            for name, load in ALL.items():
                if wanted(case := f"{kind}: {name}"):
                    run(case, load(), Path(temporary))
