"""Scattered rows, named arrays and wide tables, beside NumPy and safetensors. Arguments pick cases by name."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file
from timing import check_detects_damage, compare, drain, seconds, wanted

import resview

ROUNDS = 9

random = np.random.default_rng(0)


def take(case: str, directory: Path) -> None:
    calls = 4000
    np.save(directory / "x.npy", random.random((2_000_000, 64), np.float32))
    x = np.asarray(np.load(directory / "x.npy", mmap_mode="r"))
    with resview.Writer(directory / "x.resv") as writer:
        writer.write({"x": x})
    check_detects_damage(directory / "x.resv", lambda: resview.open(directory / "x.resv").take(np.arange(len(x))))
    # Twice as many rows as the data has, so that verifying again is part of the time.
    indices = list(random.integers(len(x), size=(calls, 1024)))
    default, mapped = (resview.open(directory / "x.resv", io) for io in ("auto", "mmap"))
    contenders = {
        "resview": lambda: seconds(lambda: drain(map(default.take, indices))),
        "NumPy, take": lambda: seconds(lambda: drain(x.take(rows, axis=0) for rows in indices)),
        'resview, io="mmap"': lambda: seconds(lambda: drain(map(mapped.take, indices))),
    }
    compare(case, calls / 1e3, "k calls/s", 5, contenders)


def one_array(case: str, directory: Path) -> None:
    arrays = {f"layer.{number}.weight": random.random(1024, np.float32) for number in range(10_000)}
    ours, theirs = str(directory / "a.resv"), str(directory / "a.safetensors")
    resview.save(ours, arrays)
    save_file(arrays, theirs)
    names = [str(name) for name in random.choice(list(arrays), 20)]
    contenders = {
        "resview": lambda: seconds(lambda: [resview.load(ours)[name] for name in names]),
        "safetensors": lambda: seconds(lambda: [safe_open(theirs, "np").get_tensor(name) for name in names]),
    }
    compare(case, len(names), "a second", ROUNDS, contenders)


def anonymous_mib() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1024


def wide(case: str, directory: Path) -> None:
    print(case)
    for columns, rows, budget in (5000, 25_000, 128), (100, 2_000_000, 512), (1000, 2_000_000, 512):
        with resview.Writer(directory / "x.resv") as writer:
            part = {f"c{column}": random.random(rows // 100, np.float32) for column in range(columns)}
            for _ in range(100):
                writer.write(part)
        dataset = resview.open(directory / "x.resv")
        before = peak = anonymous_mib()
        start = time.process_time()
        loader = dataset.loader(256, memory_budget=budget << 20)
        for step, _ in enumerate(loader):
            if step % 20 == 0:
                peak = max(peak, anonymous_mib())
        cpu = time.process_time() - start
        times = loader.stats().bytes_read / (4 * columns * rows)
        print(
            f"  {columns:>5} columns, {rows:>9,} rows, budget {budget} MiB: read {times:.2f} times, "
            f"{cpu:.2f} s of CPU, {peak - before:.0f} MiB of anonymous memory",
            flush=True,
        )
        del loader


CASES: dict[str, Callable[[str, Path], None]] = {
    "take: 1,024 scattered rows of 256 bytes": take,
    "array: open, and fetch 1 of 10,000": one_array,
    "wide: one window-shuffled epoch over f32 columns": wide,
}

if __name__ == "__main__":
    for case, run in CASES.items():
        if wanted(case):
            with tempfile.TemporaryDirectory() as directory:
                run(case, Path(directory))
